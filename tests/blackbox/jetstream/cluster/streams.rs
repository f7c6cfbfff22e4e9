//! A stream's leader and its followers. The stream is `S` on `s.>`, with three replicas.

use std::time::Duration;

use serde_json::{Value, json};

use crate::jetstream::{Api, assert_error};
use crate::support::cluster::Cluster;
use crate::support::{Connection, KIB, MIB, assert_fields, eventually, poll};

const ADVISORIES: &str = "$JS.EVENT.ADVISORY.STREAM.>";
const STEP_DOWN: &str = "STREAM.LEADER.STEPDOWN.S";

/// Returns the leader's place, and then the followers'.
#[track_caller]
fn add_stream(cluster: &Cluster, extra: Value) -> [usize; 3] {
    let mut config = json!({"name": "S", "subjects": ["s.>"], "num_replicas": 3});
    config.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
    let mut api = Api::of(&cluster[0]);
    api.add_stream(config);
    let leader = poll("the followers to be current", || {
        let group = api.ok("STREAM.INFO.S", Value::Null)["cluster"].take();
        let is_current = |at: usize| group["replicas"][at]["current"] == true;
        (is_current(0) && is_current(1)).then(|| Cluster::place(group["leader"].as_str().unwrap()))
    });
    [0, 1, 2].map(|step| (leader + step) % 3)
}

/// Tries again while nobody takes it, as clients do.
#[track_caller]
fn publish(api: &mut Api, subject: &str, headers: &[&str]) -> Value {
    poll("a leader to answer", || {
        serde_json::from_slice(&api.send(subject, headers, "body").answer().payload).ok()
    })
}

fn listen(cluster: &Cluster, at: usize, pattern: &str) -> Connection {
    let mut listener = cluster[at].client();
    listener.send(format!("SUB {pattern} 1\r\n")).sync();
    // The others have heard of that once they have heard of a later one.
    let mut echo = cluster[at].client();
    let marker = format!("marker.{}", echo.info["client_id"]);
    echo.send(format!("SUB {marker} 1\r\n")).sync();
    for server in cluster.running() {
        let mut api = Api::of(server);
        eventually("interest to spread", || {
            api.send(&marker, &[], "").connection.messages().is_empty()
        });
    }
    listener
}

#[track_caller]
fn advisory(listener: &mut Connection, event: &str) -> Value {
    let message = listener.message();
    assert_eq!(message.subject, format!("$JS.EVENT.ADVISORY.STREAM.{event}.S"));
    serde_json::from_slice(&message.payload).unwrap()
}

#[test]
fn the_next_leader_decides_as_the_last_would_have() {
    for storage in ["file", "memory"] {
        let mut cluster = Cluster::start(3, "");
        let config = json!({"storage": storage, "allow_msg_ttl": true});
        let [leader, follower, _] = add_stream(&cluster, config);
        let mut api = Api::of(&cluster[follower]);
        assert_eq!(publish(&mut api, "s.a", &["Nats-TTL: 1"])["seq"], 1);
        assert_eq!(publish(&mut api, "s.b", &["Nats-Msg-Id: once"])["seq"], 2);
        cluster.kill(leader);

        let info = api.ok("STREAM.INFO.S", Value::Null);
        assert_ne!(info["cluster"]["leader"], format!("s{leader}"));
        let again = publish(&mut api, "s.b", &["Nats-Msg-Id: once"]);
        assert_fields(&again, json!({"seq": 2, "duplicate": true}));
        assert_error(&publish(&mut api, "s.b", &["Nats-Expected-Last-Subject-Sequence: 0"]), 10071);
        assert_eq!(publish(&mut api, "s.b", &["Nats-Expected-Last-Msg-Id: once"])["seq"], 3);
        eventually("the first to expire", || api.state("S")["first_seq"] == 2);
    }
}

