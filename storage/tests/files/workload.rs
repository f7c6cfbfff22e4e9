//! Random changes to several streams and annexes, with a model of each.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use fastrand::Rng;
use midge_storage::disk::Simulated;
use midge_storage::{AnnexKey, Append, Change, Durability, Limits, StreamSeq, Time};

use crate::model::{Contents, History, id};
use crate::rig::{self, Event, Place, Rig, Setup};

/// An annex's first byte says which it is. With no entries it does not exist.
type Entries = Vec<Vec<u8>>;

pub struct Workload {
    pub rig: Rig,
    pub random: Rng,
    /// Of which a new stream takes one.
    durabilities: &'static [Durability],
    /// By their descriptions.
    streams: BTreeMap<Vec<u8>, Stream>,
    pub failures: usize,
}

struct Stream {
    /// `None` once it has gone.
    place: Option<Place>,
    durability: Durability,
    limits: Limits,
    contents: History<Option<Contents>>,
    /// For each proposal: whether its success means that it is durable, and whether it is an erase.
    kinds: VecDeque<(bool, bool)>,
    annexes: BTreeMap<u8, (Option<AnnexKey>, History<Entries>)>,
}

impl Workload {
    pub fn new(seed: u64, setup: Setup, durabilities: &'static [Durability]) -> Self {
        let (rig, random) = (Rig::open(Simulated::new(seed), setup), Rng::with_seed(seed));
        Self { rig, random, durabilities, streams: BTreeMap::new(), failures: 0 }
    }

    /// Perhaps proposes something, and lets the store move on.
    pub fn step(&mut self) {
        let waiting: usize = self.streams.values().map(|stream| stream.kinds.len()).sum();
        if waiting < 30 && self.random.u8(..4) == 0 {
            self.propose();
        }
        // If time passed at every step, a short timer would always be due and starve the disk.
        if self.random.bool() {
            self.rig.now += Duration::from_millis(10);
        }
        self.rig.advance();
        self.listen();
    }

    /// Checks what `disk` recovers to, and returns it opened.
    pub fn check(&self, disk: Simulated, setup: Setup) -> Result<Rig, String> {
        let mut rig = Rig::open(disk, setup);
        let mut places = places(&rig);
        if !rig.damage.is_empty() {
            return Err(format!("damage is reported: {:?}", rig.damage));
        }
        for (name, stream) in &self.streams {
            let place = places.remove(name);
            let contents = place.map(|place| Contents::read(&mut rig, place));
            if !stream.contents.allows(&contents)
                || place.is_some_and(|it| !rig.lost(it).is_empty())
            {
                let outline = |it: &Option<Contents>| {
                    it.as_ref().map(|it| {
                        (it.last, Vec::from_iter(it.messages.keys().copied()), it.ids.len())
                    })
                };
                let (found, settled) = (outline(&contents), outline(&stream.contents.settled));
                return Err(format!("stream {name:?} has {found:?}, and had {settled:?}"));
            }
            let Some(place) = place else { continue };
            let mut annexes = annexes(&rig, place);
            for (name, (_, history)) in &stream.annexes {
                let entries = annexes.remove(name).map(|(_, entries)| entries).unwrap_or_default();
                if !history.allows(&entries) {
                    return Err(format!("an annex has {entries:?}, and had {:?}", history.settled));
                }
            }
            assert!(annexes.is_empty());
        }
        assert!(places.is_empty());
        Ok(rig)
    }

    /// Goes on from whatever `disk` recovers to.
    pub fn restart(&mut self, disk: Simulated, setup: Setup) -> Result<(), String> {
        self.rig = self.check(disk, setup)?;
        let places = places(&self.rig);
        for (name, stream) in &mut self.streams {
            stream.place = places.get(name).copied();
            stream.contents =
                History::new(stream.place.map(|it| Contents::read(&mut self.rig, it)));
            stream.kinds.clear();
            let found = stream.place.map(|it| annexes(&self.rig, it)).unwrap_or_default();
            let model = |(name, (key, entries))| (name, (Some(key), History::new(entries)));
            stream.annexes = found.into_iter().map(model).collect();
        }
        Ok(())
    }

    /// Waits for all that was proposed, and compares what is served.
    pub fn settle(&mut self) {
        self.rig.rest();
        self.listen();
        for stream in self.streams.values() {
            assert!(stream.kinds.is_empty(), "every proposal is settled");
            let served = stream.place.map(|place| Contents::read(&mut self.rig, place));
            assert_eq!(served, stream.contents.settled);
        }
        assert!(self.rig.shards.iter().all(|it| it.backlog() == 0 && it.obstacle().is_none()));
    }

    fn propose(&mut self) {
        let Self { rig, random, streams, .. } = self;
        let alive = streams.iter_mut().filter(|(_, it)| it.contents.latest().is_some());
        let mut alive: Vec<_> = alive.collect();
        if alive.len() < 4 {
            return self.create();
        }
        let (name, stream) = alive.swap_remove(random.usize(..alive.len()));
        let last = |stream: &Stream| stream.contents.latest().as_ref().map_or(0, |it| it.last);
        let (seq, subject) = (random.u64(..=last(stream)), format!("key.{}", random.u8(..12)));
        match random.u8(..100) {
            0 => stream.propose(rig, &Change::Delete),
            1 => stream.propose(rig, &rig::describe(name, stream.limits)),
            2..5 => stream.propose(rig, &Change::Erase(StreamSeq(seq))),
            5..10 => stream.propose(rig, &rig::purge(&subject)),
            10..20 => stream.propose(rig, &rig::remove(seq, seq + random.u64(..20))),
            20..40 => stream.write_annex(rig, random),
            40..43 => stream.propose(rig, &Change::Expire(Time(seq as i64))),
            _ => {
                for _ in 0..random.u8(1..10) {
                    let (seq, subject) = (last(stream) + 1, format!("key.{}", random.u8(..12)));
                    let length = if random.u8(..60) == 0 { 5000 } else { random.usize(..300) };
                    let body = &vec![random.u8(..); length];
                    let id = &if random.bool() { id(seq) } else { Vec::new() };
                    let is_unwanted = random.u8(..10) == 0;
                    let soon = Time(seq as i64 + random.i64(0..40));
                    let deadline = [soon, soon, Time::NEVER].get(random.usize(..10)).copied();
                    let append =
                        Append { id, deadline, is_unwanted, ..rig::append(seq, &subject, body) };
                    stream.propose(rig, &Change::Append(append));
                }
            }
        }
    }

