//! A stream that mirrors another, or sources others: the receiving end, on the stream's leader.
//!
//! Each origin is a [`feed`], which has a push consumer there, made through the API like any
//! client's. So it is all the same whether the origin is on this shard, in another account, or on a
//! nats-server behind a link. What comes is [proposed](ingest) together with the [`ledger`] of how
//! far that goes, and confirmed to the origin only once it is committed.

mod feed;
mod headers;
mod ingest;
mod ledger;
mod recall;
mod report;
mod terms;
mod wire;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::mem;
use std::time::Duration;

use midge_shards::Instant;
use midge_storage::{AnnexKey, Storage, StreamKey};

use super::life::Phase;
use super::{Charter, Facts, KEPT_ROOM_MAX, Stream};
use crate::jetstream::Inlet;
use crate::jetstream::context::{Context, World};
use crate::protocol::Message;
use feed::Feed;
use ledger::Ledger;
use recall::{Progress, Recall};
pub use report::SourceInfo;
use terms::Terms;
use wire::Delivered;

/// Of all its feeds' queues. Flow control lets each origin send 32 MiB ahead, so with many of them
/// a feed that meets this hangs up, and asks again once its queue is empty.
const QUEUED_BYTES_MAX: usize = 64 << 20;
/// The feeds are looked through at most this often, and this many of them ask each time.
const ROUND_INTERVAL: Duration = Duration::from_millis(20);
const ROUND_CALLS: usize = 64;
/// Neither the shard's backlog nor its account's room changes with a turn of this stream.
const BACKLOG_INTERVAL: Duration = Duration::from_millis(1);
const RETRY_INTERVAL: Duration = Duration::from_millis(250);
/// A mirror answers its origin's direct gets from when it lags by less than the first of these,
/// until it lags by the second.
const LAG_CURRENT: u64 = 10;
const LAG_STALE: u64 = 1000;

#[derive(Default)]
pub struct Sourcing {
    /// By the parts of their inlets.
    feeds: BTreeMap<u32, Box<Feed>>,
    /// In the order of the configuration.
    parts: Vec<u32>,
    /// The configuration has changed since the feeds were made.
    is_outdated: bool,
    ledger: Ledger,
    recall: Option<Recall>,
    /// A feed that has anything queued is in one of these. The first of a held one was refused.
    ready: VecDeque<u32>,
    held: Vec<u32>,
    /// The stream's bytes and the time, when the held ones were last tried.
    tried: (u64, Instant),
    queued_bytes: usize,
    /// No feed has to be tended before this.
    due: Instant,
    next_round: Instant,
    /// Its appends and writes of the ledger, which are settled in order.
    proposed: u64,
    settled: u64,
    /// One of them has failed, so the positions are ahead of the stream. It starts afresh then.
    restart: Option<Instant>,
    receipts: VecDeque<Receipt>,
    /// A mirror has caught up once this many have been settled.
    current_after: Option<u64>,
    is_current: bool,
    rooms: [Vec<u8>; 3],
}

/// The answer to a request for flow control, which a durable consumer takes for an ack.
struct Receipt {
    after: u64,
    subject: Vec<u8>,
    last: Delivered,
}

impl Sourcing {
    fn new(stream: &Facts, storage: &Storage) -> Self {
        Self { ledger: Ledger::load(stream.key, storage), is_outdated: true, ..Self::default() }
    }

    pub fn is_settled(&self) -> bool {
        self.settled == self.proposed
    }

    pub fn owns(&self, annex: AnnexKey) -> bool {
        self.ledger.annex == Some(annex)
    }

    #[inline]
    pub fn settle(&mut self, is_committed: bool, now: Instant) {
        self.settled += 1;
        if !is_committed {
            self.restart = Some(now + RETRY_INTERVAL);
        }
    }

    #[inline]
    pub fn handle_message(
        &mut self,
        part: u32,
        message: &Message,
        stream: &Facts,
        world: &mut World,
    ) {
        let inlet = stream.inlet(part);
        let part = inlet.for_deliveries().part;
        let Some(feed) = self.feeds.get_mut(&part) else { return };
        let (was_empty, before) = (feed.queue.is_empty(), feed.queue.weight());
        if inlet.takes_answers() {
            feed.take_answer(message, stream, world);
        } else {
            feed.take(message, self.queued_bytes < QUEUED_BYTES_MAX, stream, world);
        }
        self.queued_bytes += feed.queue.weight() - before;
        self.due = self.due.min(feed.deadline());
        if was_empty && !feed.queue.is_empty() {
            self.ready.push_back(part);
        }
    }

