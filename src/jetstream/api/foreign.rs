//! Calls made on servers that have no JetStream. They come in the system account, with a header
//! that says whose they are unless they are its own, and the metadata group's leader takes them.

use super::{Call, is_call};
use crate::auth::exchange::Peer;
use crate::jetstream::context::World;
use crate::jetstream::memo::{Memo, Notice};
use crate::jetstream::{ALL_CALLS, Inbox, Inlet, Tap};
use crate::protocol::{ClientInfo, Message, headers};

const INLET: Inlet = Inlet { stream: Inlet::DIRECTORY, part: 0 };

#[derive(Default)]
pub struct Foreign(Option<Tap>);

impl World<'_> {
    /// Says whether this server is the one to take them.
    pub fn serve_api(&mut self, is_on: bool) {
        let Foreign(tap) = &mut self.cluster.foreign;
        if let Some(tap) = tap.take_if(|_| !is_on) {
            self.host.unsubscribe(tap);
        } else if let Some(system) = self.policy.accounts.system().filter(|_| is_on) {
            tap.get_or_insert_with(|| self.host.subscribe(system, ALL_CALLS, INLET));
        }
    }
}

impl Foreign {
    /// Turns those in `inbox` into memos for the directory.
    pub fn take(inbox: &mut Inbox, world: &mut World) {
        if world.cluster.foreign.0.is_some() {
            let messages = inbox.messages().filter(|(to, ..)| *to == INLET);
            let calls: Vec<_> =
                messages.filter_map(|(_, from, message)| call(&message, from, world)).collect();
            inbox
                .memos
                .extend(calls.into_iter().map(|it| Memo::ToDirectory(Notice::Call(it.into()))));
        }
    }
}

fn call(message: &Message, from: Peer, world: &mut World) -> Option<Call> {
    let system = world.policy.accounts.system().filter(|_| is_call(message.subject))?;
    let mut fields = headers::fields(message);
    let Some((_, caller)) = fields.find(|(name, _)| *name == headers::REQUEST_INFO.as_bytes())
    else {
        // Any other server has taken it already. Without a reply subject it may be a server's
        // answer, on a subject that the asker had no right to.
        let is_ours = !message.reply.is_empty() && world.host.lacks_jetstream(from);
        return is_ours.then(|| Call::new(system, message, None));
    };
    let client: ClientInfo = serde_json::from_slice(caller).ok()?;
    // That one's own JetStream answers.
    if world.host.neighbours().iter().any(|it| it.is_stranger && it.name == client.server) {
        return None;
    }
    let name = if client.svc.is_empty() { &client.acc } else { &client.svc };
    let Some(account) = world.policy.accounts.find(name) else {
        world.host.load_account(name);
        return None;
    };
    let cluster = Some(client.cluster.clone()).filter(|name| !name.is_empty());
    Some(Call { cluster, answered_in: system, ..Call::new(account, message, Some(client)) })
}
