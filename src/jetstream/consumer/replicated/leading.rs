//! A replica that leads its consumer: from its election, through the crew, to its deposal.

use std::time::Duration;

use midge_shards::Instant;
use midge_storage::log::Health;
use midge_storage::{StreamKey, rare};

use super::letter::{Acked, Letter};
use super::replica::{Duty, Replica, committed_state};
use super::{POLL_INTERVAL, Replicated};
use crate::jetstream::config::Retention;
use crate::jetstream::consumer::journal::Journal;
use crate::jetstream::consumer::key::Key;
use crate::jetstream::consumer::member::Consumer;
use crate::jetstream::consumer::roster::Member;
use crate::jetstream::consumer::send::Sender;
use crate::jetstream::consumer::state::State;
use crate::jetstream::context::{Context, World};
use crate::jetstream::groups::{Barrier, GroupId};
use crate::jetstream::stream::Facts;

/// How long a leader waits for its replica of the stream, before it makes way for another.
const CATCH_UP_PATIENCE: Duration = Duration::from_secs(1);
/// Before a letter to the stream's leader is taken for lost.
const RESEND_AFTER: Duration = Duration::from_millis(250);
/// An abandoned consumer runs on for so long, and then asks again to be deleted.
const REPRIEVE: Duration = Duration::from_secs(1);

pub struct Elect {
    /// Writes from before an interruption, which the state that it starts from must have.
    pub unsettled: u64,
    since: Instant,
    makes_way_at: Instant,
    /// On the stream's group.
    barrier: Option<Barrier>,
}

pub struct Lead {
    pub member: Key,
    /// Where its log was when it started. Answers about less than that are to a predecessor.
    first_index: u64,
    /// When it may next ask for acknowledged messages to be removed.
    asks_at: Instant,
}

impl Elect {
    pub fn new(unsettled: u64, now: Instant) -> Self {
        Self { unsettled, since: now, makes_way_at: now + CATCH_UP_PATIENCE, barrier: None }
    }

    /// Whether the stream has here all that an earlier leader has delivered, or never will have.
    fn has_messages(&mut self, state: &State, stream: &Facts, cx: &mut Context) -> bool {
        let start = state.placed_after();
        if state.delivered().stream <= cx.storage.index(stream.key).last_seq().max(start) {
            return true;
        }
        self.barrier = self.barrier.or_else(|| cx.groups.barrier(stream.key));
        self.barrier.is_some_and(|barrier| cx.groups.has_passed(stream.key, barrier))
            && cx.storage.is_applied(stream.key)
    }

    /// Returns when to try again.
    fn wait(&mut self, key: StreamKey, stream: &Facts, cx: &mut Context) -> Instant {
        let now = cx.world.now;
        if self.makes_way_at <= now {
            (self.makes_way_at, self.barrier) = (now + CATCH_UP_PATIENCE, None);
            rare!("a consumer's leader makes way for want of messages");
            let fittest = cx.groups.leader(stream.key);
            // It goes on waiting if there is nobody else.
            _ = cx.groups.hand_over(key, fittest).or_else(|_| cx.groups.hand_over(key, None));
        }
        now + (now - self.since).clamp(POLL_INTERVAL, RESEND_AFTER)
    }
}

impl Replicated {
    /// Starts an elect from its committed state, if it can. Returns when it is next due.
    pub(super) fn take_office(
        &mut self,
        group: GroupId,
        stream: &Facts,
        cx: &mut Context,
    ) -> Instant {
        let (Some(Replica { key, duty, waiting, .. }), Some(enrolment)) =
            (self.replicas.get_mut(&group), self.enrolments.get(group))
        else {
            return Instant::NEVER;
        };
        let (key, Duty::Elect(elect)) = (*key, &mut *duty) else { return Instant::NEVER };
        // It would take what damage has cost this replica for removed, and never deliver that.
        let is_damaged = cx.storage.health(stream.key) == Some(Health::Broken);
        rare!("a consumer's leader has a damaged replica of its stream" if is_damaged);
        if elect.unsettled > 0 || is_damaged || cx.groups.is_importing(stream.key) {
            return elect.wait(key, stream, cx);
        }
        let mut state = committed_state(key, enrolment, stream, cx);
        if state.terms.revision > enrolment.revision() || !elect.has_messages(&state, stream, cx) {
            return elect.wait(key, stream, cx);
        }

        let index = cx.storage.index(stream.key);
        let has_changed = state.reconcile(index.last_seq(), |seq| index.contains(seq));
        let annex = cx.storage.annexes(key).pop();
        let annex = annex.unwrap_or_else(|| cx.storage.create_annex(key, true));
        let mut journal = Journal::lead(annex, group);
        journal.set_gated(removes_on_ack(stream), Sender(stream.account), &mut cx.world);
        let member =
            self.crew.roster.insert(|key| Consumer::start(key, state, journal, stream, cx));
        let consumer = self.crew.wake(member);
        if has_changed {
            rare!("a consumer's new leader finds messages gone");
            consumer.journal.record_state();
        }
        let first_index = cx.groups.applied(key);
        *duty = Duty::Leading(Lead { member, first_index, asks_at: Instant::ZERO });
        waiting.dismiss(Sender(stream.account), &mut cx.world);
        self.revise(group, stream, &mut cx.world);
        Instant::NEVER
    }

