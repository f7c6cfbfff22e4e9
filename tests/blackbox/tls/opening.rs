//! What comes before the handshake, and handshakes that do not finish.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;

use serde_json::json;

use super::*;
use crate::support::tls::{read_info, socket};
use crate::support::{assert_fields, eventually};

/// All that the server says before it hangs up.
#[track_caller]
fn last_words(mut socket: TcpStream) -> String {
    let mut words = Vec::new();
    if let Err(error) = socket.read_to_end(&mut words) {
        assert_eq!(error.kind(), ErrorKind::ConnectionReset);
    }
    String::from_utf8_lossy(&words).into()
}

fn greeted(server: &Server) -> TcpStream {
    let mut socket = socket(server.address);
    read_info(&mut socket).unwrap();
    socket
}

/// A connection that has sent this share of its hello.
fn stalled(server: &Server, percent: usize) -> TcpStream {
    let (mut socket, mut hello) = (greeted(server), Vec::new());
    dialler().session().write_tls(&mut hello).unwrap();
    socket.write_all(&hello[..hello.len() * percent / 100]).unwrap();
    socket
}

#[test]
fn info_and_varz_say_what_is_required() {
    let yes = |on: bool| on.then_some(true);
    for (config, required, verify) in [
        (block(""), true, false),
        (block(VERIFY), true, true),
        (block(VERIFY) + "allow_non_tls: true", false, true),
    ] {
        on_both(&config, |server| {
            let expected = json!({"tls_required": yes(required), "tls_verify": yes(verify)});
            let info = server.dial().info;
            assert_fields(&info, expected.clone());
            assert_fields(&info, json!({"tls_available": yes(!required)}));
            assert_fields(&server.varz(), expected);
        });
    }
}

#[test]
fn an_empty_block_offers_the_tls_that_a_proxy_in_front_provides() {
    let config = "tls {}, allow_non_tls: true";
    on_both(config, |server| {
        assert_fields(&server.dial().info, json!({"tls_available": true, "tls_required": null}));
        assert!(!dialler().gets_in(server));
        server.expect_serving();
        assert!(!server.log().contains("every handshake"));
    });
    for kind in BOTH {
        launch(kind, config).args(["-t"]).run().expect_success();
        launch(kind, config).args(["--tlsverify"]).run().expect_failure(&["cert"]);
    }
}

#[test]
fn a_block_without_a_certificate_lets_nobody_in() {
    let config = format!("tls {{ {VERIFY} }}");
    on_both(&config, |server| {
        assert!(!dialler().showing(&CA.client("ann")).gets_in(server));
        let mut plain = greeted(server);
        plain.write_all(b"CONNECT {}\r\nPING\r\n").unwrap();
        assert!(!last_words(plain).contains("PONG"));
    });
    launch(MIDGE, &config).start().expect_log("every handshake will fail");
}

#[test]
fn plain_text_on_a_tls_port_does_nothing() {
    on_both(&(block("") + "debug: true"), |server| {
        let mut reader = dialler().client(server);
        reader.send("SUB a 1\r\n").sync();
        let mut plain = greeted(server);
        plain.write_all(b"CONNECT {}\r\nPUB a 2\r\nhi\r\nPING\r\n").unwrap();
        let words = last_words(plain);
        assert!(!words.contains("PONG") && !words.contains("+OK"), "{words}");
        server.expect_log("first record does not look like a TLS handshake");
        reader.sync();
        server.expect_count("connections", 1);
    });
}

#[test]
fn allow_non_tls_serves_both_kinds() {
    on_both(&(block("") + "allow_non_tls: true"), |server| {
        let (mut plain, mut secure) = (server.client(), dialler().client(server));
        plain.send("SUB a 1\r\n").sync();
        secure.send("SUB b 1\r\nPUB a 2\r\nhi\r\n").sync();
        plain.expect("MSG a 1 2\r\nhi\r\n").publish("b", "ho");
        secure.expect("MSG b 1 2\r\nho\r\n");
    });
}

#[test]
fn handshake_first_says_nothing_in_the_clear() {
    for rest in ["", "allow_non_tls: true"] {
        on_both(&(block("handshake_first: true") + rest), |server| {
            for dialler in in_each_version() {
                assert_eq!(dialler.first().client(server).info["tls_required"], true);
            }
            let mut plain = socket(server.address);
            plain.write_all(b"CONNECT {}\r\nPING\r\n").unwrap();
            let words = last_words(plain);
            assert!(!words.contains("INFO") && !words.contains("PONG"), "{words}");
        });
    }
    on_both(&block("handshake_first: true, timeout: 0.2"), |server| {
        assert!(!last_words(socket(server.address)).contains("INFO"));
    });
}

#[test]
fn a_fallback_greets_the_client_that_waits() {
    on_both(&block("handshake_first: '50s'"), |server| assert!(dialler().first().gets_in(server)));
    for delay in ["auto", "'100ms'"] {
        let config = block(&format!("handshake_first: {delay}"));
        on_both(&config, |server| assert!(dialler().gets_in(server)));
        on_both(&(config + "allow_non_tls: true"), |server| {
            assert_fields(&server.client().info, json!({"tls_required": null}));
        });
    }
}

#[test]
fn an_unfinished_handshake_times_out() {
    for timeout in ["0.2", "'200ms'"] {
        on_both(&(block(&format!("timeout: {timeout}")) + "debug: true"), |server| {
            [0, 50, 100]
                .map(|percent| stalled(server, percent))
                .into_iter()
                .for_each(|it| _ = last_words(it));
            server.expect_log("TLS handshake");
            server.expect_count("connections", 0);
            assert_eq!(server.varz()["tls_timeout"], 0.2);
        });
    }
}

#[test]
fn stalled_handshakes_hold_up_nobody_and_leave_nothing() {
    on_both(&block(""), |server| {
        let mut early = dialler().client(server);
        let crowd: Vec<_> = (0..60).map(|index| stalled(server, index % 3 * 50)).collect();
        early.sync();
        assert!(dialler().gets_in(server));
        drop(crowd);
        server.expect_count("connections", 1);
    });
}

#[test]
fn connection_rate_limit_turns_a_burst_away() {
    on_both(&block("connection_rate_limit: 1"), |server| {
        eventually("a refusal", || !dialler().gets_in(server));
        eventually("the next second", || {
            std::thread::sleep(std::time::Duration::from_millis(100));
            dialler().gets_in(server)
        });
    });
}
