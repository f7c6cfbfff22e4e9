//! What breaks the protocol closes its own connection, with the code that the specification names.

use super::*;

const MALFORMED: u8 = 0x81;
const PROTOCOL_ERROR: u8 = 0x82;

#[test]
fn a_bad_connect_is_refused() {
    in_each_version(&config(""), |server, version| {
        let good = Hello::new(version, "d");
        let changed = |place: usize, byte: u8| {
            let mut packet = good.packet();
            packet[place] = byte;
            packet
        };
        let with_will = |topic| good.clone().will(Publish::new(topic, "x")).packet();
        // Each with the code of its CONNACK in 3.1.1 and in 5, if it gets one.
        for (what, bytes, codes) in [
            ("no CONNECT", vec![0xc0, 0], [None, None]),
            ("HTTP", b"GET /mqtt HTTP/1.1\r\n\r\n".into(), [None, None]),
            ("header flags", changed(0, 0x11), [None, None]),
            ("another name", changed(4, b'N'), [None, None]),
            ("too long", vec![0x10, 0xff, 0xff, 0xff, 0x7f], [None, None]),
            ("another version", changed(8, 6), [Some(1), Some(1)]),
            ("reserved flag", changed(9, 0x03), [None, Some(MALFORMED)]),
            ("will QoS alone", changed(9, 0x0a), [None, Some(MALFORMED)]),
            ("will retain alone", changed(9, 0x22), [None, Some(MALFORMED)]),
            ("no password", changed(9, 0x42), [None, Some(MALFORMED)]),
            ("null in id", Hello::new(version, "a\0").packet(), [Some(2), Some(MALFORMED)]),
            ("line in id", Hello::new(version, "a\r\nb").packet(), [Some(2), Some(0x85)]),
            ("null in user", good.clone().login("\0", "").packet(), [Some(4), Some(MALFORMED)]),
            ("wildcard in will", with_will("a/#"), [None, Some(PROTOCOL_ERROR)]),
            ("line in will", with_will("a 0\r\n\r\nPING"), [None, Some(0x90)]),
        ] {
            let mut device = Device::dial(server.mqtt_address(), version);
            let answer = device.send(bytes).try_packet().filter(|it| it[0] == 0x20);
            assert_eq!(answer.map(|it| it[3]), codes[usize::from(version == V5)], "{what}");
            while device.try_packet().is_some() {}
        }
        let nameless = Hello { is_clean: false, ..Hello::new(version, "") };
        assert_eq!(server.verdict_on(&nameless), if version == V5 { 0 } else { 2 });
        server.device(&Hello::new(version, "")).sync();
    });
}

fn expect_dismissals(server: &Server, version: Version, cases: Vec<(&str, Vec<u8>, u8)>) {
    let mut bystander = server.device(&Hello::new(version, ""));
    bystander.subscribe("#", 0);
    for (what, bytes, reason) in cases {
        eprintln!("{what}");
        server.device(&Hello::new(version, "")).send(bytes).expect_dismissal(reason);
    }
    bystander.sync();
}

