//! Which segment the next commit goes in, and how many to have. No I/O.

use std::collections::VecDeque;
use std::ops::Range;
use std::rc::Rc;
use std::time::Duration;

use super::Position;
use super::chores::ZEROES;
use super::names::SegmentId;
use crate::disk::{File, SECTOR};

/// Where a segment's first commit goes.
pub const FIRST: u64 = SECTOR as u64;
const SIZE_MIN: u64 = 256 << 10;
const SIZE_MAX: u64 = 4 << 20;
/// At rest, once everything is released.
const KEPT_MAX: u64 = 16 << 20;
/// A spare beyond that stays this long. Under load it is used again sooner, which saves zeroing
/// another, and so writing the journal twice.
const GRACE: Duration = Duration::from_secs(1);
/// Any other spare stays this long, but for the two that a journal starts with.
const LONG_GRACE: Duration = Duration::from_secs(60);

pub struct Segment {
    pub id: SegmentId,
    pub file: Rc<dyn File>,
    /// It has commits that only the page cache may hold.
    pub is_unflushed: bool,
    /// Where its next commit goes. That of one that fails is used again.
    used: u64,
    /// Of the last commit that was tried in it.
    end: Position,
    /// The position and offset of each run of commits that no failure interrupts.
    runs: Vec<(Position, u64)>,
    /// Outside these two it holds only zeroes.
    written: Range<u64>,
    /// What a scrub has yet to go through.
    stale: Range<u64>,
    spare_since: Duration,
}

impl Segment {
    pub fn new(id: SegmentId, file: Rc<dyn File>, now: Duration) -> Self {
        let (used, end, runs) = (FIRST, Position(0), Vec::new());
        let (written, stale) = (FIRST..FIRST, FIRST..FIRST);
        Self { id, file, is_unflushed: false, used, end, runs, written, stale, spare_since: now }
    }

    fn room(&self) -> u64 {
        self.id.size - self.used
    }

    /// Where its commits from `released` on lie.
    fn live(&self, released: Position) -> Range<u64> {
        let run = self.runs.iter().rfind(|(start, _)| *start <= released);
        let start = run.map_or(FIRST, |(start, offset)| offset + (released.0 - start.0));
        start.min(self.used)..self.used
    }
}

#[derive(Default)]
pub struct Segments {
    /// In order. Commits go in the last.
    active: VecDeque<Segment>,
    /// The smallest is used first, and of those the last, so that those that are not needed grow old.
    spare: Vec<Segment>,
    /// On their way out. They may have lost their names already, so they take no commit.
    condemned: Vec<Segment>,
}

impl Segments {
    pub fn add(&mut self, segment: Segment) {
        self.spare.push(segment);
    }

    pub fn has_room(&self, length: u64) -> bool {
        self.active.back().into_iter().chain(&self.spare).any(|segment| segment.room() >= length)
    }

    /// The file and offset for a commit. There must be room.
    pub fn place(&mut self, commit: Range<Position>) -> (Rc<dyn File>, u64) {
        let length = commit.end.0 - commit.start.0;
        if self.active.back().is_none_or(|current| current.room() < length) {
            let fitting = self.spare.iter().enumerate().rev().filter(|it| it.1.room() >= length);
            let (spare, _) = fitting.min_by_key(|it| it.1.id.size).expect("there is room");
            self.active.push_back(self.spare.remove(spare));
        }
        let current = self.active.back_mut().expect("there is one by now");
        current.written = hull(&current.written, current.used..current.used + length);
        current.end = commit.end;
        (current.file.clone(), current.used)
    }

    /// The commit that was placed last has succeeded.
    pub fn confirm(&mut self, commit: Range<Position>, is_flushed: bool) {
        let current = self.active.back_mut().expect("it is not released");
        let continues =
            |&(start, offset): &(Position, u64)| commit.start.0 - start.0 == current.used - offset;
        if !current.runs.last().is_some_and(continues) {
            current.runs.push((commit.start, current.used));
        }
        current.used += commit.end.0 - commit.start.0;
        current.is_unflushed |= !is_flushed;
    }

    /// No restart will look for anything before `released`.
    pub fn recycle(&mut self, released: Position, now: Duration) {
        while let Some(segment) = self.active.pop_front_if(|segment| segment.end <= released) {
            self.add(Segment {
                written: segment.written,
                stale: segment.stale,
                ..Segment::new(segment.id, segment.file, now)
            });
        }
    }

