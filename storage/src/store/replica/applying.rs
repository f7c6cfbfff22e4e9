//! What committed entries, and some steps, do to a replica's stream.

use std::collections::VecDeque;

use slab::Slab;

use super::entry::{self, Item};
use super::gathering::Erase;
use crate::log::{Entry, EntryKind, Health, Part};
use crate::state::{Applied, Budget};
use crate::store::committing::NO_ANNEX;
use crate::store::{
    Annex, AnnexKey, Applier, Durability, Kind, Observer, Storage, Stream, StreamKey,
};
use crate::{Change, Nobody, Tuning};

pub(crate) enum Work {
    Entry {
        index: u64,
        data: bytes::Bytes,
        is_own: bool,
        /// Where its next item starts.
        at: usize,
    },
    Part(Part),
    Salvage {
        entries: VecDeque<Entry>,
        doubt: u64,
    },
    Discard {
        /// It was proposed, as a [`Change::Delete`].
        settles: bool,
    },
}

impl Work {
    /// `None` if the entry does nothing to the stream.
    pub fn of(entry: &Entry, is_own: bool) -> Option<Self> {
        (entry.kind == EntryKind::Data && !entry.data.is_empty()).then(|| Self::Entry {
            index: entry.point.index,
            data: entry.data.clone(),
            is_own,
            at: entry::START,
        })
    }
}

impl Storage {
    /// Takes the replica's next entry, which is committed and written. Its effects come in a poll.
    /// If it `is_own`, its data came from [`Storage::take_proposed`], and its proposals are settled.
    ///
    /// Data that no leader could have made leaves the replica [`Health::Broken`].
    pub fn apply_entry(&mut self, key: StreamKey, entry: &Entry, is_own: bool) {
        let stream = &mut self.streams[key.0 as usize];
        let replica = stream.replica_mut();
        let Some(log) = replica.log.as_mut().filter(|_| !replica.is_leaving) else { return };
        log.pass(entry);
        replica.is_alone &= entry.kind == EntryKind::Data;
        if stream.state.durability() != Durability::Memory {
            self.checkpoints.touch(key, stream);
        }
        if let Some(work) = Work::of(entry, is_own) {
            self.queue_work(key, work);
        }
    }

    pub(super) fn queue_work(&mut self, key: StreamKey, work: Work) {
        self.streams[key.0 as usize].replica_mut().work.push_back(work);
        self.enqueue(key, Kind::Work, NO_ANNEX, |_| {});
    }
}

impl Stream {
    /// Goes on with the oldest. False if there is more to do for it.
    pub(in crate::store) fn apply_work(
        &mut self,
        key: StreamKey,
        applier: &mut Applier<impl Observer>,
    ) -> bool {
        let mut work = self.replica_mut().work.pop_front().expect("it was queued with its mark");
        let is_done = self.work(key, &mut work, applier);
        if !is_done {
            self.replica_mut().work.push_front(work);
        }
        is_done
    }

    /// At recovery, when nobody listens. `annexes` has the keys of this stream's.
    pub fn replay_work(&mut self, mut work: Work, annexes: &mut Slab<StreamKey>, tuning: &Tuning) {
        let (mut budget, erasers) = (Budget::UNLIMITED, &mut Vec::new());
        let mut applier =
            Applier { tuning, budget: &mut budget, observer: &mut Nobody, annexes, erasers };
        while !self.work(StreamKey(0), &mut work, &mut applier) {}
    }

    /// Replaces, extends or deletes the annex with this id. Returns its key, if it is or was there.
    pub fn change_annex(
        &mut self,
        key: StreamKey,
        id: u64,
        kind: Kind,
        entry: &[u8],
        applier: &mut Applier<impl Observer>,
    ) -> Option<AnnexKey> {
        let ids = &mut self.replica.as_mut()?.annexes;
        let annex = match ids.get(&id) {
            Some(annex) => *annex,
            None if kind == Kind::Replace => {
                let annex = AnnexKey(applier.annexes.insert(key) as u32);
                self.annexes.insert(annex, Annex { asset: Some(id), ..Annex::default() });
                *ids.entry(id).or_insert(annex)
            }
            None => return None,
        };
        if kind == Kind::Delete {
            ids.remove(&id);
            self.annexes.remove(&annex);
            applier.annexes.remove(annex.0 as usize);
            if self.state.durability() != Durability::Memory {
                self.files.deleted_annexes.push(id);
            }
        } else {
            self.annexes.get_mut(&annex)?.apply(kind, entry);
        }
        let entries = self.annexes.get(&annex).map_or(0, |annex| annex.entries.len());
        self.snapshots.transfers.annex_changed(id, entries);
        applier.observer.annex_changed(key, annex);
        Some(annex)
    }

