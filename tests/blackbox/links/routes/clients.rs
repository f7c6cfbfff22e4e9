//! What clients are told of the cluster, and the flags that make one.

use super::*;

/// A client that takes INFO at any time.
fn attentive(node: &Server) -> Connection {
    let mut client = node.client_with(json!({"protocol": 1}));
    client.expect_info();
    client
}

/// Reads INFOs until one lists `own` and then the `others`.
#[track_caller]
fn expect_urls(client: &mut Connection, own: &Server, others: &[&str]) {
    let own = own.address.to_string();
    let urls = json!([&[&*own], others].concat());
    loop {
        let info = client.expect_info();
        assert_eq!(info["cluster"], "C");
        if info["connect_urls"] == urls {
            return;
        }
    }
}

#[test]
fn clients_hear_of_servers_that_come_and_go() {
    on_every_pair(|acceptor, dialler| {
        let first = plan("").start(acceptor);
        let (mut client, mut old) = (attentive(&first), first.client());
        assert_eq!(client.info["cluster"], "C");
        assert_eq!(client.info["connect_urls"], Value::Null);

        let second = plan("").beside("client_advertise: 'b.example:1'").to(&first.port);
        let second = second.start(dialler);
        expect_urls(&mut client, &first, &["b.example:1"]);
        let theirs = json!(["b.example:1", first.address.to_string()]);
        eventually("both URLs", || second.dial().info["connect_urls"] == theirs);
        drop(second);
        expect_urls(&mut client, &first, &[]);
        old.sync();
    });
}

#[test]
fn no_advertise_keeps_a_server_from_clients_and_others_from_its_own() {
    on_every_pair(|acceptor, dialler| {
        for shy in [0, 1] {
            let plans = [0, 1].map(|it| plan(&format!("no_advertise: {}", it == shy)));
            let nodes = pair([acceptor, dialler], plans, 4);
            expect_mesh(&nodes);
            assert!(nodes.iter().all(|node| node.dial().info["connect_urls"].is_null()));
        }
    });
}

#[test]
fn a_peer_in_lame_duck_mode_is_withdrawn_but_still_served() {
    for kind in [STOCK, MIDGE] {
        let duck = plan("").beside("lame_duck_grace_period: '100s', lame_duck_duration: '200s'");
        let [node, mut duck] = pair([kind, STOCK], [plan(""), duck], 4);
        let (staying, url) = (duck.client(), json!(duck.address.to_string()));
        eventually("its URL", || node.dial().info["connect_urls"][1] == url);
        let mut client = attentive(&node);
        duck.server.process.signal(libc::SIGUSR2);
        expect_urls(&mut client, &node, &[]);
        expect_exchange(vec![staying, client]);
    }
}

#[test]
fn a_reload_of_no_advertise_reaches_clients_without_ending_a_route() {
    let [first, mut second] = pair([MIDGE, MIDGE], [plan(""), plan("no_advertise: true")], 4);
    let (mut client, routes) = (attentive(&first), first.of_routes("rid"));
    second.reload("");
    expect_urls(&mut client, &first, &[&second.address.to_string()]);
    second.reload("no_advertise: true");
    expect_urls(&mut client, &first, &[]);
    assert_eq!(first.of_routes("rid"), routes);
}

#[test]
fn flags_alone_make_a_cluster() {
    on_every_pair(|acceptor, dialler| {
        let port = Port::reserve();
        let url = format!("nats://u:p@{port}");
        let common = |kind| Launch::of(kind).monitored().args(["--cluster_name", "F"]);
        let first = common(acceptor).args(["--cluster", &url, "--no_advertise"]).start();
        let second = common(dialler)
            .args(["--cluster_listen", "nats://127.0.0.1:-1", "--routes", &url])
            .args(["--connect_retries", "2", "--cluster_advertise", "127.0.0.1"])
            .start();
        first.expect_routes(4);
        second.expect_routes(4);
        expect_exchange(vec![first.client(), second.client()]);
        let info = first.dial().info;
        assert_eq!([&info["cluster"], &info["connect_urls"]], [&json!("F"), &Value::Null]);
    });
}
