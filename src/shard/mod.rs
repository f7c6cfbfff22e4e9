//! One shard's logic, as a turn of steps whose order keeps the shards invisible to clients.
//!
//! It touches the world only through [`Edge`], so the simulator runs the same steps as the driver.

mod allowance;
mod disk;
mod driver;
mod intake;
mod streams;
mod watches;

use std::mem;
use std::sync::Arc;

use midge_shards::mesh::{Batch, Port, Sizing};
use midge_shards::{Completions, Instant, ShardId, Sockets};

use crate::auth::exchange::{Letter, Order, Policy};
use crate::client::report::{Counters, ShardReport};
use crate::client::{Arrival, Clients, Dispatch, Errand};
use crate::identity::Identity;
use crate::jetstream::report::{Query, Report};
use crate::jetstream::{Inlet, JetStream, Signal};
use crate::links::exchange as links;
use crate::mqtt_store::Store;
use crate::options::Limits;
use crate::routing::{Cause, Crossing, Notice, Origin};
use crate::transport::Shaken;
pub use driver::{Allotment, Command, Driver, Mailbox};
use intake::Intake;
use streams::Streams;

/// The world, as one shard sees it.
pub trait Edge {
    type Sockets: Sockets;

    fn sockets(&mut self) -> &mut Self::Sockets;
    fn now(&mut self) -> Instant;
    fn wall_clock(&mut self) -> jiff::Timestamp;
    fn ring_bell(&mut self, shard: ShardId);
    fn run_errand(&mut self, errand: Errand);
}

type Stream<E> = <<E as Edge>::Sockets as Sockets>::Stream;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// Input enters only here.
    Reap,
    /// Whatever the input's sender knew to be done was stamped before this moment.
    ReadClock,
    /// Takes what another shard has released, up to that moment.
    Collect(ShardId),
    /// Applies what was collected, so that it comes before the input.
    Deliver,
    Parse,
    Stamp,
    Push(ShardId),
    Release,
    Wake,
    /// Output leaves only here, when every shard can see what it tells of.
    Write,
}

/// The steps of one turn, in order.
pub fn turn(port: &Port<Crossing>) -> Vec<Step> {
    let mut steps = vec![Step::Reap, Step::ReadClock];
    steps.extend(port.peer_ids().map(Step::Collect));
    steps.extend([Step::Deliver, Step::Parse, Step::Stamp]);
    steps.extend(port.peer_ids().map(Step::Push));
    steps.extend([Step::Release, Step::Wake, Step::Write]);
    steps
}

/// Sizes the rings between `count` shards.
pub fn sizing(count: usize, limits: &Limits) -> Sizing {
    let peers = count.max(2) - 1;
    // Batches are delivered whether or not their subscribers lag, so all that can be under way to
    // one shard must fit well within the room that a lagging subscriber has left.
    let credit = ((2 << 20) / peers).max(256 * 1024).min(limits.max_pending / 8 / peers);
    Sizing { ring_capacity: 31, credit: credit.max(1) }
}

/// Word from another thread. It is input like any other, and must be given before the clock is read.
pub enum Word<Stream> {
    Place(Stream, Arrival),
    /// A connection with another server, accepted or dialled.
    Link(Stream, links::Arrival),
    /// For the shard that has the topology.
    Undialled(links::Undialled),
    Order(Order),
    /// To a request in the system account.
    Reply(Letter),
    Shaken(Box<Shaken>),
    /// A reload has changed what the server calls itself.
    Rename(Arc<Identity>),
    /// Closes that many clients, as `max_connections` has been lowered.
    Shed(usize),
    /// Closes that many clients, in lame duck mode.
    Dismiss(usize),
    /// JetStream's leaders make way, for which they must still hear their peers.
    Resign,
    /// Handles no more input, while still delivering what other shards have handled.
    StopInput,
    /// JetStream finishes what it has begun, and closes its store.
    StopJetStream,
    /// Flushes and closes every connection.
    Stop,
}

