//! A store and its shards, turned by hand.

use std::cell::RefCell;
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use midge_storage::disk::{Disk, Simulated};
use midge_storage::*;

use crate::forgetful::Forgetful;

pub const PATH: &str = "/data/store";
pub const CACHE_BYTES: usize = 16 << 10;

/// A few messages fill a block, and a few commits the journal.
pub const TINY: Tuning = Tuning {
    run_bytes: 512,
    block_bytes: 4 << 10,
    inline_bytes: 600,
    checkpoint_bytes: 32 << 10,
    checkpoint_delay: Duration::from_secs(2),
    reserve_bytes: 64 << 10,
    descriptors: 4,
};

#[derive(Clone, Copy)]
pub struct Setup {
    pub shards: usize,
    /// Of the first shard. Stores that meet must not draw the same ids.
    pub seed: u64,
    pub tuning: Tuning,
    pub sync_interval: Option<Duration>,
    /// The shards' flushes of paths that end so are left out.
    pub unflushed: Option<&'static str>,
    pub keys: Option<Keys>,
    /// Workloads compress every other stream.
    pub compresses: bool,
}

#[derive(Clone, Copy)]
pub struct Keys {
    pub key: &'static str,
    pub previous: Option<&'static str>,
    pub cipher: Cipher,
    /// Stands in for that which each opening draws.
    pub entropy: Option<u128>,
}

thread_local! {
    static ENTROPY: RefCell<fastrand::Rng> = const { RefCell::new(fastrand::Rng::with_seed(0)) };
}

impl Setup {
    /// With an odd seed it is encrypted and compressed.
    pub fn varied(seed: u64) -> Self {
        let cipher = if seed % 4 == 1 { Cipher::Aes } else { Cipher::ChaChaPoly };
        let keys =
            (seed % 2 == 1).then_some(Keys { key: "key", previous: None, cipher, entropy: None });
        Self { keys, compresses: keys.is_some(), ..Self::default() }
    }

    pub fn encryption(&self) -> Option<Encryption> {
        let Keys { key, previous, cipher, entropy } = self.keys?;
        let entropy = entropy.unwrap_or_else(|| ENTROPY.with_borrow_mut(|it| it.u128(..)));
        let (key, previous) =
            (Key::new(key.as_bytes()), previous.map(|it| Key::new(it.as_bytes())));
        Some(Encryption { key, previous, cipher, entropy: entropy.to_le_bytes() })
    }
}

impl Default for Setup {
    fn default() -> Self {
        Self {
            shards: 1,
            seed: 0,
            tuning: TINY,
            sync_interval: None,
            unflushed: None,
            keys: None,
            compresses: false,
        }
    }
}

/// A stream, and its shard.
pub type Place = (usize, StreamKey);

#[derive(Debug)]
pub enum Event {
    Settled(Place, Result<u64, Failure>),
    AnnexSettled(Place, AnnexKey, Result<(), Failure>),
    Removed(StreamSeq),
    Readable(Place),
    Described,
    AnnexChanged(AnnexKey),
    Replaced,
    Discarded(Place),
}

pub struct Rig {
    pub disk: Simulated,
    pub setup: Setup,
    pub shards: Vec<Storage>,
    pub now: Duration,
    pub events: Vec<Event>,
    /// What was found at the opening.
    pub adopted: Vec<Place>,
    pub damage: Vec<String>,
}

pub fn recovery(
    disk: &Simulated,
    setup: Setup,
) -> impl Future<Output = io::Result<Recovered>> + use<> {
    recover_with(
        Rc::new(disk.clone()),
        Path::new(PATH),
        disk.points(),
        setup.tuning,
        setup.encryption(),
    )
}

impl Rig {
    pub fn new(seed: u64) -> Self {
        Self::open(Simulated::new(seed), Setup::default())
    }

