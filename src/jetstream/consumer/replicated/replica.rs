//! This server's replica of one consumer: its coming and going, and its part in the group.

use std::time::Duration;

use midge_shards::{Alarm, Instant};
use midge_storage::{Durability, StreamKey};
use tracing::error;

use super::enrolment::Enrolment;
use super::leading::{Elect, Lead};
use super::waiting::Waiting;
use super::{Letter, Replicated};
use crate::jetstream::config::StorageKind;
use crate::jetstream::consumer::key::Key;
use crate::jetstream::consumer::send::Sender;
use crate::jetstream::consumer::state::{State, replay};
use crate::jetstream::context::Context;
use crate::jetstream::groups::{GroupId, Kind, Label, News, Seat};
use crate::jetstream::residents::GuestEvent;
use crate::jetstream::stream::Facts;
use crate::jetstream::succession::{Title, Vigil};

/// How often a replica that is moving, or has no enrolment, is looked at.
const REVIEW_INTERVAL: Duration = Duration::from_millis(250);

pub struct Replica {
    pub key: StreamKey,
    pub duty: Duty,
    pub waiting: Waiting,
    pub alarm: Alarm,
    vigil: Vigil,
}

pub enum Duty {
    Following,
    /// It leads the group, and cannot serve yet.
    Elect(Elect),
    Leading(Lead),
}

impl Replica {
    /// Its place in the crew.
    pub fn member(&self) -> Option<Key> {
        match &self.duty {
            Duty::Leading(lead) => Some(lead.member),
            _ => None,
        }
    }
}

impl Replicated {
    pub fn hear(&mut self, key: StreamKey, event: GuestEvent, stream: &Facts, cx: &mut Context) {
        let Some(Label { group, .. }) = cx.groups.label(key) else { return };
        match event {
            GuestEvent::AnnexSettled(outcome) => {
                match self.replicas.get_mut(&group).map(|replica| &mut replica.duty) {
                    Some(Duty::Leading(lead)) => {
                        let journal = &mut self.crew.wake(lead.member).journal;
                        journal.settle(outcome.is_err(), Sender(stream.account), &mut cx.world);
                    }
                    Some(Duty::Elect(elect)) => elect.unsettled = elect.unsettled.saturating_sub(1),
                    _ => {}
                }
            }
            GuestEvent::AnnexChanged | GuestEvent::Replaced => {
                if let Some(registrar) = &mut self.registrar {
                    registrar.progressed(group, matches!(event, GuestEvent::Replaced));
                }
            }
            GuestEvent::News(News::Role(_)) => {
                self.depose(group, false, stream, cx);
                self.due.insert(group);
            }
            GuestEvent::News(News::HandoverFailed | News::Admitting) => {
                if let Some(member) = self.member(group) {
                    self.crew.wake(member).is_resigning = false;
                }
            }
            GuestEvent::News(News::Passed) => {
                let member = self.member(group);
                if let Some(member) = member.filter(|&it| !self.crew.roster[it].lobby.is_empty()) {
                    self.crew.wake(member);
                }
            }
            GuestEvent::News(News::Members) => drop(self.due.insert(group)),
            _ => {}
        }
    }

