//! A shard's journal: every entry becomes durable here first, in one write for all that wait.
//!
//! It is a row of commits, each padded to the sector and labelled at both ends with its place in the
//! row. They lie in segment files that were filled with zeroes beforehand, so that a commit changes no
//! metadata, and that are used again once released. The labels alone give the order: a segment is only
//! room, and needs no write to be recycled.

mod chores;
mod commit;
mod names;
mod replay;
mod segments;
mod survey;
#[cfg(test)]
mod tests;
mod upkeep;
mod writer;

use std::borrow::Cow;

pub use commit::Commit;
pub use replay::{Loss, Replayed, discard, flush, last_opening, replay, trim};
pub use writer::Journal;

use crate::Failure;

/// Names a journal. Replay takes them in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JournalId {
    /// Rises each time the store is opened.
    pub opening: u64,
    /// Random: it also salts the checksums.
    pub writer: u64,
}

impl JournalId {
    fn salt(self) -> u64 {
        self.writer ^ self.opening.rotate_left(32)
    }
}

/// A place in one journal. It counts bytes, and only rises.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Position(pub u64);

/// Whose entry it is. The journal only carries this, but for the mark of a group.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Head {
    pub asset: u64,
    pub term: u64,
    pub index: u64,
}

impl Head {
    /// In a term. The entries of a commit that share such a term are replayed all, or not at all.
    const GROUPED: u64 = 1 << 63;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry<'a> {
    pub position: Position,
    pub head: Head,
    /// Copied only if it crosses a page.
    pub bytes: Cow<'a, [u8]>,
}

pub enum Event {
    /// Apply its entries, and give it to [`Journal::recycle`].
    Committed(Commit),
    /// Every entry that was appended and not yet committed, in order.
    Failed(Vec<Commit>, Failure),
    /// With a sync interval: what was committed may never reach the disk, so checkpoint it.
    FlushFailed(Failure),
    /// Answers every [`Journal::scrub`] up to this position.
    Scrubbed(Position, Result<(), Failure>),
}
