//! The laggard's side: says what it has, checks a part, and applies it once it is written.

use super::format::{Bookmark, Cursor, Step, Summary};
use crate::fields::unseal;
use crate::log::{Health, Part};
use crate::state::{Applied, Budget};
use crate::store::{Applier, Kind, Stream};
use crate::{Change, Durability, Nobody, Observer, Storage, StreamKey, rare};

/// How many bytes cost as much to copy as a message does to remove.
const BYTES_PER_WORK: usize = 64;

impl Storage {
    /// What the replica has, for another's [`Storage::export`]. `None` while it is busy applying,
    /// or checkpoints are behind: messages stay in memory until one has written them.
    pub fn cursor(&mut self, key: StreamKey) -> Option<Vec<u8>> {
        let has_room =
            self.overdue() == 0 || self.stream(key).state.durability() == Durability::Memory;
        let nonce = (has_room && self.is_applied(key)).then(|| self.random.u64(..))?;
        let stream = self.stream(key);
        let (log, index) = (stream.log()?, stream.state.index());
        let bookmark = log.importing.map(|_| stream.snapshots.bookmark).unwrap_or_default();
        let (last_seq, messages) = (index.last_seq(), index.messages());
        Some(Cursor { nonce, applied: log.applied.index, last_seq, messages, bookmark }.encode())
    }

    /// Starts a write, as [`Storage::write_log`] does. The part is then applied, of which the
    /// observer hears only [`Observer::replaced`], after the last.
    ///
    /// False if it is no answer to the latest cursor, and nothing was started.
    pub fn import(&mut self, key: StreamKey, part: Part) -> bool {
        let is_applied = self.is_applied(key);
        let stream = &mut self.streams[key.0 as usize];
        let Some((first, rest)) = unseal(&part.data).and_then(Step::decode) else { return false };
        stream.snapshots.is_astray |= first == Step::Astray;
        let last_seq = stream.state.index().last_seq();
        let is_sound = is_applied
            && matches!(first, Step::Start { after, .. } if after == last_seq)
            && is_last(rest) == Some(part.members.is_some());
        if is_sound {
            self.write_part(key, part);
        }
        is_sound
    }

    /// Whether a snapshot has shown that the replica's state is not one that its source has been
    /// through. Nothing can bring it up to date then, so it has to start again from nothing.
    pub fn is_astray(&self, key: StreamKey) -> bool {
        self.stream(key).snapshots.is_astray
    }
}

/// Of the steps after a part's first. `None` if no source could have made them.
fn is_last(mut steps: &[u8]) -> Option<bool> {
    loop {
        let (step, rest) = Step::decode(steps)?;
        match step {
            Step::End(_, summary) => return rest.is_empty().then_some(summary.is_some()),
            Step::Change(Change::Describe { .. } | Change::Append(_) | Change::Remove(_))
            | Step::Roll(_)
            | Step::Replace(..)
            | Step::Extend(..)
            | Step::Delete(_) => {}
            Step::Start { .. } | Step::Astray | Step::Change(_) => return None,
        }
        steps = rest;
    }
}

impl Stream {
    /// Applies a part that has been written. False if there is more to do for it.
    pub(in crate::store) fn absorb(
        &mut self,
        key: StreamKey,
        part: &Part,
        applier: &mut Applier<impl Observer>,
    ) -> bool {
        let Applier { tuning, budget, annexes, erasers, .. } = applier;
        let applier = &mut Applier { tuning, budget, observer: &mut Nobody, annexes, erasers };
        let is_erasing =
            matches!(Step::decode(&part.data), Some((Step::Start { is_erasing: true, .. }, _)));
        // They were of a state that is being left behind.
        self.snapshots.transfers = Default::default();
        while let Some((step, rest)) = Step::decode(&part.data[self.snapshots.absorbed..]) {
            if !self.take(key, &step, is_erasing, applier) {
                return false;
            }
            if matches!(step, Step::End(..)) {
                break;
            }
            let absorbed = part.data.len() - rest.len();
            let length = absorbed - std::mem::replace(&mut self.snapshots.absorbed, absorbed);
            if !applier.budget.spend(2 + (length / BYTES_PER_WORK) as u64) {
                return false;
            }
        }
        self.snapshots.absorbed = 0;
        if is_erasing && self.state.durability() != Durability::Memory {
            rare!("a snapshot makes up for a missed erase" if !self.files.erased.is_empty());
            applier.erasers.extend((!self.files.erased.is_empty()).then_some(key));
        }
        true
    }

    /// False if it has to be taken again.
    fn take(
        &mut self,
        key: StreamKey,
        step: &Step,
        is_erasing: bool,
        applier: &mut Applier<Nobody>,
    ) -> bool {
        match step {
            Step::Start { .. } | Step::Astray => {}
            Step::Change(change) => {
                let applied = self.copy(change, is_erasing, applier.tuning, applier.budget);
                return applied != Applied::Paused;
            }
            Step::Roll(ids) => {
                let all = self.shared_annexes().map(|(id, _)| id);
                let gone: Vec<_> = all.filter(|id| ids.binary_search(id).is_err()).collect();
                for id in gone {
                    self.change_annex(key, id, Kind::Delete, &[], applier);
                }
            }
            Step::Replace(id, it) => _ = self.change_annex(key, *id, Kind::Replace, it, applier),
            Step::Extend(id, it) => _ = self.change_annex(key, *id, Kind::Extend, it, applier),
            Step::Delete(id) => _ = self.change_annex(key, *id, Kind::Delete, &[], applier),
            Step::End(bookmark, None) => self.snapshots.bookmark = *bookmark,
            Step::End(_, Some(summary)) => return self.conclude(summary, applier.budget),
        }
        true
    }

    fn conclude(&mut self, summary: &Summary, budget: &mut Budget) -> bool {
        while self.state.forget_id_before(summary.first_id) {
            if !budget.spend(1) {
                return false;
            }
        }
        self.state.restore_last(summary.last_seq, summary.last_time);
        self.log_mut().into_iter().for_each(|log| log.erased_at = summary.erased_at);
        (self.lost, self.snapshots.bookmark) = (summary.lost.clone(), Bookmark::default());
        let index = self.state.index();
        if (index.last_seq(), index.messages(), index.bytes())
            != (summary.last_seq, summary.messages, summary.bytes)
        {
            self.snapshots.is_astray = true;
            self.impair(Health::Broken);
        }
        true
    }
}
