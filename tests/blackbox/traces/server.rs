//! Traces within one account of one server.

use std::io::Read;

use serde_json::{Value, json};

use super::{ONLY, SAMPLED, TRACED, event, join, send, steps, trace_with_cli};
use crate::support::{Kind, assert_contains, assert_fields, on_each, on_every_server};

const USERS: &str = r#"
    server_name: hub
    mappings { old: jobs.new }
    authorization { timeout: 60, users: [
        {user: ann, password: ann}, {user: bob, password: bob}, {user: cat, password: cat}
        {user: shy, password: shy, permissions: {subscribe: {deny: jobs.new}, publish: [jobs.*, mine]}}
    ] }"#;

#[test]
fn one_event_names_the_subscribers_of_every_shard() {
    on_every_server(USERS, |server| {
        let mut ann = join(server, "ann", &["trace"]);
        let mut bob = join(server, "bob", &["jobs.*", "jobs.new"]);
        let mut cat = join(server, "cat", &["jobs.> crew"]);
        let mut shy = join(server, "shy", &["jobs.*"]);
        cat.send("UNSUB 0 1\r\n").sync();
        let expected = [
            "in acc=$G kind=0 name=ann subj=old",
            "eg error=Not delivered because subscription denies this subject kind=0 name=shy sub=jobs.*",
            "eg kind=0 name=bob sub=jobs.*",
            "eg kind=0 name=bob sub=jobs.new",
            "eg kind=0 name=cat queue=crew sub=jobs.>",
            "sm to=jobs.new",
        ];
        // These reach nobody, and do not use up a subscription's last message.
        for _ in 0..3 {
            assert_eq!(steps(&event(send(&mut ann, "old", ONLY))), expected);
        }
        for client in [&mut bob, &mut cat] {
            client.sync();
        }

        let headers = format!("{TRACED}colour: red\r\ncolour: blue\r\n");
        let traced = event(send(&mut ann, "old", &headers));
        assert_eq!(steps(&traced), expected);
        assert_fields(&traced["server"], json!({"name": "hub"}));
        let header = json!({"Nats-Trace-Dest": ["trace"], "colour": ["red", "blue"]});
        let request = json!({"header": header, "msgsize": headers.len() + 14});
        assert_fields(&traced, json!({"request": request, "hops": null}));
        assert_eq!(cat.message().header("Nats-Trace-Dest"), "trace");
        assert_eq!(bob.messages().len(), 2);
        for client in [&mut ann, &mut shy] {
            client.sync();
        }

        let mut deaf = server.client_with(json!({"user": "ann", "pass": "ann", "echo": false}));
        send(deaf.send("SUB own 1\r\n"), "own", TRACED);
        let no_echo = "eg error=Not delivered because of no echo kind=0 sub=own";
        assert_eq!(steps(&event(&mut ann))[1..], [no_echo]);

        send(ann.send("SUB inbox 9\r\n"), "nobody inbox", ONLY);
        assert!(ann.message().is_no_responders() | ann.message().is_no_responders());
    });
}

#[test]
fn a_destination_needs_the_right_to_publish() {
    on_every_server(USERS, |server| {
        let mut ann = join(server, "ann", &["trace", "mine", "jobs.*"]);
        let mut shy = join(server, "shy", &[]);
        send(&mut shy, "jobs.a", TRACED)
            .expect_error(r#"Permissions Violation for Publish to "trace""#);
        let reserved = "Nats-Trace-Dest: $NRG.a\r\n";
        send(&mut ann, "jobs.a", reserved)
            .expect_error(r#"Permissions Violation for Publish to "$NRG.a""#);

        let denied = r#"Permissions Violation for Publish to "secret""#;
        send(&mut shy, "secret", "Nats-Trace-Dest: mine\r\n").expect_error(denied);
        let refused = event(&mut ann);
        assert_eq!(refused["events"][0]["error"], denied);
        assert_eq!(steps(&refused).len(), 1);

        // What cannot be traced is delivered, unless it was only to be traced.
        send(&mut ann, "jobs.a", "Nats-Trace-Dest: a.*\r\nNats-Trace-Only: on\r\n").sync();
        for headers in ["Nats-Trace-Dest: a.*\r\n", "Nats-Trace-Only: 1\r\n", SAMPLED] {
            assert_eq!(send(&mut ann, "jobs.a", headers).message().subject, "jobs.a");
        }
        ann.sync();
    });
}

#[test]
fn no_destination_hides_behind_another() {
    on_each([Kind::Midge(1)], USERS, |server| {
        let mut shy = join(server, "shy", &[]);
        for headers in [
            "Nats-Trace-Dest: mine\r\nNats-Trace-Dest: trace\r\n",
            "A: b\nNats-Trace-Dest: trace disabled\r\nNats-Trace-Dest: trace\r\n",
            "A: b\rNats-Trace-Dest: trace\r\n",
            "Nats-Trace-Dest: \rtrace\r\n",
        ] {
            send(&mut shy, "jobs.a", headers)
                .expect_error(r#"Permissions Violation for Publish to "trace""#);
        }
    });
}

#[test]
fn an_event_is_compressed_on_request() {
    on_every_server("", |server| {
        let mut ann = join(server, "ann", &["trace"]);
        let packed = send(&mut ann, "a", &format!("{TRACED}Accept-Encoding: gzip\r\n")).message();
        assert_eq!(packed.header("Content-Encoding"), "gzip");
        let mut text = String::new();
        flate2::read::GzDecoder::new(&packed.payload[..]).read_to_string(&mut text).unwrap();
        let unpacked: Value = serde_json::from_str(&text).unwrap();
        assert_eq!(steps(&unpacked), ["in acc=$G kind=0 name=ann subj=a"]);

        let plain = send(&mut ann, "a", &format!("{TRACED}Accept-Encoding: br\r\n")).message();
        assert_eq!(plain.header("Content-Encoding"), "identity");

        // The CLI asks for Snappy.
        let mut bob = join(server, "bob", &["jobs.*"]);
        let printed = trace_with_cli(server, "jobs.a");
        assert_contains(&printed, r#"Client "bob""#);
        assert_contains(&printed, "jobs.*");
        bob.sync();
        trace_with_cli(server, "jobs.a hello --deliver");
        assert_eq!(bob.message().payload, b"hello");
    });
}

#[test]
fn an_event_is_bounded_however_many_subscribe() {
    on_each([Kind::Midge(2)], "", |server| {
        let mut ann = join(server, "ann", &["trace"]);
        let _crowd = join(server, "bob", &["a"; 5000]);
        let headers = format!("{ONLY}Large: {}\r\n", "\x01".repeat(500_000));
        let message = send(&mut ann, "a", &headers).message();
        assert!(message.payload.len() < 300_000);
        let event: Value = serde_json::from_slice(&message.payload).unwrap();
        assert_eq!(steps(&event).len() as u64 - 1 + event["omitted"].as_u64().unwrap(), 5000);
    });
}
