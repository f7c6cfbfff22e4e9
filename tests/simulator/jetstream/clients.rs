//! What the clients of a run have in common: the ledger, and the requests that are still open.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::DefaultHasher;

use midge_shards::Instant;

use super::Outcome;
use super::ledger::{Deletion, Life, Stream};

#[derive(Default)]
pub struct Clients {
    /// By id.
    pub streams: Vec<Stream>,
    /// By number.
    pub open: BTreeMap<usize, Request>,
    requests_made: usize,
    /// Deliveries that nobody has answered yet.
    pub in_hand: Vec<Delivery>,
    /// The numbers of replicas that streams may have. Empty without a cluster.
    pub replica_counts: &'static [usize],
    /// Some go through a server without JetStream, which may be cut off from all that have it.
    pub has_outpost: bool,
    /// Pulls and acks that one leader has ended, and that a deposed one may yet answer.
    pub ended: BTreeMap<usize, Request>,
    /// Until this is cleared, a request may fail.
    pub are_faults_about: bool,
    /// When these connections were made.
    pub since: Instant,
    /// The rare things that have happened.
    pub sights: BTreeSet<&'static str>,
    pub transcript: DefaultHasher,
}

#[derive(Clone, Copy, Debug)]
pub struct Request {
    pub stream: usize,
    pub consumer: Option<usize>,
    pub purpose: Purpose,
    pub sent: Instant,
    /// Faults have been about while it was open.
    pub may_fail: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// A create or an update, of the consumer if there is one.
    Configure,
    Delete,
    /// Holds the message's number.
    Publish(usize),
    /// Holds the removal's number.
    Remove(usize),
    /// Holds the number of messages that are still to come.
    Pull(usize),
    /// A subscription for a push consumer.
    Listen,
    /// Holds the sequence.
    Ack(u64),
    /// A message to itself, behind an ack that gets no answer. The ack has been handled by then.
    Echo,
}

pub struct Delivery {
    pub stream: usize,
    pub consumer: usize,
    pub seq: u64,
    pub reply: String,
}

impl Clients {
    /// Returns the request's number.
    pub fn open(
        &mut self,
        stream: usize,
        consumer: Option<usize>,
        purpose: Purpose,
        sent: Instant,
    ) -> usize {
        self.requests_made += 1;
        let request = Request { stream, consumer, purpose, sent, may_fail: self.are_faults_about };
        self.open.insert(self.requests_made, request);
        self.requests_made
    }

    pub fn life(&mut self, stream: usize, consumer: Option<usize>) -> &mut Life {
        let stream = &mut self.streams[stream];
        consumer.map_or(&mut stream.life, |consumer| &mut stream.consumers[consumer].life)
    }

    pub fn is_clustered(&self) -> bool {
        !self.replica_counts.is_empty()
    }

    pub fn expect_faults(&mut self) {
        self.are_faults_about = true;
        self.open.values_mut().for_each(|request| request.may_fail = true);
    }

    /// Their connections have gone, and so the open requests will never be answered.
    pub fn hang_up(&mut self, now: Instant) {
        let removals = self.streams.iter_mut().flat_map(|stream| &mut stream.removals);
        removals.for_each(|removal| removal.ended = removal.ended.min(now));
        self.open.clear();
        self.ended.clear();
        self.in_hand.clear();
        self.since = now;
    }

    /// Whether it may have met the deletion of what it is about.
    pub fn races_deletion(&self, request: &Request) -> bool {
        let stream = &self.streams[request.stream];
        let consumer = request.consumer.map(|consumer| &stream.consumers[consumer].life);
        consumer.into_iter().chain([&stream.life]).any(|life| life.deletion != Deletion::NotAsked)
    }

    /// The open requests that must get an answer.
    pub fn owed(&self) -> impl Iterator<Item = &Request> {
        self.open.values().filter(|request| match request.purpose {
            Purpose::Configure | Purpose::Delete | Purpose::Remove(_) | Purpose::Echo => true,
            // One that races the end of a subscription may time out.
            Purpose::Publish(_) | Purpose::Pull(_) => !self.races_deletion(request),
            // Any answer would be taken for a confirmation.
            Purpose::Ack(_) => !self.races_deletion(request) && !request.may_fail,
            Purpose::Listen => false,
        })
    }

    /// For when the shards are asleep and the disk is idle. Whatever then waits for a timer, and
    /// has no reason to, has missed its wake-up.
    pub fn check_nobody_waits(&self, now: Instant) -> Outcome {
        // An erasure may wait for another shard's checkpoint, and its stream waits with it.
        let is_erasure = |request: &Request| match request.purpose {
            Purpose::Remove(number) => self.streams[request.stream].removals[number].is_erasure,
            _ => false,
        };
        if self.are_faults_about || self.open.values().any(is_erasure) {
            return Ok(());
        }
        for request in self.owed() {
            ensure!(matches!(request.purpose, Purpose::Pull(_)), Stuck, "{request:?}");
        }
        for request in self.open.values().filter(|request| !self.races_deletion(request)) {
            let (Purpose::Pull(_) | Purpose::Listen, Some(id)) =
                (request.purpose, request.consumer)
            else {
                continue;
            };
            let stream = &self.streams[request.stream];
            let (consumer, last_seq) = (&stream.consumers[id], stream.last_seq_possible());
            for (&seq, &number) in &stream.by_seq {
                let message = &stream.messages[number];
                let is_due = message.sent > self.since
                    && consumer.wants(message)
                    && !consumer.delivered.contains(&seq)
                    && !stream.may_have_dropped(seq, last_seq, now);
                ensure!(!is_due, Stuck, "{request:?} has not been given {seq}");
            }
        }
        Ok(())
    }
}
