//! The sequences of one subject's messages.

use super::Summary;
use super::block::Block;
use super::directory::{Directory, PART_LEN, Part, Place};
use crate::StreamSeq;

/// Never empty.
pub enum Seqs {
    One(u64),
    Many(Box<Many>),
}

#[derive(Default)]
pub struct Many {
    count: u64,
    older: Option<Box<Directory<Block>>>,
    /// Not empty, and neither is any other.
    newest: Block,
}

/// Each overwrite of a key gives it a second message for a moment, which must not allocate.
pub type Spare = Option<Box<Many>>;

impl Seqs {
    #[inline]
    pub fn count(&self) -> u64 {
        match self {
            Self::One(_) => 1,
            Self::Many(many) => many.count,
        }
    }

    #[inline]
    pub fn first(&self) -> u64 {
        match self {
            Self::One(seq) => *seq,
            Self::Many(many) => many
                .older
                .as_ref()
                .map_or(&many.newest, |older| older.get(Place::default()))
                .first(),
        }
    }

    #[inline]
    pub fn last(&self) -> u64 {
        match self {
            Self::One(seq) => *seq,
            Self::Many(many) => many.newest.last(),
        }
    }

    #[inline]
    pub fn summary(&self) -> Summary {
        Summary {
            count: self.count(),
            first: StreamSeq(self.first()),
            last: StreamSeq(self.last()),
        }
    }

    #[inline]
    pub fn next(&self, from: u64) -> Option<u64> {
        match self {
            Self::One(seq) => (*seq >= from).then_some(*seq),
            Self::Many(many) => {
                let older = many.older_unless_before(from).and_then(|older| {
                    older.onward(from).find_map(|block| block.onward(from).next())
                });
                older.or_else(|| many.newest.onward(from).next())
            }
        }
    }

    pub fn last_up_to(&self, up_to: u64) -> Option<u64> {
        match self {
            Self::One(seq) => (*seq <= up_to).then_some(*seq),
            Self::Many(many) => match many.older_unless_before(up_to) {
                Some(older) => older.backward(up_to).find_map(|block| block.last_up_to(up_to)),
                None => many.newest.last_up_to(up_to),
            },
        }
    }

    #[inline]
    pub fn count_from(&self, from: u64) -> u64 {
        let within = |block: &Block| block.count() - block.place_from(from);
        match self {
            _ if from <= self.first() => self.count(),
            Self::One(_) => 0,
            Self::Many(many) => {
                let older = many
                    .older_unless_before(from)
                    .map_or(0, |older| older.count_from(from, within));
                older + within(&many.newest) as u64
            }
        }
    }

    #[inline]
    pub fn push(&mut self, seq: u64, spare: &mut Spare) {
        match self {
            Self::Many(many) => many.push(seq),
            Self::One(first) => {
                let mut many = spare.take().unwrap_or_default();
                many.count = 1;
                many.newest.restart(*first);
                many.push(seq);
                *self = Self::Many(many);
            }
        }
    }

    /// `seq` must be there. Returns false, and does nothing, if it is the only one.
    #[inline]
    pub fn remove(&mut self, seq: u64, spare: &mut Spare) -> bool {
        let Self::Many(many) = self else { return false };
        many.remove(seq);
        if many.count == 1 {
            let only = Self::One(many.newest.first());
            if let Self::Many(many) = std::mem::replace(self, only) {
                *spare = Some(many);
            }
        }
        true
    }
}

impl Many {
    /// The older blocks, unless all that they hold is sure to be before `seq`.
    #[inline]
    fn older_unless_before(&self, seq: u64) -> Option<&Directory<Block>> {
        self.older.as_deref().filter(|_| seq < self.newest.first())
    }

    #[inline]
    fn push(&mut self, seq: u64) {
        self.count += 1;
        if self.newest.count() < PART_LEN {
            return self.newest.push(seq);
        }
        let mut full = std::mem::take(&mut self.newest);
        full.shrink();
        self.older.get_or_insert_default().push(full.first(), full);
        self.newest.restart(seq);
    }

    #[inline]
    fn remove(&mut self, seq: u64) {
        const SMALL: usize = PART_LEN / 8;
        self.count -= 1;
        let Some(older) = &mut self.older else { return self.newest.remove(seq) };
        if seq >= self.newest.first() {
            self.newest.remove(seq);
            if let (0, Some(last)) = (self.newest.count(), older.last()) {
                self.newest = older.remove(last);
            }
        } else if let Some(place) = older.locate(seq) {
            older.update(place, |block| block.remove(seq));
            match older.get(place).count() {
                0 => _ = older.remove(place),
                1..=SMALL => older.join_small(place),
                _ => {}
            }
        }
        if older.is_empty() {
            self.older = None;
        }
    }
}
