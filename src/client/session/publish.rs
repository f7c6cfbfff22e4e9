//! A member's publish: mapped, checked, routed, and answered if nobody else will.

use std::mem;

use super::Session;
use crate::access::Permissions;
use crate::accounts::{Mapped, REPLY_PREFIX};
use crate::client::Dispatch;
use crate::jetstream::API_PREFIX;
use crate::mqtt::headers::unmarked;
use crate::protocol::{ClientError, Message, headers};
use crate::subject;
use crate::system::{REQUEST_PREFIX, USER_INFO_SUBJECT};

// Servers send these to each other, and trust them.
const RESERVED_SUBJECTS: [&[u8]; 3] = [b"_GR_.", b"$GR.", b"$NRG."];
const RESERVED_REPLIES: [&[u8]; 4] = [REPLY_PREFIX, b"_GR_.", b"$GR.", b"$JS."];

/// Whether a message has nothing about it that the server itself must look into.
#[inline(always)]
pub fn is_ordinary(message: &Message) -> bool {
    message.headers_len == 0
        && !starts_with_any(message.subject, &[REPLY_PREFIX, REQUEST_PREFIX, API_PREFIX])
        && !starts_with_any(message.subject, &RESERVED_SUBJECTS)
        && !starts_with_any(message.reply, &RESERVED_REPLIES)
}

#[inline(always)]
fn starts_with_any(subject: &[u8], prefixes: &[&[u8]]) -> bool {
    matches!(subject.first(), Some(b'_' | b'$'))
        && prefixes.iter().any(|prefix| subject.starts_with(prefix))
}

/// The rules for any client's message, given whether its publisher may use its subject.
#[inline(always)]
pub fn permit(
    message: &Message,
    permissions: Option<&Permissions>,
    may_publish: bool,
) -> Result<(), ClientError> {
    if starts_with_any(message.subject, &RESERVED_SUBJECTS) || !may_publish {
        return Err(ClientError::PublishDenied(message.subject.into()));
    }
    if starts_with_any(message.reply, &RESERVED_REPLIES) {
        return Err(ClientError::ReplyDenied(message.reply.into()));
    }
    if let Some(permissions) = permissions.filter(|_| message.headers_len > 0)
        && let Some(denied) = headers::destinations(message).find(|it| !permissions.may_publish(it))
    {
        return Err(ClientError::PublishDenied(denied.into()));
    }
    Ok(())
}

