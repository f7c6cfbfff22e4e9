//! A crash at any point loses nothing that was settled, and brings back nothing that was removed.

use std::time::Duration;

use midge_storage::Durability::{self, Deferred, File};
use midge_storage::disk::Simulated;
use midge_storage::jobs::Job;

use crate::rig::{self, Setup, TINY};
use crate::seeds;
use crate::workload::Workload;

/// Crashes a copy of the disk at each of so many I/O points, and goes on from some of the copies.
fn crash_everywhere(
    seed: u64,
    points: usize,
    setup: Setup,
    durabilities: &'static [Durability],
    crash: fn(&Simulated) -> Simulated,
) -> Result<(), String> {
    let mut workload = Workload::new(seed, Setup { shards: 2, ..setup }, durabilities);
    let mut blocks = std::collections::BTreeSet::new();
    for point in 1..=points {
        let before = workload.rig.disk.points();
        while workload.rig.disk.points() == before {
            workload.step();
        }
        blocks.extend(rig::files(&workload.rig.disk, "block"));
        let setup = Setup { shards: workload.random.usize(1..4), ..setup };
        let outcome = workload.check(crash(&workload.rig.disk), setup);
        outcome.map_err(|error| format!("seed {seed}, point {point}: {error}"))?;
        if point % 250 == 0 {
            workload.restart(crash(&workload.rig.disk), setup)?;
        }
    }
    workload.settle();
    assert!(blocks.len() > 5, "the workload makes blocks");
    Ok(())
}

#[test]
fn a_power_cut_at_any_point_loses_nothing_settled() {
    seeds(1).for_each(|seed| {
        crash_everywhere(seed, 700, Setup::default(), &[File], Simulated::crash).unwrap()
    });
}

#[test]
fn that_is_seen_to_fail_without_any_one_kind_of_flush() {
    for ending in [".segment", ".block", ".index", ".draft", "blocks", "checkpoints"] {
        let setup = Setup { unflushed: Some(ending), ..Setup::default() };
        let fails = |seed| crash_everywhere(seed, 700, setup, &[File], Simulated::crash).is_err();
        assert!((0..3).any(fails), "{ending}");
    }
}

#[test]
fn a_deferred_stream_falls_back_to_an_earlier_state_at_worst() {
    for seed in seeds(1) {
        crash_everywhere(seed + 1000, 600, Setup::default(), &[Deferred, File], Simulated::crash)
            .unwrap();
    }
}

#[test]
fn with_a_sync_interval_a_kill_at_any_point_loses_nothing_settled() {
    let setup = Setup { sync_interval: Some(Duration::from_secs(1)), ..Setup::default() };
    seeds(1).for_each(|seed| {
        crash_everywhere(seed + 2000, 600, setup, &[File, Deferred], Simulated::kill).unwrap()
    });
}

#[test]
fn a_power_cut_at_any_point_of_recovery_is_harmless() {
    for seed in seeds(2) {
        let mut workload = Workload::new(seed, Setup { shards: 3, ..Setup::default() }, &[File]);
        (0..1500).for_each(|_| workload.step());
        let disk = if seed % 2 == 0 { workload.rig.disk.crash() } else { workload.rig.disk.kill() };
        let mut recovery = Job::new(rig::recovery(&disk, TINY));
        while recovery.poll().map(Result::unwrap).is_none() {
            if disk.step() {
                workload.check(disk.crash(), Setup::default()).unwrap();
            }
        }
    }
}

#[test]
fn long_runs_with_clean_stops_and_crashes_keep_to_the_model() {
    for seed in seeds(3) {
        let mut workload = Workload::new(seed, Setup::default(), &[File, Deferred]);
        for round in 0..6 {
            (0..2000).for_each(|_| workload.step());
            let disk = if round % 2 == 0 {
                workload.rig.disk.crash()
            } else {
                workload.settle();
                let disk = std::mem::replace(&mut workload.rig, rig::Rig::new(0)).close();
                assert!(
                    !disk.files().iter().any(|path| path.parent().unwrap().ends_with("journal"))
                );
                disk
            };
            workload.restart(disk, Setup { shards: 1 + round % 3, ..Setup::default() }).unwrap();
        }
    }
}
