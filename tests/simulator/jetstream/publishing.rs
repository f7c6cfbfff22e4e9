//! The crash runs, with the [publishers](crate::simulator::publishers) as their clients.

use std::collections::BTreeSet;
use std::time::Duration;

use super::world::Plan;
use super::{Fault, catches, pass};
use crate::simulator::seeds;

const SEEDS: u64 = 6;

fn plan() -> Plan {
    Plan { has_publishers: true, ..Plan::default() }
}

#[test]
fn batches_counters_markers_and_schedules_survive_crashes() {
    let sights: BTreeSet<_> = seeds(SEEDS).flat_map(|seed| pass(seed, plan()).sights).collect();
    if seeds(SEEDS).count() >= SEEDS as usize {
        for sight in ["a marker", "a single firing", "a repeated firing", "a stopped schedule"] {
            assert!(sights.contains(sight), "no seed has had {sight}");
        }
    }
}

#[test]
fn a_power_cut_under_a_sync_interval_loses_only_whole_batches() {
    let plan = Plan { sync_interval: Some(Duration::from_secs(5)), points_per_cut: 30, ..plan() };
    // The even seeds have a sound disk.
    for seed in seeds(3).map(|seed| 2 * seed) {
        pass(seed, Plan { expects_loss: true, ..plan });
    }
    assert!(catches(Fault::Lost, plan));
}
