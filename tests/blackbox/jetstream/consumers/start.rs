//! Which messages a consumer gets, and how many it says are left.

use super::*;

const SUBJECTS: [&str; 6] = ["s.a", "s.b", "s.a", "s.c.x", "s.b", "s.c.y"];

#[test]
fn deliver_policies_and_filters_choose_the_messages() {
    everywhere(|server| {
        let mut client = Client::with_stream(server, json!({}), &SUBJECTS);
        let fourth = client.api.ok("STREAM.MSG.GET.S", json!({"seq": 4}))["message"]["time"].take();
        let policy = |name: &str, more: Value| with(json!({"deliver_policy": name}), more);
        for (config, starts_after, expected) in [
            (json!({}), 0, &[1, 2, 3, 4, 5, 6][..]),
            (json!({"filter_subject": "s.b"}), 0, &[2, 5]),
            (json!({"filter_subjects": ["s.a", "s.c.*"]}), 0, &[1, 3, 4, 6]),
            (policy("new", json!({})), 6, &[]),
            (policy("last", json!({})), 5, &[6]),
            (policy("last", json!({"filter_subject": "s.a"})), 2, &[3]),
            (policy("last", json!({"filter_subject": "s.z"})), 0, &[]),
            (policy("by_start_sequence", json!({"opt_start_seq": 5})), 4, &[5, 6]),
            (policy("by_start_sequence", json!({"opt_start_seq": 50})), 49, &[]),
            (policy("by_start_time", json!({"opt_start_time": fourth})), 3, &[4, 5, 6]),
            (policy("last_per_subject", json!({"filter_subject": "s.>"})), 2, &[3, 4, 5, 6]),
            (policy("last_per_subject", json!({"filter_subject": "s.*"})), 2, &[3, 5]),
        ] {
            let info = client.add("C", config.clone());
            assert_eq!(info["num_pending"], expected.len(), "{config}");
            assert_eq!(info["delivered"]["stream_seq"], starts_after, "{config}");
            let got = client.pull(json!({"batch": 9, "no_wait": true})).take(expected.len());
            client.expect_status("404 No Messages").delete("C");
            assert_eq!(seqs(&got), expected, "{config}");
            for (delivery, left) in got.iter().zip((0..expected.len()).rev()) {
                assert_eq!(delivery.message.subject, SUBJECTS[delivery.seq as usize - 1]);
                assert_eq!(delivery.pending, left as u64, "{config}");
            }
        }
    });
}

#[test]
fn last_per_subject_covers_many_subjects_and_then_goes_on_with_every_message() {
    everywhere(|server| {
        let mut client = Client::with_stream(server, json!({"storage": "memory"}), &[]);
        let subjects: Vec<_> = (0..10_000).map(|number| format!("s.{}", number % 9000)).collect();
        client.store_with(&subjects, b"");
        let config = json!({
            "deliver_policy": "last_per_subject", "filter_subject": "s.>", "ack_policy": "none",
        });
        assert_eq!(client.add("C", config)["num_pending"], 9000);
        client.store(&["s.0", "s.0"]);
        assert_eq!(seqs(&client.fetch(9002)), (1001..=10_002).collect::<Vec<_>>());
    });
}

#[test]
fn num_pending_follows_what_is_stored_and_removed() {
    everywhere(|server| {
        let mut client = Client::with_stream(server, json!({"max_msgs": 6}), &SUBJECTS);
        client.add("C", json!({"filter_subjects": ["s.c.*", "s.a"]}));
        client.expect_info(json!({"num_pending": 4}));
        client.store(&["s.b"]);
        client.expect_info(json!({"num_pending": 3}));
        client.store(&["s.c.x"]);
        client.expect_info(json!({"num_pending": 4}));
        client.api.ok("STREAM.MSG.DELETE.S", json!({"seq": 4}));
        client.expect_info(json!({"num_pending": 3}));
        client.api.ok("STREAM.PURGE.S", json!({"filter": "s.c.y"}));
        client.expect_info(json!({"num_pending": 2}));
        assert_eq!(seqs(&client.fetch(2)), [3, 8]);
    });
}

