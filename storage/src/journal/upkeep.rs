//! Decides on the chores around the commits, and runs them one at a time.

use std::io;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::chores::{Folder, zero};
use super::names::SegmentId;
use super::segments::{Segment, Segments};
use super::{JournalId, Position};
use crate::Failure;
use crate::disk::{Disk, File};
use crate::jobs::Job;

const RETRY: Duration = Duration::from_secs(1);

pub struct Home {
    pub disk: Rc<dyn Disk>,
    pub directory: PathBuf,
    pub id: JournalId,
    pub is_direct: bool,
}

impl Home {
    pub fn folder(&self) -> Folder<'_> {
        Folder { disk: &*self.disk, directory: &self.directory, id: self.id }
    }
}

#[derive(Clone, Copy)]
enum Chore {
    Make { segment: SegmentId, is_awaited: bool },
    SaveReleased(Position),
    Scrub(Position),
    Remove(SegmentId),
}

/// With the file, if it made one.
type Outcome = io::Result<Option<Rc<dyn File>>>;

/// What the commits are up to.
pub struct Demand {
    /// The length of one that has no room.
    pub waiting: Option<u64>,
    /// The length of the latest.
    pub usual: u64,
    pub is_writing: bool,
    pub is_closing: bool,
}

pub enum Notice {
    /// The segment that a commit waits for could not be made.
    NoRoom(Failure),
    Scrubbed(Position, Result<(), Failure>),
}

pub struct Upkeep {
    pub home: Rc<Home>,
    pub segments: Segments,
    pub released: Position,
    /// As much of it as a restart would know.
    saved: Position,
    pub scrub: Option<Position>,
    pub obstacle: Option<Failure>,
    running: Option<(Chore, Job<'static, Outcome>)>,
    /// Until then, after a failure, only chores that something waits for are tried.
    resting_until: Option<Duration>,
    pub segments_tried: u64,
}

impl Upkeep {
    pub fn new(home: Home) -> Self {
        Self {
            home: Rc::new(home),
            segments: Segments::default(),
            released: Position(0),
            saved: Position(0),
            scrub: None,
            obstacle: None,
            running: None,
            resting_until: None,
            segments_tried: 0,
        }
    }

    /// A scrub zeroes the room that commits go in, so the two take turns.
    pub fn holds_commits(&self) -> bool {
        matches!(self.running, Some((Chore::Scrub(_), _)))
            || self.scrub.is_some_and(|position| position <= self.saved)
    }

    pub fn is_idle(&self) -> bool {
        self.running.is_none() && self.scrub.is_none()
    }

    pub fn deadline(&self) -> Option<Duration> {
        match &self.running {
            Some((_, job)) => job.has_work().then_some(Duration::ZERO),
            None if self.scrub.is_some() => None,
            None => self.resting_until.or(self.segments.next_surplus()),
        }
    }

    pub fn start(&mut self, now: Duration, demand: &Demand) {
        if self.running.is_none()
            && let Some(chore) = self.choose(now, demand)
        {
            self.running = Some((chore, self.job(chore)));
        }
    }

    fn choose(&mut self, now: Duration, demand: &Demand) -> Option<Chore> {
        self.resting_until.take_if(|until| *until <= now);
        let wants_segment = demand.waiting.is_some() || self.segments.wants_spare(demand.usual);
        if !wants_segment && self.segments.has_room(demand.usual) {
            self.obstacle = None;
        }
        let is_resting = self.resting_until.is_some() || demand.is_closing;
        match self.scrub {
            Some(position) if position > self.saved => Some(Chore::SaveReleased(self.released)),
            Some(_) if demand.is_writing => None,
            Some(_) => self.scrub.take().map(Chore::Scrub),
            None if self.released > self.saved && !is_resting => {
                Some(Chore::SaveReleased(self.released))
            }
            None if demand.waiting.is_some() => Some(self.make(demand.waiting)),
            None if is_resting => None,
            None if wants_segment || self.obstacle.is_some() => Some(self.make(None)),
            None => self.segments.condemn(now).map(Chore::Remove),
        }
    }

    fn make(&mut self, waiting: Option<u64>) -> Chore {
        let size = self.segments.next_size(self.obstacle.is_some(), waiting.unwrap_or(0));
        let segment = SegmentId { number: self.segments_tried, size };
        self.segments_tried += 1;
        Chore::Make { segment, is_awaited: waiting.is_some() }
    }

    fn job(&self, chore: Chore) -> Job<'static, Outcome> {
        let (home, saved) = (self.home.clone(), self.saved);
        let stale = matches!(chore, Chore::Scrub(_)).then(|| self.segments.stale(saved));
        Job::new(async move {
            match chore {
                Chore::Make { segment, .. } => {
                    return home.folder().make_segment(segment, home.is_direct).await.map(Some);
                }
                Chore::SaveReleased(position) => {
                    home.folder().save_released(saved, position).await?
                }
                Chore::Remove(segment) => home.folder().remove_segment(segment).await?,
                Chore::Scrub(_) => {
                    for (file, range) in stale.into_iter().flatten() {
                        zero(&*file, range).await?;
                        file.flush().await?;
                    }
                }
            }
            Ok(None)
        })
    }

    /// Says whether a chore has ended, and then what the journal should know of it.
    pub fn poll(&mut self, now: Duration) -> Option<Option<Notice>> {
        let (chore, job) = self.running.as_mut()?;
        let (chore, outcome) = (*chore, job.poll()?);
        self.running = None;
        Some(match outcome {
            Ok(file) => self.succeeded(chore, file, now),
            Err(error) => self.failed(chore, Failure(Arc::new(error)), now),
        })
    }

    fn succeeded(
        &mut self,
        chore: Chore,
        file: Option<Rc<dyn File>>,
        now: Duration,
    ) -> Option<Notice> {
        match chore {
            Chore::Make { segment, .. } => {
                self.segments.add(Segment::new(segment, file.expect("it made one"), now));
                self.obstacle = None;
            }
            Chore::SaveReleased(position) => {
                self.saved = position;
                self.segments.recycle(position, now);
            }
            Chore::Remove(segment) => self.segments.forget(segment),
            Chore::Scrub(position) => {
                self.segments.scrubbed(self.saved);
                return Some(Notice::Scrubbed(position, Ok(())));
            }
        }
        None
    }

    fn failed(&mut self, chore: Chore, failure: Failure, now: Duration) -> Option<Notice> {
        self.resting_until = Some(now + RETRY);
        match chore {
            Chore::Make { is_awaited, .. } => {
                self.obstacle = Some(failure.clone());
                is_awaited.then_some(Notice::NoRoom(failure))
            }
            Chore::SaveReleased(_) => Some(Notice::Scrubbed(self.scrub.take()?, Err(failure))),
            Chore::Scrub(position) => Some(Notice::Scrubbed(position, Err(failure))),
            Chore::Remove(_) => None,
        }
    }
}
