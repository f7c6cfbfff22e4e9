//! A shard's journal. SEAM: signatures only.

use std::borrow::Cow;
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use crate::Failure;
use crate::disk::{Buffer, Disk};

/// Names a journal. Replay takes them in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct JournalId {
    /// Rises each time the store is opened.
    pub opening: u64,
    /// Random: it also salts the checksums.
    pub writer: u64,
}

/// A place in one journal. It counts bytes, and only rises.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Position(pub u64);

/// Whose entry it is. The journal only carries this.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Head {
    pub asset: u64,
    pub term: u64,
    pub index: u64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry<'a> {
    pub position: Position,
    pub head: Head,
    /// Copied only if it crosses a page.
    pub bytes: Cow<'a, [u8]>,
}

/// Entries that are written together.
pub struct Commit {}

impl Commit {
    pub fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        std::iter::from_fn(|| todo!())
    }

    /// After its entries, and before all later ones.
    pub fn end(&self) -> Position {
        todo!()
    }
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

pub struct Journal {}

impl Journal {
    /// Touches no file before the first commit. `directory` exists, durably, and holds only journals.
    pub fn new(
        disk: Rc<dyn Disk>,
        directory: PathBuf,
        id: JournalId,
        sync_interval: Option<Duration>,
    ) -> Self {
        todo!()
    }

    /// Adds an entry, made of `parts`, to the open commit.
    pub fn append(&mut self, head: Head, parts: &[&[u8]]) -> Position {
        todo!()
    }

    /// The same, for an entry that `write` adds to the end of the buffer.
    pub fn append_with(&mut self, head: Head, write: impl FnOnce(&mut Buffer)) -> Position {
        todo!()
    }

    /// Ends a turn: starts a commit, unless one is under way.
    pub fn submit(&mut self, now: Duration) {
        todo!()
    }

    /// Call it until it gives nothing.
    pub fn poll(&mut self, now: Duration) -> Option<Event> {
        todo!()
    }

    /// Takes back a commit's buffer.
    pub fn recycle(&mut self, commit: Commit) {
        todo!()
    }

    /// When to poll and submit next, if the disk does not wake the shard first. Zero for now.
    pub fn deadline(&self) -> Option<Duration> {
        todo!()
    }

    /// The bytes that are appended and not yet committed.
    pub fn backlog(&self) -> usize {
        todo!()
    }

    /// After every commit that `poll` has given out, and before all others.
    pub fn committed(&self) -> Position {
        todo!()
    }

    /// The bytes that are committed and not released: what a restart would replay.
    pub fn retained(&self) -> u64 {
        todo!()
    }

    /// Why the journal cannot grow. Commits go on in the room that is left, so keep that for entries
    /// that free space. It tries again every second.
    pub fn obstacle(&self) -> Option<&Failure> {
        todo!()
    }

    /// The entries before `position`, which [`Journal::committed`] gave, are durable elsewhere. A
    /// crash soon after may still replay them.
    pub fn release(&mut self, position: Position) {
        todo!()
    }

    /// Releases, and then zeroes every byte of those entries. Ends with [`Event::Scrubbed`].
    pub fn scrub(&mut self, position: Position) {
        todo!()
    }

    /// Starts a clean stop, once nothing is waiting to be committed. If everything has been released
    /// the files are removed; otherwise they are flushed and stay for replay.
    pub fn close(&mut self) {
        todo!()
    }

    pub fn is_closed(&self) -> bool {
        todo!()
    }
}

pub enum Replayed<'a> {
    Entry(Entry<'a>),
    /// It comes where the lost entries would have.
    Damage(Loss),
}

/// Damage to a journal.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Loss {
    /// No more acknowledged entries than this are lost, of any asset. It may be zero.
    pub entries_max: u64,
    /// Nor more bytes.
    pub bytes_max: u64,
    /// A sentence for the operator.
    pub description: String,
}

/// Reads every journal in `directory`, each from where it was released, and changes nothing.
///
/// A commit that was torn was never acknowledged, and is dropped whole. A newer format is an error
/// of the kind [`io::ErrorKind::Unsupported`].
pub async fn replay(
    disk: &dyn Disk,
    directory: &Path,
    mut visit: impl FnMut(JournalId, Replayed<'_>),
) -> io::Result<()> {
    todo!()
}

/// Removes every journal in `directory`, once what was replayed is durable elsewhere. After a crash
/// in here each is replayed whole or not at all.
pub async fn discard(disk: &dyn Disk, directory: &Path) -> io::Result<()> {
    todo!()
}
