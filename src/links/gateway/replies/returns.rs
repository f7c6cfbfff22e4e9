//! The prefixes that were taken off the reply subjects that a shard's clients were shown.

use std::mem;

use ahash::RandomState;
use hashbrown::HashTable;
use midge_shards::Instant;

use super::{PASSAGE, Prefix};
use crate::accounts::AccountId;

/// For each generation: some 60,000 replies of the usual length.
const BYTES_MAX: usize = 4 << 20;

/// Each is kept for [`PASSAGE`] at least, unless a flood fills both generations sooner. After that,
/// an answer goes by interest like any message.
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
    /// By account and bare subject.
    entries: HashTable<Entry>,
    /// The mapped subjects, end to end.
    subjects: Vec<u8>,
}

#[derive(Clone, Copy)]
struct Entry {
    account: AccountId,
    start: u32,
    end: u32,
}

impl Returns {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.young.entries.is_empty() && self.old.entries.is_empty()
    }

    /// Remembers a mapped reply subject.
    pub fn note(&mut self, account: AccountId, reply: &[u8], now: Instant) {
        let Some((prefix, bare)) = Prefix::split(reply) else { return };
        if self.is_empty() || self.young.bytes() >= BYTES_MAX {
            self.turn(now);
        }
        let Generation { entries, subjects } = &mut self.young;
        let hash = |account, bare: &[u8]| self.hasher.hash_one((account, bare));
        let key = hash(account, bare);
        if let Some(entry) = entries.find(key, |it| it.is(account, bare, subjects)) {
            // The latest requester wins, and its server passes the answer on to any other.
            subjects[entry.start as usize..][..Prefix::LEN].copy_from_slice(prefix.as_bytes());
            return;
        }
        let start = subjects.len() as u32;
        subjects.extend_from_slice(reply);
        let entry = Entry { account, start, end: subjects.len() as u32 };
        entries.insert_unique(key, entry, |it| hash(it.account, it.bare(subjects)));
    }

    /// The mapped subject that `subject` was shown for.
    pub fn restore(&self, account: AccountId, subject: &[u8]) -> Option<&[u8]> {
        let key = self.hasher.hash_one((account, subject));
        [&self.young, &self.old].into_iter().find_map(|Generation { entries, subjects }| {
            Some(entries.find(key, |it| it.is(account, subject, subjects))?.mapped(subjects))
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

    fn is(self, account: AccountId, bare: &[u8], subjects: &[u8]) -> bool {
        self.account == account && self.bare(subjects) == bare
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ACCOUNT: AccountId = AccountId::GLOBAL;

    fn mapped(cluster: &str, bare: &str) -> Vec<u8> {
        [Prefix::new(cluster, "S").as_bytes(), bare.as_bytes()].concat()
    }

    #[test]
    fn the_latest_prefix_is_restored_until_it_lapses() {
        let mut returns = Returns::default();
        returns.note(ACCOUNT, &mapped("A", "inbox"), Instant::ZERO);
        returns.note(ACCOUNT, &mapped("B", "inbox"), Instant::ZERO);
        assert_eq!(returns.restore(ACCOUNT, b"other"), None);
        for turn in 1..=2 {
            assert_eq!(returns.restore(ACCOUNT, b"inbox"), Some(&mapped("B", "inbox")[..]));
            assert_eq!(returns.deadline(), Instant::ZERO + PASSAGE * turn);
            returns.handle_timeout(returns.deadline());
        }
        assert_eq!(
            (returns.restore(ACCOUNT, b"inbox"), returns.deadline()),
            (None, Instant::NEVER)
        );
        assert_eq!(returns.young.subjects.capacity() + returns.old.subjects.capacity(), 0);
    }

    #[test]
    fn a_flood_displaces_the_oldest() {
        let mut returns = Returns::default();
        let bare = |number: u32| format!("{number:01000}");
        for number in 0..10_000 {
            returns.note(ACCOUNT, &mapped("A", &bare(number)), Instant::ZERO);
        }
        assert!(returns.young.bytes() + returns.old.bytes() <= 2 * (BYTES_MAX + 2000));
        let is_kept = |number| returns.restore(ACCOUNT, bare(number).as_bytes()).is_some();
        assert_eq!([0, 6500, 9999].map(is_kept), [false, true, true]);
    }
}
