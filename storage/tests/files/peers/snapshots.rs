//! A laggard ends up the same as its source, whatever happens to either meanwhile.

use std::time::Duration;

use fastrand::Rng;
use midge_storage::Durability::{File, Memory};
use midge_storage::disk::Operation;
use midge_storage::log::{Export, Part};
use midge_storage::{Append, Change, Limits, StreamSeq, Time, Tuning};

use super::{KEY, PLACE, Peer, author, group};
use crate::rig::{self, Event, Setup};
use crate::seeds;

/// A leader, a follower that is current, and one that has missed much.
fn history(seed: u64, durability: midge_storage::Durability, random: &mut Rng) -> [Peer; 3] {
    let [mut leader, mut follower, mut laggard] =
        [0, 1, 2].map(|peer| Peer::blank(3 * seed + peer, durability));
    for _ in 0..[0, 5, 60][seed as usize % 3] {
        author::write(&mut leader, &mut [&mut follower, &mut laggard], random);
    }
    (0..60).for_each(|_| author::write(&mut leader, &mut [&mut follower], random));
    laggard.rig.events.clear();
    [leader, follower, laggard]
}

#[test]
fn a_snapshot_outlasts_changes_new_leaders_lost_parts_failed_writes_and_power_cuts() {
    for seed in seeds(24) {
        let (mut random, durability) =
            (Rng::with_seed(seed), [File, File, Memory, File][seed as usize % 4]);
        let random = &mut random;
        let [mut leader, mut follower, mut laggard] = history(seed, durability, random);
        for round in 0.. {
            assert!(round < 2000, "seed {seed} never ends");
            let (cursor, bytes) = (laggard.cursor(), random.usize(..2000 + 10 * round));
            let mut part = leader.export(&cursor, bytes).unwrap();
            author::write(&mut leader, &mut [&mut follower], random);
            match random.u8(..40) {
                0..3 => part = leader.export(&cursor, bytes).unwrap(),
                3..6 => _ = leader.export(&cursor, bytes),
                6..8 => std::mem::swap(&mut leader, &mut follower),
                8 => leader.wait(Duration::from_secs(30)),
                9..11 if durability == File => laggard.rig.disk.fail_next(Operation::Write),
                _ => {}
            }
            let (expected, is_last) = (part.point, part.members.is_some());
            assert!(laggard.storage().import(KEY, part), "seed {seed}");
            if durability == File && random.u8(..15) == 0 {
                (0..random.u8(..6)).for_each(|_| _ = laggard.rig.advance());
                laggard = laggard.crashed();
            } else {
                laggard.written();
            }
            if is_last && laggard.applied() == expected {
                assert!(!laggard.storage().is_astray(KEY), "seed {seed}");
                break;
            }
            assert!(laggard.rig.events.is_empty(), "{:?}", laggard.rig.events);
        }
        // It is an entry behind again, which a second snapshot makes up for.
        laggard.wait(Duration::from_secs(3));
        laggard.rig.disk.set_failure_rate(Operation::Write, 0.0);
        laggard.copy(&mut leader, 500);
        assert!(matches!(laggard.rig.events[..], [.., Event::Replaced]));
        laggard.assert_same(&mut leader);
        (0..20).for_each(|_| author::write(&mut leader, &mut [&mut laggard], random));
        if durability == File {
            laggard = Peer::open(laggard.rig.close());
            assert_eq!(laggard.rig.damage, [""; 0]);
        }
        laggard.assert_same(&mut leader);
    }
}

#[test]
fn the_last_part_gives_the_state_that_its_source_had_as_it_was_made() {
    for seed in seeds(30) {
        let random = &mut Rng::with_seed(seed);
        let [mut leader, mut follower, mut laggard] = history(seed, Memory, random);
        loop {
            let part = leader.export(&laggard.cursor(), random.usize(..3000)).unwrap();
            if laggard.import(part) {
                break laggard.assert_same(&mut leader);
            }
            author::write(&mut leader, &mut [&mut follower], random);
            if random.u8(..20) == 0 {
                std::mem::swap(&mut leader, &mut follower);
            }
        }
    }
}

