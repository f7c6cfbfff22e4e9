//! An entry's way from its proposal, through the journal, to its stream.
//!
//! One that is committed is applied straight from the journal's buffer, unless its stream is busy
//! with a long one. Then it waits in the stream's queue, as do those that need no journal.

use std::ops::RangeInclusive;
use std::time::Duration;

use super::journalled::{Journalled, Ticket};
use super::queue::{Entry, Kind};
use super::stream::Applier;
use super::{AnnexKey, Durability, Failure, Observer, Storage, StreamKey};
use crate::journal::{Commit, Event, Head};
use crate::state::Budget;
use crate::{Change, StreamSeq};

pub(super) const NO_ANNEX: AnnexKey = AnnexKey(0);

/// The group of proposals that is open, if there is one.
#[derive(Default)]
pub(super) struct Group {
    depth: u32,
    /// For the heads of its entries.
    mark: u64,
}

impl Storage {
    /// Never refuses or waits: the caller watches [`Storage::backlog`].
    ///
    /// A replica gathers it for [`Storage::take_proposed`]. There, [`Change::Delete`] is a
    /// [`Storage::discard`] that is settled too.
    #[inline]
    pub fn propose(&mut self, key: StreamKey, change: &Change) {
        let stream = &mut self.streams[key.0 as usize];
        if stream.replica.is_some() {
            return self.gather(key, change);
        }
        let durability = stream.state.durability();
        if durability == Durability::Memory {
            return self.enqueue(key, Kind::Change, NO_ANNEX, |queue| change.encode(queue));
        }
        if stream.failure.is_some() || stream.erase.is_some() {
            return self.hold(key, Kind::Change, NO_ANNEX, |queue| change.encode(queue));
        }
        stream.proposed += 1;
        let head =
            Head { asset: stream.files.asset, term: self.group.mark, index: stream.proposed };
        self.journal.append_with(head, |out| Journalled::encode_change(durability, change, out));
        match change {
            // Behind an entry that waits, it has to wait as well.
            Change::Append(_) | Change::Remove(_) | Change::Expire(_)
                if durability == Durability::Deferred
                    && stream.awaited == 0
                    && self.group.depth == 0 =>
            {
                self.checkpoints.touch(key, stream);
                self.tickets.issue(Ticket::Deferred);
                return self.enqueue(key, Kind::Change, NO_ANNEX, |queue| change.encode(queue));
            }
            Change::Describe { .. } => {
                self.tickets.repeat(head, |out| Journalled::encode_change(durability, change, out));
            }
            Change::Delete => self.tickets.hush(head.asset),
            Change::Erase(_) => stream.erase = Some(Box::default()),
            _ => {}
        }
        stream.awaited += 1;
        let (asset, kind) = (head.asset, Kind::Change);
        self.tickets.issue(Ticket::Awaited { stream: key, asset, kind, annex: NO_ANNEX });
    }

    /// What is proposed from here to [`Storage::end_group`], with no poll or submit between, is
    /// committed together or not at all, so none of it is deferred. Groups may be nested.
    pub fn begin_group(&mut self) {
        self.group.depth += 1;
        if self.group.depth == 1 {
            self.proposers.begin_group();
            self.group.mark = self.journal.begin_group();
        }
    }

    pub fn end_group(&mut self) {
        self.group.depth -= 1;
        if self.group.depth == 0 {
            self.proposers.end_group();
            self.journal.end_group();
            self.group.mark = 0;
        }
    }

    pub(super) fn write_annex(&mut self, key: AnnexKey, kind: Kind, entry: &[u8]) {
        let owner = self.annexes[key.0 as usize];
        let stream = &mut self.streams[owner.0 as usize];
        if stream.replica.is_some() {
            return self.gather_annex(key, kind, entry);
        }
        let annex = stream.annexes.get_mut(&key).expect("its stream has it");
        let Some(id) = annex.asset else {
            return self.enqueue(owner, kind, key, |queue| queue.extend_from_slice(entry));
        };
        if stream.failure.is_some() || stream.erase.is_some() {
            return self.hold(owner, kind, key, |queue| queue.extend_from_slice(entry));
        }
        annex.proposed += 1;
        let (asset, head) =
            (stream.files.asset, Head { asset: id, term: self.group.mark, index: annex.proposed });
        self.journal.append_with(head, |out| Journalled::encode_annex(kind, asset, entry, out));
        self.tickets.issue(Ticket::Awaited { stream: owner, asset, kind, annex: key });
        if kind == Kind::Delete {
            self.tickets.hush(id);
        } else if annex.proposed == 1 {
            self.tickets.repeat(head, |out| Journalled::encode_annex(kind, asset, entry, out));
        }
    }

