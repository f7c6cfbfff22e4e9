//! The threads that do what is too slow for the authority's own.

use std::io;
use std::num::NonZero;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use super::archive::{Archive, StoreJob};
use super::court::Staff;
use super::desk::{Desk, Input};
use super::hashes::HashJob;
use crate::pool::Pool;

/// Two, so that one costly hash holds up no other; few, so that a flood leaves the shards room.
const HASHERS: std::ops::RangeInclusive<usize> = 2..=4;
/// A spare thread ends after this long without a job.
const LINGER: Duration = Duration::from_secs(30);

/// Their queues are bounded by the court, which counts the jobs that it has handed out.
pub struct Workers {
    hashers: Pool<HashJob>,
    store: Option<Pool<StoreJob>>,
}

impl Workers {
    pub fn start(archive: Option<Arc<Archive>>, desk: &Desk) -> io::Result<Self> {
        let cores = thread::available_parallelism().map_or(1, NonZero::get);
        let count = (cores / 2).clamp(*HASHERS.start(), *HASHERS.end());
        let hashers = Pool::start("bcrypt", count..=count, LINGER, {
            let desk = desk.clone();
            move |job: HashJob| desk.post(Input::Hashed(job.run()))
        })?;
        let store = archive.map(|archive| {
            let (size, desk) = (1..=archive.workers(), desk.clone());
            let run = move |job| desk.post(Input::Stored(archive.run(job)));
            Pool::start("resolver", size, LINGER, run)
        });
        Ok(Self { hashers, store: store.transpose()? })
    }

    pub fn staff(&self) -> Staff {
        let store_workers = self.store.as_ref().map_or(0, Pool::capacity);
        Staff { hashers: self.hashers.capacity(), store_workers }
    }

    pub fn store(&mut self, job: StoreJob) {
        self.store.as_mut().expect("the memory resolver has no jobs").submit(job);
    }

    pub fn hash(&mut self, job: HashJob) {
        self.hashers.submit(job);
    }
}
