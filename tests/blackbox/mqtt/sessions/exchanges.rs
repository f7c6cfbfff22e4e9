//! QoS 1 and 2, cut at each step by a lost connection and by SIGKILL.

use super::*;

/// Each test has a session at each step, and cuts them all at once.
fn with_each_cut(test: impl Fn(Server, Version, &dyn Fn(Server) -> Server)) {
    for version in [V3, V5] {
        eprintln!("=== {version:?}, by the connection");
        test(links::start(MIDGE, &config("")), version, &|server| server);
        eprintln!("=== {version:?}, by SIGKILL");
        test(links::start(MIDGE, &config("")), version, &crash);
    }
}

#[test]
fn a_delivery_goes_on_from_where_it_was_cut() {
    with_each_cut(|server, version, cut| {
        let steps = ["away", "sent1", "acked1", "sent2", "received", "released", "completed"];
        let mut writer = publisher(&server, version);
        let mut devices = steps.map(|id| subscriber(&server, &lasting(version, id), id, 2));
        // Its messages stay in the stream, whatever the others do.
        subscriber(&server, &lasting(version, "hoarder"), "#", 1).disconnect();
        devices[0].disconnect();
        let mut sent = Vec::new();
        for (device, step) in devices.iter_mut().zip(steps) {
            writer.tell(step, "first", if step.ends_with('1') { 1 } else { 2 });
            let message = if step == "away" { Publish::default() } else { device.message() };
            assert!(!message.is_duplicate);
            match step {
                "received" => device.ack(PUBREC, message.id),
                "released" => device.ack(PUBREC, message.id).expect_ack(PUBREL, message.id),
                "acked1" | "completed" => device.finish(&message).sync(),
                _ => device,
            };
            if let "acked1" | "completed" = step {
                // The record that has this subscription has the acknowledgement too.
                assert_eq!(device.subscribe("other", 0), 0);
            }
            sent.push(message);
        }
        let server = cut(server);
        drop(devices);

        let mut writer = publisher(&server, version);
        for (step, message) in steps.into_iter().zip(sent) {
            eprintln!("--- {step}");
            let mut device = resume(&server, &lasting(version, step));
            match step {
                "away" => assert!(matches!(
                    device.take("first"),
                    Publish { qos: 2, is_duplicate: false, .. }
                )),
                "sent1" | "sent2" => _ = device.expect_again(&message).finish(&message),
                "released" => _ = device.expect_ack(PUBREL, message.id).ack(PUBCOMP, message.id),
                "received" => {
                    // Its PUBREC may have been stored or not.
                    let next = device.packet();
                    if next[0] != PUBREL {
                        assert_eq!(next, Publish { is_duplicate: true, ..message }.packet(version));
                        device.ack(PUBREC, message.id).expect_ack(PUBREL, message.id);
                    }
                    device.ack(PUBCOMP, message.id);
                }
                _ => {}
            }
            writer.tell(step, "last", 1);
            assert!(!device.take("last").is_duplicate);
        }
    });
}

#[test]
fn a_publish_at_qos_2_is_passed_on_once_wherever_it_is_cut() {
    with_each_cut(|server, version, cut| {
        let steps = ["published", "received", "released", "completed"];
        let publish = |step| Publish::new(&format!("t/{step}"), step).at(2, 7).retained();
        subscriber(&server, &lasting(version, "reader"), "t/+", 2).disconnect();
        let devices = steps.map(|step| {
            let mut device = begin(&server, &lasting(version, step));
            match step {
                "published" => device.publish(&publish(step)),
                "received" => device.publish(&publish(step)).expect_ack(PUBREC, 7),
                "released" => device.publish(&publish(step)).expect_ack(PUBREC, 7).ack(PUBREL, 7),
                _ => device.hand_over(&publish(step)),
            };
            device
        });
        let server = cut(server);
        drop(devices);

        for step in steps {
            let mut device = resume(&server, &lasting(version, step));
            if step == "published" {
                device
                    .publish(&Publish { is_duplicate: true, ..publish(step) })
                    .expect_ack(PUBREC, 7);
            }
            // The last did not hear its PUBCOMP, for all that the server knows.
            device.ack(PUBREL, 7).expect_completion(7);
            device.hand_over(&Publish::new("t/again", step).at(2, 7));
        }
        publisher(&server, version).tell("t/last", "", 2);

        let mut reader = resume(&server, &lasting(version, "reader"));
        let mut found: Vec<_> = (0..9).map(|_| reader.message()).collect();
        assert!(found.iter().all(|it| it.qos == 2 && !it.retain), "{found:?}");
        assert_eq!(found.pop().unwrap().topic, "t/last");
        found.retain(|it| it.topic != "t/again");
        found.sort_by_key(|it| steps.iter().position(|step| it.payload == step.as_bytes()));
        let payloads: Vec<_> = found.iter().map(|it| &it.payload[..]).collect();
        assert_eq!(payloads, steps.map(str::as_bytes));

        let kept =
            subscriber(&server, &Hello::new(version, "late"), "t/received", 2).take("received");
        assert!(kept.retain && kept.qos == 2);
    });
}

