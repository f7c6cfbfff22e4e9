//! A stream in memory, and how committed entries are applied to it.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use slab::Slab;

use super::queue::{Entry, Kind, Queue};
use super::snapshot::{Snapshots, Transfers};
use super::{
    AnnexKey, Durability, Failure, Lost, Nobody, Observer, Read, Removal, Replica, Stored,
    StreamKey,
};
use crate::blocks::{self, BlockFile, Cache, Shelf};
use crate::memory::Bodies;
use crate::root::BlockName;
use crate::state::{Applied, Budget, Effects, State};
use crate::{Change, StreamSeq, Time, Tuning};

pub(crate) struct Stream {
    pub state: State,
    pub annexes: BTreeMap<AnnexKey, Annex>,
    pub lost: Lost,
    /// A stream in memory uses these, and any other its `files`.
    pub bodies: Bodies,
    pub files: Files,
    /// `None` if it has no log.
    pub replica: Option<Box<Replica>>,
    pub(super) snapshots: Snapshots,
    /// Entries that are committed and not yet applied.
    pub(super) queue: Queue,
    /// The index of the last entry that was proposed.
    pub(super) proposed: u64,
    /// How many of its entries wait for the journal before they can be applied.
    pub(super) awaited: usize,
    /// While the queue holds failed entries: why, and how many. Their owner has yet to hear of
    /// them, so whatever it proposes meanwhile fails too.
    pub(super) failure: Option<(Failure, usize)>,
    pub(super) erase: Option<Box<Erase>>,
}

/// An erase that is not settled.
#[derive(Default)]
pub(super) struct Erase {
    pub removed: u64,
    /// Later proposals stay out of the journal, which has to be emptied, and so keep their order.
    pub held: Queue,
}

#[derive(Default)]
pub(crate) struct Files {
    pub asset: u64,
    /// The index of the last of its entries in the journal that has taken effect.
    pub applied: u64,
    pub messages: Shelf,
    /// Each id is a message's subject here.
    pub ids: Shelf,
    /// Blocks in its name that no checkpoint accounts for. They stay for as long as it does.
    pub spared: Vec<BlockName>,
    /// It has committed entries that no checkpoint has.
    pub is_dirty: bool,
    /// Its shard's chain of checkpoints holds no record that the next can add to.
    pub is_unrecorded: bool,
    pub is_in_chain: bool,
    pub is_in_base: bool,
    /// The base checkpoint holds some of its messages.
    pub is_inline_in_base: bool,
    /// Messages of which a file may still hold a copy.
    pub erased: Vec<u64>,
    pub deleted_annexes: Vec<u64>,
}

impl Files {
    pub fn new(asset: u64) -> Self {
        Self { asset, is_unrecorded: true, ..Self::default() }
    }
}

#[derive(Default)]
pub(crate) struct Annex {
    /// `None` if it is never written.
    pub asset: Option<u64>,
    pub entries: Vec<Box<[u8]>>,
    /// How many of them the checkpoints have.
    pub recorded: usize,
    pub replacements: u64,
    /// The indexes of the last entries that were.
    pub proposed: u64,
    pub applied: u64,
}

impl Annex {
    pub fn exists(&self) -> bool {
        !self.entries.is_empty()
    }

    /// A replacement or an extension.
    pub fn apply(&mut self, kind: Kind, entry: &[u8]) {
        if kind == Kind::Replace {
            self.entries.clear();
            self.recorded = 0;
            self.replacements += 1;
        }
        if kind == Kind::Replace || self.exists() {
            self.entries.push(entry.into());
        }
    }
}

/// What applying an entry needs besides its stream.
pub(crate) struct Applier<'a, O> {
    pub tuning: &'a Tuning,
    pub budget: &'a mut Budget,
    pub observer: &'a mut O,
    pub annexes: &'a mut Slab<StreamKey>,
    /// Those that have applied an erase, and wait for their files to be rid of it.
    pub erasers: &'a mut Vec<StreamKey>,
}

impl Stream {
    pub fn new(durability: Durability, files: Files) -> Self {
        Self {
            state: State::new(durability),
            annexes: BTreeMap::new(),
            lost: Lost::default(),
            bodies: Bodies::default(),
            proposed: 0,
            files,
            replica: None,
            snapshots: Snapshots::default(),
            queue: Queue::default(),
            awaited: 0,
            failure: None,
            erase: None,
        }
    }

