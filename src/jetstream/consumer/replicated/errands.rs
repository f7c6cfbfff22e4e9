//! What only a consumer's leader can do: each errand finds that, and waits there for a quorum.
//!
//! An info is taken first, and leaves once all in it is committed and the leader has been confirmed.
//! So it is never stale, and shows nothing that a failover could undo.

use std::collections::VecDeque;
use std::time::Duration;

use midge_raft::ServerId;
use midge_shards::Instant;
use midge_storage::StreamKey;

use super::letter::{Letter, Question, peers};
use super::{Replicated, has_reached};
use crate::jetstream::api::{ApiError, Call, ConsumerVerb, StreamVerb, Verb};
use crate::jetstream::consumer::ConsumerInfo;
use crate::jetstream::consumer::calls::{SUCCESS, verb_of};
use crate::jetstream::consumer::error::ConsumerError;
use crate::jetstream::consumer::journal::Ticket;
use crate::jetstream::consumer::key::Key;
use crate::jetstream::consumer::member::{Consumer, pull_subject};
use crate::jetstream::consumer::order::{self, Order};
use crate::jetstream::consumer::roster::Member;
use crate::jetstream::consumer::state::State;
use crate::jetstream::context::{Context, World};
use crate::jetstream::groups::{Barrier, GroupId};
use crate::jetstream::stream::Facts;
use crate::jetstream::succession::step_down;

/// For a leader. It outlasts a failover, and ends before a client gives up.
const PATIENCE: Duration = Duration::from_secs(4);
/// Replicas that disagree on their leader pass an errand on no more often.
const HOPS_MAX: u8 = 8;
const ERRANDS_MAX: usize = 8192;

#[derive(Default)]
pub struct Errands(VecDeque<Errand>);

struct Errand {
    group: GroupId,
    /// The stream's leader had applied its log up to here.
    after: u64,
    hops: u8,
    until: Instant,
    asker: Asker,
    /// In the consumer's lobby, behind the pulls that came before it.
    place: Option<u64>,
    taken: Option<Taken>,
}

pub enum Asker {
    /// For a create, an info, an order or a step-down.
    Call(Box<Call>),
    Listing {
        server: ServerId,
        number: u64,
    },
    Census {
        server: ServerId,
        number: u64,
    },
    /// The leader itself, which finds its consumer idle.
    Inactivity,
}

struct Taken {
    info: Box<ConsumerInfo>,
    ticket: Ticket,
    barrier: Barrier,
}

/// What is to be done with an errand now.
enum Step {
    Wait,
    PassOn(ServerId),
    Refuse(ApiError),
    Finish(Key, StreamKey),
}

impl Errands {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn add(&mut self, group: GroupId, after: u64, asker: Asker, now: Instant) {
        self.0.push_back(Errand::new(group, after, asker, now));
    }

    pub fn abandon(&mut self, group: GroupId, now: Instant) {
        self.add(group, 0, Asker::Inactivity, now);
    }

    pub fn receive(
        &mut self,
        group: GroupId,
        after: u64,
        hops: u8,
        question: Question,
        world: &mut World,
    ) {
        let asker = match question {
            _ if self.0.len() >= ERRANDS_MAX => None,
            Question::Call(relayed) => relayed
                .into_call(world)
                .filter(|call| matches!(call.verb, Verb::Stream(StreamVerb::Consumer(_))))
                .map(|call| Asker::Call(call.into())),
            Question::Listing { server, number } => Some(Asker::Listing { server, number }),
            Question::Census { server, number } => Some(Asker::Census { server, number }),
        };
        self.0.extend(asker.map(|it| Errand { hops, ..Errand::new(group, after, it, world.now) }));
    }

    /// What a deposed leader has taken counts for nothing.
    pub fn start_over(&mut self, group: GroupId) {
        self.0.retain(|it| it.group != group || !matches!(it.asker, Asker::Inactivity));
        self.0
            .iter_mut()
            .filter(|it| it.group == group)
            .for_each(|it| (it.place, it.taken) = (None, None));
    }