    /// Brings a replica in line with its enrolment and its role.
    pub(super) fn tend(&mut self, group: GroupId, stream: &Facts, cx: &mut Context) {
        let key = cx.groups.key(group).or_else(|| self.join(group, stream, cx));
        if self.replicas.get(&group).is_some_and(|replica| Some(replica.key) != key) {
            self.forget(group, false, stream, cx);
        }
        let Some(key) = key else { return };
        let replica = self.replicas.entry(group).or_insert_with(|| Replica {
            key,
            duty: Duty::Following,
            waiting: Waiting::default(),
            alarm: Alarm::UNSET,
            vigil: Vigil::default(),
        });
        let now = cx.world.now;
        let Some(enrolment) = self.enrolments.get(group) else {
            if knows_all(stream, cx) {
                return self.delete_replica(group, stream, cx);
            }
            return self.timers.ring_by(group, &mut replica.alarm, now + REVIEW_INTERVAL);
        };

        let seat = &enrolment.seat;
        cx.groups.assign(key, seat);
        let (charter, name) = (&stream.charter, &enrolment.config().name);
        cx.groups.entitle(key, &charter.account, || {
            format!("{} > {} > {name}", charter.account, charter.config.name)
        });
        let is_moving = !seat.leaving.is_empty()
            || is_leaving(seat, cx)
            || stream.seat().is_some_and(|it| is_leaving(it, cx));
        let mut due = if is_moving { now + REVIEW_INTERVAL } else { Instant::NEVER };
        if !seat.leaving.is_empty() && cx.groups.is_leading(key) && cx.groups.is_settled(key) {
            Letter::Seated { group, seat: seat.clone() }.post_to_leader(stream, &mut cx.world);
        }
        let title = Title { consumer: Some(&enrolment.config().name), ..Title::of_stream(stream) };
        due = due.min(replica.vigil.watch(&title, key, cx));
        if matches!(replica.duty, Duty::Following) && cx.groups.is_leading(key) {
            replica.duty = Duty::Elect(Elect::new(0, now));
            title.announce_leader(key, cx);
        }
        due = due.min(match replica.duty {
            Duty::Following => Instant::NEVER,
            Duty::Elect(_) => self.take_office(group, stream, cx),
            Duty::Leading(_) => self.report(group, stream, cx),
        });
        self.ring_by(group, due);
    }

    /// Its place in the crew, if it leads here.
    pub(super) fn member(&self, group: GroupId) -> Option<Key> {
        self.replicas.get(&group)?.member()
    }

    pub(super) fn ring_by(&mut self, group: GroupId, due: Instant) {
        if let Some(replica) = self.replicas.get_mut(&group) {
            self.timers.ring_by(group, &mut replica.alarm, due);
        }
    }

    /// The consumer's deletion is committed.
    pub(super) fn delete_replica(&mut self, group: GroupId, stream: &Facts, cx: &mut Context) {
        self.forget(group, true, stream, cx);
        if let Some(key) = cx.groups.key(group) {
            cx.groups.leave(key, cx.storage);
        }
    }

    fn forget(&mut self, group: GroupId, is_deleted: bool, stream: &Facts, cx: &mut Context) {
        self.depose(group, is_deleted, stream, cx);
        if let Some(mut replica) = self.replicas.remove(&group) {
            self.timers.cancel(group, &mut replica.alarm);
        }
    }

    /// A server that the stream is leaving may have enrolments that are out of date.
    fn join(&self, group: GroupId, stream: &Facts, cx: &mut Context) -> Option<StreamKey> {
        let (enrolment, post) = (self.enrolments.get(group)?, stream.post.as_ref()?);
        let is_in_memory = enrolment.config().is_in_memory()
            || stream.charter.config.storage == StorageKind::Memory;
        let durability = if is_in_memory { Durability::Memory } else { Durability::File };
        let label = Label { group, kind: Kind::Consumer { stream: post.group } };
        (!is_leaving(stream.seat()?, cx) && !is_leaving(&enrolment.seat, cx))
            .then(|| cx.groups.join(label, durability, &enrolment.seat, cx.storage))
    }
}

/// Whether this server is not among those that are to have it.
fn is_leaving(seat: &Seat, cx: &Context) -> bool {
    !seat.servers.contains(&cx.world.cluster.me().name)
}

/// Whether this replica of the stream has every enrolment that it may have had before a restart or
/// a snapshot. Only then does the lack of one mean that it was deleted.
fn knows_all(stream: &Facts, cx: &Context) -> bool {
    let status = cx.groups.status(stream.key).filter(|_| cx.storage.is_applied(stream.key));
    status.is_some_and(|it| it.is_current && !it.is_importing && it.applied.term == it.term)
}

/// What the replica `key` has applied.
pub fn committed_state(
    key: StreamKey,
    enrolment: &Enrolment,
    stream: &Facts,
    cx: &Context,
) -> State {
    let Some(&annex) = cx.storage.annexes(key).first() else { return enrolment.origin.clone() };
    let index = cx.storage.index(stream.key);
    let state = replay(cx.storage.annex_entries(annex), |filter, from| index.next(filter, from));
    state.unwrap_or_else(|why| {
        let title = Title { consumer: Some(&enrolment.config().name), ..Title::of_stream(stream) };
        error!("Consumer '{title}' starts over, as {why}");
        enrolment.origin.clone()
    })
}
