//! Peers that misbehave. Each loses its own link, with the cause in the log.

use serde_json::json;

use crate::support::links::Port;
use crate::support::{Connection, KIB, Kind, Launch, Server, assert_contains, eventually};

const STREAM_MARK: &[u8] = b"\xff\x06\x00\x00S2sTwO";
const CONNECT: &str = "CONNECT {\"server_id\":\"M\",\"name\":\"mock\",\"headers\":true}\r\n";

struct Hub {
    server: Server,
    port: Port,
}

impl Hub {
    fn start(config: &str, keys: &str) -> Self {
        let port = Port::reserve();
        let config = format!("{config}\nleafnodes {{listen: {port}\n{keys}\n}}");
        Self { server: Launch::of(Kind::Midge(2)).config(&config).monitored().start(), port }
    }

    fn stranger(&self) -> Connection {
        Connection::open(self.port.address)
    }

    fn leaf(&self) -> Connection {
        let mut leaf = self.stranger();
        leaf.send(CONNECT).expect_info();
        leaf
    }

    /// One that has agreed to compress, and said nothing since.
    fn compressing_stranger(&self) -> Connection {
        let mut stranger = self.stranger();
        stranger.send("INFO {\"compression\":\"s2_fast\"}\r\n").send(STREAM_MARK);
        stranger
    }
}

/// The next operation that is not interest.
fn next(leaf: &mut Connection) -> String {
    let mut lines = std::iter::repeat_with(|| String::from_utf8(leaf.next()).unwrap());
    lines.find(|line| !line.starts_with("LS")).unwrap()
}

fn chunk(kind: u8, data: &[u8], plain: &[u8]) -> Vec<u8> {
    let crc = crc_fast::checksum(crc_fast::CrcAlgorithm::Crc32Iscsi, plain) as u32;
    let sum = crc.rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes();
    [&[kind], &(data.len() as u32 + 4).to_le_bytes()[..3], &sum, data].concat()
}

#[test]
fn a_leaf_is_told_what_it_got_wrong() {
    let hub = Hub::start("max_payload: 1000", "");
    let long = format!("LS+ {}", "a".repeat(64 * KIB));
    for (input, told, logged) in [
        ("SUB a 1\r\n", "Unknown Protocol Operation", "starting \"SUB\""),
        ("LMSG a b c 0\r\n", "Unknown Protocol Operation", "Malformed message line: \"a b c 0\""),
        ("LMSG a 1\r\nabc", "Unknown Protocol Operation", "no CRLF after the 1 bytes"),
        ("LMSG a 1001\r\n", "Maximum Payload Violation", "exceeded: 1001 vs 1000"),
        (&long, "maximum control line exceeded", "longer than 65536"),
    ] {
        let mut leaf = hub.leaf();
        leaf.send("LS+ wanted\r\n").send(input);
        assert_eq!(next(&mut leaf), format!("-ERR '{told}'\r\n"));
        leaf.expect_close();
        hub.server.expect_log(logged);
    }
    let mut client = hub.server.client();
    client.send("SUB answers 1\r\n");
    eventually("their interest to go", || {
        !client.send("PUB wanted answers 0\r\n\r\n").messages().is_empty()
    });
}

#[test]
fn a_stranger_can_neither_publish_nor_make_the_server_hold_much() {
    let hub = Hub::start("", "authorization {timeout: 60}");
    let mut client = hub.server.client();
    client.send("SUB > 1\r\n").sync();
    hub.stranger().send("LMSG a 0\r\n\r\n").expect_error("Authorization Violation").expect_close();

    let mut pinger = Connection::open_narrow(hub.port.address);
    eventually("it to be cut off", || pinger.try_send("PING\r\n".repeat(10_000)).is_err());
    hub.server.expect_log("MaxPending of 262144 Exceeded");

    let zeros = vec![0; 1024 * KIB];
    for (input, logged) in [
        (chunk(0, &minlz::encode(&zeros), &zeros), "1048576 bytes is over the limit of 131072"),
        (b"\x01\x04\x00\x80".into(), "8388608 bytes is over the limit of 131072"),
        (chunk(1, b"PING\r\n", b"PONG\r\n"), "does not match its checksum"),
        (chunk(0, b"\x09\xff\xff", b""), "a chunk is corrupt"),
        (CONNECT.into(), "the unknown type 0x43"),
    ] {
        hub.compressing_stranger().send(input).expect_close_after_backlog();
        hub.server.expect_log(logged);
    }
    assert_eq!(client.messages(), []);
}

