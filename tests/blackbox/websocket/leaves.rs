//! Leaves that reach their hub by its WebSocket port.

use std::io::{self, BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::{fs, thread};

use serde_json::json;

use super::{MIDGE, binary, launch, plain, reload, secure};
use crate::support::links::{Port, on_every_pair, on_our_pairs, settle};
use crate::support::websocket::{FINAL, OFFER, frame};
use crate::support::{
    Connection, KIB, Kind, Server, assert_contains, eventually, number_in, numbered, pattern,
};

const LEAF_PORT: &str = "leafnodes { listen: '127.0.0.1:-1', authorization { timeout: 60 } }\n";

fn leaf(kind: Kind, url: &str, settings: &str) -> Server {
    let remote = format!("url: '{url}', first_info_timeout: '60s'\n{settings}\n");
    launch(
        kind,
        &format!("leafnodes {{ reconnect: 1, dial_timeout: '60s', remotes: [{{ {remote} }}] }}"),
    )
    .start()
}

/// In lockstep, as nats-server gives up on a backlog that it has compressed as one message.
#[track_caller]
fn expect_traffic(mut first: Connection, mut second: Connection) {
    for _ in 0..2 {
        second.send("SUB data 1\r\n");
        settle(&mut first, &mut second);
        for payload in [0, 100, 5 * KIB, 700 * KIB].map(pattern) {
            first.publish("data", &payload);
            assert!(second.message().payload == payload);
        }
        second.send("UNSUB 1\r\n").sync();
        (first, second) = (second, first);
    }
}

#[test]
fn messages_cross_on_any_terms() {
    on_every_pair(|hub, spoke| {
        for (block, remote) in [
            (plain(""), "ws_compression: true"),
            (plain("compression: true"), "ws_compression: true, ws_no_masking: true"),
            (
                secure("", "compression: true"),
                "ws_compression: true, tls { ca_file: ca.pem, timeout: 100 }",
            ),
        ] {
            let hub = launch(hub, &(block + LEAF_PORT)).start();
            let leaf = leaf(spoke, &(hub.websocket_url() + "/behind/a/proxy"), remote);
            expect_traffic(hub.client(), leaf.client());
            hub.expect_log(" - lid_ws:");
            assert_eq!(hub.expect_leaves(1)["leafnodes"], 1);
        }
    });
}

#[test]
fn a_backlog_is_compressed_in_messages_that_the_hub_will_take() {
    for kind in [Kind::NatsServer, MIDGE] {
        let config = plain("compression: true") + LEAF_PORT + "max_payload: 8KB";
        let hub = launch(kind, &config).start();
        let leaf = leaf(MIDGE, &hub.websocket_url(), "ws_compression: true");
        let (mut reader, mut writer) = (hub.client(), leaf.client());
        reader.send("SUB data 1\r\n");
        settle(&mut writer, &mut reader);
        let publish =
            |number| [&b"PUB data 4096\r\n"[..], &numbered(number, 4096), b"\r\n"].concat();
        writer.send((0..1000).flat_map(publish).collect::<Vec<_>>());
        (0..1000).for_each(|number| assert_eq!(number_in(&reader.message()), number));
    }
}

#[test]
fn a_leaf_logs_in_as_leafnode_ws() {
    let users = "accounts { A { users: [
        { user: web, password: p, allowed_connection_types: [LEAFNODE_WS] }
        { user: tcp, password: p, allowed_connection_types: [LEAFNODE, WEBSOCKET] }
    ] }, B { users: [{ user: guest, password: p }] } }";
    on_our_pairs(|hub, spoke| {
        let hub = launch(hub, &(plain("no_auth_user: guest") + LEAF_PORT + users)).start();
        let at = hub.websocket_address();
        leaf(spoke, &format!("ws://tcp:p@{at}"), "").expect_log("Authorization Violation");
        for (login, account) in [("web:p@", "A"), ("", "B")] {
            let _leaf = leaf(spoke, &format!("ws://{login}{at}"), "");
            let is_bound = |it: &serde_json::Value| it["account"] == account;
            hub.expect_page("/leafz", |page| {
                page["leafs"].as_array().is_some_and(|leaves| leaves.iter().any(is_bound))
            });
        }
    });
}

#[test]
fn a_leaf_takes_no_clients_seat_and_is_closed_with_a_code() {
    let config = plain("compression: true") + LEAF_PORT + "max_connections: 1";
    let hub = launch(MIDGE, &config).start();
    let _seated = hub.client();
    let greeted = || {
        let mut socket = hub.websocket("/leafnode", OFFER);
        assert_eq!(socket.info()["info_on_connect"], true);
        socket
    };
    greeted().send(frame(FINAL | 3, "")).expect_close(1002);
    greeted().send(binary("LS+ early\r\n")).expect_close(1008);

    // What inflates past one turn's share is all handled.
    let mut link = greeted();
    let connect = json!({"name": "edge", "server_id": "edge", "headers": true});
    let message = [&b"LMSG a 500000\r\n"[..], &[0; 500_000], b"\r\n"].concat();
    link.write_all(format!("CONNECT {connect}\r\n").as_bytes()).unwrap();
    link.write_all(&message.repeat(6)).unwrap();
    hub.expect_page("/leafz", |page| page["leafs"][0]["in_msgs"] == 6);
    assert_eq!(hub.varz()["connections"], 1);
}

