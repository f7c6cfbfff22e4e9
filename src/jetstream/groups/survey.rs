//! Surveys, which are for what Raft cannot decide: whether a group must be [founded](super::convening)
//! again, whether it can [do without](super::leaving) a replica, and whether one that is broken has
//! a better peer.

use std::time::Duration;

use midge_raft::{GroupId, Progress, Role, ServerId};
use midge_storage::{Storage, StreamKey};
use serde::{Deserialize, Serialize};

use super::agenda::{FIRST_WAIT, VOTERS_WAIT};
use super::convening::Pledge;
use super::replica::Stage;
use super::report::Report;
use super::{Groups, Kind, Seat};
use crate::jetstream::cluster;
use crate::jetstream::context::World;
use crate::jetstream::memo::DIRECTORY;

/// What a founder has applied, and has, until its first write ends.
const FOUNDING: (u64, u64) = (0, 1);

#[derive(Debug, Serialize, Deserialize)]
pub struct Letter {
    /// `None` for the metadata, whose group a blank replica does not know.
    group: Option<GroupId>,
    /// Of the survey.
    number: u64,
    word: Word,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Word {
    Ask(Option<Box<Seat>>),
    /// `None` if the server has no replica.
    Answer(Option<Box<Report>>),
    /// Has the replica that should convene make a survey of its own.
    Urge,
    Pledge(Box<Pledge>),
    Pledged,
}

impl Groups {
    pub fn take_letter(&mut self, from: ServerId, letter: Letter) {
        self.letters.push_back((from, letter));
    }

    /// Sees that it has a timer if it has a question, and none otherwise.
    pub(super) fn watch(&mut self, key: StreamKey) {
        let wait = self.patience(key);
        let replica = &mut self.table[key];
        match wait {
            Some(wait) => self.agenda.open(key, replica, wait),
            None => self.agenda.cancel(key, replica),
        }
    }

    /// Answers letters, and starts the surveys that are due.
    pub(super) fn inquire(&mut self, storage: &mut Storage, world: &mut World) {
        self.started_at.get_or_insert(world.now);
        if self.informed_at.is_none() && self.register.has_seen_metadata() {
            self.informed_at = Some(world.now);
            self.agenda.hasten(&mut self.table, world.now);
        }
        while let Some((from, letter)) = self.letters.pop_front() {
            self.read(from, letter, storage, world);
        }
        self.agenda.set_fresh(&mut self.table, world.now);
        while let Some(key) = self.agenda.next_due(world.now) {
            self.survey(key, storage, world);
        }
    }

    pub(super) fn say(
        &self,
        key: StreamKey,
        to: ServerId,
        number: u64,
        word: Word,
        world: &mut World,
    ) {
        let label = self.table[key].label;
        let group = (label.kind != Kind::Metadata).then_some(label.group);
        world.post(to, cluster::Letter::Groups(Letter { group, number, word }));
    }

    /// Asks those of these that have not been asked in this survey.
    pub(super) fn ask(&mut self, key: StreamKey, servers: &[ServerId], world: &mut World) {
        for &server in servers {
            let replica = &mut self.table[key];
            let Some(inquiry) = &mut replica.inquiry else { return };
            if world.cluster.is_online(server) && inquiry.asked.insert(server) {
                let number = inquiry.number;
                let word = Word::Ask(replica.surveyed_seat().cloned().map(Box::new));
                self.say(key, server, number, word, world);
            }
        }
    }

    /// How long it waits before its first survey. `None` if it has no question.
    fn patience(&self, key: StreamKey) -> Option<Duration> {
        let replica = &self.table[key];
        match &replica.stage {
            Stage::Discarding | Stage::Closed => None,
            // A convener keeps its survey while it takes its own new id.
            Stage::Saving(saving) => {
                (saving.retry_at.is_some() || saving.convener.is_some()).then_some(FIRST_WAIT)
            }
            Stage::Broken | Stage::Banished => Some(FIRST_WAIT),
            Stage::Open if self.is_departing(key) => Some(FIRST_WAIT),
            Stage::Open if replica.actual.role != Role::Leaderless => None,
            Stage::Open => {
                let Progress { applied, last, .. } = self.progress(key);
                let is_voter = self.is_voter(key) || (applied, last) == FOUNDING;
                let is_bereft = replica
                    .seat
                    .as_ref()
                    .is_some_and(|seat| replica.voters().any(|voter| seat.bans(voter)));
                Some(if is_voter && !is_bereft { VOTERS_WAIT } else { FIRST_WAIT })
            }
        }
    }

