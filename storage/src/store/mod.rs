//! One shard's streams: proposals go in, and come back to the [`Observer`] once committed.

mod annex;
mod checkpoints;
mod committing;
mod journalled;
mod keeping;
mod queue;
mod repair;
mod replica;
mod snapshot;
mod stream;
mod types;

use std::collections::VecDeque;
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use slab::Slab;

pub(crate) use self::annex::Annex;
use self::checkpoints::{Checkpoints, Shard};
pub(crate) use self::journalled::Journalled;
use self::journalled::Tickets;
pub(crate) use self::queue::Kind;
use self::repair::Repairs;
pub use self::repair::{Pace, Supply};
pub(crate) use self::replica::{Log, LogStart, Replica, Step, Work, last_append};
use self::replica::{Proposers, Writers};
use self::snapshot::Exports;
pub(crate) use self::stream::{Applier, Files, Stream};
pub use self::types::{
    AnnexKey, Durability, Failure, Lost, Nobody, Observer, Read, Removal, Settings, Stored,
    StreamKey,
};
#[cfg(doc)]
use crate::Change;
use crate::blocks::{Cache, Fetched, Spoilt};
use crate::disk::Disk;
use crate::journal::{Journal, JournalId};
use crate::log::Health;
use crate::root::JOURNALS;
use crate::state::Budget;
use crate::{Index, Root, StreamImage, StreamSeq, Time};

pub struct Storage {
    disk: Rc<dyn Disk>,
    root: Root,
    random: Rng,
    streams: Slab<Stream>,
    /// Each annex's stream.
    annexes: Slab<StreamKey>,
    /// The streams that have committed entries to apply, which take turns.
    ready: VecDeque<StreamKey>,
    /// In the streams' queues.
    queued_bytes: usize,
    journal: Journal,
    tickets: Tickets,
    proposers: Proposers,
    writers: Writers,
    checkpoints: Checkpoints,
    cache: Cache,
    /// Messages that an index has, and that a reader has not found where it says.
    mislaid: Vec<(StreamKey, StreamSeq)>,
    exports: Exports,
    repairs: Repairs,
    group: committing::Group,
    stop: Stop,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stop {
    No,
    Asked,
    Checkpointing,
    ClosingJournal,
}

impl Storage {
    /// Touches no file until it has something to write. Each shard needs a seed of its own.
    pub fn new(disk: Rc<dyn Disk>, root: Root, settings: Settings, seed: u64) -> Self {
        // The same seed must not give the same asset ids at the next opening.
        let opening = root.opening().count;
        let mut random = Rng::with_seed(seed ^ Rng::with_seed(opening).u64(..));
        let id = JournalId { opening, writer: random.u64(..) };
        let directory = root.directory(JOURNALS);
        Self {
            streams: Slab::new(),
            annexes: Slab::new(),
            ready: VecDeque::new(),
            queued_bytes: 0,
            journal: Journal::new(
                disk.clone(),
                directory,
                id,
                root.keys().clone(),
                settings.sync_interval,
            ),
            tickets: Tickets::default(),
            proposers: Proposers::default(),
            writers: Writers::default(),
            checkpoints: Checkpoints::new(disk.clone(), root.clone(), id, random.fork()),
            cache: Cache::new(disk.clone(), root.clone(), settings.cache_bytes),
            mislaid: Vec::new(),
            exports: Exports::new(disk.clone(), root.clone()),
            repairs: Repairs::default(),
            group: Default::default(),
            stop: Stop::No,
            disk,
            root,
            random,
        }
    }

    /// Takes over a stream that was recovered.
    pub fn adopt(&mut self, image: StreamImage) -> StreamKey {
        let (mut stream, key) = (image.0, StreamKey(self.streams.vacant_key() as u32));
        stream.rekey_annexes(key, &mut self.annexes);
        stream.proposed = stream.files.applied;
        for annex in stream.annexes.values_mut() {
            (annex.proposed, annex.replacements) = (annex.applied, 0);
        }
        if !stream.files.messages.blocks.is_empty() {
            self.checkpoints.want_reserve();
        }
        if stream.is_flawed() {
            self.repairs.begin(key);
        }
        self.streams.insert(stream);
        key
    }

    /// Its first entry must be [`Change::Describe`]. If that fails the key is free again.
    pub fn create(&mut self, durability: Durability) -> StreamKey {
        let files = Files::new(self.random.u64(1..));
        StreamKey(self.streams.insert(Stream::new(durability, files)) as u32)
    }

    /// The bytes that are proposed, or applied, and still wait for the disk.
    pub fn backlog(&self) -> usize {
        self.queued_bytes + self.journal.backlog() + self.overdue()
    }

    /// Why appends should be refused for now. The disk is tried again from time to time, and
    /// entries that free space can still be committed.
    pub fn obstacle(&self) -> Option<&Failure> {
        self.journal.obstacle().or(self.checkpoints.obstacle())
    }

    /// What the cache of blocks holds now.
    pub fn cached_bytes(&self) -> usize {
        self.cache.bytes()
    }

    pub fn description(&self, stream: StreamKey) -> &[u8] {
        self.stream(stream).state.description()
    }

    #[expect(clippy::should_implement_trait, reason = "a stream's index is not a subscript")]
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
    #[inline]
    pub fn read(&mut self, key: StreamKey, seq: StreamSeq) -> Read<'_> {
        let stream = &self.streams[key.0 as usize];
        let read = stream.read(key, seq, &mut self.cache);
        if matches!(read, Read::Pending) && stream.files.messages.lacks(seq.0) {
            self.repairs.await_message(key, seq);
        } else if matches!(read, Read::Gone) && stream.state.index().contains(seq) {
            self.mislaid.push((key, seq));
        }
        read
    }

