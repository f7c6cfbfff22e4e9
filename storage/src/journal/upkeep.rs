//! Decides on the chores around the commits, and runs them one at a time.

use std::io;
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::chores::{Folder, zero};
use super::names::SegmentId;
use super::segments::{Segment, Segments, Stale};
use super::{JournalId, Position};
use crate::disk::{Disk, File};
use crate::jobs::Job;
use crate::keys::Keyring;
use crate::{Failure, rare};

const RETRY: Duration = Duration::from_secs(1);

pub struct Home {
    pub disk: Rc<dyn Disk>,
    pub directory: PathBuf,
    pub id: JournalId,
    pub keys: Keyring,
    pub is_direct: bool,
}

impl Home {
    pub fn folder(&self) -> Folder<'_> {
        Folder { disk: &*self.disk, directory: &self.directory, id: self.id }
    }
}

#[derive(Clone)]
enum Chore {
    Make {
        segment: SegmentId,
        is_awaited: bool,
    },
    SaveReleased(Position),
    /// A step of a scrub.
    Zero(Stale),
    EndScrub(Position),
    Remove(SegmentId),
}

/// It zeroes the room that commits go in, so its steps and the commits take turns.
struct Scrub {
    position: Position,
    has_started: bool,
    has_turn: bool,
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
    scrub: Option<Scrub>,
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

    pub fn scrub(&mut self, position: Position) {
        let position = self.scrub.take().map_or(position, |scrub| scrub.position.max(position));
        self.scrub = Some(Scrub { position, has_started: false, has_turn: true });
    }

    pub fn holds_commits(&self) -> bool {
        match &self.running {
            Some((chore, _)) => matches!(chore, Chore::Zero(_)),
            None => self.scrub.as_ref().is_some_and(|it| it.has_turn && it.position <= self.saved),
        }
    }

    pub fn is_idle(&self) -> bool {
        self.running.is_none() && self.scrub.is_none()
    }

    pub fn deadline(&self, is_closing: bool) -> Option<Duration> {
        match &self.running {
            Some((_, job)) => job.has_work().then_some(Duration::ZERO),
            None if self.scrub.is_some() || is_closing => None,
            None => self.resting_until.or(self.segments.next_surplus()),
        }
    }

    pub fn start(&mut self, now: Duration, demand: &Demand) {
        if self.running.is_none()
            && let Some(chore) = self.choose(now, demand)
        {
            self.running = Some((chore.clone(), self.job(chore)));
        }
    }

    fn choose(&mut self, now: Duration, demand: &Demand) -> Option<Chore> {
        self.resting_until.take_if(|until| *until <= now);
        let wants_segment = demand.waiting.is_some() || self.segments.wants_spare(demand.usual);
        if !wants_segment && self.segments.has_room(demand.usual) {
            self.obstacle = None;
        }
        let is_resting = self.resting_until.is_some() || demand.is_closing;
        match &mut self.scrub {
            Some(scrub) if scrub.position > self.saved => Some(Chore::SaveReleased(self.released)),
            Some(scrub) if demand.is_writing => {
                scrub.has_turn = true;
                None
            }
            Some(_) if demand.waiting.is_some() => Some(self.make(demand.waiting)),
            Some(scrub) => {
                scrub.has_turn = false;
                if !std::mem::replace(&mut scrub.has_started, true) {
                    self.segments.start_scrub(self.saved);
                }
                match self.segments.next_stale(self.saved) {
                    Some(stale) => Some(Chore::Zero(stale)),
                    None => self.scrub.take().map(|scrub| Chore::EndScrub(scrub.position)),
                }
            }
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
        Job::new(async move {
            match chore {
                Chore::Make { segment, .. } => {
                    let stamp = home.keys.stamp(home.id.salt());
                    return home
                        .folder()
                        .make_segment(segment, stamp, home.is_direct)
                        .await
                        .map(Some);
                }
                Chore::SaveReleased(position) => {
                    home.folder().save_released(saved, position).await?
                }
                Chore::Remove(segment) => home.folder().remove_segment(segment).await?,
                Chore::Zero(Stale { file, range, .. }) => {
                    zero(&*file, range).await?;
                    file.flush().await?;
                }
                Chore::EndScrub(_) => {}
            }
            Ok(None)
        })
    }

    /// Says whether a chore has ended, and then what the journal should know of it.
    pub fn poll(&mut self, now: Duration) -> Option<Option<Notice>> {
        let outcome = self.running.as_mut()?.1.poll()?;
        let (chore, _) = self.running.take()?;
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
            Chore::Zero(stale) => self.segments.zeroed(stale.segment, stale.range.end),
            Chore::EndScrub(position) => return Some(Notice::Scrubbed(position, Ok(()))),
        }
        None
    }

    fn failed(&mut self, chore: Chore, failure: Failure, now: Duration) -> Option<Notice> {
        self.resting_until = Some(now + RETRY);
        match chore {
            Chore::Make { is_awaited, .. } => {
                rare!("the journal cannot grow");
                self.obstacle = Some(failure.clone());
                is_awaited.then_some(Notice::NoRoom(failure))
            }
            Chore::SaveReleased(_) | Chore::Zero(_) => {
                rare!("an erase fails in the journal" if self.scrub.is_some());
                Some(Notice::Scrubbed(self.scrub.take()?.position, Err(failure)))
            }
            Chore::EndScrub(_) | Chore::Remove(_) => None,
        }
    }
}
