//! A hash table that grows and shrinks a segment at a time (linear hashing), so it never stalls.
//!
//! It maps a hash to numbers, and its owner knows what those stand for.

use hashbrown::HashTable;

/// The mean length of a segment at which one more is split off.
const SEGMENT_LEN: usize = if cfg!(test) { 8 } else { 1500 };

#[derive(Clone, Copy)]
struct Slot {
    hash: u32,
    number: u32,
}

#[derive(Default)]
pub struct Table {
    segments: Vec<HashTable<Slot>>,
    len: usize,
}

impl Table {
    #[inline]
    pub fn find(&self, hash: u32, is_it: impl Fn(u32) -> bool) -> Option<u32> {
        let segment = self.segments.get(self.segment(hash))?;
        segment
            .find(spread(hash), |slot| slot.hash == hash && is_it(slot.number))
            .map(|slot| slot.number)
    }

    #[inline]
    pub fn insert(&mut self, hash: u32, number: u32) {
        if self.len >= self.segments.len() * SEGMENT_LEN {
            self.split();
        }
        self.len += 1;
        self.place(Slot { hash, number });
    }

    #[inline]
    pub fn remove(&mut self, hash: u32, number: u32) {
        let segment = self.segment(hash);
        let Some(segment) = self.segments.get_mut(segment) else { return };
        let Ok(entry) = segment.find_entry(spread(hash), |slot| slot.number == number) else {
            return;
        };
        entry.remove();
        self.len -= 1;
        if self.len <= (self.segments.len() - 1) * SEGMENT_LEN / 2 {
            self.segments.pop().into_iter().flatten().for_each(|slot| self.place(slot));
        }
    }

    fn split(&mut self) {
        self.segments.push(HashTable::new());
        let added = self.segments.len() - 1;
        if let Some(bit) = added.checked_ilog2() {
            let sibling = &mut self.segments[added - (1 << bit)];
            let slots = std::mem::replace(sibling, HashTable::with_capacity(SEGMENT_LEN));
            self.segments[added] = HashTable::with_capacity(SEGMENT_LEN);
            slots.into_iter().for_each(|slot| self.place(slot));
        }
    }

    #[inline]
    fn place(&mut self, slot: Slot) {
        let segment = self.segment(slot.hash);
        self.segments[segment].insert_unique(spread(slot.hash), slot, |slot| spread(slot.hash));
    }

    #[inline]
    fn segment(&self, hash: u32) -> usize {
        let span = self.segments.len().next_power_of_two();
        let segment = hash as usize & (span - 1);
        if segment < self.segments.len() { segment } else { segment - span / 2 }
    }
}

/// The low bits have chosen the segment, so they must not also choose the place in it.
#[inline]
fn spread(hash: u32) -> u64 {
    u64::from(hash).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(24)
}
