//! Writes and flushes that fail, and a disk that is full.

use std::io::ErrorKind;
use std::time::Duration;

use midge_storage::disk::{Operation, Simulated};
use midge_storage::{Change, Durability, Limits, StreamSeq};

use crate::rig::{self, Place, Rig, Setup};
use crate::seeds;
use crate::workload::Workload;

#[test]
fn failures_never_pass_for_success_and_cost_nothing_settled() {
    let operations = [Operation::Write, Operation::Flush, Operation::Directory];
    for seed in seeds(3) {
        let setup = Setup { shards: 2, ..Setup::varied(seed) };
        let mut workload = Workload::new(seed, setup, &[Durability::File]);
        for _ in 0..3 {
            operations.into_iter().for_each(|it| workload.rig.disk.set_failure_rate(it, 0.02));
            for step in 0..2000 {
                workload.step();
                if step % 40 == 0 {
                    let outcome = workload.check(workload.rig.disk.crash(), setup);
                    outcome.unwrap_or_else(|error| panic!("seed {seed}, step {step}: {error}"));
                }
            }
            operations.into_iter().for_each(|it| workload.rig.disk.set_failure_rate(it, 0.0));
            workload.settle();
            workload.restart(workload.rig.disk.crash(), setup).unwrap();
        }
        assert!(workload.failures > 0);
    }
}

#[test]
fn a_failed_flush_fails_all_that_waited_and_the_stream_goes_on() {
    let mut rig = Rig::new(1);
    let stream = rig.stream();
    rig.fill(stream, 3);
    rig.rest();
    rig.disk.fail_next(Operation::Flush);
    let outcomes = rig.try_all(stream, &[rig::remove(1, 1), rig::remove(2, 2)]);
    assert!(outcomes.iter().all(Result::is_err));
    rig.fill(stream, 1);
    assert_eq!(rig.readable(stream), [1, 2, 3, 4]);
    let mut rig = rig.crashed();
    assert_eq!(rig.readable(rig.adopted[0]), [1, 2, 3, 4]);
}

#[test]
fn deferred_messages_that_the_journal_refuses_reach_a_checkpoint() {
    let mut rig = Rig::new(2);
    let stream = rig.create(Durability::Deferred, Limits::default());
    rig.rest();
    rig.disk.fail_next(Operation::Write);
    rig.fill(stream, 20);
    rig.rest();
    let mut rig = rig.crashed();
    assert_eq!(rig.readable(rig.adopted[0]).len(), 20);
}

#[test]
fn with_a_sync_interval_a_power_cut_spares_what_is_older() {
    let setup = Setup { sync_interval: Some(Duration::from_millis(100)), ..Setup::default() };
    let mut rig = Rig::open(Simulated::new(3), setup);
    let stream = rig.stream();
    rig.fill(stream, 20);
    rig.run_until(|rig| rig.now > Duration::from_millis(200));
    let mut rig = rig.crashed();
    assert_eq!(rig.readable(rig.adopted[0]).len(), 20);
}

/// Appends until it is told not to.
fn fill_the_disk(seed: u64) -> (Rig, Place) {
    let mut rig = Rig::new(seed);
    let stream = rig.stream();
    rig.disk.set_capacity(Some((2 << 20) + seed * (36 << 10)));
    while rig.shards[0].obstacle().is_none() {
        while rig.shards[0].obstacle().is_none() && rig.try_fill(stream, 40, 10).is_ok() {}
        // The first obstacles pass, as checkpoints free the journal.
        let until = rig.now + Duration::from_secs(5);
        rig.run_until(|rig| rig.now > until || rig.shards[0].obstacle().is_none());
    }
    assert_eq!(rig.shards[0].obstacle().expect("it is full").0.kind(), ErrorKind::StorageFull);
    (rig, stream)
}

#[test]
fn a_full_disk_serves_reads_and_is_cleared_by_removals() {
    let sparse: Vec<_> = (0..8).map(|key| format!("key.{key}")).collect();
    let sparse: Vec<_> = sparse.iter().map(|subject| rig::purge(subject)).collect();
    // Emptying a block needs no room. Thinning it out does, and at this seed there is enough.
    let whole =
        seeds(12).flat_map(|seed| [(seed, vec![rig::purge("")]), (seed, vec![Change::Delete])]);
    for (seed, changes) in whole.chain([(1, sparse)]) {
        let (mut rig, stream) = fill_the_disk(seed);
        assert_eq!(rig.readable(stream).len() as u64, rig.index(stream).last_seq().0);
        assert!(rig.try_all(stream, &changes).iter().all(Result::is_ok));
        rig.run_until(|rig| rig.shards[0].obstacle().is_none());
        rig.rest();
        let stream = rig.stream();
        rig.fill(stream, 200);
        assert_eq!(rig.crashed().damage, [""; 0]);
    }
}

