//! Takes each call to the server that can answer it: its stream's leader, or the metadata's.

use std::time::Duration;

use midge_raft::ServerId;

use super::canvass::Question;
use super::catalog::Claims;
use super::record::StreamRecord;
use super::roll::Standing;
use super::{Clustered, Letter};
use crate::jetstream::api::{ApiError, Call, LIFETIME, Verb};
use crate::jetstream::cluster::{self, server_id};
use crate::jetstream::context::{Context, World};
use crate::jetstream::directory::premises::{CALL_COST, TURN_COST, turn_away};
use crate::jetstream::directory::replies::{INFOS_MAX, NAMES_MAX, Page};
use crate::jetstream::directory::rules::vet;
use crate::jetstream::groups::GroupId;
use crate::jetstream::memo::Order;
use crate::jetstream::residents;

pub const OFFLINE: ApiError = ApiError::fixed(500, 10118, "stream is offline");

/// Long enough for an election after a leader has frozen, and shorter than clients wait.
pub const ELECTION: Duration = Duration::from_millis(3500);
/// For servers that are offline, and may be just starting.
pub const ABSENCE: Duration = Duration::from_secs(1);
/// Servers that disagree on the leader pass a call on no more often, and then hold it.
const HOPS_MAX: u8 = 2;
/// The streams that may be made at a time. Many more would hold up each other's first elections.
const FOUNDINGS_MAX: usize = 64;
/// Each holds a figure for every stream of its account.
const CANVASSES_MAX: usize = 256;
/// Each holds up to a page of infos, for as long as a stream may be silent.
const LISTINGS_MAX: usize = 64;

/// How far a call in the queue has come.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    Arrived,
    /// This server's metadata has all that was committed when the call came.
    Confirmed,
}

/// Has a call of which nothing has been done come again, or refuses it if it is `patience` old.
pub fn hold(mut call: Box<Call>, patience: Duration, error: ApiError, world: &mut World) {
    if has_waited(&mut call, patience, world) {
        call.refuse(world, error);
    } else {
        call.retry(world);
    }
}

fn has_waited(call: &mut Call, patience: Duration, world: &World) -> bool {
    call.expires(world.now) + patience <= world.now + LIFETIME
}

impl Clustered {
    pub(super) fn admit(&mut self, mut call: Box<Call>, world: &mut World) {
        call.expires(world.now);
        let account = world.policy.accounts.get(call.account).filter(|it| it.jetstream.is_some());
        let tally = account.map(|account| self.tenant(&account.name).tally.clone());
        if let Some(call) = self.premises.admit(call, tally, world) {
            self.queue.push_back((call, Stage::Arrived));
        }
    }

    /// Takes one turn's share of the queue.
    pub(super) fn take_calls(&mut self, cx: &mut Context) {
        let mut cost = 0;
        while cost < TURN_COST
            && let Some((call, stage)) = self.queue.pop_front()
        {
            let account = cx.world.policy.accounts.get(call.account).map_or("", |it| &it.name);
            let streams = self.catalog.claims(account).map_or(0, |claims| claims.names.len());
            cost += CALL_COST + call.body.len() / 8;
            if stage == Stage::Confirmed || !matches!(call.verb, Verb::Stream(_)) {
                cost += streams;
            }
            self.route(account, call, stage, cx);
        }
    }

    /// Lets creates begin as earlier ones end.
    pub(super) fn take_creates(&mut self, cx: &mut Context) {
        let has_quorum = self.has_quorum(cx);
        let Some(leader) = self.leader.as_mut().filter(|_| has_quorum) else {
            return self.queue.extend(self.creates.drain(..).map(|call| (call, Stage::Arrived)));
        };
        let awaited = self.inquiries.values().filter(|it| it.is_recent_change()).count();
        let room = FOUNDINGS_MAX.saturating_sub(awaited + leader.changes_underway());
        for call in self.creates.drain(..room.min(self.creates.len())) {
            leader.decide(call, &self.gauges, cx);
            // A lone voter's barrier is passed at once, and brings no news.
            self.has_news = true;
        }
        // A refusal is of more use than a stream that is made after its caller has given up.
        while let Some(call) = self.creates.pop_front_if(|it| has_waited(it, ELECTION, &cx.world)) {
            turn_away(*call, &mut cx.world);
        }
    }

    pub(super) fn tell_leader(&self, letter: Letter, cx: &mut Context) {
        if let Some(leader) = self.key.and_then(|key| cx.groups.leader(key)) {
            letter.post(leader, &mut cx.world);
        }
    }

