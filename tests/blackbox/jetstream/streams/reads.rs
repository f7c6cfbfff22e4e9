//! `STREAM.MSG.GET` and direct gets.

use serde_json::{Value, json};

use super::{ack, fill, gist, with_stream};
use crate::jetstream::{Api, assert_error};
use crate::support::{KIB, assert_fields, number_in, numbered};

const DIRECT: &str = "$JS.API.DIRECT.GET.S";
const PAST: &str = "2020-01-01T00:00:00Z";
const FUTURE: &str = "2200-01-01T00:00:00Z";

/// Leaves a, c, a, b at the sequences 1, 3, 4 and 5.
fn prepare(api: &mut Api) {
    fill(api, "abcab");
    api.ok("STREAM.MSG.DELETE.S", json!({"seq": 2, "no_erase": true}));
}

fn time_of(api: &mut Api, seq: u64) -> Value {
    api.ok("STREAM.MSG.GET.S", json!({"seq": seq}))["message"]["time"].take()
}

#[test]
fn both_ways_of_asking_find_the_same_message() {
    with_stream(json!({}), |api, _| {
        prepare(api);
        for (request, found) in [
            (json!({"seq": 3}), Some((3, "c"))),
            (json!({"seq": 2}), None),
            (json!({"seq": 6}), None),
            (json!({"last_by_subj": "s.a"}), Some((4, "a"))),
            (json!({"last_by_subj": "s.*"}), Some((5, "b"))),
            (json!({"last_by_subj": "s..a"}), None),
            (json!({"next_by_subj": "s.b"}), Some((5, "b"))),
            (json!({"next_by_subj": ">", "seq": 2}), Some((3, "c"))),
            (json!({"next_by_subj": "s.c", "seq": 4}), None),
            (json!({"start_time": PAST}), Some((1, "a"))),
            (json!({"start_time": time_of(api, 3), "next_by_subj": "s.a"}), Some((4, "a"))),
            (json!({"start_time": FUTURE}), None),
        ] {
            let answer = api.call("STREAM.MSG.GET.S", request.clone());
            let direct = gist(&api.send(DIRECT, &[], request.to_string()).answer());
            if let Some((seq, letter)) = found {
                let subject = format!("s.{letter}");
                assert_fields(&answer["message"], json!({"seq": seq, "subject": subject}));
                let expected =
                    format!("Stream: S, Subject: {subject}, Sequence: {seq}, T, {letter}");
                assert_eq!(direct, expected);
            } else {
                assert_error(&answer, 10037);
                assert_eq!(direct, "404 Message Not Found", "{request}");
            }
        }
    });
}