#[test]
fn a_purge_moves_consumers_past_it() {
    everywhere(|server| {
        let mut client = Client::with_consumer(server, 3000, json!({}));
        client.fetch(2);
        client.api.ok("STREAM.PURGE.S", json!({"keep": 10}));
        client.expect_info(json!({
            "delivered": [2, 2990], "ack_floor": [2, 2990], "num_ack_pending": 0, "num_pending": 10,
        }));
        client.api.ok("STREAM.PURGE.S", Value::Null);
        client.expect_info(json!({"delivered": [2, 3000], "num_pending": 0}));
    });
}

#[test]
fn a_new_filter_applies_from_where_the_consumer_is() {
    everywhere(|server| {
        let mut client = Client::with_stream(server, json!({}), &SUBJECTS);
        client.add("C", json!({"filter_subject": "s.a"}));
        assert_eq!(seqs(&client.fetch(2)), [1, 3]);
        assert_eq!(client.add("C", json!({"filter_subject": "s.b"}))["num_pending"], 1);
        assert_eq!(seqs(&client.fetch(1)), [5]);

        // Only a pull that waits takes it past what does not match.
        client.pull(json!({"no_wait": true})).expect_status("404 No Messages");
        assert_eq!(client.add("C", json!({}))["num_pending"], 1);
        client.add("C", json!({"filter_subject": "s.b"}));
        client.pull(json!({"batch": 1, "expires": nanos(SHORT)})).inbox.message();
        assert_eq!(client.add("C", json!({}))["num_pending"], 0);
    });
}

#[test]
fn a_message_that_two_filters_match_counts_once() {
    on_midge(|server| {
        let mut client = Client::with_stream(server, json!({}), &SUBJECTS);
        assert_eq!(
            client.add("C", json!({"filter_subjects": ["s.*.x", "s.c.*"]}))["num_pending"],
            2
        );
        client.store(&["s.c.x"]);
        client.expect_info(json!({"num_pending": 3}));
        client.api.ok("STREAM.MSG.DELETE.S", json!({"seq": 4}));
        client.expect_info(json!({"num_pending": 2}));
    });
}

#[test]
fn headers_only_gives_the_size_in_place_of_the_payload() {
    everywhere(|server| {
        let mut client = Client::with_consumer(server, 1, json!({"headers_only": true}));
        client.api.publish("s.a", &["Colour: red"], "seven b");
        let headers = ["Nats-Msg-Size: 4", "Colour: red\r\nNats-Msg-Size: 7"];
        for (delivery, headers) in client.fetch(2).iter().zip(headers) {
            assert_eq!(delivery.message.headers, format!("NATS/1.0\r\n{headers}\r\n\r\n"));
            assert_eq!(delivery.message.payload, b"");
        }
    });
}

#[test]
fn an_original_replay_keeps_the_gaps() {
    everywhere(|server| {
        let mut client = Client::with_stream(server, json!({}), &["s.a"]);
        std::thread::sleep(SHORT);
        client.store(&["s.a"]);
        client.add("C", json!({"replay_policy": "original"}));
        let start = std::time::Instant::now();
        client.fetch(2);
        assert!(start.elapsed() >= SHORT);
    });
}

#[test]
fn a_transform_that_would_leave_a_token_empty_costs_no_message() {
    on_midge(|server| {
        let transform = json!({"src": "s.*.*", "dest": "s.{{split(1,-)}}.{{wildcard(2)}}"});
        let mut client = Client::with_stream(server, json!({"subject_transform": transform}), &[]);
        client.add("C", json!({"filter_subject": "s.>"}));
        client.store(&["s.-.a", "s.a-b.c"]);
        client.expect_info(json!({"num_pending": 2}));
        let subjects: Vec<_> = client.fetch(2).into_iter().map(|it| it.message.subject).collect();
        assert_eq!(subjects, ["s.-.a", "s.a.b.c"]);
    });
}
