//! Answers on their way back across a gateway. Clients never see the prefix that takes them there.

use super::traced::Routing;
use super::{Clients, Dispatch};
use crate::accounts::AccountId;
use crate::links::gateway::Way;
use crate::protocol::Message;
use crate::routing::{Consignment, Origin, Recipients, Router, Subscriber};
use crate::subject::{bare, is_mapped};

impl Clients {
    /// For a message whose subject or reply is mapped.
    #[inline(never)]
    pub(super) fn deliver_mapped(
        &mut self,
        to: &Subscriber,
        message: &Message,
        origin: Origin,
    ) -> bool {
        // It is only passing through, and no deny rule would know it by this subject.
        if is_mapped(message.subject) {
            return false;
        }
        // The server may answer from any shard and at any time, so it keeps the prefix.
        let Some(client) = to.owner.client() else {
            return self.deliver_as_is(to, message, origin);
        };
        let shown = Message { reply: bare(message.reply), ..*message };
        let is_taken = self.deliver_as_is(to, &shown, origin);
        if is_taken {
            self.returns.note(client, message.reply, self.now);
        }
        is_taken
    }

    /// Routes a message that was made here on a mapped subject. Returns whether it had a way to go.
    #[inline(never)]
    pub(super) fn send_back(
        &mut self,
        router: &mut Router,
        origin: Origin,
        account: AccountId,
        message: &Message,
    ) -> bool {
        if self.traces.trail.is_some() {
            return self.route_traced(router, Routing::Route, (origin, None), account, message);
        }
        send_back(self.links.way(message.subject, account), router, origin, account, message, self)
    }
}

pub(super) fn send_back(
    way: Option<Way>,
    router: &mut Router,
    origin: Origin,
    account: AccountId,
    message: &Message,
    recipients: &mut impl Recipients,
) -> bool {
    match way {
        Some(Way::Link(link)) => {
            let consignment =
                Consignment { account, message, origin: b"", queues: b"", publisher: origin };
            router.consign(link, consignment, recipients.far());
            true
        }
        Some(Way::Home) => {
            let message = Message { subject: bare(message.subject), ..*message };
            router.publish(origin, account, &message, recipients)
        }
        Some(Way::Interest) => router.publish(origin, account, message, recipients),
        None => false,
    }
}

impl Dispatch {
    /// Sends a client's message back if it answers a mapped request, and returns whether it went.
    ///
    /// It is then published nowhere else, since the requester's server will publish it to all.
    #[inline(never)]
    pub(super) fn answer_across(
        &mut self,
        client: Origin,
        account: AccountId,
        message: &Message,
    ) -> bool {
        let Some(mapped) = self.clients.returns.restore(client.socket, message.subject) else {
            return false;
        };
        let subject = smallvec::SmallVec::<[u8; 128]>::from_slice(mapped);
        let message = Message { subject: &subject, ..*message };
        let has_gone = self.clients.send_back(&mut self.router, client, account, &message);
        self.pass_replies();
        has_gone
    }
}
