//! Restores in a cluster, each of which meets a fault somewhere on its way.

use std::collections::BTreeSet;
use std::time::Duration;

use fastrand::Rng;

use super::faults::{Mishap, Weather};
use super::health::States;
use super::log;
use super::site::Site;
use crate::simulator::jetstream::restorer::{Fate, Restorer};
use crate::simulator::jetstream::store::Flushing;
use crate::simulator::jetstream::{Fault, Outcome, Violation};
use crate::simulator::seeds;

const SEEDS: u64 = 2;
const ATTEMPTS: usize = 6;
const MISHAPS: [Mishap; 8] = [
    Mishap::Partition,
    Mishap::OneWay,
    Mishap::Loss,
    Mishap::Pause,
    Mishap::Kill,
    Mishap::CleanStop,
    Mishap::PowerCut,
    Mishap::Blackout,
];

struct World {
    site: Site,
    restorer: Restorer,
    states: States,
}

impl World {
    /// Or for so many `steps`.
    fn pass(&mut self, time: Duration, steps: usize) -> Outcome {
        let end = self.site.clock.tick() + time;
        for _ in 0..steps {
            for node in self.site.nodes() {
                self.restorer.hear(&mut node.connections.ledger, true)?;
            }
            if self.site.advance(end)? {
                break;
            }
        }
        Ok(())
    }

    fn await_health(&mut self) -> Outcome {
        let mut ailment = None;
        for _ in 0..120 {
            self.pass(Duration::from_millis(490), usize::MAX)?;
            ailment = self.states.examine(&mut self.site)?;
            if ailment.is_none() {
                break;
            }
        }
        ailment.map_or(Ok(()), |ailment| Err(Violation(Fault::Unwell, ailment)))
    }

    fn begin(&mut self, replicas: usize, random: &mut Rng) {
        let node = self.site.nodes().nth(random.usize(..3)).expect("all are well");
        self.restorer.begin(replicas, &node.connections.ledger, random);
    }
}

fn run(seed: u64) -> Outcome<Restorer> {
    let mut random = Rng::with_seed(seed);
    let site = Site::new(3, Flushing::Honest, random.fork());
    let mut world = World { site, restorer: Restorer::default(), states: States::default() };
    let mut weather = Weather::new(Vec::new(), random.fork());
    world.await_health()?;

    // One that is left in peace shows how many steps they take.
    world.begin(3, &mut random);
    let mut steps = 0;
    while !world.restorer.is_idle() {
        world.pass(Duration::from_secs(1), 1)?;
        steps += 1;
        ensure!(steps < 20_000, Stuck, "a restore gets no answer");
    }
    for _ in 0..ATTEMPTS {
        world.begin(random.choice([1, 3, 3]).unwrap(), &mut random);
        world.pass(Duration::from_secs(1), random.usize(..steps * 3 / 2))?;
        weather.inflict(random.choice(MISHAPS).unwrap(), &mut world.site);
        world.pass(Duration::from_secs(4), usize::MAX)?;
        weather.clear(&mut world.site);
        world.await_health()?;
    }
    // Longer than a call lives, and then a restore waits for its client.
    world.pass(Duration::from_secs(21), usize::MAX)?;
    world.await_health()?;

    let server = random.usize(..3);
    world.restorer.ask(&world.site.nodes().nth(server).expect("all are well").connections.auditor);
    world.pass(Duration::from_secs(2), usize::MAX)?;
    let node = world.site.nodes().nth(server).expect("all are well");
    world.restorer.check(&node.connections.auditor.frames)?;
    Ok(world.restorer)
}

#[test]
fn a_restore_is_whole_or_absent_after_any_failover() {
    for seed in seeds(SEEDS) {
        let outcome = log::follow(|| run(seed));
        let restorer = outcome.unwrap_or_else(|it| panic!("MIDGE_SEED={seed}: {it:?}"));
        let fates: BTreeSet<_> = restorer.attempts.iter().map(|attempt| attempt.fate).collect();
        println!("MIDGE_SEED={seed} has passed: {fates:?}");
        assert_eq!(restorer.attempts[0].fate, Fate::Acknowledged, "MIDGE_SEED={seed}");
    }
}
