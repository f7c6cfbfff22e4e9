//! Sets of rows, and columns of numbers, in as few bits as they need.

use smallvec::SmallVec;

use super::directory::PART_LEN;

/// Where columns are put together. It has room for any but the strangest.
pub type Words = SmallVec<[u64; PART_LEN * 2]>;

/// A set of a chunk's rows.
#[derive(Clone, Copy, Default)]
pub struct Bits([u64; PART_LEN / 64]);

impl Bits {
    pub fn below(end: usize) -> Self {
        Self(std::array::from_fn(|word| low_bits(end.saturating_sub(word * 64).min(64) as u32)))
    }

    #[inline]
    pub fn contains(&self, row: usize) -> bool {
        self.0.get(row / 64).is_some_and(|word| word >> (row % 64) & 1 == 1)
    }

    #[inline]
    pub fn insert(&mut self, row: usize) {
        self.0[row / 64] |= 1 << (row % 64);
    }

    #[inline]
    pub fn remove(&mut self, row: usize) {
        self.0[row / 64] &= !(1 << (row % 64));
    }

    #[inline]
    pub fn count_below(&self, end: usize) -> usize {
        let whole: u32 = self.0[..end / 64].iter().map(|word| word.count_ones()).sum();
        let rest = self.0.get(end / 64).map_or(0, |word| word & low_bits(end as u32 % 64));
        (whole + rest.count_ones()) as usize
    }

    #[inline]
    pub fn first_from(&self, mut row: usize) -> Option<usize> {
        loop {
            match self.0.get(row / 64)? >> (row % 64) {
                0 => row = (row / 64 + 1) * 64,
                word => return Some(row + word.trailing_zeros() as usize),
            }
        }
    }
}

/// Numbers, as their distances from the least. If they are all the same they take no room.
#[derive(Clone, Copy)]
pub struct Column {
    least: u64,
    /// Its first word.
    start: u16,
    width: u8,
}

impl Column {
    /// Adds `numbers` to `words`.
    #[inline]
    pub fn pack(numbers: impl Iterator<Item = u64> + Clone, words: &mut Words) -> Self {
        let start = words.len();
        let (least, most) = numbers
            .clone()
            .fold((u64::MAX, 0), |(least, most), number| (least.min(number), most.max(number)));
        let width = u64::BITS - most.saturating_sub(least).leading_zeros();
        if width > 0 {
            let (mut pending, mut filled) = (0u128, 0);
            for number in numbers {
                pending |= u128::from(number - least) << filled;
                filled += width;
                if filled >= 64 {
                    words.push(pending as u64);
                    (pending, filled) = (pending >> 64, filled - 64);
                }
            }
            words.extend((filled > 0).then_some(pending as u64));
        }
        Self { least, start: start as u16, width: width as u8 }
    }

    #[inline]
    pub fn constant(&self) -> Option<u64> {
        (self.width == 0).then_some(self.least)
    }

    #[inline]
    pub fn get(&self, words: &[u64], place: usize) -> u64 {
        if self.width == 0 {
            return self.least;
        }
        let bit = place * usize::from(self.width);
        let word = usize::from(self.start) + bit / 64;
        let pair =
            u128::from(words[word]) | u128::from(words.get(word + 1).copied().unwrap_or(0)) << 64;
        self.least + ((pair >> (bit % 64)) as u64 & low_bits(self.width.into()))
    }
}

#[inline]
fn low_bits(count: u32) -> u64 {
    u64::MAX.unbounded_shr(64 - count)
}
