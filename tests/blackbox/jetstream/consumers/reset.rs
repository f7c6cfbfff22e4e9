//! Consumers that are made to start afresh.

use super::*;

impl Client {
    /// It is to start at `start`, with `pending` messages before it.
    #[track_caller]
    fn reset(&mut self, request: Value, start: u64, pending: u64) {
        let at = json!({"consumer_seq": 0, "stream_seq": start - 1});
        let expected = json!({
            "type": "io.nats.jetstream.api.v1.consumer_reset_response", "name": "C",
            "reset_seq": start, "delivered": at, "ack_floor": at,
            "num_pending": pending, "num_ack_pending": 0, "num_redelivered": 0,
        });
        assert_fields(&self.order("RESET", request), expected);
    }
}

#[test]
fn a_reset_goes_to_the_ack_floor_or_to_any_sequence() {
    everywhere(|server| {
        let mut client = Client::with_consumer(server, 6, json!({}));
        let got = client.fetch(4);
        client.ack([&got[0], &got[2]]);
        client.say(&got[1], "-NAK");
        client.fetch(1);
        for (request, start, pending) in
            [(Value::Null, 2, 5), (json!({"seq": 5}), 5, 2), (json!({"seq": 1}), 1, 6)]
        {
            client.reset(request, start, pending);
            let next = client.fetch(1).remove(0);
            assert_eq!((next.seq, next.consumer_seq, next.count), (start, 1, 1));
        }
        client.reset(json!({"seq": 8}), 8, 0);
        client.store(&["s.a"; 2]);
        assert_eq!(seqs(&client.fetch(1)), [8]);
        assert_error(&client.api.send("$JS.API.CONSUMER.RESET.S.C", &[], "5 please").json(), 10025);
    });
}

#[test]
fn a_reset_keeps_to_the_deliver_policy() {
    everywhere(|server| {
        let mut client = Client::with_stream(server, json!({}), &["s.a", "s.b", "s.a"]);
        let last = client.api.ok("STREAM.MSG.GET.S", json!({"seq": 3}))["message"]["time"].take();
        for (config, why, start) in [
            (
                json!({"deliver_policy": "by_start_sequence", "opt_start_seq": 3}),
                "below start seq",
                3,
            ),
            (
                json!({"deliver_policy": "by_start_time", "opt_start_time": last}),
                "below start time",
                3,
            ),
            (json!({"deliver_policy": "last"}), "not allowed", 3),
            (
                json!({"deliver_policy": "last_per_subject", "filter_subject": "s.*"}),
                "not allowed",
                2,
            ),
        ] {
            client.add("C", config);
            client.fetch(1);
            let refusal = client.order("RESET", json!({"seq": 1}));
            assert_error(&refusal, 10204);
            assert_eq!(refusal["error"]["description"], format!("invalid reset: {why}"));
            client.reset(Value::Null, start, 4 - start);
            assert_eq!(client.fetch(1)[0].seq, start);
            client.delete("C");
        }
    });
}

#[test]
fn an_interest_stream_drops_what_a_reset_has_skipped() {
    everywhere(|server| {
        let mut client = Client::with_stream(server, json!({"retention": "interest"}), &[]);
        client.add("C", json!({}));
        client.add("other", json!({"filter_subject": "s.b"}));
        client.store(&["s.a", "s.b", "s.a", "s.a"]);
        client.fetch(1);
        client.reset(json!({"seq": 4}), 4, 1);
        client.expect_stored(2);
        assert_eq!(seqs(&client.fetch_from("other", 1)), [2]);
    });
}

#[test]
fn a_work_queue_keeps_through_a_reset_what_nobody_has_done() {
    on_midge(|server| {
        let mut client =
            Client::with_stream(server, json!({"retention": "workqueue"}), &["s.a"; 4]);
        client.add("C", json!({"max_deliver": 1}));
        let got = client.fetch(2);
        client.say(&got[0], "-NAK");
        client.pull(1).next();
        client.ack(&got[1..]);
        client.reset(json!({"seq": 4}), 4, 1);
        client.expect_stored(2);
        assert_eq!(client.api.state("S")["first_seq"], 1);
        assert_error(&client.api.call("CONSUMER.RESET.S.other", Value::Null), 10014);
    });
}
