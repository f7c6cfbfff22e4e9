//! Turns a publish into an append, or into an answer that says why not.

mod acks;
mod counter;
mod directives;
mod draft;
mod judge;
mod overlay;
mod ttl;
mod verdict;

use midge_storage::{Append, Change, Rollup, Stored, StreamSeq, Time};

use super::Stream;
use super::batch::may_be_batched;
use super::error::StreamError;
use super::intake::TooEarly;
use super::pipeline::Step;
use super::stamp::Stamp;
use crate::jetstream::context::{Context, World};
use crate::protocol::Message;
use crate::subject::{Pattern, is_gateways_own, is_literal, is_rafts_own};
pub use acks::{Acks, refusal};
pub use counter::Counters;
pub use directives::{Directives, decimal, header, header_lines, is_subject};
pub use draft::Draft;
pub use judge::{Ahead, Judge, Objection};
pub use overlay::Overlay;
pub use ttl::Ttl;
pub use verdict::Verdict;

/// One short of the largest, so that there is always a sequence after the last.
pub const SEQ_MAX: StreamSeq = StreamSeq(u64::MAX - 1);

/// How a message that has passed its checks is to be appended.
#[derive(Clone, Copy)]
pub struct Admission<'a> {
    pub id: &'a [u8],
    pub rollup: Rollup,
    pub ttl: Option<Ttl>,
    pub is_unwanted: bool,
    pub size: u64,
}

impl Stream {
    /// The message has a reply subject only if it is to be answered.
    #[inline]
    pub(super) fn publish(&mut self, message: &Message, cx: &mut Context) -> Result<(), TooEarly> {
        if message.headers_len == 0 && self.rules.transform.is_none() {
            return self.decide(message, None, cx);
        }
        let mut room = std::mem::take(&mut self.room);
        let directives = (message.headers_len > 0).then(|| Directives::read(message));
        let mut message = match &directives {
            Some(directives) => directives.strip(message, &mut room.body),
            None => *message,
        };
        if let Some(transform) = &self.rules.transform {
            let mapped = transform.apply(message.subject, cx.world.random, &mut room.subject);
            message.subject = mapped.unwrap_or(message.subject);
        }
        let outcome = self.decide(&message, directives.as_ref(), cx);
        self.room = room;
        outcome
    }

    /// The message is as it would be stored.
    #[inline(always)]
    fn decide(
        &mut self,
        message: &Message,
        directives: Option<&Directives>,
        cx: &mut Context,
    ) -> Result<(), TooEarly> {
        if may_be_batched(message, directives) && self.publish_batched(message, directives, cx)? {
            return Ok(());
        }
        let refused;
        let answer = match self.store(message, directives, Step::Append, cx) {
            Ok(_) => return Ok(()),
            Err(Objection::TooEarly) => return Err(TooEarly),
            Err(Objection::Duplicate(seq)) => self.acks.duplicate(seq),
            Err(Objection::Refused(error)) => {
                refused = refusal(&self.facts.charter.config.name, error);
                &refused
            }
        };
        let reply = message.reply;
        let step = Step::Answer { reply_len: reply.len() as u32, round: self.warrant.want() };
        self.pipeline.push(step, [reply, answer]);
        self.send_answers(None, &mut cx.world);
        Ok(())
    }

    /// Proposes it, if it passes its checks.
    #[inline(always)]
    pub(super) fn store(
        &mut self,
        message: &Message,
        directives: Option<&Directives>,
        step: fn(StreamSeq) -> Step,
        cx: &mut Context,
    ) -> Result<StreamSeq, Objection> {
        if self.rules.revises {
            return self.store_revised(message, directives, step, cx);
        }
        let admission = self.admit(message, directives, cx)?;
        Ok(self.append(message, admission, step, cx))
    }

