//! Streams with all that a move must keep, and a portrait of them that any server can give.

use serde_json::{Value, json};

use super::Api;
use crate::support::{KIB, eventually};

pub const STREAMS: [&str; 6] = ["EMPTY", "KEYS", "LOG", "PURGED", "QUEUE", "SEALED"];
const LONG_NAME: &str = "a-consumer-whose-name-is-too-long-for-the-header-of-a-tar-and-\
                         is-not-in-ascii-either-as-it-ends-with-ü";

/// It does not compress.
pub fn noise(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

impl Api {
    #[track_caller]
    pub(super) fn store(&mut self, subject: &str, headers: &[&str], payload: impl AsRef<[u8]>) {
        let ack = self.publish(subject, headers, payload);
        assert!(ack["seq"].is_u64() && ack["error"].is_null(), "{ack}");
    }

    /// `LOG` has `extra` in its configuration.
    pub(super) fn fill(&mut self, extra: Value) {
        self.add_stream(json!({"name": "EMPTY"}));
        self.fill_log(extra);

        // Its blocks keep the values that it has replaced, and no tombstones for them.
        self.add_stream(json!({"name": "KEYS", "subjects": ["key.*"], "max_msgs_per_subject": 2}));
        (0..20).for_each(|n| self.store(&format!("key.{}", n * n % 7), &[], format!("value {n}")));

        self.add_stream(json!({"name": "PURGED", "first_seq": 1000}));
        (0..3).for_each(|_| self.store("PURGED", &[], "gone"));
        self.ok("STREAM.PURGE.PURGED", Value::Null);

        self.add_stream(json!({"name": "QUEUE", "retention": "workqueue"}));
        (0..6).for_each(|n| self.store("QUEUE", &[], format!("job {n}")));
        self.add_reader("QUEUE", "worker", json!({}));
        let acks = self.take("QUEUE", "worker", 4);
        [0, 2].into_iter().for_each(|at| self.confirm(&acks[at], "+ACK"));
        eventually("the jobs to go", || self.state("QUEUE")["messages"] == 4);

        self.add_stream(json!({"name": "SEALED"}));
        self.store("SEALED", &[], "for good");
        self.ok("STREAM.UPDATE.SEALED", json!({"name": "SEALED", "sealed": true}));
    }

    /// With several of nats-server's blocks, which `max_bytes` makes small.
    pub(super) fn fill_log(&mut self, extra: Value) {
        let mut config = json!({
            "name": "LOG", "subjects": ["log.>"], "max_bytes": 125_000, "allow_msg_ttl": true,
            "duplicate_window": 3_600_000_000_000_u64, "metadata": {"owner": "tests"},
        });
        config.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
        self.add_stream(config);
        for n in 1..=40 {
            let id = format!("Nats-Msg-Id: id-{n}");
            match n % 4 {
                0 => self.store("log.large", &[], [noise(n, 8 * KIB), vec![0; 2 * KIB]].concat()),
                1 => self.store("log.a", &[&id, "Colour: red"], "text ".repeat(n as usize)),
                2 => self.store("log.b.c", &["Nats-TTL: 100h"], ""),
                _ => self.store("log.a", &[], n.to_string()),
            }
        }
        self.ok("STREAM.PURGE.LOG", json!({"seq": 3}));
        for (seq, no_erase) in [(7, true), (8, false), (9, true), (30, false), (40, true)] {
            self.ok("STREAM.MSG.DELETE.LOG", json!({"seq": seq, "no_erase": no_erase}));
        }
        self.add_reader("LOG", "busy", json!({"filter_subject": "log.a"}));
        let acks = self.take("LOG", "busy", 5);
        [0, 1, 3].into_iter().for_each(|at| self.confirm(&acks[at], "+ACK"));
        self.confirm(&acks[2], "-NAK");
        self.take("LOG", "busy", 1);
        self.add_reader("LOG", "late", json!({"deliver_policy": "new"}));
        let start = json!({"deliver_policy": "by_start_sequence", "opt_start_seq": 21});
        self.add_reader("LOG", LONG_NAME, start);
    }

    #[track_caller]
    pub(super) fn add_reader(&mut self, stream: &str, name: &str, mut config: Value) {
        (config["durable_name"], config["ack_policy"]) = (name.into(), "explicit".into());
        config["ack_wait"] = 3_600_000_000_000_u64.into();
        let request = json!({"stream_name": stream, "config": config});
        self.ok(&format!("CONSUMER.CREATE.{stream}.{name}"), request);
    }

    /// Returns the subjects for their acks.
    #[track_caller]
    pub(super) fn take(&mut self, stream: &str, consumer: &str, count: usize) -> Vec<String> {
        self.send(
            &format!("$JS.API.CONSUMER.MSG.NEXT.{stream}.{consumer}"),
            &[],
            count.to_string(),
        );
        (0..count).map(|_| self.answer().reply.expect("a delivery")).collect()
    }

    #[track_caller]
    pub(super) fn confirm(&mut self, subject: &str, word: &str) {
        assert!(!self.send(subject, &[], word).answer().is_no_responders());
    }

    /// All that clients can see of a stream, but for what tells of its server.
    #[track_caller]
    pub(super) fn portrait(&mut self, stream: &str) -> Value {
        let info = self.ok(&format!("STREAM.INFO.{stream}"), Value::Null);
        let mut state = pick(&info["state"], &["messages", "bytes", "last_seq", "consumer_count"]);
        let (mut messages, mut seq) = (Vec::new(), 1);
        while state["messages"] != messages.len() {
            let request = json!({"seq": seq, "next_by_subj": ">"});
            let message = self.ok(&format!("STREAM.MSG.GET.{stream}"), request)["message"].take();
            seq = message["seq"].as_u64().unwrap() + 1;
            messages.push(pick(&message, &["seq", "time", "subject", "hdrs", "data"]));
        }
        // nats-server counts from 1 once it has restored a stream that was never used.
        state["first_seq"] = info["state"]["first_seq"].as_u64().unwrap().max(1).into();
        let names = self.ok(&format!("CONSUMER.NAMES.{stream}"), Value::Null)["consumers"].take();
        let names = names.as_array().into_iter().flatten().map(|name| name.as_str().unwrap());
        let consumers: Vec<_> = names.map(|name| self.consumer_portrait(stream, name)).collect();
        let fields = ["subjects", "retention", "max_bytes", "max_msgs_per_subject", "sealed"];
        let mut config = pick(&info["config"], &fields);
        config["owner"] = info["config"]["metadata"]["owner"].clone();
        json!({"config": config, "state": state, "consumers": consumers, "messages": messages})
    }

    fn consumer_portrait(&mut self, stream: &str, name: &str) -> Value {
        let info = self.ok(&format!("CONSUMER.INFO.{stream}.{name}"), Value::Null);
        let mut portrait =
            pick(&info, &["name", "num_ack_pending", "num_redelivered", "num_pending"]);
        portrait["config"] =
            pick(&info["config"], &["deliver_policy", "filter_subject", "ack_wait"]);
        for field in ["delivered", "ack_floor"] {
            portrait[field] = pick(&info[field], &["consumer_seq"]);
        }
        // Before a first delivery the servers show different places.
        if info["delivered"]["consumer_seq"] != 0 {
            portrait["delivered"]["stream_seq"] = info["delivered"]["stream_seq"].clone();
        }
        portrait
    }

    #[track_caller]
    pub(super) fn portraits(&mut self) -> Vec<Value> {
        assert_eq!(self.stream_names(), STREAMS);
        STREAMS.map(|stream| self.portrait(stream)).into()
    }

    /// They are as they were, and go on from there.
    #[track_caller]
    pub(super) fn expect_moved(&mut self, portraits: &[Value]) {
        for (found, expected) in self.portraits().iter().zip(portraits) {
            assert_alike(found, expected);
        }
        let duplicate = self.publish("log.a", &["Nats-Msg-Id: id-13"], "");
        assert_eq!((&duplicate["seq"], &duplicate["duplicate"]), (&json!(13), &json!(true)));
        for (subject, seq) in [("log.a", 41), ("PURGED", 1003), ("EMPTY", 1), ("QUEUE", 7)] {
            assert_eq!(self.publish(subject, &[], "next")["seq"], seq, "{subject}");
        }
        for (stream, consumer, seq) in [
            ("LOG", "busy", 17),
            ("LOG", "late", 41),
            ("LOG", LONG_NAME, 21),
            ("QUEUE", "worker", 5),
        ] {
            let ack = self.take(stream, consumer, 1).remove(0);
            assert_eq!(ack.rsplit('.').nth(3), Some(&*seq.to_string()), "{ack}");
        }
    }
}

/// Without printing every message.
#[track_caller]
pub fn assert_alike(found: &Value, expected: &Value) {
    for part in ["config", "state", "consumers"] {
        assert_eq!(found[part], expected[part]);
    }
    let messages = |portrait: &Value| portrait["messages"].as_array().unwrap().clone();
    for (found, expected) in messages(found).iter().zip(&messages(expected)) {
        assert_eq!(found, expected);
    }
}

fn pick(object: &Value, fields: &[&str]) -> Value {
    fields.iter().map(|&field| (field, object[field].clone())).collect()
}
