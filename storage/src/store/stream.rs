//! A stream in memory, and how committed entries are applied to it.

use std::collections::BTreeMap;

use slab::Slab;

use super::queue::{Entry, Kind, Queue};
use super::snapshot::Snapshots;
use super::{Annex, AnnexKey, Durability, Failure, Lost, Observer, Read, Replica, StreamKey};
use crate::blocks::{BlockFile, Cache, Shelf};
use crate::memory::Bodies;
use crate::root::BlockName;
use crate::state::{Applied, Budget, State};
use crate::{Change, StreamSeq, Tuning};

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
}
