//! The ids of recent messages, oldest first, by which a repeated publish is known.

use std::collections::VecDeque;
use std::time::Duration;

use super::table::Table;
use crate::{StreamSeq, Time};

const PAGE_LEN: usize = 256;

#[derive(Default)]
pub struct Window {
    /// All but the last are full.
    pages: VecDeque<Page>,
    /// Ids are numbered as they come, wrapping. This is the first page's first.
    base: u32,
    /// How many of the first page are forgotten.
    forgotten: usize,
    /// The number of each id's latest use.
    table: Table,
    hasher: ahash::RandomState,
}

#[derive(Default)]
struct Page {
    entries: Vec<Entry>,
    ids: Vec<u8>,
}

struct Entry {
    seq: StreamSeq,
    time: Time,
    hash: u32,
    id_len: u32,
    id_start: usize,
}

impl Page {
    #[inline]
    fn id(&self, entry: &Entry) -> &[u8] {
        &self.ids[entry.id_start..][..entry.id_len as usize]
    }
}

impl Window {
    #[inline]
    pub fn find(&self, id: &[u8]) -> Option<(StreamSeq, Time)> {
        let (_, entry) = self.get(self.number(self.hash(id), id)?);
        Some((entry.seq, entry.time))
    }

    #[inline]
    pub fn oldest(&self) -> Option<Time> {
        Some(self.pages.front()?.entries[self.forgotten].time)
    }

    pub fn onward(&self, from: StreamSeq) -> impl Iterator<Item = (&[u8], StreamSeq, Time)> {
        let is_early = |entry: &Entry| entry.seq < from;
        let early = self.pages.partition_point(|page| page.entries.last().is_some_and(is_early));
        let all = self.pages.range(early..).flat_map(|page| {
            page.entries.iter().map(|entry| (page.id(entry), entry.seq, entry.time))
        });
        all.skip(if early == 0 { self.forgotten } else { 0 }).skip_while(move |id| id.1 < from)
    }

    pub fn remember(&mut self, id: &[u8], seq: StreamSeq, time: Time) {
        let hash = self.hash(id);
        if let Some(earlier) = self.number(hash, id) {
            self.table.remove(hash, earlier);
        }
        match self.pages.back() {
            None => self.pages.push_back(Page::default()),
            Some(full) if full.entries.len() == PAGE_LEN => {
                let ids = Vec::with_capacity(full.ids.len());
                self.pages.push_back(Page { entries: Vec::with_capacity(PAGE_LEN), ids });
            }
            Some(_) => {}
        }
        let last = self.pages.len() - 1;
        let page = &mut self.pages[last];
        self.table
            .insert(hash, self.base.wrapping_add((last * PAGE_LEN + page.entries.len()) as u32));
        page.entries.push(Entry {
            seq,
            time,
            hash,
            id_len: id.len() as u32,
            id_start: page.ids.len(),
        });
        page.ids.extend_from_slice(id);
    }

    /// Forgets the oldest if it is `age` old at `now`, and returns whether it was.
    #[inline]
    pub fn forget_one(&mut self, now: Time, age: Duration) -> bool {
        self.forget_one_if(|_, time| time.after(age) <= now)
    }

    #[inline]
    pub fn forget_one_if(&mut self, is_old: impl FnOnce(StreamSeq, Time) -> bool) -> bool {
        let Some(page) = self.pages.front() else { return false };
        let entry = &page.entries[self.forgotten];
        if !is_old(entry.seq, entry.time) {
            return false;
        }
        self.table.remove(entry.hash, self.base.wrapping_add(self.forgotten as u32));
        self.forgotten += 1;
        if self.forgotten == page.entries.len() {
            self.pages.pop_front();
            self.base = self.base.wrapping_add(PAGE_LEN as u32);
            self.forgotten = 0;
        }
        true
    }

    #[inline]
    fn hash(&self, id: &[u8]) -> u32 {
        self.hasher.hash_one(id) as u32
    }

    #[inline]
    fn number(&self, hash: u32, id: &[u8]) -> Option<u32> {
        self.table.find(hash, |number| {
            let (page, entry) = self.get(number);
            page.id(entry) == id
        })
    }

    #[inline]
    fn get(&self, number: u32) -> (&Page, &Entry) {
        let place = number.wrapping_sub(self.base) as usize;
        let page = &self.pages[place / PAGE_LEN];
        (page, &page.entries[place % PAGE_LEN])
    }
}
