//! Judges all of an atomic batch, and only then proposes it.
//!
//! Expectations are about the stream as it is before the batch. As in nats-server, one that an
//! earlier message of the batch would overturn is refused, and so is a rollup of such a message.
//! For that their subjects are compared as text, wildcards and all.

use ahash::{AHashMap, AHashSet};
use midge_storage::{Rollup, StreamSeq};

use super::require;
use super::staged::Staged;
use crate::jetstream::context::Context;
use crate::jetstream::stream::Stream;
use crate::jetstream::stream::error::StreamError::{self, *};
use crate::jetstream::stream::pipeline::Step;
use crate::jetstream::stream::publish::{Admission, Ahead, Directives, Draft, Objection, SEQ_MAX};
use crate::protocol::Message;

/// What the messages so far will have done.
#[derive(Default)]
struct Earlier<'a> {
    count: u64,
    ids: AHashSet<&'a [u8]>,
    /// How many of those on each subject are kept.
    subjects: AHashMap<&'a [u8], u64>,
    kept_messages: u64,
    kept_bytes: u64,
}

impl Stream {
    /// Returns the last message's sequence. With an objection, nothing has been changed.
    pub(super) fn commit(
        &mut self,
        batch: &Staged,
        cx: &mut Context,
    ) -> Result<StreamSeq, Objection> {
        let (before, _) = self.overlay.last(cx.storage.index(self.facts.key));
        require(batch.len() as u64 <= SEQ_MAX.0.saturating_sub(before.0), OutOfSequences)?;
        let (mut earlier, mut admissions) = (Earlier::default(), Vec::with_capacity(batch.len()));
        let drafts = self.draft_members(batch, cx)?;
        let messages = || {
            let sent = batch.messages().enumerate();
            sent.map(|(at, sent)| drafts.get(at).map_or(sent, |draft| draft.message(&sent)))
        };
        for message in messages() {
            admissions.push(self.admit_member(&message, before, &mut earlier, cx)?);
        }
        self.check_disk(cx)?;

        // These go into one commit of the journal, however long it gets. A commit that is torn is
        // dropped whole, and a checkpoint takes no stream that has applied only a part of one. So
        // after a crash the batch is all there, or not at all.
        cx.storage.begin_group();
        for (at, (message, admission)) in messages().zip(admissions).enumerate() {
            let step = |_| Step::Atomic { first: before.next() };
            match drafts.get(at) {
                Some(draft) => self.append_draft(draft, &message, admission, step, cx),
                None => self.append(&message, admission, step, cx),
            };
        }
        cx.storage.end_group();
        Ok(StreamSeq(before.0 + batch.len() as u64))
    }

    /// One for each message, or none at all if the stream stores them as they come.
    fn draft_members(&mut self, batch: &Staged, cx: &mut Context) -> Result<Vec<Draft>, Objection> {
        let (mut drafts, mut latest, mut is_early) = (Vec::new(), AHashMap::new(), false);
        if !self.rules.revises {
            return Ok(drafts);
        }
        for message in batch.messages() {
            let earlier = |subject: &[u8]| latest.get(subject).map(|&at| &drafts[at]);
            match self.draft(&message, &Directives::read(&message), earlier, cx) {
                Ok(draft) => {
                    latest.insert(message.subject, drafts.len());
                    drafts.push(draft);
                }
                // The rest may need the disk too, and can be read at the same time.
                Err(Objection::TooEarly) => is_early = true,
                Err(_) if is_early => break,
                Err(objection) => return Err(objection),
            }
        }
        if is_early { Err(Objection::TooEarly) } else { Ok(drafts) }
    }

    fn admit_member<'a>(
        &mut self,
        message: &Message<'a>,
        before: StreamSeq,
        earlier: &mut Earlier<'a>,
        cx: &Context,
    ) -> Result<Admission<'a>, Objection> {
        let (directives, subject) = (Directives::read(message), message.subject);
        let is_unwanted = self.is_unwanted(subject);
        let mut judge = self.judge(message, cx);
        let id = directives.id;
        require(directives.expected_last_id.is_empty(), AtomicExpectsId)?;
        require(id.is_empty() || earlier.ids.insert(id), AtomicDuplicate)?;
        judge.refuse_duplicate(id)?;
        earlier.check_expectations(&directives, subject, before)?;
        let rollup = judge.admit(Some(&directives))?;
        earlier.check_rollup(rollup, subject)?;

        let on_subject = earlier.subjects.entry(subject).or_default();
        if !is_unwanted {
            let (messages, bytes) = (earlier.kept_messages, earlier.kept_bytes);
            judge.find_room_behind(Ahead { messages, bytes, on_subject: *on_subject }, rollup)?;
            *on_subject += 1;
            earlier.kept_messages += 1;
            earlier.kept_bytes += judge.size;
        }
        earlier.count += 1;
        Ok(Admission { id, rollup, ttl: directives.ttl()?, is_unwanted, size: judge.size })
    }
}

impl Earlier<'_> {
    fn check_expectations(
        &self,
        directives: &Directives,
        subject: &[u8],
        before: StreamSeq,
    ) -> Result<(), StreamError> {
        if let Some(expected) = directives.expected_last_seq().filter(|_| self.count > 0) {
            let last = StreamSeq(before.0 + self.count);
            return Err(if expected == last { ExpectationWithinBatch } else { WrongLastSeq(last) });
        }
        let subject = match directives.expected_subject {
            [] => subject,
            other => other,
        };
        let is_expected = directives.expected_subject_seq().is_some();
        require(!(is_expected && self.subjects.contains_key(subject)), ExpectationWithinBatch)
    }

    fn check_rollup(&self, rollup: Rollup, subject: &[u8]) -> Result<(), StreamError> {
        match rollup {
            Rollup::Subject if self.subjects.contains_key(subject) => Err(RollupWithinBatch("sub")),
            Rollup::All if self.count > 0 => Err(RollupWithinBatch("all")),
            _ => Ok(()),
        }
    }
}
