//! What a source remembers for the laggards that are copying it: how the part of it that they have
//! already has changed since.
//!
//! All of it may be forgotten at any time. A laggard is then told of every gap and annex again.

use std::collections::VecDeque;

use hashbrown::HashMap;

use super::format::{Bookmark, Cursor};
use crate::{StreamSeq, rare};

/// For one stream. The oldest gives way.
const TRANSFERS_MAX: usize = 8;
/// A transfer that falls further behind is forgotten.
const BEHIND_MAX: usize = 1 << 18;

#[derive(Default)]
pub(crate) struct Transfers(Vec<Transfer>);

pub(super) struct Transfer {
    id: u64,
    /// That of the cursor which it began with.
    nonce: u64,
    /// The laggard's last sequence then. It may have messages up to here that have long gone.
    pub sweep_end: StreamSeq,
    /// The laggard has never had what was erased up to this entry, or has erased it.
    pub erased_at: u64,
    /// No part has had a later message.
    reach: StreamSeq,
    /// Items are numbered as they come. Those before `had` are dropped, and those before `sent`
    /// must not change.
    items: VecDeque<Item>,
    had: u64,
    sent: u64,
    items_max: usize,
    /// The number of the item with which an annex last began anew, or ended.
    restarts: HashMap<u64, u64>,
    is_used: bool,
}

#[derive(Clone, Copy)]
pub(super) enum Item {
    /// Which annexes there are.
    Roll,
    /// An annex's id, and the place of one of its entries. It is deleted if it has no first.
    Entry(u64, usize),
    Removed(StreamSeq, StreamSeq),
}

impl Transfers {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline]
    pub fn removed(&mut self, seq: StreamSeq) {
        if !self.0.is_empty() {
            rare!("a message is removed during a snapshot");
            self.note(|transfer| transfer.removed(seq));
        }
    }

    /// `entries` is how many the annex has now.
    #[inline]
    pub fn annex_changed(&mut self, id: u64, entries: usize) {
        if !self.0.is_empty() {
            rare!("an annex changes during a snapshot");
            self.note(|transfer| transfer.annex_changed(id, entries));
        }
    }

    /// Forgets those that have not been used since the last call.
    pub fn age(&mut self) {
        self.0.retain_mut(|transfer| std::mem::take(&mut transfer.is_used));
    }

    /// The transfer that `cursor` is of, or else a new one, and the place in it.
    pub(super) fn resume(
        &mut self,
        cursor: &Cursor,
        begin: impl FnOnce() -> Transfer,
    ) -> (&mut Transfer, Bookmark) {
        let Bookmark { transfer: id, items, .. } = cursor.bookmark;
        let known = self.0.iter().position(|it| it.id == id && (it.had..=it.sent).contains(&items));
        let begun = self.0.iter().position(|it| it.nonce == cursor.nonce && it.had == 0);
        let transfer = match known.or(begun) {
            Some(place) => &mut self.0[place],
            None => {
                self.0.drain(..self.0.len().saturating_sub(TRANSFERS_MAX - 1));
                self.0.push_mut(begin())
            }
        };
        let start = Bookmark { transfer: transfer.id, ..Bookmark::default() };
        let bookmark = if known.is_some() { cursor.bookmark } else { start };
        transfer.items.drain(..(bookmark.items - transfer.had) as usize);
        (transfer.had, transfer.is_used) = (bookmark.items, true);
        transfer.restarts.retain(|_, number| *number >= bookmark.items);
        (transfer, bookmark)
    }

    #[cold]
    fn note(&mut self, note: impl Fn(&mut Transfer)) {
        self.0.retain_mut(|transfer| {
            note(transfer);
            transfer.items.len() <= transfer.items_max
        });
    }
}

impl Transfer {
    /// `annexes` are their ids, with how many entries they have.
    pub fn new(id: u64, cursor: &Cursor, annexes: impl Iterator<Item = (u64, usize)>) -> Self {
        let entries =
            annexes.flat_map(|(id, entries)| (0..entries).map(move |place| Item::Entry(id, place)));
        let items: VecDeque<_> = [Item::Roll].into_iter().chain(entries).collect();
        Self {
            id,
            nonce: cursor.nonce,
            sweep_end: cursor.last_seq,
            erased_at: cursor.applied,
            reach: cursor.last_seq,
            items_max: items.len() + BEHIND_MAX,
            items,
            had: 0,
            sent: 0,
            restarts: HashMap::new(),
            is_used: true,
        }
    }

    /// Those that the laggard has not had, with `None` for any that a later one makes void.
    pub fn items(&self) -> impl Iterator<Item = Option<Item>> {
        (self.had..).zip(&self.items).map(|(number, item)| match item {
            Item::Entry(id, _) if self.restarts.get(id).is_some_and(|last| *last > number) => None,
            item => Some(*item),
        })
    }

    /// A part has been made.
    pub fn advance(&mut self, bookmark: Bookmark, last_seq: StreamSeq) {
        (self.sent, self.reach) = (self.sent.max(bookmark.items), self.reach.max(last_seq));
    }

    fn end(&self) -> u64 {
        self.had + self.items.len() as u64
    }

    fn removed(&mut self, seq: StreamSeq) {
        let is_unsent = self.end() > self.sent;
        match self.items.back_mut() {
            _ if seq > self.reach => {}
            Some(Item::Removed(_, last)) if is_unsent && last.next() == seq => *last = seq,
            _ => self.items.push_back(Item::Removed(seq, seq)),
        }
    }

    fn annex_changed(&mut self, id: u64, entries: usize) {
        if entries <= 1 {
            self.restarts.insert(id, self.end());
        }
        self.items.push_back(Item::Entry(id, entries.saturating_sub(1)));
    }
}
