//! permessage-deflate.

use serde_json::json;

use super::{MIDGE, binary, expect_fault, greeted, launch, on_both, plain};
use crate::support::mint::Key;
use crate::support::websocket::{
    BINARY, CONTINUATION, DEFLATED, FINAL, OFFER, PING, PONG, TEXT, deflate, frame, inflate,
};
use crate::support::{KIB, Kind, MIB, assert_contains, number_in, numbered};

const ON: &str = "compression: true";

fn deflated(message: impl AsRef<[u8]>) -> Vec<u8> {
    frame(FINAL | DEFLATED | BINARY, deflate(message))
}

#[test]
fn messages_are_compressed_each_on_its_own() {
    on_both(&plain(ON), |server, kind| {
        let mut socket = greeted(server, OFFER);
        let terms =
            "permessage-deflate; server_no_context_takeover; client_no_context_takeover\r\n";
        assert_contains(&socket.head, terms);
        assert!(!server.websocket("/", "").compresses());

        let ping = deflate("PING\r\n");
        let (start, end) = ping.split_at(3);
        let frames = [
            binary("SUB a 1\r\n"),
            frame(DEFLATED | TEXT, start),
            frame(FINAL | PING, ""),
            frame(FINAL | CONTINUATION, end),
            // A stored block that is marked as the last, as RFC 7692 allows.
            frame(FINAL | DEFLATED | BINARY, b"\x01\x06\x00\xf9\xffPING\r\n\x00"),
        ];
        socket.send(frames.concat()).control(PONG);
        socket.expect("+OK\r\nPONG\r\nPONG\r\n");

        let (mut writer, payload) = (server.client(), "again and ".repeat(100));
        for _ in 0..2 {
            writer.publish("a", &payload);
            let (first, packed) = socket.frame().unwrap();
            assert!(first == FINAL | DEFLATED | BINARY && packed.len() < 100);
            assert_eq!(inflate(&packed), format!("MSG a 1 1000\r\n{payload}\r\n").as_bytes());
        }

        let continued = [frame(DEFLATED | BINARY, start), frame(DEFLATED | CONTINUATION, end)];
        for bytes in [frame(FINAL | DEFLATED | PING, [0]), continued.concat()] {
            expect_fault(greeted(server, OFFER).send(bytes), 1002, kind);
        }
    });
}

#[test]
fn an_offer_that_cannot_be_met_is_declined() {
    let server = launch(MIDGE, &plain(ON)).start();
    for (offer, answer) in [
        ("permessage-deflate; server_max_window_bits=10", None),
        ("permessage-deflate; unheard_of", None),
        ("permessage-deflate; client_max_window_bits=7", None),
        ("permessage-deflate; client_max_window_bits; client_max_window_bits", None),
        ("x-webkit-deflate-frame", None),
        ("permessage-deflate; server_max_window_bits=10, permessage-deflate", Some("takeover\r\n")),
        ("permessage-deflate; server_max_window_bits=\"15\"", Some("window_bits=15\r\n")),
    ] {
        let socket = server.websocket("/", &format!("Sec-WebSocket-Extensions: {offer}\r\n"));
        assert_eq!(socket.compresses(), answer.is_some(), "{offer}");
        assert_contains(&socket.head, answer.unwrap_or_default());
        socket.client();
    }
    let garbage = frame(FINAL | DEFLATED | BINARY, [0xff; 8]);
    greeted(&server, OFFER).send(garbage).expect_close(1007);
}

#[test]
fn a_message_of_many_publishes_is_inflated_as_they_are_handled() {
    let authorization = "authorization { token: t, timeout: 60 }";
    let server = launch(MIDGE, &(plain(ON) + authorization)).start();
    let mut reader = server.client_with(json!({"auth_token": "t"}));
    reader.send("SUB a 1\r\n").sync();

    let mut message = b"CONNECT {\"auth_token\":\"t\",\"verbose\":false}\r\n".to_vec();
    for number in 0..60 {
        message.extend([&b"PUB a 102400\r\n"[..], &numbered(number, 100 * KIB), b"\r\n"].concat());
    }
    // Neither the wait for the login nor the end of the input may lose any of it.
    let mut writer = server.websocket("/", OFFER).dial();
    writer.send(message).finish_sending();
    (0..60).for_each(|number| assert_eq!(number_in(&reader.message()), number));
    writer.expect_close();
}

#[test]
fn inflation_is_capped_as_it_happens() {
    let server = launch(Kind::Midge(1), &(plain(ON) + "max_pending: 48MB")).start();
    let before = server.process.peak_memory();
    let publish = [format!("PUB a {MIB}\r\n").as_bytes(), &vec![0; MIB], b"\r\n"].concat();
    // What a flush leaves can be repeated as it is.
    let piece = [deflate(publish), vec![0, 0, 0xff, 0xff]].concat();
    let mut socket = greeted(&server, OFFER);
    socket.send(frame(FINAL | DEFLATED | BINARY, piece.repeat(48))).expect_close(1009);
    assert_eq!(server.varz()["in_msgs"], 47);

    // With no line in sight, the parser is the first to object.
    greeted(&server, OFFER)
        .send(deflated([&b"SUB "[..], &vec![b'a'; MIB]].concat()))
        .expect_close(1008);
    let growth = server.process.peak_memory() - before;
    assert!(growth < 24 * MIB, "{growth}");
}

#[test]
fn little_is_inflated_for_those_who_wait_for_a_verdict() {
    const STRANGERS: usize = 200;
    let authorization = format!(
        "authorization {{ timeout: 1000, users: [{{ user: judge, password: p }}]
            auth_callout {{ issuer: {}, auth_users: [judge] }} }}",
        Key::account().public
    );
    let server = launch(Kind::Midge(1), &(plain(ON) + &authorization)).start();
    let mut judge = server.client_with(json!({"user": "judge", "pass": "p"}));
    judge.send("SUB $SYS.REQ.USER.AUTH 1\r\n").sync();

    let before = server.process.peak_memory();
    let bomb = deflated([&b"CONNECT {}\r\n"[..], &vec![0; MIB]].concat());
    let _strangers = [(); STRANGERS].map(|()| {
        let mut socket = greeted(&server, OFFER);
        socket.send(&bomb);
        judge.message();
        socket
    });
    let growth = server.process.peak_memory() - before;
    assert!(growth < STRANGERS * 200 * KIB, "{growth}");
}
