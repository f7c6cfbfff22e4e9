//! The accounts that are being looked for, and those that just were.
//!
//! Logins into one account share a fetch. It is dropped when the last of them leaves, unless
//! another account imports from it or another server has named it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use indexmap::IndexMap;
use midge_shards::Instant;

use crate::auth::exchange::Peer;

/// How long a fetch's result stands, so that retrying clients do not hammer the resolver.
const REST: Duration = Duration::from_secs(1);
/// Beyond this many, the oldest is forgotten early.
const RESTING_MAX: usize = 1024;

#[derive(Default)]
pub struct Fetches {
    open: HashMap<String, Fetch>,
    queue: BTreeMap<u64, String>,
    turns: u64,
    idle_workers: usize,
    asked: BTreeSet<(Instant, String)>,
    imports: BTreeSet<String>,
    resting: IndexMap<String, Instant>,
}

struct Fetch {
    stage: Stage,
    waiters: BTreeSet<Peer>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Queued {
        turn: u64,
    },
    /// With a worker.
    Busy,
    /// The system account has been asked.
    Asked {
        until: Instant,
        answers: usize,
    },
}

impl Fetches {
    pub fn new(workers: usize) -> Self {
        Self { idle_workers: workers, ..Self::default() }
    }

    pub fn join(&mut self, key: &str, peer: Peer) {
        self.start(key).waiters.insert(peer);
    }

    pub fn import(&mut self, key: &str) {
        self.start(key);
        self.imports.insert(key.into());
    }

    pub fn leave(&mut self, key: &str, peer: Peer) {
        let Some(fetch) = self.open.get_mut(key) else { return };
        fetch.waiters.remove(&peer);
        if fetch.waiters.is_empty() && fetch.stage != Stage::Busy && !self.imports.contains(key) {
            self.close(key);
        }
    }

    pub fn is_open(&self, key: &str) -> bool {
        self.open.contains_key(key)
    }

    pub fn is_queued(&self, key: &str) -> bool {
        self.open.get(key).is_some_and(|fetch| matches!(fetch.stage, Stage::Queued { .. }))
    }

    /// Those that are fetched for no login, but for an import or for another server.
    pub fn imports(&self) -> &BTreeSet<String> {
        &self.imports
    }

    pub fn is_resting(&self, key: &str, now: Instant) -> bool {
        self.resting.get(key).is_some_and(|&until| now < until)
    }

    /// Call [`Self::free_worker`] when it is done.
    pub fn next_load(&mut self) -> Option<String> {
        let idle_workers = self.idle_workers.checked_sub(1)?;
        let key = self.queue.values().next()?.clone();
        self.idle_workers = idle_workers;
        self.move_to(&key, Stage::Busy);
        Some(key)
    }

    pub fn free_worker(&mut self) {
        self.idle_workers += 1;
    }

    pub fn ask(&mut self, key: &str, until: Instant) {
        if self.move_to(key, Stage::Asked { until, answers: 0 }) {
            self.asked.insert((until, key.into()));
        }
    }

    /// Returns how many have come, unless nobody asked or a good one has come already.
    pub fn count_answer(&mut self, key: &str) -> Option<usize> {
        let Stage::Asked { answers, .. } = &mut self.open.get_mut(key)?.stage else { return None };
        *answers += 1;
        Some(*answers)
    }

    /// An answer is on its way to the disk.
    pub fn stop_asking(&mut self, key: &str) {
        self.move_to(key, Stage::Busy);
    }

    /// Sends a fetch that a worker has had back to the queue.
    pub fn restart(&mut self, key: &str) {
        if self.open.get(key).is_some_and(|fetch| fetch.stage == Stage::Busy) {
            self.turns += 1;
            self.move_to(key, Stage::Queued { turn: self.turns });
            self.queue.insert(self.turns, key.into());
        }
    }

    /// Starts every lookup afresh, as it may have gone out when there was nobody to hear it.
    pub fn ask_again(&mut self) {
        while let Some((_, key)) = self.asked.first().cloned() {
            self.stop_asking(&key);
            self.restart(&key);
        }
    }

    pub fn deadline(&self) -> Instant {
        self.asked.first().map_or(Instant::NEVER, |(until, _)| *until)
    }

    pub fn overdue(&self, now: Instant) -> Option<String> {
        self.asked.first().filter(|(until, _)| *until <= now).map(|(_, key)| key.clone())
    }

    /// Returns those who waited for it.
    pub fn finish(&mut self, key: &str, now: Instant) -> BTreeSet<Peer> {
        if self.resting.len() == RESTING_MAX {
            self.resting.drain(..RESTING_MAX / 2);
        }
        self.resting.insert(key.into(), now + REST);
        self.close(key)
    }

    /// Lets the next login look again.
    pub fn wake(&mut self, key: &str) {
        self.resting.swap_remove(key);
    }

    fn start(&mut self, key: &str) -> &mut Fetch {
        self.open.entry(key.into()).or_insert_with(|| {
            self.turns += 1;
            self.queue.insert(self.turns, key.into());
            Fetch { stage: Stage::Queued { turn: self.turns }, waiters: BTreeSet::new() }
        })
    }

    fn close(&mut self, key: &str) -> BTreeSet<Peer> {
        self.move_to(key, Stage::Busy);
        self.imports.remove(key);
        self.open.remove(key).map(|fetch| fetch.waiters).unwrap_or_default()
    }

    /// False if there is no such fetch.
    fn move_to(&mut self, key: &str, stage: Stage) -> bool {
        let Some(fetch) = self.open.get_mut(key) else { return false };
        match std::mem::replace(&mut fetch.stage, stage) {
            Stage::Queued { turn } => drop(self.queue.remove(&turn)),
            Stage::Asked { until, .. } => drop(self.asked.remove(&(until, key.into()))),
            Stage::Busy => {}
        }
        true
    }
}
