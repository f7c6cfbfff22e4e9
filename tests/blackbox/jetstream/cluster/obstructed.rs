//! Leaders whose stores take no messages, though their journals still work, as on a disk that has
//! just become full.

use std::fs;

use serde_json::{Value, json};

use crate::jetstream::Api;
use crate::support::cluster::Cluster;
use crate::support::{eventually, get, poll};

/// With the place of the stream's leader.
fn start() -> (Cluster, usize) {
    let cluster = Cluster::start(3, "");
    let mut api = Api::of(&cluster[0]);
    api.add_stream(json!({"name": "S", "subjects": ["s"], "num_replicas": 3}));
    cluster.expect_healthy();
    let at = leader(&mut api);
    (cluster, at)
}

fn leader(api: &mut Api) -> usize {
    poll("a leader", || {
        api.call("STREAM.INFO.S", Value::Null)["cluster"]["leader"].as_str().map(Cluster::place)
    })
}

/// Their next checkpoints fail.
fn obstruct(cluster: &Cluster, servers: &[usize]) {
    let mut api = Api::of(&cluster[0]);
    for &at in servers {
        let store = cluster.store(at);
        fs::rename(store.join("checkpoints"), store.join("elsewhere")).unwrap();
    }
    // It leaves something to be written, if nothing was.
    api.send("s", &[], "");
    for &at in servers {
        eventually("the store to fail", || {
            get(cluster[at].monitor_address(), "/healthz").body.contains("cannot write")
        });
    }
}

#[test]
fn a_leader_that_cannot_write_makes_way_for_a_quorum_that_can() {
    let (cluster, first) = start();
    obstruct(&cluster, &[first]);
    let mut api = Api::of(&cluster[first]);
    eventually("another to lead", || leader(&mut api) != first);
    let mut api = Api::of(&cluster[leader(&mut api)]);
    assert_eq!(api.publish("s", &[], "")["error"], Value::Null);
}

#[test]
fn without_such_a_quorum_it_refuses_publishes_and_still_purges() {
    let (cluster, first) = start();
    obstruct(&cluster, &[(first + 1) % 3]);
    obstruct(&cluster, &[first]);
    // Long enough for it to have looked for a successor twice.
    std::thread::sleep(std::time::Duration::from_secs(3));
    let mut api = Api::of(&cluster[first]);
    assert_eq!(leader(&mut api), first);
    assert_eq!(api.publish("s", &[], "")["error"]["err_code"], 10077);
    api.ok("STREAM.PURGE.S", json!({}));
}
