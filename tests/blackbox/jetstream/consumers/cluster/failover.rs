//! Consumers whose leaders, or whose stream's, come and go.

use std::time::Duration;

use serde_json::{Value, json};

use super::super::{
    Delivery, FAR_OFF, INBOX, SHORT, assert_error, expect_event, listen, nanos, seqs,
};
use super::{Client, await_info, servers, start};
use crate::support::{assert_fields, poll};

#[test]
fn a_successor_has_every_confirmed_ack_and_repeats_only_the_rest() {
    let (mut cluster, mut client) = start(json!({}), 6);
    client.add("C", json!({"ack_wait": nanos(Duration::from_secs(2))}));
    client.place_leaders(0, 1);
    let deliveries = client.fetch(4);
    client.ack([0, 1, 3].map(|at| &deliveries[at]));

    let mut events = listen(&cluster[2], "$JS.EVENT.ADVISORY.CONSUMER.LEADER_ELECTED.S.C");
    cluster.kill(1);
    let info = client.await_successor(1);
    let leader = json!({"leader": info["cluster"]["leader"]});
    expect_event(&mut events, "advisory.v1.consumer_leader_elected", leader);
    assert_fields(&info, json!({"num_ack_pending": 1, "num_pending": 2}));
    let mut rest = client.fetch(3);
    rest.sort_by_key(|delivery| delivery.seq);
    assert_eq!((seqs(&rest), rest[0].count), (vec![3, 5, 6], 2));
    client.ack(&rest);
    client.expect_info(json!({"ack_floor": [7, 6], "num_ack_pending": 0}));
}

#[test]
fn waiting_pulls_hear_of_each_change_of_leader() {
    let (mut cluster, mut client) = start(json!({}), 0);
    client.add("C", json!({}));
    client.place_leaders(0, 1);
    client.pull(5).expect_info(json!({"num_waiting": 1}));
    client.place_leaders(0, 2);
    client.expect_status("409 Leadership Change");

    client.pull(5).expect_info(json!({"num_waiting": 1}));
    // Followers hear of a pull only after a moment. The info shows that the leader has run since.
    std::thread::sleep(SHORT);
    client.expect_info(json!({"num_waiting": 1}));
    cluster.kill(2);
    client.expect_status("409 Leadership Change");
    client.store(&["s.a"]);
    assert_eq!(seqs(&client.fetch(1)), [1]);
}

#[test]
fn a_pull_through_another_server_hears_that_a_lone_replica_stops() {
    let (mut cluster, mut client) = start(json!({}), 0);
    let home = servers(&client.add("C", json!({"num_replicas": 1})))[0];
    let mut client = Client::of(&cluster[(home + 1) % 3]);
    client.store(&["s.a"]);
    client.pull(5).next();
    cluster[home].process.signal(libc::SIGTERM);
    client
        .expect_status("409 Server Shutdown\r\nNats-Pending-Messages: 4\r\nNats-Pending-Bytes: 0");
}

#[test]
fn a_push_consumer_goes_on_to_a_subscriber_on_another_server() {
    let (mut cluster, mut client) = start(json!({}), 2);
    client.add("C", json!({"deliver_subject": INBOX}));
    let deliveries = client.take(2);
    client.ack(&deliveries);
    client.place_leaders(0, 2);
    cluster.kill(2);
    client.store(&["s.a"]);
    let next = client.next();
    assert_eq!((next.seq, next.consumer_seq, next.count), (3, 3, 1));
}

#[test]
fn without_a_quorum_no_ack_is_confirmed_and_no_info_given() {
    let (mut cluster, mut client) = start(json!({}), 1);
    client.add("C", json!({}));
    client.place_leaders(0, 0);
    let mut events = listen(&cluster[0], "$JS.EVENT.ADVISORY.CONSUMER.QUORUM_LOST.S.C");
    let delivery = client.fetch(1).remove(0);
    client.expect_info(json!({"num_ack_pending": 1}));
    cluster.freeze(1);
    cluster.freeze(2);
    client.api.send(delivery.reply(), &[], "+ACK");
    // An answer to the ack would come before this one.
    assert_error(&client.api.call("CONSUMER.INFO.S.C", Value::Null), 10008);
    expect_event(&mut events, "advisory.v1.consumer_quorum_lost", json!({}));
}

#[test]
fn a_confirmed_ack_has_removed_its_message_whoever_leads() {
    for retention in ["workqueue", "interest"] {
        let (mut cluster, mut client) = start(json!({"retention": retention}), 0);
        client.add("C", json!({}));
        client.store(&["s.a"; 4]);
        client.place_leaders(1, 2);
        let deliveries = client.fetch(4);
        client.ack(&deliveries[..1]);
        assert_eq!(client.api.state("S")["messages"], 3);

        // This one is committed while the stream's leader can do nothing about it.
        cluster.freeze(1);
        client.inbox.send(format!("PUB {} 0\r\n\r\n", deliveries[1].reply())).sync();
        cluster.kill(1);
        await_info(&mut client.api, "STREAM.INFO.S", |info| info["state"]["messages"] == 2);

        cluster.restart(1);
        cluster.expect_healthy();
        cluster.kill(2);
        client.await_successor(2);
        client.ack(&deliveries[3..]);
        let state = client.api.state("S");
        assert_fields(&state, json!({"messages": 1, "first_seq": 3}));
    }
}