    pub fn end(self, is_deleted: bool, world: &mut World) {
        for errand in self.0 {
            match errand.asker {
                Asker::Call(call) if is_deleted => call.refuse(world, ApiError::STREAM_NOT_FOUND),
                Asker::Call(call) if !has_effect(&call) => call.retry(world),
                _ => {}
            }
        }
    }
}

impl Errand {
    fn new(group: GroupId, after: u64, asker: Asker, now: Instant) -> Self {
        Self { group, after, hops: 0, until: now + PATIENCE, asker, place: None, taken: None }
    }

    fn steps_down(&self) -> bool {
        matches!(&self.asker, Asker::Call(call) if matches!(verb_of(call), ConsumerVerb::StepDown(_)))
    }

    fn pass_on(self, to: ServerId, stream: &Facts, world: &mut World) {
        let question = match self.asker {
            Asker::Call(call) => Question::Call(call.relay(to, world)),
            Asker::Listing { server, number } => Question::Listing { server, number },
            Asker::Census { server, number } => Question::Census { server, number },
            Asker::Inactivity => return,
        };
        let Self { group, after, hops, .. } = self;
        Letter::Ask { group, after, hops: hops + 1, question }.post(to, stream, world);
    }

    fn refuse(self, error: ApiError, stream: &Facts, world: &mut World) {
        match self.asker {
            // It may have been carried out, which a refusal would deny.
            Asker::Call(call) if has_effect(&call) && error == ApiError::UNAVAILABLE => {}
            Asker::Call(call) => call.refuse(world, error),
            Asker::Listing { server, number } => {
                Letter::Listed { number, group: self.group, info: None }
                    .post(server, stream, world);
            }
            Asker::Census { .. } | Asker::Inactivity => {}
        }
    }
}

fn is_create(call: &Call) -> bool {
    matches!(verb_of(call), ConsumerVerb::Create { .. })
}

fn has_effect(call: &Call) -> bool {
    !matches!(verb_of(call), ConsumerVerb::Info(_) | ConsumerVerb::StepDown(_))
}

/// Does what is left of a call for the consumer's leader, and returns the info to answer with.
fn carry_out(
    call: &Call,
    consumer: &mut Consumer,
    origin: &State,
    stream: &Facts,
    cx: &mut Context,
) -> ConsumerInfo {
    match Order::read(call, &cx.world) {
        Ok(Some(Order::Reset(seq))) => return consumer.reset(seq, stream, cx),
        Ok(Some(Order::Unpin(group))) => consumer.unpin(&group, stream, &mut cx.world),
        // It may have begun to deliver, and a mirror skips all that the answer shows as delivered.
        _ if is_create(call) && consumer.config().direct => {
            let mut info = consumer.info(stream, cx);
            info.rewind(origin);
            return info;
        }
        // A mirror asks again when it has missed something.
        _ if is_create(call) && consumer.config().sourcing => {
            return consumer.reset(None, stream, cx);
        }
        _ => {}
    }
    consumer.info(stream, cx)
}

impl Replicated {
    pub(super) fn run_errands(&mut self, stream: &Facts, cx: &mut Context) {
        for _ in 0..self.errands.0.len() {
            let Some(mut errand) = self.errands.0.pop_front() else { break };
            match self.advance(&mut errand, stream, cx) {
                Step::Wait if cx.world.now < errand.until => self.errands.0.push_back(errand),
                Step::Wait => {
                    if let Some(member) = self.member(errand.group).filter(|_| errand.steps_down())
                    {
                        self.crew.wake(member).is_resigning = false;
                    }
                    errand.refuse(ApiError::UNAVAILABLE, stream, &mut cx.world);
                }
                Step::PassOn(server) => errand.pass_on(server, stream, &mut cx.world),
                Step::Refuse(error) => errand.refuse(error, stream, &mut cx.world),
                Step::Finish(member, key) => self.finish(errand, member, key, stream, cx),
            }
        }
    }

