//! One checkpoint, stage by stage.

use std::io;
use std::mem::take;
use std::time::Duration;

use super::{Checkpoints, News, SOON, Shard};
use crate::blocks::{Built, Spoilt};
use crate::checkpoint::{
    Capture, Garbage, Plan, Record, Scope, ShelfKind, Start, Tidying, Unwritten,
};
use crate::jobs::Job;
use crate::root::{BaseClaim, BlockName};
use crate::store::Stream;
use crate::{Failure, StreamKey, files, rare};

/// How many streams are captured in one poll, and how many bytes of records.
const SLICE_STREAMS: usize = 32;
const SLICE_BYTES: u64 = 256 << 10;
/// What a shard's streams may keep in its checkpoints between them, unless they are very many.
const INLINE_TOTAL: u64 = 32 << 20;
/// How often a base that was postponed is tried. Each try may fill the disk for a moment.
const SETTLE_EVERY: Duration = Duration::from_secs(60);

pub(super) struct Round {
    pub start: Start,
    pub number: u64,
    pub erasers: Vec<StreamKey>,
    /// Held if it is erasing, or is to write a base that was postponed.
    pub claim: Option<BaseClaim>,
    is_erasing: bool,
    allowance: u64,
    pub captured: Vec<Captured>,
    pub built: Vec<BlockName>,
    /// What it takes over from its owner, to give back if it fails.
    pub graves: Vec<u64>,
    pub garbage: Garbage,
    pub hollow: Vec<BlockName>,
}

pub(super) struct Captured {
    pub key: StreamKey,
    pub asset: u64,
    pub erased: usize,
}

type Written = Result<Vec<(ShelfKind, Built)>, Unwritten>;

