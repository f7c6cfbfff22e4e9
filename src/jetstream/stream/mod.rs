//! One stream: it decides what to propose, and answers for what is committed.
//!
//! A request comes in through [`intake`], and is decided against the index and an overlay of the
//! entries in flight. Its answer waits in the [`pipeline`] until those are committed, so nobody
//! hears of anything that a crash could undo. In a cluster all that is the leader's [`office`].

mod annexes;
mod backup;
mod batch;
mod calls;
mod charter;
mod chores;
mod error;
mod handover;
mod info;
mod intake;
mod life;
mod markers;
mod office;
mod pipeline;
mod publish;
mod queue;
mod quota;
mod read;
mod removal;
mod rules;
mod schedules;
mod sourcing;
mod stamp;
mod stash;
#[cfg(test)]
mod tests;
mod throttle;
mod upkeep;
mod warrant;

use std::collections::VecDeque;

use midge_shards::Instant;
use midge_storage::{AnnexKey, Failure, Removal, Stored, StreamSeq};

use super::config::StreamConfig;
use super::consumer::Consumers;
use super::context::{Context, World};
use super::meter::Meters;
use super::{Inlet, Signal};
use crate::auth::exchange::Peer;
use crate::protocol::Message;
pub use annexes::OwnAnnex;
pub use calls::vet;
pub use charter::{Charter, Facts, Post};
pub use handover::WITHDRAWAL;
pub use info::{StreamInfo, StreamState};
use life::Phase;
pub use publish::Verdict;
pub use publish::{Directives, SEQ_MAX};
use queue::Queue;
pub use quota::Quota;
pub use rules::durability;
pub use sourcing::SourceInfo;

/// The stream's own parts of its inlets.
pub(super) mod part {
    pub const PUBLISH: u32 = 0;
    pub const DIRECT: u32 = 1;
    pub const BACKUP: u32 = 8;
    pub const VERDICT: u32 = 15;
}

/// Scratch room beyond this is given back after each turn.
const KEPT_ROOM_MAX: usize = 16 * 1024;

pub struct Stream {
    pub facts: Facts,
    pub consumers: Consumers,
    life: life::Life,
    office: office::Office,
    handover: handover::Handover,
    warrant: warrant::Warrant,
    /// The pipeline begins with a verdict that waits for its barrier.
    holds_verdicts: bool,
    rules: rules::Rules,
    acks: publish::Acks,
    /// What has not been decided yet.
    waiting: Queue<intake::Request>,
    /// What has been decided and is not settled yet.
    pipeline: Queue<pipeline::Step>,
    overlay: publish::Overlay,
    batches: batch::Batches,
    counters: publish::Counters,
    schedules: schedules::Schedules,
    chores: chores::Chores,
    unacknowledged: pipeline::Unacknowledged,
    calls: VecDeque<calls::Deferred>,
    listings: VecDeque<info::Listing>,
    reads: read::Reads,
    backups: backup::Backups,
    /// While it leads, if it has a mirror or sources.
    sourcing: Option<Box<sourcing::Sourcing>>,
    quota: quota::Quota,
    throttle: throttle::Throttle,
    upkeep: upkeep::Upkeep,
    /// nats-server shows a first sequence of 0 until a stream has had a message or a purge.
    was_emptied: bool,
    room: Room,
    deadline: Instant,
    awaits_room: bool,
    consumers_go_first: bool,
}

/// Where a message is rewritten.
#[derive(Default)]
struct Room {
    subject: Vec<u8>,
    body: Vec<u8>,
}

/// Whoever calls any of these calls [`Stream::run`] later in the turn.
impl Stream {
    fn new(facts: Facts, meters: Meters, world: &World) -> Self {
        Self {
            consumers: Consumers::default(),
            life: Default::default(),
            office: Default::default(),
            handover: Default::default(),
            warrant: warrant::Warrant::new(facts.post.is_some()),
            holds_verdicts: false,
            rules: rules::Rules::new(&facts.charter.config),
            acks: publish::Acks::new(&facts.charter.config.name, world.domain),
            waiting: Queue::default(),
            pipeline: Queue::default(),
            overlay: Default::default(),
            batches: batch::Batches::new(meters.totals.clone()),
            counters: Default::default(),
            schedules: Default::default(),
            chores: Default::default(),
            unacknowledged: Default::default(),
            calls: VecDeque::new(),
            listings: VecDeque::new(),
            reads: Default::default(),
            backups: Default::default(),
            sourcing: None,
            quota: quota::Quota::new(meters),
            throttle: Default::default(),
            upkeep: Default::default(),
            was_emptied: false,
            room: Room::default(),
            deadline: Instant::ZERO,
            awaits_room: false,
            consumers_go_first: false,
            facts,
        }
    }

