//! What the clients did and saw. Nothing is judged here.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::fs::File;
use std::io::{self, BufWriter, Write as _};
use std::ops::RangeInclusive;
use std::path::Path;
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

use crate::streams::{Id, Stream};

/// Since the start of the run.
pub type Time = Duration;

#[derive(Clone, Debug, Default)]
pub struct History {
    pub notes: Vec<(Time, String)>,
    pub writes: Vec<Write>,
    pub reads: Vec<Read>,
    pub scans: Vec<Scan>,
    pub gets: Vec<Get>,
    pub deliveries: Vec<Delivery>,
    pub acks: Vec<Ack>,
    pub receipts: Vec<Receipt>,
    /// In order: one client makes them all, one at a time.
    pub changes: Vec<Change>,
    pub visits: usize,
}

/// One try. An id is tried again only if the outcome was unknown.
#[derive(Clone, Debug)]
pub struct Write {
    pub stream: Stream,
    pub id: Id,
    /// For a compare-and-set, the key's revision.
    pub expected: Option<u64>,
    #[allow(dead_code, reason = "it is for whoever reads the history")]
    pub server: usize,
    pub start: Time,
    pub end: Time,
    pub outcome: Outcome,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    Stored(u64),
    /// Refused, as the key has this revision.
    Conflict(u64),
    Refused(String),
    Unknown,
}

/// A stored message came to a client, in whatever way.
#[derive(Clone, Debug)]
pub struct Read {
    pub stream: Stream,
    pub seq: u64,
    /// `None` if it is none that was ever sent.
    pub id: Option<Id>,
    pub end: Time,
}

/// One replica was read in order.
#[derive(Clone, Debug)]
pub struct Scan {
    pub stream: Stream,
    pub server: usize,
    pub start: Time,
    /// Up to the stream's last as it began, less those that limits may have removed by its end.
    pub owed: RangeInclusive<u64>,
    pub seqs: Vec<u64>,
}

/// Of a key, from its leader.
#[derive(Clone, Debug)]
pub struct Get {
    pub key: u64,
    pub start: Time,
    pub end: Time,
    /// Zero for none.
    pub revision: u64,
}

/// Of a job.
#[derive(Clone, Debug)]
pub struct Delivery {
    pub seq: u64,
    #[allow(dead_code, reason = "it is for whoever reads the history")]
    pub server: usize,
    /// When its pull was sent. It cannot have left the server any earlier.
    pub pulled: Time,
}

#[derive(Clone, Debug)]
pub struct Ack {
    pub seq: u64,
    pub confirmed: Option<Time>,
}

/// Of a message that no stream stores.
#[derive(Clone, Debug)]
pub struct Receipt {
    pub receiver: Receiver,
    /// It names the publisher's connection.
    pub subject: String,
    pub id: Option<Id>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Receiver {
    /// On this server.
    Subscriber(usize),
    QueueGroup,
    /// Of a request with this id, which is to be echoed.
    Sender(Id),
}

/// To the set of streams.
#[derive(Clone, Debug)]
pub enum Change {
    Created(String),
    Deleting(String),
    Deleted(String),
    Listed(BTreeSet<String>),
}

pub struct Recorder {
    start: Instant,
    history: Mutex<History>,
}

impl Recorder {
    pub fn new() -> Self {
        Self { start: Instant::now(), history: Mutex::default() }
    }

    pub fn now(&self) -> Time {
        self.start.elapsed()
    }

    pub fn history(&self) -> MutexGuard<'_, History> {
        self.history.lock().unwrap()
    }

    pub fn read(&self, stream: Stream, seq: u64, subject: &str, body: &[u8]) {
        let read = Read { stream, seq, id: stream.identify(subject, body), end: self.now() };
        self.history().reads.push(read);
    }

    pub fn note(&self, text: String) {
        eprintln!("{:7.1} s  {text}", self.now().as_secs_f64());
        self.note_quietly(text);
    }

    /// With the time of day, by which the servers' logs go.
    pub fn note_quietly(&self, text: String) {
        self.history().notes.push((self.now(), format!("{:.3} {text}", jiff::Timestamp::now())));
    }
}

impl History {
    pub fn save(&self, path: &Path) -> io::Result<()> {
        fn lines(file: &mut impl io::Write, items: &[impl Debug]) -> io::Result<()> {
            items.iter().try_for_each(|item| writeln!(file, "{item:?}"))
        }
        let file = &mut BufWriter::new(File::create(path)?);
        lines(file, &self.notes)?;
        lines(file, &self.writes)?;
        lines(file, &self.reads)?;
        lines(file, &self.scans)?;
        lines(file, &self.gets)?;
        lines(file, &self.deliveries)?;
        lines(file, &self.acks)?;
        lines(file, &self.receipts)?;
        lines(file, &self.changes)?;
        file.flush()
    }
}