    #[inline(always)]
    pub(super) fn admit<'a>(
        &mut self,
        message: &Message,
        directives: Option<&Directives<'a>>,
        cx: &mut Context,
    ) -> Result<Admission<'a>, Objection> {
        if directives.is_some_and(|it| !it.expected_last_id.is_empty()) {
            self.overlay.recall_last_id(self.facts.key, cx.storage)?;
        }
        let is_unwanted = self.is_unwanted(message.subject);
        let mut judge = self.judge(message, cx);
        let rollup = judge.admit(directives)?;
        if !is_unwanted {
            judge.find_room(rollup)?;
        }
        let (size, (last_seq, _)) = (judge.size, judge.overlay.last(judge.index));
        self.check_disk(cx)?;
        if last_seq >= SEQ_MAX {
            return Err(StreamError::OutOfSequences.into());
        }
        let id = directives.map_or(&[][..], |directives| directives.id);
        let ttl = directives.map_or(Ok(None), Directives::ttl)?;
        Ok(Admission { id, rollup, ttl, is_unwanted, size })
    }

    #[inline(always)]
    pub(super) fn judge<'a>(&'a mut self, message: &'a Message, cx: &'a Context) -> Judge<'a> {
        let Self { facts, rules, overlay, quota, .. } = self;
        let Message { subject, body, headers_len, .. } = *message;
        Judge {
            config: &facts.charter.config,
            rules,
            key: facts.key,
            storage: cx.storage,
            index: cx.storage.index(facts.key),
            overlay,
            ceilings: quota.ceilings(),
            time: cx.world.time,
            message,
            size: rules.durability.size(subject.len(), headers_len, body.len()),
        }
    }

    #[inline(always)]
    pub(super) fn is_unwanted(&mut self, subject: &[u8]) -> bool {
        self.rules.needs_interest && !self.consumers.want(subject)
    }

    #[inline(always)]
    pub(super) fn check_disk(&self, cx: &Context) -> Result<(), StreamError> {
        match cx.storage.obstacle().filter(|_| self.rules.uses_disk()) {
            Some(failure) => Err(StreamError::NotStored(failure.clone())),
            None => Ok(()),
        }
    }

    /// Proposes it, with the next sequence.
    #[inline(always)]
    pub(super) fn append(
        &mut self,
        message: &Message,
        Admission { id, rollup, ttl, is_unwanted, size }: Admission,
        step: impl FnOnce(StreamSeq) -> Step,
        cx: &mut Context,
    ) -> StreamSeq {
        let Message { subject, body, headers_len, reply, .. } = *message;
        let (last_seq, last_time) = self.overlay.last(cx.storage.index(self.facts.key));
        // The clock is read once a turn, yet a time should name one message.
        let earliest = Time(last_time.map_or(i64::MIN, |last| last.0.saturating_add(1)));
        let (seq, time) = (last_seq.next(), cx.world.time.max(earliest));
        let deadline = ttl.map(|ttl| ttl.deadline(time));
        let append =
            Append { seq, time, subject, body, headers_len, id, rollup, deadline, is_unwanted };
        self.propose_append(append, size, step(seq), reply, cx);
        seq
    }

    #[inline(always)]
    pub(super) fn propose_append(
        &mut self,
        append: Append,
        size: u64,
        step: Step,
        reply: &[u8],
        cx: &mut Context,
    ) {
        // An entry's own rollup takes its subject literally, and must when it is replayed.
        let purges = append.rollup == Rollup::Subject && rolls_up_matches(&append);
        if purges {
            cx.storage.begin_group();
            let purge = Change::Purge { filter: append.subject, below: append.seq, keep: 0 };
            self.propose(&purge, Step::RollUp, cx);
        }
        self.overlay.add(&append, size);
        self.pipeline.push(step, [reply]);
        cx.storage.propose(self.facts.key, &Change::Append(append));
        if purges {
            cx.storage.end_group();
        }
    }

    /// Proposes a message that the stream has made itself.
    pub(super) fn append_own(
        &mut self,
        message: &Message,
        rollup: Rollup,
        ttl: Option<Ttl>,
        cx: &mut Context,
    ) {
        let (is_unwanted, size) = (self.is_unwanted(message.subject), self.judge(message, cx).size);
        let admission = Admission { id: &[], rollup, ttl, is_unwanted, size };
        self.append(message, admission, |_| Step::Own, cx);
    }

    /// Spends the sequences up to `last`, unless they are spent already.
    pub(super) fn skip_to(&mut self, last: StreamSeq, cx: &mut Context) {
        let (last_seq, last_time) = self.overlay.last(cx.storage.index(self.facts.key));
        if last.min(SEQ_MAX) > last_seq {
            let append = Append::skip(last.min(SEQ_MAX), last_time.unwrap_or(cx.world.time));
            self.overlay.add(&append, 0);
            self.propose(&Change::Append(append), Step::Skip, cx);
        }
    }

    /// `previous` is the last on its subject before it, by which a subscriber can notice a gap.
    pub(super) fn republish(&mut self, stored: &Stored, previous: StreamSeq, world: &mut World) {
        let (config, room) = (&self.facts.charter.config, &mut self.room);
        let Some(mapping) = &self.rules.republish else { return };
        let subject = mapping.apply(stored.subject, world.random, &mut room.subject);
        // Wildcards let the publisher choose some of it.
        let is_allowed = |it: &&[u8]| is_literal(it) && !is_gateways_own(it) && !is_rafts_own(it);
        let Some(subject) = subject.filter(is_allowed) else { return };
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

/// A wildcard in a rollup's subject is a filter, by which key-value clients purge many keys at once.
/// A delete marker and a schedule are exempt, as their rollups are ours, and about themselves.
fn rolls_up_matches(append: &Append) -> bool {
    let has = |name| header(&append.body[..append.headers_len], name).is_some();
    is_filter(append.subject)
        && !append.is_unwanted
        && !has("Nats-Marker-Reason")
        && !has("Nats-Schedule")
}

/// Whether a subject that was published to can also stand for others.
fn is_filter(subject: &[u8]) -> bool {
    !is_literal(subject) && Pattern::parse(subject).is_some()
}
