//! The PROXY protocol.

use std::io::Write;

use serde_json::{Value, json};

use crate::support::pki::Certificate;
use crate::support::tls::{Dialler, read_info, socket};
use crate::support::{Connection, Kind, Launch, Server, on_each, on_every_server};

/// The addresses in these headers are only ever written down.
const TEXT: &str = "PROXY TCP4 192.0.2.7 192.0.2.1 4711 4222\r\n";

fn binary(command: u8, family: u8, body: &[u8]) -> Vec<u8> {
    let length = (body.len() as u16).to_be_bytes();
    [b"\r\n\r\n\0\r\nQUIT\n", &[command, family][..], &length, body].concat()
}

/// Where the server takes the client to be.
#[track_caller]
fn address(server: &Server, client: &Connection) -> (String, Value) {
    let page = server.monitor(&format!("/connz?cid={}", client.info["client_id"]));
    let listed = &page["connections"][0];
    (listed["ip"].as_str().unwrap().into(), listed["port"].clone())
}

#[test]
fn a_header_of_either_version_gives_the_clients_address() {
    let ports = [0x12, 0x67, 0x10, 0x7e];
    let four = [&[192, 0, 2, 7, 192, 0, 2, 1][..], &ports].concat();
    let host = "2001:db8::7".parse::<std::net::Ipv6Addr>().unwrap().octets();
    let extension = [&[0x04, 0x20, 0][..], &[0; 0x2000]].concat();
    let cases = [
        (TEXT.into(), "192.0.2.7"),
        (b"PROXY TCP6 2001:db8::7 2001:db8::1 4711 4222\r\n".to_vec(), "2001:db8::7"),
        (binary(0x21, 0x11, &four), "192.0.2.7"),
        (binary(0x21, 0x11, &[&four[..], &extension].concat()), "192.0.2.7"),
        (binary(0x21, 0x21, &[&host[..], &host, &ports].concat()), "2001:db8::7"),
        (b"PROXY UNKNOWN a b\r\n".to_vec(), "127.0.0.1"),
        (binary(0x20, 0x11, &four), "127.0.0.1"),
        (Vec::new(), "127.0.0.1"),
    ];
    on_every_server("proxy_protocol: true", |server| {
        for (header, expected) in &cases {
            // As a balancer does, before it has heard from the server.
            let mut stream = socket(server.address);
            let (first, second) = header.split_at(header.len().min(3));
            stream.write_all(first).unwrap();
            stream.write_all(second).unwrap();
            let info = read_info(&mut stream).unwrap();
            let client = Connection::through(Box::new(stream), info).connect(json!({}));
            let (ip, port) = address(server, &client);
            assert_eq!((&*ip, port == 4711), (*expected, *expected != "127.0.0.1"));
        }

        let mut client = server.dial();
        assert_eq!(client.info["client_ip"], Value::Null);
        client.send(format!("{TEXT}CONNECT {{\"verbose\":false,\"protocol\":1}}\r\nPING\r\n"));
        assert_eq!(client.expect("PONG\r\n").expect_info()["client_ip"], "192.0.2.7");
    });
}

#[test]
fn a_bad_header_ends_the_connection() {
    on_each([Kind::Midge(2)], "proxy_protocol: true", |server| {
        for (header, cause) in [
            (b"PROXY TCP4 2001:db8::7 192.0.2.1 1 2\r\n".to_vec(), "an address is invalid"),
            (b"PROXY UDP4 192.0.2.7 192.0.2.1 1 2\r\n".to_vec(), "not that of a TCP connection"),
            (format!("PROXY {}", "x".repeat(101)).into(), "the line is too long"),
            (binary(0x21, 0x11, &[0; 11]), "the addresses are cut short"),
            (binary(0x21, 0x12, &[0; 12]), "only TCP over IPv4 and IPv6"),
            (binary(0x31, 0x11, &[0; 12]), "the version or the command is unknown"),
        ] {
            let mut client = server.dial();
            client.send(header);
            client.expect_close();
            server.expect_log(cause);
        }
        for unfinished in ["", "PROXY TCP4", TEXT] {
            let mut client = server.dial();
            client.send(unfinished).finish_sending();
            client.expect_close();
        }
        server.expect_serving();
    });
    on_each([Kind::Midge(1)], "", |server| {
        server.dial().send(TEXT).expect_error("Unknown Protocol Operation");
    });
}

#[test]
fn the_header_comes_before_tls() {
    let authority = Certificate::authority("CA");
    let own = authority.server("localhost");
    for kind in [Kind::NatsServer, Kind::Midge(2)] {
        for (outside, inside) in [("", ""), ("allow_non_tls: true", ""), ("", "first: true")] {
            let tls = format!("tls {{cert_file: c.pem, key_file: c.key, timeout: 100\n{inside}}}");
            let launch =
                Launch::of(kind).file("c.pem", own.pem()).file("c.key", own.key.serialize_pem());
            let server = launch
                .config(&format!("proxy_protocol: true\n{outside}\n{tls}"))
                .monitored()
                .start();

            let mut plain = socket(server.address);
            plain.write_all(TEXT.as_bytes()).unwrap();
            let greeting = inside.is_empty().then(|| read_info(&mut plain).unwrap());
            let mut secured = Dialler::trusting(&authority).secure(plain).unwrap();
            let info = greeting.unwrap_or_else(|| read_info(&mut secured).unwrap());
            let client = Connection::through(Box::new(secured), info).connect(json!({}));
            assert_eq!(address(&server, &client), ("192.0.2.7".into(), json!(4711)));
        }
    }
}