    /// Applies what has been committed, and does a slice of any long work. `now` is monotonic.
    pub fn poll(&mut self, now: Duration, observer: &mut impl Observer) {
        let mut budget = Budget::slice();
        self.give_up_mislaid(observer);
        let fetched = self.poll_reads(now);
        self.apply_queues(&mut budget, observer);
        self.poll_journal(now, &mut budget, observer);
        self.poll_stalled(now);
        self.poll_repairs(now, observer);
        self.poll_checkpoints(now, observer);
        for Fetched { stream, block, .. } in fetched {
            let owner = self.streams.get(stream.0 as usize);
            if owner.is_some_and(|owner| owner.files.asset == block.id.name.asset) {
                observer.readable(stream);
            }
        }
    }

    /// Ends a turn: starts a commit of what has been proposed, unless one is under way.
    pub fn submit(&mut self, now: Duration) {
        self.tickets.echo(&mut self.journal);
        if !self.writers.holds_commits() {
            self.journal.submit(now);
        }
    }

    /// When to poll next, if the disk does not wake the shard first. Zero if there is work now.
    pub fn deadline(&self) -> Option<Duration> {
        let has_work = !self.ready.is_empty() || !self.mislaid.is_empty();
        if has_work || !self.proposers.is_empty() || self.can_stop_further() {
            return Some(Duration::ZERO);
        }
        let checkpoints = self.checkpoints.deadline(self.tickets.resolved());
        let journal = self.journal.deadline().filter(|_| !self.writers.holds_commits());
        let writers = self.writers.deadline();
        let reads = [self.cache.deadline(), self.exports.deadline(), self.repairs.deadline()];
        [journal, writers, checkpoints].into_iter().chain(reads).flatten().min()
    }

    /// Starts a clean stop. Nothing may be proposed after it, and polling goes on until it is over.
    pub fn close(&mut self) {
        if self.stop == Stop::No {
            self.stop = Stop::Asked;
        }
    }

    pub fn is_closed(&self) -> bool {
        self.stop == Stop::ClosingJournal && self.journal.is_closed()
    }

    /// What is committed waits for a checkpoint, which counts once that is overdue. Behind an
    /// obstacle it does not, or it would hold back the entries that could clear it.
    fn overdue(&self) -> usize {
        let usual = 3 * self.root.tuning().checkpoint_bytes;
        match self.obstacle() {
            None => self.journal.retained().saturating_sub(usual) as usize,
            Some(_) => 0,
        }
    }

    fn stream(&self, stream: StreamKey) -> &Stream {
        &self.streams[stream.0 as usize]
    }

    /// Only records that contradict each other under good checksums lead here. A consumer would ask
    /// for such a message for ever.
    fn give_up_mislaid(&mut self, observer: &mut impl Observer) {
        while let Some((key, seq)) = self.mislaid.pop() {
            let Some(stream) = self.streams.get_mut(key.0 as usize) else { continue };
            // Its key may be another stream's by now.
            if !stream.state.index().contains(seq)
                || !matches!(stream.read(key, seq, &mut self.cache), Read::Gone)
            {
                continue;
            }
            crate::rare!("a message is not where its index says");
            tracing::error!("The stream {:016x} cannot find message {seq}", stream.files.asset);
            if stream.health().is_some_and(|health| health != Health::Broken) {
                stream.impair(Health::Broken);
                observer.replaced(key);
            }
            // A replica too: with no other to be rebuilt from, it is salvaged as it stands.
            self.lose(key, std::iter::once(seq.0..=seq.0));
        }
    }

    fn poll_reads(&mut self, now: Duration) -> Vec<Fetched> {
        let streams = &self.streams;
        let mut fetched = self.cache.poll(now, |key, block| Stream::has_block(streams, key, block));
        fetched.extend(self.exports.poll(now, &mut self.streams));
        for Fetched { stream, block, damaged } in &fetched {
            if damaged.is_empty() {
                continue;
            }
            if self.stream(*stream).replica.is_some() {
                self.spoil(*stream, block.id, damaged);
            } else {
                let path = self.root.block(block.id.name);
                tracing::error!("The block {} is damaged or missing", path.display());
                self.lose(*stream, damaged.iter().cloned());
            }
        }
        fetched
    }

    fn poll_checkpoints(&mut self, now: Duration, observer: &mut impl Observer) {
        if self.stop == Stop::Asked && self.can_stop_further() {
            self.stop = Stop::Checkpointing;
            self.checkpoints.close();
        }
        let news = self.checkpoints.poll(
            now,
            Shard {
                streams: &mut self.streams,
                journal: &mut self.journal,
                cache: &mut self.cache,
                appended: self.tickets.issued(),
                resolved: self.tickets.resolved(),
            },
        );
        for (stream, seqs) in news.missing {
            self.lose(stream, seqs.iter().map(|seq| seq..=seq));
        }
        if let Some((stream, Spoilt { block, seqs })) = news.spoilt {
            self.spoil(stream, block, &seqs);
        }
        for (stream, outcome) in news.erased {
            self.finish_erase(stream, outcome, observer);
        }
        if self.stop == Stop::Checkpointing && self.can_stop_further() {
            self.stop = Stop::ClosingJournal;
            self.journal.close();
        }
    }

    fn can_stop_further(&self) -> bool {
        match self.stop {
            Stop::Asked => {
                self.ready.is_empty()
                    && self.tickets.is_empty()
                    && !self.checkpoints.is_erasing()
                    && !self.writers.is_marking()
            }
            Stop::Checkpointing => self.checkpoints.is_closed(),
            Stop::No | Stop::ClosingJournal => false,
        }
    }
}
