//! A group's first members. The entry that names them counts as committed, though nobody was asked.

use raft::INVALID_ID;

use super::{Context, Group, Standing};
use crate::log::to_raft;
use crate::members::Members;
use crate::wire::Body;
use crate::{Address, Entry, EntryKind, Member, Point, Refusal, ReplicaId, ServerId};

type Founders<'a> = &'a [(ServerId, ReplicaId)];

impl Group {
    pub fn found(&mut self, founders: Founders, cx: &mut Context) -> Result<(), Refusal> {
        let ((members, place), base) = (self.among(founders, cx)?, self.log().base());
        let has_begun = !self.members.list.is_empty() || self.log().last() != base;
        if has_begun || self.import.is_some() || !matches!(self.standing, Standing::Electing(_)) {
            return Ok(());
        }
        if base.index > 0 && founders.len() > 1 {
            return Err(Refusal::NotAFounder);
        }
        // Each founder makes the same entry, as if a leader of that term had committed it.
        let term = base.term.max(1);
        if self.raft.term < term {
            self.raft.become_follower(term, INVALID_ID);
        }
        self.decree(&members, term, cx);
        self.await_founders(place, cx);
        if place > 0 {
            let (server, id) = founders[0];
            self.send((id, Address::all(server)), Body::Nudge, cx);
        }
        Ok(())
    }

    pub fn refound(&mut self, founders: Founders, cx: &mut Context) -> Result<(), Refusal> {
        let (members, _) = self.among(founders, cx)?;
        let is_fit = self.log().last().term < self.raft.term
            && self.members.find(self.me()).is_none()
            && self.import.is_none()
            && matches!(self.standing, Standing::Electing(_));
        if !is_fit {
            return Err(Refusal::NotAFounder);
        }
        self.decree(&members, self.raft.term, cx);
        // No other founder knows that it is one.
        self.await_founders(0, cx);
        Ok(())
    }

    /// With this replica's place.
    fn among(&self, founders: Founders, cx: &Context) -> Result<(Members, usize), Refusal> {
        let list = founders.iter().map(|&(server, id)| Member { server, id, is_voter: true });
        let members = Members { list: list.collect(), is_sealed: true };
        if !members.is_sound() {
            return Err(Refusal::BadList);
        }
        let place = founders.iter().position(|founder| *founder == (cx.server, self.me()));
        Ok((members, place.ok_or(Refusal::NotAFounder)?))
    }

    fn decree(&mut self, members: &Members, term: u64, cx: &mut Context) {
        let point = Point { index: self.log().last().index + 1, term };
        let entry = Entry { point, kind: EntryKind::Members, data: members.encode() };
        self.raft.raft_log.append(&[to_raft(entry)]);
        self.raft.raft_log.commit_to(point.index);
        self.absorb(None, cx);
    }
}