    fn survey(&mut self, key: StreamKey, storage: &mut Storage, world: &mut World) {
        let (number, is_needed) = (self.random.u64(1..), self.patience(key).is_some());
        let replica = &mut self.table[key];
        let Some(inquiry) = replica.inquiry.as_mut().filter(|_| is_needed) else {
            return self.agenda.cancel(key, replica);
        };
        self.agenda.begin_survey(key, inquiry, number, replica.label.kind, world.now);
        if let Stage::Saving(saving) = &mut replica.stage {
            if saving.retry_at.take_if(|at| *at <= world.now).is_some() {
                saving.write_tail(key, storage);
            }
            return;
        }
        let mut servers = self.holders(key, world);
        servers.extend(self.heirs(key));
        if let Some(group) = self.open_group(key).filter(|_| self.metadata() == Some(key)) {
            // Its leader may rest, in the belief that this server is down.
            self.host.hail(group, servers.clone());
            self.note_links(world);
        }
        let is_only_to_convene =
            self.table[key].is_open() && self.metadata() != Some(key) && !self.is_departing(key);
        if is_only_to_convene && !servers.iter().all(|&server| world.cluster.is_online(server)) {
            return;
        }
        if let Some(own) = self.report(key, storage, world)
            && let Some(inquiry) = &mut self.table[key].inquiry
        {
            inquiry.asked.insert(self.me);
            inquiry.answers.insert(self.me, Some(own));
        }
        self.ask(key, &servers, world);
        self.conclude(key, storage, world);
    }

    fn read(&mut self, from: ServerId, letter: Letter, storage: &mut Storage, world: &mut World) {
        let Letter { group, number, word } = letter;
        let Some(key) = group.map_or(self.metadata(), |group| self.table.key(group)) else {
            if let (Some(id), Word::Ask(seat)) = (group, &word)
                && world.cluster.shard() == DIRECTORY
                && self.denies(id, seat.as_deref())
            {
                let word = Word::Answer(None);
                world.post(from, cluster::Letter::Groups(Letter { group, number, word }));
            }
            return;
        };
        let inquiry = self.table[key].inquiry.as_mut();
        match (word, inquiry) {
            (Word::Ask(seat), _) => {
                if group.is_none() {
                    self.note_links(world);
                }
                seat.iter().for_each(|seat| self.assign(key, seat));
                if let Some(report) = self.report(key, storage, world) {
                    self.say(key, from, number, Word::Answer(Some(report.into())), world);
                }
            }
            (Word::Answer(report), Some(inquiry)) if inquiry.number == number => {
                let seat = report.as_ref().and_then(|report| report.seat.clone());
                inquiry.answers.insert(from, report.map(|report| *report));
                seat.iter().for_each(|seat| self.assign(key, seat));
                self.conclude(key, storage, world);
            }
            (Word::Urge, Some(inquiry)) => self.agenda.urge(key, inquiry, world.now),
            (Word::Pledge(pledge), _) => self.pledge(key, (from, number), *pledge, storage, world),
            (Word::Pledged, _) => self.hear_pledged(key, from, number),
            (Word::Answer(_) | Word::Urge, _) => {}
        }
    }

    /// Whether this server has no replica. A group can be convened without one that is not in its
    /// seat, which must then never found it. An asker without a seat convenes nothing.
    fn denies(&self, group: GroupId, seat: Option<&Seat>) -> bool {
        let outside = seat.filter(|seat| !seat.has(self.me));
        self.register.lacks(group, outside.map(|seat| seat.birth.time))
    }

    /// Acts on the answers so far, if they are enough.
    fn conclude(&mut self, key: StreamKey, storage: &mut Storage, world: &mut World) {
        let is_underway = |groups: &Self| {
            groups.table[key].inquiry.as_ref().is_some_and(|inquiry| inquiry.is_surveying())
        };
        if self.is_departing(key) {
            self.consider_leaving(key, storage, world);
        }
        if is_underway(self) && matches!(self.table[key].stage, Stage::Open | Stage::Broken) {
            self.consider_convening(key, storage, world);
        }
    }
}
