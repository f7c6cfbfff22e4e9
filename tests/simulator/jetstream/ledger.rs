//! All that clients have asked for and been told. What was asked may hold, and what was confirmed
//! must.
//!
//! Names are used again, so each stream and consumer has an id, which its description gives along
//! with the revision of its configuration.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use midge_shards::Instant;
use serde_json::{Value, json};

use super::Outcome;
use super::connection::Frame;

pub const ACK_WAIT: Duration = Duration::from_millis(500);
pub const MAX_AGE: Duration = Duration::from_millis(1500);

pub struct Stream {
    pub life: Life,
    pub kind: Kind,
    /// By revision: of messages, or of those on a key.
    pub limits: Vec<u64>,
    /// As last asked for, in a cluster.
    pub replicas: Option<usize>,
    pub messages: Vec<Message>,
    /// The messages whose sequences have been told, by an ack or a delivery.
    pub by_seq: BTreeMap<u64, usize>,
    pub removals: Vec<Removal>,
    pub consumers: Vec<Consumer>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    DiscardOld,
    DiscardNew,
    Aging,
    KeyValue,
    WorkQueue,
    Interest,
}

/// Of a stream or a consumer.
pub struct Life {
    pub id: usize,
    pub name: String,
    /// The last that was asked for.
    pub revision: usize,
    /// The last revision that was confirmed, and the configuration in that answer.
    pub confirmed: Option<(usize, Value)>,
    pub created: Instant,
    pub deletion: Deletion,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Deletion {
    NotAsked,
    Asked,
    /// A second try did not find it, which promises nothing.
    Presumed,
    Confirmed,
}

pub struct Message {
    pub key: usize,
    /// It starts with the message's number in the ledger.
    pub payload: String,
    pub has_id: bool,
    pub is_rollup: bool,
    /// The last sequence on its key, for a compare-and-set.
    pub expects: Option<u64>,
    pub sent: Instant,
    /// The times that it was sent, less the times that it was refused.
    pub chances: usize,
    /// Its sequence, and when that was told.
    pub stored: Option<(u64, Instant)>,
}

/// A purge, or a message's deletion.
#[derive(Debug)]
pub struct Removal {
    pub key: Option<usize>,
    pub seqs: Range<u64>,
    pub keep: usize,
    pub is_erasure: bool,
    pub sent: Instant,
    /// By its answer, or by the end of the server.
    pub ended: Instant,
    pub is_confirmed: bool,
}

pub struct Consumer {
    pub life: Life,
    pub key: Option<usize>,
    pub is_push: bool,
    /// An ack covers the messages before its own.
    pub acks_all: bool,
    pub delivered: BTreeSet<u64>,
    /// Those that were sent, and when each was confirmed.
    pub acks: BTreeMap<u64, Instant>,
}

impl Life {
    pub fn new(id: usize, name: String) -> Self {
        let (created, deletion) = (Instant::NEVER, Deletion::NotAsked);
        Self { id, name, revision: 0, confirmed: None, created, deletion }
    }

    pub fn must_exist(&self) -> bool {
        self.confirmed.is_some() && self.deletion == Deletion::NotAsked
    }

    fn description(&self) -> String {
        format!("{} {}", self.id, self.revision)
    }
}

/// The id and the revision.
pub fn identify(config: &Value) -> (usize, usize) {
    let (id, revision) = config["description"].as_str().unwrap().split_once(' ').unwrap();
    (id.parse().unwrap(), revision.parse().unwrap())
}

impl Stream {
    pub fn new(life: Life, kind: Kind) -> Self {
        let (limits, messages, by_seq, removals, consumers) = Default::default();
        Self { life, kind, limits, replicas: None, messages, by_seq, removals, consumers }
    }

    /// Without a key, the pattern for them all.
    pub fn subject(&self, key: Option<usize>) -> String {
        format!("s{}.{}", self.life.id, key.map_or("*".into(), |key| key.to_string()))
    }

    pub fn last_seq(&self) -> u64 {
        self.by_seq.keys().next_back().copied().unwrap_or(0)
    }

