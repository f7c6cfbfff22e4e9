//! Acknowledgements, the headers that instruct a stream, and what is stored.

use serde_json::{Value, json};

use super::{ack, config, fill, gist, kept, refusal, update, with_stream};
use crate::jetstream::{Api, assert_error};
use crate::support::{assert_fields, eventually, on_every_server};

#[test]
fn acknowledgements_are_exact_to_the_byte() {
    with_stream(json!({"first_seq": 9}), |api, _| {
        for (header, answer) in [
            ("Nats-Msg-Id: a", r#"{"stream":"S","seq":9}"#),
            ("Nats-Msg-Id: b", r#"{"stream":"S","seq":10}"#),
            ("Nats-Msg-Id: a", r#"{"stream":"S","seq":9,"duplicate": true}"#),
            (
                "Nats-Expected-Stream: T",
                r#"{"error":{"code":400,"err_code":10060,"description":"expected stream does not match"},"stream":"S","seq":0}"#,
            ),
        ] {
            assert_eq!(gist(&api.send("s.a", &[header], "").answer()), answer);
        }
    });
}

#[test]
fn a_domain_is_named() {
    on_every_server("jetstream { store_dir: store, domain: hub }", |server| {
        let mut api = Api::of(server);
        api.add_stream(config("memory", &json!({})));
        assert_eq!(api.publish("s.a", &[], ""), json!({"stream": "S", "domain": "hub", "seq": 1}));
        assert_eq!(api.ok("STREAM.INFO.S", Value::Null)["domain"], "hub");
    });
}

#[test]
fn a_refused_publish_spends_neither_a_sequence_nor_its_id() {
    with_stream(json!({"max_msg_size": 200}), |api, _| {
        fill(api, "ab");
        let wrong_seq = |last| refusal(400, 10071, &format!("wrong last sequence: {last}"));
        let subject = "Nats-Expected-Last-Subject-Sequence-Subject: s.*";
        let no_seq = "missing sequence for expected last sequence per subject";
        let no_schedules = refusal(400, 10188, "message schedules is disabled");
        let bad_scheduler = refusal(400, 10212, "message schedules invalid scheduler");
        for (headers, expected) in [
            (&["Nats-Expected-Last-Sequence: 1"][..], wrong_seq(2)),
            (&["Nats-Expected-Last-Sequence: two"], wrong_seq(2)),
            (&["Nats-Expected-Last-Subject-Sequence: 0"], wrong_seq(1)),
            (&["Nats-Expected-Last-Subject-Sequence: 1", subject], wrong_seq(2)),
            (&[subject], refusal(400, 10193, no_seq)),
            (&["Nats-Expected-Last-Msg-Id: x"], refusal(400, 10070, "wrong last msg ID: ")),
            (&["Nats-Rollup: sub"], refusal(500, 10111, "rollup not permitted")),
            (&["Nats-TTL: 1h30m"], refusal(400, 10166, "per-message TTL is disabled")),
            (&["Nats-TTL: never"], refusal(400, 10166, "per-message TTL is disabled")),
            (&["Nats-TTL: 5ms"], refusal(400, 10165, "invalid per-message TTL")),
            (&["Nats-Incr: +1"], refusal(400, 10168, "message counters is disabled")),
            (&["Nats-Incr: x"], refusal(400, 10171, "message counter increment is invalid")),
            (&["Nats-Batch-Id: 1"], refusal(400, 10174, "atomic publish is disabled")),
            (&["Nats-Schedule: @hourly"], no_schedules.clone()),
            (&["Nats-Schedule-Next: purge", "Nats-Scheduler: s.b"], no_schedules),
            (&["Nats-Scheduler: s.b"], bad_scheduler),
        ] {
            let headers = [headers, &["Nats-Msg-Id: id"]].concat();
            assert_eq!(api.publish("s.a", &headers, ""), expected, "{headers:?}");
        }
        let too_large = refusal(400, 10054, "message size exceeds maximum allowed");
        assert_eq!(api.publish("s.a", &["Nats-Msg-Id: id"], [0; 172]), too_large);
        assert_eq!(api.publish("s.a", &["Nats-Msg-Id: id"], [0; 171]), ack(3));
        let all_met = [
            "Nats-Expected-Stream: S",
            "Nats-Expected-Last-Msg-Id: id",
            "Nats-Expected-Last-Sequence: 3",
            "Nats-Expected-Last-Subject-Sequence: 2",
        ];
        assert_eq!(api.publish("s.b", &all_met, ""), ack(4));
    });
}

#[test]
fn large_headers_and_fast_batches_are_refused() {
    with_stream(json!({}), |api, _| {
        assert_error(&api.publish("s.a", &[&format!("A: {}", "a".repeat(65_519))], ""), 10097);
        assert_eq!(api.publish("s.a", &[&format!("A: {}", "a".repeat(65_518))], ""), ack(1));
        api.connection.send("SUB fast.> answers2\r\nPUB s.a fast.id.10.ok.1.0.$FI 0\r\n\r\n");
        assert_error(&serde_json::from_slice(&api.connection.message().payload).unwrap(), 10205);
    });
}

#[test]
fn an_id_outlives_its_message_but_not_the_window() {
    with_stream(json!({}), |api, _| {
        assert_eq!(api.publish("s.a", &["Nats-Msg-Id: a"], ""), ack(1));
        api.ok("STREAM.PURGE.S", Value::Null);
        assert_eq!(api.publish("s.b", &["Nats-Msg-Id: a"], "")["duplicate"], true);
    });
    with_stream(json!({"duplicate_window": 100_000_000}), |api, _| {
        assert_eq!(api.publish("s.a", &["Nats-Msg-Id: a"], ""), ack(1));
        eventually("the id to be forgotten", || {
            api.publish("s.a", &["Nats-Msg-Id: a"], "") == ack(2)
        });
    });
}

#[test]
fn a_rollup_replaces_its_subject_or_everything() {
    with_stream(json!({"allow_rollup_hdrs": true}), |api, _| {
        fill(api, "abab");
        let unknown = refusal(500, 10111, r#"rollup value invalid: "some""#);
        assert_eq!(api.publish("s.a", &["Nats-Rollup: Some"], ""), unknown);
        assert_eq!(api.publish("s.a", &["Nats-Rollup: SUB"], ""), ack(5));
        assert_eq!(kept(api), [2, 4, 5]);
        assert_eq!(api.publish("s.c", &["Nats-Rollup: all"], ""), ack(6));
        assert_eq!(kept(api), [6]);
    });
}

#[test]
fn a_wildcard_in_the_subject_widens_a_rollup_and_an_expectation() {
    with_stream(json!({"allow_rollup_hdrs": true}), |api, _| {
        for subject in ["s.a.x", "s.b", "s.a.y", "s.a.x.deep", "s.a.x"] {
            api.publish(subject, &[], "");
        }
        assert_eq!(api.publish("s.a.*", &["Nats-Rollup: sub"], ""), ack(6));
        assert_eq!(kept(api), [2, 4, 6]);

        assert_eq!(api.publish("s.a.z", &[], ""), ack(7));
        let stale = api.publish("s.a.*", &["Nats-Expected-Last-Subject-Sequence: 6"], "");
        assert_eq!(stale, refusal(400, 10071, "wrong last sequence: 7"));
        assert_eq!(api.publish("s.a.*", &["Nats-Expected-Last-Subject-Sequence: 7"], ""), ack(8));

        // The second is judged while the first is still on its way to the disk.
        api.send("s.a.>", &["Nats-Rollup: sub"], "");
        api.send("s.a.z", &["Nats-Expected-Last-Subject-Sequence: 0"], "");
        assert_eq!([api.json(), api.json()], [ack(9), ack(10)]);
        assert_eq!(kept(api), [2, 9, 10]);
    });
}

#[test]
fn a_mirror_follows_a_rollup_by_wildcard() {
    with_stream(json!({"allow_rollup_hdrs": true}), |api, _| {
        api.add_stream(json!({"name": "M", "mirror": {"name": "S"}, "allow_rollup_hdrs": true}));
        fill(api, "ab");
        eventually("the mirror to have both", || api.state("M")["messages"] == 2);
        assert_eq!(api.publish("s.*", &["Nats-Rollup: sub"], ""), ack(3));
        eventually("the mirror to have only the rollup", || api.state("M")["first_seq"] == 3);
        api.ok("STREAM.DELETE.M", Value::Null);
    });
}

#[test]
fn a_status_and_an_identity_are_not_stored() {
    with_stream(json!({}), |api, _| {
        let headers = "NATS/1.0 100 Idle\r\nA: b\r\nNats-Request-Info: {}\r\n\r\n";
        let (inbox, size) = (&api.inbox, headers.len());
        api.connection.send(format!("HPUB s.a {inbox} {size} {}\r\n{headers}hi\r\n", size + 2));
        assert_eq!(api.json(), ack(1));
        let stored = api.send("$JS.API.DIRECT.GET.S.s.a", &[], "").answer();
        assert_eq!(gist(&stored), "A: b, Stream: S, Subject: s.a, Sequence: 1, T, hi");
    });
}

#[test]
fn a_stream_without_acknowledgements_stores_in_silence() {
    with_stream(json!({"no_ack": true}), |api, _| {
        api.send("s.a", &[], "").send("s.a", &["Nats-Expected-Stream: T"], "").send("s.a", &[], "");
        eventually("both to be stored", || api.state("S")["messages"] == 2);
        update(api, json!({"no_ack": false}));
        assert_eq!(api.publish("s.a", &[], ""), ack(3));
    });
}

#[test]
fn a_transform_renames_what_matches_before_any_check() {
    let transform = json!({"src": "s.*.*", "dest": "t.{{wildcard(2)}}.{{wildcard(1)}}"});
    with_stream(json!({"subject_transform": transform}), |api, _| {
        assert_eq!(api.publish("s.a.b", &[], ""), ack(1));
        assert_eq!(api.publish("s.a", &[], ""), ack(2));
        assert_eq!(api.publish("s.a.b", &["Nats-Expected-Last-Subject-Sequence: 1"], ""), ack(3));
        let info = api.ok("STREAM.INFO.S", json!({"subjects_filter": ">"}));
        assert_eq!(info["state"]["subjects"], json!({"t.b.a": 2, "s.a": 1}));
    });
}

#[test]
fn what_is_stored_is_republished() {
    let republish = json!({"src": "s.*", "dest": "copy.{{wildcard(1)}}"});
    with_stream(json!({"republish": republish, "max_msgs_per_subject": 1}), |api, server| {
        let mut listener = server.client();
        listener.send("SUB copy.a 1\r\n").sync();
        fill(api, "ab");
        api.publish("s.a.deeper", &[], "");
        api.publish("s.a", &["Nats-Expected-Stream: T"], "");
        api.publish("s.a", &["A: b"], "again");
        update(api, json!({"republish": {"src": "s.>", "dest": "copy.>", "headers_only": true}}));
        api.publish("s.a", &[], "hidden");
        for expected in [
            "Stream: S, Subject: s.a, Sequence: 1, T, Last-Sequence: 0, a",
            "A: b, Stream: S, Subject: s.a, Sequence: 4, T, Last-Sequence: 1, again",
            "Stream: S, Subject: s.a, Sequence: 5, T, Last-Sequence: 4, Msg-Size: 6",
        ] {
            assert_eq!(gist(&listener.message()), expected);
        }
    });
}

#[test]
fn what_nobody_is_interested_in_spends_its_sequence_and_its_id() {
    with_stream(json!({"retention": "interest"}), |api, _| {
        assert_eq!(api.publish("s.a", &["Nats-Msg-Id: a"], ""), ack(1));
        assert_eq!(api.publish("s.a", &["Nats-Msg-Id: a"], "")["duplicate"], true);
        assert_eq!(api.publish("s.a", &["Nats-Expected-Last-Subject-Sequence: 0"], ""), ack(2));
        assert_fields(&api.state("S"), json!({"messages": 0, "first_seq": 3, "last_seq": 2}));
    });
}

#[test]
fn messages_of_one_burst_have_times_of_their_own() {
    with_stream(json!({}), |api, _| {
        api.connection.send("PUB s.a 0\r\n\r\n".repeat(9));
        assert_eq!(api.publish("s.a", &[], ""), ack(10));
        let fifth = api.ok("STREAM.MSG.GET.S", json!({"seq": 5}))["message"].take();
        let by_time = api.ok("STREAM.MSG.GET.S", json!({"start_time": fifth["time"]}));
        assert_eq!(by_time["message"], fifth);
    });
}
