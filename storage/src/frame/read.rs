//! Finds records again, and says which bytes held none.

use std::borrow::Cow;
use std::ops::Range;

use super::{FIRST, Framing, LAST, MIDDLE, OVERHEAD, PADDING, WHOLE, fragment_start};
use crate::disk::SECTOR;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record<'a> {
    /// In the file: what [`Framing::append`] returned.
    pub offset: u64,
    /// The offset after its last byte.
    pub end: u64,
    /// Zero if `bytes` are neither compressed nor encrypted.
    pub form: u8,
    /// Copied only if it crosses a page.
    pub bytes: Cow<'a, [u8]>,
}

/// The offsets between two good records, or between one and the end of the bytes, where something
/// else was found: damage, bytes that were never written, or a record that is cut short.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Damage(pub Range<u64>);

/// Yields records in order, and goes on after damage.
#[derive(Clone)]
pub struct Reader<'a> {
    framing: Framing,
    bytes: &'a [u8],
    at: usize,
    verifies: bool,
}

struct Fragment<'a> {
    kind: u8,
    data: &'a [u8],
    end: usize,
}

impl Framing {
    /// Reads from the offset `from`, where a record, a page or the space after a file's header
    /// starts. The rest of a record that began before it is passed over.
    pub fn records(self, bytes: &[u8], from: u64) -> Reader<'_> {
        let mut reader = self.reader(bytes, from, true);
        while let Some(Fragment { kind: MIDDLE | LAST, end, .. }) = reader.fragment(reader.at) {
            reader.at = fragment_start(end);
        }
        reader
    }

    /// The same without checksums, for bytes that have passed them or have never left memory.
    pub fn trusted_records(self, bytes: &[u8], from: u64) -> Reader<'_> {
        self.reader(bytes, from, false)
    }

    /// The record at `offset`, if it is there, whole and sound.
    #[inline]
    pub fn record_at(self, bytes: &[u8], offset: u64) -> Option<Record<'_>> {
        let reader = self.reader(bytes, offset, true);
        reader.record(reader.at).ok()
    }

    /// The same without checksums.
    #[inline]
    pub fn trusted_record_at(self, bytes: &[u8], offset: u64) -> Option<Record<'_>> {
        let reader = self.reader(bytes, offset, false);
        reader.record(reader.at).ok()
    }

    #[inline]
    fn reader(self, bytes: &[u8], from: u64, verifies: bool) -> Reader<'_> {
        let at = from.wrapping_sub(self.base).min(bytes.len() as u64) as usize;
        Reader { framing: self, bytes, at: fragment_start(at), verifies }
    }
}

impl<'a> Reader<'a> {
    /// The fragment that the bytes at `at` claim to be.
    #[inline]
    fn claimed(&self, at: usize) -> Option<Fragment<'a>> {
        let &[.., low, high, kind, _] = self.bytes.get(at..)?.first_chunk::<OVERHEAD>()?;
        let end = at + OVERHEAD + usize::from(u16::from_le_bytes([low, high]));
        let data = self.bytes.get(at + OVERHEAD..end)?;
        (matches!(kind, WHOLE..=PADDING) && end <= self.framing.page_end(at)).then_some(Fragment {
            kind,
            data,
            end,
        })
    }

    #[inline]
    fn fragment(&self, at: usize) -> Option<Fragment<'a>> {
        self.claimed(at).filter(|fragment| {
            let (stored, rest) = self.bytes[at..fragment.end].split_at(4);
            !self.verifies || stored == self.framing.checksum(rest, at).to_le_bytes()
        })
    }

    /// The record at `at`, or else the next place that is worth a try.
    #[inline]
    fn record(&self, at: usize) -> Result<Record<'a>, usize> {
        let (bytes, end) = match self.fragment(at) {
            Some(Fragment { kind: WHOLE, data, end }) => (Cow::Borrowed(data), end),
            Some(first @ Fragment { kind: FIRST, .. }) => self.join(first)?,
            Some(Fragment { kind: PADDING, end, .. }) => return Err(end.next_multiple_of(SECTOR)),
            Some(Fragment { end, .. }) => return Err(fragment_start(end)),
            None => return Err(self.after_damage(at)),
        };
        let form = self.bytes[at + OVERHEAD - 1];
        Ok(Record { offset: self.offset(at), end: self.offset(end), form, bytes })
    }

    fn join(&self, first: Fragment<'a>) -> Result<(Cow<'a, [u8]>, usize), usize> {
        let mut parts = smallvec::SmallVec::<[&[u8]; 4]>::from_slice(&[first.data]);
        let mut at = first.end;
        loop {
            let part = self.fragment(at).filter(|part| matches!(part.kind, MIDDLE | LAST));
            let Fragment { kind, data, end } = part.ok_or(at)?;
            parts.push(data);
            if kind == LAST {
                return Ok((Cow::Owned(parts.concat()), end));
            }
            at = end;
        }
    }

    /// Most damage spares a fragment's length, and then costs only that fragment. Otherwise a write
    /// may have started at the next sector, and a fragment does at the next page.
    #[cold]
    fn after_damage(&self, at: usize) -> usize {
        let sector = (at + 1).next_multiple_of(SECTOR);
        let next = self.claimed(at).map(|fragment| fragment_start(fragment.end));
        let Some(next) = next.filter(|&next| self.fragment(next).is_some()) else { return sector };
        (sector..next).step_by(SECTOR).find(|&at| self.fragment(at).is_some()).unwrap_or(next)
    }

    #[inline]
    fn offset(&self, at: usize) -> u64 {
        self.framing.base.wrapping_add(at as u64)
    }
}

impl<'a> Iterator for Reader<'a> {
    type Item = Result<Record<'a>, Damage>;

    #[inline]
    fn next(&mut self) -> Option<Self::Item> {
        while self.at < self.bytes.len() {
            let start = self.at;
            match self.record(start) {
                Ok(record) => {
                    self.at = fragment_start(record.end.wrapping_sub(self.framing.base) as usize);
                    return Some(Ok(record));
                }
                Err(next) => self.at = next,
            }
            if self.fragment(start).is_none_or(|fragment| fragment.kind != PADDING) {
                while self.at < self.bytes.len()
                    && let Err(next) = self.record(self.at)
                {
                    self.at = next;
                }
                let end = self.at.min(self.bytes.len());
                return Some(Err(Damage(self.offset(start)..self.offset(end))));
            }
        }
        None
    }
}
