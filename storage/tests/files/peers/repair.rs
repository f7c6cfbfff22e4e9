//! Damage to a replica's blocks costs nothing while some peer has a good copy.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use midge_storage::Durability::File;
use midge_storage::disk::Disk;
use midge_storage::{Change, Read, StreamSeq, Supply};

use super::snapshots::garble;
use super::{KEY, PLACE, Peer, flip, group};
use crate::rig::{self, Event};
use crate::seeds;

const SECOND: Duration = Duration::from_secs(1);

impl Peer {
    /// Whether a reader is still waiting after a while.
    fn waits_for(&mut self, seq: u64) -> bool {
        self.storage().read(KEY, StreamSeq(seq));
        self.wait(SECOND);
        matches!(self.storage().read(KEY, StreamSeq(seq)), Read::Pending)
    }

    /// Its own files have them all.
    pub(super) fn assert_holds(&self, seqs: impl IntoIterator<Item = u64>) {
        let mut peer = self.crashed();
        assert_eq!(peer.rig.damage, [""; 0]);
        assert_eq!(peer.rig.readable(PLACE), Vec::from_iter(seqs));
        assert_eq!(peer.storage().damaged().count(), 0);
    }
}

#[test]
fn a_reader_waits_for_a_peers_copy_and_the_block_is_written_again() {
    let [mut peer, mut other] = group(200);
    let block = flip(&peer.rig.disk, 50);
    assert!(peer.waits_for(50) && peer.rig.read(PLACE, 45).is_some());
    let request = peer.storage().wanted(KEY).unwrap();
    let Supply::Copies(copies) = other.supply(&request) else { panic!("it has them") };
    peer.rig.events.clear();
    assert!(peer.storage().mend(KEY, &copies));
    peer.rig.turn();
    assert!(matches!(peer.rig.events[..], [Event::Readable(PLACE)]));
    assert!(matches!(peer.storage().read(KEY, StreamSeq(50)), Read::Ready(_)));
    peer.repair(&mut [&mut other]);
    assert!(!peer.rig.disk.files().contains(&block));
    peer.assert_holds(1..=200);
}

#[test]
fn blocks_that_are_short_or_missing_at_the_start_are_fetched_unasked() {
    let [peer, mut other] = group(500);
    let disk = peer.rig.close();
    for (place, block) in rig::files(&disk, "block").iter().enumerate() {
        match place % 2 {
            0 => disk.run(disk.remove(block)).unwrap(),
            _ => disk.truncate(block, 1000),
        }
    }
    // A restart before the repair loses nothing.
    let mut peer = Peer::open(disk).crashed();
    peer.repair(&mut [&mut other]);
    peer.assert_holds(1..=500);
}

#[test]
fn a_copy_that_meets_damage_drops_nothing_and_holds_up_no_checkpoint() {
    let [mut peer, mut other] = group(200);
    flip(&peer.rig.disk, 50);
    for (first, last) in [(1, 49), (52, 150)] {
        peer.commit(rig::remove(first, last), &mut [&mut other]);
    }
    peer.publish(201..=300, &mut [&mut other]);
    peer.wait(10 * SECOND);
    assert!(peer.storage().obstacle().is_none() && peer.storage().damaged().eq([KEY]));
    assert!(
        rig::holders(&peer.rig.disk, &rig::body(250))
            .iter()
            .any(|it| it.extension().unwrap() == "block")
    );
    assert_eq!(peer.crashed().digest(), other.digest());
    peer.repair(&mut [&mut other]);
    peer.assert_holds((50..=51).chain(151..=300));
}

#[test]
fn an_erase_in_a_damaged_block_is_finished_by_the_repair() {
    for has_crash in [false, true] {
        let [mut peer, mut other] = group(200);
        flip(&peer.rig.disk, 50);
        peer.commit(Change::Erase(StreamSeq(45)), &mut [&mut other]);
        // The next write records that the erase was applied.
        peer.commit(rig::remove(45, 45), &mut [&mut other]);
        if has_crash {
            peer = peer.crashed();
        }
        peer.wait(SECOND);
        peer.repair(&mut [&mut other]);
        assert!(rig::holders(&peer.rig.disk, &rig::body(45)).is_empty());
        peer.assert_holds((1..=200).filter(|seq| *seq != 45));
    }
}

#[test]
fn an_export_waits_for_the_repair_of_its_source() {
    let ([mut leader, mut other], mut blank) = (group(200), Peer::blank(9, File));
    flip(&leader.rig.disk, 50);
    while let Some(part) = leader.export(&blank.cursor(), 1000) {
        assert!(!blank.import(part));
    }
    leader.repair(&mut [&mut blank, &mut other]);
    blank.copy(&mut leader, 1000);
    blank.assert_same(&mut other);
}