impl Session<'_> {
    /// The short way, for an ordinary message from a client that is not fussy.
    #[inline(always)]
    pub(super) fn publish_ordinary(&mut self, message: &Message) {
        if !self.is_direct {
            return self.publish_indirect(message);
        }
        self.sent.add(message.body.len());
        let Dispatch { clients, router, .. } = self.dispatch;
        if !router.publish(self.origin, self.grant.account, message, clients) {
            clients.note_unheard(self.grant.account, message.subject);
            if !message.reply.is_empty() {
                self.report_no_responders(message);
            }
        }
    }

    #[inline(never)]
    fn publish_indirect(&mut self, message: &Message) {
        if let Err(error) = self.map_and_publish(message) {
            self.dispatch.clients.fail(self.origin.socket, &error);
        }
    }

    /// The long way, for any message.
    pub(super) fn check_and_publish(&mut self, message: &Message) -> Result<(), ClientError> {
        // nats-server complains, and routes it all the same.
        if self.client().connect.pedantic && !subject::is_literal(message.subject) {
            let error = ClientError::InvalidPublishSubject(message.subject.into());
            self.dispatch.clients.fail(self.origin.socket, &error);
        }
        let mut room = Vec::new();
        let unmarked = unmarked(message, &mut room);
        let message = unmarked.as_ref().unwrap_or(message);
        if self.dispatch.is_trace_asked(self.grant.account, message) {
            self.publish_traced(message)?;
        } else {
            self.map_and_publish(message)?;
        }
        self.spend_ration(message);
        Ok(())
    }

    pub(super) fn spend_ration(&mut self, message: &Message) {
        let (now, max_pending) =
            (self.dispatch.clients.now, self.dispatch.clients.limits.max_pending);
        self.client().link.pace.spend(message.frame_len_max(b""), now, max_pending);
    }

    #[inline]
    pub(super) fn map_and_publish(&mut self, message: &Message) -> Result<(), ClientError> {
        self.sent.add(message.body.len());
        let mut room = mem::take(&mut self.dispatch.subject_room);
        let (subject, is_lost) =
            match self.dispatch.map(self.grant.account, message.subject, &mut room) {
                Mapped::To(subject) => (subject, false),
                Mapped::Lost => (message.subject, true),
            };
        let result = self.publish_mapped(&Message { subject, ..*message }, is_lost);
        self.dispatch.subject_room = room;
        result
    }

    #[inline]
    fn publish_mapped(&mut self, message: &Message, is_lost: bool) -> Result<(), ClientError> {
        self.check_publish(message)?;
        if self.is_fussy {
            self.acknowledge();
        }
        // A mapping that loses a message was asked to, and a trace tells its own story.
        if !self.route_checked(message, is_lost)
            && !is_lost
            && self.dispatch.clients.traces.trail.is_none()
        {
            self.dispatch.clients.note_unheard(self.grant.account, message.subject);
        }
        Ok(())
    }

    #[inline(always)]
    pub(super) fn check_publish(&mut self, message: &Message) -> Result<(), ClientError> {
        let may_publish = self.may_publish(message.subject);
        permit(message, self.grant.permissions.as_deref(), may_publish)
    }

    /// Returns whether anyone wanted it.
    #[inline(always)]
    pub(super) fn route_checked(&mut self, message: &Message, is_lost: bool) -> bool {
        // Only the server may say who is asking.
        let mut room = Vec::new();
        let honest = headers::without(message, headers::REQUEST_INFO, &mut room);
        let message = honest.as_ref().unwrap_or(message);
        let (origin, account) = (self.origin, self.grant.account);
        let wanted = !is_lost
            && (self.may_answer && self.dispatch.answer_across(origin, account, message)
                || self.dispatch.publish(origin, account, message));
        if !message.reply.is_empty() {
            if message.subject == USER_INFO_SUBJECT && self.tell_user_info(message.reply) {
                return true;
            } else if !wanted {
                self.report_no_responders(message);
            }
        }
        wanted
    }

    #[inline]
    fn may_publish(&mut self, subject: &[u8]) -> bool {
        let Some(permissions) = &self.grant.permissions else { return true };
        let Dispatch { clients, permitted_subject, .. } = self.dispatch;
        if !subject.is_empty() && subject::same(subject, permitted_subject) {
            return true;
        }
        if permissions.may_publish(subject) {
            subject.clone_into(permitted_subject);
            return true;
        }
        let now = clients.now;
        let responses = clients.client(self.origin.socket).responses.as_mut();
        responses.is_some_and(|responses| responses.spend(permissions, subject, now))
    }

    /// Returns whether there is a system account to answer.
    fn tell_user_info(&mut self, reply: &[u8]) -> bool {
        let Some(body) = self.dispatch.user_info(&self.grant) else { return false };
        let answer = Message { subject: reply, body: &body, ..Message::default() };
        // The asker names the subject, so others hear the answer only if it could publish there.
        if self.grant.permissions.as_ref().is_none_or(|may| may.may_publish(reply)) {
            let origin = self.dispatch.own_origin();
            let Dispatch { clients, router, .. } = self.dispatch;
            router.publish(origin, self.grant.account, &answer, clients);
        } else {
            self.answer_privately(&answer);
        }
        true
    }

    #[inline(never)]
    pub(super) fn report_no_responders(&mut self, request: &Message) {
        if self.client().connect.no_responders {
            let body = &[b"NATS/1.0 503\r\nNats-Subject: ", request.subject, b"\r\n\r\n"].concat();
            let headers_len = body.len();
            self.answer_privately(&Message {
                subject: request.reply,
                body,
                headers_len,
                ..Message::default()
            });
        }
    }

    /// Delivers to one of the client's own subscriptions, and to nobody else's.
    fn answer_privately(&mut self, message: &Message) {
        let (Dispatch { clients, router, .. }, socket) = (&mut *self.dispatch, self.origin.socket);
        if let Some(own) = router.find_own(socket, self.grant.account, message.subject) {
            clients.deliver_with_care(socket, &own.sid, message, self.origin);
        }
    }
}
