//! The shards and clients of one run, and the scheduler that picks who moves next.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use midge_shards::Instant;
use midge_shards::mesh::{Sizing, mesh};

use super::actor::Actor;
use super::history::History;
use super::model::{self, Violation};
use super::network::{Clock, Host, Wire};
use crate::auth::exchange::Policy;
use crate::client::{Arrival, Seating};
use crate::identity::Identity;
use crate::monitor::Counters;
use crate::options::Options;
use crate::shard::{self, Shard, Step, Word};

const OPERATIONS: usize = 250;
/// Longer than any hold, and shorter than the time between pings.
const PATIENCE: Duration = Duration::from_secs(3);

pub struct Run {
    pub history: History,
    pub shards: usize,
    pub chained_a_ring: bool,
    pub counters: Counters,
}

struct Node {
    shard: Shard<Host>,
    host: Host,
    steps: Vec<Step>,
    /// The next step. One past the last is the attempt to sleep.
    next: usize,
    asleep_until: Option<Instant>,
    /// Moves of others that it sits out, as if it had been preempted.
    stall: usize,
}

pub struct World {
    random: fastrand::Rng,
    clock: Clock,
    bells: Rc<[Cell<bool>]>,
    nodes: Vec<Node>,
    seating: Seating,
    actors: Vec<Actor>,
    history: History,
    /// The step before which shards are most often preempted in this run.
    weak_spot: usize,
    has_laggards: bool,
    chained_a_ring: bool,
}

impl World {
    /// `reorder` may tamper with each shard's turn.
    pub fn new(seed: u64, reorder: impl Fn(&mut Vec<Step>)) -> Self {
        let mut random = fastrand::Rng::with_seed(seed);
        let count = match seed % 30 {
            0 => 1,
            1 => 64,
            2 => random.usize(6..64),
            _ => random.usize(2..6),
        };
        let has_laggards = random.u8(..4) == 0;
        let mut options = Options::default();
        options.limits.ping_max = u32::MAX;
        options.limits.write_deadline = Duration::MAX;
        if has_laggards {
            options.limits.max_pending = 6000;
        }
        let credit = shard::sizing(count, &options.limits).credit.min(1 << random.u8(0..14));
        let ports = mesh(count, Sizing { ring_capacity: 1, credit });

        let identity = Identity {
            id: "ID".into(),
            name: "sim".into(),
            host: "host".into(),
            port: 1,
            sequence: Arc::default(),
        };
        let policy = Arc::new(Policy::open(Arc::new(options)));
        let (identity, clock) = (Arc::new(identity), Clock::default());
        let bells: Rc<[Cell<bool>]> = (0..count).map(|_| Cell::default()).collect();
        let nodes = ports.into_iter().map(|port| {
            let mut steps = shard::turn(&port);
            reorder(&mut steps);
            let shard = Shard::new(
                port,
                policy.clone(),
                identity.clone(),
                None,
                [(); 40].map(|()| random.u8(..)),
            );
            let host = Host::new(clock.clone(), bells.clone(), random.fork());
            Node { shard, host, steps, next: 0, asleep_until: None, stall: 0 }
        });
        let nodes: Vec<_> = nodes.collect();
        Self {
            weak_spot: random.usize(..=nodes[0].steps.len()),
            nodes,
            random,
            clock,
            bells,
            seating: Seating::new(count, Arc::new(usize::MAX.into())),
            actors: Vec::new(),
            history: History::default(),
            has_laggards,
            chained_a_ring: false,
        }
    }

    pub fn run(mut self) -> Result<Run, Violation> {
        let clients = self.nodes.len() + self.random.usize(0..3);
        (0..clients.max(2)).for_each(|_| self.connect());
        // How many moves the shards make for each of the clients', and so how much races.
        let shard_moves = self.nodes.len() << self.random.u8(0..4);
        let mut operations = 0;
        while operations < OPERATIONS {
            match self.random.usize(..shard_moves + 1) {
                0 => operations += self.move_a_client(),
                _ => self.move_a_shard(),
            }
        }
        self.settle()?;
        if let Some(client) = self.actors.iter().position(|actor| !actor.is_answered()) {
            return Err(Violation::Stuck { client });
        }
        model::check(&self.history)?;
        let history = self.history.clone();
        self.close_and_check_for_leaks()?;

        let mut counters = Counters::default();
        for report in self.nodes.iter().map(|node| node.shard.report()) {
            counters.stalled_clients += report.counters.stalled_clients;
            counters.slow_consumers += report.counters.slow_consumers;
        }
        Ok(Run { history, shards: self.nodes.len(), chained_a_ring: self.chained_a_ring, counters })
    }

