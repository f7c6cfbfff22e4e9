//! How a replica comes and goes, and what it costs a store.

use std::path::Path;

use midge_storage::Durability::{File, Memory};
use midge_storage::disk::{Operation, Simulated};
use midge_storage::log::{Point, ReplicaId, Saved, Write};
use midge_storage::{Change, Tuning};

use super::{HARD, ID};
use crate::rig::{self, Event, PATH, Rig, Setup};

fn format(disk: &Simulated) -> u8 {
    disk.bytes(&Path::new(PATH).join("midge.store"))[8]
}

#[test]
fn a_store_is_of_the_second_format_from_before_it_holds_a_log() {
    let mut rig = Rig::open(Simulated::new(1), Setup { shards: 2, ..Setup::default() });
    rig.stream();
    rig.replica(Memory);
    let mut rig = Rig::open(rig.close(), Setup { shards: 2, ..Setup::default() });
    assert_eq!(format(&rig.disk), 1);
    rig.disk.fail_next(Operation::Write);
    rig.shards.iter_mut().for_each(|shard| _ = shard.create_replica(File, b"<label>", ID));
    let mut written = 0;
    rig.run_until(|rig| {
        let disk = rig.disk.crash();
        assert!(format(&disk) == 2 || rig::holders(&disk, b"<label>").is_empty());
        written += rig.shards.iter_mut().filter_map(|shard| shard.next_written()).count();
        written == 2
    });
    let disk = rig.close();
    disk.truncate(&Path::new(PATH).join("midge.store"), 0);
    assert_eq!(format(&Rig::open(disk, Setup::default()).disk), 2);
}

#[test]
fn a_stream_that_gets_a_log_keeps_all_that_it_had() {
    let mut rig = Rig::new(2);
    let place @ (_, key) = rig.stream();
    let annex = rig.shards[0].create_annex(key, true);
    rig.shards[0].replace_annex(annex, b"consumer");
    rig.fill(place, 20);
    assert_eq!((rig.shards[0].label(key), rig.shards[0].health(key)), (None, None));
    rig.shards[0].restart_log(key, b"<label>", ID);
    assert_eq!(rig.written(), (key, true));
    let Saved { applied, members, .. } = rig.saved(key);
    assert!(applied == Point { index: 1, term: 1 } && members.is_empty());
    rig.shards[0].extend_annex(annex, b"acked");
    for seq in [21, 22] {
        rig.publish(key, seq..=seq);
        rig.lead(key);
    }
    for (disk, last) in [(rig.disk.crash(), 21), (rig.close(), 22)] {
        let mut rig = Rig::open(disk, Setup::default());
        assert_eq!(rig.readable(place), Vec::from_iter(1..=last));
        let storage = &rig.shards[0];
        let entries = Vec::from_iter(storage.annex_entries(storage.annexes(key)[0]));
        assert_eq!(entries, [&b"consumer"[..], b"acked"]);
        assert_eq!(storage.label(key), Some(&b"<label>"[..]));
    }
}

#[test]
fn entries_that_are_not_committed_pin_no_journal_and_reach_no_block() {
    let mut rig = Rig::new(3);
    let key = rig.replica(File);
    rig.publish(key, 1..=200);
    let entry = rig.take(key);
    rig.write(key, &entry);
    let saved = rig.saved(key);
    let disk = rig.close();
    assert!(rig::files(&disk, "segment").is_empty() && rig::files(&disk, "block").is_empty());
    assert_eq!(Rig::open(disk, Setup::default()).saved(key), saved);
}

#[test]
fn a_discarded_replica_leaves_nothing_though_its_disk_fails_at_first() {
    let mut rig = Rig::new(4);
    let key = rig.replica(File);
    rig.publish(key, 1..=200);
    rig.lead(key);
    rig.rest();
    rig.events.clear();
    rig.disk.fail_next(Operation::Write);
    rig.shards[0].write_log(key, Write { hard: HARD, entries: Vec::new() });
    rig.shards[0].propose(key, &Change::Delete);
    rig.run_until(|rig| !rig.events.is_empty());
    assert!(matches!(rig.events[..], [Event::Settled(_, Ok(200)), Event::Discarded(_)]));
    assert_eq!((rig.shards[0].next_written(), rig.crashed().adopted), (None, vec![]));
    rig.rest();
    assert!(rig::files(&rig.disk, "block").is_empty());
}

#[test]
fn a_replica_that_is_reset_is_blank_under_the_same_key() {
    for durability in [File, Memory] {
        let mut rig = Rig::new(6);
        let (earlier, key) = (rig.replica(durability), rig.replica(durability));
        rig.shards[0].discard(earlier);
        let annex = rig.shards[0].create_annex(key, true);
        rig.shards[0].replace_annex(annex, b"consumer");
        rig.publish(key, 1..=200);
        rig.lead(key);
        // A checkpoint is now making blocks of what is about to go.
        rig.now += rig::TINY.checkpoint_delay;
        (0..3).for_each(|_| rig.turn());
        rig.events.clear();
        rig.shards[0].reset(key, b"blank", ReplicaId(8));
        assert_eq!(rig.written(), (key, true));
        assert!(matches!(rig.events[..], [Event::Replaced]), "{:?}", rig.events);
        assert_eq!(rig.saved(key), Saved::blank(ReplicaId(8)));
        assert!(!rig.shards[0].is_described(key) && rig.shards[0].annexes(key).is_empty());
        rig.publish(key, 1..=3);
        rig.lead(key);
        rig.rest();
        assert!(rig.readable((0, key)) == [1, 2, 3] && rig::files(&rig.disk, "block").is_empty());
        let rig = rig.crashed();
        let labels = Vec::from_iter(rig.adopted.iter().filter_map(|it| rig.shards[0].label(it.1)));
        assert_eq!(labels, Vec::from_iter((durability == File).then_some(b"blank")));
    }
}

#[test]
fn thousands_of_small_replicas_share_their_files_and_idle_ones_are_not_written() {
    let setup = Setup { tuning: Tuning::default(), ..Setup::default() };
    let mut rig = Rig::open(Simulated::new(5), setup);
    let keys: Vec<_> =
        (0..3000).map(|_| rig.shards[0].create_replica(File, b"label", ID)).collect();
    keys.iter().for_each(|key| assert_eq!(rig.written(), (*key, true)));
    let mut entries = Vec::new();
    for &key in &keys {
        let annex = rig.shards[0].create_annex(key, true);
        rig.shards[0].replace_annex(annex, &[1; 50]);
        let entry = entries.push_mut(rig.take(key)).clone();
        rig.shards[0].write_log(key, Write { hard: HARD, entries: vec![entry] });
    }
    for (&key, entry) in keys.iter().zip(&entries) {
        assert_eq!(rig.written(), (key, true));
        rig.shards[0].apply_entry(key, entry, true);
    }
    let mut rig = Rig::open(Rig::open(rig.close(), setup).close(), setup);
    assert!(rig.disk.files().len() == 3 && rig.disk.used() < 3000 * 2 * 200, "{}", rig.disk.used());

    let annex = rig.shards[0].annexes(keys[0])[0];
    rig.shards[0].extend_annex(annex, b"ack");
    rig.lead(keys[0]);
    let before = rig::files(&rig.disk, "a");
    let disk = rig.close();
    let added = rig::files(&disk, "a").into_iter().filter(|path| !before.contains(path));
    assert_eq!(Vec::from_iter(added.map(|path| disk.bytes(&path).len())), [4096]);
}
