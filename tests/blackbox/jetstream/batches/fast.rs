//! Batches that are steered by their reply subjects.

use serde_json::{Value, json};

use super::{batch_ack, configure, headers_at, with_stream};
use crate::jetstream::{Api, assert_error};
use crate::support::{Connection, eventually, on_every_server};

struct Publisher(Connection);

impl Publisher {
    fn over(mut connection: Connection) -> Self {
        connection.send("SUB fast.> 1\r\n").sync();
        Self(connection)
    }

    /// `control` is `ID.FLOW.GAPS.SEQ.OPERATION`.
    fn send_with(&mut self, control: &str, header: &str) -> &mut Self {
        let start = format!("s.a fast.{control}.$FI");
        if header.is_empty() {
            self.0.send(format!("PUB {start} 1\r\nx\r\n"));
        } else {
            let headers = format!("NATS/1.0\r\n{header}\r\n\r\n");
            let length = headers.len();
            self.0.send(format!("HPUB {start} {length} {}\r\n{headers}x\r\n", length + 1));
        }
        self
    }

    /// Each of `steps` is `SEQ.OPERATION`, and follows `batch`.
    fn send(&mut self, batch: &str, steps: &str) -> &mut Self {
        for step in steps.split(' ') {
            self.send_with(&format!("{batch}.{step}"), "");
        }
        self
    }

    #[track_caller]
    fn next(&mut self) -> Value {
        serde_json::from_slice(&self.0.message().payload).unwrap()
    }

    #[track_caller]
    fn expect<const N: usize>(&mut self, answers: [Value; N]) {
        for answer in answers {
            assert_eq!(self.next(), answer);
        }
    }
}

fn with_publisher(limits: &str, extra: Value, test: impl Fn(&mut Publisher, &mut Api)) {
    with_stream(limits, extra, |api, server| test(&mut Publisher::over(server.client()), api));
}

fn flow(seq: u64, messages: u64) -> Value {
    json!({"type": "ack", "seq": seq, "msgs": messages})
}

fn gap(expected: u64, seen: u64) -> Value {
    json!({"type": "gap", "last_seq": expected, "seq": seen})
}

fn wrong_stream(seq: u64) -> Value {
    let description = "expected stream does not match";
    let error = json!({"code": 400, "err_code": 10060, "description": description});
    json!({"type": "err", "seq": seq, "error": error})
}

#[test]
fn a_batch_is_acknowledged_once_for_each_flow_and_at_its_end() {
    for extra in [
        json!({}),
        json!({"storage": "memory"}),
        json!({"persist_mode": "async", "allow_atomic": false}),
    ] {
        with_publisher("", extra, |publisher, api| {
            publisher.send("b.2.fail", "1.0 2.1 3.1 3.4 4.1 5.1 6.2");
            publisher.expect([
                flow(0, 2),
                flow(2, 2),
                flow(2, 2),
                flow(4, 2),
                batch_ack(6, "b", 6),
            ]);
            publisher.send("b.0.ok", "1.0 2.3").expect([flow(0, 10), batch_ack(7, "b", 1)]);
            publisher.send_with("b.5.ok.1.2", "A: b\r\nNats-Required-Api-Level: 4");
            publisher.expect([batch_ack(8, "b", 1)]);
            assert_eq!(api.state("S")["messages"], 8);
            assert_eq!(headers_at(api, 8), "NATS/1.0\r\nA: b\r\n\r\n");
        });
    }
}

#[test]
fn a_gap_is_reported_and_ends_the_batch_unless_it_is_allowed() {
    with_publisher("", json!({}), |publisher, api| {
        publisher.send("b.9.fail", "1.0 2.1 5.1 6.1");
        publisher.expect([flow(0, 9), gap(3, 5), batch_ack(2, "b", 2)]);
        assert_error(&publisher.next(), 10208);
        publisher.send("b.9.fail", "1.0 3.4").expect([flow(0, 9), gap(2, 4), batch_ack(3, "b", 1)]);

        publisher.send("b.3.ok", "1.0 7.1 10.4 12.3");
        publisher.expect([flow(0, 3), gap(2, 7), flow(6, 3), gap(8, 11), flow(9, 3)]);
        publisher.expect([gap(11, 12), batch_ack(5, "b", 11)]);
        publisher.send("b.9.ok", "1.0 2.1 2.1").expect([
            flow(0, 9),
            gap(3, 2),
            batch_ack(7, "b", 2),
        ]);
        assert_eq!(api.state("S")["messages"], 7);
    });
}

