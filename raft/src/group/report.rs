//! A replica's [`Status`].

use super::contact::Contact;
use super::{Context, Group, Standing};
use crate::limits::TICK;
use crate::members::Members;
use crate::{Member, PeerStatus, Progress, Role, Saved, Status};

impl Group {
    pub fn progress(&self) -> Progress {
        let (applied, last) = (self.applied(), self.log().last().index);
        Progress { applied, last, is_importing: self.import.is_some() }
    }

    pub fn saved(&self) -> Saved {
        let members = Some(&self.members).filter(|members| !members.list.is_empty());
        Saved {
            id: self.me(),
            hard: self.hard_state(),
            applied: self.applied_point(),
            members: members.map(Members::encode).unwrap_or_default(),
            entries: self.log().after(self.applied()).cloned().collect(),
            importing: self.import.as_ref().map(|import| import.floor),
        }
    }

    pub fn status(&self, is_quiet: bool, cx: &Context) -> Status {
        let (is_current, contacts) = match &self.standing {
            Standing::Leading(_) => (self.role == Role::Leading, &self.contacts[..]),
            Standing::Following(leader) => {
                (leader.commit.is_some_and(|commit| commit <= self.applied()), &[][..])
            }
            Standing::Electing(_) | Standing::Lost => (false, &[][..]),
        };
        let peer = |contact: &Contact| PeerStatus {
            member: Member {
                server: contact.address.server,
                id: contact.id,
                is_voter: contact.is_voter,
            },
            lag: self.committed().saturating_sub(self.matched(contact)),
            is_reachable: contact.is_reachable(cx.tick),
            silence: TICK * contact.silence(cx.tick).try_into().unwrap_or(u32::MAX),
        };
        Status {
            id: self.me(),
            role: self.role,
            term: self.raft.term,
            first: self.log().base().index + 1,
            applied: self.applied_point(),
            commit: self.committed(),
            last: self.log().last().index,
            is_current: is_current && self.import.is_none(),
            is_importing: self.import.is_some(),
            is_quiet,
            members: self.members.list.clone(),
            peers: contacts.iter().map(peer).collect(),
        }
    }
}
