//! Lame duck mode.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::{Value, json};

use super::{BOTH, ask, give_lead, leaders, reload, replicated_pair, signal};
use crate::support::cluster::Cluster;
use crate::support::links::{Port, arrived, on_every_pair, settle};
use crate::support::{Connection, Kind, Launch, PATIENCE, Server, eventually, get};

/// Longer than any test.
const UNHURRIED: &str = "lame_duck_grace_period: '1000s', lame_duck_duration: '2000s'";

/// A client that takes INFO at any time.
fn attentive(server: &Server) -> Connection {
    let mut client = server.client_with(json!({"protocol": 1}));
    client.expect_info();
    client
}

#[track_caller]
fn expect_warning(client: &mut Connection) -> Value {
    std::iter::repeat_with(|| client.expect_info()).find(|info| info["ldm"] == true).unwrap()
}

#[test]
fn clients_are_told_and_then_closed_and_the_server_ends() {
    for kind in BOTH {
        let config = "lame_duck_grace_period: '1ms', lame_duck_duration: '30s'";
        let mut server = Launch::of(kind).config(config).start();
        let (mut told, mut untold) = (attentive(&server), server.client());
        signal(kind, "ldm", &server);
        assert_eq!(told.expect_info()["ldm"], true);
        told.expect_close();
        untold.expect_close();
        server.process.wait().expect_success();
        server.expect_log("Entering lame duck mode, stop accepting new clients");
        server.expect_log("Closing existing clients");
    }
}

#[test]
fn with_no_client_it_ends_at_once() {
    for kind in BOTH {
        let mut server = Launch::of(kind).config(UNHURRIED).start();
        server.process.signal(libc::SIGUSR2);
        server.process.wait().expect_success();
    }
}

#[test]
fn in_the_grace_period_only_new_clients_are_turned_away_and_only_an_interrupt_ends_it() {
    for kind in BOTH {
        let port = Port::reserve();
        let config = format!(
            "listen: {port}, {UNHURRIED}, no_auth_user: a, system_account: S
            cluster {{ name: C, listen: 127.0.0.1:-1 }}, authorization {{ timeout: 100 }}
            accounts {{ A {{ users: [{{user: a}}] }}, S {{ users: [{{user: s, password: s}}] }} }}"
        );
        let mut server = Launch::of(kind).without_address().config(&config).monitored().start();
        let mut client = attentive(&server);
        let mut watcher = server.client_with(json!({"user": "s", "pass": "s"}));
        watcher.send("SUB $SYS.SERVER.*.LAMEDUCK 1\r\n").sync();

        server.process.signal(libc::SIGUSR2);
        expect_warning(&mut client);
        assert!(TcpStream::connect(port.address).is_err());
        assert_eq!(get(server.monitor_address(), "/healthz").status, 500);
        let (event, id) = (watcher.message(), &client.info["server_id"]);
        assert_eq!(event.subject, format!("$SYS.SERVER.{}.LAMEDUCK", id.as_str().unwrap()));
        assert_eq!(&serde_json::from_slice::<Value>(&event.payload).unwrap()["id"], id);

        server.process.signal(libc::SIGTERM);
        server.expect_log("Trapped \"terminated\" signal");
        // Signals are obeyed one at a time, so this one shows that the last was survived.
        server.process.signal(libc::SIGUSR1);
        server.expect_log("File log re-open ignored, not a file logger");
        client.send("SUB a 1\r\nPUB a 1\r\nx\r\n").expect("MSG a 1 1\r\nx\r\n");
        server.process.signal(libc::SIGINT);
        server.process.wait().expect_success();
    }
}

#[test]
fn it_leaves_everyones_connect_urls_and_its_routes_still_carry() {
    on_every_pair(|stays, goes| {
        let port = Port::reserve();
        let config = format!("cluster {{ name: C, listen: {port} }}");
        let peer = Launch::of(stays).config(&config).monitored().start();
        let config = format!(
            "cluster {{ name: C, listen: 127.0.0.1:-1, routes: ['nats://{port}'] }}\n{UNHURRIED}"
        );
        let mut duck = Launch::of(goes).config(&config).monitored().start();
        for server in [&peer, &duck] {
            server.expect_routes(4);
            eventually("both URLs", || server.dial().info["connect_urls"][1].is_string());
        }
        let (mut told, mut reader, mut writer) = (attentive(&duck), duck.client(), peer.client());

        duck.process.signal(libc::SIGUSR2);
        let only_the_peer = json!([peer.address.to_string()]);
        assert_eq!(expect_warning(&mut told)["connect_urls"], only_the_peer);
        eventually("its URL to go", || peer.dial().info["connect_urls"] == only_the_peer);
        if goes != Kind::NatsServer {
            reload(&mut duck, &config);
            duck.expect_log("Reloaded server configuration");
            told.sync();
        }
        reader.send("SUB a 1\r\n");
        settle(&mut writer, &mut reader);
        assert_eq!(arrived(writer.publish("a", "x"), &mut reader).len(), 1);
        assert_eq!(peer.dial().info["connect_urls"], only_the_peer);
    });
}

