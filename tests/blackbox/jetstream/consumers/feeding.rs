//! The consumers that feed mirrors and sources, by hand and under nats-server's own.

use super::*;
use crate::jetstream::domains::{domain, link};
use crate::support::{Kind, eventually};

const FLOW_REQUEST: &str = "NATS/1.0 100 FlowControl Request\r\n\r\n";

impl Client {
    /// As a mirror asks for its consumer.
    #[track_caller]
    pub(super) fn feed(&mut self, subject: &str, start: u64) -> Value {
        let config = json!({
            "name": "C", "deliver_subject": subject, "direct": true, "sourcing": true,
            "deliver_policy": "by_start_sequence", "opt_start_seq": start,
            "ack_policy": "none", "ack_wait": nanos(LONG), "max_deliver": 1,
            "flow_control": true, "idle_heartbeat": 1_000_000_000, "inactive_threshold": nanos(LONG),
        });
        self.api.ok("CONSUMER.CREATE.S", json!({"stream_name": "S", "config": config}))
    }

    /// The next delivery or request for flow control.
    #[track_caller]
    pub(super) fn past_heartbeats(&mut self) -> Message {
        loop {
            let message = self.inbox.message();
            if message.reply.is_some() {
                return message;
            }
        }
    }

    /// Says that the stream is stored up to `seq`, which came as `consumer_seq`.
    #[track_caller]
    fn answer_flow(&mut self, request: &Message, consumer_seq: u64, seq: u64) {
        assert_eq!(request.headers, FLOW_REQUEST, "{request:?}");
        let headers = format!(
            "NATS/1.0\r\nNats-Last-Consumer: {consumer_seq}\r\nNats-Last-Stream: {seq}\r\n\r\n"
        );
        let (reply, len) = (request.reply.as_ref().unwrap(), headers.len());
        self.inbox.send(format!("HPUB {reply} {len} {len}\r\n{headers}\r\n"));
    }
}

#[test]
fn a_direct_consumer_is_named_anew_and_neither_listed_nor_counted() {
    everywhere(|server| {
        let mut client = Client::with_stream(server, json!({"max_consumers": 1}), &["s.a"; 3]);
        let info = client.feed(INBOX, 2);
        assert!(info["name"].as_str().unwrap().starts_with("C-"), "{info}");
        let start = json!({"consumer_seq": 0, "stream_seq": 1});
        assert_fields(&info, json!({"delivered": start, "num_pending": 2}));
        assert_eq!(seqs(&client.take(2)), [2, 3]);

        let ahead = client.feed("elsewhere", 100);
        assert_ne!(ahead["name"], info["name"]);
        assert_eq!(ahead["delivered"]["stream_seq"], 3);
        client.add("plain", json!({}));
        assert_eq!(client.api.ok("CONSUMER.NAMES.S", Value::Null)["consumers"], json!(["plain"]));
        assert_eq!(client.api.ok("CONSUMER.LIST.S", Value::Null)["total"], 1);
        assert_eq!(client.api.state("S")["consumer_count"], 1);
    });
}

#[test]
fn answers_to_flow_control_acknowledge() {
    everywhere(|server| {
        let mut client =
            Client::with_stream(server, json!({"retention": "workqueue"}), &["s.a"; 4]);
        client.add(
            "C",
            json!({"ack_policy": "flow_control", "deliver_subject": INBOX, "max_ack_pending": 3}),
        );
        assert_eq!(seqs(&client.take(3)), [1, 2, 3]);
        let request = client.past_heartbeats();
        client.expect_info(json!({"num_ack_pending": 3, "num_pending": 1}));
        client.answer_flow(&request, 3, 3);
        client.expect_stored(1);

        // For less than `max_ack_pending` it asks after a while.
        assert_eq!(Delivery::of(client.past_heartbeats()).seq, 4);
        let request = client.past_heartbeats();
        client.answer_flow(&request, 4, 4);
        client.expect_info(json!({"num_ack_pending": 0, "ack_floor": [4, 4]}));
        client.expect_stored(0);
    });
}

