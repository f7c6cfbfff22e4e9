//! Requests for messages, and the statuses that end them.

use std::time::Instant;

use super::*;
use crate::jetstream::on_standalone_midge;

fn left(status: &str, messages: i64, bytes: usize) -> String {
    format!("{status}\r\nNats-Pending-Messages: {messages}\r\nNats-Pending-Bytes: {bytes}")
}

#[test]
fn a_request_is_empty_a_number_or_json() {
    everywhere(|server| {
        let mut client = Client::with_consumer(server, 9, json!({}));
        let mut last = 0;
        for (request, count) in [("", 1), ("2", 2), (r#"{"batch":3}"#, 3), ("{}", 1), ("what", 1)] {
            for delivery in client.pull(request).take(count) {
                last += 1;
                assert_eq!((delivery.seq, delivery.consumer_seq, delivery.count), (last, last, 1));
                assert_eq!(delivery.message.payload, b"body");
            }
            client.expect_info(json!({"delivered": [last, last], "num_waiting": 0}));
        }
    });
}

#[test]
fn a_pull_waits_for_messages_until_it_expires() {
    everywhere(|server| {
        let mut client = Client::with_consumer(server, 0, json!({}));
        client.pull(1).expect_info(json!({"num_waiting": 1}));
        client.store(&["s.a"]);
        assert_eq!(client.next().seq, 1);

        let start = Instant::now();
        client.pull(json!({"batch": 3, "max_bytes": 999, "expires": nanos(SHORT)}));
        client.expect_status(&left("408 Request Timeout", 3, 999));
        assert!(start.elapsed() >= SHORT);
    });
}

#[test]
fn no_wait_gets_what_there_is_and_then_404() {
    everywhere(|server| {
        let mut client = Client::with_consumer(server, 5, json!({}));
        let no_wait = json!({"batch": 10, "no_wait": true});
        assert_eq!(seqs(&client.pull(&no_wait).take(5)), [1, 2, 3, 4, 5]);
        client.expect_status("404 No Messages").pull(&no_wait).expect_status("404 No Messages");

        // With an expiry it waits for its first message.
        client.pull(with(no_wait, json!({"expires": nanos(LONG)})));
        client.expect_info(json!({"num_waiting": 1}));
        client.store(&["s.a"]);
        assert_eq!(client.next().seq, 6);
        client.expect_status("404 No Messages");
    });
}

#[test]
fn no_wait_at_the_ack_limit_ends_instead_of_its_first_heartbeat() {
    everywhere(|server| {
        let mut client = Client::with_consumer(server, 5, json!({"max_ack_pending": 2}));
        let timing = json!({"expires": nanos(LONG), "idle_heartbeat": nanos(SHORT)});
        let got = client.pull(with(timing, json!({"batch": 9, "no_wait": true}))).take(2);
        client.expect_status("404 No Messages").ack(&got);
        client.expect_info(json!({"num_waiting": 0, "num_ack_pending": 0, "num_pending": 3}));
    });
}

#[test]
fn no_wait_sees_what_was_published_before_it_without_an_ack() {
    on_standalone_midge(|server| {
        let mut client = Client::with_consumer(server, 0, json!({}));
        for seq in 1..=20 {
            client.inbox.publish("s.a", "");
            assert_eq!(client.pull(json!({"batch": 2, "no_wait": true})).next().seq, seq);
            client.expect_status("404 No Messages");
        }
    });
}

#[test]
fn no_wait_yields_to_earlier_requests() {
    everywhere(|server| {
        let mut client = Client::with_consumer(server, 3, json!({"max_ack_pending": 1}));
        client.pull(5).next();
        client.pull(json!({"batch": 1, "no_wait": true})).expect_status("408 Requests Pending");
    });
}

#[test]
fn max_bytes_counts_subject_reply_and_body() {
    everywhere(|server| {
        let mut client = Client::with_consumer(server, 9, json!({}));
        let first = client.fetch(1).remove(0);
        let size = "s.a".len() + first.reply().len() + "body".len();

        client.pull(json!({"batch": 5, "max_bytes": 2 * size + 1})).take(2);
        client.expect_status(&left("409 Message Size Exceeds MaxBytes", 3, 1));
        client.pull(json!({"batch": 1, "max_bytes": size + 7})).next();
        client.expect_status(&left("409 Batch Completed", 0, 7));
        // An exact fit ends it without a word.
        client.pull(json!({"batch": 5, "max_bytes": size})).next();
        client.expect_info(json!({"num_waiting": 0, "delivered": [5, 5]}));
        client.inbox.sync();
    });
}

#[test]
fn an_idle_pull_gets_heartbeats() {
    everywhere(|server| {
        let mut client = Client::with_stream(server, json!({}), &["s.a", "s.b"]);
        client.add("C", json!({"filter_subject": "s.a"}));
        client.fetch(1);
        let start = Instant::now();
        client
            .pull(json!({"batch": 1, "expires": nanos(LONG), "idle_heartbeat": nanos(SHORT / 2)}));
        for _ in 0..2 {
            client.expect_status(
                "100 Idle Heartbeat\r\nNats-Last-Consumer: 1\r\nNats-Last-Stream: 2",
            );
        }
        assert!(start.elapsed() >= SHORT);
    });
}

#[test]
fn requests_beyond_the_limits_are_refused() {
    everywhere(|server| {
        let limits =
            json!({"max_batch": 5, "max_bytes": 100, "max_expires": nanos(LONG), "max_waiting": 1});
        let mut client = Client::with_consumer(server, 0, limits);
        for (request, status) in [
            (json!({"batch": 6}), "409 Exceeded MaxRequestBatch of 5"),
            (json!({"max_bytes": 101}), "409 Exceeded MaxRequestMaxBytes of 100"),
            (json!({"expires": nanos(2 * LONG)}), "409 Exceeded MaxRequestExpires of 10m0s"),
            (
                json!({"expires": 3, "idle_heartbeat": 2}),
                "400 Bad Request - heartbeat value too large",
            ),
            (json!({"min_pending": 1}), "400 Bad Request - Not a Overflow Priority consumer"),
            (json!({"id": "a"}), "400 Bad Request - Not a Pinned Client Priority consumer"),
        ] {
            client.pull(request).expect_status(status);
        }
        assert!(client.pull("{").inbox.message().headers.starts_with("NATS/1.0 400 Bad Request"));
        client.pull(1).pull(1).expect_status("409 Exceeded MaxWaiting");

        client.add("P", json!({"deliver_subject": "out"}));
        client.pull_from("P", INBOX, 1).expect_status("409 Consumer is push based");
    });
}

#[test]
fn waiting_pulls_take_turns() {
    everywhere(|server| {
        let mut client = Client::with_consumer(server, 0, json!({}));
        client.inbox.send("SUB other 2\r\n");
        client.pull(3).pull_from("C", "other", 2).expect_info(json!({"num_waiting": 2}));
        client.store(&["s.a"; 5]);
        let sids: Vec<_> = client.take(5).into_iter().map(|it| it.message.sid).collect();
        assert_eq!(sids, ["1", "2", "1", "2", "1"]);
    });
}

#[test]
fn a_pull_that_nobody_listens_for_costs_no_message() {
    everywhere(|server| {
        let mut client = Client::with_consumer(server, 0, json!({}));
        client.inbox.send("SUB other 2\r\n");
        client.pull_from("C", "other", 5).pull(1).expect_info(json!({"num_waiting": 2}));
        client.inbox.send("UNSUB 2\r\n").sync();
        client.store(&["s.a"]);
        let delivery = client.next();
        assert_eq!((delivery.seq, delivery.consumer_seq, delivery.count), (1, 1, 1));
        client.expect_info(json!({"num_waiting": 0}));
    });
}

#[test]
fn waiting_pulls_hear_of_a_deletion() {
    everywhere(|server| {
        let mut client = Client::with_stream(server, json!({}), &[]);
        for verb in ["CONSUMER.DELETE.S.C", "STREAM.DELETE.S"] {
            client.add("C", json!({}));
            client.pull(1).expect_info(json!({"num_waiting": 1}));
            client.api.ok(verb, Value::Null);
            client.expect_status("409 Consumer Deleted");
        }
    });
}

#[test]
fn another_account_can_pull_and_acknowledge() {
    let accounts = r#"jetstream { store_dir: store }
        accounts {
            A {
                users: [{user: a, password: a}], jetstream: enabled
                exports: [
                    {service: "$JS.API.CONSUMER.MSG.NEXT.S.C", response: stream}
                    {service: "$JS.ACK.S.C.>"}
                ]
            }
            B {
                users: [{user: b, password: b}]
                imports: [
                    {service: {account: A, subject: "$JS.API.CONSUMER.MSG.NEXT.S.C"}, to: next}
                    {service: {account: A, subject: "$JS.ACK.S.C.>"}}
                ]
            }
        }
        no_auth_user: a"#;
    crate::support::on_every_server(accounts, |server| {
        let mut client = Client::with_consumer(server, 1, json!({}));
        let mut other = server.client_with(json!({"user": "b", "pass": "b"}));
        other.send("SUB mine 1\r\nPUB next mine 1\r\n2\r\n");
        let first = Delivery::of(other.message());
        client.expect_info(json!({"num_waiting": 1}));
        client.store(&["s.b"]);
        assert_eq!(Delivery::of(other.message()).message.subject, "s.b");
        other.publish(first.reply(), "+ACK");
        client.expect_info(json!({"ack_floor": [1, 1]}));
    });
}

#[test]
fn no_number_in_a_request_harms_the_server() {
    on_midge(|server| {
        let mut client = Client::with_consumer(server, 50, json!({}));
        let mut careless = listen(server, "careless");
        let extremes = [i64::MIN, -1, 0, 1, i64::MAX];
        for (batch, max_bytes, expires, idle_heartbeat) in
            (0..625).map(|n| [1, 5, 25, 125].map(|step| extremes[n / step % 5]).into())
        {
            let request = json!({
                "batch": batch, "max_bytes": max_bytes, "expires": expires,
                "idle_heartbeat": idle_heartbeat, "no_wait": batch == max_bytes,
            });
            client.pull_from("C", "careless", request);
        }
        careless.message();
        drop(careless);
        client.inbox.sync();
        client.expect_info(json!({"num_waiting": 0}));
    });
}

#[test]
fn a_pull_that_requires_a_higher_api_level_is_refused() {
    everywhere(|server| {
        let mut api = Client::with_consumer(server, 1, json!({})).api;
        api.send("$JS.API.CONSUMER.MSG.NEXT.S.C", &["Nats-Required-Api-Level: 99"], "1");
        assert_eq!(api.answer().headers, "NATS/1.0 412 Required Api Level\r\n\r\n");
    });
}
