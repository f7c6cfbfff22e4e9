//! JetStream on 1 to 5 shards, over a disk that loses, tears and reorders what was not flushed.
//!
//! Clients keep a ledger of all that they ask and are told. Before an I/O point the power is cut on
//! a copy of the disk, another server starts on that, and what it serves is held against the ledger.

/// Ends the run, unless the condition holds.
macro_rules! ensure {
    ($holds:expr, $fault:ident, $($detail:tt)+) => {
        let holds: bool = $holds;
        if !holds {
            let fault = $crate::simulator::jetstream::Fault::$fault;
            return Err($crate::simulator::jetstream::Violation(fault, format!($($detail)+)));
        }
    };
}

mod answers;
pub mod audit;
pub mod clients;
pub mod connection;
pub mod copies;
mod disk;
mod keys;
pub mod ledger;
mod publishing;
pub mod restorer;
mod restores;
mod scenes;
pub mod server;
pub mod steering;
pub mod store;
pub mod verdict;
pub mod workload;
mod world;

use std::collections::BTreeSet;
use std::time::Duration;

use super::seeds;
use world::{Cut, Plan, Run, World};

/// Enough to reach the rare paths.
const SEEDS: u64 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The store did not open, or called a crash damage.
    Recovery,
    /// A shard, or the disk, never comes to rest.
    Spins,
    Stuck,
    WrongAnswer,
    Lost,
    /// Something is there that was refused, or whose removal was confirmed.
    Returned,
    /// Of a batch, an atomic one is there in part, or a fast one with a gap.
    Torn,
    SequenceReused,
    IdForgotten,
    Redelivered,
    Skipped,
    /// Two replicas have applied the same entries, and differ.
    Diverged,
    NotLinearizable,
    /// A cluster is not well again, long after the last fault.
    Unwell,
}

#[derive(Debug)]
pub struct Violation(pub Fault, pub String);

pub type Outcome<T = ()> = Result<T, Violation>;

fn pass(seed: u64, plan: Plan) -> Run {
    // For a panic in the server, which does not know the seed.
    println!("MIDGE_SEED={seed}");
    World::run(seed, plan)
        .unwrap_or_else(|Violation(fault, detail)| panic!("MIDGE_SEED={seed}: {fault:?}: {detail}"))
}

fn catches(fault: Fault, plan: Plan) -> bool {
    (0..50).any(|seed| World::run(seed, plan).is_err_and(|violation| violation.0 == fault))
}

#[test]
fn a_power_cut_at_every_point_loses_nothing_acknowledged() {
    for seed in seeds(2) {
        let run = pass(seed, Plan { operations: 24, points_per_cut: 1, ..Plan::default() });
        assert!(run.cuts > 100, "seed {seed} has only {} points", run.cuts);
    }
}

#[test]
fn nothing_acknowledged_is_lost_over_restarts_and_disk_faults() {
    let sights: BTreeSet<_> =
        seeds(SEEDS).flat_map(|seed| pass(seed, Plan::default()).sights).collect();
    if seeds(SEEDS).count() >= SEEDS as usize {
        let rare = [
            "a block",
            "a clean stop",
            "a confirmed ack",
            "a duplicate",
            "a failed write",
            "a full disk",
            "a name used again",
            "a redelivery",
            "a refusal",
            "an erasure",
        ];
        assert_eq!(sights, rare.into());
    }
}

#[test]
fn a_seed_replays_exactly() {
    for seed in 0..2 {
        let [first, second] = [(); 2].map(|()| pass(seed, Plan::default()));
        assert_eq!(first, second, "seed {seed}");
    }
}

#[test]
fn a_sync_interval_survives_a_kill_but_is_caught_by_a_power_cut() {
    let plan = Plan { sync_interval: Some(Duration::from_secs(1)), ..Plan::default() };
    for seed in seeds(2) {
        pass(seed, Plan { cut: Cut::Process, ..plan });
    }
    assert!(catches(Fault::Lost, plan));
}

#[test]
fn catches_a_disk_that_wakes_nobody() {
    assert!(catches(Fault::Stuck, Plan { is_disk_silent: true, ..Plan::default() }));
}
