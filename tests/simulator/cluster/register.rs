//! Clients of one key-value bucket, and the check that what they see is linearizable.
//!
//! Every value is written once, and every answer names a revision, so the order is known and needs
//! no search. It is a linearization if nobody sees a revision older than one that anybody had seen
//! when they asked, each revision is one write's, and no compare-and-set has skipped one.

use std::collections::{BTreeMap, BTreeSet};

use base64::prelude::{BASE64_STANDARD, Engine};
use fastrand::Rng;
use serde_json::{Value, json};

use crate::simulator::jetstream::Outcome;
use crate::simulator::jetstream::connection::{Connection, Frame};

pub const STREAM: &str = "KV";
const KEYS: usize = 3;
const NO_MESSAGE: u64 = 10037;
const STREAM_NOT_FOUND: u64 = 10059;
const WRONG_LAST_SEQUENCE: u64 = 10071;

#[derive(Default)]
pub struct Register {
    /// By number, which is also a write's value.
    operations: Vec<Operation>,
    /// Those that have been seen, by sequence.
    revisions: BTreeMap<u64, Revision>,
    /// The latest that anyone has seen, of each key and of any.
    latest: [u64; KEYS],
    last_seq: u64,
    /// The operations that must get an answer.
    pub owed: BTreeSet<usize>,
    /// Reads by direct gets, and holds them to a rule that they do not promise to keep.
    pub trusts_direct_gets: bool,
    pub sights: BTreeSet<&'static str>,
}

#[derive(Clone, Copy, Debug)]
struct Operation {
    action: Action,
    key: usize,
    /// As they were when it was asked for.
    latest: u64,
    last_seq: u64,
    is_refused: bool,
    /// A write's.
    seq: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Action {
    Create,
    /// With the revision that it expects.
    Write(Option<u64>),
    Get,
    DirectGet,
    Info,
}

#[derive(Debug)]
struct Revision {
    key: usize,
    /// A refused compare-and-set does not tell it.
    write: Option<usize>,
    /// How many operations there were, when it was first seen.
    seen_after: usize,
}

pub fn config(replicas: usize) -> Value {
    json!({
        "name": STREAM, "subjects": ["kv.*"], "max_msgs_per_subject": 1, "allow_direct": true,
        "num_replicas": replicas,
    })
}

impl Register {
    pub fn create(&mut self, replicas: usize, connection: &Connection) {
        let number = self.open(Action::Create, 0, true);
        connection.call(number, &format!("STREAM.CREATE.{STREAM}"), &config(replicas).to_string());
    }

    pub fn act(&mut self, connection: &Connection, is_calm: bool, random: &mut Rng) {
        let key = random.usize(..KEYS);
        let action = match random.u8(..10) {
            0..2 => Action::Write(None),
            2..5 => Action::Write(Some(self.latest[key])),
            5..8 if !self.trusts_direct_gets => Action::Get,
            5..9 => Action::DirectGet,
            _ => Action::Info,
        };
        self.ask(action, key, is_calm, connection);
    }

    /// Returns the write's number.
    pub fn put(&mut self, connection: &Connection) -> usize {
        self.ask(Action::Write(None), 0, false, connection);
        self.operations.len() - 1
    }

    pub fn is_stored(&self, write: usize) -> bool {
        self.operations[write].seq.is_some()
    }

    pub fn is_in_doubt(&self, write: usize) -> bool {
        !self.is_stored(write) && !self.operations[write].is_refused
    }

    pub fn read_all(&mut self, connection: &Connection) {
        (0..KEYS).for_each(|key| self.ask(Action::Get, key, true, connection));
    }

    pub fn hear(&mut self, frame: &Frame) -> Outcome {
        let (number, is_owed) = (frame.number, self.owed.remove(&frame.number));
        let (operation, answer) = (self.operations[number], frame.json());
        let code = answer.get("error").and_then(|error| error["err_code"].as_u64());
        let seq = |value: &Value| value.as_u64().expect("it is a sequence");
        match (operation.action, frame.status(), code) {
            (Action::Create, None, None) => {}
            (Action::Write(_), None, None) => self.learn_write(number, seq(&answer["seq"]))?,
            (Action::Write(Some(expected)), None, Some(WRONG_LAST_SEQUENCE)) => {
                let text = answer["error"]["description"].as_str().expect("an error has one");
                let found = text.rsplit(' ').next().and_then(|it| it.parse().ok()).expect(text);
                ensure!(found != expected, NotLinearizable, "{operation:?} got {answer}");
                self.sights.insert("a lost race");
                self.operations[number].is_refused = true;
                self.learn_read(operation, found, None)?;
            }
            (Action::Get, None, None) => {
                let data = answer["message"]["data"].as_str().expect("a value is not empty");
                let value = String::from_utf8(BASE64_STANDARD.decode(data).unwrap()).unwrap();
                self.learn_read(operation, seq(&answer["message"]["seq"]), Some(&value))?;
            }
            (Action::DirectGet, None, None) => {
                let found = frame.header("Nats-Sequence").and_then(|it| it.parse().ok());
                self.learn_read(operation, found.expect("it has one"), Some(&frame.payload))?;
            }
            (Action::Get, None, Some(NO_MESSAGE)) | (Action::DirectGet, Some("404"), _) => {
                self.learn_read(operation, 0, None)?;
            }
            (Action::Info, None, None) => {
                let found = seq(&answer["state"]["last_seq"]);
                ensure!(found >= operation.last_seq, NotLinearizable, "{operation:?} got {answer}");
                self.last_seq = self.last_seq.max(found);
            }
            (_, status, _) => {
                ensure!(code != Some(STREAM_NOT_FOUND), Lost, "{operation:?} got {answer}");
                ensure!(!is_owed, WrongAnswer, "{operation:?} got {frame:?}");
                self.operations[number].is_refused = status == Some("503");
            }
        }
        Ok(())
    }