    pub fn open(disk: Simulated, setup: Setup) -> Self {
        let recovered = disk.run(recovery(&disk, setup)).expect("the store opens");
        let settings = Settings { sync_interval: setup.sync_interval, cache_bytes: CACHE_BYTES };
        let shared: Rc<dyn Disk> = match setup.unflushed {
            None => Rc::new(disk.clone()),
            Some(ending) => Rc::new(Forgetful { disk: disk.clone(), ending }),
        };
        let storage =
            |seed| Storage::new(shared.clone(), recovered.root.clone(), settings.clone(), seed);
        let mut shards: Vec<_> = (setup.seed..).take(setup.shards).map(storage).collect();
        let places = (0..setup.shards).cycle().zip(recovered.streams);
        let adopted = places.map(|(shard, image)| (shard, shards[shard].adopt(image))).collect();
        let (now, events, damage) = (Duration::ZERO, Vec::new(), recovered.damage);
        Self { disk, setup, shards, now, events, adopted, damage }
    }

    /// After a power cut.
    pub fn crashed(&self) -> Self {
        Self::open(self.disk.crash(), Setup { keys: self.setup.keys, ..Setup::default() })
    }

    /// Stops cleanly.
    pub fn close(mut self) -> Simulated {
        self.shards.iter_mut().for_each(Storage::close);
        self.run_until(|rig| rig.shards.iter().all(Storage::is_closed));
        self.disk.crash()
    }

    pub fn turn(&mut self) {
        for (shard, storage) in self.shards.iter_mut().enumerate() {
            storage.poll(self.now, &mut Listener { shard, events: &mut self.events });
            storage.submit(self.now);
        }
    }

    /// Lets the disk or the clock move on, as a shard would: it turns only when it is woken. False
    /// if nothing would ever happen again.
    pub fn advance(&mut self) -> bool {
        let deadline = self.shards.iter().filter_map(Storage::deadline).min();
        if deadline.is_none_or(|deadline| deadline > self.now) && !self.disk.step() {
            let Some(deadline) = deadline else { return false };
            self.now = deadline;
        }
        self.turn();
        true
    }

    pub fn run_until(&mut self, mut is_done: impl FnMut(&mut Self) -> bool) {
        let limit = self.now + Duration::from_secs(600);
        for _ in 0..1_000_000 {
            if is_done(self) {
                return;
            }
            assert!(self.advance() && self.now < limit, "it waits for ever");
        }
        panic!("it spins");
    }

    /// Until every checkpoint is taken, and no timer is left.
    pub fn rest(&mut self) {
        self.run_until(|rig| {
            rig.disk.is_idle() && rig.shards.iter().all(|it| it.deadline().is_none())
        });
    }

    /// Waits for the outcomes.
    pub fn try_all(&mut self, place: Place, changes: &[Change]) -> Vec<Result<u64, Failure>> {
        self.events.clear();
        changes.iter().for_each(|change| self.shards[place.0].propose(place.1, change));
        let mut outcomes = Vec::new();
        self.run_until(|rig| {
            outcomes.extend(rig.events.drain(..).filter_map(|event| match event {
                Event::Settled(settled, outcome) if settled == place => Some(outcome),
                _ => None,
            }));
            outcomes.len() == changes.len()
        });
        outcomes
    }

    pub fn commit(&mut self, place: Place, change: Change) -> u64 {
        self.try_all(place, &[change]).remove(0).expect("it is committed")
    }

    pub fn create(&mut self, durability: Durability, limits: Limits) -> Place {
        let place = (0, self.shards[0].create(durability));
        self.commit(place, describe(b"stream", limits));
        place
    }

    pub fn stream(&mut self) -> Place {
        self.create(Durability::File, Limits::default())
    }

    /// Appends a [`body`] for each of the next sequences, on so many subjects in turn.
    pub fn try_fill(&mut self, place: Place, count: u64, subjects: u64) -> Result<(), Failure> {
        let first = self.index(place).last_seq().0 + 1;
        let parts = |seq| (seq, format!("key.{}", seq % subjects), body(seq));
        let parts: Vec<_> = (first..first + count).map(parts).collect();
        let changes = parts.iter().map(|(seq, subject, body)| append(*seq, subject, body));
        let changes: Vec<_> = changes.map(Change::Append).collect();
        self.try_all(place, &changes).into_iter().try_for_each(|outcome| outcome.map(drop))
    }

    pub fn fill(&mut self, place: Place, count: u64) {
        self.try_fill(place, count, 10).expect("they are committed");
    }

    pub fn index(&self, place: Place) -> &Index {
        self.shards[place.0].index(place.1)
    }

