//! Archives of both forms, whole, cut and garbled.

use std::collections::BTreeMap;
use std::path::Path;
use std::rc::Rc;

use fastrand::Rng;
use highway::HighwayHash;
use midge_storage::disk::Simulated;
use midge_storage::jobs::Job;
use midge_storage::{Durability, Storage, Stored, StreamSeq, Time, recover};
use serde_json::json;

use super::files::{checksum, hasher};
use super::reader::{HELD_MAX, Reader};
use super::*;
use crate::accounts::allowance::Tier;
use crate::jetstream::StreamState;
use crate::jetstream::stream::Charter;
use crate::jetstream::totals::Total;
use crate::options::jetstream::settings::ServerLimits;
use crate::transport::s2::{self, Chunk, Packer};

const BODY_MAX: usize = 4096;

#[derive(Debug, Default, PartialEq)]
struct Contents {
    /// With their times and bodies.
    messages: BTreeMap<u64, (i64, Vec<u8>)>,
    last: u64,
    consumers: Vec<String>,
}

fn contents(random: &mut Rng) -> Contents {
    let mut contents = Contents { consumers: vec!["C".into()], ..Contents::default() };
    for _ in 0..random.usize(1..12) {
        contents.last += random.u64(1..40);
        let body = (0..random.usize(..200)).map(|_| random.u8(..4)).collect();
        contents.messages.insert(contents.last, (random.i64(..), body));
    }
    Contents { last: contents.last + random.u64(..2), ..contents }
}

fn numbers(numbers: &[u64]) -> Vec<u8> {
    let bytes = |&number: &u64| {
        let length = number.max(1).ilog2() / 7;
        (0..=length).map(move |at| (number >> (7 * at)) as u8 & 0x7f | u8::from(at < length) << 7)
    };
    numbers.iter().flat_map(bytes).collect()
}

/// Both forms are given before their compression.
fn records(contents: &Contents) -> Vec<u8> {
    let state = StreamState { last_seq: contents.last, consumer_count: 1, ..Default::default() };
    let mut writer = Writer::new(&state, Time(1));
    let pair = json!({"consumer_seq": 3, "stream_seq": 3});
    let state = json!({
        "delivered": pair, "ack_floor": {"consumer_seq": 1, "stream_seq": 1},
        "pending": {"2": {"Sequence": 2, "Timestamp": 5}}, "redelivered": {"2": 1, "3": 9},
    });
    let consumer = json!({"config": {"ack_policy": "explicit", "max_deliver": 9}, "state": state});
    writer.consumer(&Portable::decode("C", consumer.to_string().as_bytes()).unwrap(), Time(1));
    for (&seq, (time, body)) in &contents.messages {
        let (seq, time, headers_len) = (StreamSeq(seq), Time(*time), body.len() / 3);
        writer.message(&Stored { seq, time, subject: b"a.b", body, headers_len, deadline: None });
    }
    writer.end();
    let (mut packed, mut plain, mut room) = (writer.output(), Vec::new(), Vec::new());
    while let Ok(Chunk::Whole(more, length)) = s2::unpack(packed, s2::BLOCK_MAX, &mut room) {
        plain.extend_from_slice(more);
        packed = &packed[length..];
    }
    plain
}

fn entry(name: &str, contents: &[u8]) -> Vec<u8> {
    let mut entry = vec![0; 512];
    entry[..name.len()].copy_from_slice(name.as_bytes());
    entry[124..135].copy_from_slice(format!("{:011o}", contents.len()).as_bytes());
    entry[148..157].copy_from_slice(b"        0");
    let sum: u32 = entry.iter().map(|&byte| u32::from(byte)).sum();
    entry[148..155].copy_from_slice(format!("{sum:06o}\0").as_bytes());
    entry.extend(contents);
    entry.resize(entry.len().next_multiple_of(512), 0);
    entry
}

