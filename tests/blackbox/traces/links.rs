//! Traces that go from one server to the next, with nats-server at either end.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::accounts::ACCOUNTS;
use super::{ONLY, TRACED, event, join, send, steps, trace_with_cli};
use crate::support::links::{Port, arrived, on_every_pair, settle, start};
use crate::support::{Connection, Kind, MIB, Server, assert_contains, poll};

fn named(kind: Kind, name: &str, config: &str) -> Server {
    start(kind, &format!("server_name: {name}\n{config}"))
}

fn routed(port: &Port) -> [String; 2] {
    [
        format!("cluster {{name: C, listen: {port}}}"),
        format!("cluster {{name: C, listen: '127.0.0.1:-1', routes: ['nats://{port}']}}"),
    ]
}

/// Until each one's server knows all that the other has subscribed to. The first probe may be among
/// what a new link is told at once, in any order, so it proves only that the link is up.
#[track_caller]
fn acquaint(one: &mut Connection, other: &mut Connection) {
    settle(one, other);
    settle(other, one);
    settle(one, other);
}

/// The next `count` events, by their servers' names.
#[track_caller]
fn events(client: &mut Connection, count: usize) -> BTreeMap<String, Value> {
    let by_name = |event: Value| (event["server"]["name"].as_str().unwrap().to_owned(), event);
    (0..count).map(|_| by_name(event(client))).collect()
}

#[test]
fn a_trace_crosses_each_kind_of_link() {
    on_every_pair(|accepting, dialling| {
        for kind in [1, 2, 4] {
            let port = Port::reserve();
            let url = format!("url: 'nats://{port}'");
            let configs = match kind {
                1 => routed(&port),
                2 => [
                    format!("gateway {{name: A, listen: {port}}}"),
                    format!(
                        "gateway {{name: B, listen: '127.0.0.1:-1', gateways: [{{name: A, {url}}}]}}"
                    ),
                ],
                _ => [
                    format!("leafnodes {{listen: {port}}}"),
                    format!("leafnodes {{remotes: [{{{url}}}]}}"),
                ],
            };
            let servers = [named(accepting, "s0", &configs[0]), named(dialling, "s1", &configs[1])];
            for (near, far) in [(0, 1), (1, 0)] {
                let subject = format!("to.{far}");
                let (dest, [here, there]) =
                    (format!("trace.{near}"), [near, far].map(|it| format!("s{it}")));
                let mut ann = join(&servers[near], "ann", &[&dest]);
                let mut bob = join(&servers[far], "bob", &[&subject]);
                acquaint(&mut bob, &mut ann);
                for headers in [ONLY, TRACED] {
                    send(&mut ann, &subject, &headers.replace("trace", &dest));
                    let events = events(&mut ann, 2);
                    let (first, second) = (&events[&here], &events[&there]);
                    assert_eq!(steps(first)[1..], [format!("eg hop=1 kind={kind} name={there}")]);
                    assert_eq!(first["hops"], 1);
                    let ingress = format!("in acc=$G kind={kind} name={here} subj={subject}");
                    assert_eq!(
                        steps(second),
                        [ingress, format!("eg kind=0 name=bob sub={subject}")]
                    );
                    assert_eq!(second["request"]["header"]["Nats-Trace-Hop"], json!(["1"]));
                }
                assert_eq!(arrived(&mut ann, &mut bob), [subject]);
            }
        }
    });
}

