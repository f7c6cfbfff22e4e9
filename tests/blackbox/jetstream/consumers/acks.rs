//! Acks of every kind, and what happens without them.

use std::time::Instant;

use super::*;

#[test]
fn the_floor_waits_for_the_oldest_explicit_ack() {
    everywhere(|server| {
        let mut client = Client::with_consumer(server, 4, json!({}));
        let got = client.fetch(4);
        client.ack([&got[2], &got[1], &got[1]]);
        client.expect_info(json!({"ack_floor": [0, 0], "num_ack_pending": 2}));
        client.say(&got[0], "");
        client.expect_info(json!({"ack_floor": [3, 3], "num_ack_pending": 1}));
        client.say(&got[3], "+OK");
        client.expect_info(json!({"ack_floor": [4, 4], "num_ack_pending": 0}));
    });
}

#[test]
fn the_policy_all_covers_earlier_messages_and_none_needs_no_ack() {
    everywhere(|server| {
        let mut client = Client::with_consumer(server, 4, json!({"ack_policy": "all"}));
        let got = client.fetch(4);
        client.ack([&got[2], &got[0]]);
        client.expect_info(json!({"ack_floor": [3, 3], "num_ack_pending": 1}));
        client.say(&got[3], "-NAK");
        client.fetch(1);
        client.ack([&got[3]]);
        client.expect_info(json!({"ack_floor": [5, 4], "num_ack_pending": 0}));

        client.delete("C");
        client.add("C", json!({"ack_policy": "none"}));
        client.fetch(3);
        client.expect_info(json!({"ack_floor": [3, 3], "num_ack_pending": 0}));
    });
}

#[test]
fn what_is_not_acknowledged_in_time_comes_again() {
    everywhere(|server| {
        let mut client = Client::with_consumer(server, 3, json!({}));
        let start = Instant::now();
        let got = client.fetch(3);
        client.ack([&got[1]]);
        client.add("C", json!({"ack_wait": nanos(SHORT)}));
        let again = client.fetch(2);
        assert!(start.elapsed() >= SHORT);
        let numbers: Vec<_> = again.iter().map(|it| (it.seq, it.consumer_seq, it.count)).collect();
        assert_eq!(numbers, [(1, 4, 2), (3, 5, 2)]);
        client.expect_info(json!({"delivered": [5, 3], "num_redelivered": 2}));
        client.ack(&again);
        client.expect_info(json!({"ack_floor": [5, 3], "num_redelivered": 0}));
    });
}

#[test]
fn backoff_sets_each_wait_and_max_deliver_ends_them() {
    everywhere(|server| {
        let mut events = listen(server, "$JS.EVENT.ADVISORY.CONSUMER.MAX_DELIVERIES.S.C");
        let config = json!({"backoff": [nanos(SHORT / 4), nanos(SHORT)], "max_deliver": 3});
        let mut client = Client::with_consumer(server, 1, config);
        let start = Instant::now();
        client.pull(9);
        for (count, waited) in [(1, Duration::ZERO), (2, SHORT / 4), (3, SHORT / 4 + SHORT)] {
            assert_eq!(client.next().count, count);
            assert!(start.elapsed() >= waited);
        }
        expect_event(
            &mut events,
            "advisory.v1.max_deliver",
            json!({"stream_seq": 1, "deliveries": 3}),
        );
        client
            .expect_info(json!({"delivered": [3, 1], "num_ack_pending": 0, "num_redelivered": 1}));
    });
}

#[test]
fn naked_messages_come_again_in_the_order_of_their_naks() {
    everywhere(|server| {
        let mut events = listen(server, "$JS.EVENT.ADVISORY.CONSUMER.MSG_NAKED.S.C");
        let mut client = Client::with_consumer(server, 4, json!({}));
        let got = client.fetch(3);
        client.say(&got[2], "-NAK");
        client.say(&got[0], "-NAK");
        let fields = json!({"stream_seq": 3, "consumer_seq": 3, "deliveries": 1});
        expect_event(&mut events, "advisory.v1.nak", fields);
        assert_eq!(seqs(&client.fetch(3)), [3, 1, 4]);
    });
}

#[test]
fn a_nak_can_ask_for_a_delay() {
    everywhere(|server| {
        let mut client = Client::with_consumer(server, 1, json!({"ack_wait": nanos(LONG)}));
        let mut delivery = client.pull(3).next();
        for nak in [format!("-NAK {}", json!({"delay": nanos(SHORT)})), "-NAK 200ms".into()] {
            let start = Instant::now();
            client.say(&delivery, &nak);
            delivery = client.next();
            assert!(start.elapsed() >= SHORT);
        }
        assert_eq!(delivery.count, 3);
    });
}