    fn route(&mut self, account: &str, call: Box<Call>, stage: Stage, cx: &mut Context) {
        let (has_quorum, world) = (self.has_quorum(cx), &mut cx.world);
        if self.is_stopped {
            // Another server's call can find its way to the next leader.
            let patience = if call.home.is_some() { ELECTION } else { Duration::ZERO };
            return hold(call, patience, ApiError::UNAVAILABLE, world);
        }
        match (&call.verb, self.catalog.shown(account, &call.stream), stage) {
            (_, _, Stage::Arrived) if self.is_removed(world) && self.leader.is_none() => {
                self.refer(call, cx)
            }
            (Verb::Stream(_), Some(record), _) if !record.is_offline(world.cluster) => {
                self.forward(call, record, world);
            }
            // The record may be out of date, which the leader will know.
            (Verb::Stream(_), Some(_), _) if stage == Stage::Confirmed || !has_quorum => {
                hold(call, ABSENCE, OFFLINE, world);
            }
            (_, _, Stage::Arrived) => self.refer(call, cx),
            (_, _, Stage::Confirmed) => self.read(account, call, world),
        }
    }

    /// Any of the stream's replicas knows the way to its leader.
    fn forward(&self, mut call: Box<Call>, record: &StreamRecord, world: &mut World) {
        // Only one that has come back is that old.
        if !record.has_quorum(world.cluster) && has_waited(&mut call, ABSENCE, world) {
            return call.refuse(world, ApiError::UNAVAILABLE);
        }
        let (group, me) = (record.group(), &world.cluster.me().name);
        if let Some(replica) =
            self.replicas.get(&group).filter(|_| record.seat.servers.contains(me))
        {
            return replica.order(Order::Forward(replica.id, call), world);
        }
        let online = |names: &[String]| -> Vec<ServerId> {
            names.iter().map(|it| server_id(it)).filter(|&it| world.cluster.is_online(it)).collect()
        };
        let mut hosts = online(&record.seat.servers);
        if hosts.is_empty() {
            hosts = online(&record.seat.leaving);
        }
        let leader = self.gauges.leaders.get(&group).filter(|it| hosts.contains(it)).copied();
        let Some(to) = leader.or_else(|| world.random.choice(hosts)) else {
            return hold(call, ABSENCE, OFFLINE, world);
        };
        let letter = residents::Letter::Call(call.relay(to, world));
        world.post(to, cluster::Letter::Stream(group, letter));
    }

    /// To the metadata's leader.
    fn refer(&mut self, call: Box<Call>, cx: &mut Context) {
        let (cluster, roll) = (&cx.world.cluster, &self.catalog.roll);
        let leader = self.key.and_then(|key| cx.groups.leader(key));
        // A server that has been removed soon hears nothing more, and leaves its calls to another.
        let voters = roll.with(Standing::Voter).map(|name| server_id(name));
        let deputy =
            voters.filter(|_| self.is_removed(&cx.world)).find(|&it| cluster.is_online(it));
        let to = deputy.or(leader).filter(|&it| it != cluster.me().id && cluster.is_online(it));
        let has_quorum = self.has_quorum(cx);
        match (&mut self.leader, to) {
            (Some(_), _) if has_quorum && call.verb == Verb::StreamCreate => {
                self.creates.push_back(call)
            }
            (Some(leader), _) if has_quorum => leader.decide(call, &self.gauges, cx),
            (None, Some(to)) if call.hops < HOPS_MAX => {
                Letter::Call(call.relay(to, &mut cx.world)).post(to, &mut cx.world);
            }
            _ => {
                let patience = if has_quorum { ELECTION } else { ABSENCE };
                hold(call, patience, ApiError::UNAVAILABLE, &mut cx.world);
            }
        }
    }

    /// By the group's own voters. The roll's may include servers that never came to vote.
    fn has_quorum(&self, cx: &Context) -> bool {
        self.key.is_none_or(|key| cx.groups.has_quorum(key, cx.world.cluster))
    }

    /// Answers from metadata that is current.
    fn read(&mut self, account: &str, call: Box<Call>, world: &mut World) {
        let (catalog, none) = (&self.catalog, Claims::default());
        let Claims { names, subjects } = catalog.claims(account).unwrap_or(&none);
        let name = |group: &GroupId| &*catalog.streams[group].config().name;
        let shown = |group| catalog.streams[&group].charter.restore.is_none().then(|| name(&group));
        let page = |limit| Page::asked(&call, limit, names, subjects, shown, world);
        match call.verb {
            Verb::StreamNames => {
                let names = page(NAMES_MAX).map(|page| page.names(name));
                call.answer(world, names);
            }
            Verb::StreamList if self.listings.len() < LISTINGS_MAX => match page(INFOS_MAX) {
                Ok(page) => {
                    let records = page.streams.iter().map(|group| catalog.streams[group].clone());
                    self.list(call, page.of(records.collect()), world);
                }
                Err(error) => call.refuse(world, error),
            },
            Verb::AccountInfo if self.canvasses.len() < CANVASSES_MAX => {
                let servers = world.cluster.servers().map(|it| it.id).collect();
                self.canvass(call, Question::Usage(account.into()), servers, world);
            }
            Verb::StreamList | Verb::AccountInfo => call.retry(world),
            _ => {
                let error = vet(&call, world).err().unwrap_or(ApiError::STREAM_NOT_FOUND);
                call.refuse(world, error);
            }
        }
    }
}
