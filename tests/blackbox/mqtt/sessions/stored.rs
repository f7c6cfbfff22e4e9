//! The streams and the stored forms, which every later release must open.

use sha2::{Digest, Sha256};

use super::*;
use crate::support::assert_fields;

fn record_subject(client_id: &str) -> String {
    let hash = Sha256::digest(format!("0:{client_id}"));
    hash[..16].iter().fold("$MQTT.sess.".into(), |all, byte| format!("{all}{byte:02x}"))
}

#[test]
fn version_1_is_resumed() {
    on_each([MIDGE], &config(""), |server| {
        subscriber(server, &lasting(V5, "hoarder"), "#", 1).disconnect();
        let store = |subject: &str, headers: &str, payload: &str| {
            request(server, subject, headers, payload)["seq"].as_u64().unwrap()
        };
        let queued = store("$MQTT.msgs.a.b", "Nmqtt-Pub:2\r\n", "queued");
        let kept = store("$MQTT.rmsgs.r", "Nmqtt-Pub:1\r\nNmqtt-Retain:1\r\n", "kept");
        let stage = |id: u16, payload| {
            let headers = "Nmqtt-Subject: a.c\r\nNmqtt-Pub:2\r\n";
            store(&format!("$MQTT.sess.qos2.0123456789abcdef.{id}"), headers, payload)
        };
        // A crash came between passing this one on and unstaging it.
        let id = format!("Nats-Msg-Id: 0123456789abcdef.{}\r\n", stage(1, "passed on"));
        store("$MQTT.msgs.a.c", &(id + "Nmqtt-Pub:2\r\n"), "passed on");
        stage(2, "staged");
        let record = json!({
            "version": 1, "client_id": "old", "user": "", "session": "0123456789abcdef",
            "holder": "fedcba9876543210", "server": "", "written": 1_700_000_000_000_u64,
            "connected": false, "expiry": FOR_EVER, "cursor": queued, "from a later release": true,
            "subscriptions": [{
                "filter": "a/+", "qos": 2, "no_local": false, "retain_as_published": false,
                "identifier": 5, "since": 0,
            }],
            "in_flight": [
                {"id": 40, "qos": 2, "seq": 1, "released": true},
                {"id": 41, "qos": 1, "seq": kept, "replayed": true, "retain": true},
                {"id": 42, "qos": 2, "seq": queued, "identifiers": [5]},
            ],
        });
        store(&record_subject("old"), "", &record.to_string());

        let mut device = resume(server, &lasting(V5, "old"));
        device.expect_ack(PUBREL, 40).expect_again(&Publish::new("r", "kept").at(1, 41).retained());
        device.expect_again(&Publish::new("a/b", "queued").at(2, 42).with(vec![0x0b, 5]));
        device.unsubscribe("a/+");
        device.ack(PUBREL, 1).expect_ack(PUBCOMP, 1).ack(PUBREL, 2).expect_ack(PUBCOMP, 2);
        let mut hoarder = resume(server, &lasting(V5, "hoarder"));
        ["queued", "passed on", "staged"].into_iter().for_each(|payload| _ = hoarder.take(payload));

        // One that cannot be read is kept until its client gives it up.
        store(&record_subject("new"), "", r#"{"version":2,"session":"a"}"#);
        assert_eq!(server.verdict_on(&lasting(V5, "new")), 0x80);
        begin(server, &Hello::new(V5, "new"));
    });
}

#[test]
fn streams_and_consumers_follow_the_options() {
    let options = "ack_wait: '7s', max_ack_pending: 70, stream_replicas: 1
        consumer_memory_storage: true, consumer_inactive_threshold: '1h'";
    on_each([MIDGE], &config(options), |server| {
        let own = json!({"name": "$MQTT_rmsgs", "subjects": ["$MQTT.rmsgs.>"],
            "max_msgs_per_subject": 1, "max_bytes": 1 << 20});
        call(server, "STREAM.CREATE.$MQTT_rmsgs", own);
        let _reader = subscriber(server, &lasting(V3, "reader"), "a/#", 1);
        for (stream, expected) in [
            ("$MQTT_sess", json!({"subjects": ["$MQTT.sess.>"], "max_msgs_per_subject": 1})),
            ("$MQTT_msgs", json!({"subjects": ["$MQTT.msgs.>"], "retention": "interest"})),
            ("$MQTT_rmsgs", json!({"max_bytes": 1 << 20, "allow_msg_ttl": true})),
        ] {
            assert_fields(
                &call(server, &format!("STREAM.INFO.{stream}"), Value::Null)["config"],
                expected,
            );
        }
        let consumers = call(server, "CONSUMER.LIST.$MQTT_msgs", Value::Null);
        let expected = json!({
            "filter_subjects": ["$MQTT.msgs.a", "$MQTT.msgs.a.>"], "ack_wait": 7_000_000_000_u64,
            "max_ack_pending": 70, "mem_storage": true, "inactive_threshold": 3_600_000_000_000_u64,
        });
        assert_fields(&consumers["consumers"][0]["config"], expected);
    });
}

#[test]
fn streams_that_are_deleted_are_made_again() {
    on_each([MIDGE], &config(""), |server| {
        let (hello, mut writer) = (lasting(V3, "reader"), publisher(server, V3));
        let mut reader = subscriber(server, &hello, "t", 1);
        writer.tell("t", "before", 1);
        reader.take("before");
        reader.disconnect();
        assert_eq!(call(server, "STREAM.DELETE.$MQTT_msgs", Value::Null)["success"], true);
        let mut reader = resume(server, &hello);
        assert_eq!(reader.subscribe("t", 1), 1);
        writer.tell("t", "after", 1);
        reader.take("after");
    });
}

#[test]
fn an_account_without_jetstream_is_turned_away() {
    let account = "accounts { A { users: [{user: u}] } }, no_auth_user: u";
    on_each([MIDGE], &(config("") + account), |server| {
        assert_eq!(server.verdict_on(&Hello::new(V3, "a")), 3);
        assert_eq!(server.verdict_on(&Hello::new(V5, "a")), 0x88);
        server.expect_log("JetStream not enabled for account");
    });
}

#[test]
fn a_short_inactive_threshold_spares_a_connected_session() {
    on_each([MIDGE], &config("consumer_inactive_threshold: '1s'"), |server| {
        let mut reader = subscriber(server, &lasting(V3, "reader"), "t", 1);
        let consumers = call(server, "CONSUMER.LIST.$MQTT_msgs", Value::Null);
        assert_eq!(
            consumers["consumers"][0]["config"]["inactive_threshold"],
            1_800_000_000_000_u64
        );
        reader.disconnect();
        expect_stored(server, "$MQTT_msgs", 0, 0);
    });
}