#[test]
fn word_of_progress_starts_the_wait_again() {
    everywhere(|server| {
        let mut client = Client::with_consumer(server, 1, json!({}));
        let delivery = client.pull(2).next();
        std::thread::sleep(SHORT);
        let start = Instant::now();
        client.say(&delivery, "+WPI");
        client.add("C", json!({"ack_wait": nanos(SHORT)}));
        assert_eq!(client.next().count, 2);
        assert!(start.elapsed() >= SHORT);
    });
}

#[test]
fn a_terminated_or_deleted_message_is_announced_and_passed() {
    everywhere(|server| {
        let mut events = listen(server, "$JS.EVENT.ADVISORY.CONSUMER.MSG_TERMINATED.S.C");
        let mut client = Client::with_consumer(server, 2, json!({}));
        let got = client.fetch(2);
        client.say(&got[0], "+TERM not mine");
        let fields =
            json!({"stream_seq": 1, "consumer_seq": 1, "deliveries": 1, "reason": "not mine"});
        expect_event(&mut events, "advisory.v1.terminated", fields);
        client.api.ok("STREAM.MSG.DELETE.S", json!({"seq": 2}));
        let fields = json!({"stream_seq": 2, "reason": "Unacknowledged message was deleted"});
        expect_event(&mut events, "advisory.v1.terminated", fields);
        client.expect_info(json!({"ack_floor": [2, 2], "num_ack_pending": 0}));
    });
}

#[test]
fn the_floor_passes_pending_messages_that_were_purged() {
    on_midge(|server| {
        let mut client = Client::with_stream(server, json!({}), &["s.a", "s.b", "s.a", "s.c"]);
        client.add("C", json!({}));
        let got = client.fetch(4);
        client.ack([&got[1]]);
        client.api.ok("STREAM.PURGE.S", json!({"filter": "s.a"}));
        client.expect_info(json!({"ack_floor": [3, 3], "num_ack_pending": 1}));

        // Also those that its filter no longer matches.
        client.add("C", json!({"filter_subject": "s.z"}));
        client.api.ok("STREAM.MSG.DELETE.S", json!({"seq": 4}));
        client.expect_info(json!({"ack_floor": [4, 4], "num_ack_pending": 0}));
    });
}

#[test]
fn an_ack_can_ask_for_the_next_messages() {
    everywhere(|server| {
        let mut client = Client::with_consumer(server, 4, json!({}));
        let first = client.fetch(1).remove(0);
        client.inbox.send(format!("PUB {} {INBOX} 6\r\n+NXT 2\r\n", first.reply()));
        assert_eq!(seqs(&client.take(2)), [2, 3]);
        client.expect_info(json!({"ack_floor": [1, 1], "delivered": [3, 3]}));
    });
}

#[test]
fn max_ack_pending_holds_back_new_messages() {
    everywhere(|server| {
        let mut client = Client::with_consumer(server, 5, json!({"max_ack_pending": 2}));
        let got = client.pull(9).take(2);
        client.expect_info(json!({"num_pending": 3, "num_waiting": 1}));
        client.say(&got[0], "-NAK");
        assert_eq!(client.next().seq, 1);
        client.ack([&got[1]]);
        assert_eq!(client.next().seq, 3);
        client.add("C", json!({"max_ack_pending": 3}));
        assert_eq!(client.next().seq, 4);
        client.expect_info(json!({"num_pending": 1, "num_ack_pending": 3}));
    });
}

#[test]
fn acks_are_sampled() {
    everywhere(|server| {
        let mut events = listen(server, "$JS.EVENT.METRIC.CONSUMER.ACK.S.C");
        let mut client = Client::with_consumer(server, 1, json!({"sample_freq": "100%"}));
        let got = client.fetch(1);
        client.ack(&got);
        let fields = json!({"stream_seq": 1, "consumer_seq": 1, "deliveries": 1});
        let metric = expect_event(&mut events, "metric.v1.consumer_ack", fields);
        assert!(metric["ack_time"].as_u64().unwrap() > 0);
    });
}

#[test]
fn acks_of_what_was_never_delivered_change_nothing() {
    on_midge(|server| {
        let mut client = Client::with_stream(server, json!({"retention": "interest"}), &[]);
        for policy in ["explicit", "all"] {
            client.add("C", json!({"ack_policy": policy}));
            client.store(&["s.a"; 3]);
            let first = client.fetch(1).remove(0);
            let numbers = ["0", "-1", "x", "18446744073709551615", "99999999999999999999999"];
            let next = (first.seq + 1).to_string();
            for seq in numbers.into_iter().chain([&next[..]]) {
                for (other, ack) in numbers.iter().zip(["+ACK", "-NAK", "+TERM", "+WPI", "+NXT"]) {
                    let subject = format!("$JS.ACK.S.C.{other}.{seq}.{other}.{other}.{other}");
                    client.api.connection.publish(&subject, ack);
                }
            }
            client.say(&first, &format!("-NAK {}", json!({"delay": i64::MAX})));
            client.expect_info(json!({"num_ack_pending": 1, "num_pending": 2}));
            client.expect_stored(3);
            client.delete("C");
        }
    });
}
