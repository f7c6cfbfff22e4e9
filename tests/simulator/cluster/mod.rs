//! Clusters of three and five whole servers, with JetStream on simulated disks.
//!
//! Storms of faults alternate with calms. After each storm the cluster must become well by itself,
//! hold all that it has acknowledged, and answer every request.

mod copies;
mod faults;
mod health;
mod log;
mod node;
mod operator;
mod publishing;
mod register;
mod restores;
mod site;
mod steering;
mod world;

use std::collections::BTreeSet;
use std::panic::catch_unwind;

use super::jetstream::store::Flushing;
use super::jetstream::{Fault, Violation};
use super::seeds;
use faults::Mishap;
use world::{Plan, World};

const SEEDS: u64 = 4;

#[test]
fn a_cluster_loses_nothing_and_recovers() {
    let plan = Plan { mishaps: &Mishap::chosen(), ..Plan::default() };
    let (mut sights, mut failures) = (BTreeSet::new(), Vec::new());
    for seed in seeds(SEEDS) {
        match catch_unwind(|| log::follow(|| World::run(seed, plan))) {
            Ok(Ok(run)) => {
                println!("MIDGE_SEED={seed} has passed: {run:?}");
                sights.extend(run.sights);
                continue;
            }
            Ok(Err(Violation(fault, detail))) => println!("MIDGE_SEED={seed}: {fault:?}: {detail}"),
            Err(_) => println!("MIDGE_SEED={seed} has panicked"),
        }
        failures.push(seed);
    }
    assert!(failures.is_empty(), "these seeds fail: {failures:?}");
    if seeds(SEEDS).count() >= SEEDS as usize {
        for sight in ["a confirmed ack", "a redelivery", "a lost race"] {
            assert!(sights.contains(sight), "no seed has had {sight}");
        }
    }
}

#[test]
fn a_clean_stop_is_prompt_and_keeps_no_publisher_waiting() {
    for seed in seeds(2) {
        log::follow(|| World::roll(seed))
            .unwrap_or_else(|violation| panic!("MIDGE_SEED={seed}: {violation:?}"));
    }
}

#[test]
fn a_seed_replays_exactly() {
    for seed in seeds(1) {
        let [first, second] = [(); 2].map(|()| World::run(seed, Plan::default()).unwrap());
        assert_eq!(first, second, "seed {seed}");
    }
}

fn catches(faults: &[Fault], plan: Plan) -> bool {
    // These have three servers, and so are quick.
    (0..40).step_by(2).any(|seed| {
        let outcome = World::run(seed, plan);
        println!("MIDGE_SEED={seed}: {outcome:?}");
        outcome.is_err_and(|Violation(fault, _)| faults.contains(&fault))
    })
}

#[test]
fn catches_acknowledging_before_the_flush() {
    let plan = Plan { mishaps: &[Mishap::Blackout], flushing: Flushing::Late, ..Plan::default() };
    assert!(catches(&[Fault::Lost, Fault::SequenceReused, Fault::NotLinearizable], plan));
}

#[test]
fn catches_a_stale_read() {
    let plan = Plan { mishaps: &[Mishap::OneWay], trusts_direct_gets: true, ..Plan::default() };
    assert!(catches(&[Fault::NotLinearizable], plan));
}
