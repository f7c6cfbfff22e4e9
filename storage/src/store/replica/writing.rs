//! A step's way through the journal, to the replica's log.

use std::collections::VecDeque;
use std::io;
use std::mem::{replace, take};
use std::time::Duration;

use super::{Replica, Step, Work, entry};
use crate::frame::format;
use crate::jobs::Job;
use crate::journal::Head;
use crate::log::{Entry, EntryKind, Part, Write};
use crate::rare;
use crate::store::committing::NO_ANNEX;
use crate::store::journalled::Ticket;
use crate::store::{Durability, Journalled, Kind, Stop, Storage, StreamKey};

/// After a failure.
const RETRY: Duration = Duration::from_secs(1);

/// What a shard's replicas share as they write.
#[derive(Default)]
pub(crate) struct Writers {
    written: VecDeque<(StreamKey, bool)>,
    /// Those whose steps wait for the store to be marked as one with logs, or for another try.
    stalled: Vec<StreamKey>,
    retry_at: Duration,
    marking: Option<Job<'static, io::Result<()>>>,
    raising: Raising,
}

/// How far [`Storage::raise_format`] has come.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Raising {
    #[default]
    Needless,
    /// Commits wait for it.
    Awaited,
    /// It has failed, and commits go on: they may be what frees the room for it.
    Owed,
}

impl Writers {
    pub fn is_marking(&self) -> bool {
        self.marking.is_some() || self.holds_commits()
    }

    pub fn holds_commits(&self) -> bool {
        self.raising == Raising::Awaited
    }

    pub fn deadline(&self) -> Option<Duration> {
        match &self.marking {
            _ if !self.written.is_empty() => Some(Duration::ZERO),
            Some(job) => job.has_work().then_some(Duration::ZERO),
            None if self.holds_commits() => Some(Duration::ZERO),
            None if self.raising == Raising::Owed => Some(self.retry_at),
            None => (!self.stalled.is_empty()).then_some(self.retry_at),
        }
    }
}

/// A replica's steps that have not ended.
#[derive(Default)]
pub(super) struct Pending {
    /// Each with whether its end is to be told.
    steps: VecDeque<(Step, bool)>,
    /// How many of them the journal has been given.
    journalled: usize,
    is_stalled: bool,
    /// Those that its owner has yet to hear of. A write would leave a gap after them, so it fails.
    failures: usize,
}

impl Replica {
    /// Whether no peer can count on this step, now or once the log is applied.
    fn is_private(&self, step: &Step) -> bool {
        let is_data = |entry: &Entry| entry.kind == EntryKind::Data;
        let is_plain =
            |step: &Step| matches!(step, Step::Write(write) if write.entries.iter().all(is_data));
        self.is_alone
            && is_plain(step)
            && self.pending.steps.iter().all(|(step, _)| is_plain(step))
            && self.log.as_ref().is_some_and(|log| log.entries.iter().all(is_data))
    }

    fn may_defer(&self, step: &Step) -> bool {
        let (Step::Write(Write { hard, entries }), Some(log)) = (step, &self.log) else {
            return false;
        };
        self.pending.steps.is_empty()
            && (hard.term, hard.vote) == (log.hard.term, log.hard.vote)
            && entries.iter().all(entry::may_be_deferred)
            && self.is_private(step)
    }
}

impl Storage {
    /// Starts a write, which ends with a [`Storage::next_written`]. A replica's writes end in order.
    /// If one fails, so do all that were started before its owner heard of that.
    pub fn write_log(&mut self, key: StreamKey, write: Write) {
        self.start_step(key, Step::Write(write), true);
    }

    /// The same for a part of a snapshot, which is applied once it is written.
    pub(crate) fn write_part(&mut self, key: StreamKey, part: Part) {
        self.start_step(key, Step::Import(part), true);
    }

    /// A replica whose oldest write has ended, and whether that was flushed.
    pub fn next_written(&mut self) -> Option<(StreamKey, bool)> {
        let (key, is_flushed) = self.writers.written.pop_front()?;
        if !is_flushed {
            self.streams[key.0 as usize].replica_mut().pending.failures -= 1;
        }
        Some((key, is_flushed))
    }

    pub(super) fn start_step(&mut self, key: StreamKey, step: Step, is_told: bool) {
        let stream = &mut self.streams[key.0 as usize];
        let durability = stream.state.durability();
        let replica = stream.replica_mut();
        if replica.is_leaving || !matches!(self.stop, Stop::No | Stop::Asked) {
            return;
        }
        if replica.pending.failures > 0 {
            replica.pending.failures += 1;
            self.writers.written.push_back((key, false));
        } else if durability == Durability::Memory {
            self.end_step(key, step, is_told);
        } else if durability == Durability::Deferred && replica.may_defer(&step) {
            self.append_step(key, &step, Ticket::Deferred);
            self.end_step(key, step, is_told);
        } else {
            replica.pending.steps.push_back((step, is_told));
            self.append_steps(key);
        }
    }

    /// None of the steps that have been started is told of.
    pub(super) fn mute(&mut self, key: StreamKey) {
        let pending = &mut self.streams[key.0 as usize].replica_mut().pending;
        pending.steps.iter_mut().for_each(|(step, is_told)| *is_told &= *step == Step::Discard);
        pending.failures = 0;
        self.writers.written.retain(|(written, _)| *written != key);
    }

