//! What changes with a stream's creation, update and deletion, and what outlasts a restart.

use std::time::Duration;

use serde_json::{Value, json};

use super::{STORAGES, ack, config, fill, gist, kept, refusal, update, with_stream};
use crate::jetstream::{Api, ENABLED, standalone};
use crate::support::{Kind, Launch, assert_fields};

#[test]
fn each_change_is_announced() {
    standalone(|server| {
        let (mut api, mut listener) = (Api::of(server), server.client());
        listener.send("SUB $JS.EVENT.ADVISORY.STREAM.*.S 1\r\n").sync();
        let mut expect = |event: &str, action: &str| {
            let message = listener.message();
            assert_eq!(message.subject, format!("$JS.EVENT.ADVISORY.STREAM.{event}.S"));
            let kind = "io.nats.jetstream.advisory.v1.stream_action";
            let advisory = serde_json::from_slice(&message.payload).unwrap();
            assert_fields(&advisory, json!({"type": kind, "stream": "S", "action": action}));
        };
        for storage in STORAGES {
            api.add_stream(config(storage, &json!({})));
            expect("CREATED", "create");
            update(&mut api, json!({"max_msgs": 5}));
            expect("UPDATED", "modify");
            api.ok("STREAM.DELETE.S", Value::Null);
            expect("DELETED", "delete");
        }
    });
}

#[test]
fn a_stream_listens_only_where_its_configuration_says() {
    with_stream(json!({"subjects": ["s.a", "s.b"]}), |api, server| {
        let options = json!({"headers": true, "no_responders": true});
        let mut asker = Api::over(server.client_with(options));
        let mut unheard = || {
            let subjects =
                ["s.a", "s.b", "s.c", "$JS.API.DIRECT.GET.S", "$JS.API.DIRECT.GET.S.s.a"];
            subjects.map(|subject| asker.send(subject, &[], "").answer().is_no_responders())
        };
        assert_eq!(unheard(), [false, false, true, false, false]);
        update(api, json!({"subjects": ["s.b", "s.c"], "allow_direct": false}));
        assert_eq!(unheard(), [true, false, false, true, true]);
        assert_eq!(api.state("S")["messages"], 4);
        api.ok("STREAM.DELETE.S", Value::Null);
        assert_eq!(unheard(), [true; 5]);
    });
}

#[test]
fn a_publish_waits_for_a_creation_that_is_on_its_way_to_the_disk() {
    let server = Launch::of(Kind::Midge(1)).config(ENABLED).start();
    let mut api = Api::over(server.client_with(json!({"headers": true, "no_responders": true})));
    let request = config("file", &json!({})).to_string();
    let head = format!("PUB $JS.API.STREAM.CREATE.S nobody {}", request.len());
    api.connection.send(format!("{head}\r\n{request}\r\n"));
    // This one needs no flush, and its answer shows that the shard has begun the other.
    api.add_stream(json!({"name": "T", "storage": "memory"}));
    assert_eq!(api.publish("s.a", &[], ""), ack(1));
}

#[test]
fn every_condition_holds_after_a_restart() {
    for signal in [libc::SIGTERM, libc::SIGKILL] {
        let server = Launch::of(Kind::Midge(2)).config(ENABLED).start();
        let mut api = Api::of(&server);
        api.add_stream(config("file", &json!({"max_msgs_per_subject": 1})));
        fill(&mut api, "abc");
        api.ok("STREAM.MSG.DELETE.S", json!({"seq": 2}));
        assert_eq!(api.publish("s.a", &["Nats-Msg-Id: last"], "new"), ack(4));
        let state = api.state("S");

        let server = server.end(signal, Kind::Midge(3)).config(ENABLED).start();
        let mut api = Api::of(&server);
        assert_eq!(api.state("S"), state);
        let value = api.send("$JS.API.DIRECT.GET.S.s.c", &[], "").answer();
        assert_eq!(gist(&value), "Stream: S, Subject: s.c, Sequence: 3, T, c");
        assert_eq!(api.ok("STREAM.MSG.GET.S", json!({"seq": 4}))["message"]["data"], "bmV3");
        assert_eq!(api.publish("s.a", &["Nats-Msg-Id: last"], "")["duplicate"], true);
        let met = ["Nats-Expected-Last-Msg-Id: last", "Nats-Expected-Last-Subject-Sequence: 3"];
        assert_eq!(api.publish("s.c", &met, ""), ack(5));
        assert_eq!(kept(&mut api), [4, 5]);
    }
}

#[test]
fn the_last_id_outlasts_a_restart_and_the_duplicate_window() {
    const WINDOW: Duration = Duration::from_millis(100);
    for kind in [Kind::NatsServer, Kind::Midge(1)] {
        let server = Launch::of(kind).config(ENABLED).start();
        let mut api = Api::of(&server);
        api.add_stream(config("file", &json!({"duplicate_window": WINDOW.as_nanos() as u64})));
        assert_eq!(api.publish("s.a", &["Nats-Msg-Id: last"], ""), ack(1));
        std::thread::sleep(WINDOW);

        let server = server.end(libc::SIGTERM, kind).config(ENABLED).start();
        let mut api = Api::of(&server);
        let wrong = refusal(400, 10070, "wrong last msg ID: last");
        assert_eq!(api.publish("s.a", &["Nats-Expected-Last-Msg-Id: other"], ""), wrong);
        assert_eq!(api.publish("s.a", &["Nats-Expected-Last-Msg-Id: last"], ""), ack(2));
    }
}
