//! The consumers that a replica of a stream knows to exist: its committed enrolments.

use std::collections::{BTreeMap, BTreeSet};

use midge_storage::{AnnexKey, Storage, StreamKey};

use super::enrolment::{Enrolment, Standing};
use crate::jetstream::groups::GroupId;

#[derive(Default)]
pub struct Enrolments {
    by_group: BTreeMap<GroupId, Box<Enrolment>>,
    annexes: BTreeMap<AnnexKey, GroupId>,
    /// These have yet to be read again.
    changed: BTreeSet<AnnexKey>,
    direct_len: usize,
}

impl Enrolments {
    /// All but the direct ones.
    pub fn listed_len(&self) -> usize {
        self.by_group.len() - self.direct_len
    }

    pub fn get(&self, group: GroupId) -> Option<&Enrolment> {
        self.by_group.get(&group).map(|enrolment| &**enrolment)
    }

    pub fn groups(&self) -> impl Iterator<Item = GroupId> {
        self.by_group.keys().copied()
    }

    pub fn note_change(&mut self, annex: AnnexKey) {
        self.changed.insert(annex);
    }

    pub fn note_all_changed(&mut self, stream: StreamKey, storage: &Storage) {
        self.changed.extend(self.annexes.keys().copied().chain(storage.annexes(stream)));
    }

    /// Returns the groups of those that have come, changed or gone.
    pub fn refresh(&mut self, stream: StreamKey, storage: &Storage) -> Vec<GroupId> {
        let changed = std::mem::take(&mut self.changed);
        // All go first, since a key may have passed from one to another.
        let mut groups: Vec<_> = changed.iter().filter_map(|it| self.annexes.remove(it)).collect();
        for enrolment in groups.iter().filter_map(|group| self.by_group.remove(group)) {
            self.direct_len -= usize::from(enrolment.config().direct);
        }
        for annex in changed.into_iter().filter(|&annex| storage.has_annex(stream, annex)) {
            if let Some(enrolment) = Enrolment::load(annex, storage)
                && enrolment.standing != Standing::Deleted
            {
                let group = enrolment.seat.group;
                groups.push(group);
                self.direct_len += usize::from(enrolment.config().direct);
                self.annexes.insert(annex, group);
                self.by_group.insert(group, enrolment.into());
            }
        }
        groups
    }
}
