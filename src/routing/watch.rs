//! Subjects whose interest somebody on this shard follows.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use crate::accounts::AccountId;
use crate::subject::{self, Pattern, overlap};

/// Watchers are known by numbers of their own choosing.
#[derive(Default)]
pub struct Watchlist {
    /// In order, so that a pattern need only be tried on those that start as it does.
    subjects: BTreeMap<AccountId, BTreeMap<Box<[u8]>, BTreeSet<u32>>>,
    /// Those whose subject may have gained or lost interest. The shard empties this.
    pub alerted: BTreeSet<u32>,
}

impl Watchlist {
    pub fn is_empty(&self) -> bool {
        self.subjects.is_empty()
    }

    pub fn add(&mut self, account: AccountId, subject: &[u8], watcher: u32) {
        let subjects = self.subjects.entry(account).or_default();
        subjects.entry(subject.into()).or_default().insert(watcher);
    }

    pub fn remove(&mut self, account: AccountId, subject: &[u8], watcher: u32) {
        self.alerted.remove(&watcher);
        let Some(subjects) = self.subjects.get_mut(&account) else { return };
        if subjects.get_mut(subject).is_some_and(|all| all.remove(&watcher) && all.is_empty()) {
            subjects.remove(subject);
        }
        if subjects.is_empty() {
            self.subjects.remove(&account);
        }
    }

    /// Some shard's members of `pattern` have come or gone.
    #[inline]
    pub(super) fn alert(&mut self, account: AccountId, pattern: Pattern) {
        let (Some(subjects), bytes) = (self.subjects.get(&account), pattern.as_bytes()) else {
            return;
        };
        if subject::is_literal(bytes) {
            return self.alerted.extend(subjects.get(bytes).into_iter().flatten());
        }
        let prefix = pattern.literal_prefix();
        let from_prefix = subjects.range::<[u8], _>((Bound::Included(prefix), Bound::Unbounded));
        for (subject, watchers) in from_prefix.take_while(|(it, _)| it.starts_with(prefix)) {
            if overlap::contains(bytes, subject) {
                self.alerted.extend(watchers);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_alerts_the_watchers_of_what_it_matches() {
        let mut list = Watchlist::default();
        let subjects = ["a", "a.b", "a.b.c", "ab.c", "b.b"];
        for (watcher, subject) in (0..).zip(subjects) {
            list.add(AccountId::GLOBAL, subject.as_bytes(), watcher);
        }
        for (pattern, alerted) in
            [("a", &[0][..]), ("a.*", &[1]), ("a.>", &[1, 2]), ("*.b", &[1, 4]), ("c.>", &[])]
        {
            list.alert(AccountId::GLOBAL, Pattern::parse(pattern.as_bytes()).unwrap());
            assert!(std::mem::take(&mut list.alerted).iter().eq(alerted), "{pattern}");
        }
        for (watcher, subject) in (0..).zip(subjects) {
            list.remove(AccountId::GLOBAL, subject.as_bytes(), watcher);
        }
        assert!(list.is_empty());
    }
}
