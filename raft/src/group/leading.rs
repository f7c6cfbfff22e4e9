//! A leader: proposals, heartbeats, and whether it still has a quorum.

use bytes::Bytes;
use midge_storage::rare;
use raft::eraftpb::{Message, MessageType};

use super::barriers::Barriers;
use super::contact::Contact;
use super::handover::Handover;
use super::output::Peer;
use super::{Context, Group, Standing};
use crate::limits::{BEAT, PATIENCE};
use crate::log::to_raft;
use crate::wire::{Ask, Beat, Body};
use crate::{Entry, EntryKind, Member, Point, Refusal, ReplicaId, Role};

#[derive(Default)]
pub(super) struct Lead {
    pub term: u64,
    pub barriers: Barriers,
    pub handover: Option<Handover>,
    /// A replica that has answered a hail, and is not a member yet.
    pub recruit: Option<Member>,
    /// Before a voter is removed: a round of barriers, and until when its answers count.
    pub roll_call: Option<(u64, u64)>,
    pub next_beat: u64,
    /// The last index at the last heartbeat. If it stays so, the group is idle.
    beat_at: u64,
    has_unsent_entries: bool,
}

impl Group {
    pub fn admits(&self, cx: &Context) -> Result<(), Refusal> {
        if self.office()?.handover.is_some() {
            return Err(Refusal::HandingOver);
        }
        let unapplied = self.log().weight(self.applied()..u64::MAX);
        // Groups without a quorum must not stop those that have one.
        let is_shard_full = unapplied > 0 && cx.unapplied >= cx.limits.unapplied_total;
        rare!("a group is too full for a proposal" if unapplied >= cx.limits.unapplied);
        if unapplied >= cx.limits.unapplied || is_shard_full { Err(Refusal::Full) } else { Ok(()) }
    }

    pub fn propose(&mut self, data: Bytes, cx: &mut Context) -> Result<u64, Refusal> {
        self.admits(cx)?;
        if !(1..=cx.limits.entry).contains(&data.len()) {
            return Err(Refusal::Size);
        }
        Ok(self.add_entry(EntryKind::Data, data, cx))
    }

    /// Only once the machine knows that it leads.
    pub(super) fn office(&self) -> Result<&Lead, Refusal> {
        match &self.standing {
            Standing::Leading(lead) if self.role == Role::Leading => Ok(lead),
            _ => Err(Refusal::NotLeading),
        }
    }

    /// From its election on, which is before [`Group::office`] gives it.
    pub(super) fn lead_mut(&mut self) -> Option<&mut Lead> {
        if let Standing::Leading(lead) = &mut self.standing { Some(lead) } else { None }
    }

    /// Its own first entry is applied, and so all that any leader before it committed.
    pub(super) fn is_established(&self) -> bool {
        self.raft.apply_to_current_term()
    }

    pub(super) fn take_office(&mut self, cx: &Context) {
        let (term, next_beat) = (self.raft.term, cx.tick + BEAT);
        self.standing = Standing::Leading(Box::new(Lead { term, next_beat, ..Lead::default() }));
        self.contacts.iter_mut().for_each(|contact| contact.reset(cx.tick));
    }

    pub(super) fn step_down(&mut self, cx: &mut Context) {
        self.raft.become_follower(self.raft.term, raft::INVALID_ID);
        self.absorb(None, cx);
        self.tell_all(Body::Farewell, cx);
    }

    /// Past `raft`'s own way to propose, which would decode a change of members with protobuf.
    pub(super) fn add_entry(&mut self, kind: EntryKind, data: Bytes, cx: &mut Context) -> u64 {
        let entry = to_raft(Entry { point: Point::default(), kind, data });
        assert!(self.raft.append_entry(&mut [entry]), "it was given no limit");
        self.absorb(None, cx);
        self.contacts.iter_mut().for_each(|contact| contact.wake(cx.tick));
        self.lead_mut().expect("only a leader adds entries").has_unsent_entries = true;
        self.log().last().index
    }

    /// A leader's part of an advance, after it has applied.
    pub(super) fn lead(&mut self, cx: &mut Context) {
        let Some(lead) = self.lead_mut() else { return };
        let has_unsent_entries = std::mem::take(&mut lead.has_unsent_entries);
        let matched = self.contacts.iter().map(|contact| self.matched(contact));
        self.floor = matched.fold(self.committed(), u64::min);
        if has_unsent_entries {
            self.raft.bcast_append();
            self.absorb(None, cx);
        }
        self.pass_barriers(cx);
        // Followers serve reads too, so they hear of a commit at once.
        for place in 0..self.contacts.len() {
            let contact = &self.contacts[place];
            if contact.told < self.matched(contact).min(self.committed()) {
                self.beat(place, Ask::Nothing, cx);
            }
        }
        self.call_successor(cx);
    }