#[test]
fn input_may_be_cut_anywhere_and_chunks_padded() {
    let hub = Hub::start("", "");
    let mut client = hub.server.client();
    client.send("SUB a 1\r\n").sync();
    let text = format!("{CONNECT}LMSG a 5\r\nhello\r\n");
    let chunks = text.as_bytes().chunks(7).map(|piece| chunk(1, piece, piece));
    let stream = chunks.collect::<Vec<_>>().join(&b"\xfe\x01\x00\x00."[..]);
    let mut leaf = hub.compressing_stranger();
    stream.iter().for_each(|&byte| _ = leaf.send([byte]));
    client.expect("MSG a 1 5\r\nhello\r\n");
}

#[test]
fn what_came_before_a_hang_up_is_delivered() {
    let hub = Hub::start("", "");
    let mut client = hub.server.client();
    client.send("SUB a 1\r\n").sync();
    let mut leaf = hub.stranger();
    leaf.send(format!("{CONNECT}LMSG a 4\r\nlast\r\n")).finish_sending();
    client.expect("MSG a 1 4\r\nlast\r\n");
    hub.server.expect_log("Leafnode connection closed: Client Closed");
}

#[test]
fn a_client_cannot_break_a_link_with_a_carriage_return() {
    let hub = Hub::start("", "");
    let (mut leaf, mut client) = (hub.leaf(), hub.server.client());
    assert_eq!(next(leaf.send("LS+ *\r\nPING\r\n")), "PONG\r\n");
    client.publish("a\rb\rc", "").publish("d", "");
    assert_eq!(next(&mut leaf), "LMSG d 0\r\n");
}

#[test]
fn a_pong_overtakes_a_backlog() {
    let hub = Hub::start("", "");
    let mut leaf = Connection::open_narrow(hub.port.address);
    leaf.send(CONNECT).expect_info();
    assert_eq!(next(leaf.send("LS+ a\r\nPING\r\n")), "PONG\r\n");
    let mut client = hub.server.client();
    client.send("SUB seen 1\r\n");
    (0..2000).for_each(|_| _ = client.publish("a", [b'x'; 8 * KIB]));
    client.sync();
    leaf.send("PING\r\nLMSG seen 0\r\n\r\n");
    client.message();
    let before = std::iter::repeat_with(|| next(&mut leaf)).take_while(|line| line != "PONG\r\n");
    let overtaken = 2000 - before.filter(|line| line.starts_with("LMSG")).count();
    assert!(overtaken > 1700, "it overtook {overtaken}");
}

#[test]
fn a_trace_shows_the_protocol_and_no_secret() {
    let hub =
        Hub::start("debug: true, trace: true", r#"authorization {user: u, password: "s3\"cr3t"}"#);
    let mut leaf = hub.stranger();
    let connect = json!({"name": "mock", "user": "u", "pass": "s3\"cr3t", "Auth_Token": "cr3t"});
    leaf.send(format!("CONNECT {connect}\r\nLMSG a 2\r\nhi\r\n")).expect_info();
    leaf.send("CONNECT {\"pass\":\"cr3t\r\n").expect_close_after_backlog();
    hub.server.expect_log("Leafnode connection closed");
    let log = hub.server.log();
    for line in ["->> [INFO {", "<<- [CONNECT {", "<<- [LMSG a 2]", "<<- MSG_PAYLOAD: [\"hi\"]"] {
        assert_contains(&log, line);
    }
    assert!(!log.contains("cr3t"), "{log}");
}
