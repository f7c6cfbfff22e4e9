//! Files that changed while the server was down.

use std::fs::File;
use std::path::Path;

use serde_json::json;

use super::{Api, STREAM, add_stream, fill, find, flip_a_bit, mark, readable, start};
use crate::support::{Kind, Launch, Server, assert_contains, eventually, get};

const LAST: u64 = 3000;

/// Fills a stream, ends the server, and harms each copy of the message `victim`.
fn restart_after(signal: i32, victim: u64, harm: fn(&Path, usize)) -> (Server, Api) {
    let (server, mut api) = start(Launch::of(Kind::Midge(2)));
    add_stream(&mut api);
    fill(&mut api, 1..=LAST);
    let launch = server.end(signal, Kind::Midge(1));
    let places = find(&launch.path("store"), &mark(victim));
    assert_ne!(places, []);
    places.iter().for_each(|(path, offset)| harm(path, *offset));
    start(launch)
}

fn shorten(path: &Path, offset: usize) {
    File::options().write(true).open(path).unwrap().set_len(offset as u64).unwrap();
}

/// Checks that exactly what cannot be read is reported, now and after a restart, and returns it.
#[track_caller]
fn expect_reported(server: Server, mut api: Api) -> Vec<u64> {
    let left = readable(&mut api);
    let missing: Vec<u64> = (1..=LAST).filter(|seq| left.binary_search(seq).is_err()).collect();
    let expect_lost = |api: &mut Api| {
        eventually("the loss to be counted", || {
            api.state(STREAM)["lost"]["msgs"] == json!(missing)
        });
        assert_eq!(api.state(STREAM)["messages"], LAST + 1 - missing.len() as u64);
    };
    // No sequence is used twice.
    fill(&mut api, LAST + 1..=LAST + 1);
    expect_lost(&mut api);
    assert_contains(&server.expect_log(&format!("lost {} messages", missing.len())), STREAM);
    let health = || get(server.monitor_address(), "/healthz?details=true").body;
    eventually("/healthz to name the stream", || health().contains(STREAM));

    let (_server, mut api) = start(server.end(libc::SIGTERM, Kind::Midge(3)));
    assert_eq!(readable(&mut api), [left, vec![LAST + 1]].concat());
    expect_lost(&mut api);
    missing
}

#[test]
fn a_flipped_bit_costs_only_the_messages_around_it() {
    // After a kill, the newest messages are only in the journal.
    for (signal, victim) in [(libc::SIGTERM, 1500), (libc::SIGKILL, LAST - 100)] {
        let (server, api) = restart_after(signal, victim, flip_a_bit);
        let missing = expect_reported(server, api);
        assert!(missing.contains(&victim), "{missing:?}");
        assert!(missing.iter().all(|seq| seq.abs_diff(victim) <= 32), "{missing:?}");
    }
}

#[test]
fn a_shortened_file_keeps_what_precedes_the_cut() {
    for victim in [1500, LAST - 5] {
        let (server, api) = restart_after(libc::SIGTERM, victim, shorten);
        let missing = expect_reported(server, api);
        assert!(missing.contains(&victim) && missing[0] + 32 >= victim, "{missing:?}");
    }
}