#[test]
fn appends_resume_when_space_returns() {
    let (mut rig, stream) = fill_the_disk(3);
    rig.disk.set_capacity(None);
    rig.run_until(|rig| rig.shards[0].obstacle().is_none());
    rig.fill(stream, 100);
    let (count, mut rig) = (rig.index(stream).last_seq().0, rig.crashed());
    assert_eq!(rig.readable(rig.adopted[0]).len() as u64, count);
}

#[test]
fn a_store_opens_on_a_full_disk_with_its_reserve_or_its_spare_segments() {
    for has_reserve in [true, false] {
        let mut rig = Rig::new(4);
        let limits = Limits { max_messages: (!has_reserve).then_some(3), ..Limits::default() };
        let stream = rig.create(Durability::File, limits);
        (0..100).for_each(|_| rig.fill(stream, 3));
        rig.rest();
        rig.fill(stream, 10);
        assert_eq!(rig::files(&rig.disk, "reserve").len(), usize::from(has_reserve));
        rig.disk.set_capacity(Some(rig.disk.used()));
        let (expected, mut rig) = (rig.readable(stream), rig.crashed());
        assert_eq!((rig.readable(stream), &rig.damage), (expected, &Vec::new()));
    }
}

#[test]
fn a_store_opens_with_no_room_at_all_and_takes_writes_when_it_returns() {
    let (mut rig, stream) = fill_the_disk(4);
    let count = rig.index(stream).last_seq().0;
    for _ in 0..2 {
        rig.disk.set_capacity(Some(0));
        rig = rig.crashed();
        assert_eq!((rig.readable(stream).len() as u64, &rig.damage), (count, &Vec::new()));
        assert_eq!(rig.try_fill(stream, 1, 1).unwrap_err().0.kind(), ErrorKind::StorageFull);
    }
    rig.disk.set_capacity(None);
    rig.run_until(|rig| rig.shards[0].obstacle().is_none());
    rig.fill(stream, 100);
    assert!(matches!(rig.try_all(stream, &[Change::Erase(StreamSeq(count))])[..], [Ok(1)]));
    assert!(rig::holders(&rig.disk.crash(), &rig::body(count)).is_empty());
    let mut rig = rig.crashed();
    assert_eq!((rig.readable(stream).len() as u64, &rig.damage), (count + 99, &Vec::new()));
}

#[test]
fn crashes_after_starts_on_a_full_disk_lose_nothing_settled() {
    for seed in seeds(1) {
        let mut workload = Workload::new(seed, Setup::default(), &[Durability::File]);
        for round in 0..12 {
            for step in 0..workload.random.usize(..500) {
                workload.step();
                if step % 20 == 0 {
                    let outcome = workload.check(workload.rig.disk.crash(), Setup::default());
                    outcome.unwrap_or_else(|error| panic!("seed {seed}, round {round}: {error}"));
                }
            }
            let disk = &workload.rig.disk;
            let disk = if round % 2 == 0 { disk.kill() } else { disk.crash() };
            disk.set_capacity(Some(0));
            workload.restart(disk, Setup { shards: 1 + round % 3, ..Setup::default() }).unwrap();
            workload.rig.disk.set_capacity(None);
        }
        workload.settle();
    }
}

#[test]
fn an_annex_that_is_deleted_after_a_start_on_a_full_disk_stays_deleted() {
    let mut rig = Rig::new(5);
    let stream = rig.stream();
    let annex = rig.shards[0].create_annex(stream.1, true);
    rig.shards[0].replace_annex(annex, b"consumer");
    rig.fill(stream, 1);
    rig.disk.set_capacity(Some(0));
    let mut rig = rig.crashed();
    rig.disk.set_capacity(None);
    let annex = rig.shards[0].annexes(stream.1)[0];
    rig.shards[0].delete_annex(annex);
    // Its last checkpoint leaves the old journal where it is.
    let rig = Rig::open(rig.close(), Setup::default());
    assert_eq!(rig.shards[0].annexes(stream.1), []);
}
