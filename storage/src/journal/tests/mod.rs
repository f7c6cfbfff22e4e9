//! The journal on a simulated disk.

mod crashes;
mod damage;
mod space;

use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use super::*;
use crate::Keyring;
use crate::disk::{Disk, Simulated};

const DIRECTORY: &str = "/journal";
const ID: JournalId = JournalId { opening: 1, writer: 0xfeed };

/// An owner, which knows what became of each entry. An entry's index says what its bytes are.
struct Owner {
    disk: Simulated,
    journal: Journal,
    now: Duration,
    lengths: Vec<usize>,
    committed: Vec<u64>,
    /// Those that may still come back, since nothing has been committed after them.
    failed: Vec<u64>,
    settled: u64,
    /// How many of `committed` were released.
    released: usize,
    scrubs: Vec<bool>,
    failed_flushes: usize,
}

fn payload(index: u64, length: usize) -> Vec<u8> {
    let mut bytes = format!("<entry {index:08}>").repeat(length / 16 + 1).into_bytes();
    bytes.truncate(length);
    bytes
}

impl Owner {
    fn new(seed: u64, sync_interval: Option<Duration>) -> Self {
        let disk = Simulated::new(seed);
        disk.run(disk.make_directory(DIRECTORY.as_ref())).unwrap();
        disk.run(disk.flush_directory("/".as_ref())).unwrap();
        Self {
            journal: Journal::new(
                Rc::new(disk.clone()),
                DIRECTORY.into(),
                ID,
                Keyring::default(),
                sync_interval,
            ),
            disk,
            now: Duration::from_secs(1),
            lengths: Vec::new(),
            committed: Vec::new(),
            failed: Vec::new(),
            settled: 0,
            released: 0,
            scrubs: Vec::new(),
            failed_flushes: 0,
        }
    }

    fn append(&mut self, length: usize) {
        let index = self.lengths.len() as u64;
        self.lengths.push(length);
        self.journal.append(Head { asset: 7, term: 3, index }, &[&payload(index, length)]);
    }

    fn commit(&mut self, lengths: &[usize]) {
        lengths.iter().for_each(|&length| self.append(length));
        self.settle();
    }

    fn release(&mut self) {
        self.released = self.committed.len();
        self.journal.release(self.journal.committed());
    }

    fn scrub(&mut self) {
        self.released = self.committed.len();
        self.journal.scrub(self.journal.committed());
    }

    fn indexes(&mut self, commit: &Commit) -> Vec<u64> {
        let in_order = |entry: Entry| {
            assert_eq!(entry.head.index, self.settled);
            assert!(entry.bytes == payload(self.settled, self.lengths[self.settled as usize]));
            self.settled += 1;
            entry.head.index
        };
        commit.entries().map(in_order).collect()
    }

    /// Takes turns for as long as the journal asks for one at once, and no others.
    fn turn(&mut self) {
        for round in 0.. {
            if self.journal.deadline().is_none_or(|deadline| deadline > self.now) {
                return;
            }
            assert!(round < 100, "the journal spins");
            while let Some(event) = self.journal.poll(self.now) {
                self.hear(event);
            }
            self.journal.submit(self.now);
        }
    }

    fn hear(&mut self, event: Event) {
        match event {
            Event::Committed(commit) => {
                let indexes = self.indexes(&commit);
                self.committed.extend(indexes);
                self.failed.clear();
                self.journal.recycle(commit);
            }
            Event::Failed(commits, _) => {
                for commit in commits {
                    let indexes = self.indexes(&commit);
                    self.failed.extend(indexes);
                }
                assert_eq!(self.settled, self.lengths.len() as u64, "all behind it fail too");
            }
            Event::FlushFailed(_) => self.failed_flushes += 1,
            Event::Scrubbed(_, result) => self.scrubs.push(result.is_ok()),
        }
    }

    fn settle(&mut self) {
        self.turn();
        while self.disk.step() {
            self.turn();
        }
    }

    fn wait(&mut self, time: Duration) {
        self.now += time;
        self.settle();
    }

    /// The indexes that a restart finds, and the damage.
    fn replay(&self, disk: &Simulated) -> (Vec<u64>, Vec<Loss>) {
        let (mut indexes, mut losses) = (Vec::new(), Vec::new());
        let visit = |_, replayed: Replayed| match replayed {
            Replayed::Entry(Entry { head, bytes, .. }) => {
                assert_eq!((head.asset, head.term), (7, 3));
                assert!(bytes == payload(head.index, self.lengths[head.index as usize]));
                indexes.push(head.index);
            }
            Replayed::Damage(loss) => losses.push(loss),
        };
        disk.run(replay(disk, DIRECTORY.as_ref(), &Keyring::default(), visit)).unwrap();
        assert!(indexes.is_sorted_by(|earlier, later| earlier < later));
        (indexes, losses)
    }

    /// Holds a restart on `disk` to the promise.
    fn check(&self, disk: &Simulated) {
        let (mut indexes, losses) = self.replay(disk);
        assert_eq!(losses, []);
        indexes.retain(|index| *index < self.settled && !self.failed.contains(index));
        assert!(indexes.ends_with(&self.committed[self.released..]), "an entry is lost");
        assert!(self.committed.ends_with(&indexes), "a void entry is back");
    }
}

fn segments(disk: &Simulated) -> Vec<PathBuf> {
    let is_segment = |path: &PathBuf| path.extension().is_some_and(|it| it == "segment");
    disk.files().into_iter().filter(is_segment).collect()
}

/// Where an entry's bytes first are.
fn find(disk: &Simulated, index: u64) -> Option<(PathBuf, u64)> {
    let within = |path: &Path| memchr::memmem::find(&disk.bytes(path), &payload(index, 16));
    segments(disk).into_iter().find_map(|path| within(&path).map(|at| (path, at as u64)))
}
