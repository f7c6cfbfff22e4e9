//! What a replica says of itself in a survey.

use midge_raft::{EntryKind, GroupId, Member, Point, Role, Saved, ServerId};
use midge_storage::{Storage, StreamKey};
use serde::{Deserialize, Serialize};

use super::replica::Stage;
use super::{Groups, Kind, Seat};
use crate::jetstream::context::World;

/// A term and an index, in the order in which logs are compared.
pub(super) type Mark = (u64, u64);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    pub(super) log: Log,
    pub(super) seat: Option<Seat>,
    /// See [`Groups::is_informed`].
    pub(super) is_informed: bool,
    /// As of the last entry that it knows to be committed, each with its id.
    pub(super) voters: Vec<(ServerId, u64)>,
    /// It would know them after a power cut too.
    pub(super) are_voters_flushed: bool,
    pub(super) has_leader: bool,
    pub(super) is_leading: bool,
    /// It leads, its voters are its seat's, and no change of them is under way.
    pub(super) is_settled: bool,
    /// For the metadata: the servers that it has heard, once it has reached all that it should.
    pub(super) acquaintances: Option<Vec<ServerId>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Log {
    pub(super) group: GroupId,
    /// Zero if it is broken, and so can never vote or acknowledge again.
    pub(super) id: u64,
    pub(super) term: u64,
    pub(super) fitness: Fitness,
    pub(super) last: Mark,
    pub(super) committed: Mark,
}

/// To found a group on, from the worst to the best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Fitness {
    /// It has part of a snapshot.
    Importing,
    Blank,
    Broken,
    Sound,
}

impl Groups {
    /// `None` while it cannot tell.
    pub(super) fn report(
        &self,
        key: StreamKey,
        storage: &Storage,
        world: &World,
    ) -> Option<Report> {
        let replica = &self.table[key];
        let group = replica.label.group;
        let (log, members, is_changing) = match replica.stage {
            Stage::Open => {
                let saved = self.host.saved(group)?;
                let mut changes = saved.entries.iter().filter(|it| it.kind == EntryKind::Members);
                let is_changing = changes.clone().next().is_some();
                let latest = changes.rfind(|entry| entry.point.index <= saved.hard.commit);
                let members = Member::decode_all(latest.map_or(&saved.members, |it| &it.data));
                (Log::of(group, &saved), members.unwrap_or_default(), is_changing)
            }
            Stage::Broken => {
                // All that is known of how far it had come.
                let last = (0, storage.index(key).last_seq().0);
                let (fitness, committed) = (Fitness::Broken, (0, 0));
                let log = Log { group, id: 0, term: 0, fitness, last, committed };
                (log, replica.members.clone(), false)
            }
            _ => return None,
        };
        let voters = members.iter().filter(|member| member.is_voter);
        let is_metadata = replica.label.kind == Kind::Metadata;
        Some(Report {
            log,
            seat: replica.surveyed_seat().cloned(),
            is_informed: self.is_informed(key, world),
            voters: voters.map(|member| (member.server, member.id.0)).collect(),
            are_voters_flushed: replica.writes.flushed >= replica.writes.of_members && !is_changing,
            has_leader: replica.actual.role != Role::Leaderless,
            is_leading: replica.actual.role == Role::Leading,
            is_settled: replica.actual.role == Role::Leading
                && self.is_settled(key)
                && !is_changing,
            acquaintances: is_metadata.then(|| self.acquaintances(world)).flatten(),
        })
    }

    /// Whether the replica's log has this entry, or it has committed as far.
    pub(super) fn holds(&self, key: StreamKey, (term, index): Mark) -> bool {
        self.open_group(key).and_then(|group| self.host.saved(group)).is_some_and(|saved| {
            index <= saved.hard.commit
                || saved.entries.iter().any(|entry| entry.point == Point { index, term })
        })
    }
}

impl Report {
    /// In an impasse a replica follows one that is elected, but cannot commit its first entry.
    pub(super) fn is_led(&self, is_impasse: bool) -> bool {
        if is_impasse { self.is_leading } else { self.has_leader }
    }
}

impl Log {
    fn of(group: GroupId, saved: &Saved) -> Self {
        let mark = |point: Point| (point.term, point.index);
        let points = || [saved.applied].into_iter().chain(saved.entries.iter().map(|it| it.point));
        let last = points().next_back().map(mark).unwrap_or_default();
        let committed = points().rfind(|point| point.index <= saved.hard.commit);
        let fitness = match (saved.importing, last) {
            (Some(_), _) => Fitness::Importing,
            (None, (_, 0)) => Fitness::Blank,
            (None, _) => Fitness::Sound,
        };
        let committed = mark(committed.unwrap_or(saved.applied));
        Self { group, id: saved.id.0, term: saved.hard.term, fitness, last, committed }
    }
}
