//! Clients of all that a publish can ask for: batches, counters, TTLs, delete markers and schedules.
//!
//! They have streams of their own, in files and in memory. Those keep all that does not expire, so
//! one [`Reading`] tells what has become of each write.

mod reading;
mod verdict;
mod workload;

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::jetstream::Outcome;
use super::jetstream::connection::Frame;
pub use reading::Reading;

/// By then every TTL has run out, and every single schedule has fired.
const SETTLING: Duration = Duration::from_secs(4);
/// Longer than any run, whatever its clocks do.
const DAY: u64 = 86_400_000_000_000;
const NOT_STORED: u64 = 10077;

#[derive(Default)]
pub struct Publishers {
    /// Zero without a cluster.
    replicas: usize,
    /// Nothing that was acknowledged has to be there, as after a power cut with a sync interval.
    may_lose_any: bool,
    /// How many replicas may have lost their memory since the cluster was last well.
    forgetful: usize,
    created: BTreeSet<Stream>,
    /// By number. One without messages is its stream's creation.
    writes: Vec<Write>,
    /// A batch of which only so many messages have been sent.
    unfinished: Option<(usize, usize)>,
    /// The writes that must get an answer.
    pub owed: BTreeSet<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Stream {
    kind: Kind,
    is_in_memory: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Counters,
    /// With markers, and one message on each subject.
    Keys,
    Schedules,
}

#[derive(Debug)]
struct Write {
    stream: Stream,
    manner: Manner,
    messages: Vec<Message>,
    /// How many of the first are known to be stored.
    acknowledged: usize,
    ack: Value,
    is_refused: bool,
    may_fail: bool,
    may_be_lost: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Manner {
    Single,
    Atomic,
    Fast,
}

/// A write's number, and a message's place in it.
type Name = (usize, usize);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Message {
    Increment {
        key: u8,
        by: i64,
    },
    Lasting,
    /// It has a TTL of a second.
    Fleeting,
    /// A lasting one, on the subject of a fleeting one.
    Overwrite(Name),
    Once(Timestamp),
    EverySecond,
    Stop(Name),
}

impl Stream {
    fn all() -> impl Iterator<Item = Self> {
        let kinds = [Kind::Counters, Kind::Keys, Kind::Schedules].into_iter();
        kinds.flat_map(|kind| [false, true].map(|is_in_memory| Self { kind, is_in_memory }))
    }

    fn name(self) -> String {
        format!("{:?}{}", self.kind, if self.is_in_memory { "InMemory" } else { "" })
    }

    fn config(self, replicas: usize) -> Value {
        json!({
            "name": self.name(), "subjects": [self.name() + ".>"], "num_replicas": replicas,
            "storage": if self.is_in_memory { "memory" } else { "file" },
            "allow_direct": true, "allow_atomic": true, "allow_batched": true,
            "duplicate_window": DAY, "allow_msg_ttl": self.kind != Kind::Counters,
            "allow_msg_counter": self.kind == Kind::Counters,
            "allow_msg_schedules": self.kind == Kind::Schedules,
            "subject_delete_marker_ttl": if self.kind == Kind::Keys { DAY } else { 0 },
            "max_msgs_per_subject": if self.kind == Kind::Keys { 1 } else { -1 },
        })
    }

    /// A message's own, unless it is an increment or an overwrite.
    fn subject(self, name: Name) -> String {
        format!("{}.in.{}", self.name(), id(name))
    }

    /// That of what a schedule makes.
    fn target(self, name: Name) -> String {
        format!("{}.out.{}", self.name(), id(name))
    }
}

fn id((number, place): Name) -> String {
    format!("{number}-{place}")
}

impl Publishers {
    pub fn new(replicas: usize, may_lose_any: bool) -> Self {
        Self { replicas, may_lose_any, ..Self::default() }
    }

    pub fn hear(&mut self, frame: &Frame, are_faults_about: bool) -> Outcome {
        let (write, answer) = (&mut self.writes[frame.number], frame.json());
        let error = answer["error"]["err_code"].as_u64();
        if frame.status().is_some() || error.is_some() {
            let may_fail = write.may_fail || are_faults_about;
            ensure!(may_fail, WrongAnswer, "{write:?} got {frame:?}");
            // A write that has failed may still be there after a crash that follows at once.
            write.is_refused = write.manner != Manner::Fast && error != Some(NOT_STORED);
            write.may_fail = true;
        } else if write.messages.is_empty() {
            self.created.insert(write.stream);
        } else if answer["type"] == "gap" {
            ensure!(write.may_fail || are_faults_about, WrongAnswer, "{write:?} got {answer}");
            write.may_fail = true;
        } else if answer["type"] == "ack" {
            write.acknowledged = write.acknowledged.max(answer["seq"].as_u64().unwrap() as usize);
            return Ok(());
        } else {
            write.acknowledged =
                write.acknowledged.max(answer["count"].as_u64().unwrap_or(1) as usize);
            let is_whole = write.acknowledged == write.messages.len();
            ensure!(is_whole || write.may_fail, WrongAnswer, "{write:?} got {answer}");
            write.ack = answer;
        }
        self.owed.remove(&frame.number);
        Ok(())
    }

    /// The names of those that have been made.
    pub fn streams(&self) -> impl Iterator<Item = String> {
        self.created.iter().map(|stream| stream.name())
    }

    /// The only server has restarted, and so has no memory stream.
    pub fn restart(&mut self) {
        self.forget(1);
        self.recover();
        self.created.retain(|stream| !stream.is_in_memory);
        self.unfinished.take_if(|(number, _)| self.writes[*number].stream.is_in_memory);
    }

    /// So many more servers may have lost their replicas of memory streams.
    pub fn forget(&mut self, servers: usize) {
        self.forgetful += servers;
        if self.is_memory_at_risk() {
            self.writes.iter_mut().for_each(|it| it.may_be_lost |= it.stream.is_in_memory);
        }
    }

    /// All is well again, and the old connections have gone.
    pub fn recover(&mut self) {
        self.forgetful = 0;
        self.owed.clear();
    }

    fn is_memory_at_risk(&self) -> bool {
        2 * self.forgetful >= self.replicas.max(1)
    }

    fn messages(&self) -> impl Iterator<Item = (Name, &Write, Message)> {
        self.writes.iter().enumerate().flat_map(|(number, write)| {
            let messages = write.messages.iter().enumerate();
            messages.map(move |(place, message)| ((number, place), write, *message))
        })
    }

    /// Whether anybody has tried to overwrite or to stop it.
    fn is_followed(&self, name: Name) -> bool {
        let followers = [Message::Overwrite(name), Message::Stop(name)];
        self.writes[name.0..].iter().flat_map(|it| &it.messages).any(|it| followers.contains(it))
    }
}
