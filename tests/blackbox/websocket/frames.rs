//! RFC 6455, frame by frame.

use std::io::Read;

use super::{CA, MIDGE, binary, expect_fault, greeted, launch, on_both, over_tls, plain, secure};
use crate::support::tls::Dialler;
use crate::support::websocket::{
    BINARY, CLOSE, CONTINUATION, DEFLATED, FINAL, OFFER, PING, PONG, TEXT, frame,
};
use crate::support::{KIB, Kind, MIB, number_in, numbered, pattern};

/// For a test that reads nothing until it has sent all.
const UNHURRIED: &str = "write_deadline: '1000s'";

fn close(code: u16, reason: &[u8]) -> Vec<u8> {
    frame(FINAL | CLOSE, [&code.to_be_bytes(), reason].concat())
}

#[test]
fn the_bounds_of_frames_mean_nothing_to_the_protocol() {
    let frames = [
        binary("SUB a 1\r\nPUB"),
        frame(BINARY, " a 6"),
        frame(FINAL | PING, "between"),
        frame(CONTINUATION, ""),
        frame(FINAL | PONG, "unasked"),
        frame(FINAL | CONTINUATION, "\r\n"),
        frame(TEXT, &"\u{20ac}".as_bytes()[..1]),
        frame(FINAL | CONTINUATION, &"\u{20ac}\u{20ac}".as_bytes()[1..]),
        binary(""),
        frame(FINAL | TEXT, "\r\nPING\r\n"),
    ]
    .concat();
    on_both(&plain(""), |server, _| {
        for piece in [frames.len(), 7, 1] {
            let mut socket = greeted(server, "");
            frames.chunks(piece).for_each(|bytes| _ = socket.send(bytes));
            assert_eq!(socket.control(PONG), b"between");
            socket.expect("+OK\r\n+OK\r\nMSG a 1 6\r\n\u{20ac}\u{20ac}\r\nPONG\r\n");
        }
    });
}

#[test]
fn payloads_of_every_length_cross_both_ways() {
    let lengths = (100..130).chain(1000..1030).chain(65_510..65_540).chain([0, 300 * KIB, MIB]);
    let payloads: Vec<_> = lengths.map(pattern).collect();
    for (config, headers) in [
        (plain(""), ""),
        (plain("compression: true"), OFFER),
        (secure("", ""), ""),
        (secure("", "compression: true"), OFFER),
    ] {
        let server = launch(MIDGE, &format!("{config}{UNHURRIED}")).start();
        let socket = match config.contains("no_tls") {
            true => server.websocket("/", headers),
            false => over_tls(&Dialler::trusting(&CA), &server, headers).unwrap(),
        };
        let (mut web, mut other) = (socket.client(), server.client());
        web.send("SUB down 1\r\n").sync();
        other.send("SUB up 1\r\n").sync();
        for payload in &payloads {
            web.publish("up", payload);
            assert!(other.message().payload == *payload, "{} up", payload.len());
            other.publish("down", payload);
            assert!(web.message().payload == *payload, "{} down", payload.len());
        }
        // And as a backlog, which the socket takes a part at a time.
        (0..3000).for_each(|number| _ = other.publish("down", numbered(number, 2 * KIB)));
        other.sync();
        (0..3000).for_each(|number| assert_eq!(number_in(&web.message()), number));
    }
}

#[test]
fn a_close_is_echoed_after_what_came_before_it() {
    on_both(&plain(""), |server, _| {
        let mut reader = server.client();
        reader.send("SUB last 1\r\n").sync();
        for code in [1000, 1001, 1014, 3000, 4999] {
            let mut socket = greeted(server, "");
            socket.send([binary("PUB last 0\r\n\r\n"), close(code, b"bye")].concat());
            assert_eq!(socket.expect_close(code), "bye");
            reader.expect("MSG last 1 0\r\n\r\n");
        }
        let mut socket = greeted(server, "");
        assert_eq!(socket.send(frame(FINAL | CLOSE, "")).control(CLOSE), b"");
        socket.expect_end();
    });
}

