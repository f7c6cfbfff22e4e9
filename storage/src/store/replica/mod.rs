//! Streams that have a Raft log: each is one replica of a group's state.
//!
//! A leader's proposals are [gathered](gathering) into entries. Each change to the log is a [`Step`],
//! which is [written](writing) to the journal. An entry is [applied](applying) once its owner says
//! that it is committed, and is not journalled again: each step says how far applying had come.

mod applying;
mod entry;
mod gathering;
mod log;
mod step;
mod writing;

use std::collections::{BTreeMap, VecDeque};

use bytes::Bytes;

pub(crate) use self::applying::Work;
pub(crate) use self::entry::last_append;
use self::gathering::Gathered;
pub(super) use self::gathering::Proposers;
pub(crate) use self::log::Log;
pub(crate) use self::step::{LogStart, Step};
use self::writing::Pending;
pub(super) use self::writing::Writers;
use super::{AnnexKey, Durability, Storage, Stream, StreamKey};
#[cfg(doc)]
use crate::Observer;
use crate::log::{Health, ReplicaId, Saved};
use crate::{Change, rare};

#[derive(Default)]
pub(crate) struct Replica {
    /// The latest that it was given, which the log may not have yet.
    pub label: Bytes,
    /// As the journal has it. `None` until its first step is there.
    pub log: Option<Log>,
    /// By their ids, which are the same on every replica.
    pub annexes: BTreeMap<u64, AnnexKey>,
    /// Its group has no other member.
    pub is_alone: bool,
    /// It is being discarded, and takes nothing more.
    is_leaving: bool,
    /// The id of the blank one that then takes its key and its label.
    successor: Option<ReplicaId>,
    gathered: Gathered,
    pending: Pending,
    /// One for each [`Kind::Work`](super::Kind::Work) in its stream's queue.
    work: VecDeque<Work>,
}

impl Replica {
    pub fn with(log: Log) -> Box<Self> {
        Box::new(Self { label: log.label.clone(), log: Some(log), ..Self::default() })
    }

    /// Returns what the step leaves to be done to the stream.
    pub fn take_step(&mut self, step: Step) -> Option<Work> {
        match step {
            Step::Open { id, label, start, .. } => {
                let log = self.log.get_or_insert_with(|| Log::blank(id));
                let (entries, doubt) = log.reopen(id, label, start);
                (start == LogStart::Salvage).then_some(Work::Salvage { entries, doubt })
            }
            Step::Write(write) => {
                self.log.as_mut()?.write(write);
                None
            }
            Step::Import(part) => {
                self.log.as_mut()?.import(&part);
                Some(Work::Part(part))
            }
            Step::Discard => Some(Work::Discard { settles: false }),
        }
    }
}

impl Stream {
    pub fn log(&self) -> Option<&Log> {
        self.replica.as_ref()?.log.as_ref()
    }

    pub fn log_mut(&mut self) -> Option<&mut Log> {
        self.replica.as_mut()?.log.as_mut()
    }

    pub fn label(&self) -> Option<&[u8]> {
        Some(&self.replica.as_ref()?.label)
    }

    pub fn health(&self) -> Option<Health> {
        self.replica.as_ref().map(|_| self.log().map_or(Health::Sound, |log| log.health))
    }

    pub fn saved(&self) -> Option<Saved> {
        self.log()?.saved()
    }

    /// Does nothing to a stream that has no log.
    pub fn impair(&mut self, health: Health) {
        if let Some(log) = self.log_mut() {
            log.health = log.health.max(health);
        }
    }

    /// After its annexes have been given their keys.
    pub fn index_annexes(&mut self) {
        if let Some(replica) = &mut self.replica {
            let ids = self.annexes.iter().filter_map(|(key, annex)| Some((annex.asset?, *key)));
            replica.annexes = ids.collect();
        }
    }

    fn replica_mut(&mut self) -> &mut Replica {
        self.replica.as_mut().expect("the stream has a log")
    }
}

impl Storage {
    /// Makes a blank replica. `label` is its owner's own business, and it need never be described.
    ///
    /// It ends with one [`Storage::next_written`], which is a success: it is tried until it is.
    pub fn create_replica(
        &mut self,
        durability: Durability,
        label: &[u8],
        id: ReplicaId,
    ) -> StreamKey {
        let key = self.create(durability);
        self.streams[key.0 as usize].replica = Some(Box::default());
        self.open_log(key, label, id, LogStart::Keep);
        key
    }

