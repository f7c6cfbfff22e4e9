//! Applies a change to a stream's state, and keeps its messages' bodies in step with that.

use super::snapshot::Transfers;
use super::{Durability, Files, Lost, Nobody, Observer, Removal, Stored, Stream, StreamKey};
use crate::memory::Bodies;
use crate::state::{Applied, Budget, Effects, State};
use crate::{Change, StreamSeq, Time, Tuning, blocks};

impl Stream {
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
