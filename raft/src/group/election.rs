//! When a replica without a leader campaigns.
//!
//! The voters take turns, starting after the leader that they lost, so the first try seldom splits
//! the vote. Later tries come at random, and ever further apart.

use midge_storage::rare;
use raft::eraftpb::{Message, MessageType};
use raft::{CAMPAIGN_TRANSFER, StateRole};

use super::output::Peer;
use super::{Context, Group, Standing};
use crate::limits::{RETRY, STAGGER};
use crate::wire::{Ballot, Body};
use crate::{Point, ReplicaId};

/// How often the wait is doubled.
const BACK_OFF_MAX: u32 = 3;

#[derive(Default)]
pub(super) struct Election {
    due: u64,
    tries: u32,
    /// The term that it has just flushed is the founding's, which nobody is trying to win.
    is_founding: bool,
}

impl Election {
    fn postpone(&mut self, cx: &mut Context) {
        let least = RETRY << self.tries.saturating_sub(1).min(BACK_OFF_MAX);
        self.due = self.due.max(cx.tick + cx.random.u64(least..2 * least));
    }
}

impl Group {
    pub fn hesitate(&mut self, is_hesitant: bool, cx: &Context) {
        self.is_hesitant = is_hesitant;
        if !is_hesitant && matches!(self.standing, Standing::Electing(_)) {
            self.await_turn(None, 1, cx);
        }
    }

    /// Lets so many turns pass before the first, in which a leader may still be heard of.
    pub(super) fn await_turn(&mut self, lost: Option<ReplicaId>, turns: u64, cx: &Context) {
        let due = self.turn(lost, turns, cx);
        self.standing = Standing::Electing(Election { due, ..Election::default() });
    }

    /// For the founder at this place in the list.
    pub(super) fn await_founders(&mut self, place: usize, cx: &Context) {
        let due = cx.tick + place as u64 * STAGGER;
        self.standing = Standing::Electing(Election { due, tries: 0, is_founding: true });
    }

    /// Nobody has been elected since the founding, and the first turn is this replica's.
    pub(super) fn is_first_founder(&self) -> bool {
        self.raft.term == 1 && self.members.voters().next() == Some(self.me())
    }

    /// A founder has come that may have missed the canvass.
    pub(super) fn campaign_at_once(&mut self, cx: &Context) {
        if let Standing::Electing(election) = &mut self.standing {
            (election.due, election.tries) = (cx.tick, 0);
        }
    }

    /// Another has begun a term, and should have time to win it.
    pub(super) fn await_election(&mut self, cx: &mut Context) {
        self.standing = Standing::Electing(Election::default());
        self.postpone_campaign(cx);
    }

    pub(super) fn postpone_campaign(&mut self, cx: &mut Context) {
        if let Standing::Electing(election) = &mut self.standing
            && !std::mem::take(&mut election.is_founding)
        {
            election.postpone(cx);
        }
    }

    /// Earlier tries failed for want of a voter that may be back.
    pub(super) fn try_again_soon(&mut self, cx: &Context) {
        let due = self.turn(None, 1, cx);
        if let Standing::Electing(election) = &mut self.standing
            && self.raft.state != StateRole::Candidate
        {
            (election.due, election.tries) = (due.min(election.due), 0);
        }
    }

    pub(super) fn campaign_if_due(&mut self, cx: &mut Context) {
        let may_campaign = self.may_campaign(cx) && !self.is_hesitant;
        let Standing::Electing(election) = &mut self.standing else { return };
        if cx.tick < election.due || !self.writes.is_idle() {
            return;
        }
        (election.tries, election.is_founding) = (election.tries.saturating_add(1), false);
        election.postpone(cx);
        if election.tries > 2 {
            rare!("an election takes more than two tries");
            // They may be on other shards by now.
            self.contacts.iter_mut().for_each(|contact| contact.address.shard = None);
        }
        if may_campaign {
            let message = Message { msg_type: MessageType::MsgHup, ..Message::default() };
            self.feed(message, None, cx);
        } else if self.members.find(self.me()).is_some() {
            self.tell_all(Body::Nudge, cx);
        } else {
            // The others may rest, in the belief that the replica before this one is here.
            self.hail(self.assigned.clone(), cx);
        }
    }

    /// If it cannot yet, the leader asks again.
    pub(super) fn take_over(&mut self, leader: Peer, cx: &mut Context) {
        if self.may_campaign(cx) {
            self.step(leader, (MessageType::MsgTimeoutNow, self.raft.term), Message::default(), cx);
        }
    }

    pub(super) fn hear_canvass(
        &mut self,
        peer: Peer,
        term: u64,
        ballot: Ballot,
        (last, commit): (Point, Point),
        cx: &mut Context,
    ) {
        match &self.standing {
            // It has given up the term that we know it by.
            Standing::Following(leader) if leader.id == peer.0 && leader.term < term => {
                self.forget_leader(cx);
            }
            Standing::Leading(_) => self.attend(peer.0, cx),
            _ => {}
        }
        let (msg_type, context) = match ballot {
            Ballot::Trial => (MessageType::MsgRequestPreVote, &[][..]),
            Ballot::Real => (MessageType::MsgRequestVote, &[][..]),
            Ballot::Handover => (MessageType::MsgRequestVote, CAMPAIGN_TRANSFER),
        };
        let (index, log_term, context) = (last.index, last.term, context.into());
        let message = Message { index, log_term, context, ..with_commit(commit) };
        self.step(peer, (msg_type, term), message, cx);
    }

    pub(super) fn hear_vote(
        &mut self,
        peer: Peer,
        term: u64,
        (is_trial, is_granted): (bool, bool),
        commit: Point,
        cx: &mut Context,
    ) {
        // An answer to what was really asked comes after the flush.
        if self.contact(peer.0).is_none() || !self.is_log_flushed() || self.import.is_some() {
            return;
        }
        let msg_type = match is_trial {
            true => MessageType::MsgRequestPreVoteResponse,
            false => MessageType::MsgRequestVoteResponse,
        };
        let message = Message { reject: !is_granted, ..with_commit(commit) };
        self.step(peer, (msg_type, term), message, cx);
    }

    fn may_campaign(&self, cx: &Context) -> bool {
        self.raft.promotable()
            && self.is_log_flushed()
            && self.import.is_none()
            && !cx.is_abstaining
    }

    /// `raft` asserts this of a new leader.
    fn is_log_flushed(&self) -> bool {
        self.raft.raft_log.persisted == self.log().last().index
    }

    fn turn(&self, lost: Option<ReplicaId>, turns: u64, cx: &Context) -> u64 {
        let voters = self.members.voters();
        let start = voters.clone().position(|id| Some(id) == lost).map_or(0, |place| place + 1);
        let mut order = voters.clone().chain(voters).skip(start);
        let place = order.position(|id| id == self.me()).unwrap_or(1);
        cx.tick + (turns + place as u64) * STAGGER
    }
}

/// A vote may spread the news of a commit, and so of who the voters are.
fn with_commit(commit: Point) -> Message {
    Message { commit: commit.index, commit_term: commit.term, ..Message::default() }
}