    /// Whether the stream with this key, if there is one, keeps messages in that block.
    pub(super) fn has_block(streams: &Slab<Self>, key: StreamKey, block: &BlockFile) -> bool {
        streams.get(key.0 as usize).is_some_and(|it| it.files.messages.place_of(block.id).is_some())
    }

    #[inline]
    pub(super) fn read<'a>(
        &'a self,
        key: StreamKey,
        seq: StreamSeq,
        cache: &'a mut Cache,
    ) -> Read<'a> {
        let Files { asset, messages, .. } = &self.files;
        let message = if self.state.durability() == Durability::Memory {
            self.bodies.read(self.state.index(), seq)
        } else if !self.state.index().contains(seq) {
            None
        } else if let Some(batch) = messages.batch_of(seq.0) {
            batch.runs.get(seq.0)
        } else if let Some(read) = messages.flaw_at(seq.0).and_then(|flaw| flaw.read(seq.0)) {
            return read;
        } else if let Some(run) = cache.find(key, *asset, messages, seq.0) {
            run.get(seq.0)
        } else {
            return Read::Pending;
        };
        message.map_or(Read::Gone, Read::Ready)
    }

    /// False if it has to be applied again, before any other.
    #[inline]
    pub(super) fn apply(
        &mut self,
        key: StreamKey,
        entry: Entry,
        applier: &mut Applier<impl Observer>,
    ) -> bool {
        let Entry { kind, annex, bytes } = entry;
        match kind {
            Kind::Change | Kind::Lose => {
                let change = Change::decode(bytes).expect("it was encoded here");
                let Applier { tuning, budget, observer, .. } = applier;
                let is_loss = kind == Kind::Lose;
                let applied = self.change(&change, is_loss, tuning, budget, key, *observer);
                let Applied::Done(removed) = applied else { return false };
                if is_loss {
                    applier.observer.readable(key);
                    return true;
                }
                self.files.applied += 1;
                match (&change, &mut self.erase) {
                    (Change::Erase(_), Some(erase)) => {
                        erase.removed = removed;
                        applier.erasers.push(key);
                    }
                    _ => applier.observer.settled(key, Ok(removed)),
                }
            }
            Kind::Replace | Kind::Extend | Kind::Delete => {
                let Some(found) = self.annexes.get_mut(&annex) else { return true };
                if kind == Kind::Delete {
                    self.files.deleted_annexes.extend(found.asset);
                    self.annexes.remove(&annex);
                    applier.annexes.remove(annex.0 as usize);
                } else {
                    found.apply(kind, bytes);
                    found.applied += 1;
                }
                applier.observer.annex_settled(key, annex, Ok(()));
            }
            Kind::Work => return self.apply_work(key, applier),
            Kind::FailedChange | Kind::FailedAnnex => {
                let (failure, count) = self.failure.take().expect("it lasts as long as these");
                self.failure = (count > 1).then(|| (failure.clone(), count - 1));
                match kind {
                    Kind::FailedChange => applier.observer.settled(key, Err(failure)),
                    _ => applier.observer.annex_settled(key, annex, Err(failure)),
                }
            }
        }
        true
    }

    /// Applies an entry at recovery, when nobody listens and nothing else waits.
    pub fn replay(&mut self, change: &Change, is_loss: bool, tuning: &Tuning) {
        let mut budget = Budget::UNLIMITED;
        let applied = self.change(change, is_loss, tuning, &mut budget, StreamKey(0), &mut Nobody);
        assert_ne!(applied, Applied::Paused, "the budget has no limit");
    }

    #[inline]
    pub fn change<O: Observer>(
        &mut self,
        change: &Change,
        is_loss: bool,
        tuning: &Tuning,
        budget: &mut Budget,
        key: StreamKey,
        observer: &mut O,
    ) -> Applied {
        let is_in_memory = self.state.durability() == Durability::Memory;
        match change {
            Change::Erase(seq) if is_in_memory => self.bodies.erase(*seq),
            Change::Erase(seq) => self.files.erased.push(seq.0),
            _ => {}
        }
        let (state, mut keeper) = self.keeper(key, is_loss, tuning, observer);
        state.apply(change, budget, &mut keeper)
    }

    /// Takes a change from a snapshot, to which no limit applies and nobody listens.
    pub(super) fn copy(
        &mut self,
        change: &Change,
        is_erasing: bool,
        tuning: &Tuning,
        budget: &mut Budget,
    ) -> Applied {
        let nobody = &mut Nobody;
        let (state, mut keeper) = self.keeper(StreamKey(0), false, tuning, nobody);
        match change {
            Change::Describe { description, limits, .. } => {
                state.copy_description(description, *limits);
            }
            Change::Append(append) => state.copy_append(append, &mut keeper),
            _ if is_erasing => return state.apply(change, budget, &mut Eraser(keeper, None)),
            _ => return state.apply(change, budget, &mut keeper),
        }
        Applied::Done(0)
    }

    #[inline]
    fn keeper<'a, O>(
        &'a mut self,
        key: StreamKey,
        is_loss: bool,
        tuning: &'a Tuning,
        observer: &'a mut O,
    ) -> (&'a mut State, Keeper<'a, O>) {
        let Self { state, bodies, files, lost, snapshots, .. } = self;
        let bodies = (state.durability() == Durability::Memory).then_some(bodies);
        let (lost, transfers) = (is_loss.then_some(lost), &mut snapshots.transfers);
        (state, Keeper { key, bodies, files, lost, transfers, tuning, observer })
    }
}

