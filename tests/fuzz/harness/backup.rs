//! Backups of both forms, which a server restores, and nats-server's files, which are imported.
//! Lengths and checksums are made after the contents were changed.
//!
//! The variants are a backup of records, a tar, a store to import, and S2 chunks as they are.
//! Steps: `e` a record's three numbers, its name and its body, a line each; `f` a file's name and
//! its contents; `k` a block's number and a record without its length; `b` bytes; `c` a
//! configuration to restore with.

use std::collections::BTreeMap;
use std::fs;

use highway::{HighwayHash, HighwayHasher, Key};
use sha2::{Digest, Sha256};

use super::api::{self, Session};
use super::caller::json;
use super::mutator::leb128;
use super::script::{self, Script, Shape, digit, line};
use super::server::Server;
use crate::jetstream::archive::Reader;
use crate::jetstream::totals::Total;
use crate::transport::s2::{self, Packer};

const CONFIG: &[u8] = br#"{"name":"S","subjects":["a.>"],"allow_msg_ttl":true}"#;
/// No name that an input chooses is used as a path.
const FILES: [&str; 11] = [
    "meta.inf",
    "meta.key",
    "msgs/1.blk",
    "msgs/1.key",
    "msgs/2.blk",
    "msgs/3.blk",
    "msgs/index.db",
    "__new_msgs__/2.blk",
    "batches/b",
    "obs/C/meta.inf",
    "obs/C/o.dat",
];

pub fn seeds() -> Vec<Vec<u8>> {
    let mut seeds = script::seeds(include_str!("../seeds/backup"));
    let tars = Vec::from_iter(seeds.iter().filter(|seed| seed[0] == b'1').cloned());
    seeds.extend(tars.iter().map(|tar| script::script(2, &tar[2..])));
    let packed = pack(&records(Script::new(&seeds[0]).unwrap()));
    seeds.push(script::script(3, &script::step(b'b', &[&packed])));
    seeds
}

pub fn run(script: Script) {
    let archive = match script.variant % 4 {
        0 => pack(&records(script)),
        1 => pack(&tar(script)),
        2 => return import(script),
        _ => script.steps().flat_map(|(_, bytes)| bytes.to_vec()).collect(),
    };
    let whole = items(&archive, usize::MAX);
    assert_eq!(whole, items(&archive, script.shape.piece_max.min(97)));
    // A server gives up on the others at the same place.
    if whole.is_some() || script.shape.shards > 1 {
        let config = script.steps().find(|&(letter, _)| letter == b'c');
        restore(&archive, config.map_or(CONFIG, |(_, config)| config));
    }
}

/// How many there are, unless it is refused.
fn items(archive: &[u8], piece: usize) -> Option<usize> {
    let (mut reader, mut count) = (Reader::new(1 << 16, &Total::default()), 0);
    for bytes in archive.chunks(piece) {
        reader.feed(bytes).ok()?;
        let mut tally = |_: crate::jetstream::archive::Item| {
            count += 1;
            Ok(())
        };
        while reader.step(&mut tally).ok()?.is_some() {}
    }
    reader.finish().ok().map(|()| count)
}

