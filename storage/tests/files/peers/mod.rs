//! Replicas on disks of their own, which copy and repair each other.

mod author;
mod repair;
mod scrub;
mod snapshots;

use std::ops::RangeInclusive;
use std::time::Duration;

use bytes::Bytes;
use midge_storage::disk::Simulated;
use midge_storage::log::{Entry, EntryKind, Export, HardState, Part, Point, ReplicaId, Write};
use midge_storage::{Change, Durability, Limits, Storage, StreamKey, Supply};

use crate::rig::{self, Place, Rig, Setup};

const KEY: StreamKey = StreamKey(0);
const PLACE: Place = (0, KEY);

/// A store with one replica.
struct Peer {
    rig: Rig,
    setup: Setup,
}

impl Peer {
    fn blank(seed: u64, durability: Durability) -> Self {
        Self::tuned(seed, durability, Setup::default())
    }

    fn tuned(seed: u64, durability: Durability, setup: Setup) -> Self {
        let setup = Setup { seed, ..setup };
        let mut peer = Self { rig: Rig::open(Simulated::new(seed), setup), setup };
        peer.storage().create_replica(durability, b"label", ReplicaId(seed + 1));
        assert!(peer.written());
        peer
    }

    fn open(disk: Simulated) -> Self {
        Self { rig: Rig::open(disk, Setup::default()), setup: Setup::default() }
    }

    fn crashed(&self) -> Self {
        Self { rig: Rig::open(self.rig.disk.crash(), self.setup), setup: self.setup }
    }

    fn storage(&mut self) -> &mut Storage {
        &mut self.rig.shards[0]
    }

    fn digest(&self) -> u64 {
        self.rig.shards[0].digest(KEY)
    }

    fn applied(&self) -> Point {
        self.rig.shards[0].saved(KEY).expect("it is sound").applied
    }

    fn written(&mut self) -> bool {
        let mut written = None;
        self.rig.run_until(|rig| {
            written = rig.shards[0].next_written();
            written.is_some()
        });
        self.rig.run_until(|rig| rig.shards[0].is_applied(KEY));
        written.unwrap().1
    }

    fn follow(&mut self, entry: &Entry) {
        let hard = HardState { term: 1, vote: None, commit: entry.point.index };
        self.storage().write_log(KEY, Write { hard, entries: vec![entry.clone()] });
        assert!(self.written());
        self.storage().apply_entry(KEY, entry, false);
        self.rig.run_until(|rig| rig.shards[0].is_applied(KEY));
    }

    /// Commits what has been proposed, here and on `followers`.
    fn lead(&mut self, followers: &mut [&mut Self]) {
        while self.storage().next_proposed().is_some() {
            let data = self.storage().take_proposed(KEY);
            let point = Point { index: self.applied().index + 1, term: 1 };
            let entry = Entry { point, kind: EntryKind::Data, data };
            // As if deposed, so that nothing waits for an erase to be settled.
            if !self.storage().has_proposed(KEY) {
                self.storage().abandon(KEY);
            }
            self.follow(&entry);
            followers.iter_mut().for_each(|follower| follower.follow(&entry));
        }
    }

    fn commit(&mut self, change: Change, followers: &mut [&mut Self]) {
        self.storage().propose(KEY, &change);
        self.lead(followers);
    }

    /// Appends a [`rig::body`] for each.
    fn publish(&mut self, seqs: RangeInclusive<u64>, followers: &mut [&mut Self]) {
        for seq in seqs {
            let body = rig::body(seq);
            self.storage().propose(KEY, &Change::Append(rig::append(seq, "key", &body)));
        }
        self.lead(followers);
    }

    /// Lets this much time pass.
    fn wait(&mut self, time: Duration) {
        let until = self.rig.now + time;
        self.rig.turn();
        self.rig.run_until(|rig| {
            rig.disk.is_idle() && rig.shards[0].deadline().is_none_or(|due| due > until)
        });
        self.rig.now = until;
    }

