//! A leader that makes way, and leaves as few publishes in doubt as it can.
//!
//! It unsubscribes first, so that publishers hear from their own servers that nobody is there, and
//! try again. It goes on leading for what it already has. It could not turn publishes away itself,
//! since one that it has not stored may have reached its successor as well.

use std::mem;
use std::time::Duration;

use midge_raft::ServerId;
use midge_shards::Instant;
use serde_json::json;

use super::Stream;
use crate::jetstream::api::{ApiError, Call};
use crate::jetstream::context::{Context, World};
use crate::jetstream::succession;

/// For what it has taken to be decided, and for the other servers to hear of the withdrawal.
pub const WITHDRAWAL: Duration = Duration::from_millis(20);
const FAILED: ApiError = ApiError::fixed(500, 10041, "no replica took over as leader");

#[derive(Default)]
pub struct Handover {
    /// Since when it has not subscribed to its subjects, although it leads.
    withdrawn: Option<Instant>,
    /// The calls to step down that wait for the withdrawal to take effect.
    asked: Vec<Call>,
    /// Those that wait for another server to lead.
    begun: Vec<Call>,
}

impl Handover {
    pub fn is_withdrawn(&self) -> bool {
        self.withdrawn.is_some()
    }

    /// The replica has a new role, or is going.
    pub fn follow(&mut self, leader: Option<ServerId>, world: &mut World) {
        self.withdrawn = None;
        self.begun.append(&mut self.asked);
        match leader {
            Some(leader) if leader == world.cluster.me().id => self.fail(world),
            Some(_) => self.succeed(world),
            None => {}
        }
    }

    pub fn succeed(&mut self, world: &mut World) {
        self.asked.drain(..).chain(self.begun.drain(..)).for_each(|call| succeed(call, world));
    }

    fn fail(&mut self, world: &mut World) {
        self.begun.drain(..).for_each(|call| call.refuse(world, FAILED));
    }
}

fn succeed(call: Call, world: &mut World) {
    call.answer(world, Ok(json!({ "success": true })));
}

/// Whoever calls any of these calls [`Stream::run`] later in the turn.
impl Stream {
    /// Takes no more publishes, until its role changes.
    pub fn withdraw(&mut self, world: &mut World) {
        if self.facts.is_leading && self.life.is_established() {
            self.handover.withdrawn.get_or_insert(world.now);
            self.listen(world);
        }
    }

    pub fn handover_failed(&mut self, world: &mut World) {
        self.handover.fail(world);
        self.stay(world);
    }

    pub(super) fn step_down(&mut self, call: Call, cx: &mut Context) {
        match succession::successors(&call, self.facts.key, cx) {
            Ok(successors) if successors.is_empty() => succeed(call, &mut cx.world),
            Ok(_) => {
                self.withdraw(&mut cx.world);
                self.handover.asked.push(call);
            }
            Err(error) => call.refuse(&mut cx.world, error),
        }
    }

    /// Hands over, once that is due.
    pub(super) fn make_way(&mut self, cx: &mut Context) {
        let Some(since) = self.handover.withdrawn.filter(|_| !self.handover.asked.is_empty())
        else {
            return;
        };
        if cx.world.now < since + WITHDRAWAL {
            return self.wake_by(since + WITHDRAWAL);
        }
        for call in mem::take(&mut self.handover.asked) {
            match succession::step_down(&call, self.facts.key, cx) {
                Ok(true) => self.handover.begun.push(call),
                Ok(false) => succeed(call, &mut cx.world),
                Err(error) => call.refuse(&mut cx.world, error),
            }
        }
        self.stay(&mut cx.world);
    }

    /// Subscribes again, unless it is still to make way.
    fn stay(&mut self, world: &mut World) {
        let Handover { withdrawn, asked, begun } = &mut self.handover;
        if asked.is_empty() && begun.is_empty() && withdrawn.take().is_some() {
            self.listen(world);
        }
    }
}
