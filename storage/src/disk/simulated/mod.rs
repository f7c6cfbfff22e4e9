//! A disk in memory that takes every liberty that [`Disk`](super::Disk) allows, from a seed.
//!
//! Nothing happens until a test steps it. The end of each operation is an I/O point. A crash gives a
//! new disk and leaves this one running, so one run can try a crash at every point.

mod contents;
mod names;
mod operations;
#[cfg(test)]
mod tests;
mod volume;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use fastrand::Rng;

use super::SECTOR;
use crate::jobs::Job;
use contents::{Contents, Edit, Image};
use names::Node;
use operations::{Effect, Fate};
use volume::Volume;

/// A clone is the same disk.
#[derive(Clone)]
pub struct Simulated(Rc<RefCell<State>>);

/// The kinds of operation that can be made to fail.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Read,
    /// A failed one writes some of its sectors, or all. A change of size counts as one.
    Write,
    /// Of a file or a directory. A file's unflushed data may be gone after a failed one.
    Flush,
    /// Any other.
    Directory,
}

struct State {
    volume: Volume,
    /// By the tick at which each is due, and then by number, with the steps that it has left.
    outstanding: BTreeMap<(u64, u64), (&'static [Operation], Effect)>,
    scheduled: u64,
    ticks: u64,
    /// For each kind of operation.
    failure_rates: [f64; 4],
    fails_next: [bool; 4],
    locks: BTreeMap<PathBuf, Arc<()>>,
    /// Apart, so that trying a crash does not change the run.
    crashes: Rng,
}

impl State {
    fn schedule(&mut self, steps: &'static [Operation], effect: Effect) {
        let longest = if self.volume.random.u8(..8) == 0 { 24 } else { 3 };
        let due = self.ticks + self.volume.random.u64(1..=longest);
        self.scheduled += 1;
        self.outstanding.insert((due, self.scheduled), (steps, effect));
    }
}

impl Simulated {
    pub fn new(seed: u64) -> Self {
        Self::holding(Volume::new(Rng::with_seed(seed)))
    }

    fn holding(mut volume: Volume) -> Self {
        Self(Rc::new(RefCell::new(State {
            crashes: volume.random.fork(),
            volume,
            outstanding: BTreeMap::new(),
            scheduled: 0,
            ticks: 0,
            failure_rates: [0.0; 4],
            fails_next: [false; 4],
            locks: BTreeMap::new(),
        })))
    }

    /// Passes one I/O point. False if nothing is outstanding.
    pub fn step(&self) -> bool {
        let state = &mut *self.0.borrow_mut();
        let Some(((due, _), (steps, mut effect))) = state.outstanding.pop_first() else {
            return false;
        };
        state.ticks = state.ticks.max(due);
        let kind = steps[0] as usize;
        let fails = std::mem::take(&mut state.fails_next[kind])
            || state.volume.random.f64() < state.failure_rates[kind];
        effect(&mut state.volume, if fails { Fate::Fails } else { Fate::Succeeds });
        state.volume.points += 1;
        if steps.len() > 1 {
            state.schedule(&steps[1..], effect);
        }
        true
    }

    /// Lets a little time pass, and says whether any operation came to its end. Most take a few ticks.
    pub fn tick(&self) -> bool {
        let (before, now) = (self.points(), self.0.borrow().ticks + 1);
        self.0.borrow_mut().ticks = now;
        while self.0.borrow().outstanding.keys().next().is_some_and(|&(due, _)| due <= now) {
            self.step();
        }
        self.points() > before
    }

    /// Steps the disk until `future` ends.
    pub fn run<T>(&self, future: impl Future<Output = T>) -> T {
        let mut job = Job::new(future);
        loop {
            if let Some(result) = job.poll() {
                return result;
            }
            assert!(job.has_work() || self.step(), "the future waits for something else");
        }
    }

    pub fn is_idle(&self) -> bool {
        self.0.borrow().outstanding.is_empty()
    }

    /// The I/O points passed, on this disk and those that it came from.
    pub fn points(&self) -> u64 {
        self.0.borrow().volume.points
    }

