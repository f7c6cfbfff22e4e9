//! A server's shards, which take steps and sleep as their drivers would have them.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use midge_shards::Instant;
use midge_shards::mesh::{Sizing, mesh};

use super::network::{Clock, Host, Stream, Wire};
use crate::auth::exchange::Policy;
use crate::client::{Arrival, Errand, Seating};
use crate::identity::Identity;
use crate::jetstream::JetStream;
use crate::shard::{self, Shard, Step, Word};

pub struct Shards {
    clock: Clock,
    bells: Rc<[Cell<bool>]>,
    nodes: Vec<Node>,
    seating: Seating,
    connections: u64,
    /// The step before which shards are most often preempted in this run.
    weak_spot: usize,
    pub chained_a_ring: bool,
}

struct Node {
    shard: Shard<Host>,
    host: Host,
    steps: Vec<Step>,
    /// The next step. One past the last is the attempt to sleep.
    next: usize,
    asleep_until: Option<Instant>,
    /// Nothing wakes it before then, and it may be in the middle of a turn.
    frozen_until: Option<Instant>,
    /// Moves of others that it sits out, as if it had been preempted.
    stall: usize,
}

/// For a server that has no links.
pub fn lone_identity() -> Identity {
    Identity {
        id: "ID".into(),
        name: "sim".into(),
        host: "host".into(),
        port: 1,
        addresses: Default::default(),
        sequence: Arc::default(),
    }
}

impl Shards {
    /// One for each of `jetstreams`, over rings that hold one batch. `reorder` may tamper with each
    /// shard's turn.
    pub fn new(
        jetstreams: Vec<Option<JetStream>>,
        policy: &Arc<Policy>,
        credit: usize,
        clock: Clock,
        random: &mut Rng,
        reorder: impl Fn(&mut Vec<Step>),
    ) -> Self {
        Self::named(lone_identity(), jetstreams, policy, credit, clock, random, reorder)
    }

    pub fn named(
        identity: Identity,
        jetstreams: Vec<Option<JetStream>>,
        policy: &Arc<Policy>,
        credit: usize,
        clock: Clock,
        random: &mut Rng,
        reorder: impl Fn(&mut Vec<Step>),
    ) -> Self {
        let (count, identity) = (jetstreams.len(), Arc::new(identity));
        let credit = shard::sizing(count, &policy.options.limits).credit.min(credit);
        let ports = mesh(count, Sizing { ring_capacity: 1, credit });
        let bells: Rc<[Cell<bool>]> = (0..count).map(|_| Cell::default()).collect();
        let nodes = ports.into_iter().zip(jetstreams).map(|(port, jetstream)| {
            let mut steps = shard::turn(&port);
            reorder(&mut steps);
            let seed = [(); 40].map(|()| random.u8(..));
            let shard = Shard::new(port, policy.clone(), identity.clone(), jetstream, seed);
            let host = Host::new(clock.clone(), bells.clone(), random.fork());
            Node { shard, host, steps, next: 0, asleep_until: None, frozen_until: None, stall: 0 }
        });
        let nodes: Vec<_> = nodes.collect();
        Self {
            weak_spot: random.usize(..=nodes[0].steps.len()),
            nodes,
            clock,
            bells,
            seating: Seating::new(count, Arc::new(usize::MAX.into())),
            connections: 0,
            chained_a_ring: false,
        }
    }

    pub fn count(&self) -> usize {
        self.nodes.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = &Shard<Host>> {
        self.nodes.iter().map(|node| &node.shard)
    }

    pub fn get(&mut self, index: usize) -> &mut Shard<Host> {
        &mut self.nodes[index].shard
    }

    pub fn take_errands(&mut self) -> Vec<Errand> {
        let mut errands = Vec::new();
        self.nodes.iter_mut().for_each(|node| errands.append(&mut node.host.errands));
        errands
    }

    /// `capacity` is what the wire holds on the way to the client.
    pub fn connect(&mut self, capacity: usize) -> Stream {
        let wire = Rc::new(RefCell::new(Wire { capacity, ..Wire::default() }));
        let (shard, seat) = self.seating.seat();
        let address = ([127, 0, 0, 1], 1).into();
        let arrival = Arrival {
            cid: self.connections,
            address,
            entrance: crate::access::spec::Entrance::Client,
            seat,
            nonce: [0; 11],
        };
        self.connections += 1;
        self.tell(shard.index(), Word::Place(wire.clone(), arrival));
        wire
    }

    pub fn tell(&mut self, index: usize, word: Word<Stream>) {
        self.nodes[index].shard.hear(word);
        self.wake(index);
    }

    pub fn wake(&self, index: usize) {
        self.bells[index].set(true);
    }

    /// When the first of the sleepers is to get up by itself.
    pub fn deadline(&self) -> Instant {
        let sleepers = self.nodes.iter().filter_map(|node| node.frozen_until.or(node.asleep_until));
        sleepers.min().unwrap_or(Instant::NEVER)
    }

    pub fn freeze(&mut self, index: usize, until: Instant) {
        self.nodes[index].frozen_until = Some(until);
    }

    pub fn thaw(&mut self) {
        self.nodes.iter_mut().for_each(|node| node.frozen_until = None);
    }

    pub fn is_any_frozen(&self) -> bool {
        self.nodes.iter().any(|node| node.frozen_until.is_some())
    }

    /// Picks one, which takes a few steps unless it has been preempted.
    pub fn move_one(&mut self, random: &mut Rng) {
        let (count, index) = (self.nodes.len(), random.usize(..self.nodes.len()));
        let node = &mut self.nodes[index];
        if node.stall > 0 {
            node.stall -= 1;
            return;
        }
        if random.u8(..4) == 0 {
            node.stall = random.usize(..40 / count.min(8));
        }
        if random.u8(..50) == 0 {
            self.clock.skip_to(self.clock.tick() + Duration::from_millis(3));
        }
        for _ in 0..random.usize(1..=node.steps.len() * 2) {
            if !self.step(index) {
                break;
            }
            let node = &mut self.nodes[index];
            if node.next == self.weak_spot && random.u8(..3) == 0 {
                node.stall = random.usize(..60 / count.min(8));
                break;
            }
        }
    }

    /// Each takes a few steps. Returns false if all are asleep.
    pub fn move_all(&mut self, random: &mut Rng) -> bool {
        let mut moved = false;
        for index in 0..self.nodes.len() {
            let steps = random.usize(1..=self.nodes[index].steps.len() * 2);
            moved |= (0..steps).take_while(|_| self.step(index)).count() > 0;
        }
        moved
    }

    /// Has a shard take one step, as its driver would. Returns false if it is asleep.
    fn step(&mut self, index: usize) -> bool {
        let (node, now) = (&mut self.nodes[index], self.clock.tick());
        node.frozen_until.take_if(|until| *until <= now);
        if node.frozen_until.is_some() {
            return false;
        }
        if let Some(deadline) = node.asleep_until {
            if deadline > now && !self.bells[index].get() && !node.host.has_completions() {
                return false;
            }
            node.asleep_until = None;
            node.shard.port().get_up();
        }
        if node.next == 0 {
            self.bells[index].set(false);
        }
        if let Some(&step) = node.steps.get(node.next) {
            node.shard.step(step, &mut node.host);
            node.next += 1;
        } else {
            node.next = 0;
            self.chained_a_ring |= node.shard.port().away().0 >= self.bells.len();
            let deadline = node.shard.deadline();
            node.asleep_until =
                (deadline > now && node.shard.port().fall_asleep()).then_some(deadline);
        }
        true
    }
}
