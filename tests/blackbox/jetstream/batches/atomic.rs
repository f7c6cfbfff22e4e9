//! Batches that are stored whole or not at all.

use serde_json::{Value, json};

use super::{batch_ack, configure, headers_at, with_stream};
use crate::jetstream::{Api, assert_error, on_midge};
use crate::support::{Connection, Server, assert_fields, eventually};

const COMMIT: &str = "Nats-Batch-Commit: 1";
const END: &str = "Nats-Batch-Commit: eob";

/// Sends one message of a batch on `s.LETTER`.
fn put<'a>(api: &'a mut Api, id: &str, seq: u64, letter: char, extra: &[&str]) -> &'a mut Api {
    let (id, seq) = (format!("Nats-Batch-Id: {id}"), format!("Nats-Batch-Sequence: {seq}"));
    api.send(&format!("s.{letter}"), &[&[&*id, &*seq], extra].concat(), "x")
}

#[track_caller]
fn stage(api: &mut Api, id: &str, seq: u64) {
    assert_eq!(String::from_utf8_lossy(&put(api, id, seq, 'a', &[]).answer().payload), "");
}

/// Sends the whole batch `b`, whose messages are each a letter and headers, and returns the verdict.
#[track_caller]
fn commit(api: &mut Api, messages: &[(char, &[&str])]) -> Value {
    let ((letter, headers), earlier) = messages.split_last().unwrap();
    for (seq, (letter, headers)) in (1..).zip(earlier) {
        assert_eq!(put(api, "b", seq, *letter, headers).answer().payload, b"");
    }
    put(api, "b", messages.len() as u64, *letter, &[*headers, &[COMMIT]].concat()).json()
}

fn listen(server: &Server) -> Connection {
    let mut listener = server.client();
    listener.send("SUB $JS.EVENT.ADVISORY.STREAM.BATCH_ABANDONED.S 1\r\n").sync();
    listener
}

#[track_caller]
fn expect_abandoned(listener: &mut Connection, id: &str, reason: &str) {
    let kind = "io.nats.jetstream.advisory.v1.stream_batch_abandoned";
    let expected = json!({"type": kind, "stream": "S", "batch": id, "reason": reason});
    assert_fields(&serde_json::from_slice(&listener.message().payload).unwrap(), expected);
}

#[test]
fn a_batch_takes_its_sequences_at_its_commit() {
    for storage in ["file", "memory"] {
        with_stream("", json!({"storage": storage}), |api, _| {
            stage(api, "one", 1);
            stage(api, "two", 1);
            stage(api, "one", 2);
            assert_eq!(api.publish("s.a", &[], "")["seq"], 1);
            assert_eq!(api.state("S")["messages"], 1);
            assert_eq!(put(api, "two", 2, 'a', &[END]).json(), batch_ack(2, "two", 1));
            let last = [COMMIT, "Nats-Required-Api-Level: 2"];
            assert_eq!(put(api, "one", 3, 'a', &last).json(), batch_ack(5, "one", 3));
            assert_eq!(commit(api, &[('a', &[])]), batch_ack(6, "b", 1));
            for (at, id, seq, end) in
                [(2, "two", 1, true), (4, "one", 2, false), (5, "one", 3, true)]
            {
                let end = if end { "Nats-Batch-Commit: 1\r\n" } else { "" };
                let lines = format!("Nats-Batch-Id: {id}\r\nNats-Batch-Sequence: {seq}\r\n{end}");
                assert_eq!(headers_at(api, at), format!("NATS/1.0\r\n{lines}\r\n"));
            }
        });
    }
}

#[test]
fn a_batch_that_breaks_the_protocol_is_abandoned() {
    with_stream("max_msgs: 2", json!({}), |api, server| {
        let mut listener = listen(server);
        assert_error(&put(api, &"a".repeat(65), 1, 'a', &[]).json(), 10179);
        assert_error(&api.publish("s.a", &["Nats-Batch-Id: b"], ""), 10175);
        assert_error(&put(api, "unknown", 2, 'a', &[]).json(), 10176);
        assert_error(&put(api, "unknown", u64::MAX - 1, 'a', &[]).json(), 10199);
        assert_error(&put(api, "empty", 1, 'a', &[END]).json(), 10176);
        expect_abandoned(&mut listener, "empty", "incomplete");
        for (seq, header, err_code, reason) in [
            (3, "Nats-Batch-Commit: yes", 10200, None),
            (4, "A: b", 10176, Some("incomplete")),
            (2, "A: b", 10176, Some("incomplete")),
            (3, COMMIT, 10199, Some("large")),
            (3, "Nats-Required-Api-Level: 99", 10185, Some("unsupported")),
        ] {
            (1..=2).for_each(|seq| stage(api, "b", seq));
            assert_error(&put(api, "b", seq, 'a', &[header]).json(), err_code);
            reason.inspect(|reason| expect_abandoned(&mut listener, "b", reason));
            assert_error(&put(api, "b", 3, 'a', &[END]).json(), 10176);
        }
        (1..=2).for_each(|seq| stage(api, "b", seq));
        assert_eq!(put(api, "b", 3, 'a', &[END]).json(), batch_ack(2, "b", 2));
    });
}

