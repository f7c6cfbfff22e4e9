//! One shard's streams: proposals go in, and come back to the [`Observer`] once committed.

mod stream;

use std::collections::VecDeque;
use std::io;
use std::ops::RangeInclusive;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use slab::Slab;

use self::stream::{Annex, Kind, Stream};
use crate::disk::Disk;
use crate::state::Budget;
use crate::{Change, Index, Root, StreamImage, StreamSeq, Time};

/// Names a stream on its shard until its deletion is settled. Small and dense, and then reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StreamKey(pub u32);

/// Names an annex: a log of opaque entries that belongs to a stream, such as a consumer's state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AnnexKey(pub u32);

/// When an entry counts as committed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Durability {
    /// At once. It is never written.
    Memory,
    /// For an append or a removal at once, and it is written soon after. For the rest as `File`.
    Deferred,
    /// Once the journal has it.
    File,
}

impl Durability {
    /// What a message counts for in limits and states. It is what nats-server would count.
    #[inline]
    pub fn size(self, subject_len: usize, headers_len: usize, body_len: usize) -> u64 {
        let overhead = match (self, headers_len) {
            (Self::Memory, _) => 16,
            (_, 0) => 30,
            _ => 34,
        };
        (subject_len + body_len + overhead) as u64
    }
}

#[derive(Clone, Debug)]
pub struct Settings {
    /// `None` flushes each commit. Otherwise a commit has only to outlive the process.
    pub sync_interval: Option<Duration>,
    /// For blocks that have been read.
    pub cache_bytes: usize,
}

/// A message, as it was appended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stored<'a> {
    pub seq: StreamSeq,
    pub time: Time,
    pub subject: &'a [u8],
    /// The headers, then the payload.
    pub body: &'a [u8],
    pub headers_len: usize,
}

pub enum Read<'a> {
    Ready(Stored<'a>),
    /// Ask again after [`Observer::readable`], and before the next poll.
    Pending,
    /// It was removed, or never there. If it has just been found damaged, the index still has it
    /// until the next poll.
    Gone,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Removal<'a> {
    One {
        seq: StreamSeq,
        subject: &'a [u8],
    },
    /// Every message before this sequence, too many to name.
    Below(StreamSeq),
}

/// Why an entry was not committed. Every entry after it that was waiting for the disk fails too.
///
/// It is not applied. Should the server stop before anything else is committed, it may still be
/// there at the next start.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct Failure(pub Arc<io::Error>);

/// Acknowledged messages that damage has cost a stream. It outlives a restart.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Lost {
    pub seqs: Vec<RangeInclusive<StreamSeq>>,
    pub bytes: u64,
}

/// Hears what [`Storage::poll`] brings about. A stream's or an annex's entries come in order.
pub trait Observer {
    /// `previous` is the last on its subject before it, or zero. What it displaces is removed next.
    /// An unwanted message is not reported.
    fn stored(&mut self, stream: StreamKey, message: &Stored, previous: StreamSeq);
    fn removed(&mut self, stream: StreamKey, removal: Removal);
    /// Once for each proposal, after its effects, with the number of messages that it removed.
    fn settled(&mut self, stream: StreamKey, outcome: Result<u64, Failure>);
    /// Once for each write to an annex, and for its deletion.
    fn annex_settled(&mut self, stream: StreamKey, annex: AnnexKey, outcome: Result<(), Failure>);
    /// A read that was pending is worth another try.
    fn readable(&mut self, stream: StreamKey);
}

pub struct Storage {
    streams: Slab<Stream>,
    annexes: Slab<Annex>,
    /// The streams that have entries to apply, which take turns.
    ready: VecDeque<StreamKey>,
    backlog: usize,
    is_closing: bool,
}

impl Storage {
    /// Touches no file until it has something to write. Each shard needs a seed of its own.
    pub fn new(disk: Rc<dyn Disk>, root: Root, settings: Settings, seed: u64) -> Self {
        Self {
            streams: Slab::new(),
            annexes: Slab::new(),
            ready: VecDeque::new(),
            backlog: 0,
            is_closing: false,
        }
    }

    /// Takes over a stream that was recovered.
    pub fn adopt(&mut self, image: StreamImage) -> StreamKey {
        unreachable!("recovery finds no streams") // SEAM
    }

    /// Its first entry must be [`Change::Describe`]. If that fails the key is free again.
    pub fn create(&mut self, durability: Durability) -> StreamKey {
        StreamKey(self.streams.insert(Stream::new(durability)) as u32)
    }

    /// Never refuses or waits: the caller watches [`Storage::backlog`].
    pub fn propose(&mut self, stream: StreamKey, change: &Change) {
        self.enqueue(stream, Kind::Change, AnnexKey(0), |queue| change.encode(queue));
    }

    /// The bytes that are proposed, or applied, and still wait for the disk.
    pub fn backlog(&self) -> usize {
        self.backlog
    }

