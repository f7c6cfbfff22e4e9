//! Gathers entries into commits, and writes one commit at a time.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;
use std::{io, mem};

use super::commit::Tip;
use super::upkeep::{Demand, Home, Notice, Upkeep};
use super::{Commit, Event, Head, JournalId, Position};
use crate::disk::{Buffer, Disk};
use crate::jobs::Job;
use crate::keys::Keyring;
use crate::{Failure, rare};

/// A commit takes no more entries once it is this long, but for the rest of a group.
const COMMIT_MAX: usize = 1 << 20;
const SPARE_BUFFERS_MAX: usize = 4;
/// Replay cannot always tell damage to the last commit from a torn write. So when the journal falls
/// quiet for this long, an empty commit follows, to vouch for it or to void it.
const QUIET: Duration = Duration::from_millis(250);

pub struct Journal {
    open: Commit,
    /// The length at which the open commit is closed.
    open_max: usize,
    /// Closed, and waiting for their turn or for room.
    queue: VecDeque<Commit>,
    writing: Option<Writing>,
    tip: Tip,
    /// The same, but for empty commits.
    committed: Position,
    usual_length: u64,
    buffers: Vec<Buffer>,
    upkeep: Upkeep,
    vouch_at: Option<Duration>,
    sync_interval: Option<Duration>,
    flush_at: Option<Duration>,
    /// The sync interval's flush, or the last work of a close.
    background: Option<Job<'static, io::Result<()>>>,
    events: VecDeque<Event>,
    /// Something has happened that `submit` may want to act on.
    is_stirred: bool,
    stage: Stage,
}

struct Writing {
    commit: Commit,
    /// The commit's, while the disk has it.
    buffer: Rc<Buffer>,
    job: Job<'static, io::Result<()>>,
    outcome: Option<io::Result<()>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Open,
    Closing,
    /// Closed once `background` has ended.
    Finishing,
}

impl Journal {
    /// Touches no file before the first commit. `directory` exists, durably, and holds only journals.
    pub fn new(
        disk: Rc<dyn Disk>,
        directory: PathBuf,
        id: JournalId,
        keys: Keyring,
        sync_interval: Option<Duration>,
    ) -> Self {
        Self {
            open: Commit::open(Buffer::default(), id.salt(), Position(0), &keys),
            open_max: COMMIT_MAX,
            queue: VecDeque::new(),
            writing: None,
            tip: Tip::default(),
            committed: Position(0),
            usual_length: 0,
            buffers: Vec::new(),
            upkeep: Upkeep::new(Home {
                disk,
                directory,
                id,
                keys,
                is_direct: sync_interval.is_none(),
            }),
            vouch_at: None,
            sync_interval,
            flush_at: None,
            background: None,
            events: VecDeque::new(),
            is_stirred: false,
            stage: Stage::Open,
        }
    }

    /// Adds an entry, made of `parts`, to the open commit.
    #[inline]
    pub fn append(&mut self, head: Head, parts: &[&[u8]]) -> Position {
        self.append_with(head, |buffer| parts.iter().for_each(|part| buffer.extend(part)))
    }

    /// The same, for an entry that `write` adds to the end of the buffer.
    #[inline]
    pub fn append_with(&mut self, head: Head, write: impl FnOnce(&mut Buffer)) -> Position {
        if self.open.buffer.len() >= self.open_max {
            self.close_commit();
        }
        self.open.append(head, write)
    }

    /// The entry that was appended last is flushed before it counts, even with a sync interval.
    pub fn insist(&mut self) {
        self.open.must_flush = true;
    }

    /// The entries from here to [`Journal::end_group`], in this turn, go into one commit.
    ///
    /// Returns the term to give them. With a sync interval a power cut can tear any commit, and not
    /// just the newest, so replay has to know which of its entries belong together.
    pub fn begin_group(&mut self) -> u64 {
        if self.open.buffer.len() >= self.open_max {
            self.close_commit();
        }
        self.open_max = usize::MAX;
        self.sync_interval.map_or(0, |_| Head::GROUPED | self.open.count)
    }

    pub fn end_group(&mut self) {
        self.open_max = COMMIT_MAX;
    }

    fn close_commit(&mut self) {
        self.open.close();
        let (buffer, home) = (self.buffers.pop().unwrap_or_default(), &self.upkeep.home);
        let next = Commit::open(buffer, home.id.salt(), self.open.end(), &home.keys);
        self.queue.push_back(mem::replace(&mut self.open, next));
        self.is_stirred = true;
    }