impl Lost {
    /// Keeps the ranges in order, and joins those that touch.
    pub(crate) fn add(&mut self, seqs: RangeInclusive<StreamSeq>, bytes: u64) {
        let (mut first, mut last) = seqs.into_inner();
        let start = self.seqs.partition_point(|range| range.end().next() < first);
        let end = self.seqs.partition_point(|range| *range.start() <= last.next());
        for range in self.seqs.drain(start..end.max(start)) {
            (first, last) = (first.min(*range.start()), last.max(*range.end()));
        }
        self.seqs.insert(start, first..=last);
        self.bytes = self.bytes.saturating_add(bytes);
    }
}

/// Keeps the bodies in step with the index, and tells the observer.
struct Keeper<'a, O> {
    key: StreamKey,
    /// `None` keeps them in `files`.
    bodies: Option<&'a mut Bodies>,
    files: &'a mut Files,
    /// What is removed is entered here.
    lost: Option<&'a mut Lost>,
    transfers: &'a mut Transfers,
    tuning: &'a Tuning,
    observer: &'a mut O,
}

impl<O: Observer> Effects for Keeper<'_, O> {
    #[inline]
    fn stored(&mut self, message: &Stored, previous: StreamSeq) {
        match &mut self.bodies {
            Some(bodies) => bodies.push(message),
            None => self.files.messages.push(message, self.tuning),
        }
        self.observer.stored(self.key, message, previous);
    }

    #[inline]
    fn released(&mut self, seq: StreamSeq, size: u64) {
        match &mut self.bodies {
            Some(bodies) => bodies.remove(seq),
            None => self.files.messages.remove(seq.0, size),
        }
        if let Some(lost) = &mut self.lost {
            lost.add(seq..=seq, size);
        }
        self.transfers.removed(seq);
    }

    #[inline]
    fn removed(&mut self, removal: Removal) {
        self.observer.removed(self.key, removal);
    }

    #[inline]
    fn remembered(&mut self, id: &[u8], seq: StreamSeq, time: Time) {
        if self.bodies.is_none() {
            self.files.ids.push(&blocks::id_as_message(id, seq, time), self.tuning);
        }
    }
}

/// Treats whatever is removed as erased. With the first sequence of the last block or batch that it
/// has marked, since one message is enough to have that replaced.
struct Eraser<'a>(Keeper<'a, Nobody>, Option<u64>);

impl Effects for Eraser<'_> {
    fn released(&mut self, seq: StreamSeq, size: u64) {
        let Self(keeper, marked) = self;
        if let Some(bodies) = &mut keeper.bodies {
            bodies.erase(seq);
        } else if let Some(home) = keeper.files.messages.home_of(seq.0)
            && marked.replace(home) != Some(home)
        {
            keeper.files.erased.push(seq.0);
        }
        keeper.released(seq, size);
    }
}
