//! Pulls in priority groups.

use super::*;

fn grouped(policy: &str) -> Value {
    json!({"priority_policy": policy, "priority_groups": ["g"]})
}

fn pin_of(delivery: &Delivery) -> String {
    let mut lines = delivery.message.headers.lines();
    let pin = lines.find_map(|line| line.strip_prefix("Nats-Pin-Id: "));
    pin.unwrap_or_else(|| panic!("{delivery:?}")).into()
}

impl Client {
    /// Its messages come with `name` for their sid.
    #[track_caller]
    fn pull_as(&mut self, name: &str, request: Value) -> &mut Self {
        self.inbox.send(format!("SUB {name} {name}\r\n"));
        self.pull_from("C", name, with(json!({"group": "g", "batch": 1}), request))
    }

    #[track_caller]
    fn takers(&mut self, count: usize) -> Vec<String> {
        self.take(count).into_iter().map(|delivery| delivery.message.sid).collect()
    }
}

#[test]
fn overflow_serves_a_pull_only_while_enough_is_waiting() {
    everywhere(|server| {
        let mut client = Client::with_consumer(server, 2, grouped("overflow"));
        for (request, reason) in [
            (json!({"batch": 1}), "Priority Group missing"),
            (json!({"group": "h"}), "Invalid Priority Group"),
            (json!({"group": "g", "id": "x"}), "Not a Pinned Client Priority consumer"),
        ] {
            client.pull(request).expect_status(&format!("400 Bad Request - {reason}"));
        }
        client.pull_as("glance", json!({"min_pending": 3, "no_wait": true}));
        client.expect_status("404 No Messages");
        client.pull_as("far", json!({"min_pending": 3, "batch": 5}));
        client.pull_as("busy", json!({"min_pending": 100, "min_ack_pending": 2}));
        let groups = json!([{"group": "g", "pinned_ts": "0001-01-01T00:00:00Z"}]);
        client.expect_info(json!({"num_waiting": 2, "num_pending": 2, "priority_groups": groups}));

        client.store(&["s.a"]);
        assert_eq!(client.takers(1), ["far"]);
        client.pull_as("near", json!({}));
        assert_eq!(client.takers(2), ["near", "busy"]);
    });
}

#[test]
fn the_lowest_priority_goes_first_and_equals_take_turns() {
    everywhere(|server| {
        let mut client = Client::with_consumer(server, 0, grouped("prioritized"));
        for (name, priority) in [("last", 9), ("one", 1), ("two", 1), ("first", 0)] {
            client.pull_as(name, json!({"priority": priority, "batch": 2}));
        }
        client.expect_info(json!({"num_waiting": 4}));
        client.store(&["s.a"; 7]);
        assert_eq!(client.takers(7), ["first", "first", "one", "two", "one", "two", "last"]);
    });
}

#[test]
fn a_pinned_client_gets_everything_until_it_is_unpinned() {
    everywhere(|server| {
        let mut pinned = listen(server, "$JS.EVENT.ADVISORY.CONSUMER.PINNED.S.C");
        let mut unpinned = listen(server, "$JS.EVENT.ADVISORY.CONSUMER.UNPINNED.S.C");
        let config = with(grouped("pinned_client"), json!({"priority_timeout": nanos(LONG)}));
        let mut client = Client::with_consumer(server, 2, config);
        let got = client.pull_as("first", json!({"batch": 2})).take(2);
        let pin = pin_of(&got[0]);
        assert_eq!((pin_of(&got[1]), &got[1].message.payload[..]), (pin.clone(), &b"body"[..]));
        let fields = json!({"account": "$G", "group": "g", "pinned_id": pin});
        expect_event(&mut pinned, "advisory.v1.consumer_group_pinned", fields);
        assert_eq!(client.info()["priority_groups"][0]["pinned_client_id"], pin);

        for (name, id) in [("wrong", "x".into()), ("long", format!("{pin}x"))] {
            client.pull_as(name, json!({"id": id})).expect_status("423 Nats-Pin-Id mismatch");
        }
        client.pull_as("standby", json!({})).expect_info(json!({"num_waiting": 1}));
        client.api.publish("s.a", &["Colour: red"], "body");
        let next = client.pull_as("again", json!({"id": pin})).next();
        assert_eq!((&*next.message.sid, pin_of(&next)), ("again", pin.clone()));
        assert!(next.message.headers.contains("\r\nColour: red\r\n"), "{next:?}");

        for (group, err_code) in [("", 10025), ("a b", 10162), ("h", 10160)] {
            assert_error(&client.order("UNPIN", json!({"group": group})), err_code);
        }
        let answer = client.order("UNPIN", json!({"group": "g"}));
        assert_eq!(answer, json!({"type": "io.nats.jetstream.api.v1.consumer_unpin_response"}));
        let fields = json!({"group": "g", "reason": "admin"});
        expect_event(&mut unpinned, "advisory.v1.consumer_group_unpinned", fields);
        client.store(&["s.a"]);
        let next = client.next();
        assert_eq!(next.message.sid, "standby");
        assert_ne!(pin_of(&next), pin);
    });
}

#[test]
fn a_pin_ends_when_its_client_stops_pulling() {
    everywhere(|server| {
        let mut unpinned = listen(server, "$JS.EVENT.ADVISORY.CONSUMER.UNPINNED.S.C");
        let config = with(grouped("pinned_client"), json!({"priority_timeout": nanos(SHORT)}));
        let mut client = Client::with_consumer(server, 2, config);
        let pin = pin_of(&client.pull_as("first", json!({})).next());
        let fields = json!({"group": "g", "reason": "timeout"});
        expect_event(&mut unpinned, "advisory.v1.consumer_group_unpinned", fields);
        client.pull_as("late", json!({"id": pin, "batch": 3}));
        client.expect_status(
            "423 Nats-Wrong-Pin-Id\r\nNats-Pending-Messages: 3\r\nNats-Pending-Bytes: 0",
        );
        assert_ne!(pin_of(&client.pull_as("anew", json!({})).next()), pin);
    });
}

#[test]
fn neither_a_bare_pull_nor_a_publisher_gets_round_a_pin() {
    on_midge(|server| {
        let mut client = Client::with_consumer(server, 0, grouped("pinned_client"));
        client.pull(1).expect_status("400 Bad Request - Priority Group missing");
        client.api.publish("s.a", &["Nats-Pin-Id: forged"], "");
        let pin = pin_of(&client.pull_as("first", json!({})).next());
        assert_eq!(client.info()["priority_groups"][0]["pinned_client_id"], pin);
    });
}
