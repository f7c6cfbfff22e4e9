//! Origins in other accounts, domains and clusters, with midge or nats-server at either end.

use serde_json::{Value, json};

use crate::jetstream::{Api, ENABLED};
use crate::support::links::{Port, on_every_pair, on_our_pairs, settle, start};
use crate::support::{KIB, Kind, Relay, Server, eventually, get, on_every_server};

/// A hub, and a leaf in the domain `edge` that dials it through the relay.
fn link(hub: Kind, leaf: Kind) -> (Server, Server, Relay, Port) {
    let domain = |name| format!("jetstream {{store_dir: store, domain: {name}}}");
    let port = Port::reserve();
    let relay = Relay::to(port.address);
    let listen = format!("leafnodes {{listen: {port}, advertise: '{relay}'}}");
    let hub = start(hub, &format!("{}\n{listen}", domain("hub")));
    let remotes = format!("leafnodes {{remotes: [{{url: 'nats://{relay}'}}]}}");
    let leaf = start(leaf, &format!("{}\n{remotes}", domain("edge")));
    settle(&mut hub.client(), &mut leaf.client());
    settle(&mut leaf.client(), &mut hub.client());
    (hub, leaf, relay, port)
}

fn afar(name: &str, domain: &str) -> Value {
    json!({"name": name, "external": {"api": format!("$JS.{domain}.API"), "deliver": ""}})
}

/// More than an origin sends without an answer to its flow control.
const LARGE: usize = 128 * KIB;
const COUNT: u64 = 20;

#[track_caller]
fn assert_same_state(one: Value, other: Value) {
    for field in ["messages", "bytes", "first_seq", "first_ts", "last_seq", "last_ts"] {
        assert_eq!(one[field], other[field], "{field}");
    }
}

#[test]
fn each_end_of_a_leaf_link_mirrors_and_sources_the_other() {
    on_every_pair(|hub, leaf| {
        let (hub, leaf, _relay, _port) = link(hub, leaf);
        let (mut hub, mut leaf) = (Api::of(&hub), Api::of(&leaf));
        hub.add_stream(json!({"name": "DOWN"}));
        leaf.add_stream(json!({"name": "UP", "subjects": ["up.*"]}));
        leaf.add_stream(json!({"name": "QUEUE", "retention": "workqueue"}));
        hub.count("DOWN", 1..=COUNT, LARGE);
        leaf.count("QUEUE", 1..=COUNT, 1);
        leaf.send_names("up.a up.b");

        leaf.add_stream(json!({"name": "M", "mirror": afar("DOWN", "hub")}));
        let mut filtered = afar("UP", "edge");
        filtered["filter_subject"] = "up.b".into();
        hub.add_stream(json!({"name": "S", "sources": [filtered]}));
        hub.add_stream(json!({"name": "JOBS", "sources": [afar("QUEUE", "edge")]}));

        let info = leaf.expect_last("M", COUNT);
        assert_eq!(info["mirror"]["external"], afar("DOWN", "hub")["external"]);
        assert_same_state(leaf.state("M"), hub.state("DOWN"));
        hub.expect_last("S", 1);
        assert_eq!(hub.gists("S"), ["1 up.b, Stream-Source: UP:n1VdnVvB 2 up.b > up.b"]);
        hub.expect_last("JOBS", COUNT);
        assert_eq!(hub.numbers("JOBS"), Vec::from_iter(1..=COUNT));
        leaf.expect_empty("QUEUE");
        hub.ok("STREAM.DELETE.JOBS", Value::Null);
        leaf.expect_consumers("QUEUE", 0);
    });
}

#[test]
fn a_hub_catches_up_with_an_edge_whose_link_returns() {
    for edge in [Kind::Midge(2), Kind::NatsServer] {
        let (hub, leaf, relay, _port) = link(Kind::Midge(3), edge);
        let (mut hub, mut leaf) = (Api::of(&hub), Api::of(&leaf));
        for (name, retention) in [("LOG", "limits"), ("EVENTS", "interest")] {
            leaf.add_stream(json!({"name": name, "retention": retention}));
            hub.add_stream(json!({"name": name, "sources": [afar(name, "edge")]}));
        }
        leaf.expect_consumers("EVENTS", 1);
        for round in 0..2 {
            let (first, last) = (round * 20 + 1, round * 20 + 20);
            // Some are in the relay when it is cut.
            relay.freeze();
            for name in ["LOG", "EVENTS"] {
                leaf.count(name, first..first + 10, 1);
            }
            relay.cut();
            for name in ["LOG", "EVENTS"] {
                leaf.count(name, first + 10..=last, 1);
            }
            hub.expect_stream("LOG", |info| {
                info["sources"][0]["error"]["description"] == "no responders for $JS.edge.API"
            });
            relay.mend();
            for name in ["LOG", "EVENTS"] {
                hub.expect_last(name, last);
            }
        }
        for name in ["LOG", "EVENTS"] {
            assert_eq!(hub.numbers(name), Vec::from_iter(1..=40));
        }
        leaf.expect_empty("EVENTS");
    }
}

