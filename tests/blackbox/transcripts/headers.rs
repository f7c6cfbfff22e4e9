//! HPUB, HMSG, and the status that says that nobody is listening.

use serde_json::json;

use crate::support::{KIB, on_every_server, pattern};

const NOBODY_ON_ASK: &str = "HMSG inbox 9 35 35\r\nNATS/1.0 503\r\nNats-Subject: ask\r\n\r\n\r\n";

#[test]
fn headers_reach_those_who_take_them_and_are_stripped_for_others() {
    on_every_server("", |server| {
        let [mut writer, mut modern] = server.clients();
        let mut old = server.client_with(json!({"headers": false, "no_responders": false}));
        modern.send("SUB a 1\r\n").sync();
        old.send("SUB a 1\r\n").sync();

        writer.send("HPUB a 18 20\r\nNATS/1.0\r\nK: v\r\n\r\nhi\r\n");
        modern.expect("HMSG a 1 18 20\r\nNATS/1.0\r\nK: v\r\n\r\nhi\r\n");
        old.expect("MSG a 1 2\r\nhi\r\n");

        writer.send("HPUB a back 12 12\r\nNATS/1.0\r\n\r\n\r\n");
        modern.expect("HMSG a 1 back 12 12\r\nNATS/1.0\r\n\r\n\r\n");
        old.expect("MSG a 1 back 0\r\n\r\n");

        writer.send("HPUB a 4 6\r\njunkhi\r\n");
        modern.expect("HMSG a 1 4 6\r\njunkhi\r\n");
        old.expect("MSG a 1 2\r\nhi\r\n");

        writer.send("HPUB a 0 2\r\nhi\r\n");
        modern.expect("MSG a 1 2\r\nhi\r\n");
        old.expect("MSG a 1 2\r\nhi\r\n");

        let (headers, payload) = ("NATS/1.0\r\nK: v\r\n\r\n", pattern(300 * KIB));
        writer.send(format!("HPUB a 18 {}\r\n{headers}", 18 + payload.len()));
        writer.send(&payload).send("\r\n");
        for (reader, headers) in [(&mut modern, headers), (&mut old, "")] {
            let message = reader.message();
            assert!(message.headers == headers && message.payload == payload);
        }
    });
}

#[test]
fn hpub_from_a_client_without_headers_closes_in_silence() {
    on_every_server("", |server| {
        let old = server.client_with(json!({"headers": false, "no_responders": false}));
        for mut client in [old, server.dial()] {
            client.send("HPUB a 12 12\r\nNATS/1.0\r\n\r\n\r\nPING\r\n").expect_close();
        }
    });
}

#[test]
fn a_server_can_turn_headers_off() {
    on_every_server("no_header_support: true", |server| {
        let mut client = server.client_with(json!({"no_responders": false}));
        assert_eq!(client.info["headers"], false);
        client.send("HPUB a 12 12\r\nNATS/1.0\r\n\r\n\r\n").expect_close();

        let mut client = server.dial();
        client.send("CONNECT {\"headers\":true,\"no_responders\":true}\r\n");
        client.expect_error("no responders requires headers support").expect_close();
    });
}

#[test]
fn no_responders_names_the_subject_to_the_requester_alone() {
    on_every_server("", |server| {
        let [mut watcher, mut requester] = server.clients();
        watcher.send("SUB inbox 1\r\n").sync();
        requester.send("SUB inbox 9\r\nPUB ask inbox 2\r\nhi\r\n").expect(NOBODY_ON_ASK);
        requester.send("HPUB ask inbox 12 12\r\nNATS/1.0\r\n\r\n\r\n").expect(NOBODY_ON_ASK).sync();
        watcher.sync();
    });
}

#[test]
fn no_responders_reaches_a_wildcard_inbox_once() {
    on_every_server("", |server| {
        let mut requester = server.client();
        requester.send("SUB in.* 1\r\nSUB in.> 1b\r\nPUB ask in.7 0\r\n\r\n");
        let [answer] = &requester.messages()[..] else { panic!("expected one answer") };
        assert!(answer.is_no_responders() && answer.subject == "in.7", "{answer:?}");
    });
}

#[test]
fn no_responders_needs_the_option_and_a_plain_subscription_to_the_reply() {
    on_every_server("", |server| {
        let request = "PUB ask inbox 0\r\n\r\n";
        let mut unasked = server.client_with(json!({"no_responders": false}));
        unasked.send("SUB inbox 9\r\n").send(request).sync();
        server.client().send(request).sync();
        server.client().send("SUB inbox q 9\r\n").send(request).sync();
        unasked.sync();
    });
}

#[test]
fn any_subscriber_counts_as_a_responder_until_it_leaves() {
    on_every_server("", |server| {
        let [mut requester, mut responder] = server.clients();
        requester.send("SUB inbox 9\r\n");
        for interest in ["ask", "*", "ask q"] {
            responder.send(format!("SUB {interest} 1\r\n")).sync();
            requester.send("PUB ask inbox 0\r\n\r\n").sync();
            responder.expect("MSG ask 1 inbox 0\r\n\r\n").send("UNSUB 1\r\n").sync();
            requester.send("PUB ask inbox 0\r\n\r\n").expect(NOBODY_ON_ASK);
        }
    });
}

#[test]
fn a_requester_without_echo_is_not_its_own_responder() {
    on_every_server("", |server| {
        let mut requester = server.client_with(json!({"echo": false}));
        requester.send("SUB inbox 9\r\nSUB ask 1\r\nSUB ask q 2\r\nPUB ask inbox 0\r\n\r\n");
        requester.expect(NOBODY_ON_ASK).sync();
    });
}

#[test]
fn no_responders_does_not_spend_an_unsub_maximum() {
    on_every_server("", |server| {
        let mut requester = server.client();
        requester.send("SUB inbox 9\r\nUNSUB 9 1\r\nPUB ask inbox 0\r\n\r\n").expect(NOBODY_ON_ASK);
        requester.publish("inbox", "").publish("inbox", "").expect("MSG inbox 9 0\r\n\r\n").sync();
    });
}
