//! Turns a publish into an append, or into an answer that says why not.

mod acks;
mod directives;
mod judge;
mod overlay;

use midge_storage::{Append, Change, Rollup, Stored, StreamSeq, Time};

use super::Stream;
use super::error::StreamError;
use super::intake::TooEarly;
use super::pipeline::Step;
use super::stamp::Stamp;
use crate::jetstream::context::{Context, World};
use crate::protocol::Message;
use crate::subject::is_literal;
pub use acks::{Acks, refusal};
use directives::Directives;
use judge::{Judge, Objection};
pub use overlay::Overlay;

/// One short of the largest, so that there is always a sequence after the last.
pub const SEQ_MAX: StreamSeq = StreamSeq(u64::MAX - 1);

impl Stream {
    /// The message has a reply subject only if it is to be answered.
    #[inline]
    pub(super) fn publish(&mut self, message: &Message, cx: &mut Context) -> Result<(), TooEarly> {
        let refused;
        let answer = match self.append(message, cx) {
            Ok(()) => return Ok(()),
            Err(Objection::TooEarly) => return Err(TooEarly),
            Err(Objection::Duplicate(seq)) => self.acks.duplicate(seq),
            Err(Objection::Refused(error)) => {
                refused = refusal(&self.facts.charter.config.name, error);
                &refused
            }
        };
        let reply = message.reply;
        self.pipeline.push(Step::Answer { reply_len: reply.len() as u32 }, [reply, answer]);
        self.send_answers(None, &mut cx.world);
        Ok(())
    }

    #[inline]
    fn append(&mut self, message: &Message, cx: &mut Context) -> Result<(), Objection> {
        let Self { facts, rules, overlay, room, .. } = self;
        let directives = (message.headers_len > 0).then(|| Directives::read(message));
        let mut message = match &directives {
            Some(directives) => directives.strip(message, &mut room.body),
            None => *message,
        };
        if let Some(transform) = &rules.transform {
            let mapped = transform.apply(message.subject, cx.world.random, &mut room.subject);
            message.subject = mapped.unwrap_or(message.subject);
        }
        let Message { subject, body, headers_len, reply, .. } = message;
        let size = rules.durability.size(subject.len(), headers_len, body.len());
        let index = cx.storage.index(facts.key);
        let (last_seq, last_time) = overlay.last(index);
        let mut judge = Judge {
            config: &facts.charter.config,
            rules,
            key: facts.key,
            storage: cx.storage,
            index,
            overlay,
            ceilings: self.quota.ceilings(),
            time: cx.world.time,
            message: &message,
            size,
        };
        let rollup = judge.admit(directives.as_ref())?;
        let is_unwanted = rules.needs_interest && !self.consumers.want(subject);
        if !is_unwanted {
            judge.find_room(rollup)?;
        }
        if let Some(failure) = cx.storage.obstacle().filter(|_| rules.uses_disk()) {
            return Err(StreamError::NotStored(failure.clone()).into());
        }
        if last_seq >= SEQ_MAX {
            return Err(StreamError::OutOfSequences.into());
        }
        // The clock is read once a turn, yet a time should name one message.
        let earliest = Time(last_time.map_or(i64::MIN, |last| last.0.saturating_add(1)));
        let (seq, time) = (last_seq.next(), cx.world.time.max(earliest));
        let id = directives.as_ref().map_or(&[][..], |directives| directives.id);
        let append = Append { seq, time, subject, body, headers_len, id, rollup, is_unwanted };
        overlay.add(&append, size);
        self.pipeline.push(Step::Append(seq), [reply]);
        cx.storage.propose(facts.key, &Change::Append(append));
        Ok(())
    }

    /// Spends the sequences up to `last`, unless they are spent already.
    pub(super) fn skip_to(&mut self, last: StreamSeq, cx: &mut Context) {
        let (last_seq, last_time) = self.overlay.last(cx.storage.index(self.facts.key));
        if last.min(SEQ_MAX) > last_seq {
            let append = Append {
                seq: last.min(SEQ_MAX),
                time: last_time.unwrap_or(cx.world.time),
                subject: b"_",
                body: &[],
                headers_len: 0,
                id: &[],
                rollup: Rollup::None,
                is_unwanted: true,
            };
            self.overlay.add(&append, 0);
            self.propose(&Change::Append(append), Step::Skip, cx);
        }
    }

    /// `previous` is the last on its subject before it, by which a subscriber can notice a gap.
    pub(super) fn republish(&mut self, stored: &Stored, previous: StreamSeq, world: &mut World) {
        let (config, room) = (&self.facts.charter.config, &mut self.room);
        let Some(mapping) = &self.rules.republish else { return };
        let subject = mapping.apply(stored.subject, world.random, &mut room.subject);
        let Some(subject) = subject.filter(|subject| is_literal(subject)) else { return };
        let payload = &stored.body[stored.headers_len..];
        let stamp = Stamp::new(&config.name, stored, &mut room.body);
        let stamp = stamp.number("Nats-Last-Sequence", previous.0);
        let message = if config.republish.as_ref().is_some_and(|it| it.headers_only) {
            stamp.number("Nats-Msg-Size", payload.len() as u64).message(subject, &[])
        } else {
            stamp.message(subject, payload)
        };
        world.host.announce(self.facts.account, &message);
    }
}