#[test]
fn leaders_make_way_and_its_replicas_still_count() {
    let mut cluster = Cluster::start(3, UNHURRIED);
    replicated_pair(&cluster[0]);
    give_lead(&cluster[0], "s1");
    let mut told = attentive(&cluster[1]);
    cluster[1].process.signal(libc::SIGUSR2);
    expect_warning(&mut told);
    eventually("other leaders", || !leaders(&cluster[0]).contains(&"s1".into()));

    // Only the lame duck can make a quorum with the one that is left.
    let first = ask(&cluster[0], "s", Value::Null)["seq"].as_u64();
    let leader = Cluster::place(&leaders(&cluster[0])[0]);
    cluster.kill(2 - leader);
    assert!(ask(&cluster[leader], "s", Value::Null)["seq"].as_u64() > first);
}

#[test]
fn jetstream_on_one_server_serves_to_the_end() {
    let config = format!("jetstream {{ store_dir: store }}\n{UNHURRIED}");
    let mut server = Launch::of(Kind::Midge(2)).config(&config).start();
    ask(&server, "$JS.API.STREAM.CREATE.S", json!({"name": "S"}));
    let mut client = attentive(&server);
    server.process.signal(libc::SIGUSR2);
    expect_warning(&mut client);
    let ack = client.send("SUB ack 1\r\nPUB S ack 0\r\n\r\n").message();
    assert_eq!(serde_json::from_slice::<Value>(&ack.payload).unwrap()["seq"], 1);

    let server = server.end(libc::SIGINT, Kind::Midge(1)).config(&config).start();
    assert_eq!(ask(&server, "$JS.API.STREAM.INFO.S", Value::Null)["state"]["messages"], 1);
}

/// Sends `bytes`, and reads until `wanted` has come.
#[track_caller]
fn exchange(stream: &mut TcpStream, bytes: &[u8], wanted: &[u8]) {
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(bytes).unwrap();
    let (mut heard, mut byte) = (Vec::new(), [0]);
    while !heard.ends_with(wanted) {
        stream.read_exact(&mut byte).unwrap();
        heard.extend(byte);
    }
}

#[test]
fn websocket_and_mqtt_clients_fare_the_same() {
    const UPGRADE: &[u8] =
        b"GET / HTTP/1.1\r\nHost: a\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n\
        Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\nSec-WebSocket-Version: 13\r\n\r\n";
    // One binary frame, under a mask of zeroes.
    const GREETING: &[u8] = b"\x82\x9e\0\0\0\0CONNECT {\"protocol\":1}\r\nPING\r\n";
    const CONNECT: &[u8] = b"\x10\x0d\0\x04MQTT\x04\x02\0\0\0\x01a";

    for periods in [UNHURRIED, "lame_duck_grace_period: '1ms'"] {
        let ports = [(); 2].map(|()| Port::reserve());
        let config = format!(
            "server_name: a, jetstream {{ store_dir: store }}, {periods}
            websocket {{ listen: {}, no_tls: true, handshake_timeout: 100 }}
            mqtt {{ listen: {}, js_api_timeout: '100s', authorization {{ timeout: 100 }} }}",
            ports[0], ports[1]
        );
        let mut server = Launch::of(Kind::Midge(2)).config(&config).start();
        let [mut browser, mut device] =
            ports.each_ref().map(|it| TcpStream::connect(it.address).unwrap());
        exchange(&mut browser, UPGRADE, b"INFO ");
        exchange(&mut browser, GREETING, b"PONG");
        exchange(&mut device, CONNECT, b"\x20\x02\0\0");

        server.process.signal(libc::SIGUSR2);
        exchange(&mut browser, b"", br#""ldm":true"#);
        if periods == UNHURRIED {
            assert!(ports.iter().all(|port| TcpStream::connect(port.address).is_err()));
            exchange(&mut device, b"\xc0\0", b"\xd0\0");
        } else {
            for mut stream in [browser, device] {
                stream.read_to_end(&mut Vec::new()).unwrap();
            }
            server.process.wait().expect_success();
            server.expect_log("Closing existing clients");
        }
    }
}