    /// What can be told only from the whole history.
    pub fn check(&self) -> Outcome {
        for (&seq, revision) in &self.revisions {
            let may_have_made = |it: &Operation| {
                let Action::Write(expected) = it.action else { return false };
                let before = self.revisions.range(..seq).rfind(|(_, other)| other.key == it.key);
                let is_next = |expected| before.map_or(0, |(&seq, _)| seq) == expected;
                it.key == revision.key
                    && !it.is_refused
                    && it.last_seq < seq
                    && expected.is_none_or(is_next)
            };
            let write = revision.write.map(|number| &self.operations[number]);
            let mut in_doubt = self.operations[..revision.seen_after].iter();
            let is_made = write.map_or_else(
                || in_doubt.any(|it| it.seq.is_none() && may_have_made(it)),
                may_have_made,
            );
            ensure!(is_made, NotLinearizable, "{seq}, {revision:?}, is not of {write:?}");
        }
        Ok(())
    }

    fn open(&mut self, action: Action, key: usize, is_owed: bool) -> usize {
        let (number, latest, last_seq) = (self.operations.len(), self.latest[key], self.last_seq);
        let operation = Operation { action, key, latest, last_seq, is_refused: false, seq: None };
        self.operations.push(operation);
        self.owed.extend(is_owed.then_some(number));
        number
    }

    fn ask(&mut self, action: Action, key: usize, is_owed: bool, connection: &Connection) {
        let (number, subject) = (self.open(action, key, is_owed), format!("kv.{key}"));
        let last = json!({"last_by_subj": subject}).to_string();
        match action {
            Action::Write(expected) => {
                let header = |seq| format!("Nats-Expected-Last-Subject-Sequence: {seq}\r\n");
                let headers = expected.map(header).unwrap_or_default();
                connection.publish(
                    &subject,
                    &connection.inbox(number),
                    &headers,
                    &number.to_string(),
                );
            }
            Action::Get => connection.call(number, &format!("STREAM.MSG.GET.{STREAM}"), &last),
            Action::DirectGet => connection.call(number, &format!("DIRECT.GET.{STREAM}"), &last),
            Action::Info => connection.call(number, &format!("STREAM.INFO.{STREAM}"), ""),
            Action::Create => unreachable!("it is not about a key"),
        }
    }

    fn learn_read(&mut self, read: Operation, seq: u64, value: Option<&str>) -> Outcome {
        if seq < read.latest {
            let may_be_stale = read.action == Action::DirectGet && !self.trusts_direct_gets;
            ensure!(may_be_stale, NotLinearizable, "{read:?} has found {seq}");
            self.sights.insert("a stale direct get");
        }
        if seq > 0 {
            self.learn_revision(read.key, seq)?;
        }
        let Some(value) = value else { return Ok(()) };
        let write = value.parse().ok().filter(|&number: &usize| number < self.operations.len());
        ensure!(write.is_some(), WrongAnswer, "{read:?} has found {value:?}");
        self.learn_write(write.unwrap_or_default(), seq)
    }

    fn learn_write(&mut self, number: usize, seq: u64) -> Outcome {
        let write = self.operations[number];
        ensure!(seq > write.last_seq, SequenceReused, "{write:?} has made {seq}");
        let made = *self.operations[number].seq.get_or_insert(seq);
        ensure!(made == seq, NotLinearizable, "{write:?} has also made {seq}");
        let maker = *self.learn_revision(write.key, seq)?.write.get_or_insert(number);
        ensure!(maker == number, SequenceReused, "{seq} is of both {maker} and {number}");
        Ok(())
    }

    fn learn_revision(&mut self, key: usize, seq: u64) -> Outcome<&mut Revision> {
        (self.latest[key], self.last_seq) = (self.latest[key].max(seq), self.last_seq.max(seq));
        let new = Revision { key, write: None, seen_after: self.operations.len() };
        let revision = self.revisions.entry(seq).or_insert(new);
        ensure!(revision.key == key, SequenceReused, "{seq} is of key {key}, and {revision:?}");
        Ok(revision)
    }
}
