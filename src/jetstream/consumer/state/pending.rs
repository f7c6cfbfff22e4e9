//! The deliveries that await an ack.
//!
//! Messages are first delivered in stream order and mostly acknowledged in it, so they lie in a
//! ring. One that is acknowledged out of turn leaves a hole, until holes are the greater part.

use std::collections::VecDeque;

use midge_storage::{StreamSeq, Time};

use super::{ConsumerSeq, Position};

/// So few are not worth closing.
const HOLES_IGNORED: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Delivery {
    pub seq: StreamSeq,
    /// Of the message's first delivery.
    pub consumer_seq: ConsumerSeq,
    /// How often it has been delivered. Zero marks a hole.
    pub count: u32,
    pub phase: Phase,
    pub time: Time,
}

/// What a delivery's time is the time of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// Its first delivery. These times rise along the ring.
    First,
    /// A later delivery, or word of progress.
    Renewed,
    /// The end of the delay that a nak asked for.
    Naked,
}

impl Delivery {
    pub fn position(&self) -> Position {
        Position { stream: self.seq, consumer: self.consumer_seq }
    }

    #[inline]
    fn is_hole(&self) -> bool {
        self.count == 0
    }
}

#[derive(Clone, Debug, Default)]
pub struct Pending {
    /// In stream order. The first is never a hole.
    ring: VecDeque<Delivery>,
    holes: usize,
}

impl Pending {
    #[inline]
    pub fn len(&self) -> usize {
        self.ring.len() - self.holes
    }

    #[inline]
    pub fn first(&self) -> Option<&Delivery> {
        self.ring.front()
    }

    #[inline]
    pub fn get(&self, seq: StreamSeq) -> Option<&Delivery> {
        self.place(seq).map(|place| &self.ring[place])
    }

    pub fn iter(&self) -> impl Iterator<Item = &Delivery> {
        self.ring.iter().filter(|delivery| !delivery.is_hole())
    }

    /// Those at `seq` or later.
    pub fn starting_at(&self, seq: StreamSeq) -> impl Iterator<Item = &Delivery> {
        let start = self.ring.partition_point(|delivery| delivery.seq < seq);
        self.ring.range(start..).filter(|delivery| !delivery.is_hole())
    }

    /// Gives back the room that a burst took.
    pub fn shrink(&mut self) {
        self.ring.shrink_to(2 * self.ring.len());
    }

    pub(super) fn get_mut(&mut self, seq: StreamSeq) -> Option<&mut Delivery> {
        self.place(seq).map(|place| &mut self.ring[place])
    }

    /// It must follow all in the ring, holes too.
    #[inline]
    pub(super) fn push(&mut self, delivery: Delivery) {
        self.ring.push_back(delivery);
    }

    #[inline]
    pub(super) fn remove(&mut self, seq: StreamSeq) -> Option<Delivery> {
        let place = self.place(seq)?;
        let delivery = self.ring[place];
        if place == 0 {
            self.ring.pop_front();
            while self.ring.pop_front_if(|next| next.is_hole()).is_some() {
                self.holes -= 1;
            }
        } else {
            self.ring[place].count = 0;
            self.holes += 1;
            if self.holes > self.len() + HOLES_IGNORED {
                self.close_holes();
            }
        }
        Some(delivery)
    }

    pub(super) fn close_holes(&mut self) {
        self.ring.retain(|delivery| !delivery.is_hole());
        self.holes = 0;
    }

    #[inline]
    fn place(&self, seq: StreamSeq) -> Option<usize> {
        // Right unless a filter or a removal has left gaps.
        let guess = seq.0.checked_sub(self.ring.front()?.seq.0)? as usize;
        let place = match self.ring.get(guess) {
            Some(delivery) if delivery.seq == seq => guess,
            _ => self.ring.binary_search_by_key(&seq, |delivery| delivery.seq).ok()?,
        };
        (!self.ring[place].is_hole()).then_some(place)
    }
}

impl PartialEq for Pending {
    fn eq(&self, other: &Self) -> bool {
        self.iter().eq(other.iter())
    }
}
