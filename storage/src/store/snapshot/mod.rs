//! Brings a replica up to date from another's state, where the log no longer can.
//!
//! The laggard's state is an earlier one of the same history. Messages never change, so up to its
//! last sequence it has all that the source has, and more. It needs to be told only what has gone
//! from there, and to be given what follows. The source goes on changing meanwhile, and notes for the
//! laggard what it removes and which annexes it writes. The part with which nothing is left to tell
//! is the last.

mod digest;
mod export;
mod format;
mod import;
mod transfer;

pub(super) use self::export::Exports;
use self::format::Bookmark;
pub(crate) use self::transfer::Transfers;
use super::{Annex, Stream};

/// What a stream holds for snapshots. None of it is stored.
#[derive(Default)]
pub(crate) struct Snapshots {
    pub transfers: Transfers,
    /// From the last part that it took.
    bookmark: Bookmark,
    /// How many bytes of the part that it is taking are done with.
    absorbed: usize,
    is_astray: bool,
}

impl Stream {
    pub(super) fn is_importing(&self) -> bool {
        self.log().is_some_and(|log| log.importing.is_some())
    }

    /// The annexes that exist, by the ids that every replica knows them by.
    fn shared_annexes(&self) -> impl Iterator<Item = (u64, &Annex)> {
        let annexes = self.annexes.values().filter(|annex| annex.exists());
        annexes.filter_map(|annex| Some((annex.asset?, annex)))
    }

    fn shared_annex(&self, id: u64) -> Option<&Annex> {
        self.annexes.get(self.replica.as_ref()?.annexes.get(&id)?)
    }

    fn erased_at(&self) -> u64 {
        self.log().map_or(0, |log| log.erased_at)
    }
}
