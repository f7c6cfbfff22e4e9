//! The shards and clients of one run, and the scheduler that picks who moves next.

use std::sync::Arc;
use std::time::Duration;

use super::actor::Actor;
use super::history::History;
use super::model::{self, Violation};
use super::network::{Clock, Host};
use super::shards::Shards;
use crate::auth::exchange::Policy;
use crate::client::report::Counters;
use crate::options::Options;
use crate::shard::{Shard, Step};

const OPERATIONS: usize = 250;
/// Longer than any hold, and shorter than the time between pings.
const PATIENCE: Duration = Duration::from_secs(3);

pub struct Run {
    pub history: History,
    pub shards: usize,
    pub chained_a_ring: bool,
    pub counters: Counters,
}

pub struct World {
    random: fastrand::Rng,
    clock: Clock,
    shards: Shards,
    actors: Vec<Actor>,
    history: History,
    has_laggards: bool,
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
        let (policy, clock) = (Arc::new(Policy::open(Arc::new(options))), Clock::default());
        let (jetstreams, credit) = ((0..count).map(|_| None).collect(), 1 << random.u8(0..14));
        let shards = Shards::new(jetstreams, &policy, credit, clock.clone(), &mut random, reorder);
        Self {
            random,
            clock,
            shards,
            actors: Vec::new(),
            history: History::default(),
            has_laggards,
        }
    }

    pub fn run(mut self) -> Result<Run, Violation> {
        let clients = self.shards.count() + self.random.usize(0..3);
        (0..clients.max(2)).for_each(|_| self.connect());
        // How many moves the shards make for each of the clients', and so how much races.
        let shard_moves = self.shards.count() << self.random.u8(0..4);
        let mut operations = 0;
        while operations < OPERATIONS {
            match self.random.usize(..shard_moves + 1) {
                0 => operations += self.move_a_client(),
                _ => self.shards.move_one(&mut self.random),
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
        for report in self.shards.iter().map(Shard::report) {
            counters.stalled_clients += report.counters.stalled_clients;
            counters.slow_consumers += report.counters.slow_consumers;
        }
        Ok(Run {
            history,
            shards: self.shards.count(),
            chained_a_ring: self.shards.chained_a_ring,
            counters,
        })
    }

    fn connect(&mut self) {
        let is_a_laggard = self.has_laggards && self.random.u8(..3) == 0;
        // Beside laggards max_pending is small, and the others must not be cut off for a slow wire.
        let is_narrow = is_a_laggard || !self.has_laggards && self.random.bool();
        let capacity = if is_narrow { self.random.usize(20..400) } else { usize::MAX };
        let wire = self.shards.connect(capacity);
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

    /// Runs until every shard is asleep and every client has read everything.
    fn settle(&mut self) -> Result<(), Violation> {
        for _ in 0..100_000 {
            let mut moved = self.shards.move_all(&mut self.random);
            for actor in self.actors.iter_mut().filter(|actor| actor.can_read()) {
                actor.read(self.clock.tick(), &mut self.history);
                moved = true;
            }
            if !moved {
                if self.shards.deadline() >= self.clock.tick() + PATIENCE {
                    return Ok(());
                }
                self.clock.skip_to(self.shards.deadline());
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
            (0..self.shards.count()).for_each(|index| self.shards.wake(index));
        }
        self.settle()?;
        let leaks = |shard: &Shard<Host>| {
            let report = shard.report();
            shard.knows_interest()
                || report.connections + report.subscriptions + report.ring_bytes > 0
        };
        self.shards
            .iter()
            .position(leaks)
            .map_or(Ok(()), |shard| Err(Violation::LeftBehind { shard }))
    }
}
