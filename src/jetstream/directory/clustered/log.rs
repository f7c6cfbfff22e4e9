//! The records as messages of the metadata's stream, which keeps the last on each subject.
//!
//! Each message starts with the number of messages that the stream has with it. So a reader knows
//! a whole state from one that is half applied or has lost something, and never takes a record that
//! is missing for one that was removed.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::mem;

use midge_storage::{
    Append, Change, Filter, Limits, Read, Rollup, Storage, StreamKey, StreamSeq, Time, rare,
};
use tracing::error;

use super::record::{Record, group_of, stream_subject};
use crate::jetstream::context::Context;
use crate::jetstream::groups::GroupId;

/// How many records are read in one turn.
const SLICE: usize = 512;

pub struct Reader {
    /// The state that was last given out.
    seqs: BTreeMap<String, StreamSeq>,
    pub applied: StreamSeq,
    /// What has been read since. A record that makes no sense is `None`.
    fresh: BTreeMap<String, (StreamSeq, Option<Record>)>,
    read_to: StreamSeq,
    /// As the last message that was read has it.
    count: u64,
    pub has_more: bool,
}

/// From one whole state to a later one.
pub struct Changes {
    pub removed: Vec<GroupId>,
    pub records: Vec<Record>,
}

/// A leader's, for as long as it leads.
pub struct Writer {
    key: StreamKey,
    seqs: BTreeMap<String, StreamSeq>,
    pub last: StreamSeq,
    time: Time,
}

impl Reader {
    pub fn new() -> Self {
        let (seqs, fresh, zero) = (BTreeMap::new(), BTreeMap::new(), StreamSeq(0));
        Self { seqs, applied: zero, fresh, read_to: zero, count: 0, has_more: false }
    }

    /// Even if its record makes no sense.
    pub fn has(&self, group: GroupId) -> bool {
        self.seqs.contains_key(&stream_subject(group))
    }

    /// A replica that is rebuilt starts again from nothing, and is passed over until it is further.
    #[inline]
    pub fn is_behind(&self, key: StreamKey, storage: &Storage) -> bool {
        self.applied < storage.index(key).last_seq()
    }

    /// Forgets what it has read in vain of a replica that has been emptied since. It must look in
    /// every turn, as the next may have records where that one had lost them.
    #[inline]
    pub fn follow_rebuild(&mut self, key: StreamKey, storage: &Storage) {
        if self.read_to > self.applied && storage.index(key).last_seq() < self.read_to {
            rare!("the metadata is read again, as its replica is rebuilt");
            self.fresh.clear();
            self.read_to = self.applied;
        }
    }

    pub fn read(&mut self, key: StreamKey, storage: &mut Storage) -> Option<Changes> {
        let everything = Filter::default();
        let mut left = SLICE;
        while let Some(seq) = storage.index(key).next(&everything, self.read_to.next()) {
            self.has_more = left == 0;
            left = left.checked_sub(1)?;
            match storage.read(key, seq) {
                // One that has just been found damaged is in the index until the next poll.
                Read::Pending | Read::Gone => return None,
                Read::Ready(message) => self.take(seq, message.subject, message.body),
            }
            self.read_to = seq;
        }
        let index = storage.index(key);
        self.fresh.retain(|_, (seq, _)| index.contains(*seq));
        if self.read_to != index.last_seq() || self.count != index.messages() {
            return None;
        }
        self.applied = self.read_to;
        let mut changes = Changes { removed: Vec::new(), records: Vec::new() };
        for (subject, (seq, record)) in mem::take(&mut self.fresh) {
            self.seqs.insert(subject, seq);
            changes.records.extend(record);
        }
        if self.seqs.len() as u64 > self.count {
            let gone = self.seqs.extract_if(.., |_, seq| !index.contains(*seq));
            changes.removed.extend(gone.filter_map(|(subject, _)| group_of(&subject)));
        }
        Some(changes)
    }

