//! What the replicas of one stream tell each other of its consumers. Any letter may be lost.

use serde::{Deserialize, Serialize};

use crate::jetstream::api::{Call, Relayed};
use crate::jetstream::consumer::journal::Ticket;
use crate::jetstream::consumer::{ConsumerInfo, Portable};
use crate::jetstream::context::World;
use crate::jetstream::groups::{GroupId, Seat};
use crate::jetstream::stream::Facts;
use crate::jetstream::{cluster, residents};
use midge_raft::ServerId;

/// Each `group` is a consumer's, and each `after` an index in the stream's log.
#[derive(Serialize, Deserialize)]
pub enum Letter {
    /// For a consumer's leader, once its replica of the stream has got that far.
    Ask { group: GroupId, after: u64, hops: u8, question: Question },
    /// Answers [`Question::Listing`].
    Listed { number: u64, group: GroupId, info: Option<Box<ConsumerInfo>> },
    /// Answers [`Question::Census`].
    Counted { number: u64, group: GroupId, copy: Box<Portable> },
    /// To the stream's leader: it has been idle for too long, under these terms.
    Abandoned { group: GroupId, revision: u64 },
    /// To the stream's leader: its voters are now those of this seat.
    Seated { group: GroupId, seat: Seat },
    /// To the stream's leader: remove what its log has acknowledged so far.
    Acked(Acked),
    /// Answers that.
    Removed(Acked),
    /// From the stream's leader, since a purge's pattern reaches no follower's consumers.
    Purged {
        after: u64,
        #[serde(with = "cluster::base64")]
        pattern: Vec<u8>,
    },
    /// From a consumer's leader: the pulls that its successor is to dismiss.
    Waiting { group: GroupId, inboxes: Vec<String> },
}

#[derive(Serialize, Deserialize)]
pub enum Question {
    Call(Relayed),
    Listing { server: ServerId, number: u64 },
    Census { server: ServerId, number: u64 },
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Acked {
    pub group: GroupId,
    /// The consumer's leader.
    pub server: ServerId,
    /// In the consumer's log.
    pub index: u64,
    pub ticket: Ticket,
}

impl Letter {
    /// The client's call, if it carries one.
    pub fn into_call(self, world: &mut World) -> Option<Call> {
        let Self::Ask { question: Question::Call(relayed), .. } = self else { return None };
        relayed.into_call(world)
    }

    pub fn post(self, to: ServerId, stream: &Facts, world: &mut World) {
        if let Some(post) = &stream.post {
            world.post(to, cluster::Letter::Stream(post.group, residents::Letter::Consumers(self)));
        }
    }

    /// It is lost if the stream has no leader.
    pub fn post_to_leader(self, stream: &Facts, world: &mut World) {
        let me = stream.is_leading.then(|| world.cluster.me().id);
        if let Some(leader) = me.or(stream.post.as_ref().and_then(|post| post.leader)) {
            self.post(leader, stream, world);
        }
    }
}

/// The servers of a seat that are online, but for this one.
pub fn peers(seat: &Seat, world: &World) -> Vec<ServerId> {
    let servers = seat.hosts().map(|name| cluster::server_id(name));
    servers.filter(|&id| id != world.cluster.me().id && world.cluster.is_online(id)).collect()
}
