//! Retained messages.

use super::*;

#[test]
fn the_last_on_each_topic_is_kept_across_a_crash() {
    for version in [V3, V5] {
        let server = links::start(MIDGE, &config(""));
        let mut writer = publisher(&server, version);
        for (topic, payload, qos) in [
            ("a/b/c", "old", 1),
            ("a/gone", "soon", 1),
            ("a/b/c", "deep", 0),
            ("a", "parent", 2),
            ("$hidden/a", "dollar", 1),
            ("a/gone", "", 1),
            ("z", "end", 1),
        ] {
            writer.hand_over(&Publish::new(topic, payload).at(qos, 1).retained());
        }
        let server = crash(server);
        for (filter, granted, expected) in [
            ("#", 1, &[("deep", 0), ("parent", 1), ("end", 1)][..]),
            ("a/#", 0, &[("deep", 0), ("parent", 0)]),
            ("a", 2, &[("parent", 2)]),
            ("$hidden/+", 2, &[("dollar", 1)]),
            ("a/gone", 1, &[]),
        ] {
            let mut reader = subscriber(&server, &Hello::new(version, "reader"), filter, granted);
            for &(payload, qos) in expected {
                let message = reader.message();
                assert_eq!((&message.payload[..], message.qos), (payload.as_bytes(), qos));
                assert!(message.retain && !message.is_duplicate);
            }
            assert_eq!(reader.subscribe("$last", 1), 1);
            publisher(&server, version).tell("$last", "last", 1);
            assert!(!reader.take("last").retain);
        }
        expect_stored(&server, "$MQTT_rmsgs", 4, 0);
    }
}

#[test]
fn many_come_in_pages_within_the_window() {
    on_each([MIDGE], &config(""), |server| {
        let mut writer = publisher(server, V5);
        for id in 1..=600 {
            writer.publish(&Publish::new(&format!("t/{id}"), id.to_string()).at(1, id).retained());
        }
        (1..=600).for_each(|id| _ = writer.expect_ack(PUBACK, id));
        let hello = Hello::new(V5, "reader").with(property::receive_max(7));
        let mut reader = subscriber(server, &hello, "t/+", 1);
        writer.tell("t/live", "live", 1);
        (1..=600).for_each(|id| assert!(reader.take(&id.to_string()).retain));
        reader.take("live");
    });
}

#[test]
fn one_in_flight_is_sent_again() {
    let (server, hello) = (links::start(MIDGE, &config("")), lasting(V3, "reader"));
    publisher(&server, V3).hand_over(&Publish::new("t", "kept").at(2, 1).retained());
    let message = subscriber(&server, &hello, "t", 2).message();
    resume(&crash(server), &hello).expect_again(&message).finish(&message).sync();
}

#[test]
fn deny_rules_apply_to_retained_and_stored_messages() {
    let users = "authorization { timeout: 60, users: [{user: all, password: p}
        {user: some, password: p, permissions: {subscribe: {deny: 't.secret'}}}] }";
    on_midge(&(config("") + users), |server, version| {
        let mut writer = server.device(&Hello::new(version, "writer").login("all", "p"));
        for topic in ["t/secret", "t/open"] {
            writer.hand_over(&Publish::new(topic, topic).at(1, 1).retained());
        }
        for qos in [0, 1] {
            let hello = lasting(version, &format!("reader{qos}")).login("some", "p");
            let mut reader = subscriber(server, &hello, "t/#", qos);
            reader.take("t/open");
            writer.tell("t/secret", "denied", 2).tell("t/other", "allowed", 2);
            reader.take("allowed");
        }
    });
}

#[test]
fn a_filter_that_is_named_many_times_is_replayed_once() {
    on_each([MIDGE], &config(""), |server| {
        let mut device = begin(server, &Hello::new(V3, "reader"));
        device.hand_over(&Publish::new("t", "kept").at(1, 1).retained());
        device.send(packet(0x82, &[&[0, 1], &[string("t"), vec![1]].concat().repeat(50)]));
        device.body_of(0x90);
        device.take("kept");
        publisher(server, V3).tell("t", "last", 1);
        device.take("last");
    });
}