    /// Ends a turn: starts a commit, unless one is under way.
    pub fn submit(&mut self, now: Duration) {
        if self.stage == Stage::Finishing {
            return;
        }
        let is_closing = self.stage == Stage::Closing;
        if self.is_drained() {
            let is_due = self.vouch_at.take_if(|at| *at <= now || is_closing).is_some();
            if self.open.count > 0 {
                self.close_commit();
            } else if is_due {
                self.fall_quiet();
            }
        }
        let mut waiting = None;
        if self.writing.is_none() && !self.upkeep.holds_commits() {
            waiting = self.queue.front().map(|commit| commit.buffer.len() as u64);
            if waiting.take_if(|length| self.upkeep.segments.has_room(*length)).is_some() {
                self.write();
            }
        }
        let (usual, is_writing) = (self.usual_length, self.writing.is_some());
        self.upkeep.start(now, &Demand { waiting, usual, is_writing, is_closing });
        if self.background.is_none() {
            if is_closing && self.is_drained() && self.upkeep.is_idle() {
                self.finish();
            } else if self.flush_at.take_if(|at| *at <= now).is_some() {
                self.flush();
            }
        }
        self.is_stirred = false;
    }

    fn is_drained(&self) -> bool {
        self.writing.is_none() && self.queue.is_empty()
    }

    fn fall_quiet(&mut self) {
        self.buffers.clear();
        self.usual_length = 0;
        let has_failed = self.tip.end < self.open.start();
        // The room that a full disk has left is for entries.
        if (self.retained() > 0 || has_failed) && self.obstacle().is_none() {
            self.close_commit();
        }
    }

    fn write(&mut self) {
        let mut commit = self.queue.pop_front().expect("one is waiting");
        let (file, offset) = self.upkeep.segments.place(commit.start()..commit.end());
        commit.label(offset, self.tip, self.upkeep.released);
        self.usual_length = commit.buffer.len() as u64;
        let buffer = Rc::new(mem::take(&mut commit.buffer));
        let mut job = match self.sync_interval {
            None => Job::new(file.write_and_flush(offset, buffer.clone())),
            Some(_) if commit.must_flush => {
                // A hole before it would be damage. They stay owed, in case this fails.
                let buffer = buffer.clone();
                let earlier = self.upkeep.segments.unflushed();
                Job::new(async move {
                    for file in earlier {
                        file.flush().await?;
                    }
                    file.write_and_flush(offset, buffer).await
                })
            }
            Some(_) => Job::new(file.write(offset, buffer.clone())),
        };
        // Polled now, it asks for no turn until it has ended.
        self.writing = Some(Writing { commit, buffer, outcome: job.poll(), job });
    }

    fn flush(&mut self) {
        let files = self.upkeep.segments.take_unflushed();
        self.background = Some(Job::new(async move {
            let mut result = Ok(());
            for file in files {
                result = result.and(file.flush().await);
            }
            result
        }));
    }

    fn finish(&mut self) {
        self.stage = Stage::Finishing;
        if self.retained() > 0 {
            self.flush();
        } else if self.upkeep.segments_tried > 0 {
            let home = self.upkeep.home.clone();
            self.background = Some(Job::new(async move {
                // What stays holds nothing that is needed, and the next start removes it.
                if let Err(error) = home.folder().remove_journal().await {
                    tracing::warn!("Could not remove the journal in {:?}: {error}", home.directory);
                }
                Ok(())
            }));
        }
    }

    /// Call it until it gives nothing.
    pub fn poll(&mut self, now: Duration) -> Option<Event> {
        if let Some(event) = self.events.pop_front().or_else(|| self.poll_write(now)) {
            return Some(event);
        }
        if let Some(result) = self.background.as_mut().and_then(Job::poll) {
            (self.background, self.is_stirred) = (None, true);
            if let Err(error) = result {
                return Some(Event::FlushFailed(Failure(Arc::new(error))));
            }
        }
        let notice = self.upkeep.poll(now)?;
        self.is_stirred = true;
        match notice? {
            Notice::NoRoom(failure) => self.fail(None, failure, now),
            Notice::Scrubbed(position, result) => {
                // The kernel reports a lost page once, and this may have been the once.
                if let (Err(failure), Some(_)) = (&result, self.sync_interval) {
                    self.events.push_back(Event::FlushFailed(failure.clone()));
                }
                Some(Event::Scrubbed(position, result))
            }
        }
    }