#[test]
fn a_refusal_is_reported_and_a_duplicate_is_passed_over() {
    const WRONG: &str = "Nats-Expected-Stream: T";
    const ONCE: &str = "Nats-Msg-Id: a\r\nNats-Expected-Last-Sequence: 3";
    with_publisher("", json!({}), |publisher, _| {
        publisher.send("b.9.fail", "1.0").send_with("b.9.fail.2.1", WRONG);
        publisher.expect([flow(0, 9), wrong_stream(2), batch_ack(1, "b", 1)]);
        publisher.send("b.9.ok", "1.0").send_with("b.9.ok.2.1", WRONG).send("b.9.ok", "3.2");
        publisher.expect([flow(0, 9), wrong_stream(2), batch_ack(3, "b", 3)]);
        assert_error(&publisher.send_with("b.9.fail.1.2", WRONG).next(), 10060);

        for step in ["1.0", "2.1", "3.2"] {
            publisher.send_with(&format!("b.2.fail.{step}"), ONCE);
        }
        publisher.expect([flow(0, 2), flow(2, 2), batch_ack(4, "b", 3)]);
        let mut duplicate = batch_ack(4, "b", 1);
        duplicate["duplicate"] = true.into();
        publisher.send_with("b.2.fail.1.2", ONCE).expect([duplicate]);
    });
}

#[test]
fn a_reply_subject_that_makes_no_sense_is_refused() {
    with_publisher("", json!({}), |publisher, api| {
        for control in [
            "b",
            "1.ok.1.0",
            "b.1.ok.1.5",
            "b.1.ok.2.0",
            "b.1.ok.1.1",
            "b.1.ok.1.3",
            "b.1.ok.0.4",
            "b.1.maybe.1.0",
            "b.1.ok.x.1",
            "b.1.ok.18446744073709551615.1",
        ] {
            assert_error(&publisher.send_with(control, "").next(), 10206);
        }
        assert_error(&publisher.send(&"a".repeat(65), "1.ok.1.0").next(), 10207);
        assert_error(&publisher.send("b.1.ok", "2.1").next(), 10208);
        assert_error(&publisher.send("b.1.ok", "1.4").next(), 10208);
        assert_error(
            &publisher.send_with("b.1.ok.1.0", "Nats-Required-Api-Level: 99").next(),
            10185,
        );
        assert_eq!(api.state("S")["messages"], 0);
    });
}

#[test]
fn open_batches_are_limited_and_end_when_they_are_switched_off() {
    with_publisher("max_inflight_per_stream: 1", json!({}), |publisher, api| {
        publisher.send("a.9.ok", "1.0").expect([flow(0, 9)]);
        assert_error(&publisher.send("b.9.ok", "1.0").next(), 10211);
        configure(api, "UPDATE", &json!({"allow_batched": false}));
        assert_error(&publisher.send("a.9.ok", "2.1").next(), 10205);
        configure(api, "UPDATE", &json!({}));
        assert_error(&publisher.send("a.9.ok", "2.1").next(), 10208);
    });
}

#[test]
fn a_quiet_batch_gives_up_its_place() {
    with_publisher("max_inflight_total: 1, timeout: '100ms'", json!({}), |publisher, _| {
        publisher.send("a.9.ok", "1.0").expect([flow(0, 9)]);
        eventually("a place", || publisher.send("b.9.ok", "1.2").next()["batch"] == "b");
        assert_error(&publisher.send("a.9.ok", "2.1").next(), 10208);
    });
}

#[test]
fn a_stream_without_acks_follows_the_batch_all_the_same() {
    with_stream("", json!({"no_ack": true}), |api, server| {
        // It does not listen, as nats-server gives some of the answers even so.
        Publisher(server.client()).send("b.1.ok", "1.0 1.4 2.3").0.publish("s.last", "").sync();
        let mut last = || api.call("STREAM.MSG.GET.S", json!({"last_by_subj": "s.last"}));
        eventually("the last message", || last()["message"]["seq"] == 2);
    });
}

#[test]
fn a_batch_crosses_an_import() {
    let config = r#"
        jetstream { store_dir: store }
        accounts {
            OWNER {
                jetstream: enabled
                users: [{ user: owner, password: p }]
                exports: [{ service: "s.>", response_type: stream }]
            }
            GUEST {
                users: [{ user: guest, password: p }]
                imports: [{ service: { account: OWNER, subject: "s.>" } }]
            }
        }
    "#;
    on_every_server(config, |server| {
        let login = |user| server.client_with(json!({"user": user, "pass": "p"}));
        let mut api = Api::over(login("owner"));
        configure(&mut api, "CREATE", &json!({}));
        let mut publisher = Publisher::over(login("guest"));
        publisher.send("b.2.fail", "1.0 2.1 3.1 4.3");
        publisher.expect([flow(0, 2), flow(2, 2), batch_ack(3, "b", 3)]);
        assert_eq!(headers_at(&mut api, 3), "");
    });
}