#[test]
fn only_what_no_replica_has_is_lost_and_on_all_alike() {
    let [mut leader, mut other] = group(200);
    let block = flip(&leader.rig.disk, 50);
    leader.rig.disk.truncate(&block, 0);
    flip(&other.rig.disk, 50);
    assert!(leader.waits_for(50));
    leader.repair(&mut [&mut other]);
    leader.wait(SECOND);
    let lost = leader.rig.lost(PLACE);
    assert!(lost.contains(&50) && lost.len() <= 4, "{lost:?}");
    for seq in 1..=200 {
        if leader.waits_for(seq) {
            leader.repair(&mut [&mut other]);
        }
    }
    other.rig.rest();
    for peer in [&leader, &other] {
        peer.assert_holds((1..=200).filter(|seq| !lost.contains(seq)));
        assert_eq!(
            (peer.crashed().rig.lost(PLACE), peer.digest()),
            (lost.clone(), leader.digest())
        );
    }
}

#[test]
fn a_peer_that_has_yet_to_come_so_far_does_not_say_that_it_lacks_them() {
    let [mut leader, mut slow] = group(10);
    leader.publish(11..=200, &mut []);
    let mut leader = Peer::open(leader.rig.close());
    flip(&leader.rig.disk, 150);
    assert!(leader.waits_for(150));
    assert_eq!(slow.supply(&leader.storage().wanted(KEY).unwrap()), Supply::Unsure);
}

#[test]
fn a_reader_stops_waiting_for_a_message_that_is_removed() {
    let [mut peer] = group(200);
    flip(&peer.rig.disk, 50);
    assert!(peer.waits_for(50));
    peer.commit(rig::remove(46, 54), &mut []);
    peer.rig.events.clear();
    peer.rig.rest();
    assert!(peer.rig.events.iter().any(|event| matches!(event, Event::Readable(PLACE))));
    peer.assert_holds((1..=45).chain(55..=200));
}

#[test]
fn what_a_reader_waits_for_comes_first_and_holds_up_nothing_else() {
    let [mut peer, mut other] = group(500);
    [50, 250, 450].into_iter().for_each(|seq| _ = flip(&peer.rig.disk, seq));
    assert!([50, 450, 250].into_iter().all(|seq| peer.waits_for(seq)));
    let mut asked = Vec::new();
    for _ in 0..6 {
        let request = peer.storage().wanted(KEY).unwrap();
        let Supply::Copies(copies) = other.supply(&request) else { panic!("it has them") };
        let has = |seq: &u64| memchr::memmem::find(&copies, &rig::body(*seq)).is_some();
        asked.extend([50, 250, 450].into_iter().filter(has));
        assert!(peer.waits_for(250));
    }
    assert_eq!(asked[0], 250);
    assert!(asked.contains(&50) && asked.contains(&450), "{asked:?}");
}

#[test]
fn a_power_cut_at_any_point_of_a_repair_loses_nothing() {
    let [mut peer, mut other] = group(200);
    flip(&peer.rig.disk, 50);
    assert!(peer.waits_for(50));
    while let Some(request) = peer.storage().wanted(KEY) {
        let Supply::Copies(copies) = other.supply(&request) else { panic!("it has them") };
        assert!(peer.storage().mend(KEY, &copies));
    }
    let mut disks = BTreeMap::new();
    peer.rig.run_until(|rig| {
        disks.entry(rig.disk.points()).or_insert_with(|| rig.disk.crash());
        rig.disk.is_idle() && rig.shards[0].deadline().is_none()
    });
    for mut peer in disks.into_values().map(Peer::open) {
        peer.waits_for(50);
        peer.repair(&mut [&mut other]);
        peer.assert_holds(1..=200);
    }
}

#[test]
fn no_request_or_copy_makes_a_replica_panic_or_serve_another_message() {
    for seed in seeds(2) {
        let ([mut peer, mut other], random) = (group(200), &mut Rng::with_seed(seed));
        flip(&peer.rig.disk, 50);
        assert!(peer.waits_for(50));
        let request = peer.storage().wanted(KEY).unwrap();
        let Supply::Copies(mut copies) = other.supply(&request) else { panic!("it has them") };
        for _ in 0..300 {
            other.supply(&garble(&request, random));
            let (mut flipped, at) = (copies.clone(), random.usize(..copies.len()));
            flipped[at] ^= 1 << random.u8(..8);
            assert!(!peer.storage().mend(KEY, &flipped));
        }
        for _ in 0..50 {
            copies = garble(&copies, random);
            peer.storage().mend(KEY, &copies);
        }
        peer.repair(&mut [&mut other]);
        assert_eq!(peer.crashed().digest(), other.digest());
    }
}
