//! When a leader appends by itself: to place delete markers, and to fire schedules.
//!
//! Both turn on exactly what the stream holds. A marker must not replace a put that is in flight,
//! nor a schedule fire behind its purge. So a chore takes its turn among the requests, and is done
//! once all before it has settled. It never holds them up for a read: it comes again instead.

use std::time::Duration;

use midge_shards::Instant;

use super::Stream;
use super::intake::Request;
use super::stash::Stash;
use super::upkeep::{EXPIRY_INTERVAL, RETRY_INTERVAL, SLEEP_MAX};
use crate::jetstream::context::Context;

/// How many messages a chore sees to in one go.
pub const SLICE: usize = 1024;
/// Each firing lets the pipeline run dry, so schedules fire in bunches.
const FIRING_INTERVAL: Duration = Duration::from_millis(20);

#[derive(Clone, Copy)]
pub enum Chore {
    Markers,
    Schedules,
}

/// How far a chore has come.
pub enum Outcome {
    Done,
    Unfinished,
    AwaitsRead,
    AwaitsRoom,
}

#[derive(Default)]
pub struct Chores([Turn; 2]);

#[derive(Default)]
struct Turn {
    is_queued: bool,
    awaits_read: bool,
    allowed: Instant,
    stash: Stash,
}

impl Chores {
    #[inline]
    pub fn readable(&mut self) {
        for turn in self.0.iter_mut().filter(|turn| turn.awaits_read) {
            (turn.awaits_read, turn.allowed) = (false, Instant::ZERO);
        }
    }

    /// After a failed write.
    pub fn back_off(&mut self, now: Instant) {
        for turn in &mut self.0 {
            (turn.awaits_read, turn.allowed) = (false, now + RETRY_INTERVAL);
        }
    }
}

impl Stream {
    /// Queues those that are due. Returns when to run next.
    pub(super) fn queue_chores(&mut self, cx: &mut Context) -> Instant {
        let (now, time, mut earliest) = (cx.world.now, cx.world.time, Instant::NEVER);
        let expiry = self.rules.marker_ttl.and_then(|_| cx.storage.next_expiry(self.facts.key));
        for (chore, next) in [(Chore::Markers, expiry), (Chore::Schedules, self.next_firing(cx))] {
            let turn = &mut self.chores.0[chore as usize];
            if turn.is_queued {
                continue;
            }
            let Some(next) = next else {
                turn.stash = Stash::default();
                continue;
            };
            let mut due = turn.allowed.max(now + next.since(time).min(SLEEP_MAX));
            if due <= now && turn.stash.collect(self.facts.key, cx.storage) {
                turn.is_queued = true;
                self.waiting.push(Request::Chore(chore), []);
            } else if due <= now {
                due = now + RETRY_INTERVAL;
                (turn.awaits_read, turn.allowed) = (true, due);
            }
            earliest = earliest.min(due);
        }
        earliest
    }

    /// Nothing is in flight.
    pub(super) fn do_chore(&mut self, chore: Chore, cx: &mut Context) {
        let mut stash = std::mem::take(&mut self.chores.0[chore as usize].stash);
        let (outcome, interval) = match chore {
            Chore::Markers => (self.expire_with_markers(&mut stash, cx), EXPIRY_INTERVAL),
            Chore::Schedules => (self.tend_schedules(&mut stash, cx), FIRING_INTERVAL),
        };
        let turn = &mut self.chores.0[chore as usize];
        *turn = Turn::default();
        match outcome {
            Outcome::Done => turn.allowed = cx.world.now + interval,
            Outcome::Unfinished => {}
            Outcome::AwaitsRoom => turn.allowed = cx.world.now + RETRY_INTERVAL,
            Outcome::AwaitsRead => {
                stash.begin_wait();
                turn.stash = stash;
            }
        }
    }

    /// Whether there is a sequence for one more message.
    pub(super) fn has_seq_left(&self, cx: &Context) -> bool {
        self.overlay.last(cx.storage.index(self.facts.key)).0 < super::publish::SEQ_MAX
    }
}
