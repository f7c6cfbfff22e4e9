//! Streams whose subjects are counters.

use libc::SIGKILL;

use super::*;
use crate::jetstream::{ENABLED, assert_error, on_midge};
use crate::support::{Kind, Launch};

#[track_caller]
fn add(api: &mut Api, subject: &str, increment: &str) -> Value {
    api.publish(subject, &[&format!("Nats-Incr: {increment}")], "")
}

#[test]
fn each_subject_has_its_sum() {
    let transform = json!({"src": "s.alias", "dest": "s.a"});
    with_stream(json!({"allow_msg_counter": true, "subject_transform": transform}), |api, _| {
        for ((subject, increment, value), seq) in [
            ("s.a", "+2", "2"),
            ("s.b", "-007", "-7"),
            ("s.alias", "3", "5"),
            ("s.a", "-0", "5"),
            (
                "s.b",
                "340282366920938463463374607431768211463",
                "340282366920938463463374607431768211456",
            ),
        ]
        .into_iter()
        .zip(1..)
        {
            let expected = json!({"stream": "S", "seq": seq, "val": value});
            assert_eq!(add(api, subject, increment), expected);
        }
        let once = ["Nats-Incr: 1", "Nats-Msg-Id: once"];
        assert_eq!(api.publish("s.a", &once, "")["val"], "6");
        assert_eq!(
            api.publish("s.a", &once, ""),
            json!({"stream": "S", "seq": 6, "duplicate": true})
        );
        assert_eq!(stored(api, json!({"seq": 6})), r#"Incr: 1, Msg-Id: once, {"val":"6"}"#);

        api.ok("STREAM.MSG.DELETE.S", json!({"seq": 6}));
        assert_eq!(add(api, "s.a", "10")["val"], "15");
        api.ok("STREAM.PURGE.S", json!({"filter": "s.a"}));
        assert_eq!(add(api, "s.a", "10")["val"], "10");
    });
}

#[test]
fn only_a_bare_increment_is_taken() {
    with_stream(json!({"allow_msg_counter": true, "max_msg_size": 100}), |api, _| {
        let missing = refusal(400, 10169, "message counter increment is missing");
        assert_eq!(api.publish("s.a", &[], ""), missing);
        assert_eq!(api.publish("s.a", &["Nats-Incr:"], ""), missing);
        let with_payload = refusal(400, 10170, "message counter has payload");
        assert_eq!(api.publish("s.a", &["Nats-Incr: 1"], "1"), with_payload);
        let invalid = refusal(400, 10171, "message counter increment is invalid");
        for increment in ["1.5", "1_000", "0x10", "+", "--1", "1 ", "1e3"] {
            assert_eq!(add(api, "s.a", increment), invalid, "{increment}");
        }
        for other in [
            "Nats-Rollup: sub",
            "Nats-Expected-Stream: S",
            "Nats-Expected-Last-Msg-Id: a",
            "Nats-Expected-Last-Sequence: 0",
            "Nats-Expected-Last-Subject-Sequence: 0",
        ] {
            assert_eq!(api.publish("s.a", &["Nats-Incr: 1", other], ""), invalid, "{other}");
        }
        // It is the sum that does not fit.
        assert_error(&add(api, "s.a", &"9".repeat(50)), 10054);
        assert_eq!(add(api, "s.a", "1"), json!({"stream": "S", "seq": 1, "val": "1"}));
    });
}

#[test]
fn increments_in_flight_and_in_batches_add_up() {
    let extra = json!({
        "allow_msg_counter": true, "allow_atomic": true, "allow_batched": true, "max_msgs": 50,
    });
    with_stream(extra, |api, _| {
        (0..300).for_each(|at| _ = api.send(&format!("s.{}", at % 3), &["Nats-Incr: 1"], ""));
        (0..300).for_each(|at| assert_eq!(api.json()["val"], (at / 3 + 1).to_string()));

        for (last, expected) in [("Nats-Incr: x", 101), ("Nats-Incr: 1000", 1122)] {
            for seq in 1..=2 {
                let place = format!("Nats-Batch-Sequence: {seq}");
                api.send("s.0", &["Nats-Batch-Id: b", &place, "Nats-Incr: 10"], "").answer();
            }
            let end = ["Nats-Batch-Id: b", "Nats-Batch-Sequence: 3", "Nats-Batch-Commit: 1", last];
            api.publish("s.0", &end, "");
            assert_eq!(add(api, "s.0", "1")["val"], expected.to_string());
        }
    });
}

#[test]
fn a_counter_has_at_most_a_thousand_digits() {
    on_midge(|server| {
        let mut api = Api::of(server);
        api.add_stream(config("file", &json!({"allow_msg_counter": true})));
        let least = format!("-{}", "9".repeat(1000));
        assert_eq!(add(&mut api, "s.a", &least)["val"], least);
        let why = "message counter increment is invalid: over 1000 digits";
        assert_eq!(add(&mut api, "s.a", "-1"), refusal(400, 10171, why));
        assert_eq!(add(&mut api, "s.b", &"1".repeat(60_000)), refusal(400, 10171, why));
        // It would break the counter for good.
        api.publish(
            "s.a",
            &[&format!("Nats-Incr: {}", &least[1..]), "Nats-Counter-Sources: {"],
            "",
        );
        assert!(!stored(&mut api, json!({"seq": 2})).contains("Sources"));
        assert_eq!(add(&mut api, "s.a", "1")["val"], "1");
    });
}

#[test]
fn counting_goes_on_after_a_kill() {
    let mut server = Launch::of(Kind::Midge(1)).config(ENABLED).start();
    Api::of(&server).add_stream(config("file", &json!({"allow_msg_counter": true})));
    let padding = format!("A: {}", "a".repeat(2000));
    for round in 1..=2 {
        server = server.end(SIGKILL, Kind::Midge(round)).config(ENABLED).start();
        let mut api = Api::of(&server);
        (0..200).for_each(|at| _ = api.send(&format!("s.{at}"), &["Nats-Incr: 1", &padding], ""));
        (0..200).for_each(|_| assert_eq!(api.json()["val"], round.to_string()));
    }
}
