//! Compressed blocks, and the format that a store needs for them.

use std::path::Path;

use midge_storage::disk::{Disk, Operation, Simulated};
use midge_storage::{Change, Durability, Limits, StreamSeq, Tuning};

use crate::rig::{self, PATH, Place, Rig, Setup};

const COUNT: u64 = 3000;

fn limits(is_compressed: bool) -> Limits {
    Limits { is_compressed, ..Limits::default() }
}

fn open(disk: Simulated) -> Rig {
    let tuning = Tuning { block_bytes: 128 << 10, inline_bytes: 1 << 10, ..Tuning::default() };
    Rig::open(disk, Setup { tuning, ..Setup::default() })
}

fn filled(is_compressed: bool) -> (Rig, Place) {
    let mut rig = open(Simulated::new(1));
    let stream = rig.create(Durability::File, limits(is_compressed));
    rig.fill(stream, COUNT);
    rig.rest();
    (rig, stream)
}

fn block_bytes(disk: &Simulated) -> usize {
    rig::files(disk, "block").iter().map(|path| disk.bytes(path).len()).sum()
}

fn format(disk: &Simulated) -> u8 {
    disk.bytes(&Path::new(PATH).join("midge.store"))[8]
}

#[test]
fn an_update_switches_it_for_later_blocks_and_only_those_raise_the_format() {
    let (mut rig, stream) = filled(false);
    let plain = block_bytes(&rig.disk);
    assert_eq!(format(&rig.disk), 1);
    let mut added = |is_compressed| {
        let before = block_bytes(&rig.disk);
        rig.commit(stream, rig::describe(b"stream", limits(is_compressed)));
        rig.fill(stream, COUNT);
        rig.rest();
        block_bytes(&rig.disk) - before
    };
    assert!(added(true) < plain / 3);
    assert_eq!(added(false), plain);
    let mut rig = open(rig.disk.crash());
    assert_eq!((rig.readable(stream).len() as u64, format(&rig.disk)), (3 * COUNT, 3));
}

#[test]
fn messages_that_are_vast_or_do_not_shrink_come_back() {
    let (mut rig, stream) = filled(true);
    let mut noise = vec![0; 100_000];
    fastrand::Rng::with_seed(1).fill(&mut noise);
    let bodies = [(COUNT + 1, noise), (COUNT + 2, vec![7; 3 << 20])];
    for (seq, body) in &bodies {
        rig.commit(stream, Change::Append(rig::append(*seq, "key", body)));
    }
    let mut rig = open(rig.close());
    assert!(block_bytes(&rig.disk) < 300_000);
    for (seq, body) in bodies {
        assert!(rig.read(stream, seq).unwrap().1 == body);
    }
}

#[test]
fn damage_costs_one_run_with_the_index_or_without() {
    let whole = filled(true).0.close();
    for has_index in [true, false] {
        let (disk, block) = (whole.crash(), &rig::files(&whole, "block")[1]);
        disk.flip_bit(block, 5000, 3);
        if !has_index {
            disk.run(disk.remove(&block.with_extension("index"))).unwrap();
        }
        let mut rig = open(disk);
        let stream = rig.adopted[0];
        let (readable, lost) = (rig.readable(stream).len(), rig.lost(stream).len());
        assert!((1..=(16 << 10) / 100).contains(&lost) && readable + lost == COUNT as usize);
    }
}

#[test]
fn an_erase_leaves_a_block_that_is_still_compressed_and_lacks_the_message() {
    let (mut rig, stream) = filled(true);
    // Nothing in it repeats, so it is stored as it is.
    let secret = b"q8Zr-Lk2w#Vx7!mP0s";
    rig.commit(stream, Change::Append(rig::append(COUNT + 1, "key", secret)));
    rig.fill(stream, 100);
    let mut rig = open(rig.close());
    let before = block_bytes(&rig.disk);
    assert_eq!(rig::holders(&rig.disk, secret).len(), 1);
    rig.commit(stream, Change::Erase(StreamSeq(COUNT + 1)));
    assert!(rig::holders(&rig.disk, secret).is_empty() && block_bytes(&rig.disk) <= before);
}

#[test]
fn nothing_proposed_after_a_raise_is_on_the_disk_before_the_mark() {
    let mut rig = Rig::open(Simulated::new(2), Setup { shards: 2, ..Setup::default() });
    let streams = [0, 1].map(|shard| (shard, rig.shards[shard].create(Durability::File)));
    for (shard, key) in streams {
        rig.commit((shard, key), rig::describe(b"old", Limits::default()));
    }
    for (shard, key) in streams {
        rig.shards[shard].raise_format();
        rig.shards[shard].propose(key, &rig::describe(b"<new>", Limits::default()));
    }
    rig.run_until(|rig| {
        let disk = rig.disk.crash();
        assert!(format(&disk) == 3 || rig::holders(&disk, b"<new>").is_empty());
        streams.iter().all(|(shard, key)| rig.shards[*shard].description(*key) == b"<new>")
    });
    assert_eq!(format(&rig.crashed().disk), 3);
}

#[test]
fn a_raise_that_fails_holds_up_nothing_and_is_tried_again() {
    let mut rig = Rig::new(3);
    let stream = rig.stream();
    rig.rest();
    rig.shards[0].raise_format();
    rig.disk.fail_next(Operation::Write);
    rig.fill(stream, 1);
    assert_eq!(format(&rig.disk), 1);
    rig.rest();
    assert_eq!(format(&rig.disk), 3);
}