    fn append_steps(&mut self, key: StreamKey) {
        let stream = &mut self.streams[key.0 as usize];
        let (asset, replica) = (stream.files.asset, stream.replica_mut());
        if replica.pending.is_stalled || self.root.format() < format::LOGS {
            return self.stall(key);
        }
        let is_private = replica.pending.steps.back().is_some_and(|it| replica.is_private(&it.0));
        let steps = take(&mut replica.pending.steps);
        for (step, _) in steps.range(replace(&mut replica.pending.journalled, steps.len())..) {
            let ticket = Ticket::Awaited { stream: key, asset, kind: Kind::Work, annex: NO_ANNEX };
            self.append_step(key, step, ticket);
            if !is_private {
                self.journal.insist();
            }
        }
        self.streams[key.0 as usize].replica_mut().pending.steps = steps;
    }

    fn append_step(&mut self, key: StreamKey, step: &Step, ticket: Ticket) {
        let stream = &mut self.streams[key.0 as usize];
        stream.proposed += 1;
        let head = Head { asset: stream.files.asset, term: 0, index: stream.proposed };
        let applied = stream.log().map_or(0, |log| log.applied.index);
        self.journal.append_with(head, |out| Journalled::encode_step(step, applied, out));
        self.tickets.issue(ticket);
        match step {
            Step::Open { .. } => {
                self.tickets.repeat(head, |out| Journalled::encode_step(step, applied, out));
            }
            Step::Discard => self.tickets.hush(head.asset),
            Step::Write(_) | Step::Import(_) => {}
        }
    }

    fn stall(&mut self, key: StreamKey) {
        if !replace(&mut self.streams[key.0 as usize].replica_mut().pending.is_stalled, true) {
            self.writers.stalled.push(key);
        }
    }

    /// The journal has committed the replica's oldest step.
    pub(in crate::store) fn step_committed(&mut self, key: StreamKey) {
        let pending = &mut self.streams[key.0 as usize].replica_mut().pending;
        let (step, is_told) = pending.steps.pop_front().expect("it stays until it has ended");
        pending.journalled -= 1;
        self.end_step(key, step, is_told);
    }

    fn end_step(&mut self, key: StreamKey, step: Step, is_told: bool) {
        let stream = &mut self.streams[key.0 as usize];
        stream.files.applied += 1;
        if stream.state.durability() != Durability::Memory {
            self.checkpoints.touch(key, stream);
        }
        match stream.replica_mut().take_step(step) {
            Some(Work::Discard { .. }) => {
                return self.queue_work(key, Work::Discard { settles: is_told });
            }
            Some(work) => self.queue_work(key, work),
            None => {}
        }
        if is_told {
            self.writers.written.push_back((key, true));
        }
    }

    /// All of the replica's steps that the journal had have failed.
    pub(in crate::store) fn steps_failed(&mut self, key: StreamKey, now: Duration) {
        let stream = &mut self.streams[key.0 as usize];
        stream.proposed -= take(&mut stream.replica_mut().pending.journalled) as u64;
        let pending = &mut stream.replica_mut().pending;
        pending.steps.retain(|(step, is_told)| *is_told || step.is_retried());
        if pending.steps.iter().any(|(step, _)| step.is_retried()) {
            rare!("the opening or discarding of a replica is written again");
            self.writers.retry_at = now + RETRY;
            return self.stall(key);
        }
        pending.failures += pending.steps.len();
        self.writers.written.extend(pending.steps.drain(..).map(|_| (key, false)));
    }

    /// Keeps out the releases that would misread what is about to be proposed. It is free once done.
    #[inline]
    pub fn raise_format(&mut self) {
        if self.root.format() < format::EXTENDED && self.writers.raising == Raising::Needless {
            self.writers.raising = Raising::Awaited;
        }
    }

    /// No log is written until the store's mark keeps out the versions that know of none.
    pub(in crate::store) fn poll_stalled(&mut self, now: Duration) {
        let writers = &mut self.writers;
        if let Some(job) = &mut writers.marking {
            let Some(outcome) = job.poll() else { return };
            writers.marking = None;
            if let Err(error) = outcome {
                tracing::error!("The store's format cannot be raised yet: {error}");
                writers.retry_at = now + RETRY;
                if writers.holds_commits() {
                    writers.raising = Raising::Owed;
                }
            }
        }
        let is_stopping = !matches!(self.stop, Stop::No | Stop::Asked);
        if is_stopping {
            writers.stalled.clear();
        }
        if is_stopping || self.root.format() >= format::EXTENDED {
            writers.raising = Raising::Needless;
        }
        let needed = match writers.raising {
            Raising::Awaited => format::EXTENDED,
            _ if now < writers.retry_at => return,
            Raising::Owed => format::EXTENDED,
            Raising::Needless if writers.stalled.is_empty() => return,
            Raising::Needless => format::LOGS,
        };
        if self.root.format() < needed {
            let (disk, root, salt) = (self.disk.clone(), self.root.clone(), self.random.u64(..));
            writers.marking = Some(Job::new(async move { root.raise(&*disk, needed, salt).await }));
        }
        if self.root.format() >= format::LOGS {
            for key in take(&mut self.writers.stalled) {
                self.streams[key.0 as usize].replica_mut().pending.is_stalled = false;
                self.append_steps(key);
            }
        }
    }
}