    pub fn interest_changed(&mut self, part: u32, stream: &Facts, world: &mut World) {
        if let Some(feed) = self.feeds.get_mut(&part) {
            feed.interest_changed(stream, world);
            self.due = self.due.min(feed.deadline());
        }
    }

    /// Drops all that has not been proposed. The origins will send it again.
    pub fn hang_up(&mut self, world: &mut World) {
        mem::take(&mut self.feeds).into_values().for_each(|feed| feed.end(world));
        self.receipts.clear();
    }

    /// Brings the feeds in line with the configuration. Those that it leaves as they were go on.
    fn follow(&mut self, stream: &Facts, cx: &mut Context) {
        let all = Terms::of(&stream.charter, cx.world.domain);
        let ids: BTreeSet<_> = all.iter().map(|terms| terms.id).collect();
        if stream.charter.config.mirror.is_none() && !self.ledger.exists {
            self.recall = Some(Recall::new(cx.storage.index(stream.key).last_seq(), ids.clone()));
        }
        self.ledger.retire(&ids);
        let mut old = mem::take(&mut self.feeds);
        let known: BTreeMap<_, _> = old.iter().map(|(part, feed)| (feed.terms.id, *part)).collect();
        let taken: BTreeSet<_> = old.keys().copied().collect();
        let mut free = Inlet::origins(stream.key.0).filter(|inlet| !taken.contains(&inlet.part));
        self.parts.clear();
        for terms in all {
            let same = known
                .get(&terms.id)
                .filter(|part| old.get(part).is_some_and(|feed| feed.terms.is_same(&terms)));
            let (part, feed) = same.and_then(|part| old.remove_entry(part)).unwrap_or_else(|| {
                let inlet = free.next().expect("there are far more than sources");
                (inlet.part, Feed::new(terms, inlet, stream, &mut cx.world).into())
            });
            self.parts.push(part);
            self.feeds.insert(part, feed);
        }
        old.into_values().for_each(|feed| feed.end(&mut cx.world));
        self.ready.extend(self.held.drain(..));
        self.ready.retain(|part| self.feeds.contains_key(part));
        self.queued_bytes = self.feeds.values().map(|feed| feed.queue.weight()).sum();
        self.due = Instant::ZERO;
    }

    /// Proposes what has changed in the ledger.
    fn record(&mut self, stream: StreamKey, storage: &mut Storage) {
        self.proposed += u64::from(self.ledger.write(stream, storage));
    }

    fn send_receipts(&mut self, stream: &Facts, world: &mut World) {
        while let Some(Receipt { subject, last, .. }) =
            self.receipts.pop_front_if(|receipt| receipt.after <= self.settled)
        {
            let Delivered { consumer_seq, stream_seq } = last;
            let headers = format!(
                "NATS/1.0\r\nNats-Last-Consumer: {consumer_seq}\r\n\
                 Nats-Last-Stream: {stream_seq}\r\n\r\n"
            );
            let (subject, body, headers_len) = (&subject[..], headers.as_bytes(), headers.len());
            let receipt = Message { subject, body, headers_len, ..Message::default() };
            world.host.announce(stream.account, &receipt);
        }
    }

    /// Tries the held feeds again if the stream has changed, and now and then even if not.
    fn release_held(&mut self, bytes: u64, now: Instant) {
        if self.held.is_empty() || bytes != self.tried.0 || now >= self.tried.1 + RETRY_INTERVAL {
            self.tried = (bytes, now);
            self.ready.extend(self.held.drain(..));
        }
    }

    /// A mirror that is cut off stays as it was, since it is all that an edge has.
    fn judge_currency(&mut self) {
        let Some(feed) = self.feeds.values().next().filter(|feed| feed.terms.is_mirror) else {
            return;
        };
        if feed.lag() >= LAG_STALE {
            self.current_after = None;
        } else if feed.is_flowing() && feed.lag() < LAG_CURRENT && feed.queue.is_empty() {
            self.current_after.get_or_insert(self.proposed);
        }
        self.is_current = self.current_after.is_some_and(|after| after <= self.settled);
    }
}

impl Stream {
    /// Without `may_propose` a request is waiting for all in flight to settle.
    pub(super) fn run_sourcing(&mut self, may_propose: bool, cx: &mut Context) {
        if !self.facts.is_leading || self.life.phase != Phase::Open {
            return;
        }
        let sourcing = self.sourcing.take();
        let mut sourcing =
            sourcing.unwrap_or_else(|| Sourcing::new(&self.facts, cx.storage).into());
        let was_current = sourcing.is_current;
        if let Some(restart) = sourcing.restart {
            sourcing.hang_up(&mut cx.world);
            if cx.world.now < restart {
                self.wake_by(restart);
            } else if sourcing.is_settled() {
                let annex = sourcing.ledger.annex;
                *sourcing = Sourcing::new(&self.facts, cx.storage);
                sourcing.ledger.annex = annex;
            }
        }
        if sourcing.restart.is_none() {
            let may_propose = may_propose && self.life.is_steady() && !self.handover.is_withdrawn();
            self.advance_sourcing(&mut sourcing, may_propose, cx);
        }
        let has_changed = sourcing.is_current != was_current;
        self.sourcing = Some(sourcing);
        if has_changed {
            self.listen(&mut cx.world);
        }
    }

