//! A resident in a cluster: one replica of a stream's group.
//!
//! The metadata says what the stream should be, and the stream's own log what it is. Whoever leads
//! brings the two together, so no change is lost with a leader, and none is made twice.

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;

use midge_raft::ServerId;
use midge_shards::Instant;
use midge_storage::{Storage, StreamKey};

use super::relief::{self, Relief};
use super::resident::{Resident, State};
use super::{Ask, Letter, tell_directory};
use crate::accounts::AccountId;
use crate::jetstream::api::{ApiError, Call, Verb};
use crate::jetstream::books::Books;
use crate::jetstream::cluster;
use crate::jetstream::context::{Context, World};
use crate::jetstream::groups::{Barrier, GroupId, Kind, Label, News, Seat};
use crate::jetstream::memo::{Assignment, Notice, StreamId};
use crate::jetstream::stream::{Charter, Facts, Post, Stream, StreamInfo, durability};
use crate::jetstream::succession::{Title, Vigil};

/// Beyond this the oldest is dropped. Its sender asks again.
const ASKS_MAX: usize = 256;
/// A call that has come so far is going round between replicas that take each other for the leader.
const HOPS_MAX: u8 = 6;

pub struct Replica {
    group: GroupId,
    /// `None` after a restart, until the metadata has been applied.
    assigned: Option<(Charter, Seat)>,
    /// The revision that this leader is putting in force.
    underway: Option<u64>,
    /// One that it will not. The metadata goes back on it.
    refused: Option<(u64, ApiError)>,
    /// On a leader, each with its barrier.
    asks: VecDeque<(Ask, Option<Barrier>)>,
    vigil: Vigil,
    relief: Relief,
    /// This leader has yet to say so.
    is_newly_elected: bool,
    /// The directory has heard that the assigned seat is reached.
    is_seated: bool,
    /// Storage has said so since the last run.
    pub is_redescribed: bool,
    pub is_replaced: bool,
    pub deadline: Instant,
}

impl Replica {
    fn new(group: GroupId) -> Box<Self> {
        Box::new(Self {
            group,
            assigned: None,
            underway: None,
            refused: None,
            asks: VecDeque::new(),
            vigil: Vigil::default(),
            relief: Relief::default(),
            is_newly_elected: false,
            is_seated: false,
            is_redescribed: false,
            is_replaced: false,
            deadline: Instant::NEVER,
        })
    }

    /// How the revision under way came out.
    pub fn conclude(&mut self, outcome: Result<(), ApiError>) {
        self.refused = self.underway.take().zip(outcome.err());
    }

    /// Starts the stream, unless there is nothing to start it from yet.
    pub fn start(
        &mut self,
        key: StreamKey,
        account: AccountId,
        books: &Books,
        cx: &mut Context,
    ) -> Option<Stream> {
        if cx.groups.is_importing(key) {
            return None;
        }
        let (is_leading, is_described) = (cx.groups.is_leading(key), cx.storage.is_described(key));
        let assigned = self.assigned.as_ref().map(|(charter, _)| charter);
        let charter = match is_described {
            true => Charter::read(cx.storage.description(key)).ok().or_else(|| assigned.cloned()),
            false => assigned.filter(|_| is_leading).cloned(),
        }?;
        let seat = self.assigned.as_ref().map(|(_, seat)| seat.clone());
        let post = Some(Post { group: self.group, seat, leader: cx.groups.leader(key) });
        let meters = books.meters(charter.config.storage);
        self.underway = (!is_described).then_some(charter.revision);
        let facts = Facts { key, account, charter, post, is_leading };
        Some(if is_described {
            Stream::resume(facts, meters, cx)
        } else {
            Stream::found(facts, meters, cx)
        })
    }

    /// Proposes the assigned charter, if that is newer than the one in force.
    fn reconcile(&mut self, stream: &mut Stream, cx: &mut Context) {
        let Some((charter, _)) = &self.assigned else { return };
        let is_refused = self.refused.as_ref().is_some_and(|it| it.0 == charter.revision);
        if self.underway.is_none()
            && !is_refused
            && charter.revision > stream.facts.charter.revision
        {
            self.underway = Some(charter.revision);
            stream.revise(charter.clone(), cx);
            self.deadline = Instant::ZERO;
        }
    }

    fn answer_asks(&mut self, stream: &Stream, cx: &mut Context) {
        let (key, in_force) = (stream.facts.key, &stream.facts.charter);
        self.asks.retain_mut(|(ask, barrier)| {
            *barrier = barrier.or_else(|| cx.groups.barrier(key));
            let outcome = match &self.refused {
                _ if !barrier.is_some_and(|it| cx.groups.has_passed(key, it)) => return true,
                Some((revision, error)) if *revision == ask.revision => Err(error.clone()),
                _ if ask.revision > in_force.revision => return true,
                _ => Ok(stream.stored_info(cx).into()),
            };
            tell_directory(Notice::Answered { to: ask.from, number: ask.number, outcome }, cx);
            false
        });
    }

