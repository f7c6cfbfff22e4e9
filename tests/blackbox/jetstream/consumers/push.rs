//! Consumers that send to a subject of their own accord.

use std::time::Instant;

use super::*;
use crate::support::KIB;

#[test]
fn delivery_follows_the_subscribers_interest() {
    everywhere(|server| {
        let _onlookers = [listen(server, "*"), listen(server, "out queue")];
        let mut client = Client::with_consumer(server, 1, json!({"deliver_subject": "out"}));
        client.expect_info(json!({"push_bound": null, "num_pending": 1}));
        client.inbox.send("SUB out 2\r\n");
        assert_eq!(client.next().message.subject, "s.a");
        client.store(&["s.b"]);
        assert_eq!(client.next().seq, 2);
        client.expect_info(json!({"push_bound": true, "num_pending": 0}));

        client.inbox.send("UNSUB 2\r\n");
        client.expect_info(json!({"push_bound": null}));
        client.store(&["s.c"]);
        client.expect_info(json!({"delivered": [2, 2], "num_pending": 1}));
        client.inbox.send("SUB out 3\r\n");
        assert_eq!(client.next().consumer_seq, 3);
    });
}

#[test]
fn a_deliver_group_is_bound_by_its_own_members_alone() {
    everywhere(|server| {
        let _others = [listen(server, "out others"), listen(server, "out")];
        let config = json!({"deliver_subject": "out", "deliver_group": "team"});
        let mut client = Client::with_consumer(server, 0, config);
        client.expect_info(json!({"push_bound": null}));
        client.inbox.send("SUB out team 2\r\nSUB out team 3\r\n").sync();
        client.store(&["s.a"; 60]);
        let got = client.take(60);
        assert_eq!(seqs(&got), (1..=60).collect::<Vec<_>>());
        assert!(["2", "3"].iter().all(|sid| got.iter().any(|it| it.message.sid == *sid)));
    });
}

#[test]
fn an_idle_consumer_sends_heartbeats() {
    everywhere(|server| {
        let start = Instant::now();
        let config = json!({"deliver_subject": INBOX, "idle_heartbeat": nanos(SHORT)});
        let mut client = Client::with_consumer(server, 2, config);
        client.take(2);
        client.expect_status("100 Idle Heartbeat\r\nNats-Last-Consumer: 2\r\nNats-Last-Stream: 2");
        assert!(start.elapsed() >= SHORT);
    });
}

#[test]
fn flow_control_stalls_a_subscriber_until_it_answers() {
    everywhere(|server| {
        let mut client = Client::with_stream(server, json!({"storage": "memory"}), &[]);
        client.store_with(&["s.a"; 100], &[b'x'; 64 * KIB]);
        let ordered = json!({
            "deliver_subject": INBOX, "ack_policy": "none", "max_deliver": 1, "mem_storage": true,
            "flow_control": true, "idle_heartbeat": nanos(SHORT),
        });
        client.add("C", ordered);
        let (mut last, mut request, mut is_answering) = (0, None, false);
        while last < 100 {
            let message = client.inbox.message();
            if message.headers.is_empty() {
                last += 1;
                assert_eq!(Delivery::of(message).consumer_seq, last);
            } else if message.headers == "NATS/1.0 100 FlowControl Request\r\n\r\n" {
                assert_eq!(request, None, "one request is out at a time");
                request = message.reply;
            } else if !is_answering && last >= 32 {
                let stalled = format!("Nats-Consumer-Stalled: {}\r\n", request.as_ref().unwrap());
                assert!(message.headers.contains(&stalled), "{message:?}");
                assert_eq!(last, 32, "the first window is 2 MiB");
                is_answering = true;
            }
            if let Some(reply) = request.take_if(|_| is_answering) {
                client.inbox.publish(&reply, "");
            }
        }
        assert!(is_answering);
    });
}

#[test]
fn a_rate_limit_spreads_deliveries_out() {
    everywhere(|server| {
        let mut client = Client::with_stream(server, json!({"max_msg_size": 2000}), &[]);
        client.store_with(&["s.a"; 12], &[b'x'; 1000]);
        let start = Instant::now();
        client.add("C", json!({"deliver_subject": INBOX, "rate_limit_bps": 8 * 50_000}));
        client.take(12);
        assert!(start.elapsed() >= SHORT);
    });
}

#[test]
fn a_new_deliver_subject_gets_what_is_unacknowledged() {
    everywhere(|server| {
        let mut client = Client::with_consumer(server, 2, json!({"deliver_subject": INBOX}));
        let got = client.take(2);
        client.ack(&got[..1]);
        assert_error(&client.try_add("C", json!({"deliver_subject": "out"})), 10013);
        client.inbox.send("UNSUB 1\r\n");
        client.expect_info(json!({"push_bound": null}));
        client.add("C", json!({"deliver_subject": "out"}));
        client.inbox.send("SUB out 2\r\n");
        let again = client.next();
        assert_eq!((again.seq, again.count), (2, 2));
    });
}

#[test]
fn a_slow_subscriber_without_flow_control_misses_nothing() {
    on_midge(|server| {
        let mut client = Client::with_stream(server, json!({"storage": "memory"}), &[]);
        client.store_with(&["s.a"; 1500], &[b'x'; 64 * KIB]);
        let mut slow = server.narrow_client();
        slow.send("SUB out 1\r\n").sync();
        client.add("C", json!({"deliver_subject": "out", "ack_policy": "none"}));
        for seq in 1..=1500 {
            assert_eq!(Delivery::of(slow.message()).seq, seq);
        }
    });
}
