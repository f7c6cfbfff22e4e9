//! What a server makes of the store that it starts with.

use std::fs;

use super::*;
use crate::support::{Launch, get};

/// Gives a server that has yet to start the store of a standalone one, with two messages in each stream,
/// of which a consumer has acknowledged one.
fn endow(cluster: &Cluster, at: usize, streams: &[&str]) {
    let server = Launch::of(Kind::Midge(2))
        .config(&format!("jetstream {{ store_dir: store }}\n{ACCOUNTS}"))
        .start();
    let mut api = Api::of(&server);
    for name in streams {
        api.add_stream(json!({"name": name, "description": format!("s{at}")}));
        api.ok(
            &format!("CONSUMER.CREATE.{name}.C"),
            json!({"stream_name": name, "config": {"durable_name": "C", "ack_policy": "explicit"}}),
        );
        fill(&mut api, name, 2);
        let reply =
            api.send(&format!("$JS.API.CONSUMER.MSG.NEXT.{name}.C"), &[], "").answer().reply;
        api.send(&reply.unwrap(), &[], "+ACK").answer();
    }
    let stopped = server.end(libc::SIGTERM, Kind::Midge(1));
    fs::create_dir_all(cluster.store(at).parent().unwrap()).unwrap();
    fs::rename(stopped.path("store/jetstream"), cluster.store(at)).unwrap();
}

#[test]
fn standalone_stores_are_taken_in_and_a_clash_loses_nothing() {
    let mut cluster = Cluster::stopped(&[Kind::Midge(3); 3], |_| ACCOUNTS.into());
    endow(&cluster, 0, &["ONE", "TWIN"]);
    endow(&cluster, 1, &["TWIN"]);
    (0..3).for_each(|at| cluster.restart(at));
    let mut api = Api::of(&cluster[2]);
    assert_eq!(settled(&mut api, "ONE", |it| it == ["s0"])["state"]["messages"], 2);
    eventually("more replicas", || {
        ask(&mut api, "UPDATE", json!({"name": "ONE", "num_replicas": 3}))["error"].is_null()
    });
    settled(&mut api, "ONE", |it| it.len() == 3);
    let consumer = poll("the consumer", || {
        Some(api.call("CONSUMER.INFO.ONE.C", Value::Null)).filter(|it| it["error"].is_null())
    });
    assert_eq!(
        (&consumer["ack_floor"]["stream_seq"], &consumer["num_pending"]),
        (&json!(1), &json!(1))
    );

    let winner = servers(&settled(&mut api, "TWIN", |it| it.len() == 1));
    let loser = 1 - Cluster::place(&winner[0]);
    cluster[loser].expect_log("Stream 'A > TWIN' is kept on this server but not served");
    assert_ne!(get(cluster[loser].monitor_address(), "/healthz").status, 200);
    api.ok("STREAM.DELETE.TWIN", Value::Null);
    let info = settled(&mut api, "TWIN", |it| it == [format!("s{loser}")]);
    assert_eq!(info["config"]["description"], format!("s{loser}"));
    assert_eq!(info["state"]["messages"], 2);
    cluster.expect_healthy();

    cluster.stop(2);
    let config = format!("jetstream {{ store_dir: {:?} }}", cluster.store(2).parent().unwrap());
    Launch::midge().config(&config).run().expect_failure(&["that of a server in a cluster"]);
}

#[test]
fn a_server_that_was_away_deletes_what_was_deleted_and_nothing_else() {
    let mut cluster = Cluster::start(3, ACCOUNTS);
    let mut api = Api::of(&cluster[0]);
    for name in ["GONE", "AGAIN", "KEPT"] {
        api.add_stream(json!({"name": name, "num_replicas": 3}));
        api.ok(
            &format!("CONSUMER.CREATE.{name}.C"),
            json!({"stream_name": name, "config": {"durable_name": "C"}}),
        );
        fill(&mut api, name, 2);
    }
    cluster[2].expect_page("/jsz", |page| page["messages"] == 6);
    cluster.change_kind(2, Kind::Midge(2));
    cluster.stop(2);
    api.ok("STREAM.DELETE.GONE", Value::Null);
    api.ok("STREAM.DELETE.AGAIN", Value::Null);
    api.add_stream(json!({"name": "AGAIN", "num_replicas": 3}));
    fill(&mut api, "AGAIN", 1);
    cluster.restart(2);
    cluster[2].expect_page("/jsz", |page| page["messages"] == 3 && page["streams"] == 2);
    cluster.expect_healthy();

    assert_eq!(operator(&cluster[1]).ok("ACCOUNT.PURGE.A", Value::Null)["initiated"], true);
    assert_eq!(api.ok("STREAM.NAMES", Value::Null)["total"], 0);
    cluster.running().for_each(|server| expect_streams(server, 0));
}

#[test]
fn damage_spoils_health_only_where_it_has_cost_the_only_replica() {
    let mut cluster = Cluster::of(&[Kind::Midge(1); 3], |at| format!("server_tags: [t{at}]"));
    let mut api = Api::of(&cluster[0]);
    api.add_stream(json!({"name": "SAFE", "num_replicas": 3}));
    api.add_stream(json!({"name": "LONE", "placement": {"tags": ["t2"]}}));
    cluster.stop(2);
    let paths = fs::read_dir(cluster.store(2)).unwrap().map(|entry| entry.unwrap().path());
    for folder in paths.filter(|path| path.is_dir()) {
        fs::remove_dir_all(&folder).unwrap();
        fs::create_dir(&folder).unwrap();
        fs::write(folder.join("rubble"), "?").unwrap();
    }
    cluster.restart(2);
    let health = || get(cluster[2].monitor_address(), "/healthz").body;
    eventually("the complaint", || health().contains("has lost its only replica"));
    api.ok("STREAM.DELETE.LONE", Value::Null);
    cluster.expect_healthy();
}