    fn lead(&mut self, id: StreamId, stream: &mut Stream, cx: &mut Context) {
        let key = stream.facts.key;
        if !stream.takes_input() {
            return;
        }
        if mem::take(&mut self.is_newly_elected) {
            Title::of_stream(&stream.facts).announce_leader(key, cx);
        }
        self.reconcile(stream, cx);
        self.answer_asks(stream, cx);
        if let Some((_, seat)) = self.assigned.as_ref().filter(|_| !self.is_seated)
            && cx.groups.seat(key) == Some(seat)
            && cx.groups.is_settled(key)
            && stream.consumers.are_seated(&stream.facts)
        {
            self.is_seated = true;
            tell_directory(Notice::Seated(id, seat.clone()), cx);
        }
    }

    fn add_ask(&mut self, ask: Ask) {
        if self.asks.iter().all(|(other, _)| *other != ask) {
            if self.asks.len() == ASKS_MAX {
                self.asks.pop_front();
            }
            self.asks.push_back((ask, None));
        }
    }

    /// They are held while there is no leader, as a new group's first is about to be elected.
    fn pass_asks_on(&mut self, key: StreamKey, cx: &mut Context) {
        let Some(leader) = other_leader(key, cx) else { return };
        for (ask, _) in self.asks.drain(..) {
            cx.world.post(leader, cluster::Letter::Stream(self.group, Letter::Ask(ask)));
        }
    }

    /// For a leader that has no stream to answer them.
    fn end_asks(&mut self, outcome: &Result<Box<StreamInfo>, ApiError>, cx: &mut Context) {
        for (Ask { from, number, .. }, _) in self.asks.drain(..) {
            tell_directory(Notice::Answered { to: from, number, outcome: outcome.clone() }, cx);
        }
    }
}

/// The server that leads a group, if that is another, and within reach.
fn other_leader(key: StreamKey, cx: &Context) -> Option<ServerId> {
    let cluster = &cx.world.cluster;
    cx.groups.leader(key).filter(|&leader| leader != cluster.me().id && cluster.is_online(leader))
}

impl Resident {
    /// Its group has been resumed. It is served from its own description, if it has one.
    pub fn recovered(id: StreamId, key: StreamKey, books: Arc<Books>, storage: &Storage) -> Self {
        let label =
            storage.label(key).and_then(Label::decode).expect("it was shared out by its label");
        let charter = Charter::read(storage.description(key));
        let state = charter.map_or(State::Blank, |charter| State::Dormant(charter.into()));
        let mut resident = Self::new(id, key, books, state, None);
        resident.replica = Some(Replica::new(label.group));
        resident
    }

    pub fn joining(id: StreamId, assignment: &Assignment, cx: &mut Context) -> Self {
        let Assignment { books, charter, seat } = assignment;
        let label = Label { group: seat.group, kind: Kind::Stream };
        let key = cx.groups.join(label, durability(&charter.config), seat, cx.storage);
        let mut resident = Self::new(id, key, books.clone(), State::Blank, None);
        resident.replica = Some(Replica::new(seat.group));
        resident
    }

    pub fn assign(&mut self, Assignment { books, charter, seat }: Assignment, cx: &mut Context) {
        if self.is_leaving() {
            return;
        }
        let replica = match &mut self.replica {
            Some(replica) => {
                cx.groups.assign(self.key, &seat);
                replica
            }
            None => {
                let label = Label { group: seat.group, kind: Kind::Stream };
                cx.groups.adopt(self.key, label, &seat, cx.storage);
                self.replica.insert(Replica::new(seat.group))
            }
        };
        cx.groups.entitle(self.key, &charter.account, || charter.title());
        match &mut self.state {
            State::Served(stream) | State::Suspended(stream) => stream.reseat(&seat, cx),
            state => (*state, self.books) = (State::Dormant(charter.clone().into()), books),
        }
        (replica.assigned, replica.is_seated) = (Some((charter, seat)), false);
    }

    /// The stream has been deleted.
    pub fn leave(&mut self, cx: &mut Context) {
        let Some(group) = self.replica.as_ref().map(|replica| replica.group) else {
            return self.discard_when_dormant();
        };
        if !self.is_leaving() {
            self.restore.iter_mut().for_each(|restore| restore.halt());
            self.dismiss(true, State::Leaving, &mut cx.world);
            for key in cx.groups.consumers_of(group).into_iter().chain([self.key]) {
                cx.groups.leave(key, cx.storage);
            }
        }
    }

    /// Storage has let go of the replica, and its key is free.
    pub fn discarded(&mut self, world: &mut World) {
        self.dismiss(false, State::Gone, world);
    }

    fn dismiss(&mut self, is_deleted: bool, next: State, world: &mut World) {
        self.running().into_iter().for_each(|stream| stream.dismiss(is_deleted, world));
        self.state = next;
        self.count_consumers(0);
    }

