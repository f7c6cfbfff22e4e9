//! Where pulls wait until a quorum has confirmed, after they came, that this replica still leads.
//!
//! One that has been replaced, and has yet to hear of it, would serve them messages whose acks its
//! successor has confirmed.

use std::collections::VecDeque;

use super::send::Inbox;
use crate::jetstream::groups::Barrier;

/// It fills only while there is no quorum, which ends a leader within seconds.
const BYTES_MAX: usize = 4 << 20;

pub struct Caller {
    barrier: Barrier,
    pub inbox: Inbox,
    pub request: Box<[u8]>,
}

#[derive(Default)]
pub struct Lobby {
    callers: VecDeque<Caller>,
    bytes: usize,
    /// How many have ever been let in.
    gone: u64,
}

impl Caller {
    fn bytes(&self) -> usize {
        size_of::<Self>() + self.inbox.len() + self.request.len()
    }
}

impl Lobby {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.callers.is_empty()
    }

    /// Returns false if it is full.
    pub fn enter(&mut self, barrier: Barrier, inbox: &[u8], request: &[u8]) -> bool {
        let has_room = self.bytes < BYTES_MAX;
        if has_room {
            let caller = Caller { barrier, inbox: inbox.into(), request: request.into() };
            self.bytes += caller.bytes();
            self.callers.push_back(caller);
        }
        has_room
    }

    /// What the first waits for.
    #[inline]
    pub fn barrier(&self) -> Option<Barrier> {
        self.callers.front().map(|caller| caller.barrier)
    }

    pub fn pop(&mut self) -> Option<Caller> {
        let caller = self.callers.pop_front()?;
        (self.bytes, self.gone) = (self.bytes - caller.bytes(), self.gone + 1);
        Some(caller)
    }

    /// A place behind all who are here now.
    pub fn end(&self) -> u64 {
        self.gone + self.callers.len() as u64
    }

    pub fn has_reached(&self, place: u64) -> bool {
        self.gone >= place
    }

    pub fn shrink(&mut self) {
        self.callers.shrink_to_fit();
    }
}