#[test]
fn a_mirror_of_a_work_queue_gets_a_durable_that_each_request_resets() {
    everywhere(|server| {
        let mut client =
            Client::with_stream(server, json!({"retention": "workqueue"}), &["s.a"; 3]);
        let config = client.feed("first", 1)["config"].take();
        client.inbox.send("SUB first 2\r\n");
        assert_fields(
            &config,
            json!({
                "durable_name": "C", "ack_policy": "flow_control", "direct": null, "sourcing": true,
                "max_deliver": -1, "ack_wait": null, "inactive_threshold": null, "max_ack_pending": 1000,
            }),
        );
        assert_eq!(config["metadata"]["_nats.req.level"], "4");
        assert_eq!(seqs(&client.take(3)), [1, 2, 3]);
        let request = client.past_heartbeats();
        client.answer_flow(&request, 1, 1);
        client.expect_stored(2);

        client.inbox = server.client();
        client.expect_info(json!({"push_bound": null}));
        let info = client.feed("again", 3);
        assert_fields(
            &info,
            json!({"delivered": {"consumer_seq": 0, "stream_seq": 1}, "num_pending": 2}),
        );
        assert_eq!(info["config"]["opt_start_seq"], 1);
        client.inbox.send("SUB again 1\r\n");
        let next = Delivery::of(client.past_heartbeats());
        assert_eq!((next.seq, next.consumer_seq, next.count), (2, 1, 1));
    });
}

#[test]
fn a_work_queue_waits_for_its_worker_and_its_mirror_alike() {
    on_midge(|server| {
        let config = json!({"retention": "workqueue", "max_consumers": 1, "consumer_limits": {"max_ack_pending": 2}});
        let mut client = Client::with_stream(server, config, &["s.a"; 2]);
        client.add("worker", json!({}));
        let got = client.fetch_from("worker", 2);
        client.feed("out", 1);
        client.ack(&got[..1]);
        assert_eq!(client.api.state("S")["messages"], 2);
        client.inbox.send("SUB out 2\r\n");
        client.take(2);
        let request = client.past_heartbeats();
        client.answer_flow(&request, 2, 2);
        client.expect_stored(1);
    });
}

#[test]
fn an_update_is_no_way_round_the_limit_on_consumers() {
    on_midge(|server| {
        let mut client = Client::with_stream(server, json!({"max_consumers": 1}), &[]);
        client.add("plain", json!({}));
        client.add("C", json!({"sourcing": true}));
        assert_error(&client.try_add("C", json!({})), 10026);
        client.delete("plain");
        assert_eq!(client.add("C", json!({}))["config"]["sourcing"], Value::Null);
    });
}

#[test]
fn nats_server_mirrors_and_sources_streams_of_each_retention() {
    let [hub, leaf] = link([Kind::Midge(2), Kind::NatsServer], &domain("hub"), &domain("edge"));
    let (mut origin, mut edge) = (Client::of(&hub), Api::of(&leaf));
    // More than one window of flow control, and than `max_ack_pending`.
    let (count, payload) = (1500, [b'x'; 2000]);
    for retention in ["limits", "interest", "workqueue"] {
        origin.api.add_stream(json!({"name": retention, "retention": retention}));
        let from = json!({"name": retention, "external": {"api": "$JS.hub.API"}});
        edge.add_stream(json!({"name": format!("mirror_{retention}"), "mirror": from}));
        edge.add_stream(json!({"name": format!("source_{retention}"), "sources": [from]}));
        let durables = if retention == "limits" { 0 } else { 2 };
        eventually("the consumers", || origin.api.state(retention)["consumer_count"] == durables);
        origin.store_with(&vec![retention; count], &payload);
    }
    for retention in ["limits", "interest", "workqueue"] {
        for name in ["mirror", "source"].map(|kind| format!("{kind}_{retention}")) {
            eventually(&name, || edge.state(&name)["messages"] == count);
        }
        let left = if retention == "limits" { count } else { 0 };
        eventually("the acks", || origin.api.state(retention)["messages"] == left);
    }
}