    /// Takes damaged messages out of the index. No entry says so: the next checkpoint does.
    pub(super) fn lose(&mut self, key: StreamKey, seqs: impl Iterator<Item = RangeInclusive<u64>>) {
        let ranges = seqs.map(|range| StreamSeq(*range.start())..=StreamSeq(*range.end()));
        let change = Change::Remove(ranges.collect());
        self.enqueue(key, Kind::Lose, NO_ANNEX, |queue| change.encode(queue));
        self.checkpoints.touch(key, &mut self.streams[key.0 as usize]);
        self.checkpoints.hurry();
    }

    pub(super) fn apply_queues(&mut self, budget: &mut Budget, observer: &mut impl Observer) {
        for _ in 0..self.ready.len() {
            let Some(key) = self.ready.pop_front() else { break };
            let stream = &mut self.streams[key.0 as usize];
            let (tuning, annexes) = (self.root.tuning(), &mut self.annexes);
            let erasers = &mut self.checkpoints.erasers;
            let mut applier = Applier { tuning, budget, observer, annexes, erasers };
            let had_failed = stream.failure.is_some() && stream.replica.is_none();
            let mut queue = std::mem::take(&mut stream.queue);
            self.queued_bytes -= queue.bytes();
            queue
                .drain(|entry| stream.state.is_deleted() || stream.apply(key, entry, &mut applier));
            self.queued_bytes += queue.bytes();
            stream.queue = queue;
            if !stream.queue.is_empty() {
                self.ready.push_back(key);
            } else if stream.state.is_deleted() || had_failed && !stream.state.is_described() {
                self.remove(key);
            }
        }
    }

    pub(super) fn poll_journal(
        &mut self,
        now: Duration,
        budget: &mut Budget,
        observer: &mut impl Observer,
    ) {
        while let Some(event) = self.journal.poll(now) {
            match event {
                Event::Committed(commit) => {
                    self.apply_commit(&commit, budget, observer);
                    self.journal.recycle(commit);
                }
                Event::Failed(_, failure) => {
                    self.fail_open_entries(&failure, now);
                    self.apply_queues(budget, observer);
                }
                Event::FlushFailed(_) => self.checkpoints.hurry(),
                Event::Scrubbed(_, outcome) => self.checkpoints.scrubbed(outcome),
            }
        }
    }

    pub(super) fn finish_erase(
        &mut self,
        key: StreamKey,
        outcome: Result<(), Failure>,
        observer: &mut impl Observer,
    ) {
        let stream = &mut self.streams[key.0 as usize];
        let Some(removed) = stream.erase.as_ref().map(|erase| erase.removed) else {
            return self.finish_logged_erase(key, outcome, observer);
        };
        observer.settled(key, outcome.clone().map(|()| removed));
        self.release_held(key, outcome.as_ref().err());
    }

    fn apply_commit(&mut self, commit: &Commit, budget: &mut Budget, observer: &mut impl Observer) {
        // An entry that crosses a page is copied as it is read, so those of replicas never are.
        let (mut entries, mut next) = (commit.entries(), 0);
        for place in 0..commit.count() as usize {
            let Ticket::Awaited { stream: key, asset, kind, annex } = self.tickets.resolve() else {
                continue;
            };
            let stream = self.streams.get_mut(key.0 as usize);
            let Some(stream) = stream.filter(|stream| stream.files.asset == asset) else {
                continue;
            };
            if kind == Kind::Work {
                self.step_committed(key);
                continue;
            }
            let committed = entries.nth(place - next).expect("it has as many as it counts");
            next = place + 1;
            stream.awaited -= usize::from(kind == Kind::Change);
            self.checkpoints.touch(key, stream);
            let bytes = Journalled::decode(&committed.bytes).expect("it was encoded here").bytes();
            let (tuning, annexes) = (self.root.tuning(), &mut self.annexes);
            let erasers = &mut self.checkpoints.erasers;
            let mut applier = Applier { tuning, budget, observer, annexes, erasers };
            let entry = Entry { kind, annex, bytes };
            if !(stream.queue.is_empty() && stream.apply(key, entry, &mut applier)) {
                self.enqueue(key, kind, annex, |queue| queue.extend_from_slice(bytes));
            } else if stream.state.is_deleted() {
                self.remove(key);
            }
        }
    }