    fn config(&self) -> &StreamConfig {
        &self.facts.charter.config
    }

    #[inline]
    pub fn handle_message(&mut self, part: u32, from: Peer, message: &Message, cx: &mut Context) {
        if !(self.takes_input() || part == part::PUBLISH && self.life.is_being_created()) {
            return;
        }
        match part {
            part::PUBLISH => self.take_publish(from, message, cx),
            Inlet::ORIGINS.. => {
                if let Some(sourcing) = &mut self.sourcing {
                    sourcing.handle_message(part, message, &self.facts, &mut cx.world);
                }
            }
            Inlet::CONSUMERS.. => self.consumers.handle_message(part, message, &self.facts, cx),
            part::BACKUP => self.backups.take_ack(message.subject, cx.world.now),
            part::VERDICT => self.give_verdict(from.socket.generation, message, cx),
            _ => self.take_direct_get(from, message, cx),
        }
    }

    pub fn handle_signal(&mut self, part: u32, signal: Signal, cx: &mut Context) {
        if part == part::BACKUP {
            self.backups.handle_signal(signal, cx.world.now);
        } else if part < Inlet::CONSUMERS {
            self.reads.handle_signal(signal, cx.world.now);
        } else if part >= Inlet::ORIGINS {
            if let Some(sourcing) = &mut self.sourcing {
                sourcing.interest_changed(part, &self.facts, &mut cx.world);
            }
        } else if self.takes_input() {
            self.consumers.handle_signal(part, signal, cx);
        }
    }

    #[inline]
    pub fn takes_input(&self) -> bool {
        self.life.phase == Phase::Open && self.life.is_in_storage()
    }

    #[inline]
    pub fn stored(&mut self, message: &Stored, previous: StreamSeq, world: &mut World) {
        self.consumers.stored(message);
        self.release_verdicts(world);
        if self.rules.republish.is_some() && self.facts.is_leading {
            self.republish(message, previous, world);
        }
    }

    #[inline]
    pub fn removed(&mut self, removal: Removal) {
        self.consumers.removed(removal);
        self.schedules.removed(removal);
    }

    pub fn annex_settled(
        &mut self,
        annex: AnnexKey,
        outcome: Result<(), Failure>,
        world: &mut World,
    ) {
        if self.schedules.owns(annex) {
            return self.schedules_settled(outcome.is_ok(), world.now);
        }
        if let Some(sourcing) = self.sourcing.as_mut().filter(|it| it.owns(annex)) {
            return sourcing.settle(outcome.is_ok(), world.now);
        }
        self.consumers.annex_settled(annex, outcome, &self.facts, world);
    }

    pub fn readable(&mut self) {
        self.consumers.readable();
        self.chores.readable();
    }

