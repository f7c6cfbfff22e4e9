//! How a replica stands, for those who ask.

use std::time::Duration;

use crate::{Member, Point, ReplicaId, Role};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Status {
    pub id: ReplicaId,
    /// As last noticed.
    pub role: Role,
    pub term: u64,
    /// The oldest index that is still in memory.
    pub first: u64,
    pub applied: Point,
    pub commit: u64,
    pub last: u64,
    /// It leads, or has a leader and has applied what that was last heard to have committed.
    pub is_current: bool,
    pub is_importing: bool,
    /// It has no timer running, and sends nothing.
    pub is_quiet: bool,
    /// As applied. Empty for a blank replica.
    pub members: Vec<Member>,
    /// The other members, if it leads.
    pub peers: Vec<PeerStatus>,
}

/// How far a replica has come, as indexes in its log.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    pub applied: u64,
    pub last: u64,
    pub is_importing: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PeerStatus {
    pub member: Member,
    /// How many committed entries it is not known to have.
    pub lag: u64,
    pub is_reachable: bool,
    /// Zero while it is quiet and its shard is heard.
    pub silence: Duration,
}
