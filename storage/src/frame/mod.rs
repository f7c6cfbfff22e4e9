//! How records lie in a file: the journal's, a block's, an index's or a checkpoint's.
//!
//! A record of any size is cut into fragments, none of which crosses a [`PAGE`]. So each page starts
//! with a fragment, and a reader can start there. A fragment is, in little-endian:
//!
//! | Bytes | |
//! |--:|---|
//! | 4 | CRC-32C of the rest, XOR a hash of the file's salt and the fragment's offset |
//! | 2 | length of the data |
//! | 1 | whole record (1), first (2), middle (3) or last part (4), or padding to the sector's end (5) |
//! | 1 | the record's form: as it is (0), or compressed or encrypted |
//! | | data |
//!
//! Stale or misplaced bytes fail the checksum, and so do zeroes. No fragment starts in the last
//! eight bytes of a sector.

mod form;
mod header;
mod read;
#[cfg(test)]
mod tests;

pub(crate) use form::{Decoder, Encoder, Sealer};
pub use header::{FileHeader, FileKind, Former, HeaderError, Stamp, format};
pub use read::{Damage, Reader, Record};

use crate::disk::{Buffer, SECTOR};

pub const PAGE: usize = 32 * 1024;
/// What a fragment adds to its data.
pub const OVERHEAD: usize = 8;

const WHOLE: u8 = 1;
const FIRST: u8 = 2;
const MIDDLE: u8 = 3;
const LAST: u8 = 4;
const PADDING: u8 = 5;

/// Says which part of which file some bytes in memory are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Framing {
    /// Random, and never shared with an earlier use of the same file.
    pub salt: u64,
    /// The offset in the file of the first byte in memory. A multiple of [`SECTOR`].
    pub base: u64,
}

impl Framing {
    /// Adds one record, made of `parts`, and returns its offset in the file.
    #[inline]
    pub fn append(self, buffer: &mut Buffer, parts: &[&[u8]]) -> u64 {
        self.append_with(buffer, |buffer| parts.iter().for_each(|part| buffer.extend(part)))
    }

    /// The same, for a record that `write` adds to the end of the buffer.
    #[inline]
    pub fn append_with(self, buffer: &mut Buffer, write: impl FnOnce(&mut Buffer)) -> u64 {
        self.append_as(0, buffer, write)
    }

    #[inline]
    fn append_as(self, form: u8, buffer: &mut Buffer, write: impl FnOnce(&mut Buffer)) -> u64 {
        let start = fragment_start(buffer.len());
        if start > buffer.len() {
            buffer.resize(start);
        }
        buffer.extend(&[0; OVERHEAD]);
        write(buffer);
        let page_end = self.page_end(start);
        if buffer.len() <= page_end {
            self.seal(&mut buffer[start..], start, WHOLE, form);
        } else {
            self.split(buffer, start, page_end, form);
        }
        self.base + start as u64
    }

    /// Fills the last sector. Records may follow, in this buffer or the next.
    pub fn pad(self, buffer: &mut Buffer) {
        let start = fragment_start(buffer.len());
        buffer.pad();
        if start < buffer.len() {
            self.seal(&mut buffer[start..start + OVERHEAD], start, PADDING, 0);
        }
    }

    /// Makes room for a fragment's head at the start of each later page, working from the back.
    fn split(self, buffer: &mut Buffer, start: usize, page_end: usize, form: u8) {
        const ROOM: usize = PAGE - OVERHEAD;
        let rest = buffer.len() - page_end;
        let pages = rest.div_ceil(ROOM);
        buffer.resize(buffer.len() + pages * OVERHEAD);
        for page in (0..pages).rev() {
            let (from, to) = (page_end + page * ROOM, page_end + page * PAGE);
            let length = ROOM.min(rest - page * ROOM);
            buffer.copy_within(from..from + length, to + OVERHEAD);
            let kind = if page + 1 == pages { LAST } else { MIDDLE };
            self.seal(&mut buffer[to..to + OVERHEAD + length], to, kind, form);
        }
        self.seal(&mut buffer[start..page_end], start, FIRST, form);
    }

    #[inline]
    fn seal(self, fragment: &mut [u8], at: usize, kind: u8, form: u8) {
        let [low, high] = ((fragment.len() - OVERHEAD) as u16).to_le_bytes();
        fragment[4..OVERHEAD].copy_from_slice(&[low, high, kind, form]);
        let checksum = self.checksum(&fragment[4..], at);
        fragment[..4].copy_from_slice(&checksum.to_le_bytes());
    }

    /// Of `bytes` that belong to whatever is `at` this index in memory.
    #[inline]
    pub(crate) fn checksum(self, bytes: &[u8], at: usize) -> u32 {
        // SplitMix64, whose state after `offset` steps from `salt` this is.
        let offset = self.base.wrapping_add(at as u64);
        let mut hash = self.salt.wrapping_add(offset.wrapping_mul(0x9e37_79b9_7f4a_7c15));
        hash = (hash ^ (hash >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        hash = (hash ^ (hash >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        crc_fast::crc32_iscsi(bytes) ^ (hash >> 32) as u32
    }

    #[inline]
    fn page_end(self, at: usize) -> usize {
        at + PAGE - (self.base.wrapping_add(at as u64) % PAGE as u64) as usize
    }
}

/// Where the fragment after one that ends at `end` starts.
#[inline]
fn fragment_start(end: usize) -> usize {
    if end % SECTOR >= SECTOR - OVERHEAD { end.next_multiple_of(SECTOR) } else { end }
}
