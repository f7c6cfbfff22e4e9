//! Messages at QoS 0: topics and subjects, filters, sizes, wills and silence.

use serde_json::json;

use super::*;
use crate::support::{KIB, assert_fields, eventually, numbered, pattern};

#[test]
fn topics_and_subjects_map_both_ways() {
    in_each_version(&config(""), |server, version| {
        let ([mut reader, mut writer], mut client) =
            (devices(server, version, ["r", "w"]), server.client());
        assert_eq!(reader.subscribe("#", 0), 0);
        for (topic, subject) in [
            ("a", "a"),
            ("a/b/c", "a.b.c"),
            ("/a/b", "/.a.b"),
            ("a/b/", "a.b./"),
            ("a//b", "a./.b"),
            ("//a//", "/./.a././"),
            ("/", "/./"),
            ("a.b/c", "a//b.c"),
            ("a../.", "a////.//"),
            ("größe/a*/b>", "größe.a*.b>"),
        ] {
            client.send(format!("SUB {subject} 1\r\n")).sync();
            writer.say(topic, "up");
            let message = client.message();
            assert_eq!((&*message.subject, &*message.payload), (subject, &b"up"[..]));
            assert_eq!(message.headers, "NATS/1.0\r\nNmqtt-Pub:0\r\n\r\n");
            assert_eq!(reader.message(), Publish::new(topic, "up"));
            client.send("UNSUB 1\r\n").publish(subject, "down").sync();
            assert_eq!(reader.message(), Publish::new(topic, "down"));
        }
    });
}

#[test]
fn filters_match_as_the_specification_says() {
    in_each_version(&config(""), |server, version| {
        let [mut writer] = devices(server, version, ["w"]);
        let topics = ["sport", "sport/", "sport/golf", "sport/golf/open", "/golf", "$own/golf"];
        for (number, (filter, expected)) in [
            ("sport/#", &topics[..4]),
            ("sport/+", &topics[1..3]),
            ("+/golf", &["sport/golf", "/golf"]),
            ("+", &topics[..1]),
            ("#", &topics[..5]),
            ("$own/#", &topics[5..]),
        ]
        .into_iter()
        .enumerate()
        {
            let [mut reader] = devices(server, version, [&format!("r{number}")]);
            assert_eq!(reader.subscribe(filter, 0), 0);
            topics.iter().fold(&mut writer, |writer, topic| writer.say(topic, "x")).sync();
            assert_eq!(reader.topics(), expected, "{filter}");
        }
    });
}

#[test]
fn filters_that_nats_server_gets_wrong() {
    on_midge(&config(""), |server, version| {
        let ([mut device], mut client) = (devices(server, version, ["d"]), server.client());
        let refused = if version == V5 { 0x8f } else { 0x80 };
        for filter in
            ["a#", "a/+b", "#/a", "a b", "a\r\nPING", "$share/g", "$share//a", "$share/g/"]
        {
            assert_eq!(device.subscribe(filter, 0), refused, "{filter:?}");
        }
        assert_eq!(device.subscribe("$MQTT/#", 0), if version == V5 { 0x87 } else { 0x80 });

        assert_eq!(device.subscribe("sport/#", 0), 0);
        assert_eq!(device.unsubscribe("sport/#"), (version == V5).then_some(0));
        assert_eq!(device.unsubscribe("sport/#"), (version == V5).then_some(0x11));
        assert!(device.say("sport", "x").say("sport/golf", "x").topics().is_empty());

        client.send("SUB key.> 1\r\n").sync();
        assert_eq!([device.subscribe("key/*", 0), device.subscribe("key/>", 0)], [0, 0]);
        device.say("key/a", "x").say("key/*", "x").say("key/>", "x");
        assert_eq!(device.topics(), ["key/*", "key/>"]);
        let subjects = Vec::from_iter(client.messages().into_iter().map(|it| it.subject));
        assert_eq!(subjects, ["key.a", "key./*", "key./>"]);

        // No topic may hold a wildcard, or be other than UTF-8.
        assert_eq!(device.subscribe("odd/+", 0), 0);
        client.send(b"PUB odd.+ 0\r\n\r\nPUB odd.a# 0\r\n\r\nPUB odd.\xff 0\r\n\r\n");
        client.publish("odd.fine", "").sync();
        assert_eq!(device.topics(), ["odd/fine"]);
    });
}

