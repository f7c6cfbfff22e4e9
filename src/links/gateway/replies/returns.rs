//! The prefixes that were taken off the reply subjects that a shard's clients were shown.

use std::mem;

use ahash::RandomState;
use hashbrown::HashTable;
use midge_shards::{Instant, SocketId};
use roaring::RoaringBitmap;

use super::{PASSAGE, Prefix};

/// For each generation: some 50,000 replies of the usual length.
const BYTES_MAX: usize = 4 << 20;

/// Each is kept for [`PASSAGE`] at least, unless a flood fills both generations sooner. After that,
/// an answer goes by interest like any message.
///
/// It holds only for the client that was shown it. Otherwise whoever chose a reply subject could
/// draw away all that others publish there.
#[derive(Default)]
pub struct Returns {
    young: Generation,
    old: Generation,
    /// When the old generation is dropped, and the young one takes its place.
    turns_at: Instant,
    hasher: RandomState,
}

#[derive(Default)]
struct Generation {
    /// By client and bare subject.
    entries: HashTable<Entry>,
    /// The mapped subjects, end to end.
    subjects: Vec<u8>,
    /// The slots of the clients that have entries.
    slots: RoaringBitmap,
}

#[derive(Clone, Copy)]
struct Entry {
    client: SocketId,
    start: u32,
    end: u32,
}

impl Returns {
    #[inline]
    fn is_empty(&self) -> bool {
        self.young.entries.is_empty() && self.old.entries.is_empty()
    }

    /// Whether what this client publishes may be an answer.
    #[inline]
    pub fn awaits(&self, client: SocketId) -> bool {
        !self.is_empty() && [&self.young, &self.old].iter().any(|it| it.slots.contains(client.slot))
    }

    /// Remembers a mapped reply subject.
    pub fn note(&mut self, client: SocketId, reply: &[u8], now: Instant) {
        let Some((prefix, bare)) = Prefix::split(reply) else { return };
        if self.is_empty() || self.young.bytes() >= BYTES_MAX {
            self.turn(now);
        }
        let Generation { entries, subjects, slots } = &mut self.young;
        slots.insert(client.slot);
        let hash = |client, bare: &[u8]| self.hasher.hash_one((client, bare));
        let key = hash(client, bare);
        if let Some(entry) = entries.find(key, |it| it.is(client, bare, subjects)) {
            // The latest requester wins, and its server passes the answer on to any other.
            subjects[entry.start as usize..][..Prefix::LEN].copy_from_slice(prefix.as_bytes());
            return;
        }
        let start = subjects.len() as u32;
        subjects.extend_from_slice(reply);
        let entry = Entry { client, start, end: subjects.len() as u32 };
        entries.insert_unique(key, entry, |it| hash(it.client, it.bare(subjects)));
    }

    /// The mapped subject that `subject` was shown for.
    pub fn restore(&self, client: SocketId, subject: &[u8]) -> Option<&[u8]> {
        let key = self.hasher.hash_one((client, subject));
        [&self.young, &self.old].into_iter().find_map(|Generation { entries, subjects, .. }| {
            Some(entries.find(key, |it| it.is(client, subject, subjects))?.mapped(subjects))
        })
    }

    #[inline]
    pub fn deadline(&self) -> Instant {
        if self.is_empty() { Instant::NEVER } else { self.turns_at }
    }

    #[inline]
    pub fn handle_timeout(&mut self, now: Instant) {
        if self.deadline() <= now {
            self.turn(now);
            if self.is_empty() {
                (self.young, self.old) = Default::default();
            }
        }
    }

    fn turn(&mut self, now: Instant) {
        mem::swap(&mut self.young, &mut self.old);
        self.young.entries.clear();
        self.young.subjects.clear();
        self.young.slots.clear();
        self.turns_at = now + PASSAGE;
    }
}

impl Generation {
    fn bytes(&self) -> usize {
        self.subjects.len() + self.entries.len() * size_of::<Entry>()
    }
}

impl Entry {
    fn mapped(self, subjects: &[u8]) -> &[u8] {
        &subjects[self.start as usize..self.end as usize]
    }

    fn bare(self, subjects: &[u8]) -> &[u8] {
        &self.mapped(subjects)[Prefix::LEN..]
    }

    fn is(self, client: SocketId, bare: &[u8], subjects: &[u8]) -> bool {
        self.client == client && self.bare(subjects) == bare
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLIENT: SocketId = SocketId { slot: 3, generation: 1 };

    fn mapped(cluster: &str, bare: &str) -> Vec<u8> {
        [Prefix::new(cluster, "S").as_bytes(), bare.as_bytes()].concat()
    }

    #[test]
    fn the_latest_prefix_is_restored_until_it_lapses() {
        let mut returns = Returns::default();
        returns.note(CLIENT, &mapped("A", "inbox"), Instant::ZERO);
        returns.note(CLIENT, &mapped("B", "inbox"), Instant::ZERO);
        assert_eq!(returns.restore(CLIENT, b"other"), None);
        let other = SocketId { slot: 4, ..CLIENT };
        assert_eq!(returns.restore(other, b"inbox"), None);
        assert!(returns.awaits(CLIENT) && !returns.awaits(other));
        for turn in 1..=2 {
            assert_eq!(returns.restore(CLIENT, b"inbox"), Some(&mapped("B", "inbox")[..]));
            assert_eq!(returns.deadline(), Instant::ZERO + PASSAGE * turn);
            returns.handle_timeout(returns.deadline());
        }
        assert_eq!((returns.restore(CLIENT, b"inbox"), returns.deadline()), (None, Instant::NEVER));
        assert_eq!(returns.young.subjects.capacity() + returns.old.subjects.capacity(), 0);
    }

    #[test]
    fn a_flood_displaces_the_oldest() {
        let mut returns = Returns::default();
        let bare = |number: u32| format!("{number:01000}");
        for number in 0..10_000 {
            returns.note(CLIENT, &mapped("A", &bare(number)), Instant::ZERO);
        }
        assert!(returns.young.bytes() + returns.old.bytes() <= 2 * (BYTES_MAX + 2000));
        let is_kept = |number| returns.restore(CLIENT, bare(number).as_bytes()).is_some();
        assert_eq!([0, 6500, 9999].map(is_kept), [false, true, true]);
    }
}
