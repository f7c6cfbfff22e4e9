//! Servers that come with another history than the cluster's.

use std::fs;

use super::*;

/// Tries again while nobody takes it.
#[track_caller]
fn store(api: &mut Api, payload: &str, count: usize) {
    for _ in 0..count {
        eventually("an ack", || api.send("S", &[], payload).answer().headers.is_empty());
    }
}

#[test]
fn peers_that_were_given_up_bring_back_nothing_of_what_only_they_had() {
    let tags = |at| format!("server_tags: [{}]\n{ACCOUNTS}", if at < 2 { "none" } else { "home" });
    let mut cluster = Cluster::of(&[Kind::Midge(1); 5], tags);
    let mut api = Api::of(&cluster[0]);
    api.add_stream(json!({"name": "S", "num_replicas": 3, "placement": {"tags": ["home"]}}));
    store(&mut api, "all", 1);
    settled(&mut api, "S", |servers| servers.len() == 3);
    cluster.stop(2);
    eventually("a leader", || api.call("STREAM.INFO.S", Value::Null)["error"].is_null());
    store(&mut api, "old", 4);
    cluster.stop(3);
    cluster.stop(4);
    cluster.restart(2);
    eventually("a quorum", || api.call("STREAM.NAMES", Value::Null)["error"].is_null());
    for peer in ["s3", "s4"] {
        eventually("its removal", || {
            api.call("STREAM.PEER.REMOVE.S", json!({"peer": peer}))["error"]["err_code"] == 10040
        });
    }
    // These have the sequences and the lengths of the old ones.
    settled(&mut api, "S", |servers| servers == ["s2"]);
    store(&mut api, "new", 6);

    cluster.restart(3);
    cluster.restart(4);
    settled(&mut api, "S", |servers| servers.len() == 3);
    for heir in ["s3", "s4"] {
        eventually("it to lead", || {
            api.call("STREAM.LEADER.STEPDOWN.S", json!({"placement": {"preferred": heir}}));
            api.call("STREAM.INFO.S", Value::Null)["cluster"]["leader"] == heir
        });
        assert_eq!(api.state("S")["messages"], 7);
        for seq in 2..=7 {
            let answer = api.ok("STREAM.MSG.GET.S", json!({"seq": seq}));
            assert_eq!(answer["message"]["data"], "bmV3", "{heir} has no \"new\" at {seq}");
        }
    }
}

#[test]
fn a_server_of_another_cluster_is_named_and_gets_no_streams() {
    let [mut cluster, mut other] =
        [(); 2].map(|()| Cluster::of(&[Kind::Midge(1); 3], |_| "".into()));
    other.stop(2);
    cluster.stop(2);
    fs::remove_dir_all(cluster.store(2)).unwrap();
    fs::rename(other.store(2), cluster.store(2)).unwrap();
    drop(other);
    cluster.restart(2);
    for (at, stranger) in [(0, "s2"), (1, "s2"), (2, "s0")] {
        cluster[at].expect_log(&format!("{stranger:?} has the metadata of another JetStream"));
    }
    let mut api = Api::of(&cluster[0]);
    for name in ["A", "B", "C"] {
        assert_ne!(servers(&api.add_stream(json!({"name": name}))), ["s2"]);
    }
    cluster.wipe(2);
    cluster.restart(2);
    cluster.expect_healthy();
}