    fn connect(&mut self) {
        let is_a_laggard = self.has_laggards && self.random.u8(..3) == 0;
        // Beside laggards max_pending is small, and the others must not be cut off for a slow wire.
        let is_narrow = is_a_laggard || !self.has_laggards && self.random.bool();
        let capacity = if is_narrow { self.random.usize(20..400) } else { usize::MAX };
        let wire = Rc::new(RefCell::new(Wire { capacity, ..Wire::default() }));
        let (shard, seat) = self.seating.seat();
        let arrival = Arrival {
            cid: self.actors.len() as u64,
            address: ([127, 0, 0, 1], 1).into(),
            seat,
            nonce: [0; 11],
        };
        self.nodes[shard.index()].shard.hear(Word::Place(wire.clone(), arrival));
        self.bells[shard.index()].set(true);
        let echo = self.random.u8(..4) != 0;
        self.actors.push(Actor::connect(wire, echo, is_a_laggard, &mut self.history));
    }

    /// Has a client act on all that anyone could know by now. Returns how much it did.
    fn move_a_client(&mut self) -> usize {
        for actor in self.actors.iter_mut().filter(|actor| !actor.is_a_laggard) {
            actor.read(self.clock.tick(), &mut self.history);
        }
        let active = self.actors.iter_mut().filter(|actor| !actor.is_finished());
        let mut active: Vec<_> = active.collect();
        let Some(actor) = self.random.choice(&mut active) else {
            self.connect();
            return 0;
        };
        let mut done = 0;
        while done == 0 || !actor.is_finished() && self.random.bool() {
            actor.act(&mut self.random, self.clock.tick(), &mut self.history);
            done += 1;
        }
        if actor.is_finished() {
            self.connect();
        }
        done
    }

    fn move_a_shard(&mut self) {
        let (count, index) = (self.nodes.len(), self.random.usize(..self.nodes.len()));
        let node = &mut self.nodes[index];
        if node.stall > 0 {
            node.stall -= 1;
            return;
        }
        if self.random.u8(..4) == 0 {
            node.stall = self.random.usize(..40 / count.min(8));
        }
        if self.random.u8(..50) == 0 {
            self.clock.skip_to(self.clock.tick() + Duration::from_millis(3));
        }
        for _ in 0..self.random.usize(1..=node.steps.len() * 2) {
            if !self.step(index) {
                break;
            }
            let node = &mut self.nodes[index];
            if node.next == self.weak_spot && self.random.u8(..3) == 0 {
                node.stall = self.random.usize(..60 / count.min(8));
                break;
            }
        }
    }

    /// Has a shard take one step, as its driver would. Returns false if it is asleep.
    fn step(&mut self, index: usize) -> bool {
        let (node, now) = (&mut self.nodes[index], self.clock.tick());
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

    /// Runs until every shard is asleep and every client has read everything.
    fn settle(&mut self) -> Result<(), Violation> {
        for _ in 0..100_000 {
            let mut moved = false;
            for index in 0..self.nodes.len() {
                let steps = self.random.usize(1..=self.nodes[index].steps.len() * 2);
                moved |= (0..steps).take_while(|_| self.step(index)).count() > 0;
            }
            for actor in self.actors.iter_mut().filter(|actor| actor.can_read()) {
                actor.read(self.clock.tick(), &mut self.history);
                moved = true;
            }
            if !moved {
                let deadline = self.nodes.iter().filter_map(|node| node.asleep_until).min();
                match deadline.filter(|&deadline| deadline < self.clock.tick() + PATIENCE) {
                    Some(deadline) => self.clock.skip_to(deadline),
                    None => return Ok(()),
                }
            }
        }
        Err(Violation::NeverSettles)
    }

    fn close_and_check_for_leaks(&mut self) -> Result<(), Violation> {
        for actor in self.actors.iter_mut().filter(|actor| !actor.is_finished()) {
            actor.close(self.random.bool(), self.clock.tick(), &mut self.history);
        }
        // Sleepers hear of interest, and get their batches back, only when something wakes them.
        for _ in 0..2 {
            self.settle()?;
            self.bells.iter().for_each(|bell| bell.set(true));
        }
        self.settle()?;
        let leaks = |node: &Node| {
            let report = node.shard.report();
            node.shard.knows_interest()
                || report.connections + report.subscriptions + report.ring_bytes > 0
        };
        self.nodes
            .iter()
            .position(leaks)
            .map_or(Ok(()), |shard| Err(Violation::LeftBehind { shard }))
    }
}