    /// Does what is due, after storage has been polled and before it is told to submit.
    pub fn run(&mut self, cx: &mut Context) {
        (self.deadline, self.awaits_room) = (Instant::NEVER, false);
        self.conclude(cx);
        if !self.life.is_established() {
            return;
        }
        let has_group = self.facts.post.is_some();
        if has_group {
            self.consult_group(cx);
        }
        if self.is_amid_batch(cx) {
            if !self.facts.is_leading {
                self.deadline = Instant::ZERO;
            }
            return self.end_turn(cx);
        }
        self.serve_due_calls(cx);
        let was_idle = self.pipeline.is_empty();
        let taken = self.take_waiting(cx);
        if self.life.is_established() {
            // A request may be waiting for all in flight to settle, which it never would if
            // removals kept coming. So they take turns.
            let may_remove = self.waiting.is_empty() || was_idle || taken > 0;
            if self.config().has_origins() {
                self.run_sourcing(may_remove, cx);
            }
            // Whoever goes first may use up all the room.
            self.consumers_go_first ^= cx.world.host.has_room();
            if self.life.phase != Phase::Open {
                self.run_readers(cx);
                self.wind_down(cx);
            } else if self.consumers_go_first {
                self.run_consumers(may_remove, cx);
                self.run_readers(cx);
            } else {
                self.run_readers(cx);
                self.run_consumers(may_remove, cx);
            }
        }
        if has_group && self.facts.is_leading && !self.has_ended() {
            self.make_way(cx);
            if self.confirm(cx) {
                self.deadline = Instant::ZERO;
            }
        }
        if taken == throttle::SLICE || self.has_due_call() {
            self.deadline = Instant::ZERO;
        }
        if !self.has_ended() {
            self.end_turn(cx);
        }
    }

    fn run_readers(&mut self, cx: &mut Context) {
        self.log_loss(cx);
        self.advance_listing(cx);
        let due = self.reads.run(&self.unacknowledged, &self.facts, cx);
        self.wake_by(due);
        self.awaits_room |= self.reads.await_room() || !self.listings.is_empty();
        if !self.backups.is_empty() {
            self.run_backups(cx);
        }
    }

    fn run_consumers(&mut self, may_remove: bool, cx: &mut Context) {
        self.consumers.run(&mut self.upkeep.spent, self.unacknowledged.any(), &self.facts, cx);
        if !self.facts.is_leading {
            self.upkeep.spent.clear();
        }
        let may_remove = may_remove && self.facts.is_leading;
        if may_remove {
            self.remove_spent(cx);
        }
        if may_remove && self.life.phase == Phase::Open {
            let due = self.expire(cx);
            self.wake_by(due);
        }
        if self.rules.revises && self.facts.is_leading && self.life.phase == Phase::Open {
            let due = self.queue_chores(cx);
            self.wake_by(due);
        }
        // Otherwise they wait for what is in flight, whose end brings the next turn. In a cluster
        // they have logs of their own, and removals follow what those have committed.
        let may_write = self.upkeep.spent.is_empty() || self.facts.post.is_some();
        if may_write {
            self.consumers.write(cx);
        }
        self.wake_by(self.consumers.deadline(may_write));
        self.awaits_room |= self.consumers.await_room();
    }

    /// The consumers run just once more, as what they deliver would give them more to write.
    fn wind_down(&mut self, cx: &mut Context) {
        let is_idle = self.waiting.is_empty() && self.pipeline.is_empty() && self.calls.is_empty();
        if is_idle && self.life.phase == Phase::Suspending {
            self.life.phase = Phase::Draining;
            self.run_consumers(true, cx);
            (self.deadline, self.awaits_room) = (Instant::NEVER, false);
        }
        let is_settled = self.pipeline.is_empty()
            && self.consumers.are_settled()
            && self.schedules.are_settled()
            && self.sourcing.as_ref().is_none_or(|sourcing| sourcing.is_settled());
        if is_settled && self.life.phase == Phase::Draining {
            self.end(false, &mut cx.world);
        }
    }

    fn end_turn(&mut self, cx: &mut Context) {
        let due = self.ease(cx).min(self.expire_batches(&mut cx.world));
        self.wake_by(due);
        self.quota.report(cx.storage.index(self.facts.key).bytes() + self.overlay.bytes);
        self.waiting.tidy();
        self.pipeline.tidy();
        self.overlay.tidy();
        self.tidy_counters(cx);
        self.reads.tidy();
        self.room.body.clear();
        self.room.body.shrink_to(KEPT_ROOM_MAX);
    }

    fn wake_by(&mut self, due: Instant) {
        self.deadline = self.deadline.min(due);
    }

    /// When it must run next, if nothing comes. It is asked after each run.
    pub fn deadline(&self) -> Instant {
        self.deadline
    }

    /// It has more to deliver, and is to run as soon as the host has room.
    pub fn awaits_room(&self) -> bool {
        self.awaits_room
    }
}