    fn advance(&mut self, errand: &mut Errand, stream: &Facts, cx: &mut Context) -> Step {
        let (cluster, key) = (&cx.world.cluster, cx.groups.key(errand.group));
        let pass_on = |to| if errand.hops < HOPS_MAX { Step::PassOn(to) } else { Step::Wait };
        if let Some(leader) = key.and_then(|key| cx.groups.leader(key))
            && leader != cluster.me().id
        {
            return if cluster.is_online(leader) { pass_on(leader) } else { Step::Wait };
        }
        if errand.taken.is_none() && !has_reached(errand.after, stream, cx) {
            return Step::Wait;
        }
        let Some(enrolment) = self.enrolments.get(errand.group) else {
            return Step::Refuse(ConsumerError::NotFound.into());
        };
        if key.is_none() && !enrolment.seat.servers.contains(&cluster.me().name) {
            let peer = peers(&enrolment.seat, &cx.world).first().copied();
            return peer.map_or(Step::Refuse(ConsumerError::Offline.into()), pass_on);
        }
        let (Some(key), Some(member)) = (key, self.member(errand.group)) else { return Step::Wait };

        if errand.taken.is_none() {
            // The pulls and messages that came before the call are to show in its answer.
            self.crew.visit(member, stream, cx);
            let consumer = &self.crew.roster[member];
            let place = *errand.place.get_or_insert(consumer.lobby.end());
            if !consumer.is_ready() || !consumer.lobby.has_reached(place) {
                return Step::Wait;
            }
            let Some(barrier) = cx.groups.barrier(key) else { return Step::Wait };
            let consumer = self.crew.wake(member);
            consumer.is_resigning |= errand.steps_down();
            let info = Box::new(match &errand.asker {
                Asker::Call(call) => carry_out(call, consumer, &enrolment.origin, stream, cx),
                _ => consumer.info(stream, cx),
            });
            errand.taken = Some(Taken { info, ticket: consumer.journal.ticket(), barrier });
        }
        let journal = &self.crew.roster[member].journal;
        let is_sure =
            |it: &Taken| journal.is_safe(it.ticket) && cx.groups.has_passed(key, it.barrier);
        if errand.taken.as_ref().is_some_and(is_sure) {
            Step::Finish(member, key)
        } else {
            Step::Wait
        }
    }

    fn finish(
        &mut self,
        errand: Errand,
        member: Key,
        key: StreamKey,
        stream: &Facts,
        cx: &mut Context,
    ) {
        let (steps_down, group) = (errand.steps_down(), errand.group);
        let Some(Taken { mut info, .. }) = errand.taken else { return };
        // The barrier has brought news of the peers.
        info.cluster = cx.groups.info(key, &cx.world);
        match errand.asker {
            Asker::Call(call) if steps_down => {
                self.tell_of_pulls(group, true, stream, &mut cx.world);
                let outcome = step_down(&call, key, cx);
                self.crew.wake(member).is_resigning = outcome == Ok(true);
                call.answer(&mut cx.world, outcome.map(|_| SUCCESS));
            }
            Asker::Call(mut call) => {
                if is_create(&call) {
                    call.await_interest(&pull_subject(&info.stream_name, &info.name));
                }
                order::answer(*call, &info, &mut cx.world);
            }
            Asker::Listing { server, number } => {
                Letter::Listed { number, group, info: Some(info) }.post(
                    server,
                    stream,
                    &mut cx.world,
                );
            }
            Asker::Census { server, number } => {
                let copy = self.crew.roster[member].portable().into();
                Letter::Counted { number, group, copy }.post(server, stream, &mut cx.world);
            }
            Asker::Inactivity => {
                let consumer = &self.crew.roster[member];
                if consumer.is_on_reprieve() {
                    let revision = consumer.terms().revision;
                    Letter::Abandoned { group, revision }.post_to_leader(stream, &mut cx.world);
                }
            }
        }
    }
}
