//! Requests across routes, gateways and leaves, with nats-server at one end.

use std::fs;

use serde_json::{Value, json};

use super::cli::Cli;
use super::events::await_event;
use super::{ACCOUNTS, Asker, body, each, id_of, log_in, pause};
use crate::support::cluster::Cluster;
use crate::support::links::{Port, start};
use crate::support::{Kind, assert_contains, assert_fields, eventually, poll};

#[test]
fn requests_cross_gateways_and_leaves_and_a_leaf_can_be_kicked() {
    let ports = [(); 3].map(|()| Port::reserve());
    let [east, west, leaves] = &ports;
    let gateway = |name: &str, own: &Port| {
        let urls = format!("{{name: E, url: 'nats://{east}'}}, {{name: W, url: 'nats://{west}'}}");
        format!(
            "{ACCOUNTS}server_name: {name}1\ngateway {{name: {name}, listen: {own}, gateways: [{urls}]}}"
        )
    };
    let hub =
        start(Kind::Midge(3), &format!("{}\nleafnodes {{listen: {leaves}}}", gateway("E", east)));
    let stock = start(Kind::NatsServer, &gateway("W", west));
    let remote = format!("{{url: 'nats://sys:sys@{leaves}', account: SYS}}");
    let leaf = start(
        Kind::Midge(1),
        &format!("{ACCOUNTS}server_name: L\nleafnodes {{remotes: [{remote}]}}"),
    );

    for server in [&hub, &stock, &leaf] {
        let mut sys = Asker::new(server, "sys");
        let pings = poll("all to know all", || {
            let pings = sys.ask_all("SERVER.PING", json!({}), 3);
            pings.values().all(|it| it["statsz"]["active_servers"] == 3).then_some(pings)
        });
        let gateway = &pings["E1"]["statsz"]["gateways"][0];
        assert_fields(gateway, json!({"name": "W", "inbound_connections": 1}));
        assert!(
            gateway["sent"]["msgs"].as_u64().min(gateway["received"]["bytes"].as_u64()) > Some(0)
        );
    }
    let mut tenants = [&hub, &stock].map(|server| Asker::new(server, "bob"));
    for tenant in &mut tenants {
        for reply in tenant.ask_all("SERVER.PING.CONNZ", json!({}), 3).values() {
            let expected: &[&str] = if reply["server"]["name"] == "L" { &[] } else { &["bob"] };
            assert_eq!(each(&reply["data"]["connections"], "name"), expected);
        }
    }

    let sys = Cli::new(&stock, "sys");
    sys.shows("server report gateways", &["│ E1 │ E │", "│ W1 │ W │", "│ Outbound │ W 127.0.0.1:"]);
    sys.shows("server report leafnodes", &["│ E1 │ L │ SYS │"]);
    // The leaf would close its link at a reply of this size.
    let mut bob = log_in(&hub, "bob");
    for sid in 0..1000 {
        bob.send(format!("SUB {}.{sid} s{sid}\r\n", "long".repeat(300)));
    }
    bob.sync();
    let request = json!({"server_name": "E1"});
    let replies = Asker::new(&leaf, "sys").ask_all("ACCOUNT.B.SUBSZ", request, 1);
    assert_contains(&replies["E1"]["error"].to_string(), "max_payload is 1048576");

    let cid = |page: &Value| page["leafs"][0]["id"].clone();
    let before = cid(&hub.expect_leaves(1));
    let kick = format!("SERVER.{}.KICK", id_of(&hub));
    assert_eq!(Asker::new(&hub, "sys").ask(&kick, json!({"cid": before}))["error"], Value::Null);
    hub.expect_page("/leafz", |page| page["leafnodes"] == 1 && cid(page) != before);
}

/// The midge has the name of a server that is still among the peers of nats-server's metadata.
#[test]
fn nats_server_places_no_stream_on_a_midge() {
    let mut cluster = Cluster::of(&[Kind::NatsServer; 3], |_| ACCOUNTS.into());
    cluster.change_kind(2, Kind::Midge(2));
    cluster.stop(2);
    fs::remove_dir_all(cluster.store(2)).unwrap();
    cluster.restart(2);

    for at in 0..2 {
        let mut watcher = log_in(&cluster[at], "sys");
        watcher.send(format!("SUB $SYS.SERVER.{}.STATSZ 1\r\n", id_of(&cluster[2])));
        watcher.publish("$SYS.REQ.SERVER.PING", "");
        let beat = await_event(&mut watcher, |beat| beat["statsz"]["jetstream"].is_object());
        assert_fields(&beat["server"], json!({"name": "s2", "jetstream": false, "flags": 0}));
        assert_fields(&beat["statsz"]["jetstream"], json!({"config": null}));
    }
    let pings = Asker::new(&cluster[0], "sys").ask_all("SERVER.PING", json!({}), 3);
    assert_eq!(pings["s2"]["server"]["jetstream"], true, "tools are told the truth");

    // It prefers the server with the fewest, and a stream that it gave to ours would never be made.
    let mut ann = log_in(&cluster[0], "ann");
    ann.send("SUB made.* 1\r\n");
    for name in ["S1", "S2", "S3", "S4"] {
        let config = json!({"name": name}).to_string();
        let call = format!("PUB $JS.API.STREAM.CREATE.{name} made.{name} {}\r\n", config.len());
        eventually("a stream to be made", || {
            ann.send(format!("{call}{config}\r\n"));
            pause();
            let replies = ann.messages();
            let mut replies = replies.iter().filter(|it| !it.is_no_responders()).map(body);
            replies.any(|reply| reply["config"]["name"] == name)
        });
    }
    for at in 0..2 {
        assert!(!cluster[at].log().contains("remote server update"), "{}", cluster[at].log());
    }
}