#[test]
fn headers_come_unless_they_are_declined() {
    with_stream(json!({}), |api, _| {
        api.publish("s.a", &["A: b"], "hi");
        let message = api.ok("STREAM.MSG.GET.S", json!({"seq": 1}))["message"].take();
        assert_fields(&message, json!({"hdrs": "TkFUUy8xLjANCkE6IGINCg0K", "data": "aGk="}));
        let bare = api.ok("STREAM.MSG.GET.S", json!({"seq": 1, "no_hdr": true}));
        assert_fields(&bare["message"], json!({"hdrs": null, "data": "aGk="}));

        let direct = api.send(&format!("{DIRECT}.s.a"), &[], "").answer();
        let time = message["time"].as_str().unwrap();
        let added = "Nats-Stream: S\r\nNats-Subject: s.a\r\nNats-Sequence: 1\r\nNats-Time-Stamp";
        assert_eq!(direct.headers, format!("NATS/1.0\r\nA: b\r\n{added}: {time}\r\n\r\n"));
        let bare = api.send(&format!("{DIRECT}.s.*"), &[], r#"{"no_hdr":true}"#).answer();
        assert_eq!(gist(&bare), "hi");
    });
}

#[test]
fn requests_that_make_no_sense_are_refused() {
    with_stream(json!({}), |api, _| {
        for request in [
            json!({"seq": 1, "last_by_subj": "s.a"}),
            json!({"seq": 1, "start_time": PAST}),
            json!({"last_by_subj": "s.a", "start_time": PAST}),
            json!({"last_by_subj": "s.a", "next_by_subj": "s.a"}),
            json!({"last_by_subj": "s.a", "batch": 2}),
            json!({"multi_last": [">"], "next_by_subj": "s.a", "batch": 1}),
            json!({"multi_last": [">"], "up_to_seq": 1, "up_to_time": PAST}),
        ] {
            assert_error(&api.call("STREAM.MSG.GET.S", request.clone()), 10003);
            assert_eq!(
                gist(&api.send(DIRECT, &[], request.to_string()).answer()),
                "408 Bad Request"
            );
        }
        assert_error(&api.call("STREAM.MSG.GET.S", Value::Null), 10003);
        for (suffix, headers, payload, status) in [
            ("", &[][..], "", "408 Empty Request"),
            ("", &[], r#"{"batch":2}"#, "408 Empty Request"),
            ("", &[], "{", "408 Malformed Request"),
            (".s.a", &[], "{", "408 Malformed Request"),
            (".s.a", &[], r#"{"seq":1}"#, "408 Bad Request"),
            (".s.a", &["Nats-Required-Api-Level: 99"], "", "412 Required Api Level"),
        ] {
            let answer = api.send(&format!("{DIRECT}{suffix}"), headers, payload).answer();
            assert_eq!(gist(&answer), status);
        }
    });
}

/// Each message as `SEQ/PENDING/LAST`, and then the status that ends them.
fn batch(api: &mut Api, request: &Value) -> String {
    api.send(DIRECT, &[], request.to_string());
    let mut seen = String::new();
    loop {
        let gist = gist(&api.answer());
        if !gist.starts_with("Stream") {
            return seen + &gist;
        }
        let value = |name| gist.split(", ").find_map(|it| it.strip_prefix(name)).unwrap();
        let values = ["Sequence: ", "Num-Pending: ", "Last-Sequence: "].map(value);
        seen += &(values.join("/") + " ");
    }
}

#[test]
fn a_batch_says_what_is_left() {
    with_stream(json!({}), |api, _| {
        prepare(api);
        let end = |pending, last| format!("204 EOB, Num-Pending: {pending}, Last-Sequence: {last}");
        let to = |pending, last, up_to| format!("{}, UpTo-Sequence: {up_to}", end(pending, last));
        let (all, fourth) = (json!(["s.*"]), time_of(api, 4));
        for (request, messages, status) in [
            (json!({"seq": 2, "batch": 9}), "3/2/0 4/1/3 5/0/4 ", end(0, 5)),
            (json!({"seq": 1, "batch": 2}), "1/3/0 3/2/1 ", end(2, 3)),
            (json!({"seq": 1, "batch": 9, "max_bytes": 5}), "1/3/0 3/2/1 ", end(2, 3)),
            (json!({"next_by_subj": "s.a", "batch": 9}), "1/1/0 4/0/1 ", end(0, 4)),
            (json!({"start_time": fourth, "batch": 1}), "4/1/0 ", end(1, 4)),
            (json!({"seq": 1, "batch": -1}), "", end(4, 0)),
            (json!({"seq": 6, "batch": 9}), "", "404 Message Not Found".into()),
            (json!({"multi_last": all}), "3/2/0 4/1/3 5/0/4 ", to(0, 5, 5)),
            (json!({"multi_last": ["s.b", "s.c", "s.b"]}), "3/1/0 5/0/3 ", to(0, 5, 5)),
            (json!({"multi_last": all, "seq": 4, "batch": 1}), "4/1/0 ", to(1, 4, 5)),
            (json!({"multi_last": all, "up_to_seq": 3}), "1/1/0 3/0/1 ", to(0, 3, 3)),
            (json!({"multi_last": all, "up_to_time": fourth}), "1/1/0 3/0/1 ", to(0, 3, 3)),
            (json!({"multi_last": all, "up_to_time": PAST}), "", "404 No Results".into()),
            (json!({"multi_last": ["s.z"]}), "", "404 No Results".into()),
        ] {
            assert_eq!(batch(api, &request), format!("{messages}{status}"), "{request}");
        }
    });
}

#[test]
fn a_long_batch_comes_whole_and_in_order() {
    const COUNT: usize = 3000;
    with_stream(json!({}), |api, _| {
        for number in 1..COUNT {
            api.connection.publish(&format!("s.{}", number % 1025), numbered(number, 2 * KIB));
        }
        assert_eq!(api.publish("s.0", &[], numbered(COUNT, 0)), ack(COUNT as u64));
        api.send(DIRECT, &[], json!({"seq": 1, "batch": 2 * COUNT}).to_string());
        for number in 1..=COUNT {
            assert_eq!(number_in(&api.answer()), number);
        }
        assert!(gist(&api.answer()).starts_with("204 EOB, Num-Pending: 0"));

        assert_eq!(batch(api, &json!({"multi_last": ["s.*"]})), "413 Too Many Results");
        let most = batch(api, &json!({"multi_last": ["s.*"], "up_to_seq": 1024}));
        assert!(most.starts_with("1/1023/0 2/1022/1 ") && most.contains(" 1024/0/1023 204 EOB"));
    });
}

#[test]
fn a_burst_of_direct_gets_is_answered_in_full() {
    const COUNT: usize = 20_000;
    with_stream(json!({}), |api, _| {
        api.publish("s.a", &[], numbered(7, 200));
        api.connection.send(format!("PUB {DIRECT}.s.a {} 0\r\n\r\n", api.inbox).repeat(COUNT));
        for _ in 0..COUNT {
            assert_eq!(number_in(&api.answer()), 7);
        }
    });
}

#[test]
fn only_a_get_that_fails_is_counted_and_audited() {
    with_stream(json!({}), |api, server| {
        fill(api, "a");
        let total = |api: &mut Api| api.ok("INFO", Value::Null)["api"]["total"].as_u64().unwrap();
        let before = total(api);
        let mut audits = server.client();
        audits.send("SUB $JS.EVENT.ADVISORY.API 1\r\n").sync();
        api.ok("STREAM.MSG.GET.S", json!({"seq": 1}));
        assert_error(&api.call("STREAM.MSG.GET.S", json!({"seq": 2})), 10037);
        let mut audits = std::iter::repeat_with(|| audits.message().payload)
            .map(|audit| serde_json::from_slice::<Value>(&audit).unwrap());
        let first = audits.find(|audit| audit["subject"] == "$JS.API.STREAM.MSG.GET.S").unwrap();
        assert_eq!(first["request"], r#"{"seq":2}"#);
        assert_eq!(total(api), before + 2, "the refusal, and the first count itself");
    });
}
