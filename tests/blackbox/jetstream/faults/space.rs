//! A disk that takes no more.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;

use serde_json::{Value, json};

use super::{Api, ENABLED, STREAM, add_stream, contents, fill, mark, start};
use crate::support::{
    Confinement, KIB, Kind, Launch, Server, assert_contains, assert_fields, eventually, get,
};

/// Notes what was acknowledged, to hold the stream to it later.
#[derive(Default)]
struct Publisher {
    sent: u64,
    acknowledged: BTreeMap<u64, String>,
}

impl Publisher {
    /// Returns the errors.
    fn publish(&mut self, api: &mut Api, count: usize) -> Vec<Value> {
        let mut in_flight = BTreeMap::new();
        api.connection.send("SUB acks.* acks\r\n");
        for _ in 0..count {
            self.sent += 1;
            let (number, payload) = (self.sent, mark(self.sent) + &".".repeat(32 * KIB));
            let frame = format!("PUB orders acks.{number} {}\r\n{payload}\r\n", payload.len());
            api.connection.send(frame);
            in_flight.insert(format!("acks.{number}"), payload);
        }
        let mut errors = Vec::new();
        for _ in 0..count {
            let message = api.connection.message();
            let payload = in_flight.remove(&message.subject).expect("one answer to each");
            let mut answer: Value = serde_json::from_slice(&message.payload).unwrap();
            match answer["error"].take() {
                Value::Null => {
                    let seq = answer["seq"].as_u64().unwrap();
                    assert!(self.acknowledged.insert(seq, payload).is_none(), "{seq} twice");
                }
                error => errors.push(error),
            }
        }
        errors
    }

    /// The server may have set some room aside, but not for ever.
    fn until_refused(&mut self, api: &mut Api) -> Value {
        (0..200).find_map(|_| self.publish(api, 16).pop()).expect("a refusal")
    }

    /// A write that began before there was room can fail after a first publish has found some.
    fn until_accepted(&mut self, api: &mut Api) {
        eventually("writes to resume", || {
            self.publish(api, 1).is_empty() && self.publish(api, 64).is_empty()
        });
    }

    #[track_caller]
    fn expect_all_stored(&self, api: &mut Api) {
        let found = contents(api, STREAM);
        for (seq, payload) in &self.acknowledged {
            let is_there = found.get(seq).is_some_and(|it| it.payload == payload.as_bytes());
            assert!(is_there, "{seq} was acknowledged, and is not there");
        }
    }
}

fn fill_the_disk(server: &Server) {
    let mut ballast = File::create(server.process.sees("store/ballast")).unwrap();
    let error = io::copy(&mut io::repeat(0), &mut ballast).unwrap_err();
    assert_eq!(error.kind(), io::ErrorKind::StorageFull);
}

fn small_disk() -> Confinement {
    Confinement::Mount { kind: c"tmpfs", folder: c"store", options: c"size=64m" }
}

#[test]
fn a_full_disk_gives_errors_while_reads_go_on_and_writes_resume() {
    for shards in [1, 4] {
        let config =
            format!("{ENABLED}accounts {{ $SYS {{ users: [{{user: sys, password: p}}] }} }}");
        let launch = Launch::of(Kind::Midge(shards)).confined(small_disk());
        let server = launch.config(&config).monitored().start();
        let mut system = server.client_with(json!({"user": "sys", "pass": "p"}));
        system.send("SUB $JS.EVENT.ADVISORY.SERVER.OUT_OF_STORAGE 1\r\n").sync();
        let (mut api, mut publisher) = (Api::of(&server), Publisher::default());
        add_stream(&mut api);
        assert_eq!(publisher.publish(&mut api, 100), [] as [Value; 0]);

        fill_the_disk(&server);
        let error = publisher.until_refused(&mut api);
        assert_contains(&error["description"].as_str().unwrap().to_lowercase(), "no space left");
        server.expect_log("No space left");
        publisher.expect_all_stored(&mut api);
        server.expect_serving();
        let health = || get(server.monitor_address(), "/healthz");
        eventually("/healthz to fail", || health().status == 503);
        assert_contains(&health().body, "No space left");
        let expected = json!({
            "type": "io.nats.jetstream.advisory.v1.server_out_of_space", "cluster": "",
            "server": system.info["server_name"], "server_id": system.info["server_id"],
        });
        assert_fields(&serde_json::from_slice(&system.message().payload).unwrap(), expected);

        fs::remove_file(server.process.sees("store/ballast")).unwrap();
        publisher.until_accepted(&mut api);
        publisher.expect_all_stored(&mut api);
        eventually("/healthz to recover", || health().status == 200);
    }
}

#[test]
fn a_server_that_starts_on_a_full_disk_takes_writes_once_there_is_room() {
    let fill_and_start = r#"head -c 63M /dev/zero >store/ballast && exec "$0" "$@""#;
    let launch = Launch::new("sh".into()).without_address().confined(small_disk());
    let launch = launch.args(["-c", fill_and_start, env!("CARGO_BIN_EXE_midge")]);
    let launch = launch.args(["-a", "127.0.0.1", "-p", "-1", "--shards", "1"]);
    let server = launch.config(ENABLED).start();
    let (mut api, mut publisher) = (Api::of(&server), Publisher::default());
    add_stream(&mut api);
    publisher.until_refused(&mut api);

    fs::remove_file(server.process.sees("store/ballast")).unwrap();
    publisher.until_accepted(&mut api);
    publisher.expect_all_stored(&mut api);
}

#[test]
fn a_purge_makes_room_on_a_disk_that_the_stream_has_filled() {
    let (_server, mut api) = start(Launch::of(Kind::Midge(1)).confined(small_disk()));
    let mut publisher = Publisher::default();
    add_stream(&mut api);
    publisher.until_refused(&mut api);
    publisher.expect_all_stored(&mut api);

    api.ok(&format!("STREAM.PURGE.{STREAM}"), json!({}));
    publisher.acknowledged.clear();
    publisher.until_accepted(&mut api);
    publisher.expect_all_stored(&mut api);
}

#[test]
fn failed_writes_cost_nothing_acknowledged_even_after_a_kill() {
    for resumes in [true, false] {
        let (server, mut api) = start(Launch::of(Kind::Midge(2)));
        let mut publisher = Publisher::default();
        add_stream(&mut api);
        assert_eq!(publisher.publish(&mut api, 100), [] as [Value; 0]);

        // Enough for the log, and for less than a message.
        server.process.limit_file_size(Some(16 * KIB as u64));
        publisher.until_refused(&mut api);
        publisher.expect_all_stored(&mut api);
        if resumes {
            server.process.limit_file_size(None);
            publisher.until_accepted(&mut api);
        }

        let (_server, mut api) = start(server.end(libc::SIGKILL, Kind::Midge(1)));
        publisher.expect_all_stored(&mut api);
        let state = api.state(STREAM);
        assert_eq!(state.get("lost"), None);
        let next = state["last_seq"].as_u64().unwrap() + 1;
        fill(&mut api, next..=next);
    }
}
