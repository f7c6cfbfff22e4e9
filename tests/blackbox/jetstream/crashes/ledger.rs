//! What the server has promised so far, and the check that it still holds.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::json;

use super::contents;
use crate::jetstream::Api;
use crate::support::{KIB, Server, assert_fields, get, number_in, numbered};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stream {
    /// Keeps all but what is deleted, and has a consumer.
    Log,
    /// Keeps the last message on each subject.
    Keys,
    /// A work queue with a consumer. Its messages have ids.
    Work,
}

impl Stream {
    pub const ALL: [Self; 3] = [Self::Log, Self::Keys, Self::Work];

    pub fn name(self) -> &'static str {
        ["LOG", "KEYS", "WORK"][self as usize]
    }

    pub fn subject(self, number: usize) -> String {
        format!("{}.{}", self.name(), number % 23)
    }
}

/// Some are large, so that a few thousand make for several checkpoints.
pub fn payload(number: usize) -> Vec<u8> {
    numbered(number, if number.is_multiple_of(11) { 60 * KIB } else { number % 700 })
}

#[derive(Default)]
pub struct Ledger {
    /// Every publish has a number of its own, from which its subject and payload follow.
    pub published: usize,
    pub streams: [Promises; 3],
}

#[derive(Default)]
pub struct Promises {
    /// The number of the message at each sequence, as acknowledged or as read back.
    pub stored: BTreeMap<u64, usize>,
    /// What may be gone, since its removal was asked for.
    pub doomed: BTreeSet<u64>,
    /// What must be gone.
    pub removed: BTreeSet<u64>,
    /// What the consumer has sent an ack for, and of that what the server has confirmed.
    pub acked: BTreeSet<u64>,
    pub confirmed: BTreeSet<u64>,
}

impl Promises {
    #[track_caller]
    pub fn record(&mut self, seq: u64, number: usize) {
        let before = self.stored.insert(seq, number);
        assert_eq!(before.unwrap_or(number), number, "sequence {seq} was given to two messages");
    }
}

impl Ledger {
    pub fn of(&mut self, stream: Stream) -> &mut Promises {
        &mut self.streams[stream as usize]
    }

    pub fn audit(&mut self, server: &Server) {
        let mut api = Api::of(server);
        for stream in Stream::ALL {
            self.audit_stream(&mut api, stream);
        }
        let work = self.of(Stream::Work);
        for seq in work.confirmed.iter().rev().step_by(7).take(40) {
            let id = format!("Nats-Msg-Id: {}", work.stored[seq]);
            let answer = api.publish("WORK.again", &[&id], "");
            assert_fields(&answer, json!({"seq": seq, "duplicate": true}));
        }
        // A write that the kill cut short is not damage.
        assert_eq!(get(server.monitor_address(), "/healthz").json(), json!({"status": "ok"}));
    }

    fn audit_stream(&mut self, api: &mut Api, stream: Stream) {
        let (promises, found) = (self.of(stream), contents(api, stream.name()));
        let mut newest = BTreeMap::new();
        for (&seq, message) in &found {
            let number = number_in(message);
            assert_eq!(message.header("Nats-Subject"), stream.subject(number));
            assert!(message.payload == payload(number), "{stream:?} {seq} has changed");
            assert!(!promises.removed.contains(&seq), "{stream:?} {seq} is back");
            promises.record(seq, number);
            let older = newest.insert(stream.subject(number), seq);
            assert!(stream != Stream::Keys || older.is_none(), "{seq} superseded {older:?}");
        }
        for (&seq, &number) in promises.stored.iter().filter(|(seq, _)| !found.contains_key(seq)) {
            let may_be_gone = match stream {
                Stream::Keys => newest.get(&stream.subject(number)) > Some(&seq),
                _ => promises.doomed.contains(&seq),
            };
            assert!(may_be_gone, "{stream:?} {seq} is lost");
            promises.removed.insert(seq);
        }
        let state = api.state(stream.name());
        assert_fields(&state, json!({"messages": found.len(), "lost": null}));
        assert!(state["last_seq"].as_u64().as_ref() >= promises.stored.keys().last(), "{state}");
    }
}
