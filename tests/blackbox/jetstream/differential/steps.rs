//! Chooses each step from the seed, and from what the servers hold so that most steps bite.

use std::fmt::{self, Display, Formatter};

use fastrand::Rng;
use serde_json::{Value, json};

use super::configs::{self, filter, one_of, subject};

pub const STREAMS: [&str; 2] = ["A", "B"];
const CONSUMERS: [&str; 3] = ["c", "d", "e"];

pub enum Step {
    /// A status ends the answers early.
    Request { subject: String, headers: Vec<String>, payload: String, answers_max: usize },
    /// Answers the fetched message with this index, and asks for confirmation.
    Respond { delivery: usize, verb: &'static str },
}

impl Step {
    pub fn call(verb: String, request: Value) -> Self {
        Self::call_for_many(verb, request, 1)
    }

    fn call_for_many(verb: String, request: Value, answers_max: usize) -> Self {
        let payload = if request.is_null() { String::new() } else { request.to_string() };
        let subject = format!("$JS.API.{verb}");
        Self::Request { subject, headers: Vec::new(), payload, answers_max }
    }
}

impl Display for Step {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        match self {
            Self::Request { subject, headers, payload, .. } if headers.is_empty() => {
                write!(f, "{subject} {payload}")
            }
            Self::Request { subject, headers, payload, .. } => {
                write!(f, "{subject} {headers:?} {payload}")
            }
            Self::Respond { delivery, verb } => write!(f, "{verb} for delivery {delivery}"),
        }
    }
}

pub struct Generator {
    rng: Rng,
    storage: &'static str,
    published: usize,
}

impl Generator {
    pub fn new(seed: u64, storage: &'static str) -> Self {
        Self { rng: Rng::with_seed(seed), storage, published: 0 }
    }

    /// `deliveries` counts the messages fetched so far.
    pub fn next(&mut self, overview: &Value, deliveries: usize) -> Step {
        let name = STREAMS[usize::from(self.rng.u8(..4) == 0)];
        let info = &overview[name];
        if info["config"].is_null() && self.rng.u8(..4) > 0 {
            return self.create_stream(name);
        }
        if info["config"]["sealed"] == true && self.rng.u8(..6) == 0 {
            return Step::call(format!("STREAM.DELETE.{name}"), Value::Null);
        }
        match self.rng.u8(..100) {
            0..15 if deliveries > 0 => Step::Respond {
                delivery: self.rng.usize(deliveries.saturating_sub(6)..deliveries),
                verb: self
                    .rng
                    .choice(["+ACK", "+ACK", "", "-NAK", "-NAK", "+TERM", "+WPI"])
                    .unwrap(),
            },
            0..50 => self.publish(name, info),
            50..63 => self.fetch(name, info),
            63..74 => self.consumer_call(name, info),
            74..84 => self.read(name, info),
            _ => self.stream_call(name, info),
        }
    }

    fn create_stream(&mut self, name: &str) -> Step {
        let config = configs::stream(&mut self.rng, name, self.storage);
        Step::call(format!("STREAM.CREATE.{name}"), config)
    }

    /// In the stream, or just outside it.
    fn sequence(&mut self, info: &Value) -> u64 {
        let [first, last] = ["first_seq", "last_seq"].map(|it| number(&info["state"][it]));
        self.rng.u64(first.saturating_sub(1)..=last + 1)
    }

    fn publish(&mut self, name: &str, info: &Value) -> Step {
        let mut headers = Vec::new();
        let last = number(&info["state"]["last_seq"]);
        let near_last = last.saturating_sub(self.rng.choice([0, 0, 1, 2, last]).unwrap());
        let rng = &mut self.rng;
        if rng.u8(..5) == 0 {
            headers.push(format!("Nats-Msg-Id: {}", rng.u8(..8)));
        }
        match rng.u8(..30) {
            0 | 1 => headers.push(format!("Nats-Expected-Last-Sequence: {near_last}")),
            2 | 3 => headers.push(format!("Nats-Expected-Last-Subject-Sequence: {near_last}")),
            4 => headers.extend([
                format!("Nats-Expected-Last-Subject-Sequence: {near_last}"),
                format!("Nats-Expected-Last-Subject-Sequence-Subject: {}", filter(rng, name)),
            ]),
            5 => headers.push(format!("Nats-Expected-Last-Msg-Id: {}", rng.u8(..8))),
            6 => headers.push(format!("Nats-Expected-Stream: {}", rng.choice(STREAMS).unwrap())),
            7 | 8 => {
                let scope = rng.choice(["sub", "sub", "sub", "all", "most"]).unwrap();
                headers.push(format!("Nats-Rollup: {scope}"));
            }
            9 => headers.push("Colour: red".into()),
            _ => {}
        }
        self.published += 1;
        let payload = match rng.choice([0, 1, 1, 1, 10, 20, 60, 120]).unwrap() {
            0 => String::new(),
            width => format!("m{:.<width$}", self.published),
        };
        Step::Request { subject: subject(rng, name), headers, payload, answers_max: 1 }
    }

