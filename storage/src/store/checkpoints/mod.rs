//! When a shard takes a checkpoint, and what it does about the outcome. It takes one at a time.
//!
//! The journal is cut first. Each stream that has changed is then captured as soon as it has applied
//! its entries up to the cut, or more. Once that is durable the new blocks take the place of the old,
//! the journal is released, and only then is anything removed.

mod outcome;
mod round;

use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use roaring::RoaringTreemap;
use slab::Slab;

use self::round::{Round, Stage};
use super::{Failure, Files, Stream, StreamKey};
use crate::Root;
use crate::blocks::{Cache, Spoilt};
use crate::checkpoint::{Garbage, Scope};
use crate::disk::Disk;
use crate::journal::{Journal, JournalId, Position};
use crate::root::BlockName;

/// After a checkpoint has failed.
const RETRY: Duration = Duration::from_secs(1);
/// While there is more to compact, the journal is short of room, or another shard has the base.
const SOON: Duration = Duration::from_millis(50);
/// The most checkpoints in a chain.
const CHAIN_MAX: usize = 64;

/// The parts of the storage that a checkpoint works on.
pub(super) struct Shard<'a> {
    pub streams: &'a mut Slab<Stream>,
    pub journal: &'a mut Journal,
    pub cache: &'a mut Cache,
    /// How many entries the journal has been given, and how many it has committed or failed.
    pub appended: u64,
    pub resolved: u64,
}

#[derive(Default)]
pub(super) struct News {
    /// Messages that were found damaged as they were copied.
    pub missing: Vec<(StreamKey, RoaringTreemap)>,
    /// The same in a replica, which keeps them. The checkpoint is taken again without that copy.
    pub spoilt: Option<(StreamKey, Spoilt)>,
    pub erased: Vec<(StreamKey, Result<(), Failure>)>,
}

pub(super) struct Checkpoints {
    disk: Rc<dyn Disk>,
    root: Root,
    journal: JournalId,
    random: Rng,
    round: Option<(Box<Round>, Stage)>,
    /// Streams that may be dirty.
    dirty: Vec<StreamKey>,
    /// Those that wait for a checkpoint to settle an erase.
    pub erasers: Vec<StreamKey>,
    /// An erase has failed, and its bytes are still to go.
    owes_erasure: bool,
    chain: Chain,
    /// Deleted streams, until their files have gone.
    graves: Vec<u64>,
    /// Deleted streams that the base checkpoint holds, which the chain must go on denying.
    denied: Vec<u64>,
    garbage: Garbage,
    /// Blocks among the garbage that hold nothing live. Recovery can replay their removal with just
    /// their indexes, so on a full disk they need not wait for a checkpoint.
    hollow: Vec<BlockName>,
    reserve: Reserve,
    due: Option<Duration>,
    /// When a base that was postponed may be tried next.
    settle_at: Duration,
    is_urgent: bool,
    obstacle: Option<Failure>,
    failures: u32,
    is_closing: bool,
    is_closed: bool,
}

/// The checkpoints that recovery would read.
#[derive(Default)]
struct Chain {
    numbers: Vec<u64>,
    first_bytes: u64,
    bytes: u64,
    cut: Position,
    /// One that failed may count after a crash, so the next must not depend on whether it does.
    is_in_doubt: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Reserve {
    /// Until the shard has blocks, which are what a full disk is cleared of.
    Needless,
    Wanted,
    Held,
}

impl Checkpoints {
    pub fn new(disk: Rc<dyn Disk>, root: Root, journal: JournalId, random: Rng) -> Self {
        Self {
            disk,
            root,
            journal,
            random,
            round: None,
            dirty: Vec::new(),
            erasers: Vec::new(),
            owes_erasure: false,
            chain: Chain::default(),
            graves: Vec::new(),
            denied: Vec::new(),
            garbage: Garbage::default(),
            hollow: Vec::new(),
            reserve: Reserve::Needless,
            due: None,
            settle_at: Duration::ZERO,
            is_urgent: false,
            obstacle: None,
            failures: 0,
            is_closing: false,
            is_closed: false,
        }
    }

    /// Call it as an entry is committed, which may be well before it is applied.
    #[inline]
    pub fn touch(&mut self, key: StreamKey, stream: &mut Stream) {
        if !std::mem::replace(&mut stream.files.is_dirty, true) {
            self.dirty.push(key);
        }
    }

