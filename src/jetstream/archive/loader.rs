//! Proposes what is read to a stream in storage that nothing serves yet.
//!
//! No limit of the stream applies until it is unveiled. What is read may include messages that are
//! removed further on, and those must not push out any that stay.

use std::borrow::Cow;
use std::collections::{BTreeSet, VecDeque};
use std::ops::RangeInclusive;

use midge_storage::{
    Append, Change, Failure, Limits, Rollup, Storage, Stored, StreamKey, StreamSeq, Time,
};

use super::{Flaw, Item};
use crate::accounts::allowance::Tier;
use crate::jetstream::consumer::Portable;
use crate::jetstream::stream::{Charter, Directives, SEQ_MAX, durability};
use crate::options::jetstream::settings::ServerLimits;
use crate::subject::tokens;

/// In one entry.
const REMOVALS_MAX: usize = 1024;
/// Of a consumer's state in a cluster, where it has to fit in one entry of a log.
const LOGGED_STATE_MAX: usize = 64 << 20;
/// Beside an account's limit on consumers, for those of mirrors and sources.
const FEEDERS_MAX: u64 = 10_000;
/// What may be under way before the next item waits. The bytes are of messages, or of consumers.
const UNSETTLED_BYTES_MAX: usize = 4 << 20;
const UNSETTLED_CHANGES_MAX: usize = 32 << 10;
const UNSETTLED_CONSUMERS_MAX: usize = 64;

pub struct Loader {
    key: StreamKey,
    /// The size of each change under way, if it is a message.
    unsettled: VecDeque<u64>,
    unsettled_bytes: u64,
    unsettled_consumers: usize,
    /// Of the consumers since none was last under way.
    consumer_bytes: usize,
    has_committed: bool,
    failure: Option<Failure>,
    last: (StreamSeq, Option<Time>),
    reached: (StreamSeq, Option<Time>),
    removals: Vec<RangeInclusive<StreamSeq>>,
    consumers: BTreeSet<String>,
    feeders: usize,
}

/// What items are held to.
pub struct Rules<'a> {
    pub charter: &'a Charter,
    pub server: &'a ServerLimits,
    pub account: &'a Tier,
    pub now: Time,
}

impl Loader {
    pub fn new(key: StreamKey) -> Self {
        Self {
            key,
            unsettled: VecDeque::new(),
            unsettled_bytes: 0,
            unsettled_consumers: 0,
            consumer_bytes: 0,
            feeders: 0,
            has_committed: false,
            failure: None,
            last: Default::default(),
            reached: Default::default(),
            removals: Vec::new(),
            consumers: BTreeSet::new(),
        }
    }

    /// For a stream that storage does not have yet, and that will have no log.
    pub fn create(charter: &Charter, storage: &mut Storage) -> Self {
        let mut loader = Self::new(storage.create(durability(&charter.config)));
        loader.found(charter, storage);
        loader
    }

    pub fn key(&self) -> StreamKey {
        self.key
    }

    /// The stream's first entry. Nothing may follow it before it is settled.
    pub fn found(&mut self, charter: &Charter, storage: &mut Storage) {
        let limits = Limits {
            max_messages: None,
            max_bytes: None,
            max_per_subject: None,
            max_age: None,
            ..charter.config.limits()
        };
        self.describe(charter, limits, storage);
    }

    pub fn take(&mut self, item: Item, rules: &Rules, storage: &mut Storage) -> Result<(), Flaw> {
        match item {
            Item::Message(message) => return self.append(message, rules.charter, storage),
            Item::Consumer(consumer) => return self.enrol(*consumer, rules, storage),
            Item::Reached(seq, _) if seq > SEQ_MAX => {
                return Err(Flaw::Malformed("its last sequence is too high"));
            }
            Item::Reached(seq, time) => self.reached = self.reached.max((seq, time)),
            Item::Removed(seqs) if seqs.is_empty() => {}
            Item::Removed(seqs) => match self.removals.last_mut() {
                Some(run) if run.end().next() == *seqs.start() => *run = *run.start()..=*seqs.end(),
                _ => self.removals.push(seqs),
            },
        }
        if self.removals.len() >= REMOVALS_MAX {
            self.remove(storage);
        }
        Ok(())
    }

    /// After the last item.
    pub fn finish(&mut self, charter: &Charter, storage: &mut Storage) {
        self.remove(storage);
        let (mut seq, time) = self.reached;
        if self.last.0 == StreamSeq::ZERO {
            seq = seq.max(StreamSeq(charter.config.first_seq).previous());
        }
        if seq > self.last.0 {
            let append = Append::skip(seq, time.or(self.last.1).unwrap_or(charter.created.time()));
            self.propose(&Change::Append(append), 0, storage);
        }
    }

    /// Gives the stream the description and the limits that it is served with.
    pub fn unveil(&mut self, charter: &Charter, storage: &mut Storage) {
        self.describe(charter, charter.config.discarding_limits(), storage);
    }

    /// Returns false if no change of its own was under way.
    pub fn settled(&mut self, outcome: &Result<u64, Failure>) -> bool {
        let Some(size) = self.unsettled.pop_front() else { return false };
        self.unsettled_bytes -= size;
        self.has_committed |= outcome.is_ok();
        self.failure = self.failure.take().or(outcome.clone().err());
        true
    }