#[test]
fn nobody_hears_of_a_publish_at_qos_2_before_its_release() {
    on_midge(&config(""), |server, version| {
        let (mut onlooker, mut writer) = (server.client(), publisher(server, version));
        onlooker.send("SUB t 1\r\n").sync();
        let mut reader = subscriber(server, &Hello::new(version, "reader"), "t", 1);
        let first = Publish::new("t", "held").at(2, 1);
        writer.publish(&first).expect_ack(PUBREC, 1);
        writer.publish(&Publish { is_duplicate: true, ..first }).expect_ack(PUBREC, 1);
        writer.tell("t", "passed", 1).ack(PUBREL, 1).expect_ack(PUBCOMP, 1);
        writer.ack(PUBREL, 1).expect_completion(1).tell("t", "last", 1);
        for payload in ["passed", "held", "last"] {
            assert_eq!(reader.take(payload).qos, 1);
            assert_eq!(onlooker.message().payload, payload.as_bytes());
        }
    });
}

#[test]
fn redeliveries_keep_their_order_and_the_window() {
    with_each_cut(|server, version, cut| {
        let hello = lasting(version, "reader");
        let mut reader = subscriber(&server, &hello, "a", 1);
        assert_eq!(reader.subscribe("b", 1), 1);
        let mut writer = publisher(&server, version);
        for number in 0..40 {
            writer.tell(["a", "b"][number % 2], number.to_string(), 1);
        }
        let sent: Vec<_> = (0..40).map(|_| reader.message()).collect();
        // A delivery that has begun is finished.
        reader.unsubscribe("b");
        let server = cut(server);
        drop(reader);

        let mut reader = resume(&server, &hello.with(property::receive_max(3)));
        for three in sent.chunks(3) {
            three.iter().for_each(|message| _ = reader.expect_again(message));
            if version == V5 {
                reader.sync();
            }
            three.iter().for_each(|message| _ = reader.finish(message));
        }
        publisher(&server, version).tell("b", "unwanted", 1).tell("a", "last", 1);
        reader.take("last");
        expect_stored(&server, "$MQTT_msgs", 0, 1);
    });
}

#[test]
fn max_ack_pending_bounds_what_is_in_flight() {
    on_midge(&config("max_ack_pending: 2"), |server, version| {
        let mut reader = subscriber(server, &Hello::new(version, "reader"), "t", 2);
        publisher(server, version).tell("t", "1", 2).tell("t", "2", 2).tell("t", "3", 2);
        let [first, _] = [reader.message(), reader.message()];
        reader.ack(PUBREC, first.id).expect_ack(PUBREL, first.id).sync();
        assert_eq!(reader.ack(PUBCOMP, first.id).message().payload, b"3");
    });
}

#[test]
fn only_3_1_1_sends_again_after_ack_wait() {
    on_each([MIDGE], &config("ack_wait: '100ms'"), |server| {
        let mut five = subscriber(server, &Hello::new(V5, "five"), "t", 1);
        let mut three = subscriber(server, &Hello::new(V3, "three"), "t", 1);
        publisher(server, V3).tell("t", "hello", 1);
        let message = three.message();
        three.expect_again(&message).expect_again(&message).expect_again(&message);
        assert_eq!(five.message().payload, b"hello");
        five.sync();
    });
}

#[test]
fn a_backlog_larger_than_a_session_holds_comes_whole() {
    on_each([MIDGE], &config(""), |server| {
        let hello = lasting(V5, "reader").with(property::receive_max(1));
        subscriber(server, &hello, "t", 1).disconnect();
        let mut writer = publisher(server, V5);
        (0..48).for_each(|number| _ = writer.tell("t", vec![number; 256 * 1024], 1));
        let mut reader = resume(server, &hello);
        for number in 0..48 {
            let message = reader.message();
            assert!(message.payload == [number; 256 * 1024] && !message.is_duplicate, "{number}");
            reader.finish(&message);
        }
        expect_stored(server, "$MQTT_msgs", 0, 1);
    });
}

#[test]
fn a_publish_that_cannot_be_stored_is_not_acknowledged() {
    on_each([MIDGE], &config(""), |server| {
        subscriber(server, &lasting(V3, "reader"), "t", 1).disconnect();
        let mut stream = call(server, "STREAM.INFO.$MQTT_msgs", Value::Null)["config"].take();
        (stream["max_msgs"], stream["discard"]) = (1.into(), "new".into());
        assert_eq!(call(server, "STREAM.UPDATE.$MQTT_msgs", stream)["error"], Value::Null);
        let refused = Publish::new("t", "refused").at(1, 1);
        publisher(server, V3).tell("t", "taken", 1).publish(&refused).expect_close();
        assert_eq!(publisher(server, V5).publish(&refused).body_of(PUBACK)[..3], [0, 1, 0x97]);
    });
}

#[test]
fn unreleased_publishes_count_against_the_receive_maximum() {
    on_each([MIDGE], &config(""), |server| {
        let mut writer = publisher(server, V5);
        (1..=1024).for_each(|id| _ = writer.publish(&Publish::new("t", "").at(2, id)));
        (1..=1024).for_each(|id| _ = writer.expect_ack(PUBREC, id));
        writer.publish(&Publish::new("t", "").at(2, 1025)).expect_dismissal(0x93);
    });
}
