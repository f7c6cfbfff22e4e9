//! One replica, with a model of its log and of its state after each entry.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use fastrand::Rng;
use midge_storage::log::{Entry, EntryKind, HardState, Point, ReplicaId, Saved, Write};
use midge_storage::{AnnexKey, Append, Change, Limits, Storage, StreamSeq, Time};

use crate::model::{Contents, History, id};
use crate::rig::{self, Place, Rig};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct State {
    /// `None` until it is described.
    contents: Option<Contents>,
    /// By their ids.
    annexes: BTreeMap<u64, Vec<Vec<u8>>>,
    members: Bytes,
    /// Bodies that no file may hold for long.
    pub erased: Vec<Vec<u8>>,
}

/// What has been written: the whole log, from the first entry.
#[derive(Clone, PartialEq)]
pub struct Written {
    id: ReplicaId,
    ballot: (u64, Option<ReplicaId>),
    log: Vec<Rc<(Entry, State)>>,
    /// What was applied when the replica got its id.
    floor: usize,
}

pub struct Group {
    /// `None` once it has gone.
    pub place: Option<Place>,
    /// What is to be written.
    wanted: Written,
    /// `None` stands for no replica.
    written: History<Option<Written>>,
    applied: usize,
    /// It leads once it has applied so many, and proposed all that follow.
    inherited: usize,
    stage: Stage,
    /// After all that has been proposed.
    latest: State,
    keys: BTreeMap<u64, AnnexKey>,
    limits: Limits,
    /// How many of its proposals have yet to be settled.
    pub unsettled: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Opening,
    Open,
    /// Until all the writes under way have failed.
    Failing,
    Leaving,
}

impl Group {
    pub fn create(rig: &mut Rig, name: u8, random: &mut Rng) -> Self {
        let (shard, id) = (random.usize(..rig.shards.len()), ReplicaId(random.u64(1..)));
        let key = rig.shards[shard].create_replica(midge_storage::Durability::File, &[name], id);
        let wanted = Written { id, ballot: (0, None), log: Vec::new(), floor: 0 };
        let mut written = History::new(None);
        written.proposed.push_back(Some(wanted.clone()));
        let limits = Limits {
            max_messages: (name % 3 == 1).then_some(25),
            max_per_subject: (name % 3 == 2).then_some(1),
            duplicate_window: Duration::from_secs(60),
            is_compressed: rig.setup.compresses && name.is_multiple_of(2),
            ..Limits::default()
        };
        let (place, stage, latest, keys) =
            (Some((shard, key)), Stage::Opening, State::default(), BTreeMap::new());
        let (applied, inherited, unsettled) = (0, usize::MAX, 0);
        Self { place, wanted, written, applied, inherited, stage, latest, keys, limits, unsettled }
    }

    pub fn is_alive(&self) -> bool {
        self.place.is_some() && self.stage != Stage::Leaving
    }

    /// Does something that Raft or a client might.
    pub fn stir(&mut self, storage: &mut Storage, random: &mut Rng) {
        let key = self.place.unwrap().1;
        match random.u16(..300) {
            0 => {
                storage.discard(key);
                (self.stage, self.unsettled) = (Stage::Leaving, 0);
                return self.written.proposed.push_back(None);
            }
            _ if self.stage == Stage::Opening => return,
            1..4 => return self.restart(storage, random),
            _ if self.inherited == usize::MAX => self.elect(storage, random),
            4..16 => self.elect(storage, random),
            16..150 => self.apply(storage, random.usize(1..6)),
            _ if self.applied < self.inherited || !storage.is_applied(key) => {}
            150..155 => {
                self.latest.members = Bytes::from(vec![random.u8(..); 40]);
                self.push(EntryKind::Members, self.latest.members.clone());
            }
            _ if self.wanted.log.len() < self.applied + 8 => self.propose(storage, random),
            _ => {}
        }
        self.write(storage);
    }

    /// Writes and applies all that it can. Returns whether nothing is left.
    pub fn settle(&mut self, storage: &mut Storage) -> bool {
        if !self.is_alive() || self.stage == Stage::Opening {
            return self.place.is_none();
        }
        self.apply(storage, usize::MAX);
        self.write(storage);
        self.written.proposed.is_empty()
            && self.applied == self.wanted.log.len()
            && self.unsettled == 0
            && storage.is_applied(self.place.unwrap().1)
    }

    pub fn hear_written(&mut self, is_flushed: bool) {
        match (self.stage, is_flushed) {
            (Stage::Opening, true) => {
                self.written = History::new(Some(self.wanted.clone()));
                self.stage = Stage::Open;
            }
            (Stage::Open, true) => self.written.succeed(true),
            (Stage::Open | Stage::Failing, false) => {
                self.written.fail();
                self.stage =
                    if self.written.proposed.is_empty() { Stage::Open } else { Stage::Failing };
            }
            _ => panic!("a write is reported that should not be"),
        }
    }

