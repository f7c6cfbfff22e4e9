//! What MQTT devices send, and what they are sent of NATS's messages and of their stored sessions.
//!
//! Steps: `k` a packet that lacks its length, `b` bytes, `x` the device's end, `n` and a digit
//! another device, `a` the ack of the latest message, `p` a NATS client's message, `e` the same in
//! place of the latest record of a session, `r` a restart, `w` wait.

use super::caller::Caller;
use super::mutator::leb128;
use super::script::{Script, digit, period};
use super::server::Server;
use super::wire::Wire;
use crate::access::spec::Entrance;
use crate::mqtt::packet::{self, Split};

const STORING: &str =
    "server_name: n, jetstream {}, mqtt {port: 1883, ack_wait: 2s}, ping_max: 9999";
const GUARDED: &str = r#"
    server_name: n, max_payload: 2000, mqtt {port: 1883}, jetstream {}, ping_max: 9999
    mappings {"m.*": "a.{{wildcard(1)}}"}
    authorization {users: [
        {user: a, password: a}
        {user: p, password: p, permissions {publish {deny: "no.>"}, subscribe {deny: "a.no"}}}
    ]}
"#;
const PUBLISH: u8 = 0x30;

#[derive(Default)]
struct Device {
    wire: Option<Wire>,
    unread: Vec<u8>,
    /// That of the latest message that had one.
    packet_id: Vec<u8>,
}

pub fn run(script: Script) {
    let mut server = Server::new(script.pick(&[STORING, GUARDED]), script.shape);
    let mut client = Caller::new(&mut server, "a");
    let (mut devices, mut current, mut record) = (<[Device; 3]>::default(), 0, Vec::new());
    for (letter, mut bytes) in script.steps() {
        let device = &mut devices[current % 3];
        match (letter, bytes) {
            (b'n', _) => current = digit(&mut bytes),
            (b'k', [first, body @ ..]) => device.send(&mut server, &framed(*first, body)),
            (b'a', [first, rest @ ..]) => {
                device.send(&mut server, &framed(*first, &[&device.packet_id, rest].concat()));
            }
            (b'x', _) => device.wire.iter().for_each(Wire::finish),
            (b'p', _) => _ = client.publish(&mut server, bytes),
            (b'e', _) => _ = client.publish(&mut server, &[&record, &b"\n"[..], bytes].concat()),
            (b'r', _) => {
                server = server.restart(script.shape).unwrap();
                (client, devices) = (Caller::new(&mut server, "a"), Default::default());
            }
            (b'w', _) => server.wait(period(bytes)),
            _ => device.send(&mut server, bytes),
        }
        let mut subjects = client.read(&mut server).into_iter().map(|it| it.subject);
        let is_record =
            |it: &Vec<u8>| it.strip_prefix(b"$MQTT.sess.").is_some_and(|it| !it.contains(&b'.'));
        record = subjects.rfind(is_record).unwrap_or(record);
        devices.iter_mut().for_each(Device::read);
    }
    devices.iter().flat_map(|it| &it.wire).chain([&client.wire]).for_each(Wire::finish);
    server.expect_empty();
}

fn framed(first: u8, body: &[u8]) -> Vec<u8> {
    [&[first], &leb128(body.len() as u64)[..], body].concat()
}

impl Device {
    fn send(&mut self, server: &mut Server, bytes: &[u8]) {
        if self.wire.as_ref().is_none_or(Wire::is_closed) {
            *self = Self { wire: Some(server.connect(Entrance::Mqtt)), ..Self::default() };
        }
        self.wire.iter().for_each(|wire| wire.write(bytes));
    }

    /// Panics unless what has come is packets, and each message has a topic that MQTT allows.
    fn read(&mut self) {
        self.unread.extend(self.wire.iter().flat_map(Wire::take));
        let mut input = &self.unread[..];
        while let Split::Whole(frame, rest) = packet::split(input, usize::MAX).unwrap() {
            if frame.first & 0xf0 == PUBLISH {
                let (length, body) = frame.body.split_first_chunk().unwrap();
                let (topic, body) = body.split_at(u16::from_be_bytes(*length).into());
                let is_legal = str::from_utf8(topic).is_ok_and(|it| !it.contains(['\0', '+', '#']));
                assert!(is_legal, "a device was sent the topic {}", topic.escape_ascii());
                if frame.first & 0x06 != 0 {
                    self.packet_id = body[..2].into();
                }
            }
            input = rest;
        }
        self.unread = input.into();
    }
}
