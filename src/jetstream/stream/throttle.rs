//! Keeps publishers to the speed of the disk, and of a quorum.
//!
//! There are three steps. Publishers are held back to a trickle. Should the backlog grow even so,
//! their messages wait instead of being proposed. Only when too many wait are any refused.

use std::collections::BTreeSet;
use std::time::Duration;

use midge_shards::Instant;

use super::{Charter, Stream};
use crate::auth::exchange::Peer;
use crate::jetstream::Host;
use crate::jetstream::context::Context;

const HOLD_BYTES: usize = 4 << 20;
/// High enough that the disk still has work while released publishers get going.
const RELEASE_BYTES: usize = 3 << 20;
const BACKLOG_MAX: usize = 32 << 20;
/// The backlog is the whole shard's, and shrinks without this stream hearing of it.
const CHECK_INTERVAL: Duration = Duration::from_millis(1);
const WARNING_INTERVAL: Duration = Duration::from_secs(1);
/// How many waiting requests are decided in one turn.
pub const SLICE: usize = 4096;

#[derive(Default)]
pub struct Throttle {
    held: BTreeSet<Peer>,
    warning_allowed: Instant,
}

#[derive(Clone, Copy)]
pub struct Load {
    /// The bytes that have been proposed.
    backlog: usize,
    waiting: usize,
    /// What waits is a good part of what may.
    is_crowded: bool,
    is_stalled: bool,
}

impl Load {
    #[inline]
    pub fn calls_for_holding(self) -> bool {
        self.backlog + self.waiting > HOLD_BYTES || self.is_crowded
    }

    #[inline]
    pub fn admits_more(self) -> bool {
        self.backlog < BACKLOG_MAX && !self.is_stalled
    }
}

impl Throttle {
    pub fn hold(&mut self, publisher: Peer, bytes: usize, host: &mut dyn Host) {
        self.held.insert(publisher);
        host.hold(publisher, bytes);
    }

    pub fn release(&mut self, host: &mut dyn Host) {
        while let Some(publisher) = self.held.pop_first() {
            host.release(publisher);
        }
    }

    pub fn warn_of_drops(&mut self, charter: &Charter, now: Instant) {
        if now >= self.warning_allowed {
            self.warning_allowed = now + WARNING_INTERVAL;
            tracing::warn!("Stream '{}' has too much waiting, and refuses more", charter.title());
        }
    }
}

impl Stream {
    #[inline]
    pub(super) fn load(&self, cx: &Context) -> Load {
        // Behind an obstacle nothing drains, and publishers are to hear so.
        let waits_for_disk = self.rules.uses_disk() && cx.storage.obstacle().is_none();
        let disk = if waits_for_disk { cx.storage.backlog() } else { 0 };
        let (limits, waiting) = (cx.world.limits, self.waiting.weight());
        let is_crowded = self.waiting.len() > limits.max_buffered_messages / 4
            || waiting > limits.max_buffered_bytes / 4;
        // Storage does not count what waits for other servers.
        let proposed = if self.facts.post.is_some() { self.overlay.bytes as usize } else { 0 };
        let backlog = disk.max(proposed) + self.pipeline.weight();
        Load { backlog, waiting, is_crowded, is_stalled: self.office.is_stalled }
    }

    /// Releases the publishers if there is room for them. Returns when to look again.
    pub(super) fn ease(&mut self, cx: &mut Context) -> Instant {
        let load = self.load(cx);
        let is_crowded = load.is_crowded || self.reads.are_crowded();
        if load.backlog + load.waiting < RELEASE_BYTES && !is_crowded {
            self.throttle.release(cx.world.host);
        }
        let is_stalled = !self.waiting.is_empty() && self.pipeline.is_empty();
        if is_stalled || !self.throttle.held.is_empty() {
            cx.world.now + CHECK_INTERVAL
        } else {
            Instant::NEVER
        }
    }
}