    fn advance_sourcing(&mut self, sourcing: &mut Sourcing, may_propose: bool, cx: &mut Context) {
        let (key, now) = (self.facts.key, cx.world.now);
        if mem::take(&mut sourcing.is_outdated) {
            sourcing.follow(&self.facts, cx);
        }
        if let Some(recall) = &mut sourcing.recall {
            match recall.advance(key, &mut sourcing.ledger, cx.storage) {
                Progress::Done if may_propose => {
                    sourcing.recall = None;
                    sourcing.record(key, cx.storage);
                }
                Progress::Done => return self.wake_by(now + BACKLOG_INTERVAL),
                Progress::Paused => return self.wake_by(Instant::ZERO),
                Progress::AwaitingDisk => return,
            }
        }
        sourcing.release_held(cx.storage.index(key).bytes(), now);
        if !sourcing.ready.is_empty() {
            let load = self.load(cx);
            let has_room = may_propose && load.admits_more() && !load.calls_for_holding();
            if has_room && self.ingest(sourcing, cx) {
                self.wake_by(Instant::ZERO);
            }
            sourcing.rooms.iter_mut().for_each(|room| {
                room.clear();
                room.shrink_to(KEPT_ROOM_MAX);
            });
        }
        if sourcing.due.max(sourcing.next_round) <= now {
            self.tend_feeds(sourcing, cx);
        }
        sourcing.send_receipts(&self.facts, &mut cx.world);
        sourcing.judge_currency();
        self.wake_by(sourcing.due.max(sourcing.next_round));
        if !sourcing.ready.is_empty() {
            self.wake_by(now + BACKLOG_INTERVAL);
        } else if !sourcing.held.is_empty() {
            self.wake_by(sourcing.tried.1 + RETRY_INTERVAL);
        }
    }

    fn tend_feeds(&self, sourcing: &mut Sourcing, cx: &mut Context) {
        let now = cx.world.now;
        let due = sourcing.feeds.values_mut().filter(|feed| feed.deadline() <= now);
        let mut due: Vec<_> = due.collect();
        due.sort_by_key(|feed| feed.deadline());
        for feed in due.into_iter().take(ROUND_CALLS) {
            feed.position = match feed.terms.is_mirror {
                true => self.last_position(cx),
                false => sourcing.ledger.position(feed.terms.id),
            };
            feed.tend(&self.facts, &mut cx.world);
        }
        let deadlines = sourcing.feeds.values().map(|feed| feed.deadline());
        sourcing.due = deadlines.min().unwrap_or(Instant::NEVER);
        sourcing.next_round = now + ROUND_INTERVAL;
    }

    /// The origin whose direct gets it shares.
    pub(super) fn stands_in_for(&self) -> Option<&str> {
        let is_current = self.sourcing.as_ref().is_some_and(|sourcing| sourcing.is_current);
        let mirror = self.config().mirror.as_ref();
        mirror.filter(|_| is_current && self.config().mirror_direct).map(|mirror| &*mirror.name)
    }

    pub(super) fn stop_sourcing(&mut self, world: &mut World) {
        self.sourcing.take().iter_mut().for_each(|sourcing| sourcing.hang_up(world));
    }

    /// The charter is about to become `next`, or the stream has been deleted. Nothing is in flight.
    ///
    /// A durable consumer that we have left would keep its origin's messages for ever. It is asked
    /// to go just once, as there is nowhere to remember it.
    pub(super) fn leave_origins(&mut self, next: Option<&Charter>, world: &mut World) {
        match (&mut self.sourcing, next.map(|it| &it.config)) {
            (Some(sourcing), Some(config))
                if config.has_origins() && config.mirror == self.facts.charter.config.mirror =>
            {
                sourcing.is_outdated = true;
            }
            _ => self.stop_sourcing(world),
        }
        let deletions = |charter| -> BTreeSet<_> {
            Terms::of(charter, world.domain).iter().filter_map(Terms::deletion).collect()
        };
        let (had, kept) = (deletions(&self.facts.charter), next.map(deletions).unwrap_or_default());
        for subject in had.difference(&kept) {
            let call = Message { subject: subject.as_bytes(), ..Message::default() };
            world.host.request(self.facts.account, &call);
        }
    }
}