    pub fn lost(&self, place: Place) -> Vec<u64> {
        let ranges = self.shards[place.0].lost(place.1).seqs.iter();
        ranges.flat_map(|range| range.start().0..=range.end().0).collect()
    }

    /// The subject and the body.
    pub fn read(&mut self, place: Place, seq: u64) -> Option<(Vec<u8>, Vec<u8>)> {
        loop {
            match self.shards[place.0].read(place.1, StreamSeq(seq)) {
                Read::Gone => return None,
                Read::Ready(message) => {
                    assert_eq!((message.seq.0, message.time.0), (seq, seq as i64));
                    return Some((message.subject.into(), message.body.into()));
                }
                Read::Pending => self.run_until(|rig| {
                    let is_news =
                        |event: &mut Event| matches!(event, Event::Readable(it) if *it == place);
                    rig.events.extract_if(.., is_news).count() > 0
                }),
            }
        }
    }

    /// The sequences that can be read, each of which must have its [`body`].
    pub fn readable(&mut self, place: Place) -> Vec<u64> {
        let mut seqs: Vec<_> =
            (self.index(place).first_seq().0..=self.index(place).last_seq().0).collect();
        seqs.retain(|&seq| {
            self.read(place, seq).inspect(|it| assert_eq!(it.1, body(seq))).is_some()
        });
        seqs
    }
}

pub fn files(disk: &Simulated, extension: &str) -> Vec<PathBuf> {
    disk.files()
        .into_iter()
        .filter(|path| path.extension().is_some_and(|it| it == extension))
        .collect()
}

/// The files in which these bytes are found.
pub fn holders(disk: &Simulated, bytes: &[u8]) -> Vec<PathBuf> {
    let holds = |path: &PathBuf| memchr::memmem::find(&disk.bytes(path), bytes).is_some();
    disk.files().into_iter().filter(holds).collect()
}

pub fn body(seq: u64) -> Vec<u8> {
    format!("<message {seq:06}>").repeat(6).into_bytes()
}

pub fn describe(description: &[u8], limits: Limits) -> Change<'_> {
    Change::Describe { description, limits, first_seq: StreamSeq(1) }
}

pub fn append<'a>(seq: u64, subject: &'a str, body: &'a [u8]) -> Append<'a> {
    Append {
        seq: StreamSeq(seq),
        time: Time(seq as i64),
        subject: subject.as_bytes(),
        body,
        headers_len: 0,
        id: &[],
        rollup: Rollup::None,
        deadline: None,
        is_unwanted: false,
    }
}

pub fn purge(filter: &str) -> Change<'_> {
    Change::Purge { filter: filter.as_bytes(), below: StreamSeq::MAX, keep: 0 }
}

pub fn remove(first: u64, last: u64) -> Change<'static> {
    Change::Remove(vec![StreamSeq(first)..=StreamSeq(last)].into())
}

struct Listener<'a> {
    shard: usize,
    events: &'a mut Vec<Event>,
}

impl Observer for Listener<'_> {
    fn stored(&mut self, _: StreamKey, _: &Stored, _: StreamSeq) {}

    fn removed(&mut self, _: StreamKey, removal: Removal) {
        if let Removal::One { seq, .. } = removal {
            self.events.push(Event::Removed(seq));
        }
    }

    fn settled(&mut self, stream: StreamKey, outcome: Result<u64, Failure>) {
        self.events.push(Event::Settled((self.shard, stream), outcome));
    }

    fn annex_settled(&mut self, stream: StreamKey, annex: AnnexKey, outcome: Result<(), Failure>) {
        self.events.push(Event::AnnexSettled((self.shard, stream), annex, outcome));
    }

    fn readable(&mut self, stream: StreamKey) {
        self.events.push(Event::Readable((self.shard, stream)));
    }

    fn described(&mut self, _: StreamKey) {
        self.events.push(Event::Described);
    }

    fn annex_changed(&mut self, _: StreamKey, annex: AnnexKey) {
        self.events.push(Event::AnnexChanged(annex));
    }

    fn replaced(&mut self, _: StreamKey) {
        self.events.push(Event::Replaced);
    }

    fn discarded(&mut self, stream: StreamKey) {
        self.events.push(Event::Discarded((self.shard, stream)));
    }
}
