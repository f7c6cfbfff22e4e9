//! What a replica keeps, and the steps by which that changes.

use bytes::Bytes;

/// Random, not zero, and kept only with the replica's log. So whatever loses the log loses this, and
/// nobody takes the next replica on that server for the one that voted and acknowledged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ReplicaId(pub u64);

/// Names an entry. Both are zero before the first, and neither is after that.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Point {
    pub index: u64,
    pub term: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct HardState {
    pub term: u64,
    pub vote: Option<ReplicaId>,
    /// Entries up to this index are committed. It may lag behind what is applied.
    pub commit: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EntryKind {
    /// What was proposed. A leader's first entry is an empty one of these.
    Data,
    /// The group's members from here on.
    Members,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    pub point: Point,
    pub kind: EntryKind,
    pub data: Bytes,
}

/// A replica, as of some write that was flushed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Saved {
    pub id: ReplicaId,
    pub hard: HardState,
    /// The last entry that the state machine has.
    pub applied: Point,
    /// The data of the last [`EntryKind::Members`] up to there, if there was one.
    pub members: Bytes,
    /// All after `applied`.
    pub entries: Vec<Entry>,
    /// That of the latest [`Part`], while a snapshot is incomplete. The state is then of no use.
    pub importing: Option<Point>,
}

impl Saved {
    pub fn blank(id: ReplicaId) -> Self {
        let (hard, applied, members, entries, importing) = Default::default();
        Self { id, hard, applied, members, entries, importing }
    }
}

/// What damage has left of a replica. It outlives a restart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Health {
    /// It has all that it ever said it had written.
    Sound,
    /// It may have lost entries or a vote, so it needs a new id. Its state is what its peers' was at
    /// the point that it has applied.
    Forgetful,
    /// Its state may differ from any that its peers have had, so a blank one must take its place.
    Broken,
}

/// To be saved whole or not at all.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Write {
    pub hard: HardState,
    /// They take the place of all from the first one's index on, none of which is applied.
    pub entries: Vec<Entry>,
}

/// A piece of a snapshot, to be saved whole or not at all.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Part {
    /// What its source had applied. It is never earlier than that of the part before.
    pub point: Point,
    /// Only the last has them. That one makes the state what it was at `point`, and empties the log.
    pub members: Option<Bytes>,
    pub data: Bytes,
}

/// The answer to a replica that wants the next part of a snapshot.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Export {
    /// Ask again later.
    Pending,
    Part(Vec<u8>),
    /// With this the replica has the state as of the last entry that was to be applied.
    Last(Vec<u8>),
    /// The cursor makes no sense, or this state is not fit to be copied.
    Refused,
}
