//! The threads that do what is too slow for the authority's own.

use std::io;
use std::num::NonZero;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use crossbeam_channel::Sender;

use super::archive::{Archive, StoreJob};
use super::court::Staff;
use super::desk::{Desk, Input};
use super::hashes::HashJob;

/// Two, so that one costly hash holds up no other; few, so that a flood leaves the shards room.
const HASHERS: std::ops::RangeInclusive<usize> = 2..=4;

pub struct Workers {
    hashers: Pool<HashJob>,
    store: Option<Pool<StoreJob>>,
}

impl Workers {
    pub fn start(archive: Option<Arc<Archive>>, desk: &Desk) -> io::Result<Self> {
        let cores = thread::available_parallelism().map_or(1, NonZero::get);
        let count = (cores / 2).clamp(*HASHERS.start(), *HASHERS.end());
        let hashers = Pool::start("bcrypt", count, desk, |job: HashJob| Input::Hashed(job.run()))?;
        let store = archive.map(|archive| {
            let count = archive.workers();
            Pool::start("resolver", count, desk, move |job| Input::Stored(archive.run(job)))
        });
        Ok(Self { hashers, store: store.transpose()? })
    }

    pub fn staff(&self) -> Staff {
        let store_workers = self.store.as_ref().map_or(0, |pool| pool.threads.len());
        Staff { hashers: self.hashers.threads.len(), store_workers }
    }

    pub fn store(&self, job: StoreJob) {
        self.store.as_ref().expect("the memory resolver has no jobs").submit(job);
    }

    pub fn hash(&self, job: HashJob) {
        self.hashers.submit(job);
    }
}

/// Its queue has no bound of its own: the court counts the jobs that it has handed out.
struct Pool<J> {
    jobs: Option<Sender<J>>,
    threads: Vec<JoinHandle<()>>,
}

impl<J: Send + 'static> Pool<J> {
    fn start(
        name: &str,
        count: usize,
        desk: &Desk,
        run: impl Fn(J) -> Input + Clone + Send + 'static,
    ) -> io::Result<Self> {
        let (sender, jobs) = crossbeam_channel::unbounded();
        let mut pool = Self { jobs: Some(sender), threads: Vec::new() };
        for _ in 0..count {
            let (jobs, desk, run) = (jobs.clone(), desk.clone(), run.clone());
            let work = move || jobs.iter().for_each(|job| desk.post(run(job)));
            pool.threads.push(thread::Builder::new().name(name.into()).spawn(work)?);
        }
        Ok(pool)
    }

    fn submit(&self, job: J) {
        let jobs = self.jobs.as_ref().expect("present until dropped");
        jobs.send(job).expect("workers outlive their pool");
    }
}

impl<J> Drop for Pool<J> {
    fn drop(&mut self) {
        self.jobs = None;
        self.threads.drain(..).for_each(|thread| drop(thread.join()));
    }
}
