//! Every message's time, subject and size, by sequence.

use std::ops::RangeInclusive;

use super::chunk::{Chunk, Row};
use super::directory::{Directory, Part, Place};
use super::subjects::SubjectId;
use crate::Time;

#[derive(Default)]
pub struct Log {
    /// The last is open, and no other is empty.
    chunks: Directory<Chunk>,
}

/// A message that is there.
#[derive(Clone, Copy)]
pub struct Entry<'a> {
    chunk: &'a Chunk,
    place: usize,
}

impl Entry<'_> {
    #[inline]
    pub fn seq(self) -> u64 {
        self.chunk.seq(self.place)
    }

    #[inline]
    pub fn time(self) -> Time {
        self.chunk.time(self.place)
    }

    #[inline]
    pub fn subject(self) -> SubjectId {
        self.chunk.subject(self.place)
    }

    #[inline]
    pub fn size(self) -> u32 {
        self.chunk.size(self.place)
    }
}

impl Log {
    #[inline]
    pub fn push(&mut self, row: Row) {
        let open = self.chunks.last().filter(|last| self.chunks.get(*last).has_room());
        match open {
            Some(open) => self.chunks.update(open, |chunk| chunk.push(row)),
            None => self.open_with(row),
        }
    }

    fn open_with(&mut self, row: Row) {
        let full = self.chunks.last();
        let room = full.map(|full| self.chunks.update(full, Chunk::seal));
        let mut chunk = Chunk::open(room.unwrap_or_default());
        chunk.push(row);
        self.chunks.push(row.seq, chunk);
        match full {
            Some(full) if self.chunks.get(full).count() == 0 => _ = self.chunks.remove(full),
            Some(full) => self.chunks.join_small(full),
            None => {}
        }
    }

    /// Returns the message's subject and size.
    #[inline]
    pub fn remove(&mut self, seq: u64) -> Option<(SubjectId, u32)> {
        let at = self.chunks.locate(seq)?;
        let chunk = self.chunks.get(at);
        let place = chunk.find(seq)?;
        let removed = (chunk.subject(place), chunk.size(place));
        self.chunks.update(at, |chunk| chunk.remove(place));
        if self.chunks.get(at).is_sparse() && Some(at) != self.chunks.last() {
            self.tidy(at);
        }
        Some(removed)
    }

    #[inline]
    fn tidy(&mut self, at: Place) {
        if self.chunks.get(at).count() == 0 {
            self.chunks.remove(at);
        } else if at != Place::default() {
            // The first is most likely on its way out.
            self.chunks.update(at, Chunk::repack);
            self.chunks.join_small(at);
        }
    }

    #[inline]
    pub fn get(&self, seq: u64) -> Option<Entry<'_>> {
        let chunk = self.chunks.get(self.chunks.locate(seq)?);
        Some(Entry { chunk, place: chunk.find(seq)? })
    }

    #[inline]
    pub fn onward(&self, from: u64) -> impl Iterator<Item = Entry<'_>> {
        let mut chunks = self.chunks.onward(from);
        let mut current = chunks.next();
        let mut next = current.map_or(0, |chunk| chunk.place_from(from));
        std::iter::from_fn(move || {
            loop {
                let chunk = current?;
                if let Some(place) = chunk.live_from(next) {
                    next = place + 1;
                    return Some(Entry { chunk, place });
                }
                (current, next) = (chunks.next(), 0);
            }
        })
    }

    pub fn backward(&self, up_to: u64) -> impl Iterator<Item = Entry<'_>> {
        self.chunks.backward(up_to).flat_map(move |chunk| {
            let end = chunk.place_from(up_to.saturating_add(1));
            chunk.live_below(end).map(move |place| Entry { chunk, place })
        })
    }

    /// Ranges that hold all the messages from `from` on. They may touch, and the first may be early.
    pub fn spans(&self, from: u64) -> impl Iterator<Item = RangeInclusive<u64>> {
        self.chunks.onward(from).flat_map(Chunk::spans).skip_while(move |span| *span.end() < from)
    }

    pub fn count_from(&self, from: u64) -> u64 {
        self.chunks.count_from(from, |chunk| chunk.count_from(from))
    }
}
