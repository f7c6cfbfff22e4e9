//! A crash at any point loses nothing that was settled, and brings back nothing that was removed.

use std::time::Duration;

use midge_storage::Durability::{self, Deferred, File};
use midge_storage::disk::Simulated;
use midge_storage::jobs::Job;
use midge_storage::{Change, Limits, Tuning};

use crate::rig::{self, Rig, Setup, TINY};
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
    seeds(2).for_each(|seed| {
        crash_everywhere(seed, 700, Setup::varied(seed), &[File], Simulated::crash).unwrap()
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
        let mut workload = Workload::new(seed, Setup { shards: 3, ..Setup::varied(seed) }, &[File]);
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
fn long_runs_with_clean_stops_and_crashes_keep_to_the_model() {
    for seed in seeds(3) {
        let mut workload = Workload::new(seed, Setup::varied(seed), &[File, Deferred]);
        for round in 0..6 {
            (0..2000).for_each(|_| workload.step());
            let disk = if round % 2 == 0 {
                workload.rig.disk.crash()
            } else {
                workload.settle();
                let disk = std::mem::replace(&mut workload.rig, Rig::new(0)).close();
                assert!(
                    !disk.files().iter().any(|path| path.parent().unwrap().ends_with("journal"))
                );
                disk
            };
            workload.restart(disk, Setup { shards: 1 + round % 3, ..Setup::varied(seed) }).unwrap();
        }
    }
}

#[test]
fn a_stream_that_takes_the_key_of_a_deleted_one_is_checkpointed_once() {
    let tuning = Tuning { checkpoint_bytes: u64::MAX / 4, ..TINY };
    let mut rig = Rig::open(Simulated::new(1), Setup { tuning, ..Setup::default() });
    let deleted = rig.stream();
    rig.commit(deleted, Change::Delete);
    // So many that the capture takes more than one poll, with the key at both of its ends.
    let stream = (0, rig.shards[0].create(Deferred));
    assert_eq!(stream, deleted);
    (0..40).for_each(|_| _ = rig.stream());
    rig.commit(stream, rig::describe(b"heir", Limits::default()));
    rig.fill(stream, 20);
    rig.now += TINY.checkpoint_delay;
    (0..5).for_each(|_| rig.fill(stream, 1));
    rig.rest();
    assert_eq!(
        rig::holders(&rig.disk, &rig::body(1))
            .iter()
            .filter(|path| path.extension().unwrap() == "block")
            .count(),
        1
    );
}

#[test]
fn a_second_copy_of_its_first_entry_does_not_bring_back_a_deleted_annex() {
    let mut rig = Rig::new(2);
    let stream = rig.stream();
    rig.rest();
    let earlier = rig::files(&rig.disk, "b");
    let storage = &mut rig.shards[0];
    let annex = storage.create_annex(stream.1, true);
    storage.replace_annex(annex, b"consumer");
    storage.delete_annex(annex);
    // This closes the commit, and a checkpoint cuts the journal before the next.
    storage.propose(stream.1, &Change::Append(rig::append(1, "large", &vec![0; 1 << 20])));
    rig.run_until(|rig| rig::files(&rig.disk, "b") != earlier);
    let rig = Rig::open(rig.disk.kill(), Setup::default());
    assert_eq!(rig.shards[0].annexes(stream.1), []);
}
