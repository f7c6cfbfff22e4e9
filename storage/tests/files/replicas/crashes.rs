//! A crash at any point leaves a log that was written, and the state at some committed entry of it.

use std::time::Duration;

use midge_storage::Durability::Deferred;
use midge_storage::disk::{Operation, Simulated};
use midge_storage::jobs::Job;

use super::workload::Workload;
use crate::rig::{self, Rig, Setup};
use crate::seeds;

/// Cuts the power of a copy of the disk at each I/O point, and goes on from some of the copies.
fn crash_everywhere(seed: u64, setup: Setup, failure_rate: f64) -> Result<Workload, String> {
    let mut workload = Workload::new(seed, Setup { shards: 2, ..setup });
    let set_rate = |workload: &Workload, rate| {
        workload.rig.disk.set_failure_rate(Operation::Write, rate);
        workload.rig.disk.set_failure_rate(Operation::Flush, rate);
    };
    for point in 1..=900 {
        set_rate(&workload, failure_rate);
        let before = workload.rig.disk.points();
        while workload.rig.disk.points() == before {
            workload.step();
        }
        let setup = Setup { shards: workload.random.usize(1..4), ..setup };
        let outcome = workload.check(workload.rig.disk.crash(), setup);
        outcome.map_err(|error| format!("seed {seed}, point {point}: {error}"))?;
        if point % 250 == 0 {
            workload.restart(workload.rig.disk.crash(), setup)?;
        }
    }
    set_rate(&workload, 0.0);
    workload.settle();
    Ok(workload)
}

#[test]
fn a_power_cut_at_any_point_loses_nothing_written() {
    seeds(2).for_each(|seed| _ = crash_everywhere(seed, Setup::varied(seed), 0.0).unwrap());
}

#[test]
fn that_is_seen_to_fail_without_flushes() {
    for ending in [".segment", ".draft"] {
        let setup = Setup { unflushed: Some(ending), ..Setup::default() };
        assert!((0..3).any(|seed| crash_everywhere(seed, setup, 0.0).is_err()), "{ending}");
    }
}

#[test]
fn a_sync_interval_does_not_weaken_a_replica_that_has_peers() {
    let setup = Setup { sync_interval: Some(Duration::from_secs(60)), ..Setup::default() };
    seeds(1).for_each(|seed| _ = crash_everywhere(seed + 1000, setup, 0.0).unwrap());
}

#[test]
fn writes_that_fail_leave_no_gap_and_can_be_made_again() {
    let failures = |seed| crash_everywhere(seed + 2000, Setup::default(), 0.05).unwrap().failures;
    assert!(seeds(1).map(failures).sum::<usize>() > 0);
}

#[test]
fn a_power_cut_at_any_point_of_recovery_is_harmless() {
    for seed in seeds(2) {
        let mut workload = Workload::new(seed, Setup { shards: 3, ..Setup::varied(seed) });
        (0..1500).for_each(|_| workload.step());
        let disk = if seed % 2 == 0 { workload.rig.disk.crash() } else { workload.rig.disk.kill() };
        let mut recovery = Job::new(rig::recovery(&disk, Setup::varied(seed)));
        while recovery.poll().map(Result::unwrap).is_none() {
            if disk.step() {
                workload.check(disk.crash(), Setup::varied(seed)).unwrap();
            }
        }
    }
}

#[test]
fn replicas_open_on_a_full_disk_and_go_on_once_there_is_room() {
    for seed in seeds(2) {
        let mut workload = Workload::new(seed + 3000, Setup::default());
        for _ in 0..4 {
            (0..500).for_each(|_| workload.step());
            let disk = workload.rig.disk.crash();
            disk.set_capacity(Some(0));
            workload.check(disk.clone(), Setup::default()).unwrap();
            workload.resume(disk.kill(), Setup::default()).unwrap();
            workload.rig.disk.set_capacity(None);
        }
        (0..500).for_each(|_| workload.step());
        workload.restart(workload.rig.disk.crash(), Setup::default()).unwrap();
    }
}

#[test]
fn a_lone_deferred_replica_falls_back_to_an_earlier_log_at_worst() {
    let mut rig = Rig::new(1);
    let key = rig.replica(Deferred);
    rig.shards[0].set_alone(key, true);
    for last in (3..=150).step_by(3) {
        rig.publish(key, last - 2..=last);
        rig.lead(key);
        for _ in 0..4 {
            rig.advance();
            let mut crashed = rig.crashed();
            assert_eq!(crashed.damage, [""; 0]);
            crashed.saved(key).entries.iter().for_each(|entry| crashed.apply(key, entry, false));
            let kept = crashed.readable((0, key));
            assert!(kept.iter().copied().eq(1..=kept.len() as u64) && kept.len().is_multiple_of(3));
        }
    }
    rig.rest();
    assert_eq!(rig.crashed().index((0, key)).messages(), 150);
}

#[test]
fn long_runs_with_clean_stops_and_crashes_keep_to_the_model() {
    for seed in seeds(3) {
        let mut workload = Workload::new(seed, Setup::varied(seed));
        let mut has_blocks = false;
        for round in 0..6 {
            (0..2000).for_each(|_| workload.step());
            let disk: Simulated = if round % 2 == 0 {
                workload.rig.disk.crash()
            } else {
                workload.settle();
                std::mem::replace(&mut workload.rig, Rig::new(0)).close()
            };
            has_blocks |= !rig::files(&disk, "block").is_empty();
            workload.restart(disk, Setup { shards: 1 + round % 3, ..Setup::varied(seed) }).unwrap();
        }
        assert!(has_blocks);
    }
}
