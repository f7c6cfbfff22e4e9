//! The bytes of a commit: a label, a record for each entry, zeroes, and the label again.
//!
//! A record's offset, for its checksum and its page, is its position in the journal and not in its
//! file. So it is encoded before a segment is chosen, and a recycled segment's bytes never pass. It
//! holds the asset, the term and the index, eight bytes each, and then the entry. In an encrypted
//! store all of that is sealed, and the labels are not.

use std::borrow::Cow;
use std::ops::Range;

use super::{Entry, Head, Position};
use crate::disk::{Buffer, SECTOR};
use crate::frame::{Framing, OVERHEAD, Record, Sealer};
use crate::keys::Keyring;

const HEAD_LENGTH: usize = 24;
/// The least room that an entry takes.
pub(super) const ENTRY_MIN: u64 = (OVERHEAD + HEAD_LENGTH) as u64;

/// Entries that are written together.
pub struct Commit {
    pub(super) buffer: Buffer,
    framing: Framing,
    pub(super) count: u64,
    /// It is flushed even if there is a sync interval.
    pub(super) must_flush: bool,
    /// Where the entries end, once it is closed.
    used: usize,
    sealed: Option<Box<Sealed>>,
}

/// An encrypted commit keeps its entries in the clear too, to be applied once it is written.
struct Sealed {
    sealer: Sealer,
    clear: Buffer,
    /// Each entry's position, and where it is in `clear`.
    places: Vec<(Position, Range<usize>)>,
}

impl Sealed {
    fn entry(&self, place: usize) -> Option<Entry<'_>> {
        let (position, range) = self.places.get(place)?;
        Entry::parse(*position, Cow::Borrowed(&self.clear[range.clone()]))
    }
}

impl Commit {
    pub fn entries(&self) -> impl Iterator<Item = Entry<'_>> {
        let first = self.framing.base + Label::LENGTH as u64;
        let mut records = self.framing.trusted_records(&self.buffer[..self.used], first);
        (0..self.count as usize).map(move |place| {
            let entry = match &self.sealed {
                None => records.next().and_then(Result::ok).and_then(Entry::decode),
                Some(sealed) => sealed.entry(place),
            };
            entry.expect("we encoded it")
        })
    }

    /// Of its entries.
    pub fn count(&self) -> u64 {
        self.count
    }

    /// After its entries, and before all later ones.
    pub fn end(&self) -> Position {
        Position(self.framing.base + self.buffer.len() as u64)
    }

    pub(super) fn open(mut buffer: Buffer, salt: u64, start: Position, keys: &Keyring) -> Self {
        buffer.resize(0);
        buffer.resize(Label::LENGTH);
        Self {
            buffer,
            framing: Framing { salt, base: start.0 },
            count: 0,
            must_flush: false,
            used: 0,
            sealed: Sealer::new(keys).map(|sealer| {
                Box::new(Sealed { sealer, clear: Buffer::default(), places: Vec::new() })
            }),
        }
    }

    pub(super) fn start(&self) -> Position {
        Position(self.framing.base)
    }

    #[inline]
    pub(super) fn append(&mut self, head: Head, write: impl FnOnce(&mut Buffer)) -> Position {
        self.count += 1;
        let write = |buffer: &mut Buffer| {
            buffer.extend([head.asset, head.term, head.index].map(u64::to_le_bytes).as_flattened());
            write(buffer);
        };
        let Some(Sealed { sealer, clear, places }) = self.sealed.as_deref_mut() else {
            return Position(self.framing.append_with(&mut self.buffer, write));
        };
        let start = clear.len();
        write(clear);
        let position = Position(sealer.append(self.framing, &mut self.buffer, &[&clear[start..]]));
        places.push((position, start..clear.len()));
        position
    }

    pub(super) fn close(&mut self) {
        self.used = self.buffer.len();
        self.buffer.resize((self.used + Label::LENGTH).next_multiple_of(SECTOR));
    }

    /// Readies a closed commit for its place at `offset` in a segment.
    pub(super) fn label(&mut self, offset: u64, after: Tip, released: Position) {
        let (start, count, used) = (self.start(), self.count, self.used as u64);
        let label = Label { start, after, released, count, used, offset }.encode(self.framing.salt);
        let tail = self.buffer.len() - Label::LENGTH;
        self.buffer[..Label::LENGTH].copy_from_slice(&label);
        self.buffer[tail..].copy_from_slice(&label);
    }
}

