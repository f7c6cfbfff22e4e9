//! Takes from `raft` what a step has brought about, and turns its messages into frames.

use raft::eraftpb::{Message, MessageType};
use raft::{CAMPAIGN_TRANSFER, StateRole};

use super::{Context, Group, Standing};
use crate::log::from_raft;
use crate::wire::{Ballot, Body, Frame};
use crate::{Address, Point, ReplicaId};

/// A replica and where it is. It need not be a member that is known here.
pub(super) type Peer = (ReplicaId, Address);

impl Group {
    /// Follows every call that may change `raft`. `sender` is whoever caused it.
    pub(super) fn absorb(&mut self, sender: Option<Peer>, cx: &mut Context) {
        let unstable = &mut self.raft.raft_log.unstable;
        let entries = std::mem::take(&mut unstable.entries);
        if let (Some(first), Some(last)) = (entries.first(), entries.last()) {
            (unstable.offset, unstable.entries_size) = (last.index + 1, 0);
            self.writes.owe_entries(first.index);
            entries.into_iter().for_each(|entry| self.raft.mut_store().put(from_raft(entry)));
        }
        let is_new_ballot = self.writes.owe_ballot(self.hard_state());
        let (term, leader_id) = (self.raft.term, self.raft.leader_id);
        match &self.standing {
            Standing::Leading(lead) if leader_id == self.raft.id && lead.term == term => {}
            _ if self.raft.state == StateRole::Leader => self.take_office(cx),
            Standing::Following(leader) if (leader.id.0, leader.term) == (leader_id, term) => {}
            Standing::Electing(_) if is_new_ballot => self.postpone_campaign(cx),
            Standing::Electing(_) | Standing::Lost => {}
            Standing::Following(_) | Standing::Leading(_) => self.await_election(cx),
        }
        for message in std::mem::take(&mut self.raft.msgs) {
            self.forward(message, sender, cx);
        }
    }

    pub(super) fn send(&mut self, (to, address): Peer, body: Body, cx: &mut Context) {
        let frame = Frame { group: self.id, from: self.me(), to, term: self.raft.term, body };
        self.writes.send(address, frame, cx);
    }

    pub(super) fn tell_all(&mut self, body: Body, cx: &mut Context) {
        for place in 0..self.contacts.len() {
            self.send(self.contacts[place].peer(), body.clone(), cx);
        }
    }

    fn forward(&mut self, message: Message, sender: Option<Peer>, cx: &mut Context) {
        let (to, term) = (ReplicaId(message.to), message.term);
        let Some(body) = translate(message, self.floor) else { return };
        let mut address = sender.filter(|(id, _)| *id == to).map(|(_, address)| address);
        if let Some(contact) = self.contact(to) {
            address.get_or_insert(contact.address);
            if let Body::Append { previous, commit, entries, .. } = &body {
                let reach = previous.index + entries.len() as u64;
                contact.told = contact.told.max(reach.min(*commit));
            }
        }
        if let Some(address) = address {
            self.writes.send(
                address,
                Frame { group: self.id, from: self.me(), to, term, body },
                cx,
            );
        }
    }
}

/// `None` for the answer to a heartbeat, as we make our own, and for what no peer would take.
fn translate(message: Message, floor: u64) -> Option<Body> {
    let Message { msg_type, index, log_term, commit, reject, .. } = message;
    let (point, commit_point) =
        (Point { index, term: log_term }, Point { index: commit, term: message.commit_term });
    let canvass = |ballot| Body::Canvass { ballot, last: point, commit: commit_point };
    let vote = |is_trial| Body::Vote { is_trial, is_granted: !reject, commit: commit_point };
    Some(match msg_type {
        MessageType::MsgAppend if (index == 0) == (log_term == 0) => {
            let entries = message.entries.into_iter().map(from_raft).collect();
            Body::Append { previous: point, commit, floor, entries }
        }
        MessageType::MsgAppendResponse if reject => {
            Body::Rejected { index, hint_index: message.reject_hint, hint_term: log_term }
        }
        MessageType::MsgAppendResponse => Body::Appended { index },
        MessageType::MsgRequestPreVote => canvass(Ballot::Trial),
        MessageType::MsgRequestVote if message.context == CAMPAIGN_TRANSFER => {
            canvass(Ballot::Handover)
        }
        MessageType::MsgRequestVote => canvass(Ballot::Real),
        MessageType::MsgRequestPreVoteResponse => vote(true),
        MessageType::MsgRequestVoteResponse => vote(false),
        _ => return None,
    })
}
