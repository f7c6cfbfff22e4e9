//! A stream in a cluster: what it takes up as its group's leader, and drops as anything else.
//!
//! A follower decides nothing. It applies what the leader has decided, runs its consumers, and takes
//! a share of the direct gets while it keeps up.

use std::mem;
use std::time::Duration;

use midge_storage::rare;

use super::error::StreamError;
use super::intake::Request;
use super::life::Phase;
use super::warrant::Warrant;
use super::{Charter, Stream};
use crate::jetstream::context::{Context, World};
use crate::jetstream::groups::Seat;

/// Not every entry that a follower applies gives it a turn.
const LOG_CHECK_INTERVAL: Duration = Duration::from_millis(1);

#[derive(Default)]
pub struct Office {
    /// The group takes no more for now, so publishes wait.
    pub is_stalled: bool,
    /// A follower that takes direct gets.
    pub is_current: bool,
}

/// Whoever calls any of these calls [`Stream::run`] later in the turn.
impl Stream {
    /// Follows its group's role.
    pub fn change_role(&mut self, cx: &mut Context) {
        let key = self.facts.key;
        if self.facts.is_leading {
            self.leave_office(&mut cx.world);
        }
        let leader = cx.groups.leader(key);
        self.handover.follow(leader, &mut cx.world);
        self.reads.stop_waiting();
        self.unacknowledged = Default::default();
        if !self.life.is_established() {
            return;
        }
        self.redescribe(cx);
        self.facts.is_leading = cx.groups.is_leading(key);
        self.facts.post.iter_mut().for_each(|post| post.leader = leader);
        self.office.is_stalled = !cx.groups.admits(key);
        self.office.is_current = cx.groups.is_current(key);
        self.listen(&mut cx.world);
        self.consumers.role_changed(&self.facts, cx);
    }

    pub fn reseat(&mut self, seat: &Seat, cx: &mut Context) {
        let Some(post) = &mut self.facts.post else { return };
        if post.seat.replace(seat.clone()).as_ref() != Some(seat) && self.life.is_established() {
            self.consumers.seat_changed(&self.facts, cx);
        }
    }

    /// Takes up a description that another leader has proposed.
    pub fn redescribe(&mut self, cx: &mut Context) {
        if !self.life.is_steady() || self.has_ended() || cx.groups.is_importing(self.facts.key) {
            return;
        }
        match Charter::read(cx.storage.description(self.facts.key)) {
            Ok(charter) if charter != self.facts.charter => self.amend(charter, cx),
            Ok(_) => {}
            Err(why) => {
                let title = self.facts.charter.title();
                tracing::error!("Stream '{title}' keeps its configuration: {why}");
            }
        }
    }

    /// Storage has replaced its state, as with a snapshot from its leader.
    pub fn replaced(&mut self, cx: &mut Context) {
        if self.life.is_established() {
            rare!("a running stream is replaced by a snapshot");
            self.redescribe(cx);
            self.consumers.replaced(&self.facts, cx);
        }
    }

    /// Ends it at once, as its replica is going. Storage may have let go of it already.
    pub fn dismiss(&mut self, is_deleted: bool, world: &mut World) {
        if self.has_ended() {
            return;
        }
        let was_leading = self.facts.is_leading;
        if is_deleted {
            self.refuse_waiting(&StreamError::NotFound, world);
            self.refuse_removals(world);
        }
        self.leave_office(world);
        self.life.phase = Phase::Draining;
        self.end(is_deleted, world);
        if is_deleted && was_leading {
            self.leave_origins(None, world);
            self.announce("DELETED", "delete", world);
        }
    }

    /// A publish may be committed yet, or have reached the next leader too, so it gets neither ack
    /// nor refusal. The calls that were not begun are routed again.
    fn leave_office(&mut self, world: &mut World) {
        self.facts.is_leading = false;
        self.end_backups("the stream's leader has changed", world);
        self.listings.drain(..).for_each(|listing| listing.call.retry(world));
        self.calls.drain(..).for_each(|deferred| deferred.call.retry(world));
        let mut waiting = mem::take(&mut self.waiting);
        while let Some((request, _)) = waiting.pop() {
            if let Request::Call(call, _) = request {
                call.retry(world);
            }
        }
        rare!("a leader falls with writes in doubt" if !self.pipeline.is_empty());
        self.pipeline = Default::default();
        self.overlay = Default::default();
        self.warrant = Warrant::new(true);
        self.holds_verdicts = false;
        self.batches.abandon();
        (self.counters, self.schedules, self.chores) = Default::default();
        self.stop_sourcing(world);
        self.upkeep.abandon();
        self.throttle.release(world.host);
        if self.life.abandon() {
            self.end(false, world);
        }
    }

    /// Makes a follower's next direct get wait for the entries that it has so far. It mostly has a
    /// write before the writer has its ack, so that the writer finds it here.
    pub(super) fn await_log(&mut self, cx: &Context) {
        let key = self.facts.key;
        if cx.groups.has_unapplied(key) || !cx.storage.is_applied(key) {
            self.unacknowledged.arrived = cx.groups.status(key).map_or(0, |status| status.last);
        } else {
            self.unacknowledged.ended = self.unacknowledged.arrived;
        }
    }

    /// Sees how the group stands, once in each run.
    pub(super) fn consult_group(&mut self, cx: &mut Context) {
        let key = self.facts.key;
        if self.facts.is_leading {
            self.office.is_stalled = !cx.groups.admits(key);
            self.confirm(cx);
            return;
        }
        if self.unacknowledged.any() {
            if cx.storage.is_applied(key) {
                let applied = cx.groups.applied(key);
                let is_idle = !cx.groups.has_unapplied(key);
                let arrived = self.unacknowledged.arrived;
                self.unacknowledged.ended = if is_idle { arrived } else { applied.min(arrived) };
            }
            self.wake_by(cx.world.now + LOG_CHECK_INTERVAL);
        }
        if cx.groups.is_importing(key) {
            self.reads.end(&StreamError::Offline, &self.facts, &mut cx.world);
        }
        if self.office.is_current != cx.groups.is_current(key) {
            self.office.is_current ^= true;
            self.listen(&mut cx.world);
        }
    }

    /// Sends the verdicts whose barriers have passed. Returns whether any barrier has.
    pub(super) fn confirm(&mut self, cx: &mut Context) -> bool {
        let has_passed = self.warrant.renew(self.facts.key, cx.groups);
        if has_passed {
            self.send_answers(None, &mut cx.world);
        }
        has_passed
    }
}
