//! The [steering clients](crate::simulator::jetstream::steering) on three servers, through a storm.

use std::collections::BTreeSet;
use std::time::Duration;

use fastrand::Rng;

use super::faults::{Mishap, Weather};
use super::log;
use super::site::Site;
use crate::simulator::jetstream::connection::Connection;
use crate::simulator::jetstream::steering::{Steering, expected_sights};
use crate::simulator::jetstream::store::Flushing;
use crate::simulator::jetstream::{Outcome, Violation};
use crate::simulator::seeds;

const SEEDS: u64 = 3;
const SERVERS: usize = 3;
const MOVES: usize = 500;
const MISHAPS: [Mishap; 8] = [
    Mishap::Partition,
    Mishap::Loss,
    Mishap::Pause,
    Mishap::ClockJump,
    Mishap::ClockJump,
    Mishap::Kill,
    Mishap::CleanStop,
    Mishap::PowerCut,
];
const ROUND: Duration = Duration::from_millis(1500);
/// For silent links to be given up, and for all the work to be done.
const ROUNDS_MAX: usize = 50;

struct Run {
    site: Site,
    clients: Steering,
    random: Rng,
}

impl Run {
    fn complete(seed: u64) -> Outcome<Steering> {
        let mut random = Rng::with_seed(seed);
        let mut weather = Weather::new(Vec::new(), random.fork());
        let site = Site::new(SERVERS, Flushing::Honest, random.fork());
        let mut run = Self { site, clients: Steering::new(SERVERS), random };
        run.repeat(Steering::set_up, Steering::is_set_up)?;
        ensure!(run.clients.is_set_up(), Stuck, "the streams and consumers are not made");
        for _ in 0..MOVES {
            let Self { site, clients, random } = &mut run;
            if let Some(node) = &site.machines[random.usize(..SERVERS)].node {
                clients.act(&node.connections.ledger, random);
            }
            let mut pause = Duration::from_millis(match random.u8(..25) {
                0 => random.u64(..2000),
                _ => random.u64(..20),
            });
            if random.u8(..30) == 0 {
                pause += weather.inflict(random.choice(MISHAPS).expect("there are some"), site);
            }
            run.pass(pause)?;
        }
        weather.clear(&mut run.site);
        // By then nothing that was sent in the storm can take effect any more.
        run.pass(Duration::from_secs(10))?;
        run.repeat(Steering::drain, Steering::is_done)?;
        run.clients.verdict().map(|()| run.clients)
    }

    fn repeat(
        &mut self,
        work: fn(&mut Steering, &Connection),
        is_done: fn(&Steering) -> bool,
    ) -> Outcome {
        for _ in 0..ROUNDS_MAX {
            if is_done(&self.clients) {
                break;
            }
            if let Some(node) = self.site.nodes().next() {
                work(&mut self.clients, &node.connections.ledger);
            }
            self.pass(ROUND)?;
        }
        Ok(())
    }

    fn pass(&mut self, time: Duration) -> Outcome {
        let end = self.site.clock.tick() + time;
        loop {
            for node in self.site.nodes() {
                self.clients.hear(&mut node.connections.ledger, &mut self.random)?;
            }
            if self.site.advance(end)? {
                return Ok(());
            }
        }
    }
}

#[test]
fn orders_pins_and_copies_hold_through_failovers() {
    let mut sights = BTreeSet::new();
    for seed in seeds(SEEDS) {
        match log::follow(|| Run::complete(seed)) {
            Ok(clients) => sights.extend(clients.sights),
            Err(Violation(fault, detail)) => panic!("MIDGE_SEED={seed}: {fault:?}: {detail}"),
        }
    }
    if seeds(SEEDS).count() >= SEEDS as usize {
        assert_eq!(sights, expected_sights());
    }
}
