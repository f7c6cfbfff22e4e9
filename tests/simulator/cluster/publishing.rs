//! The failover runs, with the [publishers](crate::simulator::publishers) among their clients.

use std::collections::BTreeSet;

use super::faults::Mishap::{self, *};
use super::log;
use super::world::{Plan, World};
use crate::simulator::seeds;

/// How many servers' memory it may cost.
pub fn forgetful(mishap: Mishap, servers: usize) -> usize {
    match mishap {
        PowerCut | Blackout => servers,
        Kill | CleanStop | Damage | Wipe | PeerRemoval | ServerRemoval => 1,
        _ => 0,
    }
}

#[test]
fn batches_counters_markers_and_schedules_survive_failovers() {
    let (all, mut sights) = (Mishap::chosen(), BTreeSet::new());
    // Or memory streams would hardly ever be bound to keep anything.
    let gentle = Vec::from_iter(all.iter().copied().filter(|&it| forgetful(it, 1) == 0));
    for seed in seeds(2) {
        let mishaps = if seed % 4 == 1 && !gentle.is_empty() { &gentle } else { &all };
        let plan = Plan { mishaps, has_publishers: true, ..Plan::default() };
        println!("MIDGE_SEED={seed}");
        sights.extend(log::follow(|| World::run(seed, plan)).unwrap().sights);
    }
    if seeds(2).count() >= 2 {
        for sight in ["a marker", "a single firing", "a repeated firing"] {
            assert!(sights.contains(sight), "no seed has had {sight}");
        }
    }
}
