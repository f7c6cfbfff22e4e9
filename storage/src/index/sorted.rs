//! A short list of things in the order of their names, which are costly to reach.
//!
//! Beside each is its head: the first few bytes after the prefix that they all share. A search
//! looks at a name only where heads tie.

use std::cmp::Ordering;

use super::name::{Name, compare, shared_len, strip};

/// Room is added this much at a time, since doubling would waste a third.
const GROWTH: usize = 16;

/// A search looks at one head in so many, and then between two of those.
const STRIDE: usize = if cfg!(test) { 2 } else { 8 };

/// A name's first bytes, as a number that sorts as they do.
pub trait Head: Copy + Ord {
    fn of(rest: &[u8]) -> Self;
}

impl Head for u64 {
    #[inline]
    fn of(rest: &[u8]) -> Self {
        match rest.first_chunk() {
            Some(bytes) => Self::from_be_bytes(*bytes),
            None => rest
                .iter()
                .zip(1..)
                .fold(0, |head, (byte, place)| head | Self::from(*byte) << (64 - 8 * place)),
        }
    }
}

impl Head for u32 {
    #[inline]
    fn of(rest: &[u8]) -> Self {
        rest.first_chunk()
            .map_or_else(|| (u64::of(rest) >> 32) as Self, |bytes| Self::from_be_bytes(*bytes))
    }
}

pub trait Names<T> {
    fn name<'a>(&'a self, item: &'a T) -> &'a [u8];
}

/// For things that are their own names.
impl Names<Name> for () {
    #[inline]
    fn name<'a>(&'a self, item: &'a Name) -> &'a [u8] {
        item
    }
}

pub struct Sorted<H, T> {
    prefix: Name,
    items: Vec<(H, T)>,
}

impl<H, T> Default for Sorted<H, T> {
    fn default() -> Self {
        Self { prefix: Name::default(), items: Vec::new() }
    }
}

impl<H: Head, T> Sorted<H, T> {
    /// Each after its head.
    #[inline]
    pub fn items(&self) -> &[(H, T)] {
        &self.items
    }

    /// Brings the items into the cache, without waiting for them.
    #[inline]
    pub fn touch(&self) {
        let per_line = (64 / size_of::<(H, T)>()).max(1);
        self.items.iter().step_by(per_line).for_each(|(head, _)| _ = std::hint::black_box(*head));
    }

    /// As `binary_search` on a slice.
    #[inline]
    pub fn search(&self, name: &[u8], names: &impl Names<T>) -> Result<usize, usize> {
        let head = match strip(name, &self.prefix) {
            Ok(rest) => H::of(rest),
            Err(Ordering::Less) => return Err(0),
            Err(_) => return Err(self.items.len()),
        };
        // In a binary search each miss of the cache would wait for the one before it.
        let strides = self.items.as_chunks::<STRIDE>().0.iter();
        let near = strides.filter(|stride| stride[STRIDE - 1].0 < head).count() * STRIDE;
        let start = near
            + self.items[near..].iter().take(STRIDE).filter(|(other, _)| *other < head).count();
        let tied = match &self.items[start..] {
            [_, (second, _), ..] if *second == head => {
                self.items[start..].partition_point(|(other, _)| *other == head)
            }
            [(first, _), ..] if *first == head => 1,
            _ => return Err(start),
        };
        let found = self.items[start..][..tied]
            .binary_search_by(|(_, item)| compare(names.name(item), name));
        found.map(|place| start + place).map_err(|place| start + place)
    }

    /// `names` need not know `item` yet.
    pub fn insert(&mut self, place: usize, name: &[u8], item: T, names: &impl Names<T>) {
        if self.items.is_empty() {
            self.prefix = Name::new(name);
        } else if !name.starts_with(&self.prefix) {
            self.set_prefix(Name::new(&name[..shared_len(name, &self.prefix)]), names);
        }
        if self.items.len() == self.items.capacity() {
            self.items.reserve_exact(self.items.len().clamp(1, GROWTH));
        }
        self.items.insert(place, (H::of(&name[self.prefix.len()..]), item));
    }

    pub fn remove(&mut self, place: usize) -> T {
        let (_, item) = self.items.remove(place);
        if self.items.capacity() > self.items.len() + 2 * GROWTH {
            self.items.shrink_to_fit();
        }
        item
    }

    pub fn split_off(&mut self, place: usize, names: &impl Names<T>) -> Self {
        let mut later =
            Self { prefix: Name::new(&self.prefix), items: self.items.split_off(place) };
        self.items.shrink_to_fit();
        self.lengthen_prefix(names);
        later.lengthen_prefix(names);
        later
    }

    fn lengthen_prefix(&mut self, names: &impl Names<T>) {
        if let [(_, first), .., (_, last)] = &self.items[..] {
            let (first, last) = (names.name(first), names.name(last));
            let shared = shared_len(first, last);
            if shared > self.prefix.len() {
                self.set_prefix(Name::new(&first[..shared]), names);
            }
        }
    }

    fn set_prefix(&mut self, prefix: Name, names: &impl Names<T>) {
        for (old, item) in &mut self.items {
            *old = H::of(&names.name(item)[prefix.len()..]);
        }
        self.prefix = prefix;
    }
}
