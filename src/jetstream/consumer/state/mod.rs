//! What a consumer must not forget. It changes by entries or is written whole, so that a log can
//! rebuild it.

mod assemble;
mod codec;
mod entry;
mod pending;
mod replay;
#[cfg(test)]
mod tests;

use midge_storage::{StreamSeq, Time};
use roaring::RoaringTreemap;
use serde::{Deserialize, Serialize};

use crate::jetstream::api::is_default;
use crate::jetstream::config::{AckPolicy, ConsumerConfig};
pub use codec::{Record, read, start_changes, write_entry, write_state};
pub use entry::{ConsumerSeq, Entry, Position};
pub use pending::{Delivery, Pending, Phase};
pub use replay::replay;

/// The part that no entry changes.
#[derive(Clone, Debug, PartialEq)]
pub struct Terms {
    /// Its `name` is always set.
    pub config: ConsumerConfig,
    /// The server chose the name, so the configuration is shown without it.
    pub is_anonymous: bool,
    pub created: Time,
    /// Up to here only the last message on each subject is delivered.
    pub latest_up_to: StreamSeq,
    /// Messages before this were chosen by other filters than today's.
    pub filtered_from: StreamSeq,
    /// In a cluster, that of the enrolment which the configuration is from.
    pub revision: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct State {
    pub terms: Terms,
    delivered: Position,
    floor: Position,
    pending: Pending,
    /// How many of the pending have been delivered more than once.
    repeated: u64,
    /// Never acknowledged, and never to be delivered again. Retention keeps them.
    exhausted: RoaringTreemap,
    notes: Notes,
}

/// What few states have. It is stored among the fields of the configuration.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
struct Notes {
    /// A reset has put it after this sequence, which the stream had yet to reach.
    #[serde(skip_serializing_if = "is_default")]
    reset_after: u64,
    /// The time of the last renewal. One precedes each nak, so no delay began later.
    #[serde(skip_serializing_if = "is_default")]
    renewed_at: i64,
}

impl State {
    /// One that starts after `start`.
    pub fn new(terms: Terms, start: StreamSeq) -> Self {
        let start = Position { stream: start, consumer: ConsumerSeq(0) };
        Self {
            terms,
            delivered: start,
            floor: start,
            pending: Pending::default(),
            repeated: 0,
            exhausted: RoaringTreemap::new(),
            notes: Notes::default(),
        }
    }

    #[inline]
    pub fn config(&self) -> &ConsumerConfig {
        &self.terms.config
    }

    /// The highest of each sequence.
    #[inline]
    pub fn delivered(&self) -> Position {
        self.delivered
    }

    /// Nothing up to here is pending.
    pub fn floor(&self) -> Position {
        self.floor
    }

    #[inline]
    pub fn pending(&self) -> &Pending {
        &self.pending
    }

    pub fn repeated(&self) -> u64 {
        self.repeated
    }

    #[inline]
    pub fn exhausted(&self) -> &RoaringTreemap {
        &self.exhausted
    }

    /// Whether the message was delivered and has had no ack.
    #[inline]
    pub fn holds(&self, seq: StreamSeq) -> bool {
        self.pending.get(seq).is_some() || self.exhausted.contains(seq.0)
    }

    /// The pending, and then the exhausted.
    pub fn held(&self) -> impl Iterator<Item = StreamSeq> {
        let pending = self.pending.iter().map(|delivery| delivery.seq);
        pending.chain(self.exhausted.iter().map(StreamSeq))
    }

    pub fn first_held(&self) -> Option<StreamSeq> {
        let pending = self.pending.first().map(|delivery| delivery.seq);
        pending.into_iter().chain(self.exhausted.min().map(StreamSeq)).min()
    }

    /// It may be this far without having seen a message, wherever the stream ends.
    pub fn placed_after(&self) -> StreamSeq {
        StreamSeq(self.config().opt_start_seq.saturating_sub(1).max(self.notes.reset_after))
    }

    /// No pending message's wait began after this.
    pub fn latest_time(&self) -> Option<Time> {
        let began = |delivery: &Delivery| match delivery.phase {
            Phase::Naked => delivery.time.min(Time(self.notes.renewed_at)),
            Phase::First | Phase::Renewed => delivery.time,
        };
        self.pending.iter().map(began).max()
    }