#[test]
fn a_power_cut_at_any_point_leaves_the_old_state_the_new_or_one_that_can_go_on() {
    for seed in seeds(3) {
        let [mut leader, _, mut laggard] = history(seed, File, &mut Rng::with_seed(seed));
        let (before, mut seen) = ((laggard.applied(), laggard.digest()), [0; 3]);
        let mut check = |laggard: &Peer, leader: &mut Peer| {
            let mut copy = laggard.crashed();
            assert_eq!(copy.rig.damage, [""; 0]);
            if copy.storage().saved(KEY).unwrap().importing.is_some() {
                seen[1] += 1;
                copy.copy(leader, 1 << 20);
            } else if copy.applied() <= before.0 {
                seen[0] += 1;
                return assert!(copy.applied() < before.0 || copy.digest() == before.1);
            } else {
                seen[2] += 1;
            }
            copy.assert_same(leader);
        };
        let mut is_last = false;
        while !is_last {
            let part = leader.export(&laggard.cursor(), 3000).unwrap();
            is_last = part.members.is_some();
            assert!(laggard.storage().import(KEY, part));
            let mut points = 0;
            // On to the end of a checkpoint, now and then.
            let is_thorough = is_last || laggard.rig.disk.points().is_multiple_of(3);
            let mut is_written = false;
            while (is_thorough || !is_written || !laggard.storage().is_applied(KEY))
                && laggard.rig.advance()
            {
                is_written |= laggard.storage().next_written().is_some();
                if std::mem::replace(&mut points, laggard.rig.disk.points()) != points {
                    check(&laggard, &mut leader);
                }
            }
        }
        assert!(seen[1] > 0 && seen[2] > 0, "{seen:?}");
    }
}

#[test]
fn only_what_a_laggard_lacks_is_sent_even_after_it_restarts() {
    let [mut leader, mut laggard] = group(1000);
    leader.commit(rig::remove(1, 10), &mut []);
    leader.commit(rig::remove(500, 600), &mut []);
    leader.publish(1001..=1100, &mut []);
    let first = leader.export(&laggard.cursor(), 6000).unwrap();
    let length = first.data.len();
    assert!(!laggard.import(first));
    let (mut laggard, mut leader) = (laggard.crashed(), Peer::open(leader.rig.close()));
    let total = length + laggard.copy(&mut leader, 6000).iter().sum::<usize>();
    assert!(total < 100 * (rig::body(1).len() + 25), "{total}");
    laggard.assert_same(&mut leader);
}

#[test]
fn many_deletions_come_in_bounded_parts_and_slices_while_more_go_on() {
    const KEYS: u64 = 40_000;
    let setup = Setup { tuning: Tuning::default(), ..Setup::default() };
    let [mut leader, mut laggard] = [1, 2].map(|seed| Peer::tuned(seed, Memory, setup));
    let limits = Limits { max_per_subject: Some(1), ..Limits::default() };
    leader.commit(rig::describe(b"bucket", limits), &mut [&mut laggard]);
    let put = |leader: &mut Peer, keys: &mut dyn Iterator<Item = u64>| {
        for (seq, key) in (leader.rig.index(PLACE).last_seq().0 + 1..).zip(keys) {
            let subject = key.to_string();
            leader.storage().propose(KEY, &Change::Append(rig::append(seq, &subject, b"value")));
        }
    };
    put(&mut leader, &mut (0..KEYS));
    leader.lead(&mut [&mut laggard]);
    put(&mut leader, &mut (0..KEYS).step_by(2));
    leader.lead(&mut []);

    let mut random = Rng::with_seed(1);
    for round in 0.. {
        let part = leader.export(&laggard.cursor(), 64 << 10).unwrap();
        assert!(part.data.len() < 65 << 10 && round < 40);
        let is_last = part.members.is_some();
        assert!(laggard.storage().import(KEY, part));
        while !laggard.storage().is_applied(KEY) {
            let before = laggard.rig.index(PLACE).messages();
            laggard.rig.turn();
            assert!(laggard.rig.index(PLACE).messages().abs_diff(before) < 2500);
        }
        assert!(laggard.written());
        if is_last {
            break;
        }
        put(&mut leader, &mut std::iter::repeat_with(|| random.u64(..KEYS)).take(500));
        leader.lead(&mut []);
    }
    laggard.assert_same(&mut leader);
}

#[test]
fn a_laggard_asks_for_no_more_while_its_checkpoints_are_behind() {
    let [mut leader, mut laggard] =
        [(1, Memory), (2, File)].map(|(seed, it)| Peer::blank(seed, it));
    leader.publish(1..=2000, &mut []);
    let part = leader.export(&laggard.cursor(), 4 * rig::TINY.checkpoint_bytes as usize).unwrap();
    assert!(!laggard.import(part) && laggard.storage().cursor(KEY).is_none());
    laggard.cursor();
    assert!(!rig::files(&laggard.rig.disk, "block").is_empty());
}

#[test]
fn an_export_evicts_nothing_and_leaves_nothing_behind() {
    let [mut leader] = group(1000);
    leader.rig.read(PLACE, 7);
    let before = (leader.storage().cached_bytes(), leader.rig.disk.open_files());
    Peer::blank(9, File).copy(&mut leader, 10_000);
    leader.rig.rest();
    assert_eq!((leader.storage().cached_bytes(), leader.rig.disk.open_files()), before);
}

#[test]
fn a_laggard_erases_what_was_erased_while_it_was_away() {
    let [mut leader, mut laggard] = group(200);
    leader.commit(Change::Erase(StreamSeq(50)), &mut []);
    laggard.copy(&mut leader, 10_000);
    laggard.rig.rest();
    assert!(rig::holders(&laggard.rig.disk, &rig::body(50)).is_empty());
    laggard.assert_same(&mut leader);
}

