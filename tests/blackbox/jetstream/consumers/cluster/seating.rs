//! On how many servers a consumer lives, and on which.

use serde_json::{Value, json};

use super::super::{assert_error, seqs, stream_config};
use super::{Client, await_info, is_whole, lead_from, servers, start};
use crate::support::cluster::Cluster;
use crate::support::{Kind, eventually};

impl Client {
    #[track_caller]
    fn await_replicas(&mut self, name: &str, count: usize) -> Vec<usize> {
        let verb = format!("CONSUMER.INFO.S.{name}");
        servers(&await_info(&mut self.api, &verb, |info| is_whole(info, count)))
    }
}

#[test]
fn replicas_follow_the_rules_of_nats_server() {
    let (_cluster, mut client) = start(json!({}), 0);
    let ephemeral = || json!({"durable_name": ""});
    for (name, config, count) in [
        ("durable", json!({}), 3),
        ("pair", json!({"num_replicas": 2}), 2),
        ("ephemeral", ephemeral(), 1),
        ("asked", json!({"durable_name": "", "num_replicas": 3}), 3),
        ("ordered", json!({"durable_name": "", "num_replicas": 1, "mem_storage": true}), 1),
    ] {
        assert_eq!(servers(&client.add(name, config)).len(), count, "{name}");
    }
    assert_error(&client.try_add("C", json!({"num_replicas": 4})), 10126);
    let answer = client.api.ok("CONSUMER.LEADER.STEPDOWN.S.ephemeral", Value::Null);
    assert_eq!(answer["success"], true);
    assert_error(&client.api.call("CONSUMER.LEADER.STEPDOWN.S.C", Value::Null), 10014);

    let interest = stream_config(json!({"num_replicas": 3, "retention": "interest"}));
    client.api.ok("STREAM.UPDATE.S", interest);
    assert_error(&client.try_add("C", json!({"num_replicas": 1})), 10134);
    assert_eq!(servers(&client.add("C", ephemeral())).len(), 3);
    client.await_replicas("pair", 3);
}

#[test]
fn only_replicated_consumers_count_against_max_ha_assets() {
    let cluster = Cluster::start(3, "jetstream { store_dir: store, limits { max_ha_assets: 2 } }");
    let mut client = Client::with_stream(&cluster[0], json!({"num_replicas": 3}), &[]);
    client.add("lone", json!({"num_replicas": 1}));
    client.add("first", json!({}));
    assert_error(&client.try_add("second", json!({})), 10023);
    client.add("other", json!({"num_replicas": 1}));
    client.delete("first");
    eventually("room", || client.try_add("second", json!({}))["error"].is_null());
}

#[test]
fn a_consumer_keeps_its_place_as_it_is_scaled() {
    let (_cluster, mut client) = start(json!({}), 3);
    for (seq, count) in [(1, 1), (2, 3), (3, 1)] {
        client.add("C", json!({"num_replicas": count}));
        client.await_replicas("C", count);
        let deliveries = client.fetch(1);
        assert_eq!(seqs(&deliveries), [seq]);
        client.ack(&deliveries);
    }
}

#[test]
fn consumers_go_where_their_stream_goes() {
    let (cluster, mut client) = start(json!({}), 3);
    // One on each server, so two of them have to move.
    let lone = ["a", "b", "c"];
    for (at, name) in lone.into_iter().enumerate() {
        Client::of(&cluster[at]).add(name, json!({"num_replicas": 1}));
    }
    client.add("C", json!({}));
    for (seq, count) in [(1, 3), (2, 1), (3, 3)] {
        client.api.ok("STREAM.UPDATE.S", stream_config(json!({"num_replicas": count})));
        let home = servers(&await_info(&mut client.api, "STREAM.INFO.S", |it| is_whole(it, count)));
        for (name, count) in lone.map(|name| (name, 1)).into_iter().chain([("C", count)]) {
            await_info(&mut client.api, &format!("CONSUMER.INFO.S.{name}"), |info| {
                is_whole(info, count) && servers(info).iter().all(|at| home.contains(at))
            });
            let deliveries = client.fetch_from(name, 1);
            assert_eq!(seqs(&deliveries), [seq], "{name}");
            client.ack(&deliveries);
        }
    }
}

#[test]
fn no_consumer_is_replicated_to_a_server_that_has_its_max_ha_assets() {
    let limited = "jetstream { store_dir: store, limits { max_ha_assets: 1 } }";
    let config = |at| if at == 2 { limited.into() } else { String::new() };
    let cluster = Cluster::of(&[Kind::Midge(1), Kind::Midge(1), Kind::Midge(2)], config);
    let mut client = Client::with_stream(&cluster[0], json!({"num_replicas": 3}), &[]);
    lead_from(&mut client.api, "STREAM", "S", 0);
    eventually("word that it is full", || {
        let is_refused = client.try_add("C", json!({}))["error"]["err_code"] == 10023;
        if !is_refused {
            client.delete("C");
        }
        is_refused
    });
    assert!(!servers(&client.add("pair", json!({"num_replicas": 2}))).contains(&2));
}

#[test]
fn consumers_keep_their_state_as_their_stream_leaves_all_of_its_servers() {
    let cluster = Cluster::of(&[Kind::Midge(2); 4], |at| format!("server_tags: [t{}]", at / 2));
    let mut client = Client::of(&cluster[0]);
    for retention in ["limits", "interest"] {
        let config = |tag: &str| {
            let placement = json!({"tags": [tag]});
            stream_config(
                json!({"num_replicas": 2, "retention": retention, "placement": placement}),
            )
        };
        client.api.add_stream(config("t0"));
        let consumers = [("C", 2), ("lone", if retention == "limits" { 1 } else { 2 })];
        for (name, count) in consumers {
            client.add(name, json!({"num_replicas": count}));
        }
        client.store(&["s.a"; 3]);
        for (name, _) in consumers {
            let deliveries = client.fetch_from(name, 1);
            client.ack(&deliveries);
        }

        client.api.ok("STREAM.UPDATE.S", config("t1"));
        (0..2).for_each(|at| _ = cluster[at].expect_page("/jsz", |page| page["streams"] == 0));
        for (name, count) in consumers {
            assert!(client.await_replicas(name, count).iter().all(|&at| at >= 2), "{name}");
            let deliveries = client.fetch_from(name, 2);
            assert_eq!(seqs(&deliveries), [2, 3], "{name}");
            client.ack(&deliveries);
        }
        assert_eq!(client.api.state("S")["messages"], if retention == "limits" { 3 } else { 0 });
        client.api.ok("STREAM.DELETE.S", Value::Null);
    }
}