#[test]
fn a_malformed_frame_is_answered_with_its_code() {
    let endless = [&[FINAL | BINARY, 0xff, 0x80][..], &[0; 11]].concat();
    let mut cases = vec![
        (vec![FINAL | BINARY, 2, b'\r', b'\n'], 1002),
        (frame(FINAL | 0x20 | BINARY, ""), 1002),
        (frame(FINAL | 0x10 | BINARY, ""), 1002),
        (frame(FINAL | DEFLATED | BINARY, [0]), 1002),
        (frame(FINAL | 3, ""), 1002),
        (frame(FINAL | 11, ""), 1002),
        (frame(FINAL | CONTINUATION, "PING"), 1002),
        ([frame(BINARY, "PI"), binary("NG")].concat(), 1002),
        (frame(PING, ""), 1002),
        (frame(FINAL | PING, [0; 126]), 1002),
        (endless, 1002),
        (frame(FINAL | CLOSE, [3]), 1002),
        (close(1000, b"\xff"), 1007),
    ];
    cases.extend([0, 999, 1004, 1005, 1006, 1015, 2999, 5000].map(|it| (close(it, b""), 1002)));
    // nats-server does not look at text.
    let ours = [
        (frame(FINAL | TEXT, b"PUB a 1\r\n\xff\r\n"), 1007),
        (frame(FINAL | TEXT, b"PUB a 2\r\n\xe2\x82"), 1007),
        ([frame(TEXT, b"PUB a 2\r\n\xe2"), frame(CONTINUATION, "a")].concat(), 1007),
    ];
    on_both(&plain(""), |server, kind| {
        for (bytes, code) in cases.iter().chain(ours.iter().filter(|_| kind == MIDGE)) {
            eprintln!("{}", bytes.escape_ascii());
            expect_fault(greeted(server, "").send(bytes), *code, kind);
        }
        server.expect_serving();
    });
}

#[test]
fn the_server_closes_with_the_code_for_its_reason() {
    let long = format!("SUB {} 1\r\n", "a".repeat(200));
    let config = plain("") + "max_payload: 10, max_control_line: 100";
    let mut server = launch(MIDGE, &config).start();
    for (input, error, code) in [
        ("NONSENSE\r\n", "Unknown Protocol Operation", 1002),
        ("PUB a 11\r\n", "Maximum Payload Violation", 1009),
        (&long, "maximum control line exceeded", 1008),
    ] {
        let mut socket = greeted(&server, "");
        socket.send(binary(input)).expect(format!("-ERR '{error}'\r\n")).expect_close(code);
    }
    let mut socket = greeted(&server, "");
    socket.send(binary("PING\r\n")).expect("PONG\r\n");
    server.process.signal(libc::SIGINT);
    assert_eq!(socket.expect_close(1001), "Server Shutdown");
}

#[test]
fn masks_may_be_left_off_by_agreement() {
    on_both(&plain(""), |server, _| {
        let mut socket = greeted(server, "Nats-No-Masking: true\r\n");
        assert!(socket.head.contains("nats-no-masking: true"));
        socket.send(b"\x82\x06PING\r\n").expect("PONG\r\n");
    });
}

#[test]
fn the_port_has_its_own_ping_interval() {
    on_both(&(plain("ping_interval: '50ms'") + "ping_interval: '1h', ping_max: 2"), |server, _| {
        let mut socket = greeted(server, "");
        socket.expect("PING\r\nPING\r\n-ERR 'Stale Connection'\r\n").expect_close(1001);
    });
}

#[test]
fn a_client_that_does_not_read_is_cut_off() {
    let server = launch(MIDGE, &(plain("") + "max_pending: 1MB, max_payload: 64KB")).start();
    let (mut idle, mut writer) = (server.websocket("/", "").client(), server.client());
    idle.send("SUB news 1\r\n").sync();
    let payload = pattern(64 * KIB);
    for _ in 0..400 {
        writer.publish("news", &payload);
    }
    server.expect_count("slow_consumers", 1);
    server.expect_count("connections", 1);
}

#[test]
fn pings_that_nobody_reads_the_answers_to_take_no_memory() {
    let server = launch(Kind::Midge(1), &(plain("") + UNHURRIED)).start();
    let (mut socket, before) = (greeted(&server, ""), server.process.peak_memory());
    let pings = frame(FINAL | PING, [b'p'; 125]).repeat(8 * KIB);
    (0..32).for_each(|_| _ = socket.send(&pings));
    socket.send([frame(FINAL | PING, "last"), binary("PING\r\n")].concat());
    while socket.control(PONG) != b"last" {}
    socket.read_exact(&mut [0; "PONG\r\n".len()]).unwrap();
    let growth = server.process.peak_memory() - before;
    assert!(growth < 20 * MIB, "{growth}");
}
