//! How far a stream has got in each of its sources. It is committed with the messages, and outlives
//! them. A mirror needs none: its last sequence is its origin's.
//!
//! It is an annex, which every later release must read. Each entry is a mark, and then rows of
//! three little-endian numbers of 8 bytes: a [`SourceId`], a sequence and a time. The last row of a
//! source counts.

use std::collections::{BTreeMap, BTreeSet};

use midge_storage::{AnnexKey, Storage, StreamKey, StreamSeq, Time};
use sha2::{Digest, Sha256};

use crate::jetstream::stream::annexes::OwnAnnex;

/// How many rows the annex may have beyond two for each source, before it is written afresh.
const SPARE_ROWS: usize = 256;
/// Of the sources that have been removed, which go on where they were if they come back.
const RETIRED_MAX: usize = 1024;

/// The start of the SHA-256 of a source's identity.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SourceId([u8; 8]);

/// A message's place in its origin. The time is zero if it is not known.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Position {
    pub seq: StreamSeq,
    pub time: Time,
}

/// As it has been proposed.
#[derive(Default)]
pub struct Ledger {
    pub annex: Option<AnnexKey>,
    pub exists: bool,
    positions: BTreeMap<SourceId, Position>,
    changed: BTreeSet<SourceId>,
    /// In the annex. `None` if it is to be written afresh.
    rows: Option<usize>,
}

impl SourceId {
    pub fn of(identity: &[u8]) -> Self {
        Self(*Sha256::digest(identity).first_chunk().expect("it has 32 bytes"))
    }
}

impl Position {
    pub fn has_time(self) -> bool {
        self.time != Time::default()
    }

    pub fn instant_after(self) -> Time {
        Time(self.time.0.saturating_add(1))
    }

    /// Whether the message at `other` has been taken by then. An origin that was made again, or
    /// lost its end, uses old sequences for messages that are new.
    #[inline]
    pub fn covers(self, other: Self) -> bool {
        other.seq <= self.seq && (other.time <= self.time || !self.has_time())
    }
}

impl Ledger {
    /// Nothing of it may be in flight.
    pub fn load(stream: StreamKey, storage: &Storage) -> Self {
        let annex = OwnAnnex::Origins.find(stream, storage);
        let entries = annex.into_iter().flat_map(|annex| storage.annex_entries(annex));
        let rows = entries.flat_map(|entry| {
            let (numbers, _) = entry.get(1..).unwrap_or_default().as_chunks::<8>();
            numbers.as_chunks::<3>().0
        });
        let positions = rows.map(|&[id, seq, time]| {
            let (seq, time) = (StreamSeq(u64::from_le_bytes(seq)), Time(i64::from_le_bytes(time)));
            (SourceId(id), Position { seq, time })
        });
        let mut ledger = Self { annex, exists: annex.is_some(), ..Self::default() };
        positions.for_each(|(id, position)| _ = ledger.positions.insert(id, position));
        ledger
    }

    pub fn position(&self, id: SourceId) -> Position {
        self.positions.get(&id).copied().unwrap_or_default()
    }

    pub fn advance(&mut self, id: SourceId, to: Position) {
        if self.positions.insert(id, to) != Some(to) {
            self.changed.insert(id);
        }
    }

    /// Forgets the sources that have been quiet for longest, if too many are not among `current`.
    pub fn retire(&mut self, current: &BTreeSet<SourceId>) {
        let retired = self.positions.iter().filter(|(id, _)| !current.contains(id));
        let mut retired: Vec<_> = retired.map(|(id, position)| (position.time, *id)).collect();
        retired.sort_unstable();
        for (_, id) in retired.iter().rev().skip(RETIRED_MAX) {
            self.positions.remove(id);
            self.rows = None;
        }
    }

    /// Proposes what has changed. Returns whether there was anything.
    pub fn write(&mut self, stream: StreamKey, storage: &mut Storage) -> bool {
        if std::mem::replace(&mut self.exists, true) && self.changed.is_empty() {
            return false;
        }
        let annex = *self.annex.get_or_insert_with(|| storage.create_annex(stream, true));
        let changed = std::mem::take(&mut self.changed);
        let rows = self.rows.map(|rows| rows + changed.len());
        self.rows = rows.filter(|rows| *rows <= 2 * self.positions.len() + SPARE_ROWS);
        if self.rows.is_some() {
            storage.extend_annex(annex, &self.entry(changed.iter()));
        } else {
            storage.replace_annex(annex, &self.entry(self.positions.keys()));
            self.rows = Some(self.positions.len());
        }
        true
    }

    fn entry<'a>(&self, ids: impl Iterator<Item = &'a SourceId>) -> Vec<u8> {
        let mut entry = vec![OwnAnnex::Origins as u8];
        for &id in ids {
            let Position { seq, time } = self.position(id);
            entry.extend([id.0, seq.0.to_le_bytes(), time.0.to_le_bytes()].as_flattened());
        }
        entry
    }
}
