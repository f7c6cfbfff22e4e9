//! The subjects that have messages, by id and by name.

use std::collections::btree_map::{BTreeMap, Entry};
use std::ops::RangeInclusive;

use slab::Slab;

use super::name::{Name, count_dots};
use super::seqs::{Seqs, Spare};
use super::sorted::Names;
use super::tree::{Node, Run};

const PAGE_LEN: usize = if cfg!(test) { 32 } else { 1024 };

/// Small, so that it packs well, and reused once its subject has no message.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct SubjectId(pub u32);

pub struct Subject {
    pub name: Name,
    pub seqs: Seqs,
}

#[derive(Default)]
pub struct Subjects {
    pages: Pages,
    order: Node,
    len: usize,
    /// How many have each number of dots.
    by_dots: BTreeMap<usize, usize>,
    /// The last that was given a message, which is likely to be asked for next. It may be stale.
    recent: SubjectId,
    spare: Spare,
}

impl Subjects {
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn get(&self, id: SubjectId) -> &Subject {
        self.pages.get(id).expect("a message's subject is known")
    }

    #[inline]
    pub fn find(&self, name: &[u8]) -> Option<&Seqs> {
        let id =
            if self.is_recent(name) { self.recent } else { self.order.find(name, &self.pages)? };
        Some(&self.get(id).seqs)
    }

    /// Starts with the first at `name` or later, and is empty only if there is none.
    pub fn seek(&self, name: &[u8]) -> Run<'_> {
        self.order.seek(name, &self.pages)
    }

    /// Makes it quicker to find or add these next, if they are scattered among many.
    pub fn warm(&self, names: &[&[u8]]) {
        if self.len > 64 * PAGE_LEN && !names.is_sorted() {
            self.order.warm(names);
        }
    }

    /// Whether they all start with `prefix` and have so many dots.
    pub fn are_all(&self, prefix: &[u8], dots: &RangeInclusive<usize>) -> bool {
        let mut extremes =
            self.seek(&[]).first().map(|(_, id)| *id).into_iter().chain(self.order.last());
        self.by_dots.keys().all(|count| dots.contains(count))
            && extremes.all(|id| self.get(id).name.starts_with(prefix))
    }

    /// Returns the subject's id, its last sequence before this or zero, and how many it has now.
    #[inline]
    pub fn push(&mut self, name: &[u8], seq: u64) -> (SubjectId, u64, u64) {
        if !self.is_recent(name) {
            let vacant = self.pages.vacant();
            self.recent = self.order.find_or_insert(name, vacant, &self.pages);
            if self.recent == vacant {
                self.pages.insert(vacant, Subject { name: Name::new(name), seqs: Seqs::One(seq) });
                self.len += 1;
                *self.by_dots.entry(count_dots(name)).or_default() += 1;
                return (vacant, 0, 1);
            }
        }
        let seqs = &mut self.pages.get_mut(self.recent).seqs;
        let previous = seqs.last();
        seqs.push(seq, &mut self.spare);
        (self.recent, previous, seqs.count())
    }

    #[inline]
    pub fn remove(&mut self, id: SubjectId, seq: u64) {
        if !self.pages.get_mut(id).seqs.remove(seq, &mut self.spare) {
            let name = self.pages.name(&id);
            if let Entry::Occupied(mut alike) = self.by_dots.entry(count_dots(name)) {
                *alike.get_mut() -= 1;
                if *alike.get() == 0 {
                    alike.remove();
                }
            }
            self.order.remove(name, &self.pages);
            self.pages.remove(id);
            self.len -= 1;
        }
    }

    #[inline]
    fn is_recent(&self, name: &[u8]) -> bool {
        self.pages.get(self.recent).is_some_and(|subject| *subject.name == *name)
    }
}

/// A slab in pages, so that growth moves little and memory comes back.
#[derive(Default)]
struct Pages {
    pages: Vec<Slab<Subject>>,
    /// Those that are not full.
    with_room: Vec<usize>,
}

impl Pages {
    #[inline]
    fn get(&self, id: SubjectId) -> Option<&Subject> {
        let (page, slot) = split(id);
        self.pages.get(page)?.get(slot)
    }

    #[inline]
    fn get_mut(&mut self, id: SubjectId) -> &mut Subject {
        let (page, slot) = split(id);
        &mut self.pages[page][slot]
    }

    #[inline]
    fn vacant(&self) -> SubjectId {
        let id = match self.with_room.last() {
            Some(&page) => page * PAGE_LEN + self.pages[page].vacant_key(),
            None => self.pages.len() * PAGE_LEN,
        };
        SubjectId(id.try_into().expect("memory runs out long before ids do"))
    }

    fn insert(&mut self, vacant: SubjectId, subject: Subject) {
        let (page, _) = split(vacant);
        if page == self.pages.len() {
            self.pages.push(Slab::with_capacity(if page == 0 { 1 } else { PAGE_LEN }));
            self.with_room.push(page);
        }
        self.pages[page].insert(subject);
        if self.pages[page].len() == PAGE_LEN {
            self.with_room.pop();
        }
    }

    fn remove(&mut self, id: SubjectId) {
        let (number, slot) = split(id);
        let page = &mut self.pages[number];
        if page.len() == PAGE_LEN {
            self.with_room.push(number);
        }
        page.remove(slot);
        // A little is kept, for a queue whose subject comes and goes with each message.
        if page.is_empty() && page.capacity() > 16 {
            *page = Slab::new();
        }
    }
}

impl Names<SubjectId> for Pages {
    #[inline]
    fn name<'a>(&'a self, id: &'a SubjectId) -> &'a [u8] {
        let (page, slot) = split(*id);
        &self.pages[page][slot].name
    }
}

#[inline]
fn split(id: SubjectId) -> (usize, usize) {
    (id.0 as usize / PAGE_LEN, id.0 as usize % PAGE_LEN)
}
