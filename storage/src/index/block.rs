//! A few hundred ascending sequences, in as few bytes each as their spread allows.

use smallvec::SmallVec;

use super::directory::{PART_LEN, Part, partition_point};

type Unpacked = SmallVec<[u64; PART_LEN]>;

#[derive(Default)]
pub struct Block {
    base: u64,
    /// From the base, little-endian.
    distances: Vec<u8>,
    len: u16,
    /// Of a distance. Zero if the sequences run on from the base without a gap.
    width: u8,
}

impl Block {
    /// Leaves it with `seq` alone, and with the room that it had.
    #[inline]
    pub fn restart(&mut self, seq: u64) {
        self.distances.clear();
        (self.base, self.len, self.width) = (seq, 1, 0);
    }

    #[inline]
    pub fn get(&self, place: usize) -> u64 {
        let width = usize::from(self.width);
        self.base
            + match self.distances[place * width..][..width] {
                [] => place as u64,
                [low, high] => u16::from_le_bytes([low, high]).into(),
                ref bytes => {
                    bytes.iter().rfold(0, |distance, byte| distance << 8 | u64::from(*byte))
                }
            }
    }

    #[inline]
    pub fn first(&self) -> u64 {
        self.get(0)
    }

    #[inline]
    pub fn last(&self) -> u64 {
        self.get(self.count() - 1)
    }

    /// The place of the first at `seq` or later.
    #[inline]
    pub fn place_from(&self, seq: u64) -> usize {
        match self.width {
            0 => seq.saturating_sub(self.base).min(self.len.into()) as usize,
            _ if seq <= self.first() => 0,
            _ => partition_point(self.count(), |place| self.get(place) < seq),
        }
    }

    #[inline]
    pub fn onward(&self, from: u64) -> impl Iterator<Item = u64> {
        (self.place_from(from)..self.count()).map(|place| self.get(place))
    }

    pub fn last_up_to(&self, up_to: u64) -> Option<u64> {
        Some(self.get(self.place_from(up_to.saturating_add(1)).checked_sub(1)?))
    }

    #[inline]
    pub fn push(&mut self, seq: u64) {
        let distance = seq - self.base;
        if self.width == 0 && distance == u64::from(self.len) {
            self.len += 1;
        } else if width_of(distance) <= self.width {
            self.put(distance);
        } else {
            self.rewrite(|seqs| seqs.push(seq));
        }
    }

    /// `seq` must be there.
    #[inline]
    pub fn remove(&mut self, seq: u64) {
        let (place, width) = (self.place_from(seq), usize::from(self.width));
        if width > 0 {
            self.distances.copy_within((place + 1) * width.., place * width);
            self.distances.truncate(self.distances.len() - width);
            if self.distances.capacity() > 4 * self.distances.len().max(8) {
                self.shrink();
            }
        } else if place == 0 {
            self.base += 1;
        } else if place + 1 < self.count() {
            return self.rewrite(|seqs| _ = seqs.remove(place));
        }
        self.len -= 1;
    }

    pub fn shrink(&mut self) {
        self.distances.shrink_to_fit();
    }

    fn rewrite(&mut self, edit: impl FnOnce(&mut Unpacked)) {
        let mut seqs = Unpacked::new();
        seqs.extend(self.onward(0));
        edit(&mut seqs);
        self.distances.clear();
        (self.base, self.len) = (seqs[0], 0);
        self.width = width_of(seqs[seqs.len() - 1] - self.base);
        for seq in &seqs {
            self.put(seq - self.base);
        }
    }

    #[inline]
    fn put(&mut self, distance: u64) {
        // All eight and then a cut is quicker than a copy of any length.
        let end = self.distances.len() + usize::from(self.width);
        self.distances.extend_from_slice(&distance.to_le_bytes());
        self.distances.truncate(end);
        self.len += 1;
    }
}

impl Part for Block {
    #[inline]
    fn count(&self) -> usize {
        self.len.into()
    }

    fn joined(&self, later: &Self) -> Self {
        let mut joined = Self::default();
        joined.rewrite(|seqs| seqs.extend(self.onward(0).chain(later.onward(0))));
        joined.shrink();
        joined
    }
}

/// One byte would soon be outgrown.
#[inline]
fn width_of(distance: u64) -> u8 {
    (8 - distance.leading_zeros() as u8 / 8).max(2)
}