pub struct Shard<E: Edge> {
    dispatch: Dispatch,
    intake: Intake,
    streams: Option<Box<Streams>>,
    sessions: Store,
    words: Vec<Word<Stream<E>>>,
    /// From the authority, to be published once we know of every subscription that came before.
    letters: Vec<Letter>,
    /// The same, from the system account's service.
    replies: Vec<Letter>,
    completions: Completions,
    #[expect(clippy::vec_box, reason = "rings carry handles, and batches go home in theirs")]
    collected: Vec<Box<Batch<Crossing>>>,
    messages_taken: u64,
    stopping: bool,
    must_close_all: bool,
}

impl<E: Edge> Shard<E> {
    /// `seed` is all the entropy that the shard gets, and must be secret.
    pub fn new(
        port: Port<Crossing>,
        policy: Arc<Policy>,
        identity: Arc<Identity>,
        jetstream: Option<JetStream>,
        seed: [u8; 40],
    ) -> Self {
        Self {
            streams: jetstream.map(|jetstream| Box::new(Streams::new(jetstream, policy.clone()))),
            dispatch: Dispatch::new(port, policy, identity, seed),
            intake: Intake::default(),
            sessions: Store::default(),
            words: Vec::new(),
            letters: Vec::new(),
            replies: Vec::new(),
            completions: Completions::default(),
            collected: Vec::new(),
            messages_taken: 0,
            stopping: false,
            must_close_all: false,
        }
    }

    pub fn hear(&mut self, word: Word<Stream<E>>) {
        self.words.push(word);
    }

    #[inline]
    pub fn step(&mut self, step: Step, edge: &mut E) {
        let Dispatch { clients, router, .. } = &mut self.dispatch;
        let port = &mut router.outbound.port;
        match step {
            Step::Reap => {
                edge.sockets().reap(&mut self.completions);
                port.reclaim();
            }
            Step::ReadClock => clients.begin_turn(edge.now(), edge.wall_clock()),
            Step::Collect(source) => port.collect(source, clients.now, &mut self.collected),
            Step::Deliver => {
                self.catch_up(edge.sockets());
                self.deliver();
            }
            Step::Parse => self.parse(edge.sockets()),
            Step::Stamp => router.stamp(|| edge.now()),
            Step::Push(destination) => port.push(destination),
            Step::Release => port.release(),
            Step::Wake => port.wake(|shard| edge.ring_bell(shard)),
            Step::Write => {
                clients.write(edge.sockets());
                clients.links.write(edge.sockets(), &mut clients.errands);
                clients.errands.drain(..).for_each(|errand| edge.run_errand(errand));
            }
        }
    }

    /// Comes first, so that nobody is judged by output that has left, or by rights that have ended.
    fn catch_up(&mut self, sockets: &mut E::Sockets) {
        let dispatch = &mut self.dispatch;
        for sent in self.completions.sent.drain(..) {
            if dispatch.clients.links.has(sent.socket) {
                dispatch.clients.links.handle_sent(sent);
            } else {
                dispatch.clients.handle_sent(sent);
            }
        }
        for word in self.words.drain(..) {
            let Dispatch { clients: Clients { links, .. }, router, .. } = dispatch;
            match word {
                Word::Place(stream, arrival) => {
                    dispatch.clients.admit(sockets.adopt(stream), arrival)
                }
                Word::Link(stream, arrival) => links.admit(sockets.adopt(stream), arrival, router),
                Word::Undialled(undialled) => links.undialled(undialled),
                Word::Order(Order::Answer(socket, verdict) | Order::Revise(socket, verdict))
                    if links.has(socket) =>
                {
                    links.judge(socket, verdict, router)
                }
                Word::Shaken(shaken) if links.has(shaken.socket) => {
                    links.handle_shaken(*shaken, router)
                }
                Word::Order(Order::Policy(policy)) => {
                    let port = &mut dispatch.router.outbound.port;
                    port.set_credit(
                        sizing(port.peer_ids().count() + 1, &policy.options.limits).credit,
                    );
                    dispatch.adopt_policy(policy.clone());
                    if let Some(streams) = &mut self.streams {
                        streams.adopt_policy(policy, dispatch);
                    }
                }
                Word::Order(Order::Answer(socket, answer)) => dispatch.answer(socket, answer),
                Word::Order(Order::Revise(socket, revision)) => dispatch.revise(socket, revision),
                Word::Order(Order::Publish(letter)) => self.letters.push(letter),
                Word::Reply(letter) => self.replies.push(letter),
                Word::Shaken(shaken) => dispatch.clients.handle_shaken(*shaken),
                Word::Rename(identity) => {
                    links.rename(identity.clone());
                    dispatch.clients.identity = identity;
                }
                Word::Shed(count) => dispatch.clients.shed(count),
                Word::Dismiss(count) => dispatch.clients.dismiss(count),
                Word::Resign => self.streams.iter_mut().for_each(|it| it.jetstream.resign()),
                Word::StopInput => {
                    links.stop();
                    dispatch.clients.is_input_stopped = true;
                }
                Word::StopJetStream => self.streams.iter_mut().for_each(|it| it.jetstream.stop()),
                Word::Stop => (self.stopping, self.must_close_all) = (true, true),
            }
        }
    }

