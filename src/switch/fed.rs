//! The subjects that a message has had in one importer of its stream.
//!
//! Imports may overlap, and a queue group must still get the message once.

use std::ops::Range;

use hashbrown::HashTable;

use super::SPARE_BYTES_MAX;

#[derive(Default)]
pub struct Fed {
    /// One after the other.
    subjects: Vec<u8>,
    /// Empty until there is a second, as there seldom is.
    places: HashTable<Range<usize>>,
    hasher: ahash::RandomState,
}

impl Fed {
    #[inline]
    pub fn clear(&mut self) {
        self.subjects.clear();
        if !self.places.is_empty() {
            self.places.clear();
            self.subjects.shrink_to(SPARE_BYTES_MAX);
        }
    }

    /// Returns the subject that `write` appends, unless it fails or that is a repeat.
    #[inline]
    pub fn add(&mut self, write: impl FnOnce(&mut Vec<u8>) -> bool) -> Option<&[u8]> {
        let start = self.subjects.len();
        let is_new = write(&mut self.subjects) && (start == 0 || self.index(start));
        is_new.then(|| &self.subjects[start..])
    }

    /// Keeps the last subject, which begins at `start`, if it is new.
    #[inline(never)]
    fn index(&mut self, start: usize) -> bool {
        let Self { subjects, places, hasher } = self;
        let hash = |place: &Range<usize>| hasher.hash_one(&subjects[place.clone()]);
        if places.is_empty() {
            places.insert_unique(hash(&(0..start)), 0..start, hash);
        }
        let last = start..subjects.len();
        let last_hash = hash(&last);
        if places.find(last_hash, |place| subjects[place.clone()] == subjects[start..]).is_some() {
            subjects.truncate(start);
            return false;
        }
        places.insert_unique(last_hash, last, hash);
        true
    }
}