#[test]
fn a_bad_packet_closes_the_connection() {
    in_each_version(&config(""), |server, version| {
        let list = version.list(&[]);
        let to = |topic: &[u8]| packet(0x30, &[&string(topic), &list]);
        let subscribe = |id, filter: &str, options| {
            packet(0x82, &[&[0, id], &list, &string(filter), &[options]])
        };
        let cases = vec![
            ("type 0", vec![0, 0], MALFORMED),
            ("second CONNECT", Hello::new(version, "d").packet(), PROTOCOL_ERROR),
            ("a server's packet", vec![0xd0, 0], PROTOCOL_ERROR),
            ("five bytes of length", vec![0x30, 0x80, 0x80, 0x80, 0x80, 1], MALFORMED),
            ("PINGREQ with flags", vec![0xc1, 0], MALFORMED),
            ("PINGREQ with a body", vec![0xc0, 1, 0], MALFORMED),
            ("PUBREL without flags", vec![0x60, 2, 0, 1], MALFORMED),
            ("QoS 3", Publish::new("a", "").at(3, 1).packet(version), MALFORMED),
            ("PUBLISH id 0", Publish::new("a", "").at(1, 0).packet(version), PROTOCOL_ERROR),
            ("empty topic", to(b""), PROTOCOL_ERROR),
            ("wildcard in topic", to(b"a/+"), PROTOCOL_ERROR),
            ("null in topic", to(b"a\0"), MALFORMED),
            ("surrogate in topic", to(b"\xed\xa0\x80"), MALFORMED),
            ("line in topic", to(b"a 0\r\n\r\nPUB b"), 0x90),
            ("topic past the end", vec![0x30, 3, 0, 9, b'a'], MALFORMED),
            ("SUBSCRIBE id 0", subscribe(0, "a", 0), PROTOCOL_ERROR),
            ("empty filter", subscribe(1, "", 0), MALFORMED),
            ("SUBSCRIBE at QoS 3", subscribe(1, "a", 3), PROTOCOL_ERROR),
            ("reserved options", subscribe(1, "a", 0x40), MALFORMED),
            ("SUBSCRIBE to nothing", packet(0x82, &[&[0, 1], &list]), PROTOCOL_ERROR),
            ("UNSUBSCRIBE from nothing", packet(0xa2, &[&[0, 1], &list]), PROTOCOL_ERROR),
        ];
        expect_dismissals(server, version, cases);
    });
}

#[test]
fn bad_properties_and_sizes_close_the_connection() {
    on_midge(&(config("") + "max_payload: 8000"), |server, version| {
        let large = |size| Publish::new("a", vec![0; size]).packet(version);
        let mut cases = vec![
            ("a length alone", vec![0x30, 0xff, 0xff, 0xff, 0x7f], 0x95),
            ("too large with its header", large(7990), 0x95),
            ("long topic", Publish::new(&"a".repeat(4097), "").packet(version), 0x90),
            ("duplicate at QoS 0", packet(0x38, &[&string("a"), &[0]]), MALFORMED),
        ];
        let with = |property| Publish::new("a", "").with(property).packet(V5);
        let subscribe = |list: &[u8], filter: &str, options| {
            packet(0x82, &[&[0, 1], &V5.list(list), &string(filter), &[options]])
        };
        let prolong = packet(0xe0, &[&[0], &V5.list(&property::session_expiry(1))]);
        let unset = Publish::new("", "").with(property::alias(1)).packet(V5);
        if version == V5 {
            cases.extend([
                ("unknown property", with(vec![0x7f, 0]), MALFORMED),
                ("misplaced property", with(property::session_expiry(1)), MALFORMED),
                ("property cut short", with(vec![0x02, 0]), MALFORMED),
                ("property twice", with(property::content_type("a").repeat(2)), PROTOCOL_ERROR),
                ("format 2", with(vec![0x01, 2]), PROTOCOL_ERROR),
                ("identifier in PUBLISH", with(property::subscription_id(1)), PROTOCOL_ERROR),
                ("wildcard in response", with(property::response_topic("#")), PROTOCOL_ERROR),
                ("line in response", with(property::response_topic("a 0\r\n")), 0x90),
                ("alias 0", with(property::alias(0)), 0x94),
                ("alias too high", with(property::alias(65)), 0x94),
                ("alias not set", unset, PROTOCOL_ERROR),
                ("identifier 0", subscribe(&property::subscription_id(0), "a", 0), PROTOCOL_ERROR),
                ("retain handling 3", subscribe(&[], "a", 0x30), PROTOCOL_ERROR),
                ("shared and no local", subscribe(&[], "$share/g/a", 4), PROTOCOL_ERROR),
                ("unknown reason", vec![PUBACK, 3, 0, 1, 0x92], MALFORMED),
                ("AUTH", vec![0xf0, 0], PROTOCOL_ERROR),
                ("a session prolonged", prolong, PROTOCOL_ERROR),
            ]);
            let hello = |property| Hello::new(V5, "d").with(property);
            assert_eq!(server.verdict_on(&hello(property::receive_max(0))), PROTOCOL_ERROR);
            assert_eq!(server.verdict_on(&hello([vec![0x15], string("SCRAM")].concat())), 0x8c);
            let will = Publish::new("a", vec![0; 8000]);
            assert_eq!(server.verdict_on(&Hello::new(V5, "d").will(will)), 0x95);
        }
        expect_dismissals(server, version, cases);
    });
}
