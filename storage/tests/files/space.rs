//! What is removed gives back its space, and nothing grows without bound.

use std::time::Duration;

use midge_storage::disk::Simulated;
use midge_storage::{Append, Change, Durability, Limits, Read, StreamSeq, Time, Tuning};

use crate::model::id;
use crate::rig::{self, CACHE_BYTES, Rig, Setup, TINY};

fn size(disk: &Simulated, extension: &str) -> usize {
    rig::files(disk, extension).iter().map(|path| disk.bytes(path).len()).sum()
}

#[test]
fn an_erased_message_is_in_no_file() {
    // It is in the journal, a checkpoint, a block, and then each of those as recovery left them.
    for (others, rests, restarts) in [0, 100].into_iter().flat_map(|others| {
        [(others, false, false), (others, true, false), (others, false, true), (others, true, true)]
    }) {
        let mut rig = Rig::new(others);
        let mut stream = rig.stream();
        rig.fill(stream, 1);
        rig.commit(stream, Change::Append(rig::append(2, "private.subject", b"a secret")));
        rig.fill(stream, 1 + others);
        if rests {
            rig.rest();
        }
        if restarts {
            rig = rig.crashed();
            stream = rig.adopted[0];
        }
        assert!(!rig::holders(&rig.disk, b"a secret").is_empty());
        let outcomes = rig.try_all(stream, &[Change::Erase(StreamSeq(2))]);
        assert!(matches!(outcomes[..], [Ok(1)]));
        for disk in [rig.disk.clone(), rig.disk.crash()] {
            let holders = [&b"a secret"[..], b"private.subject"].map(|it| rig::holders(&disk, it));
            assert!(holders.concat().is_empty(), "{others} {rests} {restarts}: {holders:?}");
        }
        let mut rig = rig.crashed();
        assert_eq!((rig.readable(stream).len() as u64, &rig.damage), (2 + others, &Vec::new()));
    }
}

#[test]
fn a_bucket_that_is_overwritten_for_ever_stays_bounded() {
    let mut rig = Rig::new(1);
    let bucket =
        rig.create(Durability::File, Limits { max_per_subject: Some(1), ..Limits::default() });
    let (mut random, mut most) = (fastrand::Rng::with_seed(1), (0, 0));
    for _ in 0..600 {
        // Some keys are written seldom, and so outlive their neighbours.
        let keys = if random.u8(..10) == 0 { random.u64(10..200) } else { 10 };
        rig.try_fill(bucket, 20, keys).unwrap();
        most = (most.0.max(rig.disk.files().len()), most.1.max(size(&rig.disk, "block")));
    }
    assert!(most.0 < 80 && most.1 < 200 << 10, "{most:?}");
    assert_eq!(rig.readable(bucket).len() as u64, rig.index(bucket).messages());
}

#[test]
fn a_purge_or_a_deletion_gives_back_every_block() {
    for change in [rig::purge(""), Change::Delete] {
        let mut rig = Rig::new(2);
        let stream = rig.stream();
        rig.fill(stream, 1000);
        rig.rest();
        assert_eq!(rig.readable(stream).len(), 1000);
        rig.commit(stream, change);
        rig.rest();
        assert_eq!(size(&rig.disk, "block") + size(&rig.disk, "index"), 0);
        assert_eq!(rig.shards[0].cached_bytes(), 0);
    }
}

#[test]
fn what_is_written_fills_the_cache_only_while_somebody_reads() {
    let cached = [false, true].map(|reads| {
        let mut rig = Rig::new(2);
        let stream = rig.stream();
        for round in 0..200 {
            rig.fill(stream, 10);
            rig.rest();
            if reads {
                rig.read(stream, 1 + round * 5).unwrap();
            }
        }
        rig.shards[0].cached_bytes()
    });
    assert!(cached[0] <= CACHE_BYTES / 4 && cached[1] > CACHE_BYTES / 2, "{cached:?}");
}

#[test]
fn the_cache_keeps_nothing_of_what_a_limit_has_removed() {
    let mut rig = Rig::new(2);
    let limits = Limits { max_messages: Some(20), ..Limits::default() };
    let stream = rig.create(Durability::File, limits);
    for _ in 0..100 {
        rig.fill(stream, 20);
        rig.rest();
        let (cached, stored) = (rig.shards[0].cached_bytes(), size(&rig.disk, "block"));
        assert!(cached <= 2 * stored, "{cached} bytes are cached of {stored}");
    }
    assert!(rig.shards[0].cached_bytes() > 0);
}

#[test]
fn a_queue_that_keeps_up_writes_no_blocks() {
    let mut rig = Rig::new(3);
    let queue = rig.stream();
    for round in 0..100 {
        rig.fill(queue, 3);
        rig.commit(queue, rig::remove(0, round * 3 + 2));
        assert!(rig::files(&rig.disk, "block").is_empty());
    }
    assert!(!rig::files(&rig.disk, "a").is_empty());
}

#[test]
fn many_small_streams_share_files_and_a_checkpoint_holds_what_changed() {
    let mut rig =
        Rig::open(Simulated::new(4), Setup { tuning: Tuning::default(), ..Setup::default() });
    let streams: Vec<_> = (0..1000).map(|_| rig.shards[0].create(Durability::File)).collect();
    for &stream in &streams {
        let storage = &mut rig.shards[0];
        storage.propose(stream, &rig::describe(b"small", Limits::default()));
        storage.propose(stream, &Change::Append(rig::append(1, "subject", &rig::body(1))));
        let annex = storage.create_annex(stream, true);
        storage.replace_annex(annex, b"consumer");
    }
    rig.rest();
    assert!(rig.disk.files().len() < 10);
    let before = size(&rig.disk, "a");
    rig.fill((0, streams[7]), 1);
    rig.rest();
    assert_eq!(size(&rig.disk, "a"), before + 4096);
    assert_eq!(rig.crashed().adopted.len(), 1000);
}

#[test]
fn ids_outlive_their_messages_and_go_with_their_window() {
    let mut rig = Rig::new(5);
    let limits = Limits { duplicate_window: Duration::from_secs(1), ..Limits::default() };
    let stream = rig.create(Durability::File, limits);
    for seq in 1..=300 {
        rig.commit(stream, Change::Append(Append { id: &id(seq), ..rig::append(seq, "job", b"") }));
        rig.commit(stream, rig::remove(seq, seq));
    }
    let mut rig = rig.crashed();
    assert!((1..=300).all(|seq| rig.shards[0].duplicate(stream.1, &id(seq), Time(300)).is_some()));
    assert!(size(&rig.disk, "block") > 0);
    rig.commit(stream, Change::Expire(Time(2_000_000_000)));
    rig.rest();
    assert_eq!(size(&rig.disk, "block"), 0);
}

#[test]
fn reading_in_order_reads_ahead_within_a_bounded_cache() {
    let mut rig = Rig::open(
        Simulated::new(6),
        Setup { tuning: Tuning { run_bytes: 300, ..TINY }, ..Setup::default() },
    );
    let stream = rig.stream();
    rig.fill(stream, 3000);
    let mut rig = Rig::open(rig.close(), Setup::default());
    let mut waits = 0;
    for seq in 1..=3000 {
        waits += usize::from(matches!(rig.shards[0].read(stream.1, StreamSeq(seq)), Read::Pending));
        assert_eq!(rig.read(stream, seq).unwrap().1, rig::body(seq));
        rig.rest();
        assert!(rig.shards[0].cached_bytes() <= 2 * CACHE_BYTES);
        assert!(rig.disk.open_files() <= TINY.descriptors);
    }
    assert!(waits <= 2, "{waits}");
}
