//! What is kept for each replica, beside its [`Host`](midge_raft::Host)'s part and its storage's.

use std::cell::Cell;
use std::fmt;

use midge_raft::{Member, ReplicaId, Role, ServerId, Write};
use midge_shards::Instant;
use midge_storage::{Storage, StreamKey, Time};

use super::agenda::Inquiry;
use super::elections::Elections;
use super::{Barrier, Kind, Label, Seat};

pub(super) struct Replica {
    pub label: Label,
    /// What it is to an operator, once its owner has said.
    pub title: Option<String>,
    /// The [mark](crate::jetstream::account_mark) of its account, from the same moment.
    pub account: Option<u64>,
    pub stage: Stage,
    pub seat: Option<Seat>,
    /// That omits this server.
    pub is_leaving: bool,
    /// As applied.
    pub members: Vec<Member>,
    /// As the host has it, and as its owner has been told.
    pub actual: Standing,
    pub told: Standing,
    pub leading_since: Time,
    pub elections: Elections,
    pub passed: Barrier,
    /// Something waits for it to take proposals again.
    pub has_refused: Cell<bool>,
    /// To begin once this turn's proposals are in the log, with the successor if one is preferred.
    pub handover: Option<Option<ServerId>>,
    /// It has stopped leading, and has heard of no leader since.
    pub awaits_successor: bool,
    pub writes: Writes,
    pub inquiry: Option<Box<Inquiry>>,
}

pub(super) enum Stage {
    /// It is getting an id, which nobody may hear of until that is flushed.
    Saving(Box<Saving>),
    /// The only stage in which the host has it.
    Open,
    /// Its state is damaged, and is kept until it is known whether a peer has a better one.
    Broken,
    /// Its server has been given up, so it may hold a history that its group has left.
    Banished,
    Discarding,
    /// For as long as the server runs.
    Closed,
}

#[derive(Default)]
pub(super) struct Saving {
    /// Those that have not ended.
    pub writes: usize,
    /// What it keeps of its predecessor's log, for as long as that may have to be written again.
    pub tail: Option<Write>,
    /// A replica that is being reset takes no write.
    pub is_tail_held: bool,
    pub founders: Vec<(ServerId, ReplicaId)>,
    /// Who has asked for this id, and in which survey.
    pub convener: Option<(ServerId, u64)>,
    /// When a write that has failed is made again.
    pub retry_at: Option<Instant>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Standing {
    pub role: Role,
    pub is_current: bool,
}

/// Numbered from 1.
#[derive(Default)]
pub(super) struct Writes {
    pub started: u64,
    pub ended: u64,
    pub flushed: u64,
    /// The first that says that the members are committed.
    pub of_members: u64,
}

impl Saving {
    pub fn write_tail(&self, key: StreamKey, storage: &mut Storage) {
        self.tail.iter().for_each(|tail| storage.write_log(key, tail.clone()));
    }
}

impl Standing {
    pub const NONE: Self = Self { role: Role::Leaderless, is_current: false };
}

impl Replica {
    pub fn new(label: Label) -> Self {
        Self {
            label,
            title: None,
            account: None,
            stage: Stage::Broken,
            seat: None,
            is_leaving: false,
            members: Vec::new(),
            actual: Standing::NONE,
            told: Standing::NONE,
            leading_since: Time(0),
            elections: Elections::default(),
            passed: Barrier::PASSED,
            has_refused: Cell::new(false),
            handover: None,
            awaits_successor: false,
            writes: Writes::default(),
            inquiry: None,
        }
    }

    pub fn is_open(&self) -> bool {
        matches!(self.stage, Stage::Open)
    }

    /// Its owner knows so.
    pub fn is_leading(&self) -> bool {
        self.told.role == Role::Leading
    }

    /// Its group has no other member, and is to get none.
    pub fn is_alone(&self, me: ServerId) -> bool {
        let seats_one =
            |seat: &Seat| seat.servers.len() + seat.learners.len() == 1 && !self.is_leaving;
        matches!(self.members[..], [only] if only.server == me)
            && self.seat.as_ref().is_some_and(seats_one)
    }

    /// The seat that surveys pass on and compare. The metadata's has no version to go by.
    pub fn surveyed_seat(&self) -> Option<&Seat> {
        self.seat.as_ref().filter(|_| self.label.kind != Kind::Metadata)
    }

    pub fn voters(&self) -> impl Iterator<Item = ServerId> + Clone {
        self.members.iter().filter(|member| member.is_voter).map(|member| member.server)
    }
}

impl fmt::Display for Replica {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let kind = match self.label.kind {
            Kind::Metadata => return out.write_str("the metadata"),
            Kind::Stream => "stream",
            Kind::Consumer { .. } => "consumer",
        };
        match &self.title {
            Some(title) => write!(out, "the {kind} '{title}'"),
            None => write!(out, "the {kind} of group {}", self.label.name()),
        }
    }
}
