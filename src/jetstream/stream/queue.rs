//! A queue of items that each have some bytes. The bytes lie end to end, so nothing is allocated.

use std::collections::VecDeque;

/// Room beyond this is given back once the queue is empty.
const KEPT_BYTES_MAX: usize = 256 * 1024;

/// An item's position is the number pushed before it. Offsets too count from the very first byte.
pub struct Queue<T> {
    /// Each with the offset at which its bytes end.
    items: VecDeque<(T, usize)>,
    bytes: Vec<u8>,
    front_position: usize,
    front_offset: usize,
    /// That of `bytes[0]`.
    kept_offset: usize,
}

impl<T> Default for Queue<T> {
    fn default() -> Self {
        let (items, bytes) = Default::default();
        Self { items, bytes, front_position: 0, front_offset: 0, kept_offset: 0 }
    }
}

impl<T> Queue<T> {
    #[inline]
    pub fn push<const N: usize>(&mut self, item: T, parts: [&[u8]; N]) {
        for part in parts {
            if !part.is_empty() {
                self.bytes.extend_from_slice(part);
            }
        }
        self.items.push_back((item, self.kept_offset + self.bytes.len()));
    }

    #[inline]
    pub fn pop(&mut self) -> Option<(T, &[u8])> {
        let (item, end) = self.items.pop_front()?;
        self.front_position += 1;
        let start = std::mem::replace(&mut self.front_offset, end);
        Some((item, &self.bytes[start - self.kept_offset..end - self.kept_offset]))
    }

    #[inline]
    pub fn get(&self, position: usize) -> Option<(&T, &[u8])> {
        let index = position.checked_sub(self.front_position)?;
        let (item, end) = self.items.get(index)?;
        let start = if index == 0 { self.front_offset } else { self.items[index - 1].1 };
        Some((item, &self.bytes[start - self.kept_offset..end - self.kept_offset]))
    }

    #[inline]
    pub fn front(&self) -> Option<(&T, &[u8])> {
        self.get(self.front_position)
    }

    #[inline]
    pub fn last(&self) -> Option<&T> {
        self.items.back().map(|(item, _)| item)
    }

    #[inline]
    pub fn positions(&self) -> std::ops::Range<usize> {
        self.front_position..self.front_position + self.items.len()
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.items.len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    /// The memory that the items take.
    #[inline]
    pub fn weight(&self) -> usize {
        let bytes = self.kept_offset + self.bytes.len() - self.front_offset;
        bytes + self.items.len() * size_of::<(T, usize)>()
    }

    /// Reuses the room of what has been popped. Once a turn is enough.
    pub fn tidy(&mut self) {
        let spent = self.front_offset - self.kept_offset;
        if spent >= self.bytes.len() - spent {
            self.bytes.drain(..spent);
            self.kept_offset = self.front_offset;
        }
        if self.items.is_empty() {
            self.bytes.shrink_to(KEPT_BYTES_MAX);
            self.items.shrink_to(KEPT_BYTES_MAX / size_of::<(T, usize)>());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn items_keep_their_bytes_and_positions_while_room_is_reused() {
        let mut queue = Queue::default();
        let bytes_of = |number: usize| number.to_string().repeat(number % 3);
        for number in 0..1000 {
            queue.push(number, [bytes_of(number).as_bytes()]);
            if let Some(old) = number.checked_sub(5) {
                assert_eq!(queue.pop(), Some((old, bytes_of(old).as_bytes())));
                assert_eq!(queue.get(old), None);
            }
            queue.tidy();
            for position in queue.positions() {
                assert_eq!(queue.get(position), Some((&position, bytes_of(position).as_bytes())));
            }
            assert!(queue.bytes.len() < 64);
        }
    }
}
