//! A leader's right to answer from its state.
//!
//! It may have been deposed without knowing. So an answer that commits nothing waits for a barrier
//! that was asked for after its request came. All the requests of a turn share one.

use std::collections::VecDeque;

use midge_storage::StreamKey;

use crate::jetstream::groups::{Barrier, Groups};

/// The requests that came between one barrier and the next.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Round(u64);

pub struct Warrant {
    open: Round,
    is_wanted: bool,
    /// Those before it may be answered.
    first_unconfirmed: Round,
    asked: VecDeque<(Round, Barrier)>,
}

impl Warrant {
    /// Nobody can depose a stream that has no group.
    pub fn new(has_group: bool) -> Self {
        let first_unconfirmed = Round(if has_group { 0 } else { u64::MAX });
        Self { open: Round(0), is_wanted: false, first_unconfirmed, asked: VecDeque::new() }
    }

    /// For a request that has come by now.
    #[inline]
    pub fn want(&mut self) -> Round {
        self.is_wanted = true;
        self.open
    }

    #[inline]
    pub fn covers(&self, round: Round) -> bool {
        round < self.first_unconfirmed
    }

    /// Asks for a barrier if one is wanted. Returns whether more is covered than before.
    pub fn renew(&mut self, key: StreamKey, groups: &mut Groups) -> bool {
        if self.is_wanted
            && let Some(barrier) = groups.barrier(key)
        {
            self.asked.push_back((self.open, barrier));
            (self.open, self.is_wanted) = (Round(self.open.0 + 1), false);
        }
        let before = self.first_unconfirmed;
        while let Some((round, _)) = self.asked.pop_front_if(|it| groups.has_passed(key, it.1)) {
            self.first_unconfirmed = Round(round.0 + 1);
        }
        self.first_unconfirmed > before
    }
}
