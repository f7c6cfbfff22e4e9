//! When pending messages fall due, and the queue of those that have.
//!
//! First deliveries fall due in the order that they are pending, so only the oldest is watched.
//! A message needs a timer of its own only once something else has happened to it.

use std::collections::{BTreeMap, BTreeSet};

use midge_storage::{StreamSeq, Time};

use super::state::{Delivery, Phase, State};
use crate::jetstream::config::{AckPolicy, ConsumerConfig};

#[derive(Default)]
pub struct Redeliveries {
    /// First deliveries before this have fallen due already.
    watched_from: StreamSeq,
    timers: BTreeSet<(Time, StreamSeq)>,
    /// By the order of their arrival.
    queue: BTreeMap<u64, StreamSeq>,
    places: BTreeMap<StreamSeq, u64>,
}

/// When a message is to be delivered again.
pub fn due(delivery: &Delivery, config: &ConsumerConfig) -> Time {
    if delivery.phase == Phase::Naked {
        return delivery.time;
    }
    let back_off = config.backoff.get(delivery.count as usize - 1).or(config.backoff.last());
    delivery.time.after(back_off.unwrap_or(&config.ack_wait).positive().unwrap_or_default())
}

impl Redeliveries {
    /// Sets every timer anew: at the start, and when the waits have changed.
    pub fn rewind(&mut self, state: &State) {
        self.timers.clear();
        for delivery in state.pending().iter().filter(|delivery| delivery.phase != Phase::First) {
            if !self.is_queued(delivery.seq) {
                self.watch(delivery, state.config());
            }
        }
    }

    pub fn len(&self) -> usize {
        self.queue.len()
    }

    #[inline]
    pub fn first(&self) -> Option<StreamSeq> {
        self.queue.first_key_value().map(|(_, &seq)| seq)
    }

    pub fn is_queued(&self, seq: StreamSeq) -> bool {
        self.places.contains_key(&seq)
    }

    pub fn enqueue(&mut self, seq: StreamSeq) {
        let place = self.queue.last_key_value().map_or(0, |(&last, _)| last + 1);
        if *self.places.entry(seq).or_insert(place) == place {
            self.queue.insert(place, seq);
        }
    }

    pub fn watch(&mut self, delivery: &Delivery, config: &ConsumerConfig) {
        self.timers.insert((due(delivery, config), delivery.seq));
    }

    /// Call it before a delivery changes, or stops being pending.
    #[inline]
    pub fn forget(&mut self, delivery: &Delivery, config: &ConsumerConfig) {
        if delivery.phase != Phase::First {
            self.timers.remove(&(due(delivery, config), delivery.seq));
        }
        if !self.places.is_empty()
            && let Some(place) = self.places.remove(&delivery.seq)
        {
            self.queue.remove(&place);
        }
    }

    /// The message that falls due next, and when.
    pub fn earliest(&mut self, state: &State) -> Option<(Time, StreamSeq)> {
        if state.config().ack_policy == AckPolicy::FlowControl {
            return None;
        }
        let mut watched = state.pending().starting_at(self.watched_from);
        let first = watched.find(|delivery| delivery.phase == Phase::First);
        self.watched_from = first.map_or(state.delivered().stream.next(), |first| first.seq);
        let first = first.map(|first| (due(first, state.config()), first.seq));
        first.into_iter().chain(self.timers.first().copied()).min()
    }

    /// Stops watching a message that has fallen due, and returns it.
    pub fn take_due(&mut self, state: &State, now: Time) -> Option<StreamSeq> {
        let (time, seq) = self.earliest(state).filter(|&(time, _)| time <= now)?;
        if !self.timers.remove(&(time, seq)) {
            self.watched_from = seq.next();
        }
        Some(seq)
    }
}