pub(super) enum Stage {
    Capturing(Plan, Vec<StreamKey>),
    /// Until the journal has resolved this many entries. A deferred one is applied before that, and
    /// a block must not be found ahead of the journal.
    Settling(Plan, u64),
    Writing(Job<'static, (Plan, Written)>),
    /// Ends with whether the old files have gone, and whether there is a reserve.
    Cleaning(Job<'static, (io::Result<()>, io::Result<()>)>),
    Scrubbing(Option<Result<(), Failure>>),
}

impl Stage {
    pub fn has_work(&self, resolved: u64) -> bool {
        match self {
            Self::Capturing(..) => true,
            Self::Settling(_, appended) => resolved >= *appended,
            Self::Writing(job) => job.has_work(),
            Self::Cleaning(job) => job.has_work(),
            Self::Scrubbing(answer) => answer.is_some(),
        }
    }
}

impl Checkpoints {
    pub(super) fn start(&mut self, now: Duration, shard: &mut Shard) {
        // On a full disk every other try asks for as little room as it can.
        let is_lean = self.failures % 2 == 1 || self.is_closing;
        let is_erasing = !self.erasers.is_empty() || self.owes_erasure && !is_lean;
        let mut claim = is_erasing.then(|| self.root.claim_base()).flatten();
        if is_erasing && claim.is_none() {
            rare!("an erase waits for another shard");
            // The claim's release wakes nobody.
            self.due = Some(now + SOON / 10);
            return;
        }
        let is_postponed = self.root.postponed().is_some();
        let may_settle = is_postponed && self.obstacle.is_none() && !self.is_closing;
        if claim.is_none() && may_settle && self.settle_at <= now {
            (claim, self.settle_at) = (self.root.claim_base(), now + SETTLE_EVERY);
        }
        let scope = self.scope(is_erasing);
        let base = if is_postponed { 0 } else { self.root.opening().base };
        let previous = self.chain.numbers.last().filter(|_| scope == Scope::Changes);
        let previous = previous.copied().unwrap_or(base);
        let start =
            Start { scope, journal: self.journal, cut: shard.journal.committed(), previous };
        if scope == Scope::Chain {
            for (key, stream) in shard.streams.iter_mut().filter(|(_, it)| it.files.is_in_chain) {
                self.touch(StreamKey(key as u32), stream);
            }
        }
        // Compaction keeps pace with whatever the entries can have removed.
        let allowance = 2 * shard.journal.retained().max(self.root.tuning().block_bytes);
        let allowance = match self.obstacle {
            _ if is_lean => 0,
            Some(_) => 1,
            None => allowance,
        };
        let number = self.root.take_number();
        let round = Round {
            start,
            number,
            erasers: take(&mut self.erasers),
            claim,
            is_erasing,
            allowance,
            captured: Vec::new(),
            built: Vec::new(),
            graves: Vec::new(),
            garbage: Garbage::default(),
            hollow: Vec::new(),
        };
        let plan = Plan::new(number, self.random.u64(..), start);
        // A key is there twice if its stream has gone and another has taken it.
        let mut streams = take(&mut self.dirty);
        streams.sort_unstable();
        streams.dedup();
        self.round = Some((Box::new(round), Stage::Capturing(plan, streams)));
        (self.due, self.is_urgent) = (None, false);
    }

    /// `None` once it is over.
    pub(super) fn advance(
        &mut self,
        round: &mut Round,
        stage: Stage,
        now: Duration,
        shard: &mut Shard,
        news: &mut News,
    ) -> Option<Stage> {
        let outcome = match stage {
            Stage::Capturing(mut plan, mut streams) => {
                self.capture(round, &mut plan, &mut streams, now, shard);
                if !streams.is_empty() {
                    return Some(Stage::Capturing(plan, streams));
                }
                self.complete(round, &mut plan, shard);
                return Some(Stage::Settling(plan, shard.appended));
            }
            Stage::Settling(plan, appended) if shard.resolved >= appended => {
                return Some(self.write(round, plan));
            }
            Stage::Writing(mut job) => match job.poll() {
                None => return Some(Stage::Writing(job)),
                Some((plan, Ok(built))) => {
                    self.install(round, built, shard, news);
                    return Some(self.clean(round, plan, shard));
                }
                Some((_, Err(unwritten))) => match Spoilt::of(&unwritten.error) {
                    None => Err(self.undo(round, unwritten, now, shard)),
                    Some(spoilt) => {
                        self.start_over(round, spoilt, shard, news);
                        return None;
                    }
                },
            },
            Stage::Cleaning(mut job) => {
                let Some((removal, reserve)) = job.poll() else {
                    return Some(Stage::Cleaning(job));
                };
                match self.cleaned(round, removal, reserve, shard) {
                    Ok(()) if round.is_erasing => {
                        shard.journal.scrub(round.start.cut);
                        return Some(Stage::Scrubbing(None));
                    }
                    outcome => outcome,
                }
            }
            Stage::Scrubbing(Some(outcome)) => outcome,
            waiting @ (Stage::Settling(..) | Stage::Scrubbing(None)) => return Some(waiting),
        };
        if round.is_erasing {
            self.owes_erasure = outcome.is_err();
        }
        // The last one is tried again if it was the reserve that it lacked, but not for ever.
        self.is_closed = self.is_closing && outcome.is_err() && self.failures != 1;
        news.erased.extend(round.erasers.iter().map(|key| (*key, outcome.clone())));
        None
    }

    /// Leaves in `streams` those that it has not come to, or that are busy with a long entry.
    fn capture(
        &mut self,
        round: &mut Round,
        plan: &mut Plan,
        streams: &mut Vec<StreamKey>,
        now: Duration,
        shard: &mut Shard,
    ) {
        let most = self.root.tuning().inline_bytes;
        let inline_bytes = (INLINE_TOTAL / (shard.streams.len() as u64 + 1)).clamp(most / 16, most);
        let captured_max = round.captured.len() + SLICE_STREAMS;
        let bytes_max = plan.bytes() + SLICE_BYTES;
        streams.retain(|&key| {
            if round.captured.len() >= captured_max || plan.bytes() >= bytes_max {
                return true;
            }
            let stream = shard.streams.get_mut(key.0 as usize);
            let Some(stream) = stream.filter(|stream| stream.files.is_dirty) else { return false };
            if !stream.queue.is_empty() {
                return true;
            }
            assert!(!stream.state.is_paused(), "an entry that is half applied stays queued");
            stream.files.is_dirty = false;
            if !stream.state.is_described() && stream.log().is_none() {
                return false;
            }
            let mut capture = Capture {
                plan,
                root: &self.root,
                random: &mut self.random,
                is_whole: round.start.scope == Scope::Chain,
                is_erasing: round.is_erasing,
                inline_bytes,
                allowance: &mut round.allowance,
            };
            rare!("a checkpoint is taken in the middle of a snapshot" if stream.is_importing());
            let tidying = capture.stream(stream);
            stream.files.is_in_chain = true;
            let erased = if round.is_erasing { stream.files.erased.len() } else { 0 };
            round.captured.push(Captured { key, asset: stream.files.asset, erased });
            if tidying != Tidying::None && !self.is_closing {
                self.touch(key, stream);
                if tidying == Tidying::Soon && self.obstacle.is_none() {
                    self.come_due_by(now + SOON);
                }
            }
            false
        });
    }

    /// Deletions come last: a stream may have gone while the others were captured.
    fn complete(&mut self, round: &mut Round, plan: &mut Plan, shard: &mut Shard) {
        (round.graves, round.garbage) = (take(&mut self.graves), take(&mut self.garbage));
        round.hollow = take(&mut self.hollow);
        round.hollow.append(&mut plan.emptied);
        round.hollow.iter().for_each(|name| shard.cache.close(name.number));
        round.built = plan.built_names();
        let denied = if round.start.scope == Scope::Chain { &self.denied[..] } else { &[] };
        for asset in round.graves.iter().chain(denied) {
            plan.record(&Record::Deleted(*asset));
        }
    }

    fn write(&self, round: &Round, mut plan: Plan) -> Stage {
        let (disk, root) = (self.disk.clone(), self.root.clone());
        let mut spare: Vec<_> = round.hollow.iter().map(|name| root.block(*name)).collect();
        spare.push(root.reserve(self.journal.writer));
        Stage::Writing(Job::new(async move {
            let written = plan.write(&*disk, &root).await;
            if written.as_ref().is_err_and(|unwritten| files::is_full(&unwritten.error)) {
                _ = files::remove_all(&*disk, spare).await;
            }
            (plan, written)
        }))
    }
}

impl Captured {
    pub fn find<'a>(&self, shard: &'a mut Shard) -> Option<&'a mut Stream> {
        shard.streams.get_mut(self.key.0 as usize).filter(|it| it.files.asset == self.asset)
    }
}
