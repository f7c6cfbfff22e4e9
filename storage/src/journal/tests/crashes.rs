use super::*;
use crate::disk::Operation;
use crate::jobs::Job;

const SECOND: Duration = Duration::from_secs(1);

/// A random life, from the first commit to a clean stop, with `at_each_point` between all steps.
fn live(seed: u64, sync_interval: Option<Duration>, at_each_point: impl Fn(&Owner)) {
    let (mut owner, mut random) = (Owner::new(seed, sync_interval), fastrand::Rng::with_seed(seed));
    for operation in [Operation::Write, Operation::Flush, Operation::Directory] {
        owner.disk.set_failure_rate(operation, [0.0, 0.02, 0.1][seed as usize % 3]);
    }
    for round in 0.. {
        match random.u8(..60) {
            _ if round == 200 && seed.is_multiple_of(2) => owner.journal.close(),
            _ if round == 200 => {
                owner.settle();
                owner.release();
                owner.journal.close();
            }
            _ if round > 200 => assert!(round < 1000, "it never closes"),
            0..20 => (0..random.u8(1..6)).for_each(|_| owner.append(random.usize(..300))),
            20..25 => owner.append(random.usize(..70_000)),
            25..27 => owner.release(),
            27 => owner.scrub(),
            28..32 => owner.now += SECOND,
            _ => {}
        }
        owner.turn();
        if owner.disk.step() {
            owner.turn();
            at_each_point(&owner);
        }
        if owner.journal.is_closed() {
            return assert_eq!(owner.settled, owner.lengths.len() as u64);
        }
    }
}

#[test]
fn a_power_cut_at_any_point_loses_nothing_committed_and_looks_like_no_damage() {
    let seeds = std::env::var("MIDGE_SEEDS").map_or(24, |count| count.parse().unwrap());
    (0..seeds).for_each(|seed| live(seed, None, |owner| owner.check(&owner.disk.crash())));
}

#[test]
fn with_a_sync_interval_a_kill_at_any_point_loses_nothing_committed() {
    for seed in (0..18).step_by(3) {
        live(seed, Some(SECOND), |owner| owner.check(&owner.disk.kill()));
    }
}

#[test]
fn a_group_of_any_length_is_whole_or_absent_after_a_power_cut() {
    let mut owner = Owner::new(1, None);
    owner.append(900_000);
    owner.journal.begin_group();
    (0..4).for_each(|_| owner.append(600_000));
    owner.journal.end_group();
    owner.append(10);
    owner.turn();
    while owner.disk.step() {
        owner.turn();
        let replayed = owner.replay(&owner.disk.crash()).0.len();
        assert!(!(2..5).contains(&replayed), "{replayed} entries");
    }
    assert_eq!(owner.committed.len(), 6);
}

#[test]
fn a_sync_interval_flushes_on_time_and_reports_a_failure() {
    let mut owner = Owner::new(1, Some(10 * SECOND));
    owner.commit(&[100]);
    assert!((0..20).any(|_| owner.replay(&owner.disk.crash()).0.is_empty()));
    owner.wait(10 * SECOND);
    (0..20).for_each(|_| owner.check(&owner.disk.crash()));
    owner.commit(&[100]);
    owner.disk.fail_next(Operation::Flush);
    owner.wait(10 * SECOND);
    assert_eq!(owner.failed_flushes, 1);
}

#[test]
fn a_commit_is_one_write_and_what_arrives_meanwhile_is_the_next() {
    let mut owner = Owner::new(1, None);
    owner.settle();
    assert!(owner.disk.files().is_empty());
    owner.commit(&[10]);
    let before = owner.disk.points();
    for _ in 0..9 {
        owner.append(10);
        owner.turn();
    }
    assert!(owner.journal.backlog() > 0);
    owner.settle();
    assert_eq!((owner.committed.len(), owner.journal.backlog()), (10, 0));
    assert_eq!(owner.disk.points() - before, 4, "two writes, each with its flush");
}

#[test]
fn a_failed_commit_is_void_once_the_journal_has_been_quiet() {
    for seed in 0..20 {
        let mut owner = Owner::new(seed, None);
        owner.commit(&[10]);
        owner.disk.fail_next(Operation::Flush);
        owner.commit(&[9000]);
        assert_eq!(owner.failed, [1]);
        owner.wait(SECOND);
        assert_eq!(owner.replay(&owner.disk.kill()), (vec![0], vec![]));
    }
}

#[test]
fn a_clean_close_leaves_nothing() {
    let mut owner = Owner::new(1, None);
    owner.commit(&[200_000]);
    owner.release();
    owner.journal.close();
    owner.settle();
    assert!(owner.journal.is_closed() && owner.disk.crash().files().is_empty());
}

#[test]
fn a_crash_while_discarding_leaves_a_journal_whole_or_gone() {
    let mut owner = Owner::new(1, None);
    (0..3).for_each(|_| owner.commit(&[200_000]));
    let disk = owner.disk.crash();
    let mut job = Job::new(discard(&disk, DIRECTORY.as_ref(), u64::MAX));
    while job.poll().map(Result::unwrap).is_none() {
        disk.step();
        for _ in 0..5 {
            let (indexes, losses) = owner.replay(&disk.crash());
            assert!(losses.is_empty() && matches!(indexes[..], [] | [0, 1, 2]));
        }
    }
    assert!(disk.crash().files().is_empty());
}
