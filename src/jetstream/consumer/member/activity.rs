//! When a consumer was last used, and whether it has been idle past its `inactive_threshold`.

use std::time::Duration;

use midge_shards::Instant;
use midge_storage::Time;

use super::{Consumer, Outlet};
use crate::jetstream::consumer::redelivery::due;
use crate::jetstream::consumer::roster::Member;
use crate::jetstream::context::World;

/// Lets a client's next pull arrive, however short the threshold.
const PULL_GRACE: Duration = Duration::from_millis(100);

pub struct Activity {
    active_at: Instant,
    /// A client may still be at work on a message until then.
    spared_until: Instant,
    is_on_reprieve: bool,
    pub last_delivery: Option<Time>,
    pub last_ack: Option<Time>,
}

impl Activity {
    pub fn new(now: Instant) -> Self {
        Self {
            active_at: now,
            spared_until: now,
            is_on_reprieve: false,
            last_delivery: None,
            last_ack: None,
        }
    }

    #[inline]
    pub fn touch(&mut self, now: Instant) {
        (self.active_at, self.spared_until, self.is_on_reprieve) = (now, now, false);
    }
}

impl Consumer {
    /// It has been abandoned, and runs on while its deletion is asked for.
    pub fn reprieve(&mut self, until: Instant) {
        (self.activity.spared_until, self.activity.is_on_reprieve) = (until, true);
    }

    /// False once it has been used again.
    pub fn is_on_reprieve(&self) -> bool {
        self.activity.is_on_reprieve
    }

    /// When to ask [`Consumer::is_abandoned`].
    pub(super) fn idle_deadline(&self) -> Instant {
        let Some(threshold) = self.config().inactive_threshold.positive() else {
            return Instant::NEVER;
        };
        let Activity { active_at, spared_until, .. } = self.activity;
        match &self.outlet {
            Outlet::Push(push) if push.is_bound() => Instant::NEVER,
            Outlet::Push(_) => spared_until.max(active_at + threshold),
            Outlet::Pull(_) => spared_until.max(active_at + threshold + PULL_GRACE),
        }
    }

    pub(super) fn is_abandoned(&mut self, world: &mut World) -> bool {
        if world.now < self.idle_deadline() {
            return false;
        }
        self.check_interest(world);
        if let Outlet::Pull(pulls) = &mut self.outlet {
            pulls.prune(self.sender, world);
            let config = self.state.config();
            if pulls.len() > 0 || !self.lobby.is_empty() {
                self.activity.touch(world.now);
            } else if let Some(due) = self.state.pending().iter().map(|it| due(it, config)).max() {
                let end = due.after(config.inactive_threshold.positive().unwrap_or_default());
                self.activity.spared_until = self.clock.instant(end, world.now);
            }
        }
        world.now >= self.idle_deadline()
    }
}
