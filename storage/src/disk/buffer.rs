//! Bytes in memory that O_DIRECT accepts.

use std::ops::{Deref, DerefMut};

use super::SECTOR;

/// A growable buffer that starts on a sector boundary.
#[derive(Default)]
pub struct Buffer {
    /// Never reallocated in place, as that would move the boundary.
    bytes: Vec<u8>,
    start: usize,
}

impl Buffer {
    pub fn with_capacity(capacity: usize) -> Self {
        let mut bytes = Vec::<u8>::with_capacity(capacity + SECTOR);
        let start = bytes.as_ptr().addr().wrapping_neg() % SECTOR;
        bytes.resize(start, 0);
        Self { bytes, start }
    }

    pub fn zeroed(length: usize) -> Self {
        let mut buffer = Self::with_capacity(length);
        buffer.resize(length);
        buffer
    }

    pub fn capacity(&self) -> usize {
        self.bytes.capacity() - self.start
    }

    #[inline]
    pub fn extend(&mut self, bytes: &[u8]) {
        self.reserve(self.len() + bytes.len());
        self.bytes.extend_from_slice(bytes);
    }

    /// What it gains is zeroes.
    #[inline]
    pub fn resize(&mut self, length: usize) {
        self.reserve(length);
        self.bytes.resize(self.start + length, 0);
    }

    /// Fills its last sector with zeroes.
    pub fn pad(&mut self) {
        self.resize(self.len().next_multiple_of(SECTOR));
    }

    #[inline]
    fn reserve(&mut self, length: usize) {
        if length > self.capacity() {
            self.grow(length);
        }
    }

    #[cold]
    fn grow(&mut self, length: usize) {
        let mut larger = Self::with_capacity(length.max(2 * self.len()));
        larger.bytes.extend_from_slice(self);
        *self = larger;
    }
}

impl Deref for Buffer {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.bytes[self.start..]
    }
}

impl DerefMut for Buffer {
    #[inline]
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.bytes[self.start..]
    }
}