    /// Makes it as a new one that starts after `start`, in a stream that ends at `last`. It goes on
    /// holding the exhausted messages before that if it `keeps_exhausted`.
    pub fn reset(&mut self, start: StreamSeq, last: StreamSeq, keeps_exhausted: bool) {
        let old = std::mem::replace(self, Self::new(self.terms.clone(), start));
        self.terms.filtered_from = self.terms.filtered_from.min(start.next());
        self.notes.reset_after = if start > last { start.0 } else { 0 };
        if keeps_exhausted {
            self.exhausted = old.exhausted;
            self.exhausted.remove_range(start.next().0..);
        }
    }

    pub fn shrink(&mut self) {
        self.pending.shrink();
    }

    #[inline(always)]
    pub fn apply(&mut self, entry: Entry) {
        match entry {
            Entry::Delivered { first, count, time } => {
                (0..count).for_each(|step| self.deliver(first.after(step), time));
            }
            Entry::Redelivered { at, count, time } => self.redeliver(at, count, time),
            Entry::Done { first, count } => {
                (0..count).for_each(|step| self.finish(StreamSeq(first.0.saturating_add(step))));
            }
            Entry::DoneUpTo(acked) => self.finish_up_to(acked),
            Entry::Renewed { seq, time } => {
                self.notes.renewed_at = time.0;
                self.retime(seq, Phase::Renewed, time);
            }
            Entry::Naked { seq, until } => self.retime(seq, Phase::Naked, until),
            // As in nats-server, the floor passes it only with the next ack.
            Entry::Exhausted(seq) => {
                if self.take(seq) {
                    self.exhausted.insert(seq.0);
                }
            }
            Entry::GoneBelow(seq) => {
                self.take_up_to(seq.previous());
                self.raise_floor();
            }
            Entry::Skipped(seq) => {
                self.delivered.stream = self.delivered.stream.max(seq);
                self.raise_floor();
            }
        }
    }

    #[inline]
    fn deliver(&mut self, at: Position, time: Time) {
        if at.stream <= self.delivered.stream {
            return;
        }
        self.delivered = Position { consumer: self.delivered.consumer.max(at.consumer), ..at };
        if self.config().ack_policy == AckPolicy::None {
            self.raise_floor();
        } else {
            let (seq, consumer_seq) = (at.stream, at.consumer);
            self.pending.push(Delivery { seq, consumer_seq, count: 1, phase: Phase::First, time });
        }
    }

    fn redeliver(&mut self, at: Position, count: u32, time: Time) {
        self.delivered.consumer = self.delivered.consumer.max(at.consumer);
        if let Some(delivery) = self.pending.get_mut(at.stream)
            && count > delivery.count
        {
            self.repeated += u64::from(delivery.count == 1);
            *delivery = Delivery { count, phase: Phase::Renewed, time, ..*delivery };
        }
    }

    fn retime(&mut self, seq: StreamSeq, phase: Phase, time: Time) {
        if let Some(delivery) = self.pending.get_mut(seq) {
            (delivery.phase, delivery.time) = (phase, time);
        }
    }

    #[inline]
    fn finish(&mut self, seq: StreamSeq) {
        let is_first = self.pending.first().is_some_and(|first| first.seq == seq);
        let frees_floor = if self.take(seq) { is_first } else { self.exhausted.remove(seq.0) };
        if frees_floor {
            self.raise_floor();
        }
    }

    fn finish_up_to(&mut self, acked: Position) {
        let stream = acked.stream.min(self.delivered.stream);
        self.take_up_to(stream);
        let consumer = acked.consumer.min(self.delivered.consumer);
        self.floor.stream = self.floor.stream.max(stream);
        self.floor.consumer = self.floor.consumer.max(consumer);
        if self.pending.first().is_none() {
            self.raise_floor();
        }
    }

    /// Returns whether it was pending.
    #[inline]
    fn take(&mut self, seq: StreamSeq) -> bool {
        let Some(delivery) = self.pending.remove(seq) else { return false };
        self.repeated -= u64::from(delivery.count > 1);
        true
    }

    fn take_up_to(&mut self, last: StreamSeq) {
        while let Some(first) = self.pending.first().filter(|first| first.seq <= last) {
            self.take(first.seq);
        }
        self.exhausted.remove_range(..=last.0);
    }

    #[inline]
    fn raise_floor(&mut self) {
        self.floor = self.pending.first().map_or(self.delivered, |first| Position {
            stream: first.seq.previous(),
            consumer: self.floor.consumer.max(first.consumer_seq.previous()),
        });
    }
}