    pub fn annex_settled(&mut self, outcome: Result<(), Failure>) {
        self.unsettled_consumers = self.unsettled_consumers.saturating_sub(1);
        self.failure = self.failure.take().or(outcome.err());
    }

    /// What it has proposed will not be heard of.
    pub fn abandon(&mut self) {
        self.unsettled.clear();
        (self.unsettled_bytes, self.unsettled_consumers) = (0, 0);
    }

    pub fn is_settled(&self) -> bool {
        self.unsettled.is_empty() && self.unsettled_consumers == 0
    }

    /// Whether so much is under way that the next item should wait.
    pub fn is_busy(&self) -> bool {
        self.unsettled_bytes > UNSETTLED_BYTES_MAX as u64
            || self.unsettled.len() > UNSETTLED_CHANGES_MAX
            || self.unsettled_consumers > UNSETTLED_CONSUMERS_MAX
            || self.unsettled_consumers > 0 && self.consumer_bytes > UNSETTLED_BYTES_MAX
    }

    pub fn has_committed(&self) -> bool {
        self.has_committed
    }

    pub fn failure(&self) -> Option<&Failure> {
        self.failure.as_ref()
    }

    /// As limits count them, with those under way.
    pub fn bytes(&self, storage: &Storage) -> u64 {
        storage.index(self.key).bytes() + self.unsettled_bytes
    }

    pub fn consumers(&self) -> usize {
        self.consumers.len()
    }

    fn append(
        &mut self,
        message: Stored,
        Charter { config, .. }: &Charter,
        storage: &mut Storage,
    ) -> Result<(), Flaw> {
        let Stored { seq, time, subject, body, headers_len, .. } = message;
        // It will be written into the protocol's lines.
        let is_token = |it: &[u8]| !it.is_empty() && !it.iter().any(|it| b" \t\r\n".contains(it));
        if seq <= self.last.0 || seq > SEQ_MAX {
            return Err(Flaw::Message(seq, "is out of order"));
        } else if !tokens(subject).all(is_token) {
            return Err(Flaw::Message(seq, "has no valid subject"));
        }
        let directives = Directives::of_stored(&message);
        let ttl = directives.ttl().ok().flatten().filter(|_| config.allow_msg_ttl);
        let append = Append {
            seq,
            time,
            subject,
            body,
            headers_len,
            id: directives.id,
            rollup: Rollup::None,
            deadline: ttl.map(|ttl| ttl.deadline(time)),
            is_unwanted: false,
        };
        self.last = (seq, Some(time));
        let size = durability(config).size(subject.len(), headers_len, body.len());
        self.propose(&Change::Append(append), size, storage);
        Ok(())
    }

    fn enrol(&mut self, it: Portable, rules: &Rules, storage: &mut Storage) -> Result<(), Flaw> {
        let Rules { charter: Charter { config: stream, .. }, server, account, now } = *rules;
        let name = it.name().to_owned();
        let refusal = |why: &str| Flaw::Consumer(name.clone(), why.into());
        let is_feeder = it.feeds_stream();
        let (peers, limit) = match is_feeder {
            true => (self.feeders, account.max_consumers.map(|limit| limit.max(FEEDERS_MAX))),
            false => (self.consumers() - self.feeders, account.max_consumers),
        };
        if !it.outlives_its_server() {
            return Ok(());
        } else if self.consumers.contains(&name) {
            return Err(refusal("it is there twice"));
        } else if limit.is_some_and(|limit| (1..=peers as u64).contains(&limit)) {
            return Err(refusal("maximum consumers limit reached"));
        }
        let settled = it.settle(stream, server, account);
        let it = settled.map_err(|error| refusal(&error.description))?;
        let (is_written, record) = (it.is_written(stream), it.into_record(now));
        if record.len() > LOGGED_STATE_MAX && storage.label(self.key).is_some() {
            return Err(refusal("it has too many acks pending for a cluster"));
        }
        let annex = storage.create_annex(self.key, is_written);
        storage.replace_annex(annex, &record);
        let earlier = if self.unsettled_consumers > 0 { self.consumer_bytes } else { 0 };
        self.consumer_bytes = earlier + record.len();
        self.feeders += usize::from(is_feeder);
        self.unsettled_consumers += 1;
        self.consumers.insert(name);
        Ok(())
    }

    fn remove(&mut self, storage: &mut Storage) {
        if !self.removals.is_empty() {
            let removals = std::mem::take(&mut self.removals);
            self.propose(&Change::Remove(Cow::Owned(removals)), 0, storage);
        }
    }

    fn describe(&mut self, charter: &Charter, limits: Limits, storage: &mut Storage) {
        let (description, first_seq) = (&charter.encode(), StreamSeq(1));
        charter.mark_store(storage);
        self.propose(&Change::Describe { description, limits, first_seq }, 0, storage);
    }

    fn propose(&mut self, change: &Change, size: u64, storage: &mut Storage) {
        self.unsettled.push_back(size);
        self.unsettled_bytes += size;
        storage.propose(self.key, change);
    }
}
