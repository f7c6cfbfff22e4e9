//! Restores on one server, with a power cut before I/O points, and a disk that may fail.

use std::collections::BTreeSet;
use std::time::Duration;

use fastrand::Rng;
use midge_storage::disk::{Operation, Simulated};

use super::restorer::{Fate, Restorer};
use super::server::{MOVES_MAX, Server};
use super::store::Setup;
use super::{Fault, Outcome, Violation};
use crate::simulator::network::Clock;
use crate::simulator::seeds;

const SEEDS: u64 = 4;
const POINTS_PER_CUT: u32 = 12;

fn start(disk: Simulated, random: &mut Rng) -> Outcome<Server> {
    let setup = Setup { credit: usize::MAX, ..Setup::random(None, random) };
    let mut server = Server::start(disk, setup, Clock::default(), random.fork(), |_| Ok(()))?;
    server.connect(usize::MAX);
    Ok(server)
}

fn audit(server: &mut Server, restorer: &Restorer) -> Outcome {
    server.rest()?;
    restorer.ask(&server.connections[0]);
    server.rest()?;
    restorer.check(&server.connections[0].frames)
}

/// Until no attempt is open.
fn work(server: &mut Server, restorer: &mut Restorer, random: &mut Rng) -> Outcome {
    for _ in 0..MOVES_MAX {
        server.lull()?;
        let has_heard = !server.connections[0].frames.is_empty();
        restorer.hear(&mut server.connections[0], false)?;
        // The moment after an answer is the worst.
        if restorer.is_idle() || random.u32(..POINTS_PER_CUT) == 0 {
            let disk = server.store.disk.crash();
            audit(&mut start(disk, random)?, restorer)?;
        }
        if restorer.is_idle() {
            return Ok(());
        } else if !server.store.disk.is_idle() {
            server.store.step(&server.shards);
        } else if !has_heard {
            server.clock.skip_to(server.shards.deadline());
        }
    }
    Err(Violation(Fault::Stuck, "a restore gets no answer".into()))
}

fn run(seed: u64) -> Outcome<Restorer> {
    let (mut random, mut restorer) = (Rng::with_seed(seed), Restorer::default());
    let mut server = start(Simulated::new(seed), &mut random)?;
    for round in 0..2 {
        let rate = if seed % 2 == 1 && round == 0 { 0.1 } else { 0.0 };
        for operation in [Operation::Write, Operation::Flush] {
            server.store.disk.set_failure_rate(operation, rate);
        }
        // For it to notice that the disk is well, and to delete what has failed.
        for _ in 0..10 * round {
            server.clock.skip_to(server.clock.tick() + Duration::from_millis(300));
            server.rest()?;
        }
        (0..2).for_each(|_| restorer.begin(1, &server.connections[0], &mut random));
        work(&mut server, &mut restorer, &mut random)?;
    }
    // One whose client falls silent is given up.
    restorer.begin(1, &server.connections[0], &mut random);
    for _ in 0..12 {
        server.rest()?;
        server.clock.skip_to(server.clock.tick() + Duration::from_secs(1));
    }
    server.connections[0].frames.clear();
    audit(&mut server, &restorer).map(|()| restorer)
}

#[test]
fn a_restore_is_whole_or_absent_after_any_power_cut() {
    let mut fates = BTreeSet::new();
    for seed in seeds(SEEDS) {
        let restorer = run(seed).unwrap_or_else(|it| panic!("MIDGE_SEED={seed}: {it:?}"));
        assert_eq!(restorer.attempts[3].fate, Fate::Acknowledged, "MIDGE_SEED={seed}");
        fates.extend(restorer.attempts.iter().map(|attempt| attempt.fate));
    }
    assert!(seeds(SEEDS).count() < SEEDS as usize || fates.contains(&Fate::Refused), "{fates:?}");
}
