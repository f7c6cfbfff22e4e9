//! Which stored messages a subscription gets, alone and shared.

use super::*;

#[test]
fn a_subscription_gets_nothing_from_before_it() {
    on_midge(&config("max_ack_pending: 1"), |server, version| {
        subscriber(server, &lasting(version, "hoarder"), "#", 1).disconnect();
        let mut writer = publisher(server, version);
        writer.tell("a", "before the consumer", 1);
        let hello = lasting(version, "reader");
        subscriber(server, &hello, "a", 1).disconnect();
        let mut reader = resume(server, &hello);
        // Its consumer stays behind, at the first of these.
        writer.tell("a", "first", 1).tell("b", "too early", 1);
        let first = reader.message();
        assert_eq!(first.payload, b"first");
        assert_eq!(reader.subscribe("b", 1), 1);
        writer.tell("b", "in time", 1);
        reader.finish(&first).take("in time");
    });
}

#[test]
fn overlapping_subscriptions_get_one_copy_with_their_options() {
    on_each([MIDGE], &config(""), |server| {
        const NO_LOCAL: u8 = 4;
        const AS_PUBLISHED: u8 = 8;
        let mut reader = begin(server, &lasting(V5, "reader"));
        for (id, filter, options) in
            [(1, "a/#", 1), (2, "a/b", 2 + AS_PUBLISHED), (3, "+/c", 1 + NO_LOCAL)]
        {
            assert_eq!(
                reader.subscribe_with(filter, options, &property::subscription_id(id)),
                options & 3
            );
        }
        reader.tell("own/c", "unheard", 1).disconnect();
        let mut writer = publisher(server, V5);
        // A stream would obey this header.
        let rollup = property::user("Nats-Rollup", "all");
        writer.tell("$x/c", "hidden", 1).tell("a", "parent", 2);
        writer.hand_over(&Publish::new("a/b", "both").at(2, 1).retained());
        writer.hand_over(&Publish::new("x/c", "other").at(1, 1).with(rollup.clone()));

        let mut reader = resume(server, &lasting(V5, "reader"));
        let found = [(); 3].map(|()| reader.message());
        let expected = [
            Publish::new("a", "parent").at(1, found[0].id).with(vec![0x0b, 1]),
            Publish::new("a/b", "both").at(2, found[1].id).retained().with(vec![0x0b, 1, 0x0b, 2]),
        ];
        assert_eq!(found[..2], expected);
        assert_eq!(found[2].topic, "x/c");
        assert!(found[2].properties.windows(rollup.len()).any(|it| it == rollup));
    });
}

#[test]
fn a_subscription_that_jetstream_refuses_fails_alone() {
    let account =
        "accounts { A { jetstream { max_consumers: 1 }, users: [{user: u}] } }, no_auth_user: u";
    on_midge(&(config("") + account), |server, version| {
        let _first = subscriber(server, &lasting(version, "first"), "t", 1);
        let mut second = subscriber(server, &lasting(version, "second"), "live", 0);
        let refusal = if version == V5 { 0x97 } else { 0x80 };
        assert_eq!(second.subscribe("t", 1), refusal);
        assert_eq!(second.subscribe("$share/g/t", 1), refusal);
        second.disconnect();
        let mut second = resume(server, &lasting(version, "second"));
        publisher(server, version).tell("t", "unheard", 0).tell("live", "heard", 1);
        second.take("heard");
    });
}

#[test]
fn a_shared_subscription_keeps_its_messages_for_any_member() {
    let server = links::start(MIDGE, &config(""));
    let [one, other] = ["one", "other"].map(|id| lasting(V5, id));
    for hello in [&one, &other] {
        let mut member = begin(&server, hello);
        assert_eq!(member.subscribe("$share/g/t/#", 2), 1);
        member.disconnect();
    }
    publisher(&server, V5).tell("t/1", "waited", 2);
    let server = crash(server);

    // What one leaves unacknowledged goes to another.
    let mut first = resume(&server, &one);
    assert_eq!(first.message().payload, b"waited");
    let mut second = resume(&server, &other);
    first.disconnect();
    assert_eq!(second.take("waited").qos, 1);

    let mut members = [resume(&server, &one), second];
    let mut writer = publisher(&server, V5);
    let mut counts = [0; 64];
    (0..64).for_each(|number| _ = writer.tell("t", [number], 1));
    eventually("each message to reach a member", || {
        for member in &mut members {
            for message in member.messages() {
                counts[usize::from(message.payload[0])] += 1;
                member.finish(&message);
            }
        }
        !counts.contains(&0)
    });
    expect_stored(&server, "$MQTT_msgs", 0, 1);
    assert_eq!(counts, [1; 64]);

    members[0].unsubscribe("$share/g/t/#");
    writer.tell("t", "for the last", 1);
    members[1].take("for the last");
    members[1].unsubscribe("$share/g/t/#");
    expect_stored(&server, "$MQTT_msgs", 0, 0);
}

#[test]
fn copies_of_a_devices_headers_do_not_pass_for_a_stored_message() {
    on_each([MIDGE], &config(""), |server| {
        const AS_PUBLISHED: u8 = 8;
        let (mut device, mut service) = (publisher(server, V5), server.client());
        assert_eq!(device.subscribe("answer/+", 2 + AS_PUBLISHED), 2);
        service.send("SUB ask 1\r\n").sync();
        for qos in [1, 2] {
            device.hand_over(&Publish::new("ask", "?").at(qos, 1).retained());
            let headers = service.message().headers;
            assert!(headers.contains(&format!("Nmqtt-Pub:{qos}")), "{headers}");
            service.send(format!("HPUB answer.echo {0} {0}\r\n{headers}\r\n", headers.len()));
            assert_eq!(device.message(), Publish::new("answer/echo", ""));
        }

        let republish = json!({"src": "kept", "dest": "answer.copy"});
        let stream = json!({"name": "S", "subjects": ["kept"], "republish": republish});
        assert_eq!(call(server, "STREAM.CREATE.S", stream)["error"], Value::Null);
        publisher(server, V5).tell("kept", "again", 1);
        assert_eq!(device.take("again").qos, 0);

        // The server publishes a will too, but that is queued, and so must not come live as well.
        let will = Publish::new("answer/will", "gone").at(1, 0);
        drop(server.device(&Hello::new(V5, "mortal").will(will)));
        assert_eq!(device.take("gone").qos, 1);
    });
}