    pub(super) fn tick_lead(&mut self, cx: &mut Context) {
        self.outlive_partner(cx);
        let is_hindrance = self.writes.is_stalled(cx.tick) && self.other_voters().next().is_some();
        if is_hindrance {
            rare!("a leader steps down for its disk");
            tracing::warn!("Raft group {} gives up the lead, as its disk is stalled", self.id);
            return self.step_down(cx);
        }
        if !self.is_quorum(|contact| contact.is_present(cx.tick)) {
            rare!("a leader steps down for want of a quorum");
            tracing::info!("Raft group {} gives up the lead, as it hears no quorum", self.id);
            return self.step_down(cx);
        }
        self.review_members(cx);
        let (last, is_settled) = (self.log().last().index, self.is_settled());
        let Some(lead) = self.lead_mut().filter(|lead| lead.next_beat <= cx.tick) else { return };
        lead.next_beat = cx.tick + BEAT;
        let is_idle = std::mem::replace(&mut lead.beat_at, last) == last && is_settled;
        for place in 0..self.contacts.len() {
            let has_all = self.matched(&self.contacts[place]) == last;
            let contact = &mut self.contacts[place];
            if contact.silence(cx.tick) >= PATIENCE {
                contact.address.shard = None;
            }
            if !contact.is_resting {
                contact.is_probe_due = true;
                self.beat(place, if is_idle && has_all { Ask::Rest } else { Ask::Echo }, cx);
            }
        }
        self.hail(self.missing().collect(), cx);
    }

    /// Members on servers that are down do not keep it awake: it is stirred when they return.
    pub(super) fn may_rest(&self, cx: &Context) -> bool {
        let is_down = |server| !cx.neighbours.has_server(server);
        let is_still = |contact: &Contact| contact.is_resting || is_down(contact.address.server);
        self.is_settled()
            && self.contacts.iter().all(is_still)
            && self.is_quorum(|contact| contact.is_resting)
            && self.missing().all(is_down)
    }

    pub(super) fn beat(&mut self, place: usize, ask: Ask, cx: &mut Context) {
        let Some(round) = self.lead_mut().map(|lead| lead.barriers.round()) else { return };
        let (commit, floor) = (self.committed(), self.floor);
        let index = self.matched(&self.contacts[place]).min(commit);
        let acknowledged = self.log().point(index).unwrap_or_default();
        let contact = &mut self.contacts[place];
        contact.told = contact.told.max(index);
        let peer = contact.peer();
        self.send(peer, Body::Beat(Beat { ask, round, acknowledged, commit, floor }), cx);
    }

    /// A member misses its leader, and gets the next heartbeat.
    pub(super) fn attend(&mut self, id: ReplicaId, cx: &Context) {
        self.contact(id).into_iter().for_each(|contact| contact.wake(cx.tick));
    }

    /// The same, and at once.
    pub(super) fn probe(&mut self, id: ReplicaId, cx: &mut Context) {
        let Some(place) = self.contacts.iter().position(|contact| contact.id == id) else { return };
        self.contacts[place].wake(cx.tick);
        self.contacts[place].is_probe_due = true;
        self.beat(place, Ask::Echo, cx);
    }

    /// For a frame that only a follower sends. Returns whether it follows this replica now.
    pub(super) fn hear_follower(&mut self, (id, _): Peer, term: u64, cx: &Context) -> bool {
        let is_leading = matches!(&self.standing, Standing::Leading(lead) if lead.term == term);
        let contact = self.contact(id).filter(|_| is_leading);
        contact.map(|contact| contact.heard = cx.tick).is_some()
    }

    /// An acknowledgement or a rejection. One of a later term is how a leader learns that it is not.
    pub(super) fn hear_answer(&mut self, peer: Peer, term: u64, answer: Message, cx: &mut Context) {
        let is_later = term > self.raft.term && self.contact(peer.0).is_some();
        if is_later || self.hear_follower(peer, term, cx) && answer.index <= self.log().last().index
        {
            rare!("a leader learns of a later term from a follower" if is_later);
            let is_rejection = answer.reject;
            self.step(peer, (MessageType::MsgAppendResponse, term), answer, cx);
            if is_rejection {
                self.offer_if_needed(peer, cx);
            }
        }
    }

    pub(super) fn hear_echo(&mut self, peer: Peer, round: u64, rests_at: u64, cx: &mut Context) {
        let (last, is_settled) = (self.log().last().index, self.is_settled());
        let has_all = self.raft.prs().get(peer.0.0).is_some_and(|it| it.matched == last);
        let Some(contact) = self.contact(peer.0) else { return };
        contact.echoed = contact.echoed.max(round);
        contact.is_resting |= rests_at == last && has_all && is_settled;
        if std::mem::take(&mut contact.is_probe_due) {
            let heading = (MessageType::MsgHeartbeatResponse, self.raft.term);
            self.step(peer, heading, Message::default(), cx);
            self.offer_if_needed(peer, cx);
        }
    }

    /// What is on its way there is lost, so nothing more is sent until it answers.
    pub(super) fn stop_streaming(&mut self, id: ReplicaId, cx: &mut Context) {
        let msg_type = MessageType::MsgUnreachable;
        let message = Message { msg_type, from: id.0, ..Message::default() };
        self.feed(message, None, cx);
    }

    /// Nothing is under way.
    fn is_settled(&self) -> bool {
        let is_idle = |lead: &Lead| lead.barriers.is_idle() && lead.handover.is_none();
        self.office().is_ok_and(is_idle) && self.applied() == self.log().last().index
    }
}
