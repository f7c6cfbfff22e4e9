//! HTTPS on the monitoring port.

use std::fs;
use std::io::{Read, Write};
use std::net::SocketAddr;

use serde_json::{Value, json};

use super::*;
use crate::support::tls::socket;
use crate::support::{KIB, assert_contains, assert_fields, get, poll};

pub fn address(server: &Server) -> SocketAddr {
    server.expect_log("Starting https monitor on ").rsplit(' ').next().unwrap().parse().unwrap()
}

#[track_caller]
fn fetch(dialler: &Dialler, address: SocketAddr, path: &str) -> Value {
    let mut stream = dialler.secure(socket(address)).unwrap();
    stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).unwrap();
    let mut reply = String::new();
    stream.read_to_string(&mut reply).expect("a clean close");
    serde_json::from_str(reply.split_once("\r\n\r\n").unwrap().1).unwrap()
}

#[test]
fn https_asks_for_no_client_certificate() {
    let pinned = block(&format!("{VERIFY}, pinned_certs: [{:?}]", CA.pin()));
    for (setting, args) in
        [("https_port: -1", &[][..]), ("https: '127.0.0.1:-1'", &[]), ("", &["-ms", "-1"])]
    {
        for kind in BOTH {
            let server = launch(kind, &format!("{pinned}{setting}")).args(args.to_vec()).start();
            for dialler in in_each_version() {
                assert_eq!(fetch(&dialler, address(&server), "/healthz"), json!({"status": "ok"}));
            }
            assert_eq!(get(address(&server), "/healthz").status, 400);
        }
    }
}

#[test]
fn varz_and_the_ports_file_show_tls() {
    let tag = "t".repeat(200 * KIB);
    let config =
        block("timeout: 30") + &format!("https_port: -1, ports_file_dir: '.', server_tags: {tag}");
    for kind in BOTH {
        let server = launch(kind, &config).start();
        let varz = fetch(&dialler(), address(&server), "/varz");
        let expected = json!({
            "http_port": 0, "tls_required": true, "tls_timeout": 30, "auth_timeout": 31,
            "tls_cert_not_after": "4096-01-01T00:00:00Z", "auth_required": null,
            "system_account": "$SYS", "tags": [tag],
        });
        assert_fields(&varz, expected);
        if kind == MIDGE {
            assert_eq!(varz["https_port"], address(&server).port());
        }

        let ports: Value = poll("the ports file", || {
            let mut paths = fs::read_dir(server.path("")).unwrap().map(|it| it.unwrap().path());
            let path = paths.find(|path| path.extension().is_some_and(|it| it == "ports"))?;
            serde_json::from_slice(&fs::read(path).unwrap()).ok()
        });
        let (nats, monitoring) = (server.address, address(&server));
        let urls = json!({"nats": [format!("tls://{nats}")], "monitoring": [format!("https://{monitoring}")]});
        assert_fields(&ports, urls);
    }
}

#[test]
fn https_needs_a_certificate_and_excludes_http() {
    for kind in BOTH {
        launch(kind, "https_port: -1").run().expect_failure(&["TLS cert and key required"]);
        let both = launch(kind, &(block("") + "https_port: -1")).monitored();
        both.run().expect_failure(&["can't specify both HTTP"]);
    }
}

#[test]
fn stalled_handshakes_do_not_delay_a_probe() {
    let server = launch(MIDGE, &(block("") + "https_port: -1")).start();
    let (address, mut hello) = (address(&server), Vec::new());
    dialler().session().write_tls(&mut hello).unwrap();
    // More than the port holds at once.
    let crowd = (0..300).map(|index| {
        let mut socket = socket(address);
        socket.write_all(&hello[..hello.len() * (index % 3) / 2]).unwrap();
        socket
    });
    let _crowd: Vec<_> = crowd.collect();
    assert_eq!(fetch(&dialler(), address, "/healthz")["status"], "ok");
}

#[test]
fn one_connection_serves_requests_until_one_is_too_large() {
    let server = launch(MIDGE, &(block("") + "https_port: -1")).start();
    let mut stream = dialler().secure(socket(address(&server))).unwrap();
    let request = |padding| format!("GET /healthz HTTP/1.1\r\nA: {}\r\n\r\n", "a".repeat(padding));
    stream.write_all([0, 20 * KIB, 0, 33 * KIB].map(request).concat().as_bytes()).unwrap();
    let mut replies = String::new();
    stream.read_to_string(&mut replies).unwrap();
    assert_eq!(replies.matches("200 OK").count(), 3);
    assert_contains(&replies, " 431 ");
}
