//! What a shard does once a checkpoint is durable, or has failed.

use std::io;
use std::mem::take;
use std::sync::Arc;
use std::time::Duration;

use super::round::{Round, Stage};
use super::{Chain, Checkpoints, News, Reserve, SOON, Shard};
use crate::blocks::{Built, Spoilt};
use crate::checkpoint::{Plan, Postponed, Scope, ShelfKind, Start, Unwritten};
use crate::jobs::Job;
use crate::{Failure, files, rare};

impl Checkpoints {
    pub(super) fn install(
        &mut self,
        round: &mut Round,
        built: Vec<(ShelfKind, Built)>,
        shard: &mut Shard,
        news: &mut News,
    ) {
        // Both are in the order of capture.
        let mut owners = round.captured.iter().peekable();
        for (kind, mut built) in built {
            let name = built.file.id.name;
            while owners.next_if(|owner| owner.asset != name.asset).is_some() {}
            let owner = owners.peek().expect("a build is of a stream that was captured");
            let Some(stream) = owner.find(shard) else {
                rare!("a stream goes while its block is written");
                self.graves.push(name.asset);
                self.garbage.blocks.push(name);
                continue;
            };
            if kind == ShelfKind::Ids {
                stream.files.ids.install(&built);
                continue;
            }
            stream.files.messages.install(&built);
            if !built.missing.is_empty() {
                news.missing.push((owner.key, take(&mut built.missing)));
            }
            shard.cache.keep(built);
        }
    }

    pub(super) fn clean(&mut self, round: &mut Round, mut plan: Plan, shard: &mut Shard) -> Stage {
        let Start { scope, cut, .. } = round.start;
        if scope == Scope::Chain {
            let chain = Chain { first_bytes: plan.bytes(), ..Chain::default() };
            round.garbage.checkpoints.extend(std::mem::replace(&mut self.chain, chain).numbers);
        }
        self.chain.numbers.push(round.number);
        self.chain.bytes += plan.bytes();
        self.chain.cut = cut;
        shard.journal.release(cut);

        round.garbage.blocks.append(&mut plan.replaced);
        round.garbage.blocks.append(&mut round.hollow);
        shard.cache.forget(&round.garbage.blocks);
        if !round.built.is_empty() {
            self.want_reserve();
        }
        let wants_reserve = self.reserve == Reserve::Wanted && !self.is_closing;
        let reserve = wants_reserve.then(|| self.root.reserve(self.journal.writer));
        let (disk, root) = (self.disk.clone(), self.root.clone());
        let (garbage, claim) = (round.garbage.clone(), round.claim.take());
        Stage::Cleaning(Job::new(async move {
            let mut removal = garbage.remove(&*disk, &root).await;
            if let Some(claim) = claim {
                let base = async {
                    Postponed::settle(&*disk, &root, &claim).await?;
                    plan.scrub_base(&*disk, &root, &claim).await
                };
                removal = removal.and(base.await);
            }
            match reserve {
                Some(path) => {
                    (removal, files::fill(&*disk, path, root.tuning().reserve_bytes).await)
                }
                None => (removal, Ok(())),
            }
        }))
    }

    pub(super) fn cleaned(
        &mut self,
        round: &mut Round,
        removal: io::Result<()>,
        reserve: io::Result<()>,
        shard: &mut Shard,
    ) -> Result<(), Failure> {
        self.failures = 0;
        match reserve {
            Err(error) => _ = self.obstruct(error),
            Ok(()) => {
                if self.reserve == Reserve::Wanted {
                    self.reserve = Reserve::Held;
                }
                if self.obstacle.take().is_some() {
                    tracing::info!("The store can be written again");
                }
            }
        }
        if let Err(error) = removal {
            tracing::warn!("Files that the store no longer needs cannot be removed yet: {error}");
            self.give_back(round);
            return Err(Failure(Arc::new(error)));
        }
        for captured in round.captured.iter().filter(|captured| captured.erased > 0) {
            if let Some(stream) = captured.find(shard) {
                stream.files.erased.drain(..captured.erased);
                stream.files.is_inline_in_base = false;
            }
        }
        Ok(())
    }

    pub(super) fn undo(
        &mut self,
        round: &mut Round,
        how: Unwritten,
        now: Duration,
        shard: &mut Shard,
    ) -> Failure {
        self.withdraw(round, shard);
        rare!("a checkpoint that failed may count" if how.may_count);
        self.chain.is_in_doubt |= how.may_count;
        self.failures += 1;
        self.due = None;
        if files::is_full(&how.error) && self.reserve == Reserve::Held {
            rare!("a checkpoint spends the reserve");
            self.reserve = Reserve::Wanted;
            self.come_due_by(now + SOON);
        }
        self.obstruct(how.error)
    }

    /// A copy has met damage, which is no fault of the disk's room or of the other streams.
    pub(super) fn start_over(
        &mut self,
        round: &mut Round,
        spoilt: &Spoilt,
        shard: &mut Shard,
        news: &mut News,
    ) {
        let owner = round.captured.iter().find(|it| it.asset == spoilt.block.name.asset);
        rare!("a checkpoint meets a damaged block");
        news.spoilt = owner.map(|owner| (owner.key, spoilt.clone()));
        self.withdraw(round, shard);
        self.erasers.append(&mut round.erasers);
        self.hurry();
    }

    /// The streams still have all that they had, and are captured whole the next time.
    fn withdraw(&mut self, round: &mut Round, shard: &mut Shard) {
        for captured in &round.captured {
            if let Some(stream) = captured.find(shard) {
                stream.files.is_unrecorded = true;
                self.touch(captured.key, stream);
            }
        }
        self.give_back(round);
        self.garbage.blocks.append(&mut round.built);
        self.garbage.checkpoints.push(round.number);
    }

    fn give_back(&mut self, round: &mut Round) {
        self.graves.append(&mut round.graves);
        self.hollow.append(&mut round.hollow);
        self.garbage.absorb(take(&mut round.garbage));
    }
}