#[test]
fn hops_are_numbered_across_shards_and_the_cli_joins_them() {
    let (routes, leaves) = (Port::reserve(), Port::reserve());
    let [seed, joining] = routed(&routes);
    let first = named(Kind::Midge(4), "first", &seed);
    let stock = named(Kind::NatsServer, "stock", &joining);
    let _hub = named(Kind::Midge(3), "hub", &format!("{joining}\nleafnodes {{listen: {leaves}}}"));
    let remote = format!("leafnodes {{remotes: [{{url: 'nats://{leaves}'}}]}}");
    let edges =
        [named(Kind::Midge(1), "edge1", &remote), named(Kind::NatsServer, "edge2", &remote)];
    let mut ann = join(&first, "ann", &["trace"]);
    let _readers = [&stock, &edges[0], &edges[1]].map(|server| {
        let mut reader = join(server, "bob", &["jobs"]);
        acquaint(&mut reader, &mut ann);
        reader
    });

    let events = events(send(&mut ann, "jobs", ONLY), 5);
    let hop = |name: &str| events[name]["request"]["header"]["Nats-Trace-Hop"][0].as_str().unwrap();
    let mut hops = ["stock", "hub", "edge1", "edge2"].map(hop);
    for (from, to) in [("first", "stock"), ("first", "hub"), ("hub", "edge1"), ("hub", "edge2")] {
        assert_eq!(events[from]["hops"], 2);
        let mut egresses = events[from]["events"].as_array().unwrap()[1..].iter();
        assert_eq!(egresses.find(|it| it["name"] == to).unwrap()["hop"], hop(to));
    }
    hops.sort_unstable();
    assert!([["1", "1.1", "1.2", "2"], ["1", "2", "2.1", "2.2"]].contains(&hops), "{hops:?}");

    let printed = trace_with_cli(&first, "jobs");
    assert_contains(&printed, r#"Router "stock""#);
    assert_contains(&printed, r#"Router "hub""#);
}

#[test]
fn events_come_back_from_another_account_on_another_server() {
    on_every_pair(|accepting, dialling| {
        let port = Port::reserve();
        let [seed, joining] = routed(&port);
        let near = named(accepting, "near", &format!("{seed}\n{ACCOUNTS}"));
        let far = named(dialling, "far", &format!("{joining}\n{ACCOUNTS}"));
        let mut a = join(&near, "a", &["trace"]);
        let mut near_b = join(&near, "b", &["trace"]);
        let mut b = join(&far, "b", &["open", "shut"]);
        acquaint(&mut b, &mut near_b);

        let events = events(send(&mut a, "ask", TRACED), 2);
        assert_eq!(
            steps(&events["near"])[1..],
            ["eg hop=1 kind=1 name=far", "si acc=B from=ask to=open"]
        );
        assert_eq!(
            steps(&events["far"]),
            ["in acc=B kind=1 name=near subj=open", "eg kind=0 name=b sub=open"]
        );
        assert_eq!(b.message().subject, "open");

        for headers in [ONLY, TRACED] {
            assert_eq!(
                steps(&event(send(&mut a, "shut", headers)))[1..],
                ["si acc=B from=shut to=shut"]
            );
        }
        assert_eq!(b.message().header("Nats-Trace-Dest"), "trace disabled");
        settle(&mut near_b, &mut b);
        settle(&mut b, &mut near_b);
    });
}

/// Plays a leaf that speaks this level of the protocol, and wants `jobs`.
fn leaf(port: &Port, level: u8) -> Connection {
    let connect = json!({"server_id": "L", "name": "old", "version": "2.10.0", "protocol": level, "headers": true, "user": "l", "pass": "l"});
    let mut leaf = Connection::open(port.address);
    leaf.send(format!("CONNECT {connect}\r\nLS+ jobs\r\nPING\r\n"));
    while leaf.next() != b"PONG\r\n" {}
    leaf
}

#[test]
fn a_leaf_gets_no_more_from_a_trace_than_it_should() {
    let port = Port::reserve();
    let users = "{user: ann, password: ann}, {user: l, password: l, permissions: {publish: up}}";
    let config = format!(
        "leafnodes {{listen: {port}, compression: off, authorization {{timeout: 60}}}}
        authorization {{timeout: 60, users: [{users}]}}"
    );
    let hub = named(Kind::Midge(2), "hub", &config);
    let mut ann = join(&hub, "ann", &["trace", "up"]);
    let mut leaf = leaf(&port, 2);

    // It would deliver what is only to be traced.
    let withheld = poll("the leaf's interest", || {
        Some(event(send(&mut ann, "jobs", ONLY))).filter(|it| steps(it).len() > 1)
    });
    assert_contains(&steps(&withheld)[1], "Not delivered because remote does not support");
    assert_eq!(withheld["hops"], Value::Null);
    assert_contains(&steps(&event(send(&mut ann, "jobs", TRACED)))[1], "Message delivered but");
    let first = std::iter::repeat_with(|| leaf.next()).find(|frame| frame.starts_with(b"HMSG"));
    assert!(!String::from_utf8(first.unwrap()).unwrap().contains("Nats-Trace-Only"));

    // It may not publish to the destination.
    for headers in [ONLY, TRACED] {
        let block = format!("NATS/1.0\r\n{headers}\r\n");
        leaf.send(format!("HMSG up {0} {0}\r\n{block}\r\n", block.len()));
    }
    let message = ann.message();
    assert_eq!(message.headers, "NATS/1.0\r\nNats-Trace-Dest: trace disabled\r\n\r\n");
    ann.sync();
}

#[test]
fn a_trace_makes_no_message_too_large_for_a_leaf() {
    let port = Port::reserve();
    let hub = named(Kind::Midge(1), "hub", &format!("leafnodes {{listen: {port}}}"));
    let edge = named(
        Kind::NatsServer,
        "edge",
        &format!("leafnodes {{remotes: [{{url: 'nats://{port}'}}]}}"),
    );
    let (mut ann, mut bob) = (join(&hub, "ann", &[]), join(&edge, "bob", &["jobs"]));
    acquaint(&mut ann, &mut bob);
    // The first would gain a hop, and the second the mark that disables its trace.
    for headers in [TRACED, "Nats-Trace-Dest: *\r\n"] {
        let block = format!("NATS/1.0\r\n{headers}\r\n");
        let payload = ".".repeat(MIB - block.len());
        ann.send(format!("HPUB jobs {} {MIB}\r\n{block}{payload}\r\n", block.len()));
        assert_eq!(bob.message().payload.len(), payload.len());
    }
}