    fn deliver(&mut self) {
        if self.collected.is_empty() {
            return;
        }
        let mut batches = mem::take(&mut self.collected);
        batches.sort_unstable_by_key(|batch| (batch.stamp, batch.source()));
        for batch in &batches {
            self.dispatch.router.apply_changes(batch.source(), &batch.cargo);
        }
        for mut batch in batches.drain(..) {
            let Batch { cutoff, horizon, stamp, .. } = *batch;
            self.dispatch.router.set_cause(Some(Cause { source: batch.source(), horizon, stamp }));
            self.messages_taken += batch.cargo.messages().len() as u64;
            if batch.cargo.has_legs() {
                self.dispatch.deliver_traced(&mut batch.cargo, cutoff);
            } else {
                for message in batch.cargo.messages() {
                    self.dispatch.router.deliver(message, cutoff, &mut self.dispatch.clients);
                    self.dispatch.pass_replies();
                }
            }
            for &notice in batch.cargo.notices() {
                self.heed(notice);
            }
            self.dispatch.clients.inbox.memos.extend(batch.cargo.take_memos());
            self.dispatch.clients.links.take_mail(batch.cargo.take_mail());
            self.port().finish(batch);
        }
        self.dispatch.router.set_cause(None);
        self.collected = batches;
    }

    fn parse(&mut self, sockets: &mut E::Sockets) {
        self.letters.drain(..).for_each(|letter| self.dispatch.post(&letter));
        self.replies.drain(..).for_each(|letter| self.dispatch.post_reply(&letter));
        self.dispatch.handle_timeouts();
        self.dispatch.tend_links();
        self.dispatch.announce();
        self.pass_on_notices();

        if let Some(streams) = &mut self.streams {
            streams.claim_credit(&self.dispatch);
        }
        self.intake.resume(&mut self.dispatch);
        for (socket, input) in self.completions.inputs.drain(..) {
            self.intake.take(&mut self.dispatch, socket, input, sockets);
        }
        self.dispatch.serve_sessions(&mut self.sessions);
        if let Some(streams) = &mut self.streams {
            streams.turn(&mut self.dispatch);
        }
        if mem::take(&mut self.must_close_all) {
            self.dispatch.clients.close_all();
            self.dispatch.clients.links.close_all(&mut self.dispatch.router);
        }

        self.dispatch.announce();
        self.dispatch.clients.sweep(&mut self.dispatch.router);
        self.dispatch.tend_links();
        self.dispatch.tell_links();
        self.pass_on_notices();
    }