    /// Whether to make one ahead of need, with commits of about `length`.
    pub fn wants_spare(&self, length: u64) -> bool {
        let is_filling = |current: &Segment| current.room() < (current.id.size / 2).max(4 * length);
        self.active.back().is_some_and(is_filling)
            && self.spare.iter().all(|spare| spare.room() < length.min(SIZE_MAX / 2))
    }

    /// The size for a new one. The journal triples until its segments are of the full size.
    pub fn next_size(&self, is_short_of_space: bool, waiting_length: u64) -> u64 {
        let total: u64 = self.active.iter().chain(&self.spare).map(|segment| segment.id.size).sum();
        let usual = if is_short_of_space { 0 } else { total.saturating_mul(2) };
        usual.clamp(SIZE_MIN, SIZE_MAX).max(FIRST + waiting_length)
    }

    /// The spare to remove next, and when.
    fn surplus(&self) -> Option<(usize, Duration)> {
        let sizes = || self.spare.iter().map(|spare| spare.id.size);
        let outsized = sizes().position(|size| size > SIZE_MAX);
        let is_crowded = SIZE_MAX + sizes().sum::<u64>() > KEPT_MAX;
        let index = outsized.or_else(|| sizes().position(|size| size > 2 * SIZE_MIN));
        let index = index.or(is_crowded.then_some(0))?;
        let grace = if outsized.is_some() || is_crowded { GRACE } else { LONG_GRACE };
        Some((index, self.spare[index].spare_since + grace))
    }

    pub fn next_surplus(&self) -> Option<Duration> {
        self.surplus().map(|(_, due)| due)
    }

    /// One that should be removed. It is offered until it is forgotten.
    pub fn condemn(&mut self, now: Duration) -> Option<SegmentId> {
        while let Some((index, _)) = self.surplus().filter(|(_, due)| *due <= now) {
            self.condemned.push(self.spare.remove(index));
        }
        self.condemned.last().map(|segment| segment.id)
    }

    pub fn forget(&mut self, id: SegmentId) {
        self.condemned.retain(|segment| segment.id != id);
    }

    /// The files that need a flush, which the caller now owes them.
    pub fn take_unflushed(&mut self) -> Vec<Rc<dyn File>> {
        let owed = |it: &mut Segment| std::mem::take(&mut it.is_unflushed).then(|| it.file.clone());
        self.active.iter_mut().filter_map(owed).collect()
    }

    /// The same, but they stay owed.
    pub fn unflushed(&self) -> Vec<Rc<dyn File>> {
        self.active.iter().filter(|it| it.is_unflushed).map(|it| it.file.clone()).collect()
    }

    /// Starts a scrub of all but the commits from `released` on. No commit may be under way.
    pub fn start_scrub(&mut self, released: Position) {
        for segment in self.all() {
            let live = segment.live(released);
            segment.stale = hull(&segment.stale, std::mem::replace(&mut segment.written, live));
        }
    }

    /// The scrub's next step, which holds until a commit is placed.
    pub fn next_stale(&mut self, released: Position) -> Option<Stale> {
        let segment = self.all().find(|segment| !segment.stale.is_empty())?;
        let (live, Range { start, end }) = (segment.live(released), segment.stale.clone());
        let range = if live.contains(&start) {
            // Commits have covered it, and only their flush may be lacking.
            live.end..live.end
        } else if start < live.start {
            start..end.min(start + ZEROES).min(live.start)
        } else {
            start..end.min(start + ZEROES)
        };
        Some(Stale { segment: segment.id, file: segment.file.clone(), range })
    }

    /// That step is done, up to `end`.
    pub fn zeroed(&mut self, id: SegmentId, end: u64) {
        self.all().filter(|segment| segment.id == id).for_each(|segment| segment.stale.start = end);
    }

    fn all(&mut self) -> impl Iterator<Item = &mut Segment> {
        self.active.iter_mut().chain(&mut self.spare).chain(&mut self.condemned)
    }
}

/// Bytes to zero, in a file to flush then.
#[derive(Clone)]
pub struct Stale {
    pub segment: SegmentId,
    pub file: Rc<dyn File>,
    pub range: Range<u64>,
}

fn hull(one: &Range<u64>, other: Range<u64>) -> Range<u64> {
    match (one.is_empty(), other.is_empty()) {
        (true, _) => other,
        (_, true) => one.clone(),
        _ => one.start.min(other.start)..one.end.max(other.end),
    }
}