    /// Keeps what was applied, with its point and its members, and drops the log and the vote. One
    /// that is [`Health::Broken`] stays so. A stream that had no log gets one, which starts after
    /// index 1 of term 1, so that its peers need a snapshot.
    ///
    /// It ends as [`Storage::create_replica`] does. Writes that are under way are never reported.
    pub fn restart_log(&mut self, key: StreamKey, label: &[u8], id: ReplicaId) {
        let stream = &mut self.streams[key.0 as usize];
        if stream.replica.is_some() {
            return self.open_log(key, label, id, LogStart::Keep);
        }
        for annex in stream.annexes.values_mut() {
            annex.asset.get_or_insert_with(|| self.random.u64(1..));
        }
        stream.replica = Some(Box::default());
        stream.index_annexes();
        self.open_log(key, label, id, LogStart::Adopt);
    }

    /// For a replica that no peer can mend: applies all that its log still has, committed or not,
    /// and spends the sequences that lost entries may have used. It is then sound, has no members,
    /// and must found its group anew. Peers must start blank, as their states may differ from its.
    ///
    /// It ends as [`Storage::restart_log`] does, and with [`Observer::replaced`].
    pub fn salvage(&mut self, key: StreamKey, label: &[u8], id: ReplicaId) {
        rare!("a replica salvages its log");
        self.open_log(key, label, id, LogStart::Salvage);
    }

    /// Discards the replica, and puts a blank one in its place, under the same key. A crash between
    /// the two leaves neither.
    ///
    /// It ends as [`Storage::salvage`] does. The observer hears of nothing that is removed.
    pub fn reset(&mut self, key: StreamKey, label: &[u8], id: ReplicaId) {
        self.leave(key, false);
        let replica = self.streams[key.0 as usize].replica_mut();
        (replica.label, replica.successor) = (Bytes::copy_from_slice(label), Some(id));
    }

    /// Removes this replica, whatever its log says. Writes that are under way are never reported.
    /// [`Observer::discarded`] says when that is durable, and the key is free from then on.
    ///
    /// For a stream without a log it is [`Change::Delete`].
    pub fn discard(&mut self, key: StreamKey) {
        match self.stream(key).replica {
            Some(_) => self.leave(key, false),
            None => self.propose(key, &Change::Delete),
        }
    }

    /// `None` if the stream has no log.
    pub fn label(&self, key: StreamKey) -> Option<&[u8]> {
        self.stream(key).label()
    }

    /// `None` if the stream has no log.
    pub fn health(&self, key: StreamKey) -> Option<Health> {
        self.stream(key).health()
    }

    /// What has been written. `None` unless the stream has a log, and is [`Health::Sound`].
    pub fn saved(&self, key: StreamKey) -> Option<Saved> {
        self.stream(key).saved()
    }

    /// As [`Saved::members`], whatever the replica's health.
    pub fn members(&self, key: StreamKey) -> Bytes {
        self.stream(key).log().map(|log| log.members.clone()).unwrap_or_default()
    }

    pub fn is_described(&self, key: StreamKey) -> bool {
        self.stream(key).state.is_described()
    }

    /// Whether every entry and part that the replica was given has taken effect.
    pub fn is_applied(&self, key: StreamKey) -> bool {
        self.stream(key).queue.is_empty()
    }

    /// Says whether the members that were last applied are this replica and no other. Until then,
    /// and once others are applied, it is taken to have peers. Those count on what it has written,
    /// so that is neither deferred nor left to a sync interval.
    pub fn set_alone(&mut self, key: StreamKey, is_alone: bool) {
        self.streams[key.0 as usize].replica_mut().is_alone = is_alone;
    }

    /// `gone` has just been removed. If that was a reset, its key is taken again.
    pub(super) fn succeed(&mut self, key: StreamKey, gone: &Stream) {
        if let Some(Replica { label, successor: Some(id), .. }) = gone.replica.as_deref() {
            let successor = self.create_replica(gone.state.durability(), label, *id);
            assert_eq!(successor, key, "a slab gives out the key that was freed last");
        }
    }

    fn open_log(&mut self, key: StreamKey, label: &[u8], id: ReplicaId, start: LogStart) {
        if self.streams[key.0 as usize].replica_mut().successor.is_some() {
            return self.reset(key, label, id);
        }
        self.abandon(key);
        self.mute(key);
        let stream = &mut self.streams[key.0 as usize];
        let (durability, label) = (stream.state.durability(), Bytes::copy_from_slice(label));
        let replica = stream.replica_mut();
        (replica.label, replica.is_alone) = (label.clone(), false);
        self.start_step(key, Step::Open { durability, id, label, start }, true);
    }

    fn leave(&mut self, key: StreamKey, settles: bool) {
        self.abandon(key);
        self.mute(key);
        self.start_step(key, Step::Discard, settles);
        let replica = self.streams[key.0 as usize].replica_mut();
        (replica.is_leaving, replica.successor) = (true, None);
    }
}
