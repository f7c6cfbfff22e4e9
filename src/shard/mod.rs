//! One shard's logic, as a turn of steps whose order keeps the shards invisible to clients.
//!
//! It touches the world only through [`Edge`], so the simulator runs the same steps as the driver.

mod driver;
mod intake;

use std::mem;
use std::sync::Arc;

use midge_shards::mesh::{Batch, Port, Sizing};
use midge_shards::{Completions, Instant, ShardId, Sockets};

use crate::client::{Arrival, Clients};
use crate::identity::Identity;
use crate::monitor::{Counters, ShardReport};
use crate::options::{Limits, Options};
use crate::routing::{Crossing, Notice, Origin, Router};
pub use driver::{Command, Driver, Mailbox};
use intake::Intake;

/// The world, as one shard sees it.
pub trait Edge {
    type Sockets: Sockets;

    fn sockets(&mut self) -> &mut Self::Sockets;
    fn now(&mut self) -> Instant;
    fn ring_bell(&mut self, shard: ShardId);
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

pub struct Shard<E: Edge> {
    clients: Clients,
    router: Router,
    intake: Intake,
    arrivals: Vec<(Stream<E>, Arrival)>,
    completions: Completions,
    #[expect(clippy::vec_box, reason = "rings carry handles, and batches go home in theirs")]
    collected: Vec<Box<Batch<Crossing>>>,
    messages_taken: u64,
    stopping: bool,
}

impl<E: Edge> Shard<E> {
    pub fn new(
        port: Port<Crossing>,
        options: Arc<Options>,
        identity: Arc<Identity>,
        seed: u64,
    ) -> Self {
        Self {
            clients: Clients::new(port.id(), options.clone(), identity),
            router: Router::new(port, options.match_cache, seed),
            intake: Intake::default(),
            arrivals: Vec::new(),
            completions: Completions::default(),
            collected: Vec::new(),
            messages_taken: 0,
            stopping: false,
        }
    }

    /// Takes a new connection in the next turn.
    pub fn place(&mut self, stream: Stream<E>, arrival: Arrival) {
        self.arrivals.push((stream, arrival));
    }

    /// Handles no more input, while still delivering what other shards have handled.
    pub fn stop_input(&mut self) {
        self.intake.stop();
    }

    /// Flushes and closes every connection, starting in the next turn.
    pub fn stop(&mut self) {
        self.stopping = true;
    }

    #[inline]
    pub fn step(&mut self, step: Step, edge: &mut E) {
        let port = &mut self.router.outbound.port;
        match step {
            Step::Reap => {
                edge.sockets().reap(&mut self.completions);
                port.reclaim();
            }
            Step::ReadClock => self.clients.begin_turn(edge.now()),
            Step::Collect(source) => port.collect(source, self.clients.now, &mut self.collected),
            Step::Deliver => self.deliver(),
            Step::Parse => self.parse(edge.sockets()),
            Step::Stamp => self.router.stamp(|| edge.now()),
            Step::Push(destination) => port.push(destination),
            Step::Release => port.release(),
            Step::Wake => port.wake(|shard| edge.ring_bell(shard)),
            Step::Write => self.clients.write(edge.sockets()),
        }
    }

    fn deliver(&mut self) {
        // First, so that no subscriber is judged by output that has already left.
        for sent in self.completions.sent.drain(..) {
            self.clients.handle_sent(sent);
        }
        if self.collected.is_empty() {
            return;
        }
        let mut batches = mem::take(&mut self.collected);
        batches.sort_unstable_by_key(|batch| (batch.stamp, batch.source()));
        for batch in &batches {
            self.router.apply_changes(batch.source(), &batch.cargo);
        }
        for batch in batches.drain(..) {
            let messages = batch.cargo.messages();
            self.messages_taken += messages.len() as u64;
            for message in messages {
                self.router.deliver(message, batch.cutoff, &mut self.clients);
            }
            for &notice in batch.cargo.notices() {
                self.heed(notice);
            }
            self.router.outbound.port.finish(batch);
        }
        self.collected = batches;
        self.pass_on_notices();
    }

    fn parse(&mut self, sockets: &mut E::Sockets) {
        for (stream, arrival) in self.arrivals.drain(..) {
            self.clients.admit(sockets.adopt(stream), arrival);
        }
        self.clients.handle_timeouts();
        self.pass_on_notices();
        self.intake.resume(&mut self.clients, &mut self.router);
        for (socket, input) in self.completions.inputs.drain(..) {
            self.intake.take(&mut self.clients, &mut self.router, socket, input, sockets);
        }
        if mem::take(&mut self.stopping) {
            self.clients.close_all();
        }
        self.clients.sweep(&mut self.router);
        self.pass_on_notices();
    }

    /// Tells publishers, here or on their own shards, how their subscribers are doing.
    #[inline]
    fn pass_on_notices(&mut self) {
        if self.clients.holds.is_empty() && self.clients.releases.is_empty() {
            return;
        }
        let mut holds = mem::take(&mut self.clients.holds);
        holds.sort_unstable();
        holds.dedup();
        // Holds come last: a publisher with two subscribers goes at the pace of the slower.
        let releases = mem::take(&mut self.clients.releases);
        let releases = releases.into_iter().map(|to| (to, Notice::Release(to.socket)));
        for (Origin { shard, .. }, notice) in
            releases.chain(holds.into_iter().map(|to| (to, Notice::Hold(to.socket))))
        {
            if shard == self.port().id() {
                self.heed(notice);
            } else {
                self.port().cargo(shard).add_notice(notice);
            }
        }
    }

    fn heed(&mut self, notice: Notice) {
        match notice {
            Notice::Hold(socket) => self.clients.hold(socket),
            Notice::Release(socket) => self.clients.release(socket),
        }
    }

    pub fn port(&mut self) -> &mut Port<Crossing> {
        &mut self.router.outbound.port
    }

    /// When the next turn is due, unless a socket or another shard asks for one sooner.
    pub fn deadline(&self) -> Instant {
        if self.intake.has_work(&self.router) { Instant::ZERO } else { self.clients.deadline() }
    }

    pub fn connections(&self) -> usize {
        self.clients.count()
    }

    /// All that the logic knows of itself. The driver adds the CPU and the load.
    pub fn report(&self) -> ShardReport {
        let outbound = &self.router.outbound;
        let (ring_depth, ring_bytes) = outbound.port.away();
        ShardReport {
            id: outbound.port.id().index(),
            connections: self.clients.count(),
            subscriptions: self.router.subscription_count(),
            pending_bytes: self.clients.pending_bytes(),
            counters: Counters {
                cross_shard_out: outbound.messages_sent,
                cross_shard_in: self.messages_taken,
                ..self.clients.counters
            },
            ring_depth,
            ring_bytes,
            ..ShardReport::default()
        }
    }

    #[cfg(test)]
    pub fn knows_interest(&self) -> bool {
        self.router.knows_interest()
    }
}
