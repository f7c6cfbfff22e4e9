//! What a [`Host`] and its owner say to each other.

#[cfg(doc)]
use crate::Host;
use crate::{Address, Entry, Export, GroupId, Part, ServerId, Write};

/// The disk, the network and the state machines of a shard's groups, as [`Host::poll`] uses them.
pub trait Machine {
    /// A poll sends the lanes in their order.
    fn send(&mut self, to: Address, lane: Lane, batch: &[u8]);

    /// Starts a write, whose end is told to [`Host::written`]. A group's writes end in order, and if
    /// one fails, so must all of them that are under way.
    fn write(&mut self, group: GroupId, write: Write);

    /// The next entry is committed, and flushed here too. Whatever saves its effect must save its
    /// point with that, and its data if that is the members.
    fn apply(&mut self, group: GroupId, entry: &Entry);

    fn notice(&mut self, group: GroupId, notice: Notice);

    /// Says what this replica has, for a leader to [`export`](Self::export) what follows. It must
    /// count every part that has been written. `None` to be asked again at the next poll.
    fn cursor(&mut self, group: GroupId) -> Option<Vec<u8>>;

    /// The part after `cursor`, which a peer made, of about `bytes` at most. The state goes on
    /// changing between parts, and the next may come from another replica.
    fn export(&mut self, group: GroupId, cursor: &[u8], bytes: usize) -> Export;

    /// Starts a write of a part, as [`write`](Self::write) does. False if it makes no sense, and
    /// nothing was started.
    fn import(&mut self, group: GroupId, part: Part) -> bool;
}

/// A link that is backed up should drop batches of the later lanes, to keep the first one moving.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Lane {
    /// Heartbeats, votes and acknowledgements, all of which are small.
    Control,
    Entries,
    /// Parts of snapshots.
    CatchUp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Notice {
    Role(Role),
    /// They have changed: see [`Host::status`].
    Members,
    /// This barrier has been passed, and all before it.
    Confirmed(Barrier),
    /// Nobody took over, and proposals are admitted again.
    HandoverFailed,
    /// The replica lacks entries that it has acknowledged. It does nothing more, and must give way
    /// to one with a new id.
    Lost,
    /// The same, for one whose state is not of its leader's history. Its successor must be blank.
    Astray,
    /// Whether it leads, or has caught up with its leader and has not fallen far behind since.
    Current(bool),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// A replica starts so.
    Leaderless,
    Following(ServerId),
    /// All that earlier leaders committed has been applied. Until the next role, the data that is
    /// applied is what was proposed here, in order. The fate of whatever is left then is unknown,
    /// and the barriers that are left may never be passed.
    Leading,
}

/// Once it is passed, the state has all that any leader had applied when it was asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Barrier {
    pub(crate) term: u64,
    pub(crate) round: u64,
}

/// Nothing came of the request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("the group has no replica here")]
    Unknown,
    #[error("this replica does not lead its group")]
    NotLeading,
    #[error("the group's leader is handing over")]
    HandingOver,
    #[error("too much is waiting for a quorum")]
    Full,
    #[error("the entry is empty, or too large")]
    Size,
    #[error("no such replica is fit to lead")]
    NoSuccessor,
    #[error("the list is empty, too long, or has a server or a replica twice")]
    BadList,
    #[error("this replica is not among the founders, or is not fit to be")]
    NotAFounder,
}
