//! What an operator does to a cluster.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use super::*;

fn tagged(size: usize) -> Cluster {
    let kinds: Vec<_> = (0..size).map(|at| Kind::Midge(at % 2 + 1)).collect();
    Cluster::of(&kinds, |at| format!("server_tags: [t{at}]\n{ACCOUNTS}"))
}

#[test]
fn the_leader_steps_down_for_the_server_that_is_asked_for() {
    let cluster = tagged(3);
    let (mut system, mut watcher) = (operator(&cluster[0]), operator(&cluster[0]).connection);
    watcher.send("SUB $JS.EVENT.ADVISORY.DOMAIN.LEADER_ELECTED 1\r\n").sync();
    let step_down = "META.LEADER.STEPDOWN";
    assert_error(&Api::of(&cluster[0]).call(step_down, Value::Null), 10003);
    let unknown = json!({"placement": {"preferred": "nobody"}});
    assert_error(&system.call(step_down, unknown), 10005);

    let next = format!("s{}", (leader(&cluster[0]) + 1) % 3);
    assert_eq!(system.ok(step_down, json!({"placement": {"preferred": next}}))["success"], true);
    let advisory: Value = serde_json::from_slice(&watcher.message().payload).unwrap();
    assert_fields(&advisory, json!({"leader": next, "cluster": "C"}));
    Api::of(&cluster[1]).add_stream(json!({"name": "S", "num_replicas": 3}));
}

#[test]
fn a_leader_that_steps_down_or_is_removed_answers_every_call() {
    let cluster = tagged(5);
    let (mut api, mut system) = (Api::of(&cluster[0]), operator(&cluster[0]));
    let is_done = AtomicBool::new(false);
    thread::scope(|scope| {
        let caller = scope.spawn(|| {
            for number in (0..500).take_while(|_| !is_done.load(Relaxed)) {
                let answer = ask(&mut api, "CREATE", json!({"name": format!("S{number}")}));
                if answer["error"].is_null() {
                    let delete = format!("STREAM.DELETE.S{number}");
                    eventually("a delete", || api.call(&delete, Value::Null)["success"] == true);
                }
            }
        });
        for name in ["s1", "s2", "s1", "s4", "s3", "s1"] {
            let request = json!({"placement": {"preferred": name}});
            eventually("the leader that is asked for", || {
                system.call("META.LEADER.STEPDOWN", request.clone());
                leader(&cluster[0]) == Cluster::place(name)
            });
            let removal = json!({"peer": name});
            eventually("its removal", || {
                name < "s3" || system.call("SERVER.REMOVE", removal.clone())["success"] == true
            });
        }
        is_done.store(true, Relaxed);
        caller.join().unwrap();
    });
}

#[test]
fn a_stream_is_scaled_and_moved_with_its_messages_and_consumers() {
    let cluster = tagged(3);
    let mut api = Api::of(&cluster[0]);
    let config = |replicas, tags: &[&str]| json!({"name": "S", "num_replicas": replicas, "placement": {"tags": tags}});
    api.add_stream(config(1, &["t0"]));
    api.ok("CONSUMER.CREATE.S.C", json!({"stream_name": "S", "config": {"durable_name": "C"}}));
    fill(&mut api, "S", 10);
    assert_error(&ask(&mut api, "UPDATE", config(3, &["t0"])), 10005);
    assert_error(&ask(&mut api, "UPDATE", config(2, &["t1"])), 10123);

    api.ok("STREAM.UPDATE.S", config(1, &["t1"]));
    expect_streams(&cluster[0], 0);
    settled(&mut api, "S", |servers| servers == ["s1"]);
    eventually("the move's end", || ask(&mut api, "UPDATE", config(3, &[]))["error"].is_null());
    settled(&mut api, "S", |servers| servers.len() == 3);
    api.ok("STREAM.UPDATE.S", config(1, &[]));
    let info = settled(&mut api, "S", |servers| servers.len() == 1);
    assert_eq!(info["state"]["messages"], 10);
    assert_eq!(api.ok("CONSUMER.INFO.S.C", Value::Null)["num_pending"], 10);
    for at in 0..3 {
        expect_streams(&cluster[at], usize::from(servers(&info) == [format!("s{at}")]));
    }
}

