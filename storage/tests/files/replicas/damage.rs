//! Damage never leaves a replica unaware that it has lost something, or differs from its peers.

use std::collections::BTreeMap;
use std::path::PathBuf;

use fastrand::Rng;
use midge_storage::Durability::File;
use midge_storage::disk::Simulated;
use midge_storage::log::{Health, Point, ReplicaId};
use midge_storage::{StreamKey, Tuning};

use super::workload::{Workload, places};
use crate::rig::{self, Event, Rig, Setup, TINY};
use crate::seeds;

const NEW: ReplicaId = ReplicaId(8);

/// Flips a bit among what has been written, cuts the file short there, or spoils the sector.
fn harm(disk: &Simulated, paths: &[PathBuf], random: &mut Rng) -> String {
    let bytes = disk.bytes(&paths[0]);
    let used: Vec<_> = (0..bytes.len()).filter(|at| bytes[*at] != 0).collect();
    let (offset, way) = (random.choice(used).unwrap_or(0) as u64, random.u8(..6));
    for path in paths {
        match way {
            0 => disk.truncate(path, offset),
            1 => disk.spoil(path, offset),
            _ => disk.flip_bit(path, offset, 3),
        }
    }
    format!("harm {way} at {offset} of {paths:?}")
}

#[test]
fn a_replica_is_as_healthy_as_it_says() {
    let mut seen = BTreeMap::new();
    for seed in seeds(2) {
        let setup = Setup { shards: 2, ..Setup::default() };
        let mut workload = Workload::new(seed, setup);
        for round in 0..40 {
            (0..60).for_each(|_| workload.step());
            workload.drain();
            workload.rig.pause();
            for kind in ["segment", "segment", "a"] {
                let disk = workload.rig.disk.crash();
                let Some(path) = workload.random.choice(rig::files(&disk, kind)) else { continue };
                let copy = (kind == "a").then(|| path.with_extension("b"));
                let paths: Vec<_> = [path].into_iter().chain(copy).collect();
                let harm = harm(&disk, &paths, &mut workload.random);
                for health in examine(&workload, disk) {
                    let health =
                        health.unwrap_or_else(|it| panic!("{seed}, {round}, {harm}: {it}"));
                    *seen.entry(health).or_insert(0) += 1;
                }
            }
        }
    }
    assert_eq!(seen.len(), 3, "{seen:?}");
}

#[test]
fn what_is_left_of_a_replica_never_passes_for_a_stream_without_a_log() {
    let mut workload = Workload::new(0, Setup::default());
    (0..200).for_each(|_| workload.step());
    workload.drain();
    let disk = workload.rig.crashed().disk.crash();
    let base = rig::files(&disk, "a").pop().unwrap();
    let length = disk.bytes(&base).iter().rposition(|&byte| byte != 0).unwrap();
    let mut remnants = 0;
    for offset in (0..length as u64).step_by(19) {
        let disk = disk.crash();
        [base.clone(), base.with_extension("b")].iter().for_each(|it| disk.truncate(it, offset));
        let streams = disk.run(rig::recovery(&disk, Setup::default())).unwrap().streams;
        let others = Vec::from_iter(streams.iter().filter(|it| it.label().is_none()));
        assert!(others.iter().all(|it| !it.is_described()), "cut at {offset}");
        remnants += others.len();
    }
    assert!(remnants > 0);
}

/// After a second start, since a verdict must last.
fn examine(workload: &Workload, disk: Simulated) -> Vec<Result<Health, String>> {
    let first = Rig::open(disk, Setup::default());
    let (is_told, mut rig) = (!first.damage.is_empty(), first.crashed());
    let places = places(&rig);
    let examine = |(label, group): (usize, &super::group::Group)| {
        let place = places.get(&label).copied();
        let health = place.map(|(_, key)| rig.shards[0].health(key).unwrap());
        match (place, health) {
            // A replica that has gone has taken its id with it.
            (None, _) if is_told => return None,
            (_, Some(Health::Forgetful | Health::Broken)) if !is_told => {
                return Some(Err("the damage is not told".into()));
            }
            (_, Some(Health::Broken)) => Ok(()),
            (Some(place), Some(Health::Forgetful)) if group.is_alive() => {
                rig.shards[0].restart_log(place.1, &[label as u8], NEW);
                assert_eq!(rig.written(), (place.1, true));
                let saved = rig.saved(place.1);
                group.check_state(&mut rig, place, &saved)
            }
            (_, Some(Health::Forgetful)) => Ok(()),
            _ => group.check(&mut rig, place).map(drop),
        }
        .map(|()| health)
        .transpose()
    };
    workload.groups.iter().enumerate().filter_map(examine).collect()
}

/// Two replicas, all in the journal. The busy one has ten entries of ten messages.
fn journalled() -> Rig {
    let tuning = Tuning { checkpoint_bytes: 1 << 20, ..TINY };
    let mut rig = Rig::open(Simulated::new(1), Setup { tuning, ..Setup::default() });
    let (_, busy) = (rig.replica(File), rig.replica(File));
    for first in (1..100).step_by(10) {
        rig.publish(busy, first..=first + 9);
        rig.lead(busy);
    }
    rig.pause();
    rig
}

