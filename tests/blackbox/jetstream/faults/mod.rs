//! The real binary on a disk that is full, odd, shared or damaged.

mod damage;
mod space;

use std::fs;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use serde_json::json;

use super::crashes::contents;
use super::{Api, ENABLED};
use crate::jetstream::on_standalone_midge;
use crate::support::{Confinement, KIB, Kind, Launch, MIB, Server, assert_fields, eventually};

pub(super) const STREAM: &str = "ORDERS";

fn start(launch: Launch) -> (Server, Api) {
    let server = launch.config(ENABLED).monitored().start();
    let api = Api::of(&server);
    (server, api)
}

fn add_stream(api: &mut Api) {
    api.add_stream(json!({"name": STREAM, "subjects": ["orders"], "allow_direct": true}));
}

/// What to look for in the files to find a message.
pub(super) fn mark(number: u64) -> String {
    format!("<message {number}>")
}

pub(super) fn payload(number: u64) -> String {
    format!("{:.<KIB$}", mark(number))
}

/// Stores the message of each number at that sequence.
#[track_caller]
pub(super) fn fill(api: &mut Api, numbers: RangeInclusive<u64>) {
    for batch in Vec::from_iter(numbers).chunks(20) {
        for &number in batch {
            api.send("orders", &[], payload(number));
        }
        for number in batch {
            assert_eq!(api.json(), json!({"stream": STREAM, "seq": number}));
        }
    }
}

/// The sequences of the messages that can be read, all of which must be as `fill` made them.
#[track_caller]
pub(super) fn readable(api: &mut Api) -> Vec<u64> {
    let messages = contents(api, STREAM);
    for (&seq, message) in &messages {
        assert_eq!(String::from_utf8_lossy(&message.payload), payload(seq));
    }
    messages.into_keys().collect()
}

/// Each file under `folder` that holds `text`, with the offset.
pub(super) fn find(folder: &Path, text: &str) -> Vec<(PathBuf, usize)> {
    let mut places = Vec::new();
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        if path.is_dir() {
            places.extend(find(&path, text));
        } else if let Ok(bytes) = fs::read(&path) {
            places.extend(memchr::memmem::find_iter(&bytes, text).map(|at| (path.clone(), at)));
        }
    }
    places
}

pub(super) fn flip_a_bit(path: &Path, offset: usize) {
    let mut bytes = fs::read(path).unwrap();
    bytes[offset + 3] ^= 4;
    fs::write(path, bytes).unwrap();
}

#[test]
fn a_filesystem_without_o_direct_works_and_says_so() {
    // The first refuses the flag. The second may take it, and ignores it.
    for kind in [c"ramfs", c"tmpfs"] {
        let mount = Confinement::Mount { kind, folder: c"store", options: c"" };
        let (server, mut api) = start(Launch::of(Kind::Midge(2)).confined(mount));
        server.expect_log("O_DIRECT");
        add_stream(&mut api);
        fill(&mut api, 1..=2000);
        assert_eq!(readable(&mut api), Vec::from_iter(1..=2000));
    }
}

#[test]
fn a_second_server_on_the_directory_is_refused() {
    let (server, mut api) = start(Launch::of(Kind::Midge(1)));
    add_stream(&mut api);
    fill(&mut api, 1..=10);

    let store = server.path("store").display().to_string();
    let second = Launch::of(Kind::Midge(2)).args(["-js", "-sd", &store]);
    second.run().expect_failure(&[&store, "another server"]);

    fill(&mut api, 11..=20);
    let (_server, mut api) = start(server.end(libc::SIGKILL, Kind::Midge(2)));
    assert_eq!(readable(&mut api), Vec::from_iter(1..=20));
}

#[test]
fn erased_bytes_are_in_no_file() {
    let erase = |server: &Server, api: &mut Api, seq| {
        let places = || find(&server.path("store"), &mark(seq));
        assert_ne!(places(), []);
        api.ok(&format!("STREAM.MSG.DELETE.{STREAM}"), json!({"seq": seq}));
        assert_eq!(places(), []);
    };
    let (server, mut api) = start(Launch::of(Kind::Midge(4)));
    add_stream(&mut api);
    fill(&mut api, 1..=3000);
    erase(&server, &mut api, 2990);
    erase(&server, &mut api, 5);

    // These were written by a shard that is no more.
    fill(&mut api, 3001..=3010);
    let (server, mut api) = start(server.end(libc::SIGKILL, Kind::Midge(1)));
    erase(&server, &mut api, 3010);
    erase(&server, &mut api, 1500);

    let (_server, mut api) = start(server.end(libc::SIGKILL, Kind::Midge(2)));
    let kept = (1..=3010).filter(|seq| ![5, 1500, 2990, 3010].contains(seq));
    assert_eq!(readable(&mut api), Vec::from_iter(kept));
    fill(&mut api, 3011..=3011);
}

#[test]
fn a_flood_that_waits_for_no_ack_is_all_stored_in_bounded_memory() {
    const MESSAGES: usize = 24_000;
    const BYTES: usize = 16 * KIB;
    on_standalone_midge(|server| {
        let mut api = Api::of(server);
        add_stream(&mut api);
        let burst = format!("PUB orders {BYTES}\r\n{}\r\n", ".".repeat(BYTES)).repeat(100);
        let mut publisher = server.client();
        for _ in 0..MESSAGES / 100 {
            publisher.send(&burst);
        }
        eventually("the flood to be stored", || api.state(STREAM)["last_seq"] == MESSAGES);
        assert_fields(&api.state(STREAM), json!({"messages": MESSAGES, "first_seq": 1}));
        let peak = server.process.peak_memory();
        assert!(peak < MESSAGES * BYTES / 2, "it held {} MiB", peak / MIB);
    });
}
