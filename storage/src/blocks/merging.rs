//! Which blocks are worth writing again.

use crate::Tuning;

/// The most blocks that are merged at once.
const MEMBERS_MAX: usize = 32;

#[derive(Clone, Copy)]
pub(crate) struct Shape {
    pub live: u64,
    pub written: u64,
}

impl Shape {
    fn is_sparse(self) -> bool {
        self.live < self.written / 2
    }
}

/// How many of `blocks`, from the first, should become one. Zero leaves the first as it is.
///
/// A block is copied when that frees more than it writes, or when it makes a small block at least
/// three times as large. So no message is copied more than a few times for the sake of its neighbours.
pub(crate) fn next_merge(blocks: impl Iterator<Item = Shape>, tuning: &Tuning) -> usize {
    let (mut members, mut total, mut largest) = (0, 0, 0);
    for (place, block) in blocks.take(MEMBERS_MAX).enumerate() {
        // Very small blocks all count alike, since a file costs more than its bytes.
        let weight = block.live.max(tuning.block_bytes / MEMBERS_MAX as u64);
        total += weight;
        if !block.is_sparse() {
            largest = largest.max(weight);
        }
        if place > 0 && total > tuning.block_bytes || largest > tuning.block_bytes / 3 {
            break;
        }
        if total >= 3 * largest {
            members = place + 1;
        }
    }
    members
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sparse_blocks_and_several_small_ones_are_merged() {
        let tuning = Tuning { block_bytes: 3200, ..Tuning::default() };
        let table: [(&[(u64, u64)], usize); 7] = [
            (&[(3200, 3200), (10, 3200)], 0),
            (&[(1500, 3200), (3200, 3200)], 1),
            (&[(1500, 3200), (1500, 3200), (1500, 3200)], 2),
            (&[(200, 200), (200, 200)], 0),
            (&[(200, 200), (200, 200), (200, 200), (3000, 3000)], 3),
            (&[(900, 900), (200, 200), (200, 200)], 0),
            (&[(1, 1), (30, 30), (90, 90)], 3),
        ];
        for (blocks, expected) in table {
            let shapes = blocks.iter().map(|&(live, written)| Shape { live, written });
            assert_eq!(next_merge(shapes, &tuning), expected, "{blocks:?}");
        }
    }
}
