//! What a logged stream does about damage to its blocks.
//!
//! The messages stay in its index, and their readers wait. Its owner takes a request for them to the
//! other replicas and brings back their copies, from which a checkpoint writes the block again. If
//! none has a copy the leader gives them up, by an entry, so the replicas stay alike.

mod request;
mod scrub;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use self::request::Request;
pub use self::scrub::Pace;
use self::scrub::Scrub;
use super::{Observer, Read, Stop, Storage, Stream, StreamKey};
use crate::blocks::{self, BlockId, Run, Shelf};
use crate::checkpoint::ShelfKind;
use crate::fields::{seal, unseal};
use crate::{Change, Index, Root, Stored, StreamSeq, rare};

/// How soon a reader learns that what it waits for has been removed.
const REVIEW_EVERY: Duration = Duration::from_millis(100);
/// No further block is begun while a shard holds this much in copies.
const COPIES_BYTES_MAX: usize = 16 << 20;
const SUPPLY_BYTES: usize = 256 << 10;

/// A replica's answer to a request from [`Storage::wanted`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Supply {
    /// Ask again after the next poll.
    Pending,
    /// Some of the messages, for [`Storage::mend`].
    Copies(Vec<u8>),
    /// It has no good copy of any of them, and its log will bring none.
    Lacking,
    /// It has yet to come so far, or the request makes no sense.
    Unsure,
}

#[derive(Default)]
pub(super) struct Repairs {
    searches: BTreeMap<StreamKey, Search>,
    review_at: Duration,
    scrub: Option<Scrub>,
}

/// Requests go round a stream's damage, so that what no peer can give now holds up nothing else.
#[derive(Default)]
struct Search {
    from: u64,
    /// A reader waits for it, so it goes out of turn, though not twice running in vain.
    awaited: Option<u64>,
    /// What the last request was for, if it was out of turn and has brought nothing.
    jumped: Option<RangeInclusive<u64>>,
}

impl Repairs {
    /// The stream has a flaw.
    pub fn begin(&mut self, key: StreamKey) {
        self.searches.entry(key).or_default();
        self.review_at = Duration::ZERO;
    }

    #[cold]
    pub fn await_message(&mut self, key: StreamKey, seq: StreamSeq) {
        rare!("a reader waits for a damaged message");
        self.searches.entry(key).or_default().awaited = Some(seq.0);
    }

    pub fn deadline(&self) -> Option<Duration> {
        let review = (!self.searches.is_empty()).then_some(self.review_at);
        review.into_iter().chain(self.scrub.as_ref().and_then(Scrub::deadline)).min()
    }
}

impl Storage {
    /// The streams that may lack messages.
    pub fn damaged(&self) -> impl Iterator<Item = StreamKey> {
        self.repairs.searches.keys().copied()
    }

    /// A request for some of what the stream lacks. Each call moves on to more of it.
    pub fn wanted(&mut self, key: StreamKey) -> Option<Vec<u8>> {
        let may_begin = self.copies_bytes() < COPIES_BYTES_MAX;
        let shelf = &self.streams.get(key.0 as usize)?.files.messages;
        let search = self.repairs.searches.get_mut(&key)?;
        let jumped = search.jumped.take();
        let is_due = |seq: &u64| shelf.lacks(*seq) && jumped.is_none_or(|it| !it.contains(seq));
        let awaited = search.awaited.take().filter(is_due);
        let from = awaited.unwrap_or(search.from);
        let request = [from, 0].into_iter().find_map(|from| {
            let blocks = &shelf.blocks[shelf.block_of(from).unwrap_or(0)..];
            let flaws = blocks.iter().filter_map(|block| shelf.flaw(&block.file));
            flaws
                .filter(|flaw| may_begin || flaw.copies().memory() > 0)
                .find_map(|flaw| Request::new(flaw.wanted(), from))
        })?;
        match awaited {
            Some(_) => search.jumped = Some(request.span()),
            None => search.from = request.span().end() + 1,
        }
        Some(request.encode())
    }

    /// Answers another replica's request.
    pub fn supply(&mut self, key: StreamKey, request: &[u8]) -> Supply {
        let Some(request) = Request::decode(request) else { return Supply::Unsure };
        let stream = &self.streams[key.0 as usize];
        let (index, mut run, mut is_reading) = (stream.state.index(), Run::default(), false);
        let cache = self.exports.cache();
        for seq in request.seqs().map(StreamSeq) {
            match stream.read(key, seq, cache) {
                Read::Ready(message) => run.push(&message),
                Read::Pending => is_reading = !stream.files.messages.lacks(seq.0),
                Read::Gone => {}
            }
            if is_reading || run.bytes().len() >= SUPPLY_BYTES {
                break;
            }
        }
        // A replica that imports can get them only from the leader's blocks.
        let is_behind = index.last_seq().0 < *request.span().end() && !stream.is_importing();
        match () {
            () if !run.is_empty() => Supply::Copies(seal(run.bytes().to_vec())),
            () if is_reading => Supply::Pending,
            () if is_behind => Supply::Unsure,
            () => Supply::Lacking,
        }
    }

