//! Who is in a group. An entry holds the whole list, so a blank replica needs no earlier one.
//!
//! It is stored, so what is written here must be readable for ever: whether it is sealed (1 byte), and
//! for each member its server (8, little-endian), its id (8) and whether it votes (1).

use bytes::{BufMut, Bytes};

use crate::{ReplicaId, ServerId};

pub(crate) const MEMBERS_MAX: usize = 256;
const MEMBER_LENGTH: usize = 17;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Member {
    pub server: ServerId,
    pub id: ReplicaId,
    /// Otherwise it is a learner.
    pub is_voter: bool,
}

impl Member {
    /// Reads the data of an entry that holds members.
    pub fn decode_all(bytes: &[u8]) -> Option<Vec<Self>> {
        Members::decode(bytes).map(|members| members.list)
    }
}

/// Empty only for a replica that has not heard of any.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Members {
    /// In the order in which they campaign.
    pub list: Vec<Member>,
    /// These same voters have committed this, so no earlier ones can commit anything after it.
    pub is_sealed: bool,
}

impl Members {
    pub fn find(&self, id: ReplicaId) -> Option<&Member> {
        self.list.iter().find(|member| member.id == id)
    }

    pub fn voters(&self) -> impl Iterator<Item = ReplicaId> + Clone {
        self.list.iter().filter(|member| member.is_voter).map(|member| member.id)
    }

    pub fn has_voter(&self, id: ReplicaId) -> bool {
        self.voters().any(|voter| voter == id)
    }

    pub fn has_server(&self, server: ServerId) -> bool {
        self.list.iter().any(|member| member.server == server)
    }

    /// Without the member on `server`, and with `member` in its place or else at the end.
    pub fn with(&self, server: ServerId, member: Option<Member>) -> Self {
        let mut list = self.list.clone();
        let place = list.iter().position(|member| member.server == server);
        list.splice(place.map_or(list.len()..list.len(), |place| place..place + 1), member);
        let mut changed = Self { list, is_sealed: false };
        changed.is_sealed = self.is_sealed && changed.voters().eq(self.voters());
        changed
    }

    pub fn is_sound(&self) -> bool {
        let is_unique = |(place, member): (usize, &Member)| {
            self.list[..place].iter().all(|it| it.id != member.id && it.server != member.server)
        };
        self.list.len() <= MEMBERS_MAX
            && self.voters().next().is_some()
            && self.find(ReplicaId(0)).is_none()
            && self.list.iter().enumerate().all(is_unique)
    }

    pub fn encode(&self) -> Bytes {
        let mut bytes = vec![self.is_sealed.into()];
        for member in &self.list {
            bytes.put_u64_le(member.server.0);
            bytes.put_u64_le(member.id.0);
            bytes.put_u8(member.is_voter.into());
        }
        bytes.into()
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let flag = |byte: u8| (byte < 2).then_some(byte == 1);
        let (&is_sealed, rest) = bytes.split_first()?;
        let (members, []) = rest.as_chunks::<MEMBER_LENGTH>() else { return None };
        let member = |bytes: &[u8; MEMBER_LENGTH]| {
            let ([server, id], &[is_voter]) = bytes.as_chunks() else { return None };
            let (server, id) = (u64::from_le_bytes(*server), u64::from_le_bytes(*id));
            Some(Member { server: ServerId(server), id: ReplicaId(id), is_voter: flag(is_voter)? })
        };
        let list = members.iter().map(member).collect::<Option<_>>()?;
        Some(Self { list, is_sealed: flag(is_sealed)? }).filter(Self::is_sound)
    }
}