/// Its block has every sequence. Tombstones remove some, and its index the rest.
fn tar(contents: &Contents) -> Vec<u8> {
    let sum = |key: &str, parts: &[&[u8]]| {
        let mut hasher = hasher(key);
        hasher.append(&parts.concat());
        checksum(hasher)
    };
    let (mut block, mut bitmap) = (Vec::new(), [0_u8; 256]);
    let mut record = |seq: u64, time: i64, body: &[u8]| {
        let stamp = [seq.to_le_bytes(), time.to_le_bytes()].concat();
        let (length, sum) = (31 + body.len() as u32, sum("S-1", &[&stamp, b"a", body]));
        block.extend([&length.to_le_bytes()[..], &stamp, b"\x01\0a", body, &sum].concat());
    };
    for seq in 1..=contents.last {
        let (time, body) = contents.messages.get(&seq).cloned().unwrap_or_default();
        record(seq, time, &body);
        match contents.messages.contains_key(&seq) {
            true => {}
            false if seq % 5 == 0 => record(seq | 1 << 62, 0, &[]),
            false => bitmap[seq as usize / 8] |= 1 << (seq % 8),
        }
    }
    let last = contents.last;
    let (head, blocks) = ([11, 4, 1, 1, 1, 0], numbers(&[1, 1, 0, 1, 0, last, 0, 1, 0, 0]));
    let set = [&[22, 2, 1][..], &[0; 15], &bitmap, &[0; 2]].concat();
    let subjects = [&numbers(&[last, 0, 1, 1])[..], b"a\x01\x01\x01"].concat();
    let index = [&head[..], &subjects, &blocks, &set, &[1], &block[block.len() - 8..]].concat();
    [
        entry("meta.inf", br#"{"name":"S"}"#),
        entry("msgs/1.blk", &block),
        entry("msgs/index.db", &[&index[..], &sum("S", &[&index])].concat()),
        entry("obs/C/meta.inf", br#"{"Name":"C","ack_policy":"all"}"#),
        entry("obs/C/o.dat", &[22, 2, 1, 1, 3, 3, 1, 8, 1, 1, 2, 1, 1, 4]),
        vec![0; 1024],
    ]
    .concat()
}

fn pack(plain: &[u8], random: &mut Rng) -> Vec<u8> {
    let (mut packed, mut packer) = (s2::STREAM_MARK.to_vec(), Packer::default());
    plain.chunks(random.usize(50..5000)).for_each(|block| packer.pack_plain(block, &mut packed));
    packed
}

/// In chunks of any size. A loader gets each item too, and must not panic.
fn read(archive: &[u8], random: &mut Rng) -> Result<Contents, Flaw> {
    let disk = Simulated::new(0);
    let mut recovery = Job::new(recover(Rc::new(disk.clone()), Path::new("/store"), 0));
    let root = loop {
        match recovery.poll() {
            Some(recovered) => break recovered.unwrap().root,
            None => _ = disk.step(),
        }
    };
    let settings = midge_storage::Settings { sync_interval: None, cache_bytes: 0 };
    let mut storage = Storage::new(Rc::new(disk.clone()), root, settings, 0);
    let mut loader = Loader::new(storage.create(Durability::Memory));
    let charter = json!({"account": "A", "created": "2026-01-01T00:00:00Z", "config": {}});
    let charter = &Charter::decode(charter.to_string().as_bytes()).unwrap();
    let (server, account) = (&ServerLimits::default(), &Tier::default());
    let rules = Rules { charter, server, account, now: Time(1) };

    let (mut reader, mut found) = (Reader::new(BODY_MAX, &Total::default()), Contents::default());
    let mut take = |item: Item| {
        match &item {
            Item::Message(it) => {
                found.messages.insert(it.seq.0, (it.time.0, it.body.into()));
                found.last = found.last.max(it.seq.0);
            }
            Item::Removed(seqs) => found.messages.retain(|&it, _| !seqs.contains(&StreamSeq(it))),
            Item::Reached(seq, _) => found.last = found.last.max(seq.0),
            Item::Consumer(consumer) => found.consumers.push(consumer.name().into()),
        }
        loader.take(item, &rules, &mut storage)
    };
    for chunk in archive.chunks(1 << random.u8(2..14)) {
        reader.feed(chunk)?;
        while reader.step(&mut take)?.is_some() {}
    }
    reader.finish().map(|()| found)
}

/// Gives `test` the contents, and each form of them.
fn for_seeds(count: u64, test: impl Fn(&Contents, Vec<u8>, &mut Rng)) {
    for seed in 0..count {
        println!("seed {seed}");
        let mut random = Rng::with_seed(seed);
        let contents = contents(&mut random);
        [records, tar].iter().for_each(|form| test(&contents, form(&contents), &mut random));
    }
}

#[test]
fn an_archive_is_read_alike_however_it_is_divided() {
    for_seeds(30, |contents, plain, random| {
        assert_eq!(read(&pack(&plain, random), random).as_ref(), Ok(contents));
    });
}

#[test]
fn one_that_is_cut_anywhere_is_refused_as_that() {
    for_seeds(100, |_, plain, random| {
        let packed = pack(&plain, random);
        for cut in [
            &packed[..random.usize(..packed.len())],
            &pack(&plain[..random.usize(..plain.len())], random),
        ] {
            assert_eq!(read(cut, random), Err(Flaw::Truncated));
        }
    });
}

#[test]
fn a_flipped_bit_is_refused_or_does_no_harm() {
    for_seeds(200, |contents, plain, random| {
        let mut packed = pack(&plain, random);
        // A chunk's type has no checksum, and its top bit makes the chunk one to skip.
        *random.choice(&mut packed).unwrap() ^= 1 << random.u8(..7);
        assert!(read(&packed, random).ok().is_none_or(|found| found == *contents));
    });
}

#[test]
fn what_is_garbled_under_its_compression_trips_nothing() {
    for_seeds(400, |_, mut plain, random| {
        for _ in 0..random.u8(1..4) {
            // Most of a tar is zeroes.
            let used: Vec<_> = (0..plain.len()).filter(|&at| plain[at] != 0).collect();
            let at = random.choice(used).unwrap();
            match random.u8(..4) {
                0 => _ = plain.remove(at),
                1 => _ = plain.splice(at..=at, numbers(&[u64::MAX >> random.u8(..64)])),
                _ => plain[at] = random.u8(..),
            }
        }
        if let Ok(found) = read(&pack(&plain, random), random) {
            assert!(found.messages.values().all(|(_, body)| body.len() <= BODY_MAX));
        }
    });
}

#[test]
fn each_refusal_names_its_cause() {
    let config = entry("meta.inf", br#"{"name":"S"}"#);
    let after_config =
        |name: &str, contents: &[u8]| [&config[..], &entry(name, contents), &[0; 1024]].concat();
    let record = |name: &str, seq, body: &str| {
        let head = numbers(&[name.len() as u64, 0, seq, 0, body.len() as u64]);
        [&head[..], name.as_bytes(), body.as_bytes()].concat()
    };
    let start = [records::MAGIC, &record("state.json", 0, r#"{"last_seq":9}"#)].concat();
    let after_start = |more: &[Vec<u8>]| [start.clone(), more.concat()].concat();
    let state = record("state.json", 0, r#"{"last_seq":9,"consumer_count":1}"#);
    let consumer_of = |length: usize| {
        [records::MAGIC, &state, &numbers(&[11, 0, 0, 0, length as u64]), b"consumers/C"].concat()
    };
    let huge = [&(1_u32 << 30).to_le_bytes()[..], &[0; 26]].concat();
    for (plain, cause) in [
        (vec![7; 600], "it is not a backup"),
        (after_config("../../escape", b""), "it lies outside the stream"),
        (after_config("/etc/escape", b""), "it lies outside the stream"),
        (after_config("errors.txt", b"no block"), "reported \"no block\""),
        (after_config("msgs/1.blk", &huge), "over the limit of 4096"),
        (after_config("msgs/1.blk", &[30, 0, 0, 0, 1]), "\"msgs/1.blk\" cannot be read"),
        (after_config("obs/C/meta.inf", b"{}"), "its state is missing"),
        (entry("msgs/1.blk", b""), "configuration must come first"),
        ([records::MAGIC, &record("a", 1, "")].concat(), "does not start with the stream's state"),
        (after_start(&[numbers(&[1, 0, 1, u64::MAX, 1])]), "over the limit of 4096"),
        (consumer_of(CONSUMER_MAX), "it is cut short"),
        (consumer_of(CONSUMER_MAX + 1), "a consumer's state has 268435457 bytes"),
        (after_start(&[numbers(&[1 << 40])]), "a name has 1099511627776 bytes"),
        (after_start(&[record("a", 2, ""), record("a", 2, "")]), "message 2 is out of order"),
        (after_start(&[record("a 1\r\nMSG b", 1, "")]), "message 1 has no valid subject"),
    ] {
        let random = &mut Rng::with_seed(0);
        let flaw = read(&pack(&plain, random), random).unwrap_err().to_string();
        assert!(flaw.contains(cause), "{flaw}");
    }
}

fn feed(reader: &mut Reader, archive: &[u8]) -> Result<(), Flaw> {
    for chunk in archive.chunks(4096) {
        reader.feed(chunk)?;
        while reader.step(|_| Ok(()))?.is_some() {}
    }
    Ok(())
}

#[test]
fn readers_share_a_bound_on_what_they_hold() {
    let (held, random) = (Total::default(), &mut Rng::with_seed(0));
    // A buffer that has doubled may be half empty, so there is room for one of these, and not two.
    let (length, room) = (5 << 20, 10 << 20);
    let _others = held.claim(HELD_MAX - room, HELD_MAX).unwrap();
    let state = [&b"state.json{\"last_seq\":1"[..], &vec![b' '; length], b"}"].concat();
    let head = numbers(&[10, 0, 0, 0, state.len() as u64 - 10]);
    let unfinished = pack(&[records::MAGIC, &head, &state[..state.len() - 1]].concat(), random);
    let [mut first, mut second, mut third] = [(); 3].map(|()| Reader::new(BODY_MAX, &held));
    assert_eq!(feed(&mut first, &unfinished), Ok(()));
    assert_eq!(feed(&mut second, &unfinished), Err(Flaw::Crowded));

    // One that is done with its entry makes room, and so does one that has ended.
    drop(second);
    assert_eq!(feed(&mut first, &pack(b"}", random)), Ok(()));
    assert_eq!(feed(&mut third, &unfinished), Ok(()));
}

#[test]
fn the_bound_counts_what_waits_to_be_unpacked_and_what_a_tar_keeps() {
    let (held, random) = (Total::default(), &mut Rng::with_seed(0));
    let _others = held.claim(HELD_MAX - (1 << 20), HELD_MAX).unwrap();
    let zeroes = vec![0; 2 << 20];
    assert_eq!(Reader::new(BODY_MAX, &held).feed(&zeroes), Err(Flaw::Crowded));

    let index = entry("msgs/index.db", &[&[11, 4][..], &zeroes].concat());
    let tar = pack(&[entry("meta.inf", br#"{"name":"S"}"#), index].concat(), random);
    assert_eq!(feed(&mut Reader::new(BODY_MAX, &held), &tar), Err(Flaw::Crowded));
}