    pub fn hear(&mut self, news: News, cx: &mut Context) {
        match news {
            News::Role(_) => self.change_role(cx),
            News::HandoverFailed => {
                self.running().into_iter().for_each(|it| it.handover_failed(&mut cx.world));
            }
            // It looks for itself when it runs.
            _ => {}
        }
    }

    fn change_role(&mut self, cx: &mut Context) {
        self.follow_storage(cx);
        self.running().into_iter().for_each(|stream| stream.change_role(cx));
        self.restore.iter_mut().for_each(|restore| restore.change_role());
        let Some(replica) = &mut self.replica else { return };
        (replica.underway, replica.refused, replica.is_seated) = (None, None, false);
        replica.is_newly_elected = cx.groups.is_leading(self.key);
        replica.asks.iter_mut().for_each(|(_, barrier)| *barrier = None);
    }

    /// Answers it as the leader, or sees that it gets there.
    pub fn take_call(&mut self, call: Call, cx: &mut Context) {
        let leader = other_leader(self.key, cx).filter(|_| call.hops < HOPS_MAX);
        match (&mut self.state, self.replica.as_ref().zip(leader)) {
            (State::Served(stream), _) if stream.facts.is_leading => stream.handle_call(call, cx),
            (_, Some((replica, leader))) => {
                let letter = Letter::Call(call.relay(leader, &mut cx.world));
                cx.world.post(leader, cluster::Letter::Stream(replica.group, letter));
            }
            _ => call.retry(&mut cx.world),
        }
    }

    pub fn take_letter(&mut self, letter: Letter, cx: &mut Context) {
        match letter {
            Letter::Call(relayed) => {
                match relayed.into_call(&mut cx.world) {
                    Some(call) if matches!(call.verb, Verb::Stream(_)) => self.take_call(call, cx),
                    // Its sender is of another release, which makes something else of the subject.
                    Some(call) => call.refuse(&mut cx.world, ApiError::UNAVAILABLE),
                    None => {}
                }
            }
            Letter::Ask(ask) => self.replica.iter_mut().for_each(|it| it.add_ask(ask)),
            Letter::Unfit(leader) => {
                let is_serving = self.served().is_some_and(|stream| stream.takes_input());
                if self.books.served_in(&cx.world.policy.accounts).is_some() {
                    relief::offer(self.key, leader, is_serving, cx);
                }
            }
            Letter::Fit { server, is_serving } => {
                if self.is_idle() {
                    relief::accept(self.key, server, is_serving, cx);
                }
            }
            Letter::Consumers(letter) => {
                if let Some(stream) = self.served().filter(|stream| stream.takes_input()) {
                    stream.consumers.handle_letter(letter, &stream.facts, cx);
                }
            }
        }
    }

    /// Catches up with what storage has said of the stream as a whole.
    pub(super) fn follow_storage(&mut self, cx: &mut Context) {
        let Some(replica) = &mut self.replica else { return };
        let is_replaced = mem::take(&mut replica.is_replaced);
        let is_redescribed = mem::take(&mut replica.is_redescribed);
        let (State::Served(stream) | State::Suspended(stream)) = &mut self.state else { return };
        if is_replaced && !cx.storage.is_described(self.key) {
            // It is being rebuilt from nothing.
            stream.dismiss(false, &mut cx.world);
        } else if is_replaced {
            stream.replaced(cx);
        } else if is_redescribed && !stream.facts.is_leading {
            stream.redescribe(cx);
        }
    }

    /// Its groups run, but neither its stream and its consumers nor a restore.
    fn is_idle(&self) -> bool {
        matches!(self.state, State::Dormant(_) | State::Blank) && self.restore.is_none()
    }

    /// Follows the stream's run.
    pub(super) fn run_replica(&mut self, cx: &mut Context) {
        let is_idle = self.is_idle();
        let Some(replica) = &mut self.replica else { return };
        replica.deadline = replica.relief.seek(self.key, is_idle, cx);
        match &mut self.state {
            State::Leaving | State::Gone => return,
            State::Served(stream) if stream.facts.is_leading => replica.lead(self.id, stream, cx),
            State::Dormant(_)
                if cx.groups.is_leading(self.key)
                    && !cx.world.cluster.me().is_leaving
                    && replica.relief.is_in_vain()
                    && self.books.served_in(&cx.world.policy.accounts).is_none() =>
            {
                replica.end_asks(&Err(ApiError::NOT_ENABLED), cx);
            }
            State::Dormant(charter)
                if self.restore.as_ref().is_some_and(|it| it.is_listening()) =>
            {
                replica.end_asks(&Ok(Self::outline(charter)), cx);
            }
            _ => replica.pass_asks_on(self.key, cx),
        }
        if let State::Served(stream) = &self.state {
            let due = replica.vigil.watch(&Title::of_stream(&stream.facts), self.key, cx);
            replica.deadline = replica.deadline.min(due);
        }
    }
}
