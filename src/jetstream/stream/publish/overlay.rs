//! What the entries in flight will have done to a stream, as far as that is cheap to know.

use hashbrown::HashTable;
use midge_storage::{Append, Index, Read, Rollup, Storage, StreamKey, StreamSeq, Time};

use super::directives::Directives;
use super::judge::Objection;
use crate::jetstream::stream::queue::Queue;

/// A table is freed once it is empty, if it has room for more keys than this.
const KEPT_KEYS_MAX: usize = 4096;

#[derive(Default)]
pub struct Overlay {
    /// Each with its subject and its id.
    appends: Queue<Flight>,
    subjects: Table,
    ids: Table,
    /// Of the appends that will be kept.
    pub messages: u64,
    pub bytes: u64,
    /// The entries that may remove any message at all.
    pub removals: usize,
    /// The appends that remove the others on their subject.
    pub rollups: usize,
    /// That of the last append to be committed, unless it was before the server started.
    committed_id: Option<Vec<u8>>,
}

/// An append in flight. One that is not kept has no subject and no size here.
#[derive(Clone, Copy)]
pub struct Flight {
    pub seq: StreamSeq,
    pub time: Time,
    size: u32,
    subject_len: u32,
    rollup: Rollup,
}

/// The appends in flight that share a subject or an id.
#[derive(Clone, Copy)]
pub struct Group {
    pub last: Flight,
    pub count: u64,
    /// May be true a little longer than it need be.
    pub has_rollup: bool,
}

impl Overlay {
    #[inline]
    pub fn add(&mut self, append: &Append, size: u64) {
        let (subject, size, rollup) = match (append.is_unwanted, append.rollup) {
            (false, rollup) => (append.subject, size as u32, rollup),
            (true, Rollup::None) => (&[][..], 0, Rollup::None),
            // It leaves its subject empty, which no group can show.
            (true, _) => (&[][..], 0, Rollup::All),
        };
        self.messages += u64::from(size > 0);
        self.bytes += u64::from(size);
        self.removals += usize::from(rollup == Rollup::All);
        self.rollups += usize::from(rollup == Rollup::Subject);
        let subject_len = subject.len() as u32;
        let flight = Flight { seq: append.seq, time: append.time, size, subject_len, rollup };
        self.appends.push(flight, [subject, append.id]);
    }

    /// The oldest append is now in the index, or never will be.
    #[inline]
    pub fn settle(&mut self, is_committed: bool) {
        self.subjects.forget_front(&self.appends, Flight::subject);
        self.ids.forget_front(&self.appends, Flight::id);
        let (flight, bytes) = self.appends.pop().expect("it was added when it was proposed");
        self.messages -= u64::from(flight.size > 0);
        self.bytes -= u64::from(flight.size);
        self.removals -= usize::from(flight.rollup == Rollup::All);
        self.rollups -= usize::from(flight.rollup == Rollup::Subject);
        if is_committed {
            let id = self.committed_id.get_or_insert_default();
            id.clear();
            id.extend_from_slice(flight.id(bytes));
        }
    }