    fn create(&mut self) {
        let name = vec![self.streams.len() as u8];
        let limits = Limits {
            max_messages: (name[0] % 3 == 1).then_some(25),
            max_per_subject: (name[0] % 3 == 2).then_some(1),
            duplicate_window: Duration::from_secs(60),
            is_compressed: self.rig.setup.compresses && name[0].is_multiple_of(2),
            ..Limits::default()
        };
        let durability = *self.random.choice(self.durabilities).unwrap();
        let shard = self.random.usize(..self.rig.shards.len());
        let place = Some((shard, self.rig.shards[shard].create(durability)));
        let (contents, kinds, annexes) = (History::new(None), VecDeque::new(), BTreeMap::new());
        let mut stream = Stream { place, durability, limits, contents, kinds, annexes };
        stream.propose(&mut self.rig, &rig::describe(&name, limits));
        self.streams.insert(name, stream);
    }

    fn listen(&mut self) {
        for event in std::mem::take(&mut self.rig.events) {
            let (Event::Settled(place, _) | Event::AnnexSettled(place, ..)) = event else {
                continue;
            };
            let stream = self.streams.values_mut().find(|stream| stream.place == Some(place));
            let stream = stream.expect("a stream that has gone is not heard of");
            if let Event::AnnexSettled(_, key, outcome) = &event {
                let annex =
                    stream.annexes.values_mut().find(|annex| annex.0 == Some(*key)).unwrap();
                if outcome.is_ok() {
                    annex.1.succeed(true)
                } else {
                    annex.1.fail()
                }
                annex.0.take_if(|_| {
                    outcome.is_ok() && annex.1.settled.is_empty() && annex.1.proposed.is_empty()
                });
            } else if let Event::Settled(_, outcome) = event {
                let (is_durable, is_erase) = stream.kinds.pop_front().unwrap();
                self.failures += usize::from(outcome.is_err());
                // An erase may fail after its message has gone, for want of scrubbing.
                let has_gone = is_erase && outcome.is_err() && {
                    let is_served = |it: &Contents| {
                        let index = self.rig.index(place);
                        (it.last, it.messages.len() as u64)
                            == (index.last_seq().0, index.messages())
                            && it.messages.keys().all(|seq| index.contains(StreamSeq(*seq)))
                    };
                    stream.contents.settled.is_some()
                        && stream.contents.proposed[0].as_ref().is_some_and(is_served)
                };
                match outcome {
                    Ok(_) => stream.contents.succeed(is_durable),
                    Err(_) if has_gone => stream.contents.succeed(false),
                    Err(_) => stream.contents.fail(),
                }
            }
            let is_quiet = stream.annexes.values().all(|annex| annex.1.proposed.is_empty());
            if stream.contents.settled.is_none() && stream.kinds.is_empty() && is_quiet {
                stream.place = None;
            }
        }
    }
}

impl Stream {
    fn propose(&mut self, rig: &mut Rig, change: &Change) {
        let (shard, key) = self.place.unwrap();
        rig.shards[shard].propose(key, change);
        let after = Contents::after(self.contents.latest(), change, self.limits);
        self.contents.proposed.push_back(after);
        let may_defer = matches!(change, Change::Append(_) | Change::Remove(_) | Change::Expire(_));
        let is_durable = self.durability == Durability::File || !may_defer;
        self.kinds.push_back((is_durable, matches!(change, Change::Erase(_))));
    }

    fn write_annex(&mut self, rig: &mut Rig, random: &mut Rng) {
        let (shard, stream) = self.place.unwrap();
        let (storage, name) = (&mut rig.shards[shard], random.u8(..3));
        let (key, history) = self.annexes.entry(name).or_insert((None, History::new(Vec::new())));
        let (mut entries, entry) =
            (history.latest().clone(), vec![name, random.u8(..), random.u8(..)]);
        if entries.is_empty() && !history.proposed.is_empty() {
            return;
        }
        let key = *key.get_or_insert_with(|| storage.create_annex(stream, true));
        match if entries.is_empty() { 1 } else { random.u8(..8) } {
            0 => {
                storage.delete_annex(key);
                entries.clear();
            }
            1 => {
                storage.replace_annex(key, &entry);
                entries = vec![entry];
            }
            _ => {
                storage.extend_annex(key, &entry);
                entries.push(entry);
            }
        }
        history.proposed.push_back(entries);
    }
}

fn places(rig: &Rig) -> BTreeMap<Vec<u8>, Place> {
    let name = |place: &Place| (rig.shards[place.0].description(place.1).to_vec(), *place);
    rig.adopted.iter().map(name).collect()
}

fn annexes(rig: &Rig, (shard, stream): Place) -> BTreeMap<u8, (AnnexKey, Entries)> {
    let storage = &rig.shards[shard];
    let read = |key| {
        let entries: Entries = storage.annex_entries(key).map(Vec::from).collect();
        (entries[0][0], (key, entries))
    };
    storage.annexes(stream).into_iter().map(read).collect()
}
