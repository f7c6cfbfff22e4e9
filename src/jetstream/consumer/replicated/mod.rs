//! A stream's consumers in a cluster, as one replica of the stream has them.
//!
//! Which consumers exist is in the stream's own log, as [enrolments](enrolment), and so in order with
//! its messages. The stream's leader decides that, in its [`registrar`]. Each consumer's state has a
//! group of its own, of which this server may hold a [`replica`]. Those that lead here run in the
//! crew, and read this replica of the stream. The others only apply, which storage does for them.

mod census;
mod enrolment;
mod enrolments;
mod errands;
mod leading;
mod letter;
mod registrar;
mod replica;
mod waiting;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::RangeInclusive;
use std::time::Duration;

use midge_shards::{Instant, Timers};
use midge_storage::{AnnexKey, Stored, StreamSeq};

use super::ConsumerInfo;
use super::crew::Crew;
use crate::jetstream::api::{ApiError, Call};
use crate::jetstream::config::StreamConfig;
use crate::jetstream::context::{Context, World};
use crate::jetstream::groups::GroupId;
use crate::jetstream::stream::Facts;
use enrolments::Enrolments;
use errands::Errands;
pub use letter::Letter;
use registrar::Registrar;
use replica::Replica;

/// How often to look for progress in a log, of which not every entry brings a turn.
const POLL_INTERVAL: Duration = Duration::from_millis(5);
/// Replicas that one turn sees to. Starting one takes tens of microseconds.
const REPLICAS_PER_TURN: usize = 64;
/// Beyond these, a consumer learns of a purge only by not finding its messages.
const PURGES_MAX: usize = 64;

#[derive(Default)]
pub struct Replicated {
    pub crew: Crew,
    enrolments: Enrolments,
    /// While this replica leads the stream.
    registrar: Option<Box<Registrar>>,
    replicas: BTreeMap<GroupId, Replica>,
    /// Something may have changed for these, which need not have a replica here.
    due: BTreeSet<GroupId>,
    timers: Timers<GroupId>,
    errands: Errands,
    censuses: BTreeMap<u64, census::Census>,
    /// The patterns of purges, each with where it is in the stream's log.
    purges: VecDeque<(u64, Vec<u8>)>,
    /// For all that has no timer of its own.
    poll_at: Instant,
}

impl Replicated {
    /// `group` is the stream's.
    pub fn resume(group: GroupId, stream: &Facts, cx: &mut Context) -> Self {
        let mut this = Self::default();
        for key in cx.groups.consumers_of(group) {
            this.due.extend(cx.groups.label(key).map(|label| label.group));
        }
        this.replaced(stream, cx);
        this.role_changed(stream, cx);
        this
    }

    pub fn end(self, stream: &Facts, is_deleted: bool, world: &mut World) {
        for consumer in self.crew.roster.into_members() {
            consumer.stop(is_deleted, world);
        }
        self.errands.end(is_deleted, world);
        if let Some(registrar) = self.registrar.filter(|_| is_deleted) {
            registrar.end_with_stream(stream, world);
        }
    }

    pub fn count(&self) -> usize {
        self.enrolments.listed_len()
    }

    pub fn infos(
        &mut self,
        from: u64,
        most: usize,
        stream: &Facts,
        cx: &mut Context,
    ) -> (Vec<ConsumerInfo>, Option<u64>) {
        let mut replicas = self.replicas.range(GroupId(from)..);
        let infos = replicas.by_ref().take(most).filter_map(|(&group, replica)| {
            let (enrolment, key) = (self.enrolments.get(group)?, cx.groups.key(group)?);
            Some(match replica.member() {
                Some(member) => self.crew.wake(member).info(stream, cx),
                None => {
                    let state = replica::committed_state(key, enrolment, stream, cx);
                    ConsumerInfo::of_follower(&state, key, stream, cx)
                }
            })
        });
        (infos.collect(), replicas.next().map(|(group, _)| group.0))
    }

    pub fn check_stream_update(
        &self,
        old: &StreamConfig,
        next: &StreamConfig,
    ) -> Result<(), ApiError> {
        self.registrar.as_ref().map_or(Ok(()), |it| it.roster.check_stream_update(old, next))
    }

    pub fn are_seated(&self, stream: &Facts) -> bool {
        self.registrar.as_ref().is_some_and(|registrar| registrar.are_seated(stream))
    }

    pub fn are_settled(&self) -> bool {
        self.registrar.as_ref().is_none_or(|registrar| registrar.is_settled())
            && self.crew.roster.iter().all(|consumer| consumer.journal.unsettled() == 0)
    }

    #[inline]
    pub fn want(&mut self, subject: &[u8]) -> bool {
        self.registrar.as_mut().is_none_or(|registrar| registrar.roster.is_wanted(subject))
    }

    #[inline]
    pub fn stored(&mut self, message: &Stored) {
        self.crew.stored(message);
        if let Some(registrar) = &mut self.registrar {
            registrar.stored(message);
        }
    }

    pub fn role_changed(&mut self, stream: &Facts, cx: &mut Context) {
        let term = cx.groups.status(stream.key).filter(|_| stream.is_leading).map(|it| it.term);
        if let Some(registrar) = self.registrar.take_if(|it| Some(it.term) != term) {
            registrar.depose(&mut cx.world);
        }
        if let Some(term) = term {
            self.registrar.get_or_insert_with(|| Registrar::new(term, stream, cx).into());
        }
    }

    /// Its configuration or its seat.
    pub fn stream_updated(&mut self, stream: &Facts, cx: &mut Context) {
        if let Some(registrar) = &mut self.registrar {
            registrar.stream_updated(stream, cx);
        }
        self.due.extend(self.enrolments.groups());
    }

