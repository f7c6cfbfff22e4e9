//! Proposes what the feeds have queued.
//!
//! The origin has judged each message already, so only this stream's own limits apply. One that they
//! refuse stays first in its queue until they take it, and flow control holds the origin meanwhile.

use midge_storage::{Append, Change, StreamSeq, rare};

use super::feed::{Arrival, Feed};
use super::ledger::Position;
use super::terms::Terms;
use super::{Receipt, Sourcing, headers};
use crate::jetstream::context::Context;
use crate::jetstream::stream::Stream;
use crate::jetstream::stream::error::StreamError;
use crate::jetstream::stream::pipeline::Step;
use crate::jetstream::stream::publish::{Admission, Directives, Objection, SEQ_MAX};
use crate::protocol::Message;

/// Of one turn's proposals, which are one entry of a replicated stream's log.
const TURN_BYTES: usize = 256 * 1024;
/// What an arrival counts for beside its bytes.
const ARRIVAL_BYTES: usize = 32;

impl Stream {
    /// The feeds take turns. Returns whether there is more that could be proposed at once.
    pub(super) fn ingest(&mut self, sourcing: &mut Sourcing, cx: &mut Context) -> bool {
        let mut allowance = TURN_BYTES;
        // The messages and the positions after them are committed together, or not at all.
        cx.storage.begin_group();
        while allowance > 0
            && let Some(part) = sourcing.ready.pop_front()
        {
            let Some(mut feed) = sourcing.feeds.remove(&part) else { continue };
            let before = feed.queue.weight();
            let outcome = self.drain(&mut feed, &mut allowance, sourcing, cx);
            sourcing.queued_bytes -= before - feed.queue.weight();
            feed.queue.tidy();
            if !feed.terms.is_mirror {
                sourcing.ledger.advance(feed.terms.id, feed.position);
            }
            match outcome {
                Ok(()) if feed.queue.is_empty() => sourcing.due = sourcing.due.min(feed.deadline()),
                Ok(()) => sourcing.ready.push_back(part),
                Err(Objection::Refused(why)) => {
                    feed.obstruct(why, &self.facts);
                    sourcing.held.push(part);
                }
                Err(_) => {
                    // No other may go ahead, or what is in flight might never run out.
                    sourcing.ready.push_front(part);
                    sourcing.feeds.insert(part, feed);
                    break;
                }
            }
            sourcing.feeds.insert(part, feed);
        }
        if self.config().mirror.is_none() {
            sourcing.record(self.facts.key, cx.storage);
        }
        cx.storage.end_group();
        allowance == 0
    }

    fn drain(
        &mut self,
        feed: &mut Feed,
        allowance: &mut usize,
        sourcing: &mut Sourcing,
        cx: &mut Context,
    ) -> Result<(), Objection> {
        while *allowance > 0
            && let Some((arrival, bytes)) = feed.queue.front()
        {
            *allowance = allowance.saturating_sub(ARRIVAL_BYTES + bytes.len());
            match *arrival {
                Arrival::Message { at, .. } if self.has_taken(at, feed, cx) => {
                    rare!("an origin repeats what has been copied");
                    // Its origin uses a sequence again, and would take our answer for an ack.
                    let (last, terms) = (self.last_position(cx), &feed.terms);
                    if terms.is_mirror && terms.source.consumer.is_some() && !last.covers(at) {
                        return Err(StreamError::WrongLastSeq(last.seq).into());
                    }
                }
                Arrival::Message { at, subject_len, headers_len } => {
                    let (subject, body) = bytes.split_at(subject_len as usize);
                    let headers_len = headers_len as usize;
                    let message = Message { subject, body, headers_len, ..Message::default() };
                    let expected = self.overlay.bytes + (ARRIVAL_BYTES + bytes.len()) as u64;
                    match self.store_copy(&message, at, &feed.terms, &mut sourcing.rooms, cx) {
                        Ok(()) => sourcing.proposed += 1,
                        Err(Objection::Duplicate(_)) => {}
                        Err(objection) => return Err(objection),
                    }
                    // A counter's message can grow by a header of all its sources.
                    let growth = self.overlay.bytes.saturating_sub(expected);
                    *allowance = allowance.saturating_sub(growth as usize);
                    feed.advance(at);
                }
                Arrival::FlowRequest(last) => {
                    let (subject, after) = (bytes.into(), sourcing.proposed);
                    sourcing.receipts.push_back(Receipt { after, subject, last });
                }
                Arrival::Skip(seq) => {
                    sourcing.proposed += u64::from(self.skip_with_origin(seq, cx))
                }
            }
            feed.obstacle = None;
            feed.queue.pop();
        }
        Ok(())
    }

