//! Clusters of three and five whole servers, with JetStream on simulated disks.
//!
//! Storms of faults alternate with calms. After each storm the cluster must become well by itself,
//! hold all that it has acknowledged, and answer every request.

mod audits;
mod coverage;
mod crowd;
mod damage;
mod disasters;
mod faults;
mod health;
mod log;
mod mix;
mod node;
mod operator;
mod register;
mod scenes;
mod site;
mod world;

use std::collections::BTreeSet;
use std::panic::catch_unwind;

use midge_storage::rare::take_counts;

use super::jetstream::store::Flushing;
use super::jetstream::{Fault, Violation};
use super::seeds;
use coverage::Coverage;
use disasters::Disaster;
use faults::Mishap;
use mix::{Cast, Mix};
use world::{Plan, World};

const SEEDS: u64 = 8;
/// So many must reach every rare path between them.
const LONG_RUN: usize = 5000;

#[test]
fn a_cluster_loses_nothing_and_recovers() {
    let plan = Plan { mishaps: &Mishap::chosen(), ..Plan::default() };
    let (mut coverage, mut sights, mut failures) = (Coverage::new(), BTreeSet::new(), Vec::new());
    for seed in seeds(SEEDS) {
        let outcome = catch_unwind(|| log::follow(|| World::run(seed, plan)));
        coverage.add_run();
        match outcome {
            Ok(Ok(run)) => {
                println!("MIDGE_SEED={seed} has passed, in {} simulated s", run.length.as_secs());
                sights.extend(run.sights);
                continue;
            }
            Ok(Err(Violation(fault, detail))) => println!("MIDGE_SEED={seed}: {fault:?}: {detail}"),
            Err(_) => println!("MIDGE_SEED={seed} has panicked"),
        }
        failures.push(seed);
    }
    println!("{coverage}\nClients have seen: {sights:?}");
    assert!(failures.is_empty(), "these seeds fail: {failures:?}");
    if plan.mishaps == Mishap::ALL && seeds(SEEDS).count() >= SEEDS as usize {
        let usual = [
            "a confirmed ack",
            "a redelivery",
            "a lost race",
            "a marker",
            "a single firing",
            "a repeated firing",
            "a pause",
            "a reset",
            "a lost pin",
            "an ack by flow control",
            "a copy",
            "a restore cut short",
        ];
        for sight in usual {
            assert!(sights.contains(sight), "no seed has had {sight}");
        }
        let missed = coverage.missed();
        assert!(seeds(SEEDS).count() < LONG_RUN || missed.is_empty(), "not reached: {missed:?}");
    }
}

fn pass(seed: u64, adjust: fn(&mut Mix)) {
    let outcome = log::follow(|| World::run(seed, Plan { adjust, ..Plan::default() }));
    outcome.unwrap_or_else(|violation| panic!("MIDGE_SEED={seed}: {violation:?}"));
}

fn only(disaster: Disaster, mix: &mut Mix) {
    (mix.casts, mix.storms, mix.disaster) = (vec![Cast::Ledger], Vec::new(), Some(disaster));
}

#[test]
fn a_removed_quorum_that_returns_together_acknowledges_nothing() {
    // These have five servers, and streams on three of them.
    seeds(2).for_each(|seed| pass(6 * seed + 1, |mix| only(Disaster::RemovedQuorum, mix)));
}

#[test]
fn a_cluster_goes_on_after_a_disaster() {
    for seed in seeds(1) {
        pass(6 * seed, |mix| only(Disaster::WipedQuorum, mix));
        pass(6 * seed + 2, |mix| only(Disaster::Relapse, mix));
        pass(seed + 4, |mix| only(Disaster::Rot, mix));
        pass(seed + 6, |mix| only(Disaster::Ruin, mix));
    }
}

#[test]
fn a_shard_does_not_spin_while_it_closes_its_store() {
    pass(94, |_| {});
}

#[test]
fn a_server_starts_though_damage_has_brought_back_a_replica() {
    pass(1238, |_| {});
    expect_reached(&["damage brings back a replica beside its successor"]);
}

#[test]
fn a_replica_that_is_ahead_of_a_rewound_quorum_starts_again() {
    (0..6).for_each(|seed| pass(6 * seed, |mix| only(Disaster::Rewind, mix)));
    expect_reached(&[
        "a follower finds committed entries replaced",
        "a laggard has a state that its source never had",
    ]);
}

/// Or the test has come to show nothing, and wants another seed.
fn expect_reached(marks: &[&str]) {
    let counts = take_counts();
    for mark in marks.iter().filter(|_| cfg!(debug_assertions)) {
        assert!(counts.contains_key(mark), "not reached: {mark}");
    }
}

#[test]
fn a_consumer_is_not_idle_while_a_pull_waits_for_its_quorum() {
    log::follow(|| World::stall_pull(2)).unwrap();
}

#[test]
fn a_clean_stop_is_prompt_and_keeps_no_publisher_waiting() {
    for seed in seeds(2) {
        log::follow(|| World::roll(seed))
            .unwrap_or_else(|violation| panic!("MIDGE_SEED={seed}: {violation:?}"));
    }
}

#[test]
fn a_server_that_is_slow_to_stop_calls_no_client_stale() {
    log::follow(|| World::linger(2)).unwrap();
}

#[test]
fn a_seed_replays_exactly() {
    // The first two have everything, and so are slow.
    for seed in seeds(1).map(|seed| seed + 2) {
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