/// What is restored can be read, backed up and opened again.
fn restore(archive: &[u8], config: &[u8]) {
    let server = &mut Server::new(&api::standalone(), Shape::PLAIN);
    let user = &mut Session::new(server).user;
    let request = format!(r#"{{"config":{}}}"#, String::from_utf8_lossy(config));
    let invitation = user.call(server, "STREAM.RESTORE.S", &request);
    let Some(subject) = invitation["deliver_subject"].as_str() else { return };
    let upload = |chunk: &[u8]| {
        let head = format!("PUB {subject} inbox {}\r\n", chunk.len());
        json(&user.send(server, &[head.as_bytes(), chunk, b"\r\n"].concat()))
    };
    if [archive, b""].map(upload)[1]["config"].is_object() {
        api::read_everything(server, user);
        user.call(server, "STREAM.SNAPSHOT.S", r#"{"deliver_subject":"copy"}"#);
        server.wait(script::period(b"3"));
        user.read(server);
    }
    api::restart(server, Shape::PLAIN);
}

fn pack(plain: &[u8]) -> Vec<u8> {
    let (mut packed, mut packer) = (s2::STREAM_MARK.to_vec(), Packer::default());
    plain.chunks(700).for_each(|block| packer.pack_plain(block, &mut packed));
    packed
}

fn numbers<const N: usize>(text: &[u8]) -> [u64; N] {
    let text = String::from_utf8_lossy(text);
    let mut numbers = text.split(' ').map(|word| word.parse::<i128>().unwrap_or(0) as u64);
    [(); N].map(|()| numbers.next().unwrap_or(0))
}

fn records(script: Script) -> Vec<u8> {
    let mut plain = b"NATSARC1".to_vec();
    for (letter, bytes) in script.steps() {
        let ([time, seq, headers_len], (name, body)) =
            (numbers(line(bytes).0), line(line(bytes).1));
        if letter == b'e' {
            let headers_len = headers_len.min(body.len() as u64);
            let time = time << 1 ^ (time as i64 >> 63) as u64;
            let head = [name.len() as u64, time, seq, headers_len, body.len() as u64 - headers_len];
            plain.extend([&head.map(leb128).concat(), name, body].concat());
        } else if letter == b'b' {
            plain.extend(bytes);
        }
    }
    plain
}

/// In the order of their first steps.
fn files(script: Script) -> Vec<(String, Vec<u8>)> {
    let (mut files, mut tip) = (Vec::<(String, Vec<u8>)>::new(), [0; 8]);
    for (letter, mut bytes) in script.steps() {
        let (name, contents) = match (letter, line(bytes)) {
            (b'f', (b"msgs/index.db", index)) => {
                let index = [&script::replace(index, "<bits>", &[0; 256]), &tip[..]].concat();
                ("msgs/index.db".into(), [&index[..], &checksum("S", &index)].concat())
            }
            (b'f', (name, contents)) => (String::from_utf8_lossy(name).into(), contents.into()),
            (b'k', _) => {
                let number = digit(&mut bytes) % 4;
                let record = block_record(number, bytes);
                tip = *record.last_chunk().unwrap();
                (format!("msgs/{number}.blk"), record)
            }
            _ => continue,
        };
        match files.iter_mut().find(|(known, _)| *known == name) {
            Some((_, start)) => start.extend(contents),
            None => files.push((name, contents)),
        }
    }
    files
}

/// `text` has its sequence, its time and the length of its headers, its subject and its body.
fn block_record(block: usize, text: &[u8]) -> Vec<u8> {
    let ([seq, time, headers_len], (subject, body)) = (numbers(line(text).0), line(line(text).1));
    let stamp = [seq, time].map(u64::to_le_bytes).concat();
    let headers = &(headers_len as u32).to_le_bytes()[..if headers_len > 0 { 4 } else { 0 }];
    let sum = checksum(&format!("S-{block}"), &[&stamp, subject, body].concat());
    let rest =
        [&stamp, &(subject.len() as u16).to_le_bytes()[..], subject, headers, body, &sum].concat();
    let length = (4 + rest.len() as u32) | u32::from(headers_len > 0) << 31;
    [&length.to_le_bytes()[..], &rest].concat()
}

fn checksum(name: &str, bytes: &[u8]) -> [u8; 8] {
    let digest = Sha256::digest(name);
    let key = Key(std::array::from_fn(|at| u64::from_le_bytes(digest.as_chunks().0[at])));
    HighwayHasher::new(key).hash64(bytes).to_le_bytes()
}

/// The name `x` is for the attributes of the next entry.
fn tar(script: Script) -> Vec<u8> {
    let mut tar = Vec::new();
    for (name, contents) in files(script) {
        let (mut header, name) = ([0; 512], &name.as_bytes()[..name.len().min(100)]);
        header[..name.len()].copy_from_slice(name);
        header[124..135].copy_from_slice(format!("{:011o}", contents.len()).as_bytes());
        header[148..157].copy_from_slice(if name == b"x" { b"        x" } else { b"        0" });
        let sum: u32 = header.iter().map(|&byte| u32::from(byte)).sum();
        header[148..155].copy_from_slice(format!("{sum:06o}\0").as_bytes());
        tar.extend([&header[..], &contents].concat());
        tar.resize(tar.len().next_multiple_of(512), 0);
    }
    let raw = script.steps().filter(|&(letter, _)| letter == b'b').flat_map(|it| it.1.to_vec());
    tar.extend(raw.chain([0; 1024]));
    tar
}

/// The one harness that has real files, in a temporary folder. What it makes must be sound.
fn import(script: Script) {
    let mut files =
        BTreeMap::from_iter(files(script).into_iter().filter(|it| FILES.contains(&&*it.0)));
    if let Some(config) = files.get("meta.inf") {
        let sum = format!("{:016x}", u64::from_be_bytes(checksum("S", config)));
        files.insert("meta.sum".into(), sum.into());
    }
    if let Some(block) = files.get_mut("msgs/3.blk").filter(|block| block.len() > 8) {
        let (records, sum) = block.split_at(block.len() - 8);
        *block = [&b"cmp\x01"[..], &leb128(block.len() as u64), &pack(records), sum].concat();
    }
    let name = format!("midge-fuzz-{}-{:?}", std::process::id(), std::thread::current().id());
    let home = std::env::temp_dir().join(name);
    _ = fs::remove_dir_all(&home);
    for (name, contents) in files {
        let path = home.join("from/A/streams/S").join(name);
        fs::create_dir_all(path.parent().unwrap())
            .and_then(|()| fs::write(path, contents))
            .unwrap();
    }
    crate::process::fuzz::import(&home, script.shape.shards == 1);
    _ = fs::remove_dir_all(&home);
}
