//! Who is in the group: how a leader brings it to the servers that it is assigned.
//!
//! A change takes effect once it is applied, and alters one voter at most.

use midge_storage::rare;
use raft::eraftpb::{ConfChangeSingle, ConfChangeType, ConfChangeV2};
use raft::{INVALID_ID, StateRole};

use super::contact::Contact;
use super::output::Peer;
use super::{Context, Group, Standing};
use crate::limits::SILENCE;
use crate::members::Members;
use crate::wire::{Body, NOBODY};
use crate::{Address, Entry, EntryKind, Member, ReplicaId, ServerId};

impl Group {
    pub fn assign(&mut self, servers: &[ServerId], cx: &mut Context) {
        self.assigned = servers.to_vec();
        self.lead_mut().into_iter().for_each(|lead| lead.roll_call = None);
        cx.is_roster_stale = true;
    }

    pub fn assign_learners(&mut self, servers: &[ServerId], cx: &mut Context) {
        self.learners = servers.to_vec();
        cx.is_roster_stale = true;
    }

    pub fn ban(&mut self, servers: &[ServerId]) {
        self.banned = servers.to_vec();
    }

    /// Puts these in force.
    pub(super) fn adopt(&mut self, members: Members, cx: &mut Context) {
        let me = self.me();
        match self.raft.state {
            StateRole::Leader if !members.has_voter(me) => self.step_down(cx),
            // Votes are counted among the voters that were asked.
            StateRole::Candidate | StateRole::PreCandidate => {
                self.raft.become_follower(self.raft.term, INVALID_ID);
            }
            _ => {}
        }
        let mut before = std::mem::take(&mut self.contacts);
        for member in members.list.iter().filter(|member| member.id != me) {
            let is_same = |it: &Contact| (it.id, it.address.server) == (member.id, member.server);
            let known = before.iter().position(is_same).map(|place| before.swap_remove(place));
            let contact = known.unwrap_or_else(|| Contact::new(member, cx.tick));
            self.contacts.push(Contact { is_voter: member.is_voter, ..contact });
        }
        // In this order there is always a voter.
        for id in members.voters() {
            self.configure(id, ConfChangeType::AddNode);
        }
        for learner in members.list.iter().filter(|member| !member.is_voter) {
            self.configure(learner.id, ConfChangeType::AddLearnerNode);
        }
        let old = std::mem::replace(&mut self.members, members);
        for id in old.list.iter().map(|member| member.id) {
            if self.members.find(id).is_none() {
                self.configure(id, ConfChangeType::RemoveNode);
            }
        }
        if let Some(lead) = self.lead_mut() {
            (lead.next_beat, lead.roll_call) = (cx.tick, None);
        }
        cx.is_roster_stale = true;
        self.absorb(None, cx);
    }

    /// As a voter. One that is to be a learner is removed like any other, and then recruited.
    pub(super) fn is_wanted(&self, server: ServerId) -> bool {
        self.assigned.is_empty() || self.assigned.contains(&server)
    }

    /// The servers that should have a member, and have none.
    pub(super) fn missing(&self) -> impl Iterator<Item = ServerId> {
        let servers = self.assigned.iter().chain(&self.learners).copied();
        servers.filter(|server| !self.members.has_server(*server))
    }

    pub fn hail(&mut self, servers: Vec<ServerId>, cx: &mut Context) {
        for server in servers {
            self.send((NOBODY, Address::all(server)), Body::Hail, cx);
        }
    }

    pub(super) fn hear_successor(&mut self, (id, at): Peer, of: ReplicaId, cx: &mut Context) {
        let server = at.server;
        if self.members.find(id).is_some() {
            return;
        }
        if let Some(contact) = self.contact(of).filter(|it| it.address.server == server) {
            contact.successor = Some(id);
            contact.lose(cx.tick);
        }
        let is_missing = self.missing().any(|missing| missing == server);
        match &mut self.standing {
            Standing::Leading(lead) if of == NOBODY && is_missing => {
                lead.recruit = Some(Member { server, id, is_voter: false });
            }
            Standing::Following(leader) if leader.id == of => self.forget_leader(cx),
            _ => {}
        }
    }

    /// Proposes the next change, if one is needed and the last is applied.
    pub(super) fn review_members(&mut self, cx: &mut Context) {
        if !self.office().is_ok_and(|lead| lead.handover.is_none()) || self.raft.has_pending_conf()
        {
            return;
        }
        let recruit = self.lead_mut().and_then(|lead| lead.recruit.take());
        let next = self.next_members(recruit, cx).or_else(|| self.without_a_voter(cx));
        if let Some(members) = next.filter(Members::is_sound) {
            self.raft.pending_conf_index = self.add_entry(EntryKind::Members, members.encode(), cx);
        } else if !self.is_wanted(cx.server) && self.has_all_wanted() {
            // Its successor removes it. Without one it stays, and asks again.
            _ = self.hand_over(None, cx);
        }
    }

