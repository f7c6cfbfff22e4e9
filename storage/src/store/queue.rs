//! Encoded entries that wait their turn in memory.

use super::AnnexKey;

/// An entry's kind, annex and length.
const HEAD: usize = 9;
/// More than this is not kept for the next burst.
const SPARE_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Change,
    Replace,
    Extend,
    Delete,
    /// A removal of damaged messages, which nobody proposed.
    Lose,
    /// Stand where an entry would have, had it been committed.
    FailedChange,
    FailedAnnex,
    /// Stands for the next of a replica's [`Work`](super::Work).
    Work,
}

impl Kind {
    const ALL: [Self; 8] = [
        Self::Change,
        Self::Replace,
        Self::Extend,
        Self::Delete,
        Self::Lose,
        Self::FailedChange,
        Self::FailedAnnex,
        Self::Work,
    ];

    pub fn failed(self) -> Self {
        if self == Self::Change { Self::FailedChange } else { Self::FailedAnnex }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Entry<'a> {
    pub kind: Kind,
    /// Means nothing unless the entry is an annex's.
    pub annex: AnnexKey,
    pub bytes: &'a [u8],
}

#[derive(Default)]
pub(crate) struct Queue {
    bytes: Vec<u8>,
    taken: usize,
}

impl Queue {
    pub fn bytes(&self) -> usize {
        self.bytes.len() - self.taken
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    /// Returns how many bytes it added.
    #[inline]
    pub fn push(&mut self, kind: Kind, annex: AnnexKey, write: impl FnOnce(&mut Vec<u8>)) -> usize {
        self.bytes.push(kind as u8);
        self.bytes.extend_from_slice(&annex.0.to_le_bytes());
        self.bytes.extend_from_slice(&[0; 4]);
        let start = self.bytes.len();
        write(&mut self.bytes);
        let length = self.bytes.len() - start;
        self.bytes[start - 4..start].copy_from_slice(&(length as u32).to_le_bytes());
        HEAD + length
    }

    /// Takes entries for as long as `take` accepts them.
    #[inline]
    pub fn drain(&mut self, mut take: impl FnMut(Entry) -> bool) {
        while let Some((head, rest)) = self.bytes[self.taken..].split_first_chunk::<HEAD>() {
            let annex = AnnexKey(u32::from_le_bytes([head[1], head[2], head[3], head[4]]));
            let bytes = &rest[..u32::from_le_bytes([head[5], head[6], head[7], head[8]]) as usize];
            if !take(Entry { kind: Kind::ALL[usize::from(head[0])], annex, bytes }) {
                break;
            }
            self.taken += HEAD + bytes.len();
        }
        if self.taken >= self.bytes() {
            self.bytes.drain(..std::mem::take(&mut self.taken));
            self.bytes.shrink_to(SPARE_BYTES.max(2 * self.bytes.len()));
        }
    }
}
