//! Surveys, which are for what Raft cannot decide: whether a group must be [founded](super::convening)
//! again, whether it can [do without](super::leaving) a replica, and whether one that is broken has
//! a better peer.
//!
//! Only a replica that has such a question keeps a timer. Letters may be lost, so it asks again,
//! ever more seldom.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::mem::take;
use std::time::Duration;

use midge_raft::{GroupId, Progress, Role, ServerId};
use midge_shards::Instant;
use midge_storage::{Storage, StreamKey};
use serde::{Deserialize, Serialize};

use super::convening::{Pledge, Pledges};
use super::replica::{Replica, Stage};
use super::report::Report;
use super::table::Table;
use super::{Groups, Kind, Seat};
use crate::jetstream::cluster;
use crate::jetstream::context::World;
use crate::jetstream::memo::DIRECTORY;

const FIRST_WAIT: Duration = Duration::from_millis(250);
const WAIT_MAX: Duration = Duration::from_secs(4);
/// A voter leaves it to Raft for this long. If that cannot help, some other replica asks sooner.
const VOTERS_WAIT: Duration = Duration::from_secs(10);
/// So many surveys begin in a spell. Thousands at once would crowd out the elections that end them.
const SURVEYS_MAX: usize = 64;
const SPELL: Duration = Duration::from_millis(100);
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

/// A replica's open question.
#[derive(Default)]
pub(super) struct Inquiry {
    /// `None` until the next turn sets it.
    due: Option<Instant>,
    wait: Duration,
    /// The wait that it began with.
    patience: Duration,
    /// Zero once the survey has been acted on.
    pub number: u64,
    pub asked: BTreeSet<ServerId>,
    pub answers: BTreeMap<ServerId, Option<Report>>,
    pub pledges: Option<Pledges>,
    /// Since when every survey has found that its group can do without it.
    pub spare_since: Option<Instant>,
    /// What it last logged that it waits for.
    pub complaint: String,
}

#[derive(Default)]
pub(super) struct Agenda {
    timers: BTreeSet<(Instant, StreamKey)>,
    /// Those whose timers are yet to be set.
    fresh: Vec<StreamKey>,
    letters: VecDeque<(ServerId, Letter)>,
    /// When the spell ends, and how many surveys have begun in it.
    spell: (Instant, usize),
    /// When this shard first found that the metadata has been current.
    pub informed_at: Option<Instant>,
    pub started_at: Option<Instant>,
    /// See [`Groups::note_links`].
    pub linked_at: Option<Instant>,
}

impl Agenda {
    pub fn deadline(&self) -> Instant {
        match self.timers.first() {
            _ if !self.fresh.is_empty() || !self.letters.is_empty() => Instant::ZERO,
            Some(&(due, _)) if self.spell.1 == SURVEYS_MAX => due.max(self.spell.0),
            first => first.map_or(Instant::NEVER, |(due, _)| *due),
        }
    }

    pub fn cancel(&mut self, key: StreamKey, replica: &mut Replica) {
        if let Some(due) = replica.inquiry.take().and_then(|inquiry| inquiry.due) {
            self.timers.remove(&(due, key));
        }
    }

    pub fn set(&mut self, key: StreamKey, inquiry: &mut Inquiry, due: Instant) {
        if let Some(old) = inquiry.due.replace(due) {
            self.timers.remove(&(old, key));
        }
        self.timers.insert((due, key));
    }

    /// What the surveys were waiting for may have come.
    pub fn hasten(&mut self, table: &mut Table, now: Instant) {
        for (due, key) in self.timers.clone() {
            let inquiry = table[key].inquiry.as_mut().expect("its timer goes with it");
            if inquiry.wait < VOTERS_WAIT && inquiry.pledges.is_none() {
                inquiry.wait = FIRST_WAIT;
                self.set(key, inquiry, due.min(now + FIRST_WAIT));
            }
        }
    }
}

impl Groups {
    pub fn take_letter(&mut self, from: ServerId, letter: Letter) {
        self.agenda.letters.push_back((from, letter));
    }

    /// Sees that it has a timer if it has a question, and none otherwise.
    pub(super) fn watch(&mut self, key: StreamKey) {
        let wait = self.patience(key);
        let replica = &mut self.table[key];
        let Some(wait) = wait else { return self.agenda.cancel(key, replica) };
        let is_outdated = |inquiry: &Inquiry| inquiry.patience != wait && inquiry.pledges.is_none();
        if replica.inquiry.as_deref().is_none_or(is_outdated) {
            self.agenda.cancel(key, replica);
            replica.inquiry =
                Some(Box::new(Inquiry { wait, patience: wait, ..Inquiry::default() }));
            self.agenda.fresh.push(key);
        }
    }

    /// Answers letters, and starts the surveys that are due.
    pub(super) fn inquire(&mut self, storage: &mut Storage, world: &mut World) {
        self.agenda.started_at.get_or_insert(world.now);
        if self.agenda.informed_at.is_none() && self.register.has_seen_metadata() {
            self.agenda.informed_at = Some(world.now);
            self.agenda.hasten(&mut self.table, world.now);
        }
        while let Some((from, letter)) = self.agenda.letters.pop_front() {
            self.read(from, letter, storage, world);
        }
        for key in take(&mut self.agenda.fresh) {
            let inquiry = self.table.get_mut(key).and_then(|replica| replica.inquiry.as_mut());
            if let Some(inquiry) = inquiry.filter(|inquiry| inquiry.due.is_none()) {
                let due = world.now + inquiry.wait;
                self.agenda.set(key, inquiry, due);
            }
        }
        if self.agenda.spell.0 <= world.now {
            self.agenda.spell = (world.now + SPELL, 0);
        }
        while let Some(&(due, key)) = self.agenda.timers.first()
            && due <= world.now
            && self.agenda.spell.1 < SURVEYS_MAX
        {
            self.agenda.spell.1 += 1;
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
        if inquiry.number != 0 {
            inquiry.spare_since = None;
        }
        (inquiry.asked, inquiry.answers, inquiry.pledges) = Default::default();
        let most = if replica.label.kind == Kind::Metadata { 2 * FIRST_WAIT } else { WAIT_MAX };
        (inquiry.number, inquiry.wait) = (number, (2 * inquiry.wait).min(most));
        let due = world.now + inquiry.wait;
        self.agenda.set(key, inquiry, due);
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
            (Word::Urge, Some(inquiry)) if inquiry.pledges.is_none() => {
                if inquiry.wait >= WAIT_MAX {
                    inquiry.wait = FIRST_WAIT;
                    self.agenda.set(key, inquiry, world.now);
                }
            }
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
            groups.table[key].inquiry.as_ref().is_some_and(|inquiry| inquiry.number != 0)
        };
        if self.is_departing(key) {
            self.consider_leaving(key, storage, world);
        }
        if is_underway(self) && matches!(self.table[key].stage, Stage::Open | Stage::Broken) {
            self.consider_convening(key, storage, world);
        }
    }
}

impl Inquiry {
    pub fn reports(&self) -> impl Iterator<Item = (ServerId, &Report)> + Clone {
        self.answers.iter().filter_map(|(server, report)| Some((*server, report.as_ref()?)))
    }
}