    /// A durable consumer repeats what we have stored and not yet confirmed.
    #[inline]
    fn has_taken(&self, at: Position, feed: &Feed, cx: &Context) -> bool {
        match feed.terms.is_mirror {
            true => at.seq <= self.last_position(cx).seq,
            false => feed.position.covers(at),
        }
    }

    /// A mirror's, as it has been proposed.
    #[inline]
    pub(super) fn last_position(&self, cx: &Context) -> Position {
        let (seq, time) = self.overlay.last(cx.storage.index(self.facts.key));
        Position { seq, time: time.unwrap_or_default() }
    }

    #[inline]
    fn store_copy(
        &mut self,
        message: &Message,
        at: Position,
        terms: &Terms,
        [body, own_name, streams_name]: &mut [Vec<u8>; 3],
        cx: &mut Context,
    ) -> Result<(), Objection> {
        let random = &mut *cx.world.random;
        let mut subject = message.subject;
        if terms.mappings.iter().any(|it| it.apply(subject, random, own_name).is_some()) {
            subject = own_name;
        }
        if let Some(transform) = &self.rules.transform {
            subject = transform.apply(subject, random, streams_name).unwrap_or(subject);
        }
        if terms.is_mirror {
            self.store_mirrored(&Message { subject, ..headers::mirrored(message, body) }, at, cx)
        } else {
            let message = headers::sourced(message, &terms.identity, at.seq, body);
            self.store_sourced(&Message { subject, ..message }, cx)
        }
    }

    fn store_sourced(&mut self, message: &Message, cx: &mut Context) -> Result<(), Objection> {
        let directives = Directives::read(message);
        self.judge(message, cx).refuse_duplicate(directives.id)?;
        if self.last_position(cx).seq >= SEQ_MAX {
            return Err(StreamError::OutOfSequences.into());
        }
        if self.rules.revises {
            let draft = self.draft_sourced(message, &directives, cx)?;
            let message = &draft.message(message);
            let admission = self.admit_copy(message, &Directives::read(message), cx)?;
            self.append_draft(&draft, message, admission, |_| Step::Copy, cx);
        } else {
            let admission = self.admit_copy(message, &directives, cx)?;
            self.append(message, admission, |_| Step::Copy, cx);
        }
        Ok(())
    }

    /// It keeps its sequence and time. Its id is remembered for a promotion, and refuses nothing.
    fn store_mirrored(
        &mut self,
        message: &Message,
        Position { seq, time }: Position,
        cx: &mut Context,
    ) -> Result<(), Objection> {
        let directives = Directives::read(message);
        let Admission { id, rollup, ttl, is_unwanted, size } =
            self.admit_copy(message, &directives, cx)?;
        if seq > SEQ_MAX {
            return Err(StreamError::OutOfSequences.into());
        }
        let Message { subject, body, headers_len, .. } = *message;
        let time = time.max(self.last_position(cx).time);
        let deadline = ttl.map(|ttl| ttl.deadline(time));
        let append =
            Append { seq, time, subject, body, headers_len, id, rollup, deadline, is_unwanted };
        self.propose_append(append, size, Step::Copy, &[], cx);
        Ok(())
    }

    /// A rollup or a time to live that this stream does not allow stays a header like any other.
    fn admit_copy<'a>(
        &mut self,
        message: &Message,
        directives: &Directives<'a>,
        cx: &Context,
    ) -> Result<Admission<'a>, Objection> {
        let config = self.config();
        let rollup = directives.rollup().ok().filter(|_| config.may_roll_up()).unwrap_or_default();
        let ttl = directives.ttl().ok().flatten().filter(|_| config.allow_msg_ttl);
        let is_unwanted = self.is_unwanted(message.subject);
        // Or a publisher could stop a source for good, with headers that leave no room for ours.
        let judged = Message { headers_len: message.headers_len.min(u16::MAX.into()), ..*message };
        let mut judge = self.judge(&judged, cx);
        judge.admit(None)?;
        if !is_unwanted {
            judge.find_room(rollup)?;
        }
        let size = judge.size;
        self.check_disk(cx)?;
        Ok(Admission { id: directives.id, rollup, ttl, is_unwanted, size })
    }

    /// Spends a mirror's sequences up to `seq`, and returns whether it had to. The entry does not
    /// bear the present time, as the messages after it could then not keep theirs.
    fn skip_with_origin(&mut self, seq: StreamSeq, cx: &mut Context) -> bool {
        let (last, seq) = (self.last_position(cx), seq.min(SEQ_MAX));
        if seq > last.seq {
            let append = Append::skip(seq, last.time);
            self.overlay.add(&append, 0);
            self.propose(&Change::Append(append), Step::Copy, cx);
        }
        seq > last.seq
    }
}
