//! Messages that say how long they are to be kept.

use libc::{SIGKILL, SIGTERM};

use super::*;
use crate::jetstream::ENABLED;
use crate::support::{Kind, Launch, eventually};

/// Publishes a message for each of `ttls`. An empty one is sent without the header.
#[track_caller]
fn fill_for(api: &mut Api, ttls: &[&str]) {
    for ttl in ttls {
        let header = format!("Nats-TTL: {ttl}");
        let headers = if ttl.is_empty() { vec![] } else { vec![&*header] };
        let ack = api.publish("s.a", &headers, "");
        assert!(ack.get("error").is_none(), "{ttl}: {ack}");
    }
}

#[track_caller]
fn expect_left(api: &mut Api, seqs: &[u64]) {
    eventually("messages expire", || {
        api.state("S")["messages"].as_u64() <= Some(seqs.len() as u64)
    });
    assert_eq!(kept(api), seqs);
}

#[test]
fn a_message_goes_when_its_time_is_up() {
    with_stream(json!({"allow_msg_ttl": true}), |api, _| {
        let started = std::time::Instant::now();
        fill_for(api, &["1h", "1", "", "1s", "never", "1999ms", "3600"]);
        expect_left(api, &[1, 3, 5, 7]);
        assert!(started.elapsed().as_millis() >= 900);
        let first = api.send("$JS.API.DIRECT.GET.S", &[], r#"{"seq":1}"#).answer();
        assert!(first.headers.contains("Nats-TTL: 1h\r\n"), "{first:?}");
    });
}

#[test]
fn so_does_one_in_a_batch() {
    with_stream(json!({"allow_msg_ttl": true, "allow_atomic": true}), |api, _| {
        let first = ["Nats-Batch-Id: b", "Nats-Batch-Sequence: 1", "Nats-TTL: 1"];
        api.send("s.a", &first, "").answer();
        let last = ["Nats-Batch-Id: b", "Nats-Batch-Sequence: 2", "Nats-Batch-Commit: 1"];
        assert_eq!(api.publish("s.a", &last, "")["seq"], 2);
        expect_left(api, &[2]);
    });
}

#[test]
fn only_never_outlives_max_age() {
    with_stream(json!({"allow_msg_ttl": true, "max_age": SECOND / 5}), |api, _| {
        fill_for(api, &["", "never", "1h", "NEVER", ""]);
        expect_left(api, &[2, 4]);
        update(api, json!({"max_msgs": 1}));
        assert_eq!(kept(api), [4]);
    });
}

#[test]
fn a_ttl_that_makes_no_sense_is_refused() {
    with_stream(json!({"allow_msg_ttl": true}), |api, _| {
        for ttl in ["0", "0s", "999ms", "-1", "-5s", "+5", "1.5", "1d", "1 s", "PT1H", "soon"] {
            let answer = api.publish("s.a", &[&format!("Nats-TTL: {ttl}")], "");
            assert_eq!(answer, refusal(400, 10165, "invalid per-message TTL"), "{ttl}");
        }
        assert_eq!(api.publish("s.a", &["Nats-TTL:"], ""), ack(1));
    });
}

#[test]
fn ttls_can_be_allowed_later_and_never_withdrawn() {
    with_stream(json!({}), |api, _| {
        update(api, json!({"allow_msg_ttl": true}));
        fill_for(api, &["1h"]);
        let mut config = api.ok("STREAM.INFO.S", Value::Null)["config"].take();
        assert_eq!(config["metadata"]["_nats.req.level"], "1");
        config["allow_msg_ttl"] = json!(false);
        let description = "message TTL status can not be disabled";
        assert_eq!(
            api.call("STREAM.UPDATE.S", config)["error"],
            json!({"code": 500, "err_code": 10052, "description": description})
        );
    });
}

#[test]
fn a_consumer_does_not_get_what_has_expired() {
    with_stream(json!({"allow_msg_ttl": true}), |api, _| {
        let consumer = json!({"stream_name": "S", "config": {"durable_name": "C"}});
        api.ok("CONSUMER.CREATE.S.C", consumer);
        fill_for(api, &["never", "1", "1h"]);
        expect_left(api, &[1, 3]);
        eventually("the consumer hears of it", || {
            api.ok("CONSUMER.INFO.S.C", Value::Null)["num_pending"] == 2
        });
        for ttl in ["never", "1h"] {
            let message = api.send("$JS.API.CONSUMER.MSG.NEXT.S.C", &[], "").answer();
            assert_eq!(gist(&message), format!("TTL: {ttl}"));
        }
    });
}

#[test]
fn deadlines_outlive_a_restart() {
    for (first, signal, second) in [
        (Kind::NatsServer, SIGTERM, Kind::NatsServer),
        (Kind::Midge(1), SIGKILL, Kind::Midge(3)),
        (Kind::Midge(4), SIGTERM, Kind::Midge(1)),
    ] {
        let server = Launch::of(first).config(ENABLED).start();
        let mut api = Api::of(&server);
        api.add_stream(config("file", &json!({"allow_msg_ttl": true})));
        fill_for(&mut api, &["never", "1", "", "1h"]);
        let server = server.end(signal, second).config(ENABLED).start();
        let mut api = Api::of(&server);
        expect_left(&mut api, &[1, 3, 4]);
        update(&mut api, json!({"max_age": SECOND / 5, "duplicate_window": SECOND / 5}));
        expect_left(&mut api, &[1]);
    }
}
