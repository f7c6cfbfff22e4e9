//! Which messages of a block or a batch have not been removed, and what they weigh.

use std::ops::{Range, RangeInclusive};

use roaring::RoaringTreemap;

#[derive(Clone, Default)]
pub(crate) struct Live {
    seqs: RoaringTreemap,
    /// Live too. Appends only lengthen this, which is quicker than adding to the set.
    fresh: Range<u64>,
    bytes: u64,
}

impl Live {
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub fn is_empty(&self) -> bool {
        self.fresh.is_empty() && self.seqs.is_empty()
    }

    pub fn seqs(&mut self) -> &RoaringTreemap {
        self.gather();
        &self.seqs
    }

    #[inline]
    pub fn push(&mut self, seq: u64, size: u64) {
        if seq != self.fresh.end {
            self.gather();
            self.fresh.start = seq;
        }
        self.fresh.end = seq + 1;
        self.bytes += size;
    }

    #[inline]
    pub fn remove(&mut self, seq: u64, size: u64) {
        if seq == self.fresh.start && seq < self.fresh.end {
            self.fresh.start += 1;
        } else {
            if self.fresh.contains(&seq) {
                self.gather();
            }
            self.seqs.remove(seq);
        }
        self.bytes = self.bytes.saturating_sub(size);
    }

    /// Takes them all to be of one size. Returns whether there were any.
    pub fn remove_below(&mut self, seq: u64) -> bool {
        let count = self.seqs().len();
        let removed = self.seqs.remove_range(..seq);
        self.bytes -= (self.bytes * removed).checked_div(count).unwrap_or(0);
        removed > 0
    }

    pub fn absorb(&mut self, other: &mut Self) {
        self.gather();
        self.seqs |= other.seqs();
        self.bytes += other.bytes;
    }

    /// In its smallest form, for a checkpoint.
    pub fn compact(&mut self) -> &RoaringTreemap {
        self.gather();
        self.seqs.optimize();
        &self.seqs
    }

    fn gather(&mut self) {
        if !self.fresh.is_empty() {
            self.seqs.insert_range(self.fresh.clone());
            self.fresh.start = self.fresh.end;
        }
    }
}

/// Those of `seqs` that are in `range`, in order.
pub(crate) fn within(
    seqs: &RoaringTreemap,
    range: RangeInclusive<u64>,
) -> impl Iterator<Item = u64> {
    let ((first, last), mut seqs) = (range.into_inner(), seqs.iter());
    seqs.advance_to(first);
    seqs.take_while(move |seq| *seq <= last)
}
