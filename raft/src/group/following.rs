//! A follower: it takes its leader's entries, and judges whether that leader is still there.

use midge_storage::rare;
use raft::eraftpb::{Message, MessageType};

use super::output::Peer;
use super::{Context, Group, Standing};
use crate::limits::{BEAT, ERA, PATIENCE};
use crate::log::to_raft;
use crate::wire::{Ask, Beat, Body};
use crate::{Address, Entry, Notice, Point, ReplicaId};

pub(super) struct Leader {
    pub id: ReplicaId,
    pub address: Address,
    pub term: u64,
    /// What it has said is committed, which may be more than this replica has.
    pub commit: Option<u64>,
    /// It sends no heartbeats, and lives as long as its shard is heard.
    pub is_resting: bool,
    heard: u64,
}

impl Leader {
    pub fn expect(&mut self, tick: u64) {
        (self.is_resting, self.heard) = (false, tick);
    }
}

impl Group {
    /// For a frame that only a leader sends. Returns whether that is this replica's leader now.
    pub(super) fn follow(&mut self, peer: Peer, term: u64, cx: &mut Context) -> bool {
        let (id, address) = peer;
        if let Standing::Following(leader) = &mut self.standing
            && (leader.id, leader.term) == (id, term)
        {
            leader.address = address;
            leader.expect(cx.tick);
            return true;
        }
        // This much is safe whatever the logs hold. It also tells a leader that is out of date.
        self.step(peer, (MessageType::MsgHeartbeat, term), Message::default(), cx);
        let is_leader = (self.raft.leader_id, self.raft.term) == (id.0, term);
        if is_leader {
            let (commit, is_resting, heard) = (None, false, cx.tick);
            self.standing =
                Standing::Following(Leader { id, address, term, commit, is_resting, heard });
            self.import.iter_mut().for_each(|import| import.ask_again());
        }
        is_leader
    }

    pub(super) fn hear_progress(&mut self, commit: u64, floor: u64) {
        self.floor = floor;
        if let Standing::Following(leader) = &mut self.standing {
            leader.commit = leader.commit.max(Some(commit));
        }
    }

    pub(super) fn append(
        &mut self,
        leader: Peer,
        previous: Point,
        commit: u64,
        mut entries: Vec<Entry>,
        cx: &mut Context,
    ) {
        if self.import.is_some() {
            return;
        }
        let is_of_another_era = match self.log().point(previous.index) {
            Some(held) => held.term / ERA != previous.term / ERA,
            // Terms never fall along a log.
            None => self.log().base().term / ERA < previous.term / ERA,
        };
        if previous.index <= self.committed() && is_of_another_era {
            tracing::error!("Raft group {} has been founded again elsewhere", self.id);
            return self.give_up(Notice::Astray, cx);
        }
        if self.is_contradicted_by(previous)
            || entries.iter().any(|it| self.is_contradicted_by(it.point))
        {
            tracing::error!(
                "Raft group {} has gone on without entries that it had committed",
                self.id
            );
            rare!("a follower finds committed entries replaced");
            return self.give_up(Notice::Astray, cx);
        }
        // No leader lets so much go uncommitted, so it is our disk that is behind.
        let most = 2 * (cx.limits.unapplied + cx.limits.entry);
        if self.log().weight(self.applied()..previous.index) > most {
            entries.clear();
        }
        let (index, log_term) = (previous.index, previous.term);
        let entries = entries.into_iter().map(to_raft).collect();
        let message = Message { index, log_term, commit, entries, ..Message::default() };
        self.step(leader, (MessageType::MsgAppend, self.raft.term), message, cx);
    }

    /// Whether a later leader has put its own entry in the place of a committed one. That takes a
    /// quorum that has gone back in time, as to snapshots of its disks.
    fn is_contradicted_by(&self, theirs: Point) -> bool {
        theirs.index <= self.committed() && self.log().excludes(theirs)
    }

    pub(super) fn hear_beat(&mut self, leader: Peer, beat: Beat, cx: &mut Context) {
        let Beat { ask, round, acknowledged, commit, floor } = beat;
        self.hear_progress(commit, floor);
        self.audit_at = None;
        if acknowledged.index > self.committed()
            && self.import.is_none()
            && !self.raft.raft_log.maybe_commit(acknowledged.index, acknowledged.term)
        {
            tracing::error!("Raft group {} lacks entries that it has acknowledged", self.id);
            rare!("a follower lacks what it has acknowledged");
            return self.give_up(Notice::Lost, cx);
        }
        let last = self.log().last().index;
        let rests = ask == Ask::Rest && commit == last && self.committed() == last;
        if let Standing::Following(leader) = &mut self.standing {
            leader.is_resting = rests;
        }
        if ask != Ask::Nothing {
            self.send(leader, Body::Echo { round, rests_at: if rests { last } else { 0 } }, cx);
        }
    }

    pub(super) fn hear_farewell(&mut self, from: ReplicaId, term: u64, cx: &mut Context) {
        match &self.standing {
            Standing::Following(leader) if leader.id == from && leader.term <= term => {
                self.forget_leader(cx);
            }
            Standing::Leading(_) => self.contact(from).into_iter().for_each(|it| it.wake(cx.tick)),
            _ => {}
        }
    }

    /// The loss of its whole shard is noticed sooner, for all groups at once.
    pub(super) fn watch_leader(&mut self, cx: &mut Context) {
        let Standing::Following(leader) = &self.standing else { return };
        let silence = if leader.is_resting { 0 } else { cx.tick - leader.heard };
        if silence >= PATIENCE {
            rare!("a follower gives up a leader whose shard is heard");
            tracing::info!("Raft group {} no longer hears its leader", self.id);
            self.forget_leader(cx);
        } else if silence > BEAT && silence.is_multiple_of(2 * BEAT) {
            // It may think that we rest, or have made way for a replica on another shard.
            self.send((leader.id, Address::all(leader.address.server)), Body::Nudge, cx);
        }
    }

    fn give_up(&mut self, notice: Notice, cx: &mut Context) {
        self.tell_all(Body::Farewell, cx);
        self.standing = Standing::Lost;
        self.notices.push(notice);
    }

    /// From here on it votes for others, and waits for its own turn.
    pub(super) fn forget_leader(&mut self, cx: &mut Context) {
        let leader = ReplicaId(std::mem::take(&mut self.raft.leader_id));
        self.await_turn(Some(leader), 0, cx);
    }
}
