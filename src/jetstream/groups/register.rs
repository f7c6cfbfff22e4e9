//! What must hold of a whole server, whichever shard a group is on. Its lock is taken only as
//! replicas come and go.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};

use midge_raft::GroupId;

use super::Label;

const SPENT_MAX: usize = 1 << 14;

#[derive(Clone, Default)]
pub struct Register(Arc<Shared>);

#[derive(Default)]
struct Shared {
    book: Mutex<Book>,
    has_seen_metadata: AtomicBool,
    /// As the book has them, for those who ask in every turn.
    replicated: AtomicUsize,
}

#[derive(Default)]
struct Book {
    /// How many replicas each group has here. One may come while the last is being discarded.
    hosted: BTreeMap<GroupId, usize>,
    /// Those of them that are seated on more than one server.
    replicated: BTreeSet<GroupId>,
    /// The groups whose tickets have been used in this boot, by the time of their birth.
    spent: BTreeSet<(i64, GroupId)>,
    /// All up to this one count as spent.
    forgotten: Option<(i64, GroupId)>,
}

impl Register {
    /// `recovered` are all the replicas in the store.
    pub fn new(recovered: impl IntoIterator<Item = Label>) -> Self {
        let register = Self::default();
        recovered.into_iter().for_each(|label| register.add(label.group));
        register
    }

    pub(super) fn add(&self, group: GroupId) {
        *self.book().hosted.entry(group).or_default() += 1;
    }

    pub(super) fn remove(&self, group: GroupId) {
        let Book { hosted, replicated, .. } = &mut *self.book();
        match hosted.remove(&group) {
            Some(count @ 2..) => _ = hosted.insert(group, count - 1),
            _ => _ = replicated.remove(&group),
        }
        self.0.replicated.store(replicated.len(), Ordering::Relaxed);
    }

    pub(super) fn set_replicated(&self, group: GroupId, is_replicated: bool) {
        let replicated = &mut self.book().replicated;
        _ = if is_replicated { replicated.insert(group) } else { replicated.remove(&group) };
        self.0.replicated.store(replicated.len(), Ordering::Relaxed);
    }

    pub(super) fn replicated(&self) -> usize {
        self.0.replicated.load(Ordering::Relaxed)
    }

    /// Returns whether the group's ticket was still good.
    pub(super) fn spend(&self, group: GroupId, birth: i64) -> bool {
        self.book().spend((birth, group))
    }

    /// Whether the group has no replica here. If so, and its `birth` is given, its ticket is spent.
    pub(super) fn lacks(&self, group: GroupId, birth: Option<i64>) -> bool {
        let mut book = self.book();
        let is_absent = !book.hosted.contains_key(&group);
        if let Some(birth) = birth.filter(|_| is_absent) {
            book.spend((birth, group));
        }
        is_absent
    }

    /// The metadata has been current since the start, so seats are not those of some earlier time.
    pub(super) fn has_seen_metadata(&self) -> bool {
        self.0.has_seen_metadata.load(Ordering::Relaxed)
    }

    pub(super) fn see_metadata(&self) {
        self.0.has_seen_metadata.store(true, Ordering::Relaxed);
    }

    fn book(&self) -> MutexGuard<'_, Book> {
        self.0.book.lock().expect("a panic ends the process")
    }
}

impl Book {
    fn spend(&mut self, ticket: (i64, GroupId)) -> bool {
        let was_good = Some(ticket) > self.forgotten && self.spent.insert(ticket);
        if self.spent.len() > SPENT_MAX {
            self.forgotten = self.spent.pop_first();
        }
        was_good
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ticket_is_good_once_however_many_follow_it() {
        let register = Register::default();
        let births = 0..2 * SPENT_MAX as i64;
        assert!(births.clone().all(|time| register.spend(GroupId(time as u64), time)));
        assert!(!births.clone().any(|time| register.spend(GroupId(time as u64), time)));
        assert_eq!(register.book().spent.len(), SPENT_MAX);
    }

    #[test]
    fn a_server_that_has_denied_having_a_replica_founds_none() {
        let register = Register::default();
        register.add(GroupId(1));
        assert!(!register.lacks(GroupId(1), Some(0)));
        assert!(register.lacks(GroupId(2), Some(0)));
        assert!(!register.spend(GroupId(2), 0));
    }
}
