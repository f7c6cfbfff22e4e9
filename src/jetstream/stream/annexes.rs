//! The annexes that are a stream's own, and no consumer's.

use midge_storage::{AnnexKey, Storage, StreamKey};

/// Each is the first byte of its annex's first entry, with which no consumer's record starts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OwnAnnex {
    Schedules = b'S' as isize,
    Origins = b'O' as isize,
}

impl OwnAnnex {
    const ALL: [Self; 2] = [Self::Schedules, Self::Origins];

    pub fn of(annex: AnnexKey, storage: &Storage) -> Option<Self> {
        let mark = *storage.annex_entries(annex).next()?.first()?;
        Self::ALL.into_iter().find(|kind| *kind as u8 == mark)
    }

    pub fn find(self, stream: StreamKey, storage: &Storage) -> Option<AnnexKey> {
        storage.annexes(stream).into_iter().find(|&annex| Self::of(annex, storage) == Some(self))
    }
}