#[test]
fn a_refused_batch_spends_no_sequence_and_no_id() {
    const ID: &str = "Nats-Msg-Id: new";
    const LAST: &str = "Nats-Expected-Last-Sequence: 1";
    const ON_SUBJECT: &str = "Nats-Expected-Last-Subject-Sequence: 1";
    with_stream("", json!({"allow_rollup_hdrs": true}), |api, _| {
        api.publish("s.a", &["Nats-Msg-Id: old"], "");
        for (letter, header, err_code) in [
            ('c', "Nats-Msg-Id: old", 10201),
            ('c', ID, 10201),
            ('c', LAST, 10071),
            ('c', "Nats-Expected-Last-Sequence: 2", 10164),
            ('c', ON_SUBJECT, 10071),
            ('b', "Nats-Expected-Last-Subject-Sequence: 2", 10164),
            ('c', "Nats-Expected-Last-Msg-Id: old", 10177),
            ('c', "Nats-Expected-Stream: T", 10060),
            ('c', "Nats-TTL: 5s", 10166),
            ('b', "Nats-Rollup: sub", 10111),
            ('c', "Nats-Rollup: all", 10111),
        ] {
            assert_error(&commit(api, &[('b', &[ID]), (letter, &[header]), ('d', &[])]), err_code);
        }
        let batch: [(_, &[_]); 2] = [('b', &[ID, LAST]), ('a', &[ON_SUBJECT, "Nats-Rollup: sub"])];
        assert_eq!(commit(api, &batch), batch_ack(3, "b", 2));
        assert_error(&commit(api, &batch), 10201);
        assert_fields(&api.state("S"), json!({"messages": 2, "first_seq": 2}));
    });
}

#[test]
fn expectations_are_about_the_stream_at_the_commit() {
    with_stream("", json!({}), |api, _| {
        put(api, "b", 1, 'a', &["Nats-Expected-Last-Sequence: 0"]).answer();
        api.send("s.b", &[], "");
        put(api, "b", 2, 'a', &[COMMIT]);
        assert_eq!(api.json()["seq"], 1);
        assert_eq!(api.json()["error"]["description"], "wrong last sequence: 1");
    });
}

#[test]
fn a_batch_must_fit_whole() {
    let limits = json!({
        "discard": "new", "max_msgs": 3, "max_msgs_per_subject": 1, "discard_new_per_subject": true
    });
    with_stream("", limits, |api, _| {
        api.publish("s.a", &[], "");
        for (letters, words) in [
            ("bcd", "maximum messages exceeded"),
            ("bb", "maximum messages per subject exceeded"),
            ("ba", "maximum messages per subject exceeded"),
        ] {
            let batch: Vec<(_, &[_])> = letters.chars().map(|letter| (letter, &[][..])).collect();
            assert_eq!(commit(api, &batch)["error"]["description"], words);
        }
        assert_eq!(commit(api, &[('b', &[]), ('c', &[])]), batch_ack(3, "b", 2));
    });
}

#[test]
fn open_batches_are_limited_on_a_stream_and_on_the_server() {
    with_stream("max_inflight_per_stream: 2, max_inflight_total: 3", json!({}), |api, _| {
        api.add_stream(json!({"name": "T", "subjects": ["t"], "allow_atomic": true}));
        let start_on_t = |api: &mut Api, id| {
            api.send("t", &[id, "Nats-Batch-Sequence: 1"], "").answer().payload.is_empty()
        };
        stage(api, "a", 1);
        stage(api, "b", 1);
        assert_error(&put(api, "c", 1, 'a', &[]).json(), 10210);
        assert!(start_on_t(api, "Nats-Batch-Id: a") && !start_on_t(api, "Nats-Batch-Id: b"));

        configure(api, "UPDATE", &json!({"allow_atomic": false}));
        assert_error(&put(api, "a", 2, 'a', &[COMMIT]).json(), 10174);
        assert!(start_on_t(api, "Nats-Batch-Id: b"));
        configure(api, "UPDATE", &json!({}));
        assert_error(&put(api, "a", 2, 'a', &[COMMIT]).json(), 10176);
        stage(api, "a", 1);
        assert_error(&put(api, "b", 1, 'a', &[]).json(), 10210);
        api.ok("STREAM.DELETE.T", Value::Null);
        eventually("a seat", || put(api, "b", 1, 'a', &[]).answer().payload.is_empty());
    });
}

#[test]
fn a_quiet_batch_is_abandoned() {
    with_stream("timeout: '100ms'", json!({}), |api, server| {
        let mut listener = listen(server);
        stage(api, "b", 1);
        expect_abandoned(&mut listener, "b", "timeout");
        assert_error(&put(api, "b", 2, 'a', &[COMMIT]).json(), 10176);
    });
}

#[test]
fn a_batch_is_limited_in_bytes() {
    on_midge(|server| {
        let (mut api, mut listener) = (Api::of(server), listen(server));
        configure(&mut api, "CREATE", &json!({}));
        let payload = vec![0; 1_000_000];
        let mut answers = (1..=68).map(|seq| {
            let headers = ["Nats-Batch-Id: b", &format!("Nats-Batch-Sequence: {seq}")];
            api.send("s.a", &headers, &payload).answer().payload
        });
        assert!(answers.by_ref().take(67).all(|answer| answer.is_empty()));
        assert_error(&serde_json::from_slice(&answers.next().unwrap()).unwrap(), 10199);
        expect_abandoned(&mut listener, "b", "large");
    });
}
