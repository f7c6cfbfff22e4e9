//! The HTTP request, and what is answered to it.

use std::io::{Read, Write};

use serde_json::json;

use super::{CA, MIDGE, greeted, launch, on_both, over_tls, plain, secure};
use crate::support::tls::{Dialler, socket};
use crate::support::websocket::{KEY, OFFER, WebSocket, request};
use crate::support::{Server, assert_contains, assert_fields};

#[track_caller]
fn status(server: &Server, request: &str) -> u16 {
    WebSocket::ask(socket(server.websocket_address()), request).unwrap().status
}

#[test]
fn a_request_must_be_an_upgrade() {
    on_both(&plain("headers { X-Frame-Options: deny }"), |server, _| {
        for (part, instead, expected) in [
            ("GET /", "GET /any/path?x=/mqtt", 101),
            ("Upgrade: websocket", "upgrade: WebSocket", 101),
            ("Connection: Upgrade", "Connection: keep-alive, upgrade", 101),
            ("GET /", "POST /", 405),
            ("GET /", "GET /behind/a/proxy/mqtt", 404),
            ("GET / HTTP/1.1", "CONNECT {}", 400),
            ("Host: example.com:8080\r\n", "", 400),
            ("Upgrade: websocket", "Upgrade: h2c", 400),
            ("Connection: Upgrade", "Connection: close", 400),
            ("Sec-WebSocket-Key", "Key", 400),
            (KEY, "c2hvcnQ=", 400),
            ("Version: 13", "Version: 8", 400),
        ] {
            assert_eq!(
                status(server, &request("/", "").replace(part, instead)),
                expected,
                "{instead}"
            );
        }
        server.expect_log("websocket handshake error: invalid version");

        let socket = server.websocket("/", OFFER);
        assert_contains(&socket.head, "\r\nx-frame-options: deny\r\n");
        assert!(!socket.compresses() && !socket.head.contains("sec-websocket-protocol"));
        socket.client().sync();
    });
}

#[test]
fn a_request_is_bounded_and_may_come_in_pieces() {
    let server = launch(MIDGE, &plain("")).start();
    let long = format!("Cookie: {}\r\n", "a".repeat(40_000));
    for (request, expected) in [
        (request("/", &long), 431),
        (format!("GET /{}", "a".repeat(40_000)), 431),
        (request("/", &"A: b\r\n".repeat(200)), 431),
        (request("/leafnode", ""), 404),
        ("\r\n".repeat(100), 400),
        ("\u{16}\u{3}\u{1}".into(), 400),
    ] {
        assert_eq!(status(&server, &request), expected, "{request:.60}");
    }
    assert_fields(&server.varz(), json!({"total_connections": 0}));

    let mut stream = socket(server.websocket_address());
    request("/", "").bytes().for_each(|byte| stream.write_all(&[byte]).unwrap());
    WebSocket::ask(stream, "").unwrap().client().sync();
}

#[test]
fn an_origin_is_matched_by_scheme_host_and_port() {
    let listed = "allowed_origins: ['https://app.example.com', 'http://example.com:8080/path']";
    let origins = [
        "http://example.com:8080",
        "http://EXAMPLE.com:8080",
        "https://app.example.com:443",
        "https://example.com:8080",
        "http://example.com",
        "http://app.example.com",
        "https://app.example.com.evil.test",
        "null",
    ];
    for (settings, allowed) in
        [("", 8), (listed, 3), ("same_origin: true", 2), (&format!("same_origin: on, {listed}"), 2)]
    {
        on_both(&plain(settings), |server, _| {
            for (at, origin) in origins.iter().enumerate() {
                let status = server.websocket("/", &format!("Origin: {origin}\r\n")).status;
                assert_eq!(status, if at < allowed { 101 } else { 403 }, "{origin}, {settings}");
            }
            assert_eq!(server.websocket("/", "").status, 101);
        });
    }
}

#[test]
fn a_handshake_that_takes_too_long_is_dropped() {
    for config in [plain("handshake_timeout: '50ms'"), secure("", "").replace(": 100", ": 1")] {
        on_both(&config, |server, _| {
            let mut answer = Vec::new();
            socket(server.websocket_address()).read_to_end(&mut answer).unwrap();
            assert_eq!(answer, b"");
        });
    }
}

#[test]
fn info_describes_the_port_that_was_dialled() {
    on_both(&secure("", ""), |server, _| {
        let (url, port) = (server.websocket_url(), server.websocket_address().port());
        assert_eq!(url, format!("wss://127.0.0.1:{port}"));
        let forwarded = "X-Forwarded-For: 192.0.2.7\r\n";
        let mut client = over_tls(&Dialler::trusting(&CA), server, forwarded).unwrap().client();
        let expected = json!({
            "host": "127.0.0.1", "port": port, "tls_required": true, "client_ip": "127.0.0.1",
            "auth_required": null,
        });
        assert_fields(&client.info, expected);
        assert_eq!(server.dial().info["tls_required"], json!(null));
        let page = server.monitor(&format!("/connz?cid={}", client.info["client_id"]));
        assert_fields(&page["connections"][0], json!({"type": "websocket", "tls_version": "1.3"}));

        client.send("NONSENSE\r\n");
        assert_contains(&server.expect_log(" - wid:"), "192.0.2.7/127.0.0.1:");
    });
}

#[test]
fn max_connections_counts_both_ports() {
    on_both(&(plain("") + "max_connections: 2"), |server, _| {
        let _seated = (server.client(), server.websocket("/", "").client());
        let mut socket = greeted(server, "");
        socket.expect("-ERR 'maximum connections exceeded'\r\n").expect_close(1008);
        server.dial().expect_error("maximum connections exceeded").expect_close();
    });
}