#[test]
fn a_leaf_learns_of_its_hubs_neighbours() {
    on_our_pairs(|hub, spoke| {
        let routes = [(); 2].map(|()| Port::reserve());
        let [first, second] = [0, 1].map(|at| {
            let (own, other) = (&routes[at], &routes[1 - at]);
            let cluster =
                format!("cluster {{ name: c, listen: {own}, routes: ['nats://{other}'] }}");
            launch(hub, &(plain("") + LEAF_PORT + &cluster)).start()
        });
        let known = json!([second.websocket_address().to_string()]);
        eventually("the first hub to know of the second", || {
            first.websocket("/leafnode", "").info()["ws_connect_urls"] == known
        });
        let leaf = leaf(spoke, &first.websocket_url(), "");
        expect_traffic(first.client(), leaf.client());
        drop(first);
        second.expect_leaves(1);
    });
}

#[test]
fn a_reload_that_changes_the_terms_makes_the_link_again() {
    let hub = launch(MIDGE, &(plain("compression: true") + LEAF_PORT)).start();
    let mut leaf = leaf(MIDGE, &hub.websocket_url(), "ws_compression: false");
    let first = hub.expect_leaves(1)["leafs"][0]["id"].clone();
    let config = fs::read_to_string(leaf.path("server.conf")).unwrap();
    let log = reload(&mut leaf, &config.replace("false", "true, compression: s2_best"));
    assert_contains(&log, "use no S2");
    hub.expect_page("/leafz", |page| page["leafnodes"] == 1 && page["leafs"][0]["id"] != first);
    expect_traffic(hub.client(), leaf.client());
}

/// Takes one CONNECT, and returns its head. It will lead to `allowed` and nowhere else.
fn tunnel(proxy: &TcpListener, answer: &str, allowed: Option<SocketAddr>) -> String {
    let mut near = BufReader::new(proxy.accept().unwrap().0);
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        assert_ne!(near.read_line(&mut head).unwrap(), 0, "{head}");
    }
    near.get_mut().write_all(answer.as_bytes()).unwrap();
    if let Some(allowed) = allowed {
        let (near, far) = (near.into_inner(), TcpStream::connect(allowed).unwrap());
        for (mut from, mut to) in
            [(near.try_clone().unwrap(), far.try_clone().unwrap()), (far, near)]
        {
            thread::spawn(move || io::copy(&mut from, &mut to));
        }
    }
    head
}

#[test]
fn a_leaf_goes_through_an_http_proxy() {
    on_our_pairs(|hub, spoke| {
        let hub = launch(hub, &(secure("", "") + LEAF_PORT)).start();
        let (proxy, at) = (TcpListener::bind("127.0.0.1:0").unwrap(), hub.websocket_address());
        let settings = format!(
            "tls {{ ca_file: ca.pem, timeout: 100 }}
             proxy {{ url: 'http://{}', username: ann, password: s3cret, timeout: '60s' }}",
            proxy.local_addr().unwrap()
        );
        let leaf = leaf(spoke, &hub.websocket_url(), &settings);
        tunnel(&proxy, "HTTP/1.1 407 Who\r\nContent-Length: 0\r\n\r\n", None);
        let head = tunnel(&proxy, "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n", Some(at));
        assert!(head.starts_with(&format!("CONNECT {at} HTTP/1.1\r\n")), "{head}");
        assert_contains(&head, "Proxy-Authorization: Basic YW5uOnMzY3JldA==\r\n");
        expect_traffic(hub.client(), leaf.client());
        assert!(!leaf.log().contains("s3cret"));
    });
}

#[test]
fn a_leaf_says_why_an_upgrade_failed() {
    let hub = TcpListener::bind("127.0.0.1:0").unwrap();
    let leaf = leaf(MIDGE, &format!("ws://{}/a b/", hub.local_addr().unwrap()), "");
    for (answer, words) in [
        ("HTTP/1.1 404 Not Found\r\n\r\n", "it answered with status 404"),
        (
            "HTTP/1.1 101 Fine\r\nUpgrade: websocket\r\nConnection: upgrade\r\n\r\n",
            "not an upgrade",
        ),
        ("INFO {}\r\n", "its answer is not HTTP"),
    ] {
        assert!(tunnel(&hub, answer, None).starts_with("GET /a%20b/leafnode HTTP/1.1\r\n"));
        assert_contains(&leaf.expect_log(words), "Error soliciting websocket connection");
    }
}
