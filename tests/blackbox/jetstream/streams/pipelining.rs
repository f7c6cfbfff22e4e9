//! Publishes that are in flight together get the answers that they would get one at a time.

use fastrand::Rng;
use serde_json::{Value, json};

use super::{STORAGES, ack, config, kept, with_stream};
use crate::jetstream::{Api, ENABLED, assert_error, on_standalone_midge};
use crate::support::{Kind, Launch};

const SEEDS: u64 = 24;
const BURSTS: usize = 3;
const BURST_LEN: usize = 100;

fn frame(inbox: &str, subject: &str, headers: &[String], size: usize) -> String {
    let payload = "x".repeat(size);
    if headers.is_empty() {
        return format!("PUB {subject} {inbox} {size}\r\n{payload}\r\n");
    }
    let headers = format!("NATS/1.0\r\n{}\r\n\r\n", headers.join("\r\n"));
    let (headers_len, total) = (headers.len(), headers.len() + size);
    format!("HPUB {subject} {inbox} {headers_len} {total}\r\n{headers}{payload}\r\n")
}

fn random_limits(random: &mut Rng) -> Value {
    let per_subject = [-1, 1, 3][random.usize(..3)];
    let discard = ["old", "new", "new"][random.usize(..3)];
    json!({
        "max_msgs": ([-1, 4, 12][random.usize(..3)]),
        "max_bytes": ([-1, -1, 900][random.usize(..3)]),
        "max_msgs_per_subject": per_subject,
        "discard": discard,
        "discard_new_per_subject": discard == "new" && per_subject > 0 && random.u8(..3) == 0,
        "allow_rollup_hdrs": true,
    })
}

/// Its expectations are near `last`, the stream's last sequence, so that many are met.
fn random_headers(random: &mut Rng, last: u64) -> Vec<String> {
    let near = |random: &mut Rng| last.saturating_sub(random.u64(..3));
    let mut headers = Vec::new();
    if random.bool() {
        headers.push(format!("Nats-Msg-Id: {}", last + random.u64(..4)));
    }
    let on_subject = "Nats-Expected-Last-Subject-Sequence";
    match random.u8(..24) {
        0..2 => headers.push(format!("Nats-Expected-Last-Sequence: {}", near(random))),
        2..4 => headers.push(format!("Nats-Expected-Last-Msg-Id: {}", near(random))),
        4..8 => headers.push(format!("{on_subject}: {}", near(random))),
        8..10 => headers.push(format!("{on_subject}: 0")),
        10..13 => {
            let subject = ["s.0.*", "s.*.1", "s.1.0"][random.usize(..3)];
            headers.push(format!("{on_subject}: {}", near(random)));
            headers.push(format!("{on_subject}-Subject: {subject}"));
        }
        13..15 => headers.push("Nats-Rollup: sub".into()),
        15 if random.bool() => headers.push("Nats-Rollup: all".into()),
        _ => {}
    }
    headers
}

#[test]
fn random_bursts_get_the_answers_that_nats_server_gives_one_at_a_time() {
    let peer = Launch::of(Kind::NatsServer).config(ENABLED).start();
    let midge = Launch::of(Kind::Midge(2)).config(ENABLED).start();
    let (mut slow, mut fast) = (Api::of(&peer), Api::of(&midge));
    for seed in 0..SEEDS {
        let random = &mut Rng::with_seed(seed);
        let config = config(STORAGES[seed as usize % 2], &random_limits(random));
        slow.add_stream(config.clone());
        fast.add_stream(config.clone());
        let mut last = 0;
        for _ in 0..BURSTS {
            let (mut burst, mut expected) = (String::new(), Vec::new());
            for _ in 0..BURST_LEN {
                let subject = format!("s.{}.{}", random.u8(..3), random.u8(..2));
                let (headers, size) = (random_headers(random, last), random.usize(..40));
                burst += &frame(&fast.inbox, &subject, &headers, size);
                slow.connection.send(frame(&slow.inbox, &subject, &headers, size));
                let answer = slow.json();
                last = last.max(answer["seq"].as_u64().unwrap());
                expected.push((subject, headers, answer));
            }
            fast.connection.send(burst);
            for (subject, headers, answer) in expected {
                assert_eq!(fast.json(), answer, "seed {seed}: {subject} {headers:?} in {config}");
            }
            assert_eq!(kept(&mut fast), kept(&mut slow), "seed {seed}: {config}");
        }
        slow.ok("STREAM.DELETE.S", Value::Null);
        fast.ok("STREAM.DELETE.S", Value::Null);
    }
}

#[test]
fn of_racing_compare_and_sets_exactly_one_wins() {
    const KEYS: u64 = 500;
    with_stream(json!({"max_msgs_per_subject": 1, "discard": "new"}), |api, _| {
        let set = |round: u64, key: u64| {
            let last = round.checked_sub(1).map_or(0, |round| round * KEYS + key + 1);
            let header = format!("Nats-Expected-Last-Subject-Sequence: {last}");
            frame(&api.inbox, &format!("s.{key}"), &[header], 1).repeat(2)
        };
        let burst: String = (0..3 * KEYS).map(|it| set(it / KEYS, it % KEYS)).collect();
        api.connection.send(burst);
        for seq in 1..=3 * KEYS {
            assert_eq!(api.json(), ack(seq));
            assert_eq!(api.json()["error"]["description"], format!("wrong last sequence: {seq}"));
        }
    });
}

#[test]
fn calls_and_direct_gets_see_the_publishes_before_them() {
    on_standalone_midge(|server| {
        let mut api = Api::of(server);
        for storage in STORAGES {
            api.add_stream(config(storage, &json!({})));
            for round in 0..20 {
                let burst =
                    "PUB s.a 0\r\n\r\n".repeat(49) + &format!("PUB s.a 2\r\n{round:02}\r\n");
                api.connection.send(&burst);
                let last = api.send("$JS.API.DIRECT.GET.S.s.a", &[], "").answer();
                assert_eq!(last.payload, format!("{round:02}").as_bytes());
                api.connection.send(&burst);
                assert_eq!(api.state("S")["messages"], 100);
                api.connection.send(&burst);
                api.ok("STREAM.MSG.DELETE.S", json!({"seq": 150 * (round + 1), "no_erase": true}));
                assert_eq!(api.ok("STREAM.PURGE.S", Value::Null)["purged"], 149);
            }
            api.ok("STREAM.DELETE.S", Value::Null);
        }
    });
}

#[test]
fn a_publish_that_races_its_stream_s_deletion_is_stored_or_refused() {
    on_standalone_midge(|server| {
        let (mut api, mut publisher) = (Api::of(server), Api::of(server));
        api.add_stream(config("file", &json!({"max_msgs": 1})));
        // Each has to wait for the one before it.
        let chain = (0..200).map(|last| {
            let header = format!("Nats-Expected-Last-Subject-Sequence: {last}");
            frame(&publisher.inbox, "s.a", &[header], 1)
        });
        publisher.connection.send(chain.collect::<String>());
        assert_eq!(publisher.json(), ack(1));
        api.ok("STREAM.DELETE.S", Value::Null);
        for seq in 2..=200 {
            let answer = publisher.json();
            if answer != ack(seq) {
                assert_error(&answer, 10059);
            }
        }
    });
}
