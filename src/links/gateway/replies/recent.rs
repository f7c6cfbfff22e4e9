//! The interest that other clusters may not have heard of yet.

use std::collections::{BTreeMap, VecDeque};

use midge_shards::Instant;

use super::PASSAGE;
use crate::accounts::AccountId;
use crate::subject::{self, EntryId, Pattern, SubjectIndex, is_mapped};

/// Past this, every reply is mapped for a while, which is never wrong.
const BYTES_MAX: usize = 512 * 1024;
/// About what the index spends on each token of a pattern.
const TOKEN_BYTES: usize = 64;

#[derive(Default)]
pub struct Recent {
    /// With the time at which each lapses.
    patterns: BTreeMap<AccountId, SubjectIndex<Instant>>,
    /// Oldest first. A pattern that came again is here again.
    lapses: VecDeque<(Instant, AccountId, EntryId)>,
    bytes: usize,
    covers_all_until: Instant,
}

impl Recent {
    pub fn add(&mut self, account: AccountId, pattern: Pattern, now: Instant) {
        self.expire(now);
        let until = now + PASSAGE;
        if self.bytes + weight(pattern) > BYTES_MAX {
            self.covers_all_until = until;
            return;
        }
        let index = self.patterns.entry(account).or_default();
        let entry = index.entry(pattern);
        if std::mem::replace(&mut index[entry], until) != until {
            self.lapses.push_back((until, account, entry));
            self.bytes += weight(pattern);
        }
    }

    /// Whether this reply subject is to be mapped.
    #[inline]
    pub fn covers(&mut self, account: AccountId, reply: &[u8], now: Instant) -> bool {
        self.expire(now);
        let is_indexed = |index: &SubjectIndex<_>| index.any_matching(reply, |_| true);
        (now < self.covers_all_until || self.patterns.get(&account).is_some_and(is_indexed))
            && !is_mapped(reply)
    }

    #[inline]
    fn expire(&mut self, now: Instant) {
        while let Some((until, account, entry)) = self.lapses.pop_front_if(|(at, ..)| *at <= now) {
            let index = self.patterns.get_mut(&account).expect("its last lapse removes a pattern");
            self.bytes -= weight(index.pattern(entry));
            if index[entry] == until {
                index.remove(entry);
            }
            if index.is_empty() {
                self.patterns.remove(&account);
            }
        }
    }
}

fn weight(pattern: Pattern) -> usize {
    pattern.as_bytes().len() + TOKEN_BYTES * subject::tokens(pattern.as_bytes()).count()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    const ACCOUNT: AccountId = AccountId::GLOBAL;

    fn at(millis: u64) -> Instant {
        Instant::ZERO + Duration::from_millis(millis)
    }

    fn add(recent: &mut Recent, pattern: &str, millis: u64) {
        recent.add(ACCOUNT, Pattern::parse(pattern.as_bytes()).unwrap(), at(millis));
    }

    #[test]
    fn a_pattern_is_recent_for_two_seconds_after_it_last_came() {
        let mut recent = Recent::default();
        for (pattern, millis) in [("a.*", 0), ("a.*", 0), ("b", 0), ("b", 1000)] {
            add(&mut recent, pattern, millis);
        }
        for (millis, expected) in
            [(1999, [true, true, false]), (2000, [false, true, false]), (3000, [false; 3])]
        {
            let covers = |reply: &str| recent.covers(ACCOUNT, reply.as_bytes(), at(millis));
            assert_eq!(["a.1", "b", "c"].map(covers), expected, "at {millis}");
        }
        assert!(recent.patterns.is_empty() && recent.bytes == 0);
    }

    #[test]
    fn a_flood_is_covered_in_bounded_memory() {
        let mut recent = Recent::default();
        (0..10_000).for_each(|number| add(&mut recent, &format!("inbox.{number}"), 0));
        assert!(recent.bytes <= BYTES_MAX && recent.lapses.len() < 10_000);
        assert!(recent.covers(ACCOUNT, b"inbox.9999", at(1999)));
        assert!(!recent.covers(ACCOUNT, b"_GR_.NUmM6c.NUmM6c.inbox", at(1999)));
        assert!(!recent.covers(ACCOUNT, b"inbox.9999", at(2000)));
    }
}
