//! Where a group is to live, as its assignment records it.

use midge_raft::{GroupId, ReplicaId, ServerId};
use serde::{Deserialize, Serialize};

use crate::jetstream::cluster::server_id;
use crate::jetstream::context::World;

/// Whatever is left of the group is on `servers` or `leaving`, or has been given up. Founding it
/// again relies on that, so only the methods may change them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seat {
    pub group: GroupId,
    /// Those that vote. The first leads first.
    pub servers: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub learners: Vec<String>,
    /// It has been moved from these, which may still have replicas.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub leaving: Vec<String>,
    /// It goes on without these, whose replicas may hold a history that it has left. None may be
    /// seated again while it could still have one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) given_up: Vec<String>,
    /// Rises with each change.
    pub(super) version: u64,
    pub(super) birth: Birth,
}

/// The founders' ids, drawn beforehand so that founding takes no round trip.
///
/// An id must never name two replicas. So a server may take its ticket's only in the boot that the
/// ticket names, and only once.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Birth {
    /// By the assigner's clock. It only decides which spent tickets are forgotten first.
    pub time: i64,
    pub tickets: Vec<Ticket>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Ticket {
    pub server: ServerId,
    /// `None` if nobody may take it. The leader then replaces it with whatever that server has.
    pub boot: Option<u64>,
    pub id: u64,
}

impl Seat {
    /// For a new group. Some of `servers` may be offline.
    pub fn new(servers: Vec<String>, world: &mut World) -> Self {
        let ticket = |name: &String| {
            let server = server_id(name);
            let boot = world.cluster.server(server).map(|server| server.boot);
            Ticket { server, boot, id: world.random.u64(1..) }
        };
        let birth = Birth { time: world.time.0, tickets: servers.iter().map(ticket).collect() };
        Self { birth, ..Self::plain(GroupId(world.random.u64(..)), servers) }
    }

    /// Each of these takes the place of the last.
    pub fn of_metadata(voters: Vec<String>, learners: Vec<String>) -> Self {
        Self { learners, ..Self::plain(GroupId(0), voters) }
    }

    /// The servers that have a replica, or are to have one, but for learners.
    pub fn hosts(&self) -> impl Iterator<Item = &String> {
        self.servers.iter().chain(&self.leaving)
    }

    pub fn move_to(&mut self, servers: Vec<String>) {
        if servers == self.servers {
            return;
        }
        self.leaving.append(&mut self.servers);
        self.leaving.retain(|name| !servers.contains(name));
        self.given_up.retain(|name| !servers.contains(name));
        self.servers = servers;
        self.revise();
    }

    /// The group is to go on without what this server has, even if that was its only copy. The seat
    /// must not be left without servers.
    pub fn give_up(&mut self, name: &str) {
        if self.hosts().any(|other| other == name) {
            self.servers.retain(|other| other != name);
            self.leaving.retain(|other| other != name);
            self.given_up.push(name.into());
            self.revise();
        }
    }

    pub fn has_given_up(&self, name: &str) -> bool {
        self.given_up.iter().any(|other| other == name)
    }

    /// For a server that was given up, and has been found to have no replica.
    pub fn pardon(&mut self, name: &str) {
        self.given_up.retain(|other| other != name);
        self.revise();
    }

    /// For when the group's leader has been found [settled](super::Groups::is_settled) on this seat.
    pub fn settle(&mut self) {
        if !self.leaving.is_empty() {
            self.leaving.clear();
            self.revise();
        }
    }

    /// As a voter or a learner.
    pub(super) fn has(&self, server: ServerId) -> bool {
        ids(&self.servers).chain(ids(&self.learners)).any(|id| id == server)
    }

    /// As [`Seat::has_given_up`], by its id.
    pub(super) fn bans(&self, server: ServerId) -> bool {
        ids(&self.given_up).any(|id| id == server)
    }

    pub(super) fn founders(&self) -> Vec<(ServerId, ReplicaId)> {
        self.birth.tickets.iter().map(|ticket| (ticket.server, ReplicaId(ticket.id))).collect()
    }

    fn plain(group: GroupId, servers: Vec<String>) -> Self {
        let (learners, leaving, given_up, version, birth) = Default::default();
        Self { group, servers, learners, leaving, given_up, version, birth }
    }

    fn revise(&mut self) {
        self.version += 1;
        for ticket in &mut self.birth.tickets {
            ticket.boot.take_if(|_| !ids(&self.servers).any(|id| id == ticket.server));
        }
    }
}

pub(super) fn ids(names: &[String]) -> impl Iterator<Item = ServerId> + Clone {
    names.iter().map(|name| server_id(name))
}