#[test]
fn packets_of_every_size_arrive_whole_and_in_order_however_they_are_cut() {
    in_each_version(&config(""), |server, version| {
        let [mut reader, mut writer] = devices(server, version, ["r", "w"]);
        reader.subscribe("a", 0);
        for size in [0, 123, 124, 125, 16_379, 16_380, 16_381, 40 * KIB, 900 * KIB] {
            writer.say("a", pattern(size));
            assert!(reader.message().payload == pattern(size), "{size} bytes");
        }
        let messages = Vec::from_iter((0..500).map(|n| Publish::new("a", numbered(n, n % 200))));
        let bytes = Vec::from_iter(messages.iter().flat_map(|it| it.packet(version)));
        let (first, rest) = bytes.split_at(400);
        first.chunks(1).chain(rest.chunks(777)).fold(&mut writer, Device::send).sync();
        assert_eq!(reader.messages(), messages);

        // A device need not wait for its CONNACK.
        let mut hasty = Device::dial(server.mqtt_address(), version);
        let last = Publish::new("a", "last");
        hasty.send([Hello::new(version, "h").packet(), last.packet(version)].concat());
        assert_eq!((hasty.connack(), reader.message()), (0, last));
    });
}

#[test]
fn more_publishes_than_can_await_storage_are_all_acknowledged_in_order() {
    on_midge(&config(""), |server, version| {
        let ([mut device], mut client) = (devices(server, version, ["d"]), server.client());
        client.send("SUB a 1\r\n").sync();
        let publish = |id: u16| Publish::new("a", id.to_be_bytes()).at(1, id).packet(version);
        device.send(Vec::from_iter((1..=2500).flat_map(publish)));
        for id in 1..=2500 {
            device.expect_ack(PUBACK, id);
            assert_eq!(client.message().payload, id.to_be_bytes());
        }
    });
}

#[test]
fn a_device_that_stops_reading_is_cut_off_and_leaves_its_will() {
    on_each([MIDGE], &(config("") + "max_pending: 1MB"), |server| {
        let mut device = server.device(&Hello::new(V3, "d").will(Publish::new("gone", "")));
        let [mut writer, mut watcher] = server.clients();
        watcher.send("SUB gone 1\r\n").sync();
        device.subscribe("a", 0);
        eventually("the will", || {
            writer.publish("a", pattern(100 * KIB)).sync();
            !watcher.messages().is_empty()
        });
        server.expect_log("Slow Consumer Detected");
    });
}

#[test]
fn a_will_is_published_unless_the_device_says_goodbye() {
    let config = config("") + "mappings { 'gone.*': 'lost.{{wildcard(1)}}' }";
    in_each_version(&config, |server, version| {
        let [mut reader] = devices(server, version, ["r"]);
        reader.subscribe("lost/+", 0);
        let hello =
            |id: &str| Hello::new(version, id).will(Publish::new(&format!("gone/{id}"), id));

        server.device(&hello("polite")).disconnect();
        drop(server.device(&hello("dropped")));
        assert_eq!(reader.message(), Publish::new("lost/dropped", "dropped"));
        server.device(&hello("faulty")).send([0, 0]).expect_dismissal(0x81);
        assert_eq!(reader.message(), Publish::new("lost/faulty", "faulty"));
        server.device(&Hello { keep_alive: 1, ..hello("silent") }).expect_dismissal(0x8d);
        assert_eq!(reader.message(), Publish::new("lost/silent", "silent"));
        if version == V5 {
            server.device(&hello("willing")).send([0xe0, 1, 0x04]).expect_close();
            assert_eq!(reader.message(), Publish::new("lost/willing", "willing"));
        }
        reader.sync();
    });
}

#[test]
fn events_and_connz_name_a_device_and_its_protocol() {
    let users = "accounts { A { jetstream: on, users: [{user: a}] }, S { users: [{user: s}] } }";
    let config = format!("{}{users}\nsystem_account: S\nauthorization {{timeout: 60}}", config(""));
    in_each_version(&config, |server, version| {
        let mut system = server.client_with(json!({"user": "s"}));
        system.send("SUB $SYS.ACCOUNT.A.DISCONNECT 1\r\n").sync();
        let mut device = server.device(&Hello::new(version, "meter-7").login("a", ""));
        device.subscribe("a/+", 0);
        let row = &server.monitor("/connz?mqtt_client=meter-7&subs=1")["connections"][0];
        assert_fields(row, json!({"type": "mqtt", "subscriptions_list": ["a.*"]}));
        device.disconnect();
        let event: serde_json::Value = serde_json::from_slice(&system.message().payload).unwrap();
        assert_eq!(event["reason"], "Client Closed");
        let expected = json!({"client_type": "mqtt", "client_id": "meter-7", "user": "a"});
        assert_fields(&event["client"], expected);
    });
}
