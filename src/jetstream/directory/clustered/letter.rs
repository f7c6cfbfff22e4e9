//! What the servers' directories say to each other. Whatever matters is said again until it is heard.

use serde::{Deserialize, Serialize};

use super::canvass::{Question, Statement};
use super::gauges::Reading;
use crate::jetstream::api::{ApiError, Relayed};
use crate::jetstream::cluster;
use crate::jetstream::context::World;
use crate::jetstream::groups::{GroupId, Seat};
use crate::jetstream::stream::{Charter, StreamInfo};

#[derive(Serialize, Deserialize)]
pub enum Letter {
    /// For the metadata's leader, as are the next three.
    Call(Relayed),
    /// From a stream's leader: it is on this seat's servers, and no others.
    Seated(Seat),
    /// This seat has given up the sender, which has no replica any more.
    Vacated(Seat),
    /// The sender has this stream from before it joined, and the metadata up to `applied`.
    Adopt {
        charter: Box<Charter>,
        applied: u64,
    },
    /// For the metadata's leader: whether the stream that is being restored is whole.
    Restored(GroupId, bool),
    /// From a stream's leader, for the inquiry with this number.
    Answered(u64, Result<Box<StreamInfo>, ApiError>),
    Question(u64, Question),
    Statement(u64, Statement),
    Reading(Reading),
}

impl Letter {
    pub(super) fn post(self, to: midge_raft::ServerId, world: &mut World) {
        world.post(to, cluster::Letter::Directory(self));
    }
}
