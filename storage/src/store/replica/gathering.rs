//! A leader's proposals, until its owner takes them as entries.

use std::collections::VecDeque;
use std::mem::{replace, take};

use bytes::Bytes;

use super::entry::{self, MAY_BE_DEFERRED};
use super::{Replica, Work};
use crate::Change;
use crate::store::{AnnexKey, Durability, Failure, Kind, Observer, Storage, StreamKey};

/// An entry takes no more once it is this long, but for the rest of a group.
const ENTRY_MAX: usize = 256 << 10;

/// The replicas that have entries to be taken.
#[derive(Default)]
pub(crate) struct Proposers {
    listed: VecDeque<StreamKey>,
    /// Odd within a group of proposals.
    group: u64,
}

impl Proposers {
    pub fn is_empty(&self) -> bool {
        self.listed.is_empty()
    }

    pub fn begin_group(&mut self) {
        self.group |= 1;
    }

    pub fn end_group(&mut self) {
        self.group += self.group % 2;
    }

    #[inline]
    fn list(&mut self, key: StreamKey, gathered: &mut Gathered) {
        if !gathered.is_listed && gathered.is_ready() {
            gathered.is_listed = true;
            self.listed.push_back(key);
        }
    }
}

#[derive(Default)]
pub(super) struct Gathered {
    /// Each with whether it ends with an erase.
    closed: VecDeque<(Vec<u8>, bool)>,
    open: Vec<u8>,
    /// The next entry is likely to be as long as the last, and then never has to grow.
    usual_length: usize,
    /// As of the last proposal.
    group: u64,
    is_listed: bool,
    pub erase: Erase,
}

/// An erase is settled long after it is applied. Nothing follows it until then, to keep the order.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Erase {
    #[default]
    None,
    Taken,
    Applied {
        removed: u64,
    },
}

impl Gathered {
    #[inline]
    fn is_ready(&self) -> bool {
        self.erase == Erase::None && !(self.open.is_empty() && self.closed.is_empty())
    }

    /// The entry that the next proposal goes into.
    #[inline]
    fn entry(&mut self, group: u64, may_be_deferred: bool) -> &mut Vec<u8> {
        let is_glued = replace(&mut self.group, group) == group && group % 2 == 1;
        if self.open.len() >= ENTRY_MAX && !is_glued {
            self.close(false);
        }
        if self.open.is_empty() {
            self.open.reserve(self.usual_length.max(64));
            self.open.push(MAY_BE_DEFERRED);
        }
        if !may_be_deferred {
            self.open[0] = 0;
        }
        &mut self.open
    }

    fn close(&mut self, ends_with_erase: bool) {
        self.usual_length = self.open.len().min(2 * ENTRY_MAX);
        self.closed.push_back((take(&mut self.open), ends_with_erase));
    }

    fn take(&mut self) -> Bytes {
        if !self.is_ready() {
            return Bytes::new();
        }
        let (mut data, ends_with_erase) =
            self.closed.pop_front().unwrap_or_else(|| (take(&mut self.open), false));
        if ends_with_erase {
            self.erase = Erase::Taken;
        }
        self.usual_length = (data.len() + data.len() / 8).min(2 * ENTRY_MAX);
        // Whoever keeps it counts only its length.
        if data.capacity() > 2 * data.len() {
            data.shrink_to_fit();
        }
        data.into()
    }
}

impl Storage {
    /// A replica that has an entry to be taken. It comes again after each that is, if it has more.
    pub fn next_proposed(&mut self) -> Option<StreamKey> {
        let key = self.proposers.listed.pop_front()?;
        self.streams[key.0 as usize].replica_mut().gathered.is_listed = false;
        Some(key)
    }

    /// Whether [`Storage::take_proposed`] has anything.
    pub fn has_proposed(&self, key: StreamKey) -> bool {
        self.stream(key).replica.as_ref().is_some_and(|replica| replica.gathered.is_ready())
    }