    fn take(&mut self, seq: StreamSeq, subject: &[u8], body: &[u8]) {
        let subject = String::from_utf8_lossy(subject).into_owned();
        let (count, text) = body.split_first_chunk().unwrap_or((&[0; 8], &[]));
        self.count = u64::from_le_bytes(*count);
        let record = serde_json::from_slice(text).map_err(|error| error.to_string());
        let record = record.and_then(|record: Record| record.check(&subject).map(|()| record));
        if let Err(why) = &record {
            error!("JetStream ignores the record {subject:?} of the cluster's metadata: {why}");
        }
        self.fresh.insert(subject, (seq, record.ok()));
    }
}

impl Writer {
    /// `reader` has all that has been applied.
    pub fn new(key: StreamKey, reader: &Reader, storage: &mut Storage) -> Self {
        if !storage.is_described(key) {
            let limits = Limits { max_per_subject: Some(1), ..Limits::default() };
            let (description, first_seq) = (b"metadata", StreamSeq(1));
            storage.propose(key, &Change::Describe { description, limits, first_seq });
        }
        let time = storage.index(key).last_time().unwrap_or(Time(0));
        Self { key, seqs: reader.seqs.clone(), last: reader.applied, time }
    }

    pub fn put(&mut self, record: &Record, cx: &mut Context) {
        (self.last, self.time) = (self.last.next(), self.time.max(cx.world.time));
        let subject = record.subject();
        self.seqs.insert(subject.clone(), self.last);
        let mut body = (self.seqs.len() as u64).to_le_bytes().to_vec();
        serde_json::to_writer(&mut body, record).expect("it is plain data");
        let append = Append {
            seq: self.last,
            time: self.time,
            subject: subject.as_bytes(),
            body: &body,
            headers_len: 0,
            id: b"",
            rollup: Rollup::None,
            deadline: None,
            is_unwanted: false,
        };
        cx.storage.propose(self.key, &Change::Append(append));
    }

    pub fn remove(&mut self, group: GroupId, cx: &mut Context) {
        if let Some(seq) = self.seqs.remove(&stream_subject(group)) {
            cx.storage.begin_group();
            cx.storage.propose(self.key, &Change::Remove(Cow::Borrowed(&[seq..=seq])));
            self.put(&Record::Mark, cx);
            cx.storage.end_group();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;
    use std::rc::Rc;
    use std::time::Duration;

    use midge_storage::disk::Simulated;
    use midge_storage::{Durability, Nobody, Settings, recover};

    use super::*;

    /// Has those of three records, each of the group with its sequence.
    fn replica(seqs: &[u64], storage: &mut Storage) -> StreamKey {
        let key = storage.create(Durability::Memory);
        Writer::new(key, &Reader::new(), storage);
        for &seq in seqs {
            let append = Append {
                seq: StreamSeq(seq),
                time: Time(1),
                subject: &stream_subject(GroupId(seq)).into_bytes(),
                body: &seq.to_le_bytes(),
                headers_len: 0,
                id: b"",
                rollup: Rollup::None,
                deadline: None,
                is_unwanted: false,
            };
            storage.propose(key, &Change::Append(append));
        }
        storage.poll(Duration::ZERO, &mut Nobody);
        key
    }

    #[test]
    fn a_record_that_damage_had_taken_is_read_once_the_replica_is_rebuilt() {
        let disk = Simulated::new(0);
        let root = disk.run(recover(Rc::new(disk.clone()), Path::new("/store"), 0)).unwrap().root;
        let settings = Settings { sync_interval: None, cache_bytes: 0 };
        let storage = &mut Storage::new(Rc::new(disk), root, settings, 0);
        let [damaged, emptied, rebuilt] =
            [&[1, 3][..], &[], &[1, 2, 3]].map(|it| replica(it, storage));

        let mut reader = Reader::new();
        assert!(reader.read(damaged, storage).is_none());
        reader.follow_rebuild(emptied, storage);
        assert!(reader.read(rebuilt, storage).is_some());
        assert_eq!([1, 2, 3].map(|group| reader.has(GroupId(group))), [true; 3]);
    }
}
