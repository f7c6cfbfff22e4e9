//! The removals that a stream proposes by itself: what is too old, and what consumers are done with.

use std::borrow::Cow;
use std::ops::RangeInclusive;
use std::time::Duration;

use midge_shards::Instant;
use midge_storage::{Change, StreamSeq};

use super::Stream;
use super::pipeline::Step;
use crate::jetstream::context::Context;

/// Each expiry is a commit, so messages go in bunches.
pub const EXPIRY_INTERVAL: Duration = Duration::from_millis(50);
/// Forgetting ids only frees memory: an old one is no duplicate either way.
const FORGETTING_INTERVAL: Duration = Duration::from_secs(1);
pub const RETRY_INTERVAL: Duration = Duration::from_millis(500);
/// Ages go by the wall clock, which may be set while we sleep.
pub const SLEEP_MAX: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Upkeep {
    pub spent: Vec<RangeInclusive<StreamSeq>>,
    is_expiring: bool,
    expiry_allowed: Instant,
    /// How many runs of lost messages, and their bytes, the log has told of.
    loss_logged: (usize, u64),
}

impl Upkeep {
    /// What it has proposed will not be heard of.
    pub fn abandon(&mut self) {
        *self = Self { loss_logged: self.loss_logged, ..Self::default() };
    }

    pub fn expiry_settled(&mut self, has_failed: bool, now: Instant) {
        self.is_expiring = false;
        if has_failed {
            self.expiry_allowed = now + RETRY_INTERVAL;
        }
    }
}

impl Stream {
    /// Returns when it is next due.
    pub(super) fn expire(&mut self, cx: &mut Context) -> Instant {
        let (now, time) = (cx.world.now, cx.world.time);
        // With markers it is a chore, and an update in flight may be what brings them.
        let is_ours = self.rules.marker_ttl.is_none() && self.life.is_steady();
        let next = cx.storage.next_expiry(self.facts.key);
        let next = next.filter(|_| is_ours && !self.upkeep.is_expiring);
        let Some(next) = next else { return Instant::NEVER };
        let due = self.upkeep.expiry_allowed.max(now + next.since(time).min(SLEEP_MAX));
        if due > now {
            return due;
        }
        let removes = self.rules.limits.max_age.is_some() || self.config().allow_msg_ttl;
        self.upkeep.is_expiring = true;
        self.upkeep.expiry_allowed =
            now + if removes { EXPIRY_INTERVAL } else { FORGETTING_INTERVAL };
        self.propose(&Change::Expire(time), Step::Expire { removes }, cx);
        Instant::NEVER
    }

    /// The storage has logged which file is damaged, but knows no names.
    pub(super) fn log_loss(&mut self, cx: &Context) {
        let lost = cx.storage.lost(self.facts.key);
        let loss = (lost.seqs.len(), lost.bytes);
        if std::mem::replace(&mut self.upkeep.loss_logged, loss) != loss {
            let count: u64 = lost.seqs.iter().map(|run| run.end().0 - run.start().0 + 1).sum();
            let title = self.facts.charter.title();
            tracing::error!("Stream '{title}' has lost {count} messages to damage");
        }
    }

    pub(super) fn remove_spent(&mut self, cx: &mut Context) {
        if !self.upkeep.spent.is_empty() {
            let mut spent = std::mem::take(&mut self.upkeep.spent);
            self.propose(&Change::Remove(Cow::Borrowed(&spent)), Step::RemoveSpent, cx);
            spent.clear();
            self.upkeep.spent = spent;
        }
    }
}
