//! A short list of things in the order of their names, which are costly to reach.
//!
//! Beside each is its head: the first four bytes after the prefix that they all share. A search
//! looks at a name only where heads tie.

use super::name::{Name, shared_len};

/// Room is added this much at a time, since doubling would waste a third.
const GROWTH: usize = 16;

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

pub struct Sorted<T> {
    prefix: Name,
    items: Vec<(u32, T)>,
}

impl<T> Default for Sorted<T> {
    fn default() -> Self {
        Self { prefix: Name::default(), items: Vec::new() }
    }
}

impl<T> Sorted<T> {
    /// Each after its head.
    #[inline]
    pub fn items(&self) -> &[(u32, T)] {
        &self.items
    }

    /// As `binary_search` on a slice.
    #[inline]
    pub fn search(&self, name: &[u8], names: &impl Names<T>) -> Result<usize, usize> {
        let Some(rest) = name.strip_prefix(&*self.prefix) else {
            return Err(if *name < *self.prefix { 0 } else { self.items.len() });
        };
        let head = head(rest);
        let start = self.items.partition_point(|(other, _)| *other < head);
        let tied = match &self.items[start..] {
            [_, (second, _), ..] if *second == head => {
                self.items[start..].partition_point(|(other, _)| *other == head)
            }
            [(first, _), ..] if *first == head => 1,
            _ => return Err(start),
        };
        let found =
            self.items[start..][..tied].binary_search_by(|(_, item)| names.name(item).cmp(name));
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
        self.items.insert(place, (head(&name[self.prefix.len()..]), item));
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
            *old = head(&names.name(item)[prefix.len()..]);
        }
        self.prefix = prefix;
    }
}

#[inline]
fn head(rest: &[u8]) -> u32 {
    u32::from_be_bytes(match *rest {
        [] => [0; 4],
        [first] => [first, 0, 0, 0],
        [first, second] => [first, second, 0, 0],
        [first, second, third] => [first, second, third, 0],
        [first, second, third, fourth, ..] => [first, second, third, fourth],
    })
}