    /// Whether the index tells all.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.appends.is_empty() && self.removals == 0
    }

    /// The last sequence to be given out, and its time.
    #[inline]
    pub fn last(&self, index: &Index) -> (StreamSeq, Option<Time>) {
        match self.appends.last() {
            Some(flight) => (flight.seq, Some(flight.time)),
            None => (index.last_seq(), index.last_time()),
        }
    }

    pub fn last_id(&self) -> Option<&[u8]> {
        let last = self.appends.positions().next_back().and_then(|last| self.appends.get(last));
        last.map(|(flight, bytes)| flight.id(bytes)).or(self.committed_id.as_deref())
    }

    /// After a restart it has to come from the last message, if that is still there.
    pub fn recall_last_id(
        &mut self,
        key: StreamKey,
        storage: &mut Storage,
    ) -> Result<(), Objection> {
        if self.last_id().is_none() {
            match storage.read(key, storage.index(key).last_seq()) {
                Read::Ready(last) => {
                    self.committed_id = Some(Directives::of_stored(&last).id.into())
                }
                Read::Pending => return Err(Objection::TooEarly),
                Read::Gone => {}
            }
        }
        Ok(())
    }

    pub fn on_subject(&mut self, subject: &[u8]) -> Option<Group> {
        self.subjects.find(subject, &self.appends, Flight::subject)
    }

    pub fn with_id(&mut self, id: &[u8]) -> Option<Group> {
        self.ids.find(id, &self.appends, Flight::id)
    }

    /// The latest first.
    pub fn subjects(&self) -> impl ExactSizeIterator<Item = (StreamSeq, &[u8])> {
        self.appends.positions().rev().map(|position| {
            let (flight, bytes) = self.appends.get(position).expect("it is in the queue");
            (flight.seq, flight.subject(bytes))
        })
    }

    pub fn tidy(&mut self) {
        self.appends.tidy();
        for table in [&mut self.subjects, &mut self.ids] {
            if table.groups.is_empty() && table.groups.capacity() > KEPT_KEYS_MAX {
                table.groups = HashTable::new();
            }
        }
    }
}

impl Flight {
    fn subject<'a>(&self, bytes: &'a [u8]) -> &'a [u8] {
        &bytes[..self.subject_len as usize]
    }

    fn id<'a>(&self, bytes: &'a [u8]) -> &'a [u8] {
        &bytes[self.subject_len as usize..]
    }
}

/// An append's key in a table. It is left out if that is empty.
type KeyOf = for<'a> fn(&Flight, &'a [u8]) -> &'a [u8];

/// It catches up with the appends only when it is asked, so plain publishes hash nothing.
#[derive(Default)]
struct Table {
    groups: HashTable<Entry>,
    hasher: ahash::RandomState,
    /// The position of the first append that it has not seen.
    seen: usize,
}

struct Entry {
    hash: u64,
    /// That of the group's last append, which has the key.
    position: usize,
    group: Group,
}

impl Table {
    fn find(&mut self, key: &[u8], appends: &Queue<Flight>, key_of: KeyOf) -> Option<Group> {
        let positions = appends.positions();
        for position in self.seen.max(positions.start)..positions.end {
            self.insert(position, appends, key_of);
        }
        self.seen = positions.end;
        let found = self.groups.find(self.hasher.hash_one(key), has_key(key, appends, key_of));
        found.map(|entry| entry.group)
    }

    fn insert(&mut self, position: usize, appends: &Queue<Flight>, key_of: KeyOf) {
        let (&last, bytes) = appends.get(position).expect("it is in the queue");
        let key = key_of(&last, bytes);
        if key.is_empty() {
            return;
        }
        let hash = self.hasher.hash_one(key);
        let entry = self.groups.entry(hash, has_key(key, appends, key_of), |entry| entry.hash);
        let empty = Entry { hash, position, group: Group { last, count: 0, has_rollup: false } };
        let entry = entry.or_insert(empty).into_mut();
        (entry.position, entry.group.last) = (position, last);
        entry.group.count += 1;
        entry.group.has_rollup |= last.rollup == Rollup::Subject;
    }

    #[inline]
    fn forget_front(&mut self, appends: &Queue<Flight>, key_of: KeyOf) {
        if appends.positions().start >= self.seen {
            return;
        }
        let key = appends.front().map_or(&[][..], |(flight, bytes)| key_of(flight, bytes));
        let hash = self.hasher.hash_one(key);
        if let Ok(mut entry) = self.groups.find_entry(hash, has_key(key, appends, key_of)) {
            entry.get_mut().group.count -= 1;
            if entry.get().group.count == 0 {
                entry.remove();
            }
        }
    }
}

fn has_key(key: &[u8], appends: &Queue<Flight>, key_of: KeyOf) -> impl Fn(&Entry) -> bool {
    move |entry| appends.get(entry.position).is_some_and(|(it, bytes)| key_of(it, bytes) == key)
}