    pub fn config(&self) -> Value {
        let limit = self.limits[self.life.revision];
        let mut config = match self.kind {
            Kind::DiscardOld => json!({"max_msgs": limit}),
            Kind::DiscardNew => json!({"max_msgs": limit, "discard": "new"}),
            Kind::Aging => json!({"max_age": MAX_AGE.as_nanos() as u64}),
            Kind::KeyValue => {
                json!({"max_msgs_per_subject": limit, "discard": "new", "allow_rollup_hdrs": true})
            }
            Kind::WorkQueue => json!({"retention": "workqueue"}),
            Kind::Interest => json!({"retention": "interest"}),
        };
        if self.kind != Kind::Aging {
            config["duplicate_window"] = json!(Duration::from_secs(3600).as_nanos() as u64);
        }
        if let Some(replicas) = self.replicas {
            config["num_replicas"] = json!(replicas);
        }
        config["name"] = json!(self.life.name);
        config["description"] = json!(self.life.description());
        config["subjects"] = json!([self.subject(None)]);
        config["allow_direct"] = json!(true);
        if (self.life.id + self.life.revision).is_multiple_of(3) {
            config["compression"] = json!("s2");
        }
        config
    }

    pub fn consumer_config(&self, consumer: &Consumer) -> Value {
        let mut config = json!({
            "durable_name": consumer.life.name,
            "description": consumer.life.description(),
            "ack_policy": if consumer.acks_all { "all" } else { "explicit" },
            "ack_wait": ACK_WAIT.as_nanos() as u64 >> (consumer.life.revision % 2),
        });
        if consumer.key.is_some() {
            config["filter_subject"] = json!(self.subject(consumer.key));
        }
        if consumer.is_push {
            config["deliver_subject"] = json!(self.deliver_subject(consumer));
        }
        config
    }

    pub fn deliver_subject(&self, consumer: &Consumer) -> String {
        format!("push.{}.{}", self.life.id, consumer.life.id)
    }

    /// The number of the message in a frame, which must be as it was sent.
    pub fn recognize(&self, frame: &Frame) -> Outcome<usize> {
        let number = frame.payload.split(' ').next().and_then(|word| word.parse::<usize>().ok());
        let number = number.filter(|&number| {
            self.messages.get(number).is_some_and(|message| {
                let id = message.has_id.then(|| number.to_string());
                message.payload == frame.payload && frame.header("Nats-Msg-Id") == id.as_deref()
            })
        });
        ensure!(number.is_some(), WrongAnswer, "stream {} was never sent {frame:?}", self.life.id);
        Ok(number.unwrap_or_default())
    }

    /// Whether all that has been told allows the message to have that sequence.
    pub fn check_place(&self, number: usize, seq: u64) -> Outcome {
        let (message, id) = (&self.messages[number], self.life.id);
        ensure!(message.chances > 0, Returned, "stream {id} has refused what it has at {seq}");
        let holder = self.by_seq.get(&seq).copied().unwrap_or(number);
        ensure!(holder == number, SequenceReused, "stream {id} has given {seq} to two messages");
        let told = message.stored.map_or(seq, |(told, _)| told);
        ensure!(told == seq, IdForgotten, "stream {id} has stored {told} again, as {seq}");
        Ok(())
    }

    pub fn learn_place(&mut self, number: usize, seq: u64, now: Instant) -> Outcome {
        self.check_place(number, seq)?;
        self.by_seq.insert(seq, number);
        self.messages[number].stored.get_or_insert((seq, now));
        Ok(())
    }
}

impl Removal {
    pub fn covers(&self, seq: u64, message: &Message) -> bool {
        self.seqs.contains(&seq) && self.key.is_none_or(|key| key == message.key)
    }
}

impl Consumer {
    pub fn wants(&self, message: &Message) -> bool {
        self.key.is_none_or(|key| key == message.key)
    }

    /// `None` if no ack for it was sent, and never if none was confirmed.
    pub fn ack_confirmed_at(&self, seq: u64) -> Option<Instant> {
        let last = if self.acks_all { u64::MAX } else { seq };
        self.acks.range(seq..=last).map(|(_, confirmed)| *confirmed).min()
    }

    pub fn has_confirmed_ack(&self, seq: u64) -> bool {
        self.ack_confirmed_at(seq).is_some_and(|time| time < Instant::NEVER)
    }
}