    pub fn hear_discarded(&mut self) {
        assert!(self.stage == Stage::Leaving);
        (self.place, self.written) = (None, History::new(None));
    }

    /// The state that it should serve.
    pub fn state(&self) -> State {
        self.wanted.state(self.applied)
    }

    /// Compares a sound replica that was recovered, or its absence, with what a crash may leave.
    pub fn check(&self, rig: &mut Rig, place: Option<Place>) -> Result<Option<Written>, String> {
        let Some(place) = place else {
            return self.written.allows(&None).then_some(None).ok_or("a replica has gone".into());
        };
        let saved = rig.shards[place.0].saved(place.1).ok_or("a replica is not sound")?;
        let History { settled, proposed, doubtful } = &self.written;
        let mut allowed = [settled].into_iter().chain(proposed).chain(doubtful).flatten();
        let written = allowed.find(|written| written.matches(&saved));
        let written = written.ok_or_else(|| format!("a log was never written: {saved:?}"))?;
        self.check_state(rig, place, &saved)?;
        Ok(Some(written.clone()))
    }

    /// It must be what the committed entries up to its point add up to.
    pub fn check_state(&self, rig: &mut Rig, place: Place, saved: &Saved) -> Result<(), String> {
        let applied = saved.applied.index as usize;
        if applied > self.applied || saved.applied != self.wanted.point(applied) {
            return Err(format!("{:?} was applied without being committed", saved.applied));
        }
        let expected = self.wanted.state(applied);
        match State::read(rig, place, expected.erased.clone()) == expected {
            true => Ok(()),
            false => Err(format!("a state is not what it was at {:?}", saved.applied)),
        }
    }

    /// Goes on from what [`Group::check`] found.
    pub fn resume(&mut self, rig: &Rig, found: Option<(Place, Written)>) {
        self.place = found.as_ref().map(|(place, _)| *place);
        self.written = History::new(found.as_ref().map(|(_, written)| written.clone()));
        if let Some(((shard, key), written)) = found {
            self.applied = rig.shards[shard].saved(key).unwrap().applied.index as usize;
            (self.wanted, self.stage) = (written, Stage::Open);
        }
        (self.inherited, self.unsettled) = (usize::MAX, 0);
    }

    fn restart(&mut self, storage: &mut Storage, random: &mut Rng) {
        let (key, wanted) = (self.place.unwrap().1, &mut self.wanted);
        wanted.log.truncate(self.applied);
        (wanted.id, wanted.floor) = (ReplicaId(random.u64(1..)), self.applied);
        wanted.ballot.1 = None;
        let label = storage.label(key).unwrap().to_vec();
        storage.restart_log(key, &label, wanted.id);
        self.written.proposed.push_back(Some(wanted.clone()));
        (self.stage, self.inherited, self.unsettled) = (Stage::Opening, usize::MAX, 0);
    }

    /// A new leader overwrites some of what is not committed.
    fn elect(&mut self, storage: &mut Storage, random: &mut Rng) {
        storage.abandon(self.place.unwrap().1);
        self.wanted.log.truncate(random.usize(self.applied..=self.wanted.log.len()));
        self.wanted.ballot = (self.wanted.ballot.0 + 1, Some(ReplicaId(random.u64(1..))));
        self.latest = self.wanted.state(self.wanted.log.len());
        self.push(EntryKind::Data, Bytes::new());
        (self.inherited, self.unsettled) = (self.wanted.log.len(), 0);
        self.keys.clear();
    }

    fn push(&mut self, kind: EntryKind, data: Bytes) {
        let point = Point { index: self.wanted.log.len() as u64 + 1, term: self.wanted.ballot.0 };
        self.wanted.log.push(Rc::new((Entry { point, kind, data }, self.latest.clone())));
    }

    fn write(&mut self, storage: &mut Storage) {
        let Some(latest) = self.written.latest().as_ref().filter(|_| self.stage == Stage::Open)
        else {
            return;
        };
        let (from, (term, vote)) = (self.wanted.shared(latest), self.wanted.ballot);
        if from < self.wanted.log.len() {
            let entries = self.wanted.log[from..].iter().map(|it| it.0.clone()).collect();
            let hard = HardState { term, vote, commit: self.applied as u64 };
            storage.write_log(self.place.unwrap().1, Write { hard, entries });
            self.written.proposed.push_back(Some(self.wanted.clone()));
        }
    }

    fn apply(&mut self, storage: &mut Storage, most: usize) {
        let flushed = self.wanted.shared(self.written.settled.as_ref().unwrap());
        for entry in self.wanted.log[self.applied..flushed].iter().take(most) {
            self.applied += 1;
            storage.apply_entry(self.place.unwrap().1, &entry.0, self.applied > self.inherited);
        }
    }

