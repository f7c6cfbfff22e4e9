//! The requests from this shard that await a reply from another account.

use std::collections::BTreeSet;
use std::time::Duration;

use hashbrown::HashTable;
use midge_shards::{Alarm, Instant, Timers};
use smallvec::SmallVec;

use super::latency::Measurement;
use crate::accounts::AccountId;
use crate::accounts::snapshot::Permit;

/// For all of a shard's entries. That is 262,144 with an ordinary reply subject.
pub const BYTES_MAX: usize = 64 * 1024 * 1024;
/// An entry's share of the tables that hold it.
const ENTRY_BYTES: usize = 256;
/// Entries make way this many at a time, since finding whose turn it is takes a scan.
const EVICTION_BATCH: usize = 256;

pub struct Entry {
    /// Secret, and so also a fair hash.
    pub id: u64,
    /// The import that the exchange began with.
    pub permit: Permit,
    /// The only account whose reply counts.
    pub responder: AccountId,
    pub requester: AccountId,
    pub reply: SmallVec<[u8; 64]>,
    pub is_singleton: bool,
    pub threshold: Duration,
    pub expires: Instant,
    /// When to look at it next: at `expires`, or earlier.
    pub due: Instant,
    pub measurement: Option<Box<Measurement>>,
}

#[derive(Default)]
pub struct Pending {
    /// With the bytes that each was charged.
    entries: HashTable<(Entry, usize)>,
    /// By the requester's account.
    holders: Vec<Holder>,
    timers: Timers<AccountId>,
    bytes: usize,
}

struct Holder {
    by_due: BTreeSet<(Instant, u64)>,
    alarm: Alarm,
    bytes: usize,
}

impl Pending {
    /// When the table is full, the account that holds the most loses the entries that are due
    /// first. So a flood of unanswered requests costs other accounts nothing.
    pub fn insert(&mut self, entry: Entry) {
        let spilled = if entry.reply.spilled() { entry.reply.len() } else { 0 };
        let bytes = ENTRY_BYTES + spilled + entry.measurement.as_ref().map_or(0, |it| it.bytes());
        while self.bytes > 0 && self.bytes + bytes > BYTES_MAX {
            self.evict();
        }
        if self.holders.len() <= entry.requester.index() {
            let empty = || Holder { by_due: BTreeSet::new(), alarm: Alarm::UNSET, bytes: 0 };
            self.holders.resize_with(entry.requester.index() + 1, empty);
        }
        let holder = &mut self.holders[entry.requester.index()];
        holder.by_due.insert((entry.due, entry.id));
        holder.bytes += bytes;
        self.bytes += bytes;
        self.timers.ring_by(entry.requester, &mut holder.alarm, entry.due);
        self.entries.insert_unique(entry.id, (entry, bytes), |(entry, _)| entry.id);
    }

    pub fn get(&self, id: u64) -> Option<&Entry> {
        self.entries.find(id, |(entry, _)| entry.id == id).map(|(entry, _)| entry)
    }

    pub fn remove(&mut self, id: u64) -> Option<Entry> {
        let ((entry, bytes), _) =
            self.entries.find_entry(id, |(entry, _)| entry.id == id).ok()?.remove();
        let holder = &mut self.holders[entry.requester.index()];
        holder.by_due.remove(&(entry.due, id));
        holder.bytes -= bytes;
        self.bytes -= bytes;
        Some(entry)
    }

    /// Nothing is due before this.
    pub fn deadline(&self) -> Instant {
        self.timers.earliest()
    }

    pub fn pop_due(&mut self, now: Instant) -> Option<Entry> {
        while let Some(account) = self.timers.pop_due(now) {
            let holder = &mut self.holders[account.index()];
            self.timers.cancel(account, &mut holder.alarm);
            if let Some(&(due, id)) = holder.by_due.first() {
                self.timers.ring_by(account, &mut holder.alarm, due);
                if due <= now {
                    return self.remove(id);
                }
            }
        }
        None
    }

    fn evict(&mut self) {
        let heaviest = self.holders.iter().max_by_key(|holder| holder.bytes);
        let first = heaviest.into_iter().flat_map(|holder| &holder.by_due).take(EVICTION_BATCH);
        for (_, id) in first.copied().collect::<Vec<_>>() {
            self.remove(id);
        }
    }
}