    /// The oldest proposals, as the data of an entry: up to 256 KiB, and one more proposal or the
    /// rest of a group. Empty if there are none, or they wait for an erase to be settled.
    pub fn take_proposed(&mut self, key: StreamKey) -> Bytes {
        let Some(replica) = &mut self.streams[key.0 as usize].replica else { return Bytes::new() };
        let data = replica.gathered.take();
        self.proposers.list(key, &mut replica.gathered);
        data
    }

    /// The bytes of the proposals that have not been taken. They are not in [`Storage::backlog`],
    /// so that a group without a quorum holds up no other.
    pub fn gathered(&self, key: StreamKey) -> usize {
        self.stream(key).replica.as_ref().map_or(0, |replica| {
            let Gathered { closed, open, .. } = &replica.gathered;
            open.len() + closed.iter().map(|(data, _)| data.len()).sum::<usize>()
        })
    }

    /// For a leader that is deposed: none of its proposals is settled from here on, though those
    /// that were taken may yet be applied. The keys of annexes that do not exist yet are freed.
    pub fn abandon(&mut self, key: StreamKey) {
        let stream = &mut self.streams[key.0 as usize];
        let Some(replica) = &mut stream.replica else { return };
        if take(&mut replica.gathered).is_listed {
            self.proposers.listed.retain(|listed| *listed != key);
        }
        for work in &mut replica.work {
            if let Work::Entry { is_own, .. } = work {
                *is_own = false;
            }
        }
        for (key, annex) in stream.annexes.extract_if(.., |_, annex| !annex.exists()) {
            self.annexes.remove(key.0 as usize);
            annex.asset.and_then(|id| replica.annexes.remove(&id));
        }
    }

    pub(in crate::store) fn gather(&mut self, key: StreamKey, change: &Change) {
        let stream = &mut self.streams[key.0 as usize];
        let has_files = stream.state.durability() != Durability::Memory;
        let Replica { gathered, is_leaving: false, .. } = stream.replica_mut() else { return };
        let may_be_deferred = match change {
            Change::Append(_) | Change::Remove(_) | Change::Expire(_) => true,
            Change::Delete => return self.leave(key, true),
            _ => false,
        };
        entry::put_change(gathered.entry(self.proposers.group, may_be_deferred), change);
        if has_files && matches!(change, Change::Erase(_)) {
            gathered.close(true);
        }
        self.proposers.list(key, gathered);
    }

    pub(in crate::store) fn gather_annex(&mut self, annex: AnnexKey, kind: Kind, bytes: &[u8]) {
        let key = self.annexes[annex.0 as usize];
        let stream = &mut self.streams[key.0 as usize];
        let id = stream.annexes[&annex].asset.expect("each of a replica's annexes has an id");
        let Replica { gathered, is_leaving: false, .. } = stream.replica_mut() else { return };
        entry::put_annex(gathered.entry(self.proposers.group, false), id, kind, bytes);
        self.proposers.list(key, gathered);
    }

    pub(in crate::store) fn gather_loss(&mut self, key: StreamKey, removal: &Change) {
        let replica = self.streams[key.0 as usize].replica_mut();
        let Replica { gathered, is_leaving: false, .. } = replica else { return };
        entry::put_loss(gathered.entry(self.proposers.group, false), removal);
        self.proposers.list(key, gathered);
    }

    /// A checkpoint that was to rid a replica's files of erased messages has ended.
    pub(in crate::store) fn finish_logged_erase(
        &mut self,
        key: StreamKey,
        outcome: Result<(), Failure>,
        observer: &mut impl Observer,
    ) {
        let gathered = &mut self.streams[key.0 as usize].replica_mut().gathered;
        // If it waits for the next checkpoint, this one was for an earlier leader's erase.
        if let Erase::Applied { removed } = gathered.erase
            && !self.checkpoints.erasers.contains(&key)
        {
            gathered.erase = Erase::None;
            observer.settled(key, outcome.map(|()| removed));
            self.proposers.list(key, gathered);
        }
    }
}
