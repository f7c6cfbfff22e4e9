//! The steering clients on one server, whose power is cut at any point.

use std::collections::BTreeSet;
use std::time::Duration;

use fastrand::Rng;
use midge_storage::disk::Simulated;

use super::{Steering, expected_sights};
use crate::simulator::jetstream::server::Server;
use crate::simulator::jetstream::store::Setup;
use crate::simulator::jetstream::{Outcome, Violation};
use crate::simulator::network::Clock;
use crate::simulator::seeds;

const SEEDS: u64 = 8;
const LIVES: usize = 6;
const MOVES_PER_LIFE: usize = 60;
/// Far fewer seconds than a clock is ever set back by.
const DRAINS_MAX: usize = 20;

struct Run {
    server: Server,
    clients: Steering,
    random: Rng,
}

impl Run {
    fn complete(seed: u64) -> Outcome<Steering> {
        let mut random = Rng::with_seed(seed);
        let server = start(Simulated::new(seed), Clock::default(), &mut random)?;
        let mut run = Self { server, clients: Steering::new(1), random };
        run.clients.set_up(&run.server.connections[0]);
        run.pass(Duration::from_secs(1))?;
        ensure!(run.clients.is_set_up(), Stuck, "the streams and consumers are not made");
        for _ in 0..LIVES {
            run.live()?;
            let (disk, clock) = (run.server.store.disk.crash(), run.server.clock.clone());
            clock.set_epoch(jiff::Timestamp::from_second(run.random.i64(0..10_000)).unwrap());
            run.server = start(disk, clock, &mut run.random)?;
        }
        for _ in 0..DRAINS_MAX {
            if !run.clients.is_done() {
                run.clients.drain(&run.server.connections[0]);
                run.pass(Duration::from_millis(1500))?;
            }
        }
        run.clients.verdict().map(|()| run.clients)
    }

    /// It ends with the disk at work.
    fn live(&mut self) -> Outcome {
        for _ in 0..MOVES_PER_LIFE {
            if self.random.u8(..15) == 0 {
                let time = Duration::from_millis(self.random.u64(..1500));
                self.pass(time)?;
            }
            self.clients.act(&self.server.connections[0], &mut self.random);
            for _ in 0..self.random.u8(..6) {
                self.server.lull()?;
                self.clients.hear(&mut self.server.connections[0], &mut self.random)?;
                self.server.store.step(&self.server.shards);
            }
        }
        Ok(())
    }

    fn pass(&mut self, time: Duration) -> Outcome {
        let Self { server, clients, random } = self;
        let end = server.clock.tick() + time;
        while server.clock.tick() < end {
            server.rest()?;
            if server.connections[0].frames.is_empty() {
                server.clock.skip_to(server.shards.deadline().min(end));
            }
            clients.hear(&mut server.connections[0], random)?;
        }
        Ok(())
    }
}

fn start(disk: Simulated, clock: Clock, random: &mut Rng) -> Outcome<Server> {
    let mut server =
        Server::start(disk, Setup::random(None, random), clock, random.fork(), |_| Ok(()))?;
    server.connect(usize::MAX);
    Ok(server)
}

#[test]
fn orders_pins_and_copies_hold_through_power_cuts() {
    let mut sights = BTreeSet::new();
    for seed in seeds(SEEDS) {
        match Run::complete(seed) {
            Ok(clients) => sights.extend(clients.sights),
            Err(Violation(fault, detail)) => panic!("MIDGE_SEED={seed}: {fault:?}: {detail}"),
        }
    }
    if seeds(SEEDS).count() >= SEEDS as usize {
        assert_eq!(sights, expected_sights());
    }
}