    /// Their indexes are used again, so that a gap always means damage.
    fn fail_open_entries(&mut self, failure: &Failure, now: Duration) {
        let mut failed = Vec::new();
        for ticket in self.tickets.fail() {
            match ticket {
                Ticket::Awaited { stream: key, asset, kind, annex } => {
                    let stream = self.streams.get_mut(key.0 as usize);
                    let Some(stream) = stream.filter(|stream| stream.files.asset == asset) else {
                        continue;
                    };
                    if kind == Kind::Work {
                        self.steps_failed(key, now);
                        continue;
                    }
                    if kind == Kind::Change {
                        stream.awaited -= 1;
                        stream.proposed -= 1;
                    } else if let Some(annex) = stream.annexes.get_mut(&annex) {
                        annex.proposed -= 1;
                    }
                    self.fail(key, kind, annex, failure);
                    failed.push(key);
                }
                // It is in memory alone now.
                Ticket::Deferred => self.checkpoints.hurry(),
                Ticket::Spare => {}
            }
        }
        // An erase is its stream's last entry in the journal, so it is among them.
        for key in failed {
            self.release_held(key, Some(failure));
        }
    }

    /// Proposes what waited for an erase, or fails it.
    fn release_held(&mut self, key: StreamKey, failure: Option<&Failure>) {
        let Some(mut erase) = self.streams[key.0 as usize].erase.take() else { return };
        self.queued_bytes -= erase.held.bytes();
        // There may be groups among them.
        self.begin_group();
        erase.held.drain(|Entry { kind, annex, bytes }| {
            match (failure, kind) {
                (Some(failure), _) => self.fail(key, kind, annex, failure),
                (None, Kind::Change) => {
                    self.propose(key, &Change::decode(bytes).expect("it was encoded here"));
                }
                (None, _) => self.write_annex(annex, kind, bytes),
            }
            true
        });
        self.end_group();
    }

    /// For a proposal that comes after an erase, or after a failure.
    #[cold]
    fn hold(
        &mut self,
        key: StreamKey,
        kind: Kind,
        annex: AnnexKey,
        write: impl FnOnce(&mut Vec<u8>),
    ) {
        let stream = &mut self.streams[key.0 as usize];
        if let Some((failure, _)) = stream.failure.clone() {
            self.fail(key, kind, annex, &failure);
        } else if let Some(erase) = &mut stream.erase {
            self.queued_bytes += erase.held.push(kind, annex, write);
        }
    }

    fn fail(&mut self, key: StreamKey, kind: Kind, annex: AnnexKey, failure: &Failure) {
        self.streams[key.0 as usize].failure.get_or_insert_with(|| (failure.clone(), 0)).1 += 1;
        self.enqueue(key, kind.failed(), annex, |_| {});
    }

    #[inline]
    pub(super) fn enqueue(
        &mut self,
        key: StreamKey,
        kind: Kind,
        annex: AnnexKey,
        write: impl FnOnce(&mut Vec<u8>),
    ) {
        let queue = &mut self.streams[key.0 as usize].queue;
        if queue.is_empty() {
            self.ready.push_back(key);
        }
        self.queued_bytes += queue.push(kind, annex, write);
    }

    fn remove(&mut self, key: StreamKey) {
        let stream = self.streams.remove(key.0 as usize);
        self.checkpoints.forget_eraser(key);
        for annex in stream.annexes.keys() {
            self.annexes.remove(annex.0 as usize);
        }
        self.queued_bytes -= stream.erase.as_ref().map_or(0, |erase| erase.held.bytes());
        self.succeed(key, &stream);
        if stream.state.is_deleted() && stream.state.durability() != Durability::Memory {
            self.checkpoints.bury(&stream.files);
        }
    }
}