#[test]
fn an_edge_reads_its_mirror_by_the_origins_name_while_it_is_cut_off() {
    on_our_pairs(|hub, leaf| {
        let (hub, server, relay, _port) = link(hub, leaf);
        let (mut hub, mut leaf) = (Api::of(&hub), Api::of(&server));
        hub.add_stream(json!({"name": "O", "allow_direct": true}));
        hub.send_names("O");
        leaf.add_stream(json!({"name": "M", "mirror": afar("O", "hub"), "mirror_direct": true}));
        let read = |api: &mut Api| api.send("$JS.API.DIRECT.GET.O.O", &[], "").answer();
        eventually("the mirror to answer", || read(&mut leaf).payload == b"O");
        relay.cut();
        server.expect_leaves(0);
        assert_eq!(read(&mut leaf).header("Nats-Stream"), "M");
    });
}

#[test]
fn an_account_mirrors_what_another_exports() {
    let accounts = "accounts {
        A {
            jetstream: enabled, users: [{user: a, password: a}]
            exports: [{service: '$JS.API.CONSUMER.>'}, {stream: 'to.b.>'}, {service: '$JS.FC.>'}]
        }
        B {
            jetstream: enabled, users: [{user: b, password: b}]
            imports: [
                {service: {account: A, subject: '$JS.API.CONSUMER.>'}, to: 'a.API.CONSUMER.>'}
                {stream: {account: A, subject: 'to.b.>'}}
                {service: {account: A, subject: '$JS.FC.>'}}
            ]
        }
    }";
    on_every_server(&format!("{ENABLED}{accounts}"), |server| {
        let login = |user| Api::over(server.client_with(json!({"user": user, "pass": user})));
        let (mut a, mut b) = (login("a"), login("b"));
        a.add_stream(json!({"name": "O"}));
        a.add_stream(json!({"name": "Q", "retention": "workqueue"}));
        a.count("O", 1..=COUNT, LARGE);
        a.count("Q", 1..=3, 1);
        let origin = |name| json!({"name": name, "external": {"api": "a.API", "deliver": "to.b"}});
        b.add_stream(json!({"name": "O", "mirror": origin("O")}));
        b.add_stream(json!({"name": "S", "sources": [origin("Q")]}));
        b.expect_last("O", COUNT);
        assert_same_state(b.state("O"), a.state("O"));
        b.expect_last("S", 3);
        a.expect_empty("Q");
    });
}

#[test]
fn a_stream_in_one_cluster_is_copied_to_another() {
    let gates = [(); 2].map(|()| Port::reserve());
    let known = format!(
        "gateways: [{{name: east, url: 'nats://{}'}}, {{name: west, url: 'nats://{}'}}]",
        gates[0], gates[1]
    );
    let [east, west] = [(0, "east"), (1, "west")].map(|(at, name)| {
        let gateway = format!("gateway {{name: {name}, listen: '{}', {known}}}", gates[at]);
        start(Kind::Midge(at + 1), &format!("server_name: {name}\n{ENABLED}{gateway}"))
    });
    for server in [&east, &west] {
        eventually("health", || get(server.monitor_address(), "/healthz").status == 200);
    }
    let (mut east, mut west) = (Api::of(&east), Api::of(&west));
    east.add_stream(json!({"name": "O"}));
    east.add_stream(json!({"name": "Q", "retention": "workqueue"}));
    east.count("O", 1..=COUNT, LARGE);
    east.count("Q", 1..=3, 1);
    let created = west.add_stream(json!({"name": "M", "mirror": {"name": "O"}}));
    assert_eq!(created["cluster"]["name"], "west");
    west.add_stream(json!({"name": "S", "sources": [{"name": "Q"}]}));
    west.expect_last("M", COUNT);
    assert_same_state(west.state("M"), east.state("O"));
    west.expect_last("S", 3);
    east.expect_empty("Q");
}
