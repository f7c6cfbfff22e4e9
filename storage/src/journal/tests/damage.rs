use std::io::ErrorKind;

use super::*;
use crate::disk::{Operation, SECTOR};

/// Over several segments, and at rest.
fn filled() -> Owner {
    let mut owner = Owner::new(1, None);
    for round in 0..30 {
        owner.commit(&[100, 16, 3000, if round % 3 == 0 { 40_000 } else { 200 }, 50]);
    }
    owner.wait(Duration::from_secs(1));
    owner
}

/// How many entries are gone. The reports must allow for them all.
fn missing(owner: &Owner, disk: &Simulated) -> usize {
    let (indexes, losses) = owner.replay(disk);
    let missing = owner.committed.len() - indexes.len();
    assert!(losses.iter().map(|loss| loss.entries_max).sum::<u64>() >= missing as u64);
    missing
}

#[test]
fn a_flipped_bit_in_an_entry_costs_that_entry_and_is_counted_exactly() {
    let owner = filled();
    for index in owner.committed.iter().copied().step_by(3) {
        let disk = owner.disk.kill();
        let Some((path, at)) = find(&disk, index) else { continue };
        disk.flip_bit(&path, at, 0);
        let (indexes, losses) = owner.replay(&disk);
        assert!(indexes.iter().eq(owner.committed.iter().filter(|it| **it != index)));
        assert!(matches!(losses[..], [Loss { entries_max: 1, .. }]), "{losses:?}");
    }
}

#[test]
fn any_flip_lost_sector_or_cut_is_accounted_for() {
    let (owner, mut random) = (filled(), fastrand::Rng::with_seed(1));
    let mut lost = [0; 3];
    for round in 0..300 {
        let disk = owner.disk.crash();
        let path = &segments(&disk)[random.usize(..2)];
        let at = random.usize(..disk.bytes(path).len());
        match round % 3 {
            0 => disk.flip_bit(path, at as u64, random.u8(..8)),
            1 => disk.tamper(path, |bytes| bytes[at / SECTOR * SECTOR..][..SECTOR].fill(0)),
            _ => disk.truncate(path, at as u64),
        }
        let missing = missing(&owner, &disk);
        assert!(round % 3 == 2 || missing <= 5, "it cost more than its commit");
        lost[round % 3] += missing;
    }
    assert!(lost.iter().all(|&count| count > 0));
}

#[test]
fn a_missing_segment_is_damage_even_if_it_is_the_only_one() {
    let mut small = Owner::new(1, None);
    small.commit(&[100]);
    for owner in [small, filled()] {
        for path in segments(&owner.disk) {
            let disk = owner.disk.kill();
            disk.run(disk.remove(&path)).unwrap();
            missing(&owner, &disk);
            assert!(owner.replay(&disk).1.iter().any(|it| it.description.ends_with("is missing")));
        }
    }
}

#[test]
fn a_cut_behind_the_last_commit_is_reported_and_costs_nothing() {
    let mut owner = Owner::new(1, None);
    owner.commit(&[100]);
    owner.disk.truncate(&segments(&owner.disk)[0], 100_000);
    let (indexes, losses) = owner.replay(&owner.disk);
    assert!(indexes == [0] && matches!(losses[..], [Loss { entries_max: 0, .. }]));
}

#[test]
fn in_the_last_commit_a_flip_is_damage_and_a_missing_sector_is_a_tear() {
    let mut owner = Owner::new(1, None);
    owner.commit(&[100; 100]);
    let ((path, at), disk) = (find(&owner.disk, 50).unwrap(), owner.disk.kill());
    disk.flip_bit(&path, at, 3);
    assert_eq!(missing(&owner, &disk), 1);
    for sector in 1..=4 {
        let disk = owner.disk.kill();
        disk.tamper(&path, |bytes| bytes[sector * SECTOR..][..SECTOR].fill(0));
        assert_eq!(owner.replay(&disk), (vec![], vec![]));
    }
}

#[test]
fn a_read_error_costs_nothing_if_it_passes_and_is_damage_if_it_stays() {
    let owner = filled();
    let disk = owner.disk.kill();
    disk.fail_next(Operation::Read);
    owner.check(&disk);
    disk.set_failure_rate(Operation::Read, 0.5);
    assert!(missing(&owner, &disk) > 0);
}

#[test]
fn a_newer_format_is_refused() {
    let Owner { disk, .. } = filled();
    disk.tamper(&segments(&disk)[0], |bytes| {
        bytes[8] = 4;
        let checksum = crc_fast::crc32_iscsi(&bytes[..60]);
        bytes[60..64].copy_from_slice(&checksum.to_le_bytes());
    });
    let error = disk
        .run(replay(&disk, DIRECTORY.as_ref(), &Keyring::default(), |_, _| panic!()))
        .unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
}