/// Opens it with damage to this message, and returns the quiet replica and the busy one.
fn damaged(seq: u64) -> (Rig, StreamKey, StreamKey) {
    let disk = journalled().disk.crash();
    let path = rig::holders(&disk, &rig::body(seq)).remove(0);
    let offset = memchr::memmem::find(&disk.bytes(&path), &rig::body(seq)).unwrap();
    disk.flip_bit(&path, offset as u64, 3);
    let rig = Rig::open(disk, Setup::default()).crashed();
    let mut places = rig.adopted.clone();
    places.sort_by_key(|place| rig.index(*place).messages());
    (rig, places[0].1, places[1].1)
}

#[test]
fn a_gap_in_one_log_stops_that_replica_there_and_harms_no_other() {
    let (mut rig, quiet, busy) = damaged(55);
    assert_eq!(rig.shards[0].health(quiet), Some(Health::Sound));
    assert_eq!(rig.shards[0].health(busy), Some(Health::Forgetful));
    assert_eq!(rig.shards[0].saved(busy), None);
    rig.shards[0].restart_log(busy, b"again", NEW);
    rig.written();
    let mut rig = rig.crashed();
    let saved = rig.saved(busy);
    assert_eq!((saved.id, saved.applied.index, saved.entries), (NEW, 5, vec![]));
    assert_eq!((rig.readable((0, busy)), rig.lost((0, busy))), ((1..=40).collect(), vec![]));
}

#[test]
fn damage_at_the_end_of_a_journal_may_have_been_anyones_vote() {
    let (rig, quiet, busy) = damaged(95);
    assert_eq!([quiet, busy].map(|key| rig.shards[0].health(key)), [Some(Health::Forgetful); 2]);
}

#[test]
fn a_replica_without_peers_salvages_all_but_what_is_damaged() {
    for (seq, lost) in [(55, 51..=60), (95, 91..=100)] {
        let (mut rig, _, busy) = damaged(seq);
        rig.shards[0].salvage(busy, b"alone", NEW);
        rig.written();
        rig.run_until(|rig| rig.events.iter().any(|it| matches!(it, Event::Replaced)));
        for mut rig in [rig.crashed(), rig] {
            let kept: Vec<_> = (1..=100).filter(|seq| !lost.contains(seq)).collect();
            assert_eq!(rig.readable((0, busy)), kept);
            assert!(rig.lost((0, busy)).starts_with(&Vec::from_iter(lost.clone())));
            let last = rig.index((0, busy)).last_seq().0;
            assert!(if seq == 55 { last == 100 } else { last >= 100 }, "{last}");
            let saved = rig.saved(busy);
            assert!(saved.members.is_empty() && saved.applied > Point { index: 10, term: 1 });
        }
    }
}

#[test]
fn a_replica_that_lacks_messages_is_broken_whatever_its_id() {
    let mut rig = journalled();
    rig.rest();
    let disk = rig.close();
    let block = rig::holders(&disk, &rig::body(55)).remove(0);
    disk.truncate(&block, 0);
    disk.truncate(&block.with_extension("index"), 0);
    let mut rig = Rig::open(disk, Setup::default());
    let health = |rig: &Rig, key| rig.shards[0].health(key).unwrap();
    let mut keys: Vec<_> = rig.adopted.iter().map(|place| place.1).collect();
    keys.sort_by_key(|key| health(&rig, *key));
    assert_eq!(health(&rig, keys[0]), Health::Sound);
    rig.shards[0].restart_log(keys[1], b"again", NEW);
    rig.written();
    assert_eq!(health(&rig.crashed(), keys[1]), Health::Broken);
}

#[test]
fn no_entry_makes_a_replica_panic_and_one_that_it_cannot_read_breaks_it() {
    let mut rig = Rig::new(3);
    let leader = rig.replica(midge_storage::Durability::Memory);
    rig.publish(leader, 1..=3);
    let storage = &mut rig.shards[0];
    let annex = storage.create_annex(leader, true);
    storage.replace_annex(annex, b"state");
    storage.propose(leader, &rig::describe(b"stream", Default::default()));
    storage.propose(leader, &rig::remove(1, 2));
    storage.propose(leader, &rig::purge("key"));
    let sound = rig.take(leader).data;
    let mut broken = 0;
    for seed in seeds(1) {
        let (mut random, mut rig) = (Rng::with_seed(seed), Rig::new(seed));
        for _ in 0..300 {
            let key = rig.replica(File);
            let mut bytes = sound.to_vec();
            for _ in 0..random.u8(1..4) {
                let at = random.usize(..bytes.len());
                bytes[at] = [0, 0xff, random.u8(..)][random.usize(..3)];
            }
            let entry = super::data(2, bytes.into());
            rig.write(key, &entry);
            rig.apply(key, &entry, false);
            broken += usize::from(rig.shards[0].health(key) == Some(Health::Broken));
        }
        assert_eq!(rig.crashed().adopted.len(), 300);
    }
    assert!(broken > 0);
}
