//! The `cluster` of an info reply.

use midge_raft::{Role, ServerId};
use midge_storage::StreamKey;
use serde::{Deserialize, Serialize};

use super::Groups;
use super::seat::ids;
use crate::jetstream::api::{Moment, is_default};
use crate::jetstream::context::World;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ClusterInfo {
    #[serde(skip_serializing_if = "is_default")]
    pub name: String,
    #[serde(skip_serializing_if = "is_default")]
    pub raft_group: String,
    #[serde(skip_serializing_if = "is_default")]
    pub leader: String,
    #[serde(skip_serializing_if = "is_default")]
    pub leader_since: Option<Moment>,
    /// The group's traffic rides the system account.
    #[serde(skip_serializing_if = "is_default")]
    pub system_account: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub traffic_account: String,
    /// All but the leader, by name.
    #[serde(skip_serializing_if = "is_default")]
    pub replicas: Vec<PeerInfo>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PeerInfo {
    pub name: String,
    pub current: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub offline: bool,
    /// For how many nanoseconds it has owed an answer.
    pub active: u64,
    /// In entries.
    #[serde(skip_serializing_if = "is_default")]
    pub lag: u64,
    pub peer: String,
}

impl Groups {
    /// `None` for a stream that has no log. Only a leader knows how the others stand.
    pub fn info(&self, key: StreamKey, world: &World) -> Option<ClusterInfo> {
        let (replica, leader) = (self.table.get(key)?, self.leader(key));
        let peers = self.status(key).map(|status| status.peers).unwrap_or_default();
        let seated = replica.seat.iter().flat_map(|seat| [&seat.servers, &seat.learners]);
        let mut servers = Vec::from_iter(seated.flat_map(|names| ids(names)));
        servers.extend(replica.members.iter().map(|member| member.server));
        servers.sort();
        servers.dedup();

        let peer_info = |server: ServerId| {
            let peer = peers.iter().find(|peer| peer.member.server == server);
            let offline = !world.cluster.is_online(server);
            let is_learner = |seat: &super::Seat| ids(&seat.learners).any(|id| id == server);
            let current = match peer {
                // One that is yet to vote cannot stand in for another, however much it has.
                Some(peer) => {
                    (peer.member.is_voter || replica.seat.as_ref().is_some_and(is_learner))
                        && peer.is_reachable
                        && peer.lag == 0
                        && !offline
                }
                None => server == self.me && replica.told.is_current,
            };
            PeerInfo {
                name: self.name_of(key, server, world),
                current,
                offline,
                active: peer.map_or(0, |peer| peer.silence.as_nanos() as u64),
                lag: peer.map_or(0, |peer| peer.lag),
                peer: server.to_string(),
            }
        };
        let followers = servers.iter().filter(|&&server| Some(server) != leader);
        let mut replicas: Vec<_> = followers.map(|&server| peer_info(server)).collect();
        replicas.sort_by(|one, other| one.name.cmp(&other.name));

        let mut info = ClusterInfo {
            name: world.cluster.me().cluster.clone(),
            leader: leader.map(|leader| self.name_of(key, leader, world)).unwrap_or_default(),
            replicas,
            ..ClusterInfo::default()
        };
        // nats-server has no group for a single replica, and tools take it so.
        if servers.len() > 1 {
            info.raft_group = replica.label.name();
            info.leader_since =
                (replica.told.role == Role::Leading).then(|| replica.leading_since.into());
            info.system_account = true;
            let accounts = &world.policy.accounts;
            let system = accounts.system().and_then(|id| accounts.get(id));
            info.traffic_account = system.map(|account| account.name.clone()).unwrap_or_default();
        }
        Some(info)
    }

    /// A server that has not been heard since the start is known only by the seats that name it.
    pub(super) fn name_of(&self, key: StreamKey, server: ServerId, world: &World) -> String {
        let seat = self.seat(key).into_iter();
        let lists = seat.flat_map(|it| [&it.servers, &it.learners, &it.leaving, &it.given_up]);
        let seated = lists.flat_map(|names| ids(names).zip(names)).find(|(id, _)| *id == server);
        match (world.cluster.server(server), seated) {
            (Some(server), _) => server.name.clone(),
            (None, Some((_, name))) => name.clone(),
            (None, None) => server.to_string(),
        }
    }
}
