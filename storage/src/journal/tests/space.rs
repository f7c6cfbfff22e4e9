use super::*;
use crate::disk::Operation;

const SECOND: Duration = Duration::from_secs(1);

#[test]
fn a_light_load_keeps_little_and_a_heavy_one_gives_its_room_back() {
    let mut owner = Owner::new(1, None);
    for _ in 0..20 {
        (0..20).for_each(|_| owner.commit(&[100]));
        owner.release();
    }
    assert!(owner.disk.used() < 1 << 20);

    let mut burst = || {
        owner.commit(&[100_000; 300]);
        owner.release();
        owner.settle();
        owner.disk.used()
    };
    let (first, second) = (burst(), burst());
    assert!(first > 30_000_000 && second <= first + (4 << 20), "segments are used again");
    owner.wait(SECOND);
    assert!(owner.disk.used() <= 16 << 20);
    owner.check(&owner.disk.crash());
}

#[test]
fn a_light_load_keeps_little_after_a_burst_too() {
    let mut owner = Owner::new(1, None);
    (0..100).for_each(|_| owner.commit(&[100_000]));
    let used = [(); 65].map(|()| {
        (0..5).for_each(|_| owner.commit(&[100]));
        owner.release();
        owner.wait(SECOND);
        owner.disk.used()
    });
    assert!(used[55] > 8 << 20 && used[64] < 1 << 20, "{used:?}");
    owner.check(&owner.disk.crash());
}

#[test]
fn an_entry_may_be_larger_than_a_segment() {
    let mut owner = Owner::new(1, None);
    owner.commit(&[10, 65 << 20, 10]);
    assert_eq!(owner.replay(&owner.disk.crash()), (vec![0, 1, 2], vec![]));
    owner.release();
    owner.settle();
    owner.wait(SECOND);
    assert!(owner.disk.used() <= 16 << 20);
}

#[test]
fn on_a_full_disk_commits_go_on_in_the_segments_that_exist() {
    let mut owner = Owner::new(1, None);
    owner.commit(&[100]);
    owner.disk.set_capacity(Some(owner.disk.used()));
    while owner.journal.obstacle().is_none() {
        owner.commit(&[100]);
    }
    let at_warning = owner.committed.len();
    while owner.failed.is_empty() {
        owner.commit(&[100]);
    }
    assert!(owner.committed.len() >= at_warning + 30);
    owner.check(&owner.disk.crash());

    owner.release();
    owner.wait(SECOND);
    while owner.journal.obstacle().is_none() {
        owner.commit(&[100]);
    }
    assert_eq!(owner.failed, []);
    owner.disk.set_capacity(None);
    owner.wait(SECOND);
    assert!(owner.journal.obstacle().is_none());
    owner.check(&owner.disk.crash());
}

#[test]
fn a_scrub_leaves_no_byte_of_older_entries_and_all_the_newer_ones() {
    for seed in 0..20 {
        let (mut owner, mut random) = (Owner::new(seed, None), fastrand::Rng::with_seed(seed));
        for scrubs in 1..=3 {
            for _ in 0..random.u8(1..25) {
                match random.u8(..8) {
                    0 => owner.release(),
                    1 => owner.disk.fail_next(Operation::Flush),
                    _ => {}
                }
                owner.commit(&[random.usize(16..40_000)]);
            }
            owner.commit(&[100]);
            let (position, older) = (owner.journal.committed(), owner.lengths.len() as u64);
            owner.released = owner.committed.len();
            owner.commit(&[100]);
            owner.append(100);
            owner.turn();
            owner.journal.scrub(position);
            owner.commit(&[100]);
            assert_eq!(owner.scrubs, vec![true; scrubs]);

            let disk = owner.disk.crash();
            owner.check(&disk);
            for bytes in segments(&disk).iter().map(|path| disk.bytes(path)) {
                for at in memchr::memmem::find_iter(&bytes, "<entry ") {
                    assert!(bytes[at..at + 16] >= payload(older, 16)[..], "seed {seed}");
                }
            }
        }
    }
}

#[test]
fn commits_go_on_during_a_scrub() {
    for sync_interval in [None, Some(SECOND)] {
        let mut owner = Owner::new(1, sync_interval);
        owner.commit(&[100_000; 100]);
        owner.scrub();
        let mut commits = 0;
        while owner.scrubs.is_empty() {
            if owner.settled == owner.lengths.len() as u64 {
                owner.append(100);
                commits += 1;
            }
            owner.turn();
            owner.disk.step();
        }
        assert!(commits > 15, "{commits}");
        owner.check(&owner.disk.kill());
        let disk = owner.disk.crash();
        for bytes in segments(&disk).iter().map(|path| disk.bytes(path)) {
            assert_eq!(memchr::memmem::find(&bytes, b"<entry 000000"), None);
        }
    }
}
