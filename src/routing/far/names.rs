//! Numbers for the names of clusters and queues, so that a link's interest holds no text.

use ahash::RandomState;
use hashbrown::HashTable;
use slab::Slab;

/// It means something on one shard only, and only while the name is held.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Name(u32);

#[derive(Default)]
pub struct Names {
    /// Each with how often it is held.
    texts: Slab<(Box<[u8]>, usize)>,
    by_text: HashTable<Name>,
    hasher: RandomState,
}

impl Name {
    /// The empty one, which need not be held.
    pub const NONE: Self = Self(0);
    pub const MAX: Self = Self(u32::MAX);

    #[inline]
    fn key(self) -> usize {
        self.0 as usize - 1
    }
}

impl Names {
    #[inline]
    pub fn find(&self, text: &[u8]) -> Option<Name> {
        if text.is_empty() {
            return Some(Name::NONE);
        }
        self.by_text.find(self.hasher.hash_one(text), |&name| self.text(name) == text).copied()
    }

    #[inline]
    pub fn text(&self, name: Name) -> &[u8] {
        if name == Name::NONE { b"" } else { &self.texts[name.key()].0 }
    }

    pub fn queue(&self, name: Name) -> Option<&[u8]> {
        (name != Name::NONE).then(|| self.text(name))
    }

    pub fn hold(&mut self, text: &[u8]) -> Name {
        let name = self.find(text).unwrap_or_else(|| {
            let name = Name(self.texts.insert((text.into(), 0)) as u32 + 1);
            let hash = |name: &Name| self.hasher.hash_one(&*self.texts[name.key()].0);
            self.by_text.insert_unique(hash(&name), name, hash);
            name
        });
        self.hold_again(name)
    }

    pub fn hold_again(&mut self, name: Name) -> Name {
        if name != Name::NONE {
            self.texts[name.key()].1 += 1;
        }
        name
    }

    pub fn release(&mut self, name: Name) {
        if name == Name::NONE {
            return;
        }
        let holds = &mut self.texts[name.key()].1;
        *holds -= 1;
        if *holds == 0 {
            let hash = self.hasher.hash_one(&*self.texts.remove(name.key()).0);
            self.by_text.find_entry(hash, |&other| other == name).expect("it was held").remove();
        }
    }

    #[cfg(test)]
    pub fn is_empty(&self) -> bool {
        self.texts.is_empty()
    }
}