    pub fn enrolment_changed(&mut self, annex: AnnexKey) {
        self.enrolments.note_change(annex);
    }

    pub fn enrolment_settled(&mut self) {
        if let Some(registrar) = &mut self.registrar {
            registrar.settled += 1;
        }
    }

    /// An enrolment that a snapshot lacks may only be newer than that, so no replica goes for it yet.
    pub fn replaced(&mut self, stream: &Facts, cx: &mut Context) {
        self.interrupt_leaders(stream, cx);
        self.enrolments.note_all_changed(stream.key, cx.storage);
        self.due.extend(self.enrolments.refresh(stream.key, cx.storage));
    }

    pub fn handle_call(&mut self, call: Call, stream: &Facts, cx: &mut Context) {
        match &mut self.registrar {
            Some(registrar) => registrar.handle_call(call, stream, cx),
            None => call.retry(&mut cx.world),
        }
    }

    pub fn handle_letter(&mut self, letter: Letter, stream: &Facts, cx: &mut Context) {
        match (letter, &mut self.registrar) {
            (Letter::Ask { group, after, hops, question }, _) => {
                self.errands.receive(group, after, hops, question, &mut cx.world);
            }
            (Letter::Removed(acked), _) => self.confirm_acks(acked, stream, &mut cx.world),
            (Letter::Waiting { group, inboxes }, _) => {
                self.hear_of_pulls(group, inboxes, stream, &mut cx.world);
            }
            (Letter::Purged { after, pattern }, _) => {
                if self.purges.len() < PURGES_MAX {
                    self.purges.push_back((after, pattern));
                }
            }
            (Letter::Counted { number, group, copy }, _) => self.counted(number, group, *copy),
            (Letter::Listed { number, group, info }, Some(it)) => it.listed(number, group, info),
            (Letter::Abandoned { group, revision }, Some(it)) => {
                it.abandoned(group, revision, stream, cx);
            }
            (Letter::Seated { group, seat }, Some(it)) => it.seated(group, &seat, cx),
            (Letter::Acked(acked), Some(it)) => it.acked(acked, cx.world.now),
            (_, None) => {}
        }
    }

    pub fn run(
        &mut self,
        spent: &mut Vec<RangeInclusive<StreamSeq>>,
        has_unacknowledged: bool,
        stream: &Facts,
        cx: &mut Context,
    ) {
        if cx.groups.is_importing(stream.key) {
            self.interrupt_leaders(stream, cx);
        } else {
            self.follow_enrolments(stream, cx);
        }
        if let Some(registrar) = &mut self.registrar {
            registrar.run(spent, &mut self.errands, stream, cx);
        }
        self.tend_replicas(stream, cx);
        self.pass_purges(stream, cx);

        // A follower may hold a message that is acknowledged, and not yet know that it is.
        let is_behind = !stream.is_leading && cx.groups.has_unapplied(stream.key);
        self.crew.run(has_unacknowledged || is_behind, stream, cx);
        self.run_errands(stream, cx);
        self.review_leaders(stream, cx);
        self.crew.write(cx);
        // Retention goes by what is committed.
        self.crew.released.clear();

        let lingers = is_behind && !self.crew.agenda.lingering.is_empty();
        let polls = lingers || !self.errands.is_empty() || !self.purges.is_empty();
        self.poll_at = if polls { cx.world.now + POLL_INTERVAL } else { Instant::NEVER };
    }

    pub fn deadline(&self) -> Instant {
        if !self.due.is_empty() {
            return Instant::ZERO;
        }
        let registrar = self.registrar.as_ref().map_or(Instant::NEVER, |it| it.deadline());
        registrar.min(self.crew.deadline()).min(self.timers.earliest()).min(self.poll_at)
    }

    /// A consumer takes its new terms at once, before it can deliver a message that followed them.
    fn follow_enrolments(&mut self, stream: &Facts, cx: &mut Context) {
        for group in self.enrolments.refresh(stream.key, cx.storage) {
            if self.enrolments.get(group).is_some() {
                self.revise(group, stream, &mut cx.world);
                self.due.insert(group);
            } else {
                self.delete_replica(group, stream, cx);
            }
        }
    }

    fn tend_replicas(&mut self, stream: &Facts, cx: &mut Context) {
        while let Some(group) = self.timers.pop_due(cx.world.now) {
            let replica = self.replicas.get_mut(&group).expect("its alarm goes with it");
            self.timers.cancel(group, &mut replica.alarm);
            self.due.insert(group);
        }
        for _ in 0..REPLICAS_PER_TURN {
            let Some(group) = self.due.pop_first() else { break };
            self.tend(group, stream, cx);
        }
    }

    fn pass_purges(&mut self, stream: &Facts, cx: &mut Context) {
        for pattern in &self.crew.purges {
            for peer in stream.seat().map(|it| letter::peers(it, &cx.world)).unwrap_or_default() {
                let (after, pattern) = (cx.groups.applied(stream.key), pattern.clone());
                Letter::Purged { after, pattern }.post(peer, stream, &mut cx.world);
            }
        }
        while let Some((_, pattern)) = self.purges.pop_front_if(|it| has_reached(it.0, stream, cx))
        {
            self.crew.purges.push(pattern);
        }
        self.crew.pass_purges(stream, cx);
    }
}

/// Whether this replica of the stream shows all of its log up to `index`.
fn has_reached(index: u64, stream: &Facts, cx: &Context) -> bool {
    cx.groups.applied(stream.key) >= index
        && cx.storage.is_applied(stream.key)
        && !cx.groups.is_importing(stream.key)
}