    fn poll_write(&mut self, now: Duration) -> Option<Event> {
        let writing = self.writing.as_mut()?;
        let outcome = writing.outcome.take().or_else(|| writing.job.poll())?;
        let Writing { mut commit, buffer, .. } = self.writing.take()?;
        commit.buffer = Rc::into_inner(buffer).expect("the disk has let go of it");
        self.is_stirred = true;
        let is_extra_flush = commit.must_flush && self.sync_interval.is_some();
        if let Err(error) = outcome {
            let failure = Failure(Arc::new(error));
            // The kernel reports a lost page once, and this may have been the once.
            self.events.extend(is_extra_flush.then(|| Event::FlushFailed(failure.clone())));
            return self.fail(Some(commit), failure, now).or_else(|| self.events.pop_front());
        }
        if is_extra_flush {
            self.upkeep.segments.take_unflushed();
        }
        let is_flushed = self.sync_interval.is_none() || is_extra_flush;
        self.upkeep.segments.confirm(commit.start()..commit.end(), is_flushed);
        self.tip = Tip { end: commit.end(), entries: self.tip.entries + commit.count };
        self.flush_at = self.flush_at.or(self.sync_interval.map(|time| now.saturating_add(time)));
        if commit.count == 0 {
            return None;
        }
        (self.committed, self.vouch_at) = (commit.end(), Some(now + QUIET));
        Some(Event::Committed(commit))
    }

    /// Their positions are never used again, which is how the next label voids them.
    fn fail(&mut self, tried: Option<Commit>, failure: Failure, now: Duration) -> Option<Event> {
        self.close_commit();
        let commits = tried.into_iter().chain(self.queue.drain(..));
        let commits: Vec<_> = commits.filter(|commit| commit.count > 0).collect();
        if commits.is_empty() {
            return None;
        }
        rare!("a commit fails");
        self.vouch_at = Some(now + QUIET);
        Some(Event::Failed(commits, failure))
    }

    /// Takes back a commit's buffer.
    pub fn recycle(&mut self, commit: Commit) {
        if self.buffers.len() < SPARE_BUFFERS_MAX && commit.buffer.capacity() <= 4 * COMMIT_MAX {
            self.buffers.push(commit.buffer);
        }
    }

    /// When to poll and submit next, if the disk does not wake the shard first. Zero for now.
    pub fn deadline(&self) -> Option<Duration> {
        let now_if = |has_work: bool| has_work.then_some(Duration::ZERO);
        let background = self.background.as_ref().map(|job| now_if(job.has_work()));
        if self.stage == Stage::Finishing {
            return background.flatten();
        }
        let commits = match &self.writing {
            Some(writing) => now_if(writing.outcome.is_some() || writing.job.has_work()),
            None if self.queue.is_empty() => now_if(self.open.count > 0).or(self.vouch_at),
            None => None,
        };
        let stirred = now_if(self.is_stirred || !self.events.is_empty());
        let upkeep = self.upkeep.deadline(self.stage == Stage::Closing);
        let deadlines = [stirred, commits, background.unwrap_or(self.flush_at), upkeep];
        deadlines.into_iter().flatten().min()
    }

    /// The bytes that are appended and not yet committed.
    #[inline]
    pub fn backlog(&self) -> usize {
        let oldest = self.writing.as_ref().map(|writing| &writing.commit).or(self.queue.front());
        let end = if self.open.count > 0 { self.open.end() } else { self.open.start() };
        (end.0 - oldest.unwrap_or(&self.open).start().0) as usize
    }

    /// After every commit that `poll` has given out, and before all others.
    pub fn committed(&self) -> Position {
        self.committed
    }

    /// The bytes that are committed and not released: what a restart would replay.
    pub fn retained(&self) -> u64 {
        self.committed.0.saturating_sub(self.upkeep.released.0)
    }

    /// Why the journal cannot grow. Commits go on in the room that is left, so keep that for entries
    /// that free space. It tries again every second.
    #[inline]
    pub fn obstacle(&self) -> Option<&Failure> {
        self.upkeep.obstacle.as_ref()
    }

    /// The entries before `position`, which [`Journal::committed`] gave, are durable elsewhere. A
    /// crash soon after may still replay them.
    pub fn release(&mut self, position: Position) {
        assert!(position <= self.committed, "released what is not committed");
        let position = if position == self.committed { self.tip.end } else { position };
        self.upkeep.released = self.upkeep.released.max(position);
        self.is_stirred = true;
    }

    /// Releases, and then zeroes every byte of those entries, in turns with commits. Ends with
    /// [`Event::Scrubbed`].
    pub fn scrub(&mut self, position: Position) {
        self.release(position);
        self.upkeep.scrub(position);
    }

    /// Starts a clean stop, once nothing is waiting to be committed. If everything has been released
    /// the files are removed; otherwise they are flushed and stay for replay.
    pub fn close(&mut self) {
        if self.stage == Stage::Open {
            (self.stage, self.is_stirred) = (Stage::Closing, true);
        }
    }

    pub fn is_closed(&self) -> bool {
        self.stage == Stage::Finishing && self.background.is_none()
    }
}