    /// One of two voters is no quorum, so it could never replace the other. But it has all that the
    /// two have committed. So once the other is known to be gone for good, it goes on alone.
    pub(super) fn outlive_partner(&mut self, cx: &mut Context) {
        let mut others = self.other_voters();
        let (Some(partner), None) = (others.next(), others.next()) else { return };
        drop(others);
        let (me, id) = (self.me(), partner.id);
        // The partner may have applied a change that brought in another voter, and committed with that.
        let is_pair = |members: &Members| {
            members.has_voter(me) && members.voters().all(|voter| voter == me || voter == id)
        };
        let is_harmless = |entry: &Entry| {
            entry.kind == EntryKind::Data
                || Members::decode(&entry.data).is_some_and(|it| is_pair(&it))
        };
        if partner.successor.is_some()
            && self.members.is_sealed
            && is_pair(&self.members)
            && self.log().after(self.applied()).all(is_harmless)
        {
            rare!("one voter of two goes on alone");
            self.contact(id).expect("it was found").is_voter = false;
            self.configure(id, ConfChangeType::AddLearnerNode);
            self.absorb(None, cx);
        }
    }

    fn next_members(&self, recruit: Option<Member>, cx: &Context) -> Option<Members> {
        let members = &self.members;
        let is_kept = |server| self.is_wanted(server) || self.learners.contains(&server);
        let find = |is_due: &dyn Fn(&Contact, bool) -> bool| {
            let contact = self.contacts.iter().find(|it| is_due(it, is_kept(it.address.server)));
            contact.map(|contact| (contact.address.server, contact))
        };
        if let Some((server, gone)) = find(&|contact, _| contact.successor.is_some()) {
            rare!("a replica rejoins as a learner");
            let learner = gone.successor.map(|id| Member { server, id, is_voter: false });
            return Some(members.with(server, learner.filter(|_| is_kept(server))));
        }
        if let Some((server, _)) = find(&|contact, is_kept| !contact.is_voter && !is_kept) {
            rare!("a learner is dropped before it votes");
            return Some(members.with(server, None));
        }
        if let Some(recruit) = recruit.filter(|it| self.missing().any(|server| server == it.server))
        {
            return Some(members.with(recruit.server, Some(recruit)));
        }
        if let Some((server, learner)) =
            find(&|it, _| self.is_recruit(it) && self.has_caught_up(it, cx))
        {
            return Some(
                members.with(server, Some(Member { server, id: learner.id, is_voter: true })),
            );
        }
        let needs_seal = !members.is_sealed && members.voters().count() == 2;
        needs_seal.then(|| Members { is_sealed: true, ..members.clone() })
    }

    /// Those who stay must be a quorum, and first answer a roll call: one that rests may be long gone.
    fn without_a_voter(&mut self, cx: &Context) -> Option<Members> {
        let unwanted = self.other_voters().filter(|it| !self.is_wanted(it.address.server));
        let leaver = unwanted.min_by_key(|contact| contact.echoed)?.address.server;
        if !self.has_all_wanted() {
            return None;
        }
        let Some((round, _)) = self.office().ok()?.roll_call.filter(|(_, end)| cx.tick < *end)
        else {
            let round = self.barrier(cx).ok()?.round;
            self.lead_mut()?.roll_call = Some((round, cx.tick + SILENCE));
            return None;
        };
        let staying = self.other_voters().filter(|contact| contact.address.server != leaver);
        let present = 1 + staying.filter(|contact| contact.echoed >= round).count();
        let is_quorum = present >= raft::majority(self.other_voters().count());
        rare!("a voter is removed" if is_quorum);
        is_quorum.then(|| self.members.with(leaver, None))
    }

    /// Under load it never has quite all, so it is enough that it is being sent what is current.
    fn has_caught_up(&self, learner: &Contact, cx: &Context) -> bool {
        let matched = self.matched(learner);
        learner.is_reachable(cx.tick)
            && matched >= self.log().base().index.max(1)
            && self.log().weight(matched..self.committed()) <= cx.limits.unapplied
    }

    fn has_all_wanted(&self) -> bool {
        self.assigned.iter().all(|server| self.members.has_server(*server))
            && !self.contacts.iter().any(|contact| self.is_recruit(contact))
    }

    /// A learner that is not meant to stay one.
    fn is_recruit(&self, contact: &Contact) -> bool {
        !contact.is_voter && !self.learners.contains(&contact.address.server)
    }

    fn configure(&mut self, id: ReplicaId, change_type: ConfChangeType) {
        let change = ConfChangeSingle { change_type, node_id: id.0, ..Default::default() };
        let change = ConfChangeV2 { changes: vec![change].into(), ..Default::default() };
        self.raft.apply_conf_change(&change).expect("it alters one member, and leaves a voter");
    }
}