    /// Takes what a peer has supplied. False if that is of no use.
    pub fn mend(&mut self, key: StreamKey, copies: &[u8]) -> bool {
        let Some(run) = unseal(copies).and_then(|run| Run::parse(run.to_vec())) else {
            return false;
        };
        let stream = &mut self.streams[key.0 as usize];
        let index = stream.state.index();
        let flaw = stream.files.messages.flaw_at_mut(run.first());
        let copies = run.messages().filter(|message| is_as_indexed(message, index));
        let Some(last) = flaw.and_then(|flaw| flaw.mend(copies)) else { return false };
        rare!("a damaged message is fetched from a peer");
        let search = self.repairs.searches.entry(key).or_default();
        if search.jumped.take().is_none() {
            search.from = last + 1;
        }
        self.repairs.review_at = Duration::ZERO;
        true
    }

    /// For a leader, once every other member has answered `request` with [`Supply::Lacking`].
    /// Proposes that those messages are lost. It is not settled, as nobody waits for it.
    pub fn give_up(&mut self, key: StreamKey, request: &[u8]) {
        let shelf = &self.streams[key.0 as usize].files.messages;
        let request = Request::decode(request);
        let lost = request.iter().flat_map(Request::seqs).filter(|seq| shelf.lacks(*seq)).collect();
        if let Some(lost) = Request::new(&lost, 0) {
            rare!("messages that no replica has are given up");
            self.gather_loss(key, &Change::Remove(lost.ranges().collect()));
        }
    }

    /// A logged stream's block does not give these messages. With none, its index is damaged.
    pub(super) fn spoil(&mut self, key: StreamKey, block: BlockId, seqs: &[RangeInclusive<u64>]) {
        let stream = self.streams.get_mut(key.0 as usize);
        if stream.is_some_and(|stream| stream.spoil(block, seqs, &self.root)) {
            self.repairs.begin(key);
        }
    }

    pub(super) fn poll_repairs(&mut self, now: Duration, observer: &mut impl Observer) {
        if self.stop != Stop::No {
            // Or there might always be one more checkpoint to take.
            return self.repairs = Repairs::default();
        }
        let found = self.repairs.scrub.as_mut().and_then(|scrub| scrub.poll(now, &self.streams));
        if let Some((key, spoilt)) = found {
            rare!("the scrub finds damage");
            self.spoil(key, spoilt.block, &spoilt.seqs);
        }
        if self.repairs.searches.is_empty() || now < self.repairs.review_at {
            return;
        }
        self.repairs.review_at = now + REVIEW_EVERY;
        self.repairs.searches.retain(|&key, _| {
            let Some(stream) = self.streams.get_mut(key.0 as usize) else { return false };
            let files = &mut stream.files;
            let is_mended = files.messages.review_flaws() | files.ids.review_flaws();
            if is_mended {
                self.checkpoints.touch(key, stream);
                self.checkpoints.hurry();
            }
            observer.readable(key);
            stream.is_flawed()
        });
    }

    fn copies_bytes(&self) -> usize {
        let streams = self.damaged().filter_map(|key| self.streams.get(key.0 as usize));
        let flaws = streams.flat_map(|stream| stream.files.messages.flaws.values());
        flaws.map(|flaw| flaw.copies().memory()).sum()
    }
}

impl Stream {
    pub(super) fn is_flawed(&self) -> bool {
        !self.files.messages.flaws.is_empty() || !self.files.ids.flaws.is_empty()
    }

    /// As [`Storage::spoil`]. False if the block is no longer the stream's.
    pub(crate) fn spoil(
        &mut self,
        block: BlockId,
        seqs: &[RangeInclusive<u64>],
        root: &Root,
    ) -> bool {
        let place = |shelf: &Shelf| shelf.place_of(block);
        let (kind, shelf, place) = match (place(&self.files.messages), place(&self.files.ids)) {
            (Some(place), _) => (ShelfKind::Messages, &mut self.files.messages, place),
            (_, Some(place)) => (ShelfKind::Ids, &mut self.files.ids, place),
            (None, None) => return false,
        };
        if shelf.spoil(place, seqs) {
            let path =
                if seqs.is_empty() { root.index(block.name) } else { root.block(block.name) };
            tracing::warn!("{} is damaged or missing, and is being repaired", path.display());
        }
        // Ids are all in memory, but for those that are no longer needed.
        if let Some(flaw) = shelf.flaw_at_mut(block.first).filter(|_| kind == ShelfKind::Ids) {
            rare!("a block of ids is mended from memory");
            let ids = self.state.ids_from(StreamSeq(block.first));
            let ids = ids.take_while(|(_, seq, _)| seq.0 <= block.name.last);
            flaw.mend(ids.map(|(id, seq, time)| blocks::id_as_message(id, seq, time)));
            flaw.forget_wanted();
        }
        true
    }
}

fn is_as_indexed(message: &Stored, index: &Index) -> bool {
    let seq = message.seq;
    index.subject(seq) == Some(message.subject)
        && index.time(seq) == Some(message.time)
        && index.size(seq) == Some(blocks::size(message))
        && index.deadline(seq) == message.deadline
}