    fn work(
        &mut self,
        key: StreamKey,
        work: &mut Work,
        applier: &mut Applier<impl Observer>,
    ) -> bool {
        match work {
            Work::Entry { index, data, is_own, at } => {
                while *at < data.len() {
                    let Some((item, end)) = entry::item(data, *at) else {
                        let asset = self.files.asset;
                        tracing::error!("The stream {asset:016x} cannot read its entry {index}");
                        self.impair(Health::Broken);
                        break;
                    };
                    if !self.apply_item(key, &item, *index, *is_own, applier) {
                        return false;
                    }
                    *at = end;
                }
            }
            Work::Part(part) => {
                if !self.absorb(key, part, applier) {
                    return false;
                }
                if part.members.is_some() {
                    applier.observer.replaced(key);
                }
            }
            Work::Salvage { entries, doubt } => {
                self.salvage(key, entries, *doubt, applier);
                applier.observer.replaced(key);
            }
            Work::Discard { settles } => {
                let Applier { tuning, budget, observer, .. } = applier;
                let applied = self.change(&Change::Delete, false, tuning, budget, key, *observer);
                let Applied::Done(removed) = applied else { return false };
                if *settles {
                    observer.settled(key, Ok(removed));
                }
                match self.replica_mut().successor {
                    Some(_) => observer.replaced(key),
                    None => observer.discarded(key),
                }
            }
        }
        true
    }

    #[inline]
    fn apply_item(
        &mut self,
        key: StreamKey,
        item: &Item,
        index: u64,
        is_own: bool,
        applier: &mut Applier<impl Observer>,
    ) -> bool {
        let change = match item {
            Item::Change(change) => change,
            Item::Loss(removal) => {
                let Applier { tuning, budget, observer, .. } = applier;
                let applied = self.change(removal, true, tuning, budget, key, *observer);
                if let Applied::Done(count @ 1..) = applied {
                    let asset = self.files.asset;
                    tracing::error!(
                        "No replica has a good copy of {count} messages of the stream {asset:016x}"
                    );
                    observer.readable(key);
                }
                return applied != Applied::Paused;
            }
            &Item::Annex { id, kind, entry } => {
                let annex = self.change_annex(key, id, kind, entry, applier);
                if let Some(annex) = annex.filter(|_| is_own) {
                    applier.observer.annex_settled(key, annex, Ok(()));
                }
                return true;
            }
        };
        let Applier { tuning, budget, observer, erasers, .. } = applier;
        let applied = self.change(change, false, tuning, budget, key, *observer);
        let Applied::Done(removed) = applied else { return false };
        match change {
            Change::Describe { .. } => observer.described(key),
            Change::Erase(_) => {
                self.log_mut().into_iter().for_each(|log| log.erased_at = index);
                if self.state.durability() != Durability::Memory {
                    erasers.push(key);
                    if is_own {
                        self.replica_mut().gathered.erase = Erase::Applied { removed };
                    }
                    return true;
                }
            }
            _ => {}
        }
        if is_own {
            observer.settled(key, Ok(removed));
        }
        true
    }

    /// In one piece: there is no more than a journal holds.
    fn salvage(
        &mut self,
        key: StreamKey,
        entries: &VecDeque<Entry>,
        doubt: u64,
        applier: &mut Applier<impl Observer>,
    ) {
        let (Applier { tuning, observer, annexes, erasers, .. }, mut all) =
            (applier, Budget::UNLIMITED);
        let applier =
            &mut Applier { tuning, budget: &mut all, observer: *observer, annexes, erasers };
        for entry in entries {
            for item in entry::items(entry) {
                let next = self.state.index().last_seq().next();
                if let Item::Change(Change::Append(append)) = &item
                    && next < append.seq
                {
                    self.lost.add(next..=append.seq.previous(), 0);
                }
                self.apply_item(key, &item, entry.point.index, false, applier);
            }
        }
        let skipped = self.state.skip(doubt);
        // One that had written nothing lately is not likely to have lost anything.
        if !skipped.is_empty() && !entries.is_empty() {
            self.lost.add(skipped, 0);
        }
    }
}
