//! What a consumer remembers when its server is killed, and what it says when that stops.

use libc::{SIGKILL, SIGTERM};

use super::*;
use crate::jetstream::ENABLED;
use crate::support::{Kind, Launch};

/// Runs `before`, ends the server, and runs `after` on one with another number of shards.
fn across_a_restart(before: impl Fn(&Server), after: impl Fn(&mut Client)) {
    let cases =
        [(Kind::Midge(1), SIGKILL, Kind::Midge(3)), (Kind::Midge(4), SIGTERM, Kind::Midge(1))];
    for (first, signal, second) in cases {
        let server = Launch::of(first).config(ENABLED).start();
        before(&server);
        after(&mut Client::of(&server.end(signal, second).config(ENABLED).start()));
    }
}

#[test]
fn confirmed_acks_hold_and_the_rest_comes_again() {
    across_a_restart(
        |server| {
            let mut client = Client::with_consumer(server, 300, json!({}));
            let got = client.fetch(299);
            client.say(&got[1], "-NAK");
            client.fetch(1);
            client.say(&got[5], &format!("-NAK {}", json!({"delay": nanos(LONG)})));
            client.ack(got.iter().filter(|delivery| ![2, 4, 6].contains(&delivery.seq)));
        },
        |client| {
            client.expect_info(json!({
                "delivered": [300, 299], "ack_floor": [1, 1],
                "num_ack_pending": 3, "num_redelivered": 1, "num_pending": 1,
            }));
            assert_eq!(client.fetch(1)[0].seq, 300);
            client.add("C", json!({"ack_wait": nanos(SHORT)}));
            let again: Vec<_> = client.fetch(2).iter().map(|it| (it.seq, it.count)).collect();
            assert_eq!(again, [(4, 2), (2, 3)]);
        },
    );
}

#[test]
fn confirmed_calls_hold_and_consumers_in_memory_are_gone() {
    across_a_restart(
        |server| {
            let mut client = Client::with_consumer(server, 1, json!({}));
            client.add("C", json!({"description": "updated"}));
            client.add("deleted", json!({}));
            client.add("memory", json!({"mem_storage": true}));
            client.add("push", json!({"deliver_subject": "out"}));
            client.delete("deleted");
        },
        |client| {
            let names = client.api.ok("CONSUMER.NAMES.S", Value::Null);
            assert_eq!(names["consumers"], json!(["C", "push"]));
            assert_eq!(client.info()["config"]["description"], "updated");
            client.inbox.send("SUB out 2\r\n");
            assert_eq!(client.next().seq, 1);
        },
    );
}

#[test]
fn last_per_subject_goes_on_where_it_was() {
    across_a_restart(
        |server| {
            let subjects = ["s.a", "s.b", "s.c", "s.b", "s.c"];
            let mut client = Client::with_stream(server, json!({}), &subjects);
            client.add("C", json!({"deliver_policy": "last_per_subject", "filter_subject": "s.*"}));
            client.store(&["s.b"]);
            let got = client.fetch(1);
            client.ack(&got);
        },
        |client| {
            client.expect_info(json!({"num_pending": 3}));
            assert_eq!(seqs(&client.fetch(3)), [4, 5, 6]);
        },
    );
}

#[test]
fn a_work_queue_keeps_just_what_was_never_acknowledged() {
    across_a_restart(
        |server| {
            let subjects = ["s.b", "s.a", "s.a", "s.b", "s.b"];
            let mut client =
                Client::with_stream(server, json!({"retention": "workqueue"}), &subjects);
            client.add("C", json!({"filter_subject": "s.a", "max_deliver": 1}));
            let got = client.fetch(2);
            client.ack(&got[1..]);
            client.say(&got[0], "-NAK");
            // The first message was passed over, not consumed.
            client.add("C", json!({"filter_subject": "s.*", "max_deliver": 1}));
            let got = client.fetch(1);
            client.ack(&got);
        },
        |client| {
            client.expect_info(json!({"num_ack_pending": 0, "num_pending": 1}));
            client.delete("C");
            client.add("C", json!({}));
            assert_eq!(seqs(&client.fetch(3)), [1, 2, 5]);
        },
    );
}

#[test]
fn an_interest_stream_drops_what_only_a_consumer_in_memory_needed() {
    across_a_restart(
        |server| {
            let mut client = Client::with_stream(server, json!({"retention": "interest"}), &[]);
            client.add("C", json!({}));
            client.add("memory", json!({"mem_storage": true}));
            client.store(&["s.a"; 3]);
            let got = client.fetch(2);
            client.ack(&got);
            client.expect_stored(3);
        },
        |client| client.expect_stored(1),
    );
}

#[test]
fn a_pause_and_a_reset_hold_and_a_direct_consumer_is_gone() {
    across_a_restart(
        |server| {
            let mut client = Client::with_consumer(server, 1, json!({}));
            client.order("RESET", json!({"seq": 3}));
            client.order("PAUSE", json!({"pause_until": FAR_OFF}));
            client.add(
                "direct",
                json!({"durable_name": "", "deliver_subject": "out", "direct": true}),
            );
        },
        |client| {
            client.store(&["s.a"; 2]);
            client.expect_info(json!({"paused": true, "delivered": [0, 2], "num_pending": 1}));
            assert_error(&client.api.call("CONSUMER.INFO.S.direct", Value::Null), 10014);
        },
    );
}

#[test]
fn a_stop_tells_each_waiting_pull_what_it_had_left() {
    for kind in [Kind::NatsServer, Kind::Midge(1), Kind::Midge(4)] {
        let mut server = Launch::of(kind).config(ENABLED).start();
        let mut client = Client::with_consumer(&server, 2, json!({}));
        client.add("memory", json!({"mem_storage": true, "deliver_policy": "new"}));
        client.pull(5).take(2);
        let mut other = Client { api: Api::of(&server), inbox: listen(&server, "other") };
        other.pull_from("memory", "other", json!({"batch": 7, "max_bytes": 900}));
        poll("the other pull", || {
            (other.api.ok("CONSUMER.INFO.S.memory", Value::Null)["num_waiting"] == 1).then_some(())
        });
        server.process.signal(SIGTERM);
        client.expect_status(
            "409 Server Shutdown\r\nNats-Pending-Messages: 3\r\nNats-Pending-Bytes: 0",
        );
        other.expect_status(
            "409 Server Shutdown\r\nNats-Pending-Messages: 7\r\nNats-Pending-Bytes: 900",
        );
    }
}