    fn cursor(&mut self) -> Vec<u8> {
        let mut cursor = None;
        self.rig.run_until(|rig| {
            cursor = rig.shards[0].cursor(KEY);
            cursor.is_some()
        });
        cursor.unwrap()
    }

    /// Waits for the disk, but gives `None` if it needs a repair.
    fn export(&mut self, cursor: &[u8], bytes: usize) -> Option<Part> {
        let mut export = Export::Pending;
        self.rig.run_until(|rig| {
            export = rig.shards[0].export(KEY, cursor, bytes);
            export != Export::Pending || rig.shards[0].damaged().count() > 0 && rig.disk.is_idle()
        });
        let (data, members) = match export {
            Export::Part(data) => (data, None),
            Export::Last(data) => (data, Some(Bytes::from("members"))),
            Export::Pending => return None,
            Export::Refused => panic!("it is refused"),
        };
        Some(Part { point: self.applied(), members, data: data.into() })
    }

    /// Returns whether it was the last.
    fn import(&mut self, part: Part) -> bool {
        let is_last = part.members.is_some();
        assert!(self.storage().import(KEY, part) && self.written());
        is_last
    }

    /// Returns the sizes of the parts.
    fn copy(&mut self, source: &mut Self, bytes: usize) -> Vec<usize> {
        let mut sizes = Vec::new();
        loop {
            let part = source.export(&self.cursor(), bytes).expect("it is not damaged");
            sizes.push(part.data.len());
            if self.import(part) {
                return sizes;
            }
        }
    }

    fn supply(&mut self, request: &[u8]) -> Supply {
        let mut supply = Supply::Pending;
        self.rig.run_until(|rig| {
            supply = rig.shards[0].supply(KEY, request);
            supply != Supply::Pending
        });
        supply
    }

    /// Asks `others` in turn for all that it lacks, and leads them in giving up the rest.
    fn repair(&mut self, others: &mut [&mut Self]) {
        while self.storage().damaged().count() > 0 {
            if let Some(request) = self.storage().wanted(KEY) {
                match others
                    .iter_mut()
                    .map(|it| it.supply(&request))
                    .find(|it| *it != Supply::Lacking)
                {
                    Some(Supply::Copies(copies)) => assert!(self.storage().mend(KEY, &copies)),
                    Some(other) => panic!("{other:?}"),
                    None => self.storage().give_up(KEY, &request),
                }
                self.lead(others);
            }
            self.wait(Duration::from_millis(100));
            assert!(self.rig.now < Duration::from_secs(3600), "it is never repaired");
        }
    }

    fn assert_same(&mut self, other: &mut Self) {
        assert!(!self.storage().is_astray(KEY));
        assert_eq!((self.applied(), self.digest()), (other.applied(), other.digest()));
        for seq in 1..=self.rig.index(PLACE).last_seq().0 {
            assert_eq!(self.rig.read(PLACE, seq), other.rig.read(PLACE, seq));
        }
    }
}

/// Replicas that have the same messages, all in blocks and none in a cache.
fn group<const N: usize>(messages: u64) -> [Peer; N] {
    let mut peers: [_; N] = std::array::from_fn(|seed| Peer::blank(seed as u64, Durability::File));
    let (leader, followers) = peers.split_first_mut().unwrap();
    let followers = &mut Vec::from_iter(followers);
    leader.commit(rig::describe(b"stream", Limits::default()), followers);
    leader.publish(1..=messages, followers);
    peers.map(|peer| Peer::open(peer.rig.close()))
}

/// Flips a bit of a message, and returns its block.
fn flip(disk: &Simulated, seq: u64) -> std::path::PathBuf {
    let path = rig::holders(disk, &rig::body(seq)).remove(0);
    assert_eq!(path.extension().unwrap(), "block");
    let offset = memchr::memmem::find(&disk.bytes(&path), &rig::body(seq)).unwrap();
    disk.flip_bit(&path, offset as u64, 3);
    path
}
