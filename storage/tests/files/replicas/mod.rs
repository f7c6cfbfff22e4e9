//! Streams that have a log. The tests stand in for Raft, and say what is written and committed.

mod crashes;
mod damage;
mod group;
mod life;
mod proposals;
mod workload;

use bytes::Bytes;
use midge_storage::log::{Entry, EntryKind, HardState, Point, ReplicaId, Saved, Write};
use midge_storage::{Change, Durability, Limits, StreamKey};

use crate::rig::{self, Rig};

const ID: ReplicaId = ReplicaId(7);
const HARD: HardState = HardState { term: 1, vote: Some(ID), commit: 0 };

fn data(index: u64, data: Bytes) -> Entry {
    Entry { point: Point { index, term: 1 }, kind: EntryKind::Data, data }
}

/// For replicas on the first shard, in their first term.
impl Rig {
    fn replica(&mut self, durability: Durability) -> StreamKey {
        let key = self.shards[0].create_replica(durability, b"<label>", ID);
        assert_eq!(self.written(), (key, true));
        self.shards[0].propose(key, &rig::describe(b"stream", Limits::default()));
        self.lead(key);
        key
    }

    fn written(&mut self) -> (StreamKey, bool) {
        let mut written = None;
        self.run_until(|rig| {
            written = rig.shards[0].next_written();
            written.is_some()
        });
        written.unwrap()
    }

    fn saved(&self, key: StreamKey) -> Saved {
        self.shards[0].saved(key).expect("it is sound")
    }

    /// Proposes a [`rig::body`] for each.
    fn publish(&mut self, key: StreamKey, seqs: std::ops::RangeInclusive<u64>) {
        for seq in seqs {
            self.shards[0].propose(key, &Change::Append(rig::append(seq, "key", &rig::body(seq))));
        }
    }

    /// The entry that follows the log's last.
    fn take(&mut self, key: StreamKey) -> Entry {
        let Saved { applied, entries, .. } = self.saved(key);
        let entry =
            data(applied.index + entries.len() as u64 + 1, self.shards[0].take_proposed(key));
        while self.shards[0].next_proposed().is_some() {}
        entry
    }

    fn write(&mut self, key: StreamKey, entry: &Entry) {
        self.shards[0].write_log(key, Write { hard: HARD, entries: vec![entry.clone()] });
        assert_eq!(self.written(), (key, true));
    }

    fn apply(&mut self, key: StreamKey, entry: &Entry, is_own: bool) {
        self.shards[0].apply_entry(key, entry, is_own);
        self.run_until(|rig| rig.shards[0].is_applied(key));
    }

    /// Writes and applies what was proposed.
    fn lead(&mut self, key: StreamKey) -> Entry {
        let entry = self.take(key);
        self.write(key, &entry);
        self.apply(key, &entry, true);
        entry
    }

    /// Until the journal has vouched for its last commit, which is before a checkpoint is due.
    fn pause(&mut self) {
        let until = self.now + std::time::Duration::from_millis(300);
        self.run_until(|rig| {
            let is_calm =
                |shard: &midge_storage::Storage| shard.deadline().is_none_or(|at| at > until);
            rig.disk.is_idle() && rig.shards.iter().all(is_calm)
        });
    }
}
