//! What a replica knows of another member. Most of it matters only while it leads.

use super::Group;
use super::catch_up::Request;
use super::output::Peer;
use crate::limits::{PATIENCE, SILENCE};
use crate::{Address, Member, ReplicaId};

pub(super) struct Contact {
    pub id: ReplicaId,
    /// It names a shard only while that is the one that last answered, and is still heard.
    pub address: Address,
    pub is_voter: bool,
    /// The replica that has its place on its server, if it has gone for good.
    pub successor: Option<ReplicaId>,
    /// When it last answered, or began to owe an answer.
    pub heard: u64,
    /// It has the whole log, and expects no heartbeats.
    pub is_resting: bool,
    /// How far it has been told that its log is committed.
    pub told: u64,
    /// The latest round of barriers that it has answered.
    pub echoed: u64,
    /// Its next echo is to have `raft` send again whatever may have been lost.
    pub is_probe_due: bool,
    pub request: Option<Box<Request>>,
}

impl Contact {
    pub fn new(member: &Member, tick: u64) -> Self {
        Self {
            id: member.id,
            address: Address::all(member.server),
            is_voter: member.is_voter,
            successor: None,
            heard: tick,
            is_resting: false,
            told: 0,
            echoed: 0,
            is_probe_due: false,
            request: None,
        }
    }

    pub fn peer(&self) -> Peer {
        (self.id, self.address)
    }

    /// Forgets what held only for one term's leader.
    pub fn reset(&mut self, tick: u64) {
        (self.heard, self.is_resting, self.told, self.echoed) = (tick, false, 0, 0);
        self.request = None;
    }

    pub fn wake(&mut self, tick: u64) {
        if std::mem::take(&mut self.is_resting) {
            self.heard = tick;
        }
    }

    pub fn lose(&mut self, tick: u64) -> ReplicaId {
        self.wake(tick);
        (self.address.shard, self.request) = (None, None);
        self.id
    }

    pub fn silence(&self, tick: u64) -> u64 {
        if self.is_resting { 0 } else { tick - self.heard }
    }

    /// Whether a leader may still count it as a follower.
    pub fn is_present(&self, tick: u64) -> bool {
        self.silence(tick) < if self.address.shard.is_some() { PATIENCE } else { SILENCE }
    }

    /// Whether it is worth giving a vote, or the lead.
    pub fn is_reachable(&self, tick: u64) -> bool {
        self.address.shard.is_some() && self.silence(tick) < SILENCE
    }
}

impl Group {
    pub(super) fn contact(&mut self, id: ReplicaId) -> Option<&mut Contact> {
        self.contacts.iter_mut().find(|contact| contact.id == id)
    }

    pub(super) fn other_voters(&self) -> impl Iterator<Item = &Contact> {
        self.contacts.iter().filter(|contact| contact.is_voter)
    }

    /// With this replica, which must be a voter.
    pub(super) fn is_quorum(&self, counts: impl Fn(&Contact) -> bool) -> bool {
        let count = self.other_voters().filter(|contact| counts(contact)).count();
        1 + count >= raft::majority(1 + self.other_voters().count())
    }

    /// The last index that it has acknowledged to this leader.
    pub(super) fn matched(&self, contact: &Contact) -> u64 {
        self.raft.prs().get(contact.id.0).map_or(0, |progress| progress.matched)
    }
}