#[test]
fn a_state_that_its_source_never_had_is_told_so_and_left_alone() {
    for change in [rig::remove(5, 5), Change::Append(rig::append(11, "key", b"more"))] {
        let [mut leader, mut stray] = group(10);
        stray.commit(change, &mut []);
        let (before, part) = (stray.digest(), leader.export(&stray.cursor(), 1000).unwrap());
        assert!(!stray.storage().import(KEY, part) && stray.storage().is_astray(KEY));
        assert_eq!(stray.digest(), before);
    }
}

#[test]
fn a_part_is_taken_only_whole_and_in_its_place() {
    let [mut leader, mut laggard] = [1, 2].map(|seed| Peer::blank(seed, Memory));
    leader.publish(1..=100, &mut []);
    let part = leader.export(&laggard.cursor(), 1000).unwrap();
    let mut flipped = part.data.to_vec();
    flipped[40] ^= 1;
    let flipped = Part { data: flipped.into(), ..part.clone() };
    let early = Part { members: Some("members".into()), ..part.clone() };
    assert!(!laggard.storage().import(KEY, flipped) && !laggard.storage().import(KEY, early));
    laggard.import(part.clone());
    assert!(!laggard.storage().import(KEY, part) && !laggard.storage().is_astray(KEY));
    assert_eq!(laggard.storage().export(KEY, &leader.cursor(), 1000), Export::Refused);
}

/// Changes a few bytes, and gives it the right checksum.
pub(super) fn garble(sealed: &[u8], random: &mut Rng) -> Vec<u8> {
    let mut bytes = sealed[..sealed.len() - 4].to_vec();
    for _ in 0..random.u8(1..4) {
        // The fields that are not a message's are mostly at the ends.
        let near = random.usize(..bytes.len().min(30));
        let at = [near, bytes.len() - 1 - near, random.usize(..bytes.len())][random.usize(..3)];
        bytes[at] = [0, 1, 0x7f, 0xff, random.u8(..)][random.usize(..5)];
    }
    bytes.extend(crc_fast::crc32_iscsi(&bytes).to_le_bytes());
    bytes
}

#[test]
fn no_cursor_or_part_makes_a_replica_panic_or_its_store_unsound() {
    let mut taken = 0;
    for seed in seeds(12) {
        let (random, durability) = (&mut Rng::with_seed(seed), [File, Memory][seed as usize % 2]);
        let [mut leader, _, mut laggard] = history(seed, durability, random);
        for _ in 0..200 {
            let cursor = laggard.cursor();
            leader.storage().export(KEY, &garble(&cursor, random), 500);
            leader.rig.advance();
            if let Export::Part(data) | Export::Last(data) =
                leader.storage().export(KEY, &cursor, 500)
            {
                let members = random.bool().then(|| "members".into());
                let part =
                    Part { point: leader.applied(), members, data: garble(&data, random).into() };
                taken += usize::from(laggard.storage().import(KEY, part) && laggard.written());
            }
        }
        if durability == File {
            assert_eq!(laggard.crashed().digest(), laggard.digest(), "seed {seed}");
            laggard.rig.rest();
            assert_eq!(laggard.crashed().digest(), laggard.digest(), "seed {seed}");
        }
    }
    assert!(taken > 100, "{taken}");
}

#[test]
fn a_digest_tells_apart_states_that_differ_in_any_way() {
    let window = Limits { duplicate_window: Duration::from_secs(1), ..Limits::default() };
    let append = rig::append(1, "key", b"body");
    let appends = [
        append,
        Append { seq: StreamSeq(2), ..append },
        Append { time: Time(2), ..append },
        Append { subject: b"kay", ..append },
        Append { body: b"longer", ..append },
        Append { id: b"id", ..append },
        Append { deadline: Some(Time(9)), ..append },
        Append { is_unwanted: true, ..append },
    ];
    let describes = [rig::describe(b"other", window), rig::describe(b"stream", Limits::default())];
    let changes = appends.map(Change::Append).into_iter().chain(describes).map(Some);
    let digest = |change: Option<Change>| {
        let mut peer = Peer::blank(1, Memory);
        peer.commit(rig::describe(b"stream", window), &mut []);
        let before = peer.digest();
        match change {
            Some(change) => peer.storage().propose(KEY, &change),
            None => {
                let annex = peer.storage().create_annex(KEY, true);
                peer.storage().replace_annex(annex, b"");
            }
        }
        peer.lead(&mut []);
        assert_ne!(peer.digest(), before);
        peer.digest()
    };
    let digests: std::collections::BTreeSet<_> = changes.chain([None]).map(digest).collect();
    assert_eq!(digests.len(), 11);
}
