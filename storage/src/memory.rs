//! The bodies of a memory stream's messages, packed in chunks.
//!
//! A chunk is freed with its last message, and repacked once most of it is waste.

use std::collections::BTreeMap;

use crate::{Index, Stored, StreamSeq};

/// A chunk takes no more once it holds this much, so repacking one is quick.
const CHUNK_BYTES: usize = 64 << 10;
const CHUNK_SLOTS: usize = 1024;

#[derive(Default)]
pub(crate) struct Bodies {
    /// By their bases.
    sealed: BTreeMap<u64, Chunk>,
    open: Chunk,
}

#[derive(Default)]
struct Chunk {
    /// No later than its first sequence, and later than all in the chunks before it.
    base: u64,
    slots: Vec<Slot>,
    bytes: Vec<u8>,
    /// The weight of the slots that are not removed.
    live: usize,
}

#[derive(Clone, Copy)]
struct Slot {
    len: u32,
    headers_len: u32,
    start: u16,
    /// From the chunk's base.
    distance: u16,
    is_removed: bool,
}

impl Slot {
    fn range(&self) -> std::ops::Range<usize> {
        self.start.into()..usize::from(self.start) + self.len as usize
    }

    fn weight(&self) -> usize {
        size_of::<Self>() + self.len as usize
    }
}

impl Bodies {
    /// It must be later than all before it.
    #[inline]
    pub fn push(&mut self, message: &Stored) {
        let (seq, body) = (message.seq.0, message.body);
        if self.open.slots.len() == CHUNK_SLOTS
            || self.open.bytes.len() + body.len() >= CHUNK_BYTES
            || seq - self.open.base > u16::MAX.into()
        {
            self.seal(seq, body.len());
        }
        let open = &mut self.open;
        let slot = Slot {
            len: body.len() as u32,
            headers_len: message.headers_len as u32,
            start: open.bytes.len() as u16,
            distance: (seq - open.base) as u16,
            is_removed: false,
        };
        open.live += slot.weight();
        open.slots.push(slot);
        open.bytes.extend_from_slice(body);
    }

    /// `index` knows the rest of the message.
    #[inline]
    pub fn read<'a>(&'a self, index: &'a Index, seq: StreamSeq) -> Option<Stored<'a>> {
        let chunk = if seq.0 >= self.open.base {
            &self.open
        } else {
            self.sealed.range(..=seq.0).next_back()?.1
        };
        let slot = &chunk.slots[chunk.find(seq)?];
        Some(Stored {
            seq,
            time: index.time(seq)?,
            subject: index.subject(seq)?,
            body: &chunk.bytes[slot.range()],
            headers_len: slot.headers_len as usize,
            deadline: index.deadline(seq),
        })
    }

    #[inline]
    pub fn remove(&mut self, seq: StreamSeq) {
        let open_base = self.open.base;
        let Some((chunk, place)) = self.find(seq) else { return };
        chunk.slots[place].is_removed = true;
        chunk.live -= chunk.slots[place].weight();
        if chunk.base == open_base {
            if chunk.live == 0 {
                chunk.empty();
            }
        } else if chunk.live == 0 {
            let base = chunk.base;
            self.sealed.remove(&base);
        } else if chunk.is_wasteful() {
            chunk.repack();
        }
    }

    /// Zeroes a message that is about to be removed.
    pub fn erase(&mut self, seq: StreamSeq) {
        if let Some((chunk, place)) = self.find(seq) {
            let body = &mut chunk.bytes[chunk.slots[place].range()];
            body.fill(0);
            // Or the compiler may see that they are freed unread, and leave them.
            std::hint::black_box(body);
        }
    }

    #[inline]
    fn find(&mut self, seq: StreamSeq) -> Option<(&mut Chunk, usize)> {
        let chunk = if seq.0 >= self.open.base {
            &mut self.open
        } else {
            self.sealed.range_mut(..=seq.0).next_back()?.1
        };
        chunk.find(seq).map(|place| (chunk, place))
    }

    fn seal(&mut self, base: u64, body_len: usize) {
        // The next is likely to be as large as this one, unless a single body made it so.
        let room = if self.open.slots.len() > 1 { self.open.bytes.len() } else { 0 };
        let slots = Vec::with_capacity(self.open.slots.len());
        let bytes =
            Vec::with_capacity(if body_len < CHUNK_BYTES { room.max(body_len) } else { body_len });
        let mut full = std::mem::replace(&mut self.open, Chunk { base, slots, bytes, live: 0 });
        if full.live > 0 {
            if full.is_wasteful() {
                full.repack();
            }
            full.slots.shrink_to_fit();
            full.bytes.shrink_to_fit();
            self.sealed.insert(full.base, full);
        }
    }
}

impl Chunk {
    #[inline]
    fn find(&self, seq: StreamSeq) -> Option<usize> {
        let distance = u16::try_from(seq.0 - self.base).ok()?;
        // Right unless there are gaps.
        let guess = usize::from(distance.checked_sub(self.slots.first()?.distance)?);
        let place = match self.slots.get(guess) {
            Some(slot) if slot.distance == distance => guess,
            _ => self.slots.binary_search_by_key(&distance, |slot| slot.distance).ok()?,
        };
        (!self.slots[place].is_removed).then_some(place)
    }

    #[inline]
    fn is_wasteful(&self) -> bool {
        self.live * 3 < self.bytes.len() + self.slots.len() * size_of::<Slot>()
    }

    /// Keeps a little room, for a queue that is drained as fast as it is filled.
    fn empty(&mut self) {
        self.slots.clear();
        self.slots.shrink_to(64);
        self.bytes.clear();
        self.bytes.shrink_to(4096);
    }

    fn repack(&mut self) {
        self.slots.retain(|slot| !slot.is_removed);
        self.slots.shrink_to_fit();
        let mut bytes = Vec::with_capacity(self.live - self.slots.len() * size_of::<Slot>());
        for slot in &mut self.slots {
            let body = &self.bytes[slot.range()];
            slot.start = bytes.len() as u16;
            bytes.extend_from_slice(body);
        }
        self.bytes = bytes;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Time;

    fn push(bodies: &mut Bodies, seq: u64, body: &[u8]) {
        bodies.push(&Stored {
            seq: StreamSeq(seq),
            time: Time(0),
            subject: b"a",
            body,
            headers_len: 0,
            deadline: None,
        });
    }

    #[test]
    fn space_comes_back_around_messages_that_stay() {
        let mut bodies = Bodies::default();
        (1..=20_000).for_each(|seq| push(&mut bodies, seq, &[1; 100]));
        (1..=20_000).filter(|seq| seq % 100 != 1).for_each(|seq| bodies.remove(StreamSeq(seq)));
        let held: usize = bodies.sealed.values().map(|chunk| chunk.bytes.capacity()).sum();
        assert!(held <= 3 * 200 * 100, "{held} bytes");
    }

    #[test]
    fn erasing_zeroes_one_body() {
        let mut bodies = Bodies::default();
        (1..=3).for_each(|seq| push(&mut bodies, seq, b"ab"));
        bodies.erase(StreamSeq(2));
        assert_eq!(bodies.open.bytes, b"ab\0\0ab");
    }
}