#[test]
fn a_server_that_was_away_learns_which_consumers_came_and_went() {
    let (mut cluster, mut client) = start(json!({}), 3);
    client.add("gone", json!({}));
    client.add("C", json!({}));
    client.place_leaders(0, 0);
    cluster.kill(2);
    client.delete("gone");
    client.add("new", json!({}));
    client.add("C", json!({"description": "changed"}));
    let deliveries = client.fetch(2);
    client.ack(&deliveries);

    cluster.restart(2);
    client.place_leaders(2, 2);
    let names = client.api.ok("CONSUMER.NAMES.S", Value::Null);
    assert_eq!(names["consumers"], json!(["C", "new"]));
    assert_eq!(client.info()["config"]["description"], "changed");
    assert_eq!(seqs(&client.fetch(1)), [3]);
}

#[test]
fn consumers_keep_their_places_when_all_servers_are_killed() {
    let (mut cluster, mut client) = start(json!({}), 3);
    client.add("C", json!({}));
    client.add("memory", json!({"mem_storage": true}));
    let deliveries = [client.fetch(2), client.fetch_from("memory", 2)];
    client.ack(deliveries.iter().flatten());
    (0..3).for_each(|at| cluster.kill(at));
    (0..3).for_each(|at| cluster.restart(at));
    cluster.expect_healthy();

    let mut client = Client::of(&cluster[1]);
    for (name, next) in [("C", 3), ("memory", 1)] {
        let info = await_info(&mut client.api, &format!("CONSUMER.INFO.S.{name}"), |_| true);
        assert_eq!(info["ack_floor"]["stream_seq"], next - 1);
        assert_eq!(seqs(&client.fetch_from(name, 1)), [next]);
    }
}

#[test]
fn the_loss_of_its_only_server_ends_an_ephemeral_and_leaves_a_durable_offline() {
    let (mut cluster, mut client) = start(json!({}), 0);
    let mut doomed = Client::of(&cluster[2]);
    let ephemeral =
        json!({"durable_name": "", "inactive_threshold": nanos(Duration::from_secs(1))});
    doomed.add("C", json!({"num_replicas": 1}));
    let info = doomed.add("E", ephemeral);
    doomed.pull_from("E", INBOX, 1);
    assert_eq!([servers(&info), servers(&doomed.info())], [[2], [2]]);
    client.add("R", json!({}));

    super::lead_from(&mut client.api, "STREAM", "S", 0);
    cluster.kill(2);
    poll("the ephemeral's deletion", || {
        let names = client.api.call("CONSUMER.NAMES.S", Value::Null);
        (names["consumers"] == json!(["C", "R"])).then_some(())
    });
    assert_error(&client.api.call("CONSUMER.INFO.S.C", Value::Null), 10119);
    let list = client.api.ok("CONSUMER.LIST.S", Value::Null);
    assert_fields(&list, json!({"total": 2, "missing": ["C"]}));
    assert_eq!(list["consumers"][0]["name"], "R");
    client.delete("C");
}

#[test]
fn a_successor_keeps_a_pause_and_a_reset_and_pins_anew() {
    let (mut cluster, mut client) = start(json!({}), 3);
    client.add("C", json!({"priority_policy": "pinned_client", "priority_groups": ["g"]}));
    client.place_leaders(0, 1);
    client.pull(json!({"group": "g"})).next();
    let pin = client.info()["priority_groups"][0]["pinned_client_id"].take();
    client.order("RESET", json!({"seq": 3}));
    client.order("PAUSE", json!({"pause_until": FAR_OFF}));

    cluster.kill(1);
    assert_fields(&client.await_successor(1), json!({"paused": true, "num_pending": 1}));
    client.order("PAUSE", Value::Null);
    // The first pull may be among those that the successor has heard of.
    client.inbox = listen(&cluster[0], "anew");
    let refusal = client.pull_from("C", "anew", json!({"group": "g", "id": pin})).inbox.message();
    assert!(refusal.headers.starts_with("NATS/1.0 423 "), "{refusal:?}");
    assert_eq!(client.pull_from("C", "anew", json!({"group": "g"})).next().seq, 3);
}

#[test]
fn a_mirror_that_asks_a_successor_again_gets_all_that_it_has_not_acknowledged() {
    let (mut cluster, mut client) = start(json!({"retention": "workqueue"}), 2);
    client.feed("first", 1);
    client.place_leaders(0, 1);
    client.inbox = listen(&cluster[0], "first");
    client.past_heartbeats();
    client.inbox = cluster[0].client();
    client.expect_info(json!({"push_bound": null, "num_ack_pending": 2}));

    cluster.kill(1);
    client.await_successor(1);
    let start = json!({"consumer_seq": 0, "stream_seq": 0});
    assert_fields(&client.feed("second", 2), json!({"delivered": start, "num_pending": 2}));
    client.inbox.send("SUB second 1\r\n");
    let next = Delivery::of(client.past_heartbeats());
    assert_eq!((next.seq, next.consumer_seq, next.count), (1, 1, 1));
}
