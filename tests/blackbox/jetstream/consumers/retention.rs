//! Streams that keep a message only while a consumer needs it.

use super::*;

fn interest() -> Value {
    json!({"retention": "interest"})
}

fn work_queue() -> Value {
    json!({"retention": "workqueue"})
}

#[test]
fn a_work_queue_admits_only_consumers_that_share_no_subject() {
    everywhere(|server| {
        let mut client = Client::with_stream(server, work_queue(), &[]);
        assert_error(&client.try_add("A", json!({"ack_policy": "all"})), 10098);
        assert_error(&client.try_add("A", json!({"deliver_policy": "new"})), 10101);
        client.add("A", json!({"filter_subject": "s.a.*"}));
        assert_error(&client.try_add("B", json!({})), 10099);
        assert_error(&client.try_add("B", json!({"filter_subject": "s.*.x"})), 10100);
        client.add("B", json!({"filter_subject": "s.b.*"}));
        assert_error(&client.try_add("B", json!({"filter_subject": "s.>"})), 10100);
        client.add("B", json!({"filter_subject": "s.b.>"}));
    });
}

#[test]
fn a_work_queue_drops_what_is_acknowledged_or_terminated() {
    everywhere(|server| {
        let mut events = listen(server, "$JS.EVENT.ADVISORY.CONSUMER.MAX_DELIVERIES.S.C");
        let mut client = Client::with_stream(server, work_queue(), &["s.a"; 4]);
        client.add("C", json!({"max_deliver": 1}));
        let got = client.fetch(4);
        client.say(&got[0], "+ACK");
        client.say(&got[2], "+TERM");
        assert_eq!(client.api.state("S")["messages"], 2);

        // One that has had its deliveries stays, and so does all that a deleted consumer leaves.
        client.say(&got[1], "-NAK");
        client.pull(json!({"no_wait": true})).expect_status("404 No Messages");
        expect_event(&mut events, "advisory.v1.max_deliver", json!({"stream_seq": 2}));
        client.delete("C");
        client.add("C", json!({}));
        assert_eq!(seqs(&client.fetch(2)), [2, 4]);
    });
}

#[test]
fn an_interest_stream_keeps_a_message_for_its_last_consumer() {
    everywhere(|server| {
        let mut client = Client::with_stream(server, interest(), &["s.a"]);
        client.expect_stored(0);
        client.add("C", json!({"filter_subject": "s.*"}));
        client.add("all", json!({"filter_subject": "s.a", "ack_policy": "all"}));
        client.add("none", json!({"filter_subject": "s.b", "ack_policy": "none"}));
        client.store(&["s.a", "s.b", "s.a", "s.c", "s.un.wanted"]);
        client.expect_stored(4);
        let got = client.fetch(4);
        client.ack(&got);
        client.expect_stored(3);
        let got = client.fetch_from("all", 2);
        client.ack(&got[1..]);
        client.expect_stored(1);
        client.fetch_from("none", 1);
        client.expect_stored(0);
    });
}

#[test]
fn deleting_a_consumer_or_changing_its_filter_frees_what_only_it_needed() {
    everywhere(|server| {
        let mut client = Client::with_stream(server, interest(), &[]);
        client.add("A", json!({"filter_subject": "s.a"}));
        client.add("B", json!({"filter_subjects": ["s.a", "s.b"]}));
        client.add("C", json!({"filter_subjects": ["s.c", "s.d"]}));
        client.store(&["s.a", "s.b", "s.c", "s.d"].repeat(10));
        client.fetch_from("B", 4);
        client.delete("B");
        assert_eq!(client.api.state("S")["messages"], 30);
        client.add("C", json!({"filter_subject": "s.c"}));
        client.expect_stored(20);
        client.delete("A");
        client.delete("C");
        assert_eq!(client.api.state("S")["messages"], 0);
    });
}

#[test]
fn a_sweep_goes_on_through_a_long_stream() {
    on_midge(|server| {
        let mut client = Client::with_stream(server, interest(), &[]);
        client.add("A", json!({}));
        client.add("C", json!({"filter_subject": "s.c"}));
        client.store(&["s.a", "s.c"].repeat(5000));
        client.delete("A");
        assert_eq!(client.api.state("S")["messages"], 5000);
        client.expect_info(json!({"num_pending": 5000}));
    });
}

#[test]
fn a_stream_that_turns_to_interest_drops_what_was_consumed() {
    everywhere(|server| {
        let mut client = Client::with_stream(server, json!({}), &["s.a", "s.b", "s.a", "s.a"]);
        client.add("C", json!({"filter_subject": "s.a"}));
        let got = client.fetch(3);
        client.ack(&got[..2]);
        client.api.ok("STREAM.UPDATE.S", stream_config(interest()));
        client.expect_stored(2);

        client.api.ok("STREAM.UPDATE.S", stream_config(json!({})));
        client.ack(&got[2..]);
        client.delete("C");
        assert_eq!(client.api.state("S")["messages"], 2);
    });
}