    fn stream_call(&mut self, name: &str, info: &Value) -> Step {
        let seq = self.sequence(info);
        let rng = &mut self.rng;
        let (verb, request) = match rng.u8(..32) {
            0 => ("DELETE", Value::Null),
            1 => return self.create_stream(name),
            2 => ("CREATE", info["config"].clone()),
            3..11 => {
                let mut config = match &info["config"] {
                    Value::Null => configs::stream(rng, name, self.storage),
                    config => config.clone(),
                };
                configs::change_stream(rng, &mut config);
                ("UPDATE", config)
            }
            11..17 => {
                let (filter, keep) = (filter(rng, name), rng.u8(1..5));
                let requests = json!([
                    null, {"filter": filter}, {"filter": filter}, {"seq": seq}, {"keep": keep},
                    {"filter": filter, "seq": seq}, {"filter": filter, "keep": keep},
                    {"seq": seq, "keep": keep},
                ]);
                ("PURGE", one_of(rng, requests))
            }
            17..25 => ("MSG.DELETE", json!({"seq": seq, "no_erase": rng.bool()})),
            25..27 => {
                ("INFO", json!({"subjects_filter": filter(rng, name), "offset": rng.u8(..2)}))
            }
            27..30 => {
                let verb = rng.choice(["STREAM.NAMES", "STREAM.LIST"]).unwrap();
                let requests = json!([null, {"subject": filter(rng, name)}, {"offset": 1}]);
                return Step::call(verb.into(), one_of(rng, requests));
            }
            _ => {
                let verbs = ["CREATE", "UPDATE", "INFO", "PURGE", "MSG.DELETE", "MSG.GET"];
                let requests = json!([{"name": "OTHER"}, {"seq": "one"}, [], "text"]);
                (rng.choice(verbs).unwrap(), one_of(rng, requests))
            }
        };
        Step::call(format!("STREAM.{verb}.{name}"), request)
    }

    fn read(&mut self, name: &str, info: &Value) -> Step {
        let seq = self.sequence(info);
        let rng = &mut self.rng;
        let (subject, filter) = (subject(rng, name), filter(rng, name));
        let single = json!([
            {"seq": seq}, {"seq": seq}, {"last_by_subj": subject}, {"last_by_subj": filter},
            {"next_by_subj": filter}, {"seq": seq, "next_by_subj": filter},
            {"seq": seq, "last_by_subj": subject}, {}, null,
        ]);
        let several = json!([
            {"seq": seq, "batch": 3}, {"seq": seq, "batch": 4, "next_by_subj": filter},
            {"multi_last": [filter]}, {"multi_last": [filter, subject], "up_to_seq": seq},
        ]);
        let direct = format!("DIRECT.GET.{name}");
        match rng.u8(..8) {
            0..3 => Step::call(direct, one_of(rng, single)),
            3 => Step::call(format!("{direct}.{subject}"), Value::Null),
            4 | 5 => Step::call_for_many(direct, one_of(rng, several), usize::MAX),
            _ => Step::call(format!("STREAM.MSG.GET.{name}"), one_of(rng, single)),
        }
    }

    fn consumer_call(&mut self, stream: &str, info: &Value) -> Step {
        let rng = &mut self.rng;
        let name = rng.choice(CONSUMERS).unwrap();
        let existing = consumers(info).iter().find(|it| it["name"] == name);
        let (config, actions) = match (rng.u8(..10), existing) {
            (0, _) | (1, Some(_)) => {
                return Step::call(format!("CONSUMER.DELETE.{stream}.{name}"), Value::Null);
            }
            (2, _) if rng.bool() => {
                return Step::call(format!("CONSUMER.NAMES.{stream}"), json!({}));
            }
            (2, _) => return Step::call(format!("CONSUMER.INFO.{stream}.{name}"), Value::Null),
            (3, _) | (_, None) => (configs::consumer(rng, stream, name), ["", "create"]),
            (_, Some(existing)) => {
                let mut config = existing["config"].clone();
                configs::change_consumer(rng, stream, &mut config);
                (config, ["", "update"])
            }
        };
        let actions = if rng.u8(..10) == 0 { ["create", "update"] } else { actions };
        let action = rng.choice(actions);
        let request = json!({"stream_name": stream, "config": config, "action": action});
        Step::call(format!("CONSUMER.CREATE.{stream}.{name}"), request)
    }

    fn fetch(&mut self, stream: &str, info: &Value) -> Step {
        let Some(consumer) = self.rng.choice(consumers(info)) else {
            return self.consumer_call(stream, info);
        };
        // At `max_ack_pending`, even a request that says not to wait does.
        let limit = consumer["config"]["max_ack_pending"].as_u64().unwrap_or(u64::MAX);
        let room = limit.saturating_sub(number(&consumer["num_ack_pending"]));
        let batch = self.rng.u64(1..5).min(room);
        if batch == 0 {
            return self.consumer_call(stream, info);
        }
        let verb = format!("CONSUMER.MSG.NEXT.{stream}.{}", consumer["name"].as_str().unwrap());
        Step::call_for_many(verb, json!({"batch": batch, "no_wait": true}), batch as usize)
    }
}

pub fn consumers(info: &Value) -> &[Value] {
    info["consumers"].as_array().map_or(&[], Vec::as_slice)
}

fn number(value: &Value) -> u64 {
    value.as_u64().unwrap_or(0)
}
