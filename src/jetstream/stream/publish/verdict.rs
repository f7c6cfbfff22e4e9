//! What a stream would do with a message, for that message's trace.

use super::{Directives, Objection};
use crate::jetstream::api::ApiError;
use crate::jetstream::context::Context;
use crate::jetstream::stream::Stream;
use crate::protocol::Message;

pub struct Verdict<'a> {
    pub stream: &'a str,
    /// As it would be stored. Empty if it would not.
    pub subject: &'a [u8],
    /// No consumer wants it, and the stream keeps only what one does.
    pub is_unwanted: bool,
    pub error: &'a str,
}

impl Stream {
    /// Puts the message to the checks of a publish, and proposes nothing.
    #[cold]
    pub(in crate::jetstream::stream) fn give_verdict(
        &mut self,
        ticket: u32,
        sent: &Message,
        cx: &mut Context,
    ) {
        if !self.facts.is_leading {
            return;
        }
        let sent = &Message { subject: sent.subject_shown(), ..*sent };
        let (directives, mut body, mut subject) = (Directives::read(sent), Vec::new(), Vec::new());
        let mut message = directives.strip(sent, &mut body);
        if let Some(transform) = &self.rules.transform {
            let mapped = transform.apply(message.subject, cx.world.random, &mut subject);
            message.subject = mapped.unwrap_or(message.subject);
        }
        let error = match self.check(&message, &directives, cx) {
            // What it turns on has yet to happen, so there is nothing against it so far.
            Ok(()) | Err(Objection::TooEarly) => "".into(),
            Err(Objection::Duplicate(_)) => "msgid is duplicate".into(),
            Err(Objection::Refused(error)) => ApiError::from(error).description,
        };
        let is_unwanted = error.is_empty() && self.is_unwanted(message.subject);
        let subject = if error.is_empty() { message.subject } else { &[] };
        let verdict = Verdict { stream: &self.config().name, subject, is_unwanted, error: &error };
        cx.world.host.note_verdict(ticket, verdict);
    }

    fn check(
        &mut self,
        message: &Message,
        directives: &Directives,
        cx: &mut Context,
    ) -> Result<(), Objection> {
        if !self.rules.revises {
            return self.admit(message, Some(directives), cx).map(drop);
        }
        let draft = self.draft(message, directives, |_| None, cx)?;
        let message = draft.message(message);
        self.admit(&message, Some(&Directives::read(&message)), cx).map(drop)
    }
}