    fn propose(&mut self, storage: &mut Storage, random: &mut Rng) {
        let key = self.place.unwrap().1;
        // What follows an erase would wait, and not be in the entry that the model makes.
        if self.unsettled > 0
            && self.latest.erased.len() > self.wanted.state(self.inherited).erased.len()
        {
            return;
        }
        for _ in 0..random.u8(1..8) {
            self.unsettled += 1;
            let last = self.latest.contents.as_ref().map_or(0, |it| it.last);
            let (seq, subject) = (random.u64(..=last), format!("key.{}", random.u8(..12)));
            let length = if random.u8(..60) == 0 { 300 } else { random.usize(1..16) };
            let body = &format!("<{:016x}>", random.u64(..)).repeat(length).into_bytes();
            let id = &if random.bool() { id(last + 1) } else { Vec::new() };
            let message = self.latest.contents.as_ref().and_then(|it| it.messages.get(&seq));
            let change = match (random.u8(..100), message) {
                (0..20, _) => {
                    self.write_annex(storage, random);
                    continue;
                }
                _ if self.latest.contents.is_none() => rig::describe(b"stream", self.limits),
                (20..24, Some(message)) => {
                    self.latest.erased.push(message.1[..18].to_vec());
                    Change::Erase(StreamSeq(seq))
                }
                (24..27, _) => rig::purge(&subject),
                (27..31, _) => rig::remove(seq, seq + random.u64(..10)),
                (31..33, _) => Change::Expire(Time(seq as i64)),
                _ => Change::Append(Append { id, ..rig::append(last + 1, &subject, body) }),
            };
            storage.propose(key, &change);
            self.latest.contents = Contents::after(&self.latest.contents, &change, self.limits);
            if let Change::Erase(_) = change {
                break;
            }
        }
        assert_eq!(storage.next_proposed(), Some(key));
        self.push(EntryKind::Data, storage.take_proposed(key));
        assert_eq!((storage.next_proposed(), storage.gathered(key)), (None, 0));
    }

    fn write_annex(&mut self, storage: &mut Storage, random: &mut Rng) {
        let (key, annexes) = (self.place.unwrap().1, &mut self.latest.annexes);
        self.keys.extend(storage.annexes(key).into_iter().map(|it| (storage.annex_id(it), it)));
        let entry = vec![random.u8(..), random.u8(..)];
        let Some(&id) = annexes.keys().nth(random.usize(..3)) else {
            let annex = storage.create_annex(key, true);
            storage.replace_annex(annex, &entry);
            self.keys.insert(storage.annex_id(annex), annex);
            annexes.insert(storage.annex_id(annex), vec![entry]);
            return;
        };
        match random.u8(..8) {
            0 => {
                storage.delete_annex(self.keys[&id]);
                annexes.remove(&id);
            }
            1 => {
                storage.replace_annex(self.keys[&id], &entry);
                annexes.insert(id, vec![entry]);
            }
            _ => {
                storage.extend_annex(self.keys[&id], &entry);
                annexes.get_mut(&id).unwrap().push(entry);
            }
        }
    }
}

impl Written {
    /// How many entries the two have in common.
    fn shared(&self, other: &Self) -> usize {
        self.log
            .iter()
            .zip(&other.log)
            .take_while(|(ours, theirs)| Rc::ptr_eq(ours, theirs))
            .count()
    }

    fn state(&self, applied: usize) -> State {
        self.log[..applied].last().map(|entry| entry.1.clone()).unwrap_or_default()
    }

    fn point(&self, applied: usize) -> Point {
        self.log[..applied].last().map(|entry| entry.0.point).unwrap_or_default()
    }

    /// A new id keeps a term that need not be the last: it has promised nothing.
    fn matches(&self, saved: &Saved) -> bool {
        let applied = saved.applied.index as usize;
        let is_new = self.ballot.1.is_none();
        (saved.id, saved.hard.vote) == (self.id, self.ballot.1)
            && (is_new || saved.hard.term == self.ballot.0)
            && (self.floor..=self.log.len()).contains(&applied)
            && saved.entries.iter().eq(self.log[applied..].iter().map(|entry| &entry.0))
    }
}

impl State {
    pub fn read(rig: &mut Rig, place: Place, erased: Vec<Vec<u8>>) -> Self {
        let is_described = rig.shards[place.0].is_described(place.1);
        let contents = is_described.then(|| Contents::read(rig, place));
        let storage = &rig.shards[place.0];
        let read =
            |key| (storage.annex_id(key), storage.annex_entries(key).map(Vec::from).collect());
        let annexes = storage.annexes(place.1).into_iter().map(read).collect();
        Self { contents, annexes, members: storage.members(place.1), erased }
    }
}
