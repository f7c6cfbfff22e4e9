//! Streams in the forms that they have outside midge: backups, and nats-server's files.
//!
//! Whatever the form, reading it gives [`Item`]s, and a [`Loader`] proposes those to storage. No name
//! in an archive is ever used as a path.

mod cursor;
pub mod files;
mod flaw;
mod loader;
mod reader;
mod records;
mod request;
mod restore;
mod tar;
#[cfg(test)]
mod tests;
mod upload;
mod writer;

use std::ops::RangeInclusive;

use midge_storage::{Stored, StreamSeq, Time};

pub use super::consumer::Portable;
pub use cursor::Cursor;
pub use flaw::Flaw;
pub use loader::{Loader, Rules};
#[cfg(any(test, fuzzing))]
pub use reader::Reader;
pub use records::CONSUMER_MAX;
pub use request::{Invitation, invite, read_restore};
pub use restore::Restore;
pub use writer::Writer;

/// One thing that is known of a stream.
#[derive(Debug)]
pub enum Item<'a> {
    /// Its deadline is still only in its headers.
    Message(Stored<'a>),
    /// These are gone, though they may have come as messages.
    Removed(RangeInclusive<StreamSeq>),
    /// The stream has used this sequence. Messages before it may yet follow.
    Reached(StreamSeq, Option<Time>),
    Consumer(Box<Portable>),
}

/// For a subject that nobody can guess.
pub fn token(random: &mut fastrand::Rng) -> String {
    (0..22).map(|_| random.alphanumeric()).collect()
}