    /// Gives a running consumer the terms of its enrolment.
    pub(super) fn revise(&mut self, group: GroupId, stream: &Facts, world: &mut World) {
        if let Some(member) = self.member(group)
            && let Some(enrolment) = self.enrolments.get(group)
            && enrolment.revision() > self.crew.roster[member].terms().revision
        {
            let consumer = self.crew.wake(member);
            let old_filters = consumer.config().filters().to_vec();
            consumer.revise(&enrolment.origin.terms, stream, world);
            self.crew.roster.refile(member, &old_filters);
        }
    }

    /// Drops a leader with all that it has under way, whose fate is unknown.
    pub(super) fn depose(
        &mut self,
        group: GroupId,
        is_deleted: bool,
        stream: &Facts,
        cx: &mut Context,
    ) {
        if !is_deleted {
            self.tell_of_pulls(group, true, stream, &mut cx.world);
        }
        let Some(replica) = self.replicas.get_mut(&group) else { return };
        if let Duty::Leading(lead) = std::mem::replace(&mut replica.duty, Duty::Following) {
            self.crew.remove(lead.member).stop(is_deleted, &mut cx.world);
            self.errands.start_over(group);
        }
    }

    /// The stream changes under a snapshot without a word of each message, so those that read it
    /// start again afterwards.
    pub(super) fn interrupt_leaders(&mut self, stream: &Facts, cx: &mut Context) {
        let members: Vec<_> = self.crew.roster.by_name().collect();
        for member in members {
            let Some(group) = self.group_of(member) else { continue };
            let consumer = &mut self.crew.roster[member];
            if consumer.journal.is_behind() && consumer.may_write(cx) {
                consumer.write(cx);
            }
            rare!("a snapshot interrupts a consumer's leader");
            let elect = Elect::new(consumer.journal.unsettled(), cx.world.now);
            self.depose(group, false, stream, cx);
            self.replicas.entry(group).and_modify(|replica| replica.duty = Duty::Elect(elect));
            self.due.insert(group);
        }
    }

    /// Sees to what has come of the crew's turn.
    pub(super) fn review_leaders(&mut self, stream: &Facts, cx: &mut Context) {
        while let Some(member) = self.crew.agenda.ended.pop() {
            if let Some(group) = self.group_of(member) {
                self.crew.wake(member).reprieve(cx.world.now + REPRIEVE);
                self.errands.abandon(group, cx.world.now);
            }
        }
        while let Some(member) = self.crew.agenda.visited.pop() {
            if let Some(group) = self.group_of(member) {
                let due = self.report(group, stream, cx);
                self.ring_by(group, due);
            }
        }
    }

    /// Sends the letters that a leader owes. Returns when more may be due.
    pub(super) fn report(&mut self, group: GroupId, stream: &Facts, cx: &mut Context) -> Instant {
        let world = &mut cx.world;
        let due = self.tell_of_pulls(group, false, stream, world);
        let Some(Replica { key, duty: Duty::Leading(lead), .. }) = self.replicas.get_mut(&group)
        else {
            return due;
        };
        let journal = &mut self.crew.roster[lead.member].journal;
        journal.set_gated(removes_on_ack(stream), Sender(stream.account), world);
        let Some(ticket) = journal.at_gate() else { return due };
        if lead.asks_at <= world.now {
            lead.asks_at = world.now + RESEND_AFTER;
            let (server, index) = (world.cluster.me().id, cx.groups.applied(*key));
            Letter::Acked(Acked { group, server, index, ticket }).post_to_leader(stream, world);
        }
        due.min(lead.asks_at)
    }

    /// The messages that these acks have freed are gone for good.
    pub(super) fn confirm_acks(&mut self, acked: Acked, stream: &Facts, world: &mut World) {
        if let Some(Replica { duty: Duty::Leading(lead), .. }) = self.replicas.get_mut(&acked.group)
            && acked.index >= lead.first_index
        {
            lead.asks_at = Instant::ZERO;
            let journal = &mut self.crew.wake(lead.member).journal;
            journal.open_gate(acked.ticket, Sender(stream.account), world);
        }
    }

    fn group_of(&mut self, member: Key) -> Option<GroupId> {
        self.crew.roster.get_mut(member)?.journal.group()
    }
}

fn removes_on_ack(stream: &Facts) -> bool {
    stream.charter.config.retention != Retention::Limits
}