#[test]
fn a_move_can_be_cancelled_while_its_target_is_stuck() {
    let mut cluster = tagged(3);
    let (mut api, mut system) = (Api::of(&cluster[0]), operator(&cluster[0]));
    let (start, cancel) = ("ACCOUNT.STREAM.MOVE.A.S", "ACCOUNT.STREAM.CANCEL_MOVE.A.S");
    api.add_stream(json!({"name": "S", "placement": {"tags": ["t0"]}}));
    api.ok("STREAM.UPDATE.S", json!({"name": "S"}));
    fill(&mut api, "S", 5);
    assert_error(&system.call(cancel, Value::Null), 10129);
    assert_error(&system.call(start, json!({"server": "nobody"})), 10044);
    assert_error(&system.call(start, json!({"server": "s1"})), 10040);
    assert_error(&system.call(start, json!({"tags": ["none"]})), 10005);

    // A frozen server counts as online for some seconds.
    let target = if leader(&cluster[0]) == 1 { 2 } else { 1 };
    cluster.freeze(target);
    let request = json!({"server": "s0", "tags": [format!("t{target}")]});
    system.ok(start, request.clone());
    assert_error(&system.call(start, request.clone()), 10124);
    system.ok(cancel, Value::Null);
    cluster.thaw(target);
    settled(&mut api, "S", |servers| servers == ["s0"]);
    fill(&mut api, "S", 1);

    eventually("a move", || system.call(start, request.clone())["error"].is_null());
    expect_streams(&cluster[0], 0);
    let info = settled(&mut api, "S", |servers| servers == [format!("s{target}")]);
    assert_eq!(info["state"]["messages"], 6);
}

#[test]
fn peers_and_servers_are_replaced_when_they_are_removed() {
    let mut cluster = tagged(5);
    let mut api = Api::of(&cluster[0]);
    let before = servers(&api.add_stream(json!({"name": "S", "num_replicas": 3})));
    fill(&mut api, "S", 5);
    assert_error(&api.call("STREAM.PEER.REMOVE.S", json!({"peer": "nobody"})), 10040);
    assert_error(&api.call("STREAM.PEER.REMOVE.S", Value::Null), 10003);
    api.ok("STREAM.PEER.REMOVE.S", json!({"peer": before[0]}));
    let after = servers(&settled(&mut api, "S", |it| it.len() == 3 && !it.contains(&before[0])));
    expect_streams(&cluster[Cluster::place(&before[0])], 0);

    let [live, dead] = [1, 2].map(|at| Cluster::place(&after[at]));
    api.add_stream(json!({"name": "LONE", "placement": {"tags": [format!("t{dead}")]}}));
    fill(&mut api, "LONE", 1);
    cluster.stop(dead);
    assert_error(&api.call("STREAM.INFO.LONE", Value::Null), 10118);
    assert_error(&api.call("STREAM.PEER.REMOVE.LONE", json!({"peer": after[2]})), 10075);
    let mut system = operator(&cluster[0]);
    for name in &after[1..] {
        eventually("its removal", || {
            system.call("SERVER.REMOVE", json!({"peer": name}))["success"] == true
        });
        assert_error(&system.call("SERVER.REMOVE", json!({"peer": name})), 10044);
    }
    let info =
        settled(&mut api, "S", |it| it.len() == 3 && !it.iter().any(|it| after[1..].contains(it)));
    assert_eq!(info["state"]["messages"], 5);
    expect_streams(&cluster[live], 0);
    assert_eq!(Api::of(&cluster[live]).ok("STREAM.NAMES", Value::Null)["total"], 2);

    // It brings back the stream that only it had, and drops the one that went on without it.
    cluster.restart(dead);
    expect_streams(&cluster[dead], 1);
    assert_eq!(settled(&mut api, "LONE", |it| it == &after[2..])["state"]["messages"], 1);
}
