//! Consumers that deliver nothing until some time.

use super::*;

const NO_TIME: &str = "0001-01-01T00:00:00Z";
const PAUSED: &str = "advisory.v1.consumer_pause";

/// The next advisory that says it is not paused. nats-server repeats the others at an update.
#[track_caller]
fn await_resumption(events: &mut Connection) -> Value {
    loop {
        let event = expect_event(events, PAUSED, json!({}));
        if event["paused"] == false {
            return event;
        }
    }
}

#[test]
fn a_pause_holds_deliveries_until_it_is_lifted() {
    everywhere(|server| {
        let mut events = listen(server, "$JS.EVENT.ADVISORY.CONSUMER.PAUSE.S.C");
        let mut client = Client::with_consumer(server, 2, json!({}));
        let first = client.fetch(1);
        let paused = json!({"paused": true, "pause_until": FAR_OFF});
        let answer = client.order("PAUSE", json!({"pause_until": FAR_OFF}));
        assert_fields(&answer, paused.clone());
        assert!(answer["pause_remaining"].as_u64().unwrap() > nanos(LONG));
        expect_event(&mut events, PAUSED, paused);

        // An update leaves the pause alone, and acks still count.
        let info = client.add("C", json!({"description": "updated"}));
        assert_eq!(info["config"]["pause_until"], FAR_OFF);
        assert_eq!(info["config"]["metadata"]["_nats.req.level"], "1");
        client.ack(&first);
        client.pull(json!({"batch": 1, "no_wait": true})).expect_status("404 No Messages");
        client.pull(1).expect_info(json!({
            "paused": true, "num_waiting": 1, "num_pending": 1, "ack_floor": [1, 1],
        }));

        let resumed = json!({"paused": false, "pause_until": NO_TIME, "pause_remaining": null});
        assert_fields(&client.order("PAUSE", Value::Null), resumed.clone());
        assert_fields(&await_resumption(&mut events), resumed);
        assert_eq!(client.next().seq, 2);
        assert_eq!(client.info()["config"]["metadata"]["_nats.req.level"], "0");

        assert_error(&client.api.call("CONSUMER.PAUSE.S.other", Value::Null), 10014);
        assert_error(&client.api.call("CONSUMER.PAUSE.T.C", Value::Null), 10059);
        let refusal = client.order("PAUSE", json!({"pause_until": "soon"}));
        assert_error(&refusal, 10025);
        assert_fields(&refusal, json!({"paused": false, "pause_until": NO_TIME}));
    });
}

#[test]
fn one_that_is_created_paused_starts_when_its_time_comes() {
    everywhere(|server| {
        let mut events = listen(server, "$JS.EVENT.ADVISORY.CONSUMER.PAUSE.S.C");
        let config = json!({"deliver_subject": INBOX, "pause_until": FAR_OFF});
        let mut client = Client::with_consumer(server, 1, config);
        expect_event(&mut events, PAUSED, json!({"paused": true, "pause_until": FAR_OFF}));
        client.expect_info(json!({"paused": true, "push_bound": true, "delivered": [0, 0]}));

        let until = jiff::Timestamp::now() + SHORT;
        client.order("PAUSE", json!({"pause_until": until.to_string()}));
        assert_eq!(client.next().seq, 1);
        assert!(jiff::Timestamp::now() >= until);
        await_resumption(&mut events);
    });
}