impl<'a> Entry<'a> {
    #[inline]
    pub(super) fn decode(record: Record<'a>) -> Option<Self> {
        Self::parse(Position(record.offset), record.bytes)
    }

    #[inline]
    fn parse(position: Position, record: Cow<'a, [u8]>) -> Option<Self> {
        let [asset, term, index] = words(record.get(..HEAD_LENGTH)?);
        let bytes = match record {
            Cow::Borrowed(bytes) => Cow::Borrowed(&bytes[HEAD_LENGTH..]),
            Cow::Owned(mut bytes) => {
                bytes.drain(..HEAD_LENGTH);
                Cow::Owned(bytes)
            }
        };
        Some(Self { position, head: Head { asset, term, index }, bytes })
    }
}

/// The end of the last commit that succeeded.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Tip {
    pub end: Position,
    /// Of all the commits that succeeded, so that those in a gap can be counted.
    pub entries: u64,
}

/// A checksum, `cmmt`, and then these as eight bytes each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Label {
    pub start: Position,
    /// All up to here was acknowledged, and whatever lies between here and `start` failed.
    pub after: Tip,
    pub released: Position,
    pub count: u64,
    /// Where the entries end, from its start.
    pub used: u64,
    /// Where it starts in its segment.
    pub offset: u64,
}

impl Label {
    pub const LENGTH: usize = 64;
    const MAGIC: &[u8] = b"cmmt";

    pub fn length(&self) -> u64 {
        (self.used + Self::LENGTH as u64).next_multiple_of(SECTOR as u64)
    }

    pub fn tip(&self) -> Tip {
        let entries = self.after.entries + self.count;
        Tip { end: Position(self.start.0 + self.length()), entries }
    }

    fn encode(&self, salt: u64) -> [u8; Self::LENGTH] {
        let Self { start, after, released, count, used, offset } = *self;
        let words = [start.0, after.end.0, after.entries, released.0, count, used, offset];
        let mut bytes = [0; Self::LENGTH];
        bytes[4..8].copy_from_slice(Self::MAGIC);
        bytes[8..].copy_from_slice(words.map(u64::to_le_bytes).as_flattened());
        let checksum = Self::checksum(&bytes, salt);
        bytes[..4].copy_from_slice(&checksum);
        bytes
    }

    pub fn decode(bytes: &[u8], salt: u64) -> Option<Self> {
        if &bytes[4..8] != Self::MAGIC || bytes[..4] != Self::checksum(bytes, salt) {
            return None;
        }
        let words @ [start, end, entries, released, count, used, offset] = words(&bytes[8..]);
        let (start, released) = (Position(start), Position(released));
        let after = Tip { end: Position(end), entries };
        // So that no sum of them overflows.
        let is_sane = words.iter().all(|word| word >> 62 == 0) && used >= Self::LENGTH as u64;
        is_sane.then_some(Self { start, after, released, count, used, offset })
    }

    fn checksum(bytes: &[u8], salt: u64) -> [u8; 4] {
        Framing { salt, base: 0 }.checksum(&bytes[4..Self::LENGTH], 0).to_le_bytes()
    }
}

#[inline]
fn words<const COUNT: usize>(bytes: &[u8]) -> [u64; COUNT] {
    std::array::from_fn(|index| u64::from_le_bytes(bytes.as_chunks().0[index]))
}
