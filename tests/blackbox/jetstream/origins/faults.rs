//! No gap and no duplicate, whichever server is killed.

use serde_json::{Value, json};

use crate::jetstream::{Api, ENABLED};
use crate::support::cluster::Cluster;
use crate::support::links::start;
use crate::support::{Kind, poll};

/// How many messages are published before each fault.
const ROUND: u64 = 40;

/// `FEW` keeps only its last message, and so nothing that tells of most of its sources.
fn add_streams(api: &mut Api, replicas: usize) {
    let both = json!([{"name": "O"}, {"name": "Q"}]);
    for mut config in [
        json!({"name": "O"}),
        json!({"name": "Q", "retention": "workqueue"}),
        json!({"name": "M", "mirror": {"name": "O"}}),
        json!({"name": "S", "sources": both}),
        json!({"name": "FEW", "sources": [{"name": "O"}, {"name": "M"}], "max_msgs": 1}),
    ] {
        config["num_replicas"] = replicas.into();
        api.add_stream(config);
    }
}

/// `O` has had the odd numbers up to `last`, and `Q` the even ones.
#[track_caller]
fn expect_each_once(api: &mut Api, last: u64) {
    api.expect_last("M", last / 2);
    api.expect_last("S", last);
    api.expect_stream("FEW", |info| {
        let is_idle = |source: &Value| source["lag"] == 0 && source["active"].as_i64() > Some(0);
        info["state"]["last_seq"].as_u64() >= Some(last)
            && info["sources"].as_array().unwrap().iter().all(is_idle)
    });
    api.expect_last("FEW", last);
    api.expect_empty("Q");
    assert_eq!(api.stored("M"), api.stored("O"));
    let (odd, even): (Vec<_>, Vec<_>) = api.numbers("S").into_iter().partition(|it| it % 2 == 1);
    assert_eq!([odd, even], [1, 2].map(|first| Vec::from_iter((first..=last).step_by(2))));
}

fn publish_round(api: &mut Api, round: u64) {
    for (subject, first) in [("O", 1), ("Q", 2)] {
        api.count(subject, (round * ROUND + first..=(round + 1) * ROUND).step_by(2), 1);
    }
}

#[test]
fn a_server_that_is_killed_goes_on_where_it_was() {
    let mut server = start(Kind::Midge(2), ENABLED);
    add_streams(&mut Api::of(&server), 1);
    for round in 0..4 {
        let mut api = Api::of(&server);
        api.expect_last("FEW", round * ROUND);
        publish_round(&mut api, round);
        let signal = if round == 2 { libc::SIGTERM } else { libc::SIGKILL };
        server = server.replace(signal, Kind::Midge(round as usize + 1));
    }
    expect_each_once(&mut Api::of(&server), 4 * ROUND);
    let jsz = server.monitor("/jsz?consumers=true&direct-consumers=true");
    let streams = jsz["account_details"][0]["stream_detail"].as_array().unwrap();
    let origins = streams.iter().flat_map(|it| [&it["mirror"]["name"], &it["sources"][1]["name"]]);
    assert_eq!(origins.filter_map(Value::as_str).collect::<Vec<_>>(), ["M", "O", "Q"]);
    let origin = streams.iter().find(|it| it["name"] == "O").unwrap();
    assert!(origin["consumer_detail"].is_null() && origin["direct_consumer_detail"].is_array());
}

#[test]
fn a_new_leader_at_either_end_goes_on_where_the_last_was() {
    let mut cluster = Cluster::start(3, "");
    add_streams(&mut Api::of(&cluster[0]), 3);
    for (round, stream) in (0..).zip(["S", "O", "FEW"]) {
        let mut api = Api::of(&cluster[0]);
        api.expect_last("FEW", round * ROUND);
        let leader = poll("a leader", || {
            let info = api.call(&format!("STREAM.INFO.{stream}"), Value::Null);
            info["cluster"]["leader"].as_str().map(Cluster::place)
        });
        // Their answers come after their leaders' subscriptions.
        for name in ["O", "Q"] {
            api.expect_stream(name, |info| info["error"].is_null());
        }
        publish_round(&mut api, round);
        cluster.kill(leader);
        cluster.restart(leader);
        cluster.expect_healthy();
    }
    expect_each_once(&mut Api::of(&cluster[0]), 3 * ROUND);
}