    /// Why appends should be refused for now. The disk is tried again from time to time, and
    /// entries that free space can still be committed.
    pub fn obstacle(&self) -> Option<&Failure> {
        None
    }

    pub fn description(&self, stream: StreamKey) -> &[u8] {
        self.stream(stream).state.description()
    }

    pub fn index(&self, stream: StreamKey) -> &Index {
        self.stream(stream).state.index()
    }

    /// The message that was appended with `id` within the duplicate window, as of `now`.
    pub fn duplicate(&self, stream: StreamKey, id: &[u8], now: Time) -> Option<StreamSeq> {
        self.stream(stream).state.duplicate(id, now)
    }

    /// When [`Change::Expire`] will next have something to remove or forget.
    pub fn next_expiry(&self, stream: StreamKey) -> Option<Time> {
        self.stream(stream).state.next_expiry()
    }

    pub fn lost(&self, stream: StreamKey) -> &Lost {
        &self.stream(stream).lost
    }

    /// Never waits. Reading in order sets off a read-ahead.
    pub fn read(&mut self, stream: StreamKey, seq: StreamSeq) -> Read<'_> {
        let stream = self.stream(stream);
        stream.bodies.read(stream.state.index(), seq).map_or(Read::Gone, Read::Ready)
    }

    /// It exists once a first [`Storage::replace_annex`] is committed, and its key lasts until its
    /// deletion is. One that is not `durable`, or whose stream is not, is never written.
    pub fn create_annex(&mut self, stream: StreamKey, durable: bool) -> AnnexKey {
        AnnexKey(self.annexes.insert(Annex { stream, entries: Vec::new() }) as u32)
    }

    /// Proposes an entry that takes the place of all before it.
    pub fn replace_annex(&mut self, annex: AnnexKey, entry: &[u8]) {
        self.write_annex(annex, Kind::Replace, entry);
    }

    /// Proposes one more. They are all kept in memory, so the owner replaces them now and then.
    pub fn extend_annex(&mut self, annex: AnnexKey, entry: &[u8]) {
        self.write_annex(annex, Kind::Extend, entry);
    }

    pub fn delete_annex(&mut self, annex: AnnexKey) {
        self.write_annex(annex, Kind::Delete, &[]);
    }

    pub fn annexes(&self, stream: StreamKey) -> Vec<AnnexKey> {
        self.annexes
            .iter()
            .filter(|(_, annex)| annex.stream == stream && !annex.entries.is_empty())
            .map(|(key, _)| AnnexKey(key as u32))
            .collect()
    }

    /// The committed entries, from the last replacement on. Damage may have left some out.
    pub fn annex_entries(&self, annex: AnnexKey) -> impl Iterator<Item = &[u8]> {
        self.annexes[annex.0 as usize].entries.iter().map(|entry| &**entry)
    }

    /// Applies what has been committed, and does a slice of any long work. `now` is monotonic.
    pub fn poll(&mut self, now: Duration, observer: &mut impl Observer) {
        let mut budget = Budget::slice();
        for _ in 0..self.ready.len() {
            let Some(key) = self.ready.pop_front() else { break };
            let stream = &mut self.streams[key.0 as usize];
            self.backlog -= stream.waiting();
            stream.apply(key, &mut self.annexes, &mut budget, observer);
            if stream.state.is_deleted() {
                self.streams.remove(key.0 as usize);
                self.annexes.retain(|_, annex| annex.stream != key);
            } else if stream.waiting() > 0 {
                self.backlog += stream.waiting();
                self.ready.push_back(key);
            }
        }
    }

    /// Ends a turn: starts a commit of what has been proposed, unless one is under way.
    pub fn submit(&mut self, now: Duration) {
        // SEAM: nothing is written yet.
    }

    /// When to poll next, if the disk does not wake the shard first. Zero if there is work now.
    pub fn deadline(&self) -> Option<Duration> {
        (!self.ready.is_empty()).then_some(Duration::ZERO)
    }

    /// Starts a clean stop. Nothing may be proposed after it, and polling goes on until it is over.
    pub fn close(&mut self) {
        self.is_closing = true;
    }

    pub fn is_closed(&self) -> bool {
        self.is_closing && self.ready.is_empty()
    }

    fn stream(&self, stream: StreamKey) -> &Stream {
        &self.streams[stream.0 as usize]
    }

    fn write_annex(&mut self, annex: AnnexKey, kind: Kind, entry: &[u8]) {
        let stream = self.annexes[annex.0 as usize].stream;
        self.enqueue(stream, kind, annex, |queue| queue.extend_from_slice(entry));
    }

    fn enqueue(
        &mut self,
        key: StreamKey,
        kind: Kind,
        annex: AnnexKey,
        write: impl FnOnce(&mut Vec<u8>),
    ) {
        let stream = &mut self.streams[key.0 as usize];
        let before = stream.waiting();
        if before == 0 {
            self.ready.push_back(key);
        }
        stream.enqueue(kind, annex, write);
        self.backlog += stream.waiting() - before;
    }
}
