//! One stream's open batches of one kind, each of which ends if it falls quiet.

use std::collections::BTreeMap;
use std::time::Duration;

use midge_shards::Instant;

use crate::jetstream::context::World;
use crate::jetstream::totals::{Claim, Total};

const TIMEOUT_DEFAULT: Duration = Duration::from_secs(10);
/// Keeps a deadline from overflowing.
const TIMEOUT_MAX: Duration = Duration::from_secs(365 * 24 * 60 * 60);

pub struct Open<T> {
    by_id: BTreeMap<Box<[u8]>, Entry<T>>,
    /// No later than any entry's deadline.
    due: Instant,
}

struct Entry<T> {
    batch: T,
    deadline: Instant,
    _seat: Claim,
}

/// How many may be open, unless the server's limits say.
pub struct Seats {
    pub per_stream: usize,
    pub total: usize,
}

impl<T> Default for Open<T> {
    fn default() -> Self {
        Self { by_id: BTreeMap::new(), due: Instant::NEVER }
    }
}

impl<T> Open<T> {
    /// Returns false if there are too many already.
    pub fn add(&mut self, id: &[u8], batch: T, total: &Total, seats: Seats, world: &World) -> bool {
        let limits = &world.limits.batch;
        if self.len() >= limits.max_open_per_stream.unwrap_or(seats.per_stream) {
            return false;
        }
        let Some(_seat) = total.claim(1, limits.max_open.unwrap_or(seats.total)) else {
            return false;
        };
        let deadline = deadline(world);
        self.due = self.due.min(deadline);
        self.by_id.insert(id.into(), Entry { batch, deadline, _seat });
        true
    }

    /// Finds one, and puts off its end.
    pub fn touch(&mut self, id: &[u8], world: &World) -> Option<&mut T> {
        let entry = self.by_id.get_mut(id)?;
        entry.deadline = deadline(world);
        self.due = self.due.min(entry.deadline);
        Some(&mut entry.batch)
    }

    pub fn contains(&self, id: &[u8]) -> bool {
        self.by_id.contains_key(id)
    }

    pub fn remove(&mut self, id: &[u8]) -> Option<T> {
        self.by_id.remove(id).map(|entry| entry.batch)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.by_id.values_mut().map(|entry| &mut entry.batch)
    }

    pub fn len(&self) -> usize {
        self.by_id.len()
    }

    pub fn due(&self) -> Instant {
        self.due
    }

    /// Removes those whose time is up, and returns their ids.
    #[inline]
    pub fn expire(&mut self, now: Instant) -> Vec<Box<[u8]>> {
        if now < self.due {
            return Vec::new();
        }
        let expired = self.by_id.extract_if(.., |_, entry| entry.deadline <= now);
        let ids = expired.map(|(id, _)| id).collect();
        self.due = self.by_id.values().map(|entry| entry.deadline).min().unwrap_or(Instant::NEVER);
        ids
    }
}

fn deadline(world: &World) -> Instant {
    world.now + world.limits.batch.timeout.map_or(TIMEOUT_DEFAULT, |it| it.min(TIMEOUT_MAX))
}
