//! A message as a stream with counters, delete markers or schedules will store it.
//!
//! Drafting changes nothing, so the draft can then be judged like any other message.

use midge_storage::{Read, Stored, StreamSeq};

use super::counter::Count;
use super::{Admission, Directives, Objection, Ttl};
use crate::jetstream::context::Context;
use crate::jetstream::stream::Stream;
use crate::jetstream::stream::error::StreamError;
use crate::jetstream::stream::pipeline::Step;
use crate::jetstream::stream::schedules::Plan;
use crate::protocol::{Message, headers};

#[derive(Default)]
pub struct Draft {
    /// The body and the length of its headers, if they are not those that came.
    revised: Option<(Vec<u8>, usize)>,
    pub(super) count: Option<Count>,
    pub plan: Plan,
}

impl Draft {
    pub fn message<'a>(&'a self, sent: &Message<'a>) -> Message<'a> {
        match &self.revised {
            Some((body, len)) => Message { body, headers_len: *len, owner: None, ..*sent },
            None => *sent,
        }
    }

    /// With `None` it has no such header.
    pub fn set_header(&mut self, sent: &Message, name: &str, value: Option<&[u8]>) {
        let (message, mut body) = (self.message(sent), Vec::new());
        let revised = match value {
            Some(value) => Some(headers::with(&message, name, value, &mut body)),
            None => headers::without(&message, name, &mut body),
        };
        if let Some(Message { headers_len, .. }) = revised {
            self.revised = Some((body, headers_len));
        }
    }

    pub(super) fn set_payload(&mut self, sent: &Message, [start, middle, end]: [&[u8]; 3]) {
        let Message { body, headers_len, .. } = self.message(sent);
        self.revised = Some(([&body[..headers_len], start, middle, end].concat(), headers_len));
    }
}

impl Stream {
    #[inline(never)]
    pub(super) fn store_revised(
        &mut self,
        sent: &Message,
        directives: Option<&Directives>,
        step: fn(StreamSeq) -> Step,
        cx: &mut Context,
    ) -> Result<StreamSeq, Objection> {
        let draft = self.draft(sent, directives.unwrap_or(&Directives::default()), |_| None, cx)?;
        let message = draft.message(sent);
        let revised = draft.revised.as_ref().map(|_| Directives::read(&message));
        let admission = self.admit(&message, revised.as_ref().or(directives), cx)?;
        Ok(match draft.count.as_ref().filter(|_| !message.reply.is_empty()) {
            Some(count) => {
                let value_len = count.text.len() as u16;
                let reply = &[message.reply, count.text.as_bytes()].concat();
                let step = |seq| Step::Count { seq, value_len };
                self.append_draft(&draft, &Message { reply, ..message }, admission, step, cx)
            }
            None => self.append_draft(&draft, &message, admission, step, cx),
        })
    }

    /// `earlier` gives the last draft on a subject, of those that are to be appended before it.
    pub(in crate::jetstream::stream) fn draft<'a>(
        &mut self,
        sent: &Message,
        directives: &Directives,
        earlier: impl Fn(&[u8]) -> Option<&'a Draft>,
        cx: &mut Context,
    ) -> Result<Draft, Objection> {
        let mut draft = Draft::default();
        if self.config().sealed {
            return Err(StreamError::Sealed.into());
        }
        if self.config().allow_msg_counter {
            super::counter::check_increment(sent, directives)?;
            let before = earlier(sent.subject).and_then(|it| it.count.as_ref());
            self.draft_count(&mut draft, sent, directives, before, cx)?;
        }
        if self.config().allow_msg_schedules {
            let earlier = earlier(directives.scheduler).map(|it| &it.plan);
            self.draft_plan(&mut draft, sent, directives, earlier, cx)?;
        }
        self.draft_ttl(&mut draft, sent, directives.ttl().unwrap_or(None));
        Ok(draft)
    }

    /// For a message that a source has brought. A counter's comes with the value that it had there.
    pub(in crate::jetstream::stream) fn draft_sourced(
        &mut self,
        sent: &Message,
        directives: &Directives,
        cx: &mut Context,
    ) -> Result<Draft, Objection> {
        let mut draft = Draft::default();
        if self.config().allow_msg_counter {
            if directives.increment.is_empty() {
                return Err(StreamError::IncrementMissing.into());
            }
            self.draft_count(&mut draft, sent, directives, None, cx)?;
        }
        self.draft_ttl(&mut draft, sent, directives.ttl().unwrap_or(None));
        Ok(draft)
    }

    /// Raises a TTL to that of the markers, or a message could go before an earlier marker on its
    /// subject, and leave none of its own. Returns the TTL that holds.
    pub(in crate::jetstream::stream) fn draft_ttl(
        &self,
        draft: &mut Draft,
        sent: &Message,
        ttl: Option<Ttl>,
    ) -> Option<Ttl> {
        let least = self.rules.marker_ttl.filter(|_| self.rules.limits.max_per_subject != Some(1));
        match (ttl, least) {
            (Some(Ttl::Seconds(seconds)), Some(least)) if seconds < least => {
                draft.set_header(sent, "Nats-TTL", Some(least.to_string().as_bytes()));
                Some(Ttl::Seconds(least))
            }
            _ => ttl,
        }
    }

    /// As [`Self::append`], with all else that the message brings about. It is the draft's.
    pub(in crate::jetstream::stream) fn append_draft(
        &mut self,
        draft: &Draft,
        message: &Message,
        admission: Admission,
        step: impl FnOnce(StreamSeq) -> Step,
        cx: &mut Context,
    ) -> StreamSeq {
        let is_planned = self.schedules.are_affected(&draft.plan, message.subject);
        if is_planned {
            cx.storage.begin_group();
            self.follow_plan(&draft.plan, message.subject, admission.is_unwanted, cx);
        }
        let seq = self.append(message, admission, step, cx);
        if is_planned {
            cx.storage.end_group();
        }
        if let Some(count) = &draft.count {
            self.counters.note(message.subject, seq, count.clone());
        }
        seq
    }

    /// For a message that the index has, or will have. One that is found damaged leaves the index
    /// with the next poll.
    pub(in crate::jetstream::stream) fn consult<'a>(
        &self,
        seq: StreamSeq,
        cx: &'a mut Context,
    ) -> Result<Stored<'a>, Objection> {
        match cx.storage.read(self.facts.key, seq) {
            Read::Ready(stored) => Ok(stored),
            Read::Pending | Read::Gone => Err(Objection::TooEarly),
        }
    }
}