    /// Tells publishers, here or on their own shards, how their subscribers are doing.
    #[inline]
    fn pass_on_notices(&mut self) {
        let clients = &mut self.dispatch.clients;
        if clients.holds.is_empty() && clients.releases.is_empty() {
            return;
        }
        let (mut holds, releases) =
            (mem::take(&mut clients.holds), mem::take(&mut clients.releases));
        holds.sort_unstable_by(|first, second| second.cmp(first));
        holds.dedup_by_key(|(to, _)| *to);
        // Holds come last: a publisher with two subscribers goes at the pace of the slower.
        let releases = releases.into_iter().map(|to| (to, Notice::Release(to.socket)));
        let holds = holds.into_iter().map(|(to, bytes)| (to, Notice::Hold(to.socket, bytes)));
        for (Origin { shard, .. }, notice) in releases.chain(holds) {
            if shard == self.port().id() {
                self.heed(notice);
            } else {
                self.port().cargo(shard).add_notice(notice);
            }
        }
    }

    fn heed(&mut self, notice: Notice) {
        let Dispatch { clients, router, .. } = &mut self.dispatch;
        match notice {
            Notice::Hold(socket, bytes) => match Inlet::of(socket) {
                Some(inlet) => clients.inbox.signals.push((inlet, Signal::Hold)),
                None => clients.hold(socket, bytes),
            },
            Notice::Release(socket) => match Inlet::of(socket) {
                Some(inlet) => clients.inbox.signals.push((inlet, Signal::Release)),
                None => clients.release(socket),
            },
            Notice::Watching(shard, is_watching) => {
                router.outbound.heed_watching(shard, is_watching);
            }
        }
    }

    pub fn port(&mut self) -> &mut Port<Crossing> {
        &mut self.dispatch.router.outbound.port
    }

    /// When the next turn is due, unless a socket or another thread asks for one sooner.
    pub fn deadline(&self) -> Instant {
        let has_work = !self.words.is_empty() || self.intake.has_work(&self.dispatch.router);
        let streams = self.streams.as_ref().map(|streams| streams.deadline(&self.dispatch));
        let own = if has_work { Instant::ZERO } else { self.dispatch.deadline() };
        let sessions = self.sessions.deadline(&self.dispatch.clients.for_sessions);
        own.min(streams.unwrap_or(Instant::NEVER)).min(sessions)
    }

    /// Between turns. Frees the pooled room that has not been needed since the last call.
    pub fn trim(&mut self) {
        self.port().trim();
        self.dispatch.clients.trim();
    }

    /// Between turns.
    pub fn inspect(&mut self, query: &Query) -> Report {
        let streams = self.streams.as_mut();
        streams.map(|streams| streams.report(query, &mut self.dispatch)).unwrap_or_default()
    }

    /// Between turns.
    pub fn dispatch(&mut self) -> &mut Dispatch {
        &mut self.dispatch
    }

    pub fn has_resigned(&self) -> bool {
        self.streams.as_ref().is_none_or(|streams| !streams.jetstream.is_resigning())
    }

    pub fn has_jetstream_stopped(&self) -> bool {
        self.streams.as_ref().is_none_or(|streams| streams.jetstream.has_stopped())
    }

    pub fn has_stopped(&self) -> bool {
        self.stopping && self.dispatch.clients.is_empty() && self.dispatch.clients.links.is_empty()
    }

    /// All that the logic knows of itself. The driver adds the CPU and the load.
    pub fn report(&self) -> ShardReport {
        let (clients, outbound) = (&self.dispatch.clients, &self.dispatch.router.outbound);
        let (ring_depth, ring_bytes) = outbound.port.away();
        let mut report = ShardReport {
            id: outbound.port.id().index(),
            connections: clients.count(),
            subscriptions: clients.subscription_count(),
            pending_bytes: clients.pending_bytes(),
            counters: Counters {
                cross_shard_out: outbound.messages_sent,
                cross_shard_in: self.messages_taken,
                ..clients.counters
            },
            ring_depth,
            ring_bytes,
            ..ShardReport::default()
        };
        clients.add_links_to(&mut report);
        report
    }

    #[cfg(test)]
    pub fn knows_interest(&self) -> bool {
        self.dispatch.router.knows_interest()
    }
}
