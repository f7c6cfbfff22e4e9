//! Which consumers need a turn, so that the others cost nothing.

use std::collections::VecDeque;

use midge_shards::Timers;

use super::key::Key;

/// A key in a queue may have changed hands, which costs only a needless turn.
#[derive(Default)]
pub struct Agenda {
    pub ready: Queue,
    /// These wait for the host to have room.
    pub blocked: Queue,
    /// These wait for a block to be read.
    pub reading: Queue,
    /// These wait for the stream's next commit.
    pub lingering: Queue,
    /// These have entries to write.
    pub behind: Queue,
    /// These are to be deleted, for their owner to see to.
    pub ended: Queue,
    /// These have had a turn. Only in a cluster does their owner care.
    pub visited: Queue,
    pub timers: Timers<Key>,
}

/// Holds each key at most once.
#[derive(Default)]
pub struct Queue {
    keys: VecDeque<Key>,
    has: Vec<bool>,
}

impl Queue {
    pub fn len(&self) -> usize {
        self.keys.len()
    }

    pub fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }

    pub fn has(&self, key: Key) -> bool {
        self.has.get(key.0).is_some_and(|&has| has)
    }

    #[inline]
    pub fn push(&mut self, key: Key) {
        if key.0 >= self.has.len() {
            self.has.resize(key.0 + 1, false);
        }
        if !std::mem::replace(&mut self.has[key.0], true) {
            self.keys.push_back(key);
        }
    }

    pub fn pop(&mut self) -> Option<Key> {
        self.keys.pop_front().inspect(|key| self.has[key.0] = false)
    }

    pub fn take_from(&mut self, other: &mut Self) {
        while let Some(key) = other.pop() {
            self.push(key);
        }
    }
}