    /// Makes the next checkpoint due at once, as something is known only in memory.
    pub fn hurry(&mut self) {
        self.is_urgent = true;
    }

    /// The shard has blocks.
    pub fn want_reserve(&mut self) {
        if self.reserve == Reserve::Needless {
            self.reserve = Reserve::Wanted;
        }
    }

    pub fn bury(&mut self, files: &Files) {
        self.graves.push(files.asset);
        if files.is_in_base {
            self.denied.push(files.asset);
        }
        self.hollow.extend(files.messages.names().chain(files.ids.names()));
        self.garbage.blocks.extend(&files.spared);
    }

    /// A replica may go while its erase is under way, which is then nobody's but must still end.
    pub fn forget_eraser(&mut self, key: StreamKey) {
        self.owes_erasure |= self.erasers.extract_if(.., |eraser| *eraser == key).count() > 0;
        if let Some((round, _)) = &mut self.round {
            round.erasers.retain(|eraser| *eraser != key);
        }
    }

    pub fn obstacle(&self) -> Option<&Failure> {
        self.obstacle.as_ref()
    }

    pub fn is_erasing(&self) -> bool {
        let round = self.round.as_ref();
        !self.erasers.is_empty() || round.is_some_and(|(round, _)| !round.erasers.is_empty())
    }

    /// Takes a last one. If that fails, the journal has it all.
    pub fn close(&mut self) {
        self.is_closing = true;
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed
    }

    pub fn scrubbed(&mut self, outcome: Result<(), Failure>) {
        if let Some((_, Stage::Scrubbing(answer))) = &mut self.round {
            *answer = Some(outcome);
        }
    }

    pub fn deadline(&self, resolved: u64) -> Option<Duration> {
        match &self.round {
            Some((_, stage)) => stage.has_work(resolved).then_some(Duration::ZERO),
            None => self.due.filter(|_| !self.is_closed),
        }
    }

    pub fn poll(&mut self, now: Duration, mut shard: Shard) -> News {
        let mut news = News::default();
        if let Some((mut round, stage)) = self.round.take() {
            let stage = self.advance(&mut round, stage, now, &mut shard, &mut news);
            self.round = stage.map(|stage| (round, stage));
        }
        if self.round.is_none() && !self.is_closed && self.is_due(now, shard.journal) {
            self.start(now, &mut shard);
        }
        news
    }

    fn is_due(&mut self, now: Duration, journal: &Journal) -> bool {
        let has_changes = !self.dirty.is_empty()
            || !self.graves.is_empty()
            || !self.erasers.is_empty()
            || journal.committed() > self.chain.cut;
        if !has_changes && (self.is_closing || self.obstacle.is_none() && !self.owes_erasure) {
            (self.due, self.is_urgent, self.is_closed) = (None, false, self.is_closing);
            return false;
        }
        let tuning = self.root.tuning();
        let is_pressing = self.is_urgent || journal.retained() >= tuning.checkpoint_bytes;
        let delay = match (&self.obstacle, journal.obstacle()) {
            _ if self.is_closing || !self.erasers.is_empty() => Duration::ZERO,
            (Some(_), _) => RETRY,
            _ if is_pressing => Duration::ZERO,
            (_, Some(_)) => SOON,
            _ => tuning.checkpoint_delay,
        };
        self.come_due_by(now + delay) <= now
    }

    fn come_due_by(&mut self, time: Duration) -> Duration {
        *self.due.insert(self.due.map_or(time, |due| due.min(time)))
    }

    /// Starting again costs no more than the changes that have been written since the last time.
    fn scope(&self, is_erasing: bool) -> Scope {
        let Chain { numbers, first_bytes, bytes, is_in_doubt, .. } = &self.chain;
        let is_long = numbers.len() >= CHAIN_MAX || *bytes >= 2 * first_bytes;
        let can_wait = self.obstacle.is_some() && (1..2 * CHAIN_MAX).contains(&numbers.len());
        if is_erasing || *is_in_doubt || is_long && !can_wait {
            Scope::Chain
        } else {
            Scope::Changes
        }
    }

    fn obstruct(&mut self, error: io::Error) -> Failure {
        if self.obstacle.is_none() {
            tracing::error!(
                "The store cannot be written, and takes no messages until it can: {error}"
            );
        }
        self.obstacle.insert(Failure(Arc::new(error))).clone()
    }
}
