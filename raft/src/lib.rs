//! Hosts many Raft groups on one shard. Consensus is the `raft` crate's, and all around it is here:
//! the log in memory, the wire, timers, membership, reads and snapshots.
//!
//! It does no I/O and reads no clock. In each turn its owner tells the [`Host`] what has happened,
//! and then calls [`Host::poll`], which tells the owner's [`Machine`] what to write, apply and send.
//!
//! # A group's life
//!
//! 1. Each server [opens](Host::open) a [blank](Saved::blank) replica, under a new random id.
//! 2. Someone collects those ids, and [founds](Host::found) the group with them.
//! 3. One replica hears [`Role::Leading`], and may [propose](Host::propose) until it hears otherwise.
//!    Every replica [applies](Machine::apply) the same entries, once a quorum has flushed them.
//! 4. To move or resize it, open blank replicas, and [assign](Host::assign) it to their servers.
//! 5. A replica that has lost anything is [closed](Host::close), and one with a new id takes its
//!    place, blank or with what was applied. The leader notices, and brings that in by itself.
//! 6. If too few of its voters are left for that, the group is [founded again](Host::refound).
//!
//! # What it relies on
//!
//! Batches may be lost, repeated, late or damaged. A peer that lies can spoil the groups that it is
//! in, though it can make nothing panic. A replica's id must never outlive any of what that replica
//! has written, and no two servers may have the same [`ServerId`].

#![forbid(unsafe_code)]

mod group;
mod host;
mod ids;
mod limits;
mod log;
mod machine;
mod members;
mod neighbours;
mod outbox;
mod status;
mod wire;

pub use host::{Host, OpenError};
pub use ids::{Address, GroupId, ServerId};
pub use limits::{ERA, Limits};
pub use machine::{Barrier, Lane, Machine, Notice, Refusal, Role};
pub use members::Member;
pub use midge_storage::log::{
    Entry, EntryKind, Export, HardState, Part, Point, ReplicaId, Saved, Write,
};
pub use status::{PeerStatus, Progress, Status};
pub use wire::WireError;