    /// The disk as a power cut might leave it now. Each call gives another outcome.
    pub fn crash(&self) -> Self {
        let disk = self.kill();
        disk.0.borrow_mut().volume.cut_power();
        disk
    }

    /// The disk as a killed process might leave it. What had ended stays, though not yet durably.
    /// Of the injected faults only the capacity is kept.
    pub fn kill(&self) -> Self {
        let state = &mut *self.0.borrow_mut();
        let mut volume = state.volume.clone();
        volume.random = state.crashes.fork();
        for (_, effect) in state.outstanding.values_mut() {
            if volume.random.bool() {
                effect(&mut volume, Fate::Interrupted);
            }
        }
        volume.points += 1;
        Self::holding(volume)
    }

    /// The next such operation to end fails with `EIO`.
    pub fn fail_next(&self, operation: Operation) {
        self.0.borrow_mut().fails_next[operation as usize] = true;
    }

    /// So does this share of such operations, from 0 to 1.
    pub fn set_failure_rate(&self, operation: Operation, rate: f64) {
        self.0.borrow_mut().failure_rates[operation as usize] = rate;
    }

    /// A write to a new sector fails with `ENOSPC` if [`Simulated::used`] would pass this.
    pub fn set_capacity(&self, bytes: Option<u64>) {
        self.0.borrow_mut().volume.capacity = bytes;
    }

    /// Tells the offset and the bytes of every write that is tried, here and on later copies.
    pub fn watch_writes(&self, watch: impl Fn(u64, &[u8]) + 'static) {
        self.0.borrow_mut().volume.watcher = Some(Rc::new(watch));
    }

    pub fn capacity(&self) -> Option<u64> {
        self.0.borrow().volume.capacity
    }

    /// The bytes of all the sectors that have been written, in files that have a name.
    pub fn used(&self) -> u64 {
        self.0.borrow().volume.used()
    }

    pub fn open_files(&self) -> usize {
        self.0.borrow().volume.open_files()
    }

    /// Every file, sorted.
    pub fn files(&self) -> Vec<PathBuf> {
        let names = &self.0.borrow().volume.names;
        let files = names.current.iter().filter(|(_, node)| **node != Node::Directory);
        files.map(|(path, _)| path.clone()).collect()
    }

    pub fn bytes(&self, path: &Path) -> Vec<u8> {
        self.with_contents(path, |contents| {
            let mut bytes = vec![0; contents.current.size];
            contents.current.read(0, &mut bytes);
            bytes
        })
    }

    /// Changes a file's bytes or its length behind the back of whoever uses it, durably.
    pub fn tamper(&self, path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
        let (mut bytes, mut image) = (self.bytes(path), Image::default());
        change(&mut bytes);
        let size = bytes.len();
        bytes.resize(size.next_multiple_of(SECTOR), 0);
        for (index, sector) in bytes.chunks(SECTOR).enumerate() {
            image.apply(&Edit::Sector(index, sector.into()));
        }
        image.apply(&Edit::Size(size));
        self.with_contents(path, |contents| *contents = Contents::of(image));
    }

    pub fn flip_bit(&self, path: &Path, offset: u64, bit: u8) {
        self.tamper(path, |bytes| bytes[offset as usize] ^= 1 << bit);
    }

    /// Every read of the sector that holds `offset` fails from now on.
    pub fn spoil(&self, path: &Path, offset: u64) {
        let volume = &mut self.0.borrow_mut().volume;
        let file = volume.open(path, false).unwrap_or_else(|error| panic!("{path:?}: {error}"));
        volume.bad_sectors.push((*file, offset));
    }

    pub fn truncate(&self, path: &Path, size: u64) {
        self.tamper(path, |bytes| bytes.truncate(size as usize));
    }

    fn with_contents<T>(&self, path: &Path, visit: impl FnOnce(&mut Contents) -> T) -> T {
        let volume = &mut self.0.borrow_mut().volume;
        let file = volume.open(path, false).unwrap_or_else(|error| panic!("{path:?}: {error}"));
        visit(volume.contents(*file))
    }
}
