//! Leaders on a server that cannot serve their stream.

use std::fs;

use serde_json::{Value, json};

use super::super::seqs;
use super::{Client, await_info, is_whole, lead_from, servers};
use crate::reload::reload;
use crate::support::cluster::Cluster;
use crate::support::{KIB, eventually};

#[test]
fn a_server_on_which_the_account_has_no_jetstream_makes_way() {
    let accounts =
        "no_auth_user: a\naccounts { A { jetstream: enabled, users: [{user: a, password: a}] } }";
    let mut cluster = Cluster::start(3, accounts);
    let mut client = Client::with_stream(&cluster[0], json!({"num_replicas": 3}), &["s.a"]);
    client.add("C", json!({}));
    client.place_leaders(2, 2);
    let config = fs::read_to_string(cluster[2].path("server.conf")).unwrap();
    reload(&mut cluster[2], &config.replace("jetstream: enabled", "jetstream: disabled"));

    // A call that is on its way there as the stream is suspended may get no answer.
    for group in ["streams_leader", "consumers_leader"] {
        let leads = |at: usize| cluster[at].monitor("/jsz?raft=true")[group] == 1;
        eventually("another to lead", || leads(0) || leads(1));
    }
    await_info(&mut client.api, "STREAM.INFO.S", |info| servers(info)[0] != 2);
    client.await_successor(2);
    client.store(&["s.a"]);
    assert_eq!(seqs(&client.fetch(2)), [1, 2]);
}

#[test]
fn a_consumer_that_is_led_beside_a_snapshot_skips_nothing() {
    const COUNT: usize = 200;
    let config = "jetstream { store_dir: store, max_outstanding_catchup: 1 }";
    let mut cluster = Cluster::start(3, config);
    let mut client = Client::with_stream(&cluster[0], json!({"num_replicas": 3}), &[]);
    client.add("C", json!({}));
    client.place_leaders(1, 1);
    cluster.stop(2);
    client.store_with(&["s.a"; COUNT], &[b'x'; 32 * KIB]);
    let first = client.fetch(COUNT / 2);
    client.ack(&first);

    // Servers that start have no log of what they had applied.
    cluster.stop(0);
    cluster.stop(1);
    cluster.restart(0);
    cluster.restart(1);
    let mut client = Client::of(&cluster[0]);
    await_info(&mut client.api, "CONSUMER.INFO.S.C", |_| true);
    cluster.restart(2);
    // Its own group catches up long before its stream does.
    eventually("a step-down", || {
        let request = json!({"placement": {"preferred": "s2"}});
        client.api.call("CONSUMER.LEADER.STEPDOWN.S.C", request)["success"] == true
    });
    await_info(&mut client.api, "STREAM.INFO.S", |info| is_whole(info, 3));
    lead_from(&mut client.api, "CONSUMER", "S.C", 2);
    assert_eq!(client.api.ok("CONSUMER.INFO.S.C", Value::Null)["num_pending"], COUNT / 2);
    assert_eq!(seqs(&client.fetch(COUNT / 2)), Vec::from_iter(COUNT as u64 / 2 + 1..=COUNT as u64));
}
