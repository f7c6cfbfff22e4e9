//! A member's publish whose headers may ask for a trace.

use super::Session;
use crate::client::traced::Opening;
use crate::protocol::{ClientError, Message};
use crate::trace::{self, Kind, Party};

impl Session<'_> {
    #[inline(never)]
    pub(super) fn publish_traced(&mut self, message: &Message) -> Result<(), ClientError> {
        let client = self.client();
        let from = Party { kind: Kind::Client, cid: client.cid, name: client.connect.name.clone() };
        let permissions = self.grant.permissions.as_deref();
        let opening = self.dispatch.open_trace(self.grant.account, message, from, |_, subject| {
            permissions.is_none_or(|permissions| permissions.may_publish(subject))
        });
        let is_only = match opening {
            Opening::Traced { is_only } => is_only,
            Opening::Ordinary => return self.map_and_publish(message),
            Opening::Disabled => {
                let (max_payload, mut room) =
                    (self.dispatch.clients.limits.max_payload, Vec::new());
                return self.map_and_publish(&trace::disabled(message, max_payload, &mut room));
            }
            Opening::Void => {
                self.sent.add(message.body.len());
                self.acknowledge();
                return Ok(());
            }
            Opening::Denied(subject) => {
                self.sent.add(message.body.len());
                return Err(ClientError::PublishDenied(subject.into()));
            }
        };
        // Without a reply subject nothing answers it, awaits an answer or earns the right to give one.
        let reply = if is_only { &[] } else { message.reply };
        let result = self.map_and_publish(&Message { reply, ..*message });
        let refusal = result.as_ref().err().and_then(|error| error.wire().0);
        let is_wanted = self.dispatch.close_trace(refusal);
        if is_only && result.is_ok() && !is_wanted && !message.reply.is_empty() {
            self.report_no_responders(message);
        }
        result
    }
}