#[test]
fn without_a_quorum_nothing_is_acknowledged_or_judged() {
    let mut cluster = Cluster::start(3, "");
    let [leader, followers @ ..] = add_stream(&cluster, json!({}));
    let mut listener = listen(&cluster, leader, ADVISORIES);
    let [mut writer, mut judged, mut reader] = [(); 3].map(|()| Api::of(&cluster[leader]));
    assert_eq!(publish(&mut writer, "s.a", &["Nats-Msg-Id: once"])["seq"], 1);
    followers.into_iter().for_each(|at| cluster.freeze(at));

    // Nothing is in flight before these, so only their barrier holds them back.
    judged.send("s.a", &["Nats-Msg-Id: once"], "");
    judged.send("s.a", &["Nats-Expected-Last-Sequence: 7"], "").connection.sync();
    reader.send("$JS.API.STREAM.MSG.GET.S", &[], r#"{"seq":1}"#).connection.sync();
    writer.send("s.a", &[], "in doubt");
    let lost = advisory(&mut listener, "QUORUM_LOST");
    assert_eq!(lost["type"], "io.nats.jetstream.advisory.v1.stream_quorum_lost");
    assert_error(&reader.json(), 10008);
    for api in [&mut writer, &mut judged] {
        api.connection.sync();
    }

    followers.into_iter().for_each(|at| cluster.thaw(at));
    advisory(&mut listener, "LEADER_ELECTED");
    eventually("a read", || {
        reader.call("STREAM.MSG.GET.S", json!({"seq": 1}))["message"]["seq"] == 1
    });
    assert!(publish(&mut writer, "s.a", &[])["seq"].as_u64() > Some(1));
    judged.connection.sync();
}

#[test]
fn a_flood_without_a_quorum_takes_bounded_memory() {
    const FLOOD: usize = 128 * MIB;
    let mut cluster = Cluster::start(3, "");
    let [leader, followers @ ..] = add_stream(&cluster, json!({}));
    followers.into_iter().for_each(|at| cluster.freeze(at));
    let before = cluster[leader].process.peak_memory();
    let mut publisher = cluster[leader].client();
    let frame = format!("PUB s.a {}\r\n{}\r\n", 64 * KIB, "x".repeat(64 * KIB));
    for _ in 0..FLOOD / frame.len() {
        publisher.send(&frame);
    }
    publisher.sync();
    let growth = cluster[leader].process.peak_memory() - before;
    assert!(growth < FLOOD / 2, "it grew by {} MiB", growth / MIB);
}

#[test]
fn a_leader_that_was_replaced_in_its_sleep_tells_nothing_stale() {
    let mut cluster = Cluster::start(3, "");
    let [leader, follower, _] = add_stream(&cluster, json!({}));
    let (mut stale, mut fresh) = (Api::of(&cluster[leader]), Api::of(&cluster[follower]));
    let mut listener = listen(&cluster, follower, ADVISORIES);
    cluster.freeze(leader);
    advisory(&mut listener, "LEADER_ELECTED");
    eventually("a write", || {
        let mut api = Api::of(&cluster[follower]);
        api.connection = api.connection.with_patience(Duration::from_secs(1));
        let answer = api.send("s.a", &["Nats-Msg-Id: new"], "").connection.try_message();
        answer.is_some_and(|answer| answer.headers.is_empty())
    });

    stale.send("$JS.API.STREAM.INFO.S", &[], "");
    cluster.thaw(leader);
    assert_eq!(stale.json()["state"]["last_seq"], 1);
    assert_eq!(fresh.state("S")["last_seq"], 1);
}

#[test]
fn a_leader_steps_down_for_the_server_that_is_preferred() {
    let cluster = Cluster::start(3, "");
    let [leader, follower, heir] = add_stream(&cluster, json!({})).map(|at| format!("s{at}"));
    let mut listener = listen(&cluster, 0, ADVISORIES);
    let mut api = Api::of(&cluster[Cluster::place(&follower)]);
    for (placement, words) in [
        (json!({"preferred": leader}), format!("preferred server {leader:?} is already leader")),
        (json!({"preferred": "s9"}), r#"preferred server "s9" not known"#.into()),
        (json!({"tags": ["none"]}), "no replacement peer connected".into()),
    ] {
        let answer = api.call(STEP_DOWN, json!({"placement": placement}));
        assert_fields(&answer["error"], json!({"err_code": 10005, "description": words}));
    }

    assert_eq!(api.ok(STEP_DOWN, json!({"placement": {"preferred": heir}}))["success"], true);
    assert_eq!(api.ok("STREAM.INFO.S", Value::Null)["cluster"]["leader"], heir);
    let elected = advisory(&mut listener, "LEADER_ELECTED");
    assert_fields(&elected, json!({"stream": "S", "leader": heir, "account": null}));
    assert_eq!(elected["replicas"].as_array().unwrap().len(), 2);
    api.ok(STEP_DOWN, Value::Null);
    assert_ne!(advisory(&mut listener, "LEADER_ELECTED")["leader"], heir);
}

#[test]
fn handovers_under_load_leave_no_publish_in_doubt() {
    const BURST_LEN: usize = 200;
    let cluster = Cluster::start(3, "");
    add_stream(&cluster, json!({}));
    let mut operator = Api::of(&cluster[0]);
    let mut acknowledged = 0;
    for _ in 0..6 {
        let info = operator.ok("STREAM.INFO.S", Value::Null);
        // On the leader's own server a publish cannot cross the news that it has made way.
        let leader = Cluster::place(info["cluster"]["leader"].as_str().unwrap());
        let mut writer = Api::of(&cluster[leader]);
        operator.send(&format!("$JS.API.{STEP_DOWN}"), &[], "");
        let mut is_turned_away = false;
        while !is_turned_away {
            for _ in 0..BURST_LEN {
                writer.send("s.a", &[], "body");
            }
            for _ in 0..BURST_LEN {
                let is_stored = !writer.answer().headers.starts_with("NATS/1.0 503");
                acknowledged += usize::from(is_stored);
                is_turned_away |= !is_stored;
            }
        }
        assert_eq!(operator.json()["success"], true);
    }
    assert_eq!(operator.state("S")["messages"], acknowledged);
}

#[test]
fn what_a_stream_announces_is_announced_once() {
    let cluster = Cluster::start(3, "");
    let mut advisories = listen(&cluster, 0, "$JS.EVENT.ADVISORY.STREAM.*.S");
    let mut copies = listen(&cluster, 0, "copy.>");
    let republish = json!({"src": "s.>", "dest": "copy.>"});
    let [_, follower, _] = add_stream(&cluster, json!({"republish": republish}));
    let mut api = Api::of(&cluster[follower]);
    for subject in ["s.a", "s.b"] {
        publish(&mut api, subject, &[]);
        assert_eq!(copies.message().subject, subject.replace("s.", "copy."));
    }
    let mut config = api.ok("STREAM.INFO.S", Value::Null)["config"].take();
    config["max_msgs"] = 1.into();
    assert_eq!(api.ok("STREAM.UPDATE.S", config)["state"]["messages"], 1);
    api.ok("STREAM.DELETE.S", Value::Null);
    for event in ["CREATED", "LEADER_ELECTED", "UPDATED", "DELETED"] {
        advisory(&mut advisories, event);
    }
    advisories.sync();
    copies.sync();
}

#[test]
fn followers_answer_direct_gets_while_they_have_a_leader() {
    let mut cluster = Cluster::start(3, "");
    let [leader, follower, other] = add_stream(&cluster, json!({"allow_direct": true}));
    let mut api = Api::of(&cluster[follower]);
    let mut get = || api.send("$JS.API.DIRECT.GET.S.s.a", &[], "").answer();
    publish(&mut Api::of(&cluster[leader]), "s.a", &[]);
    eventually("the message", || get().payload == b"body");
    // That answer may have been another's.
    cluster[follower].expect_page("/jsz", |page| page["messages"] == 1);
    cluster.expect_healthy();

    // Until it misses them, it is the only one that can answer.
    cluster.freeze(leader);
    cluster.freeze(other);
    let mut impatient = Api::of(&cluster[follower]);
    impatient.connection = impatient.connection.with_patience(Duration::from_millis(20));
    eventually("its own answer", || {
        let answer = impatient.send("$JS.API.DIRECT.GET.S.s.a", &[], "").connection.try_message();
        answer.is_some_and(|answer| answer.payload == b"body")
    });
    cluster.kill(leader);
    cluster.kill(other);
    eventually("it to withdraw", || get().headers.starts_with("NATS/1.0 503"));
}

#[test]
fn a_silent_server_gets_no_share_of_the_direct_gets() {
    let mut cluster = Cluster::start(3, "");
    let [leader, follower, _] = add_stream(&cluster, json!({"allow_direct": true}));
    publish(&mut Api::of(&cluster[leader]), "s.a", &[]);
    cluster.freeze(follower);
    cluster[leader].expect_log("is offline");
    eventually("every get to be answered", || {
        let mut api = Api::of(&cluster[leader]);
        api.connection = api.connection.with_patience(Duration::from_secs(1));
        (0..50).all(|_| {
            api.send("$JS.API.DIRECT.GET.S.s.a", &[], "").connection.try_message().is_some()
        })
    });
    assert!(!cluster[leader].log().contains("Stale Connection"));
}

#[test]
fn an_atomic_batch_may_be_longer_than_a_route_holds() {
    const COUNT: usize = 12;
    let cluster = Cluster::start(3, "max_pending: 4MB");
    let [leader, ..] = add_stream(&cluster, json!({"allow_atomic": true}));
    let mut api = Api::of(&cluster[leader]);
    for number in 1..=COUNT {
        let place = format!("Nats-Batch-Sequence: {number}");
        let headers = ["Nats-Batch-Id: b", &place, "Nats-Batch-Commit: 1"];
        api.send("s.a", &headers[..2 + number / COUNT], "x".repeat(MIB / 2));
    }
    (1..COUNT).for_each(|_| assert!(api.answer().payload.is_empty()));
    assert_fields(&api.json(), json!({"seq": COUNT, "count": COUNT}));
    cluster.running().for_each(|it| _ = it.expect_page("/jsz", |page| page["messages"] == COUNT));
}

#[test]
fn a_message_that_no_entry_could_hold_is_refused() {
    let cluster = Cluster::start(3, "max_payload: 80MB, max_pending: 80MB");
    let [leader, ..] = add_stream(&cluster, json!({"storage": "memory"}));
    let mut api = Api::of(&cluster[leader]);
    assert!(api.publish("s.a", &[], vec![0; 73 * MIB])["error"].is_object());
    assert_eq!(publish(&mut api, "s.a", &[])["seq"], 1);
}

#[test]
fn a_consumers_leader_takes_no_pull_until_a_quorum_has_confirmed_it() {
    let mut cluster = Cluster::start(3, "");
    add_stream(&cluster, json!({}));
    let mut api = Api::of(&cluster[0]);
    assert_eq!(publish(&mut api, "s.a", &[])["seq"], 1);
    let config = json!({"durable_name": "C", "ack_policy": "explicit"});
    let info = api.ok("CONSUMER.CREATE.S.C", json!({"stream_name": "S", "config": config}));
    let leader = Cluster::place(info["cluster"]["leader"].as_str().unwrap());
    let mut puller = Api::of(&cluster[leader]);
    (0..3).filter(|&at| at != leader).for_each(|at| cluster.freeze(at));

    // For all that it knows, the others have gone on, and confirmed that message's ack.
    let answer = puller.send("$JS.API.CONSUMER.MSG.NEXT.S.C", &[], "").connection.message();
    assert!(answer.headers.starts_with("NATS/1.0 409 Leadership Change"), "{answer:?}");
}
