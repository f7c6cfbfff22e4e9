//! The blocks of a logged stream that are damaged, and the good copies that have been found of their
//! messages. A checkpoint writes such a block again once it lacks nothing.
//!
//! None of this is stored. After a restart the damage is found again.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use roaring::RoaringTreemap;

use super::{BlockFile, Run, Shelf, within};
use crate::{Read, Stored};

/// By the blocks' numbers.
pub(crate) type Flaws = BTreeMap<u64, Flaw>;

#[derive(Default)]
pub(crate) struct Flaw {
    /// Messages that the block does not give, and of which there is no copy yet.
    wanted: RoaringTreemap,
    copies: Copies,
}

/// The runs may overlap, since each peer gives what it can.
#[derive(Clone, Default)]
pub(crate) struct Copies(Vec<Arc<Run>>);

impl Copies {
    pub fn get(&self, seq: u64) -> Option<Stored<'_>> {
        let runs = self.0.iter();
        runs.filter(|run| (run.first()..=run.last()).contains(&seq)).find_map(|run| run.get(seq))
    }

    pub fn memory(&self) -> usize {
        self.0.iter().map(|run| run.memory()).sum()
    }
}

impl Flaw {
    pub fn wanted(&self) -> &RoaringTreemap {
        &self.wanted
    }

    pub fn copies(&self) -> &Copies {
        &self.copies
    }

    /// `None` leaves the message to its block.
    #[cold]
    pub fn read(&self, seq: u64) -> Option<Read<'_>> {
        let pending = self.wanted.contains(seq).then_some(Read::Pending);
        pending.or_else(|| self.copies.get(seq).map(Read::Ready))
    }

    /// Keeps those of `messages`, which are in order, that are wanted. Returns the last of them.
    pub fn mend<'a>(&mut self, messages: impl Iterator<Item = Stored<'a>>) -> Option<u64> {
        let mut run = Run::default();
        messages.filter(|it| self.wanted.remove(it.seq.0)).for_each(|message| run.push(&message));
        (!run.is_empty()).then(|| self.copies.0.push_mut(Arc::new(run)).last())
    }

    /// For messages that are no longer needed.
    pub fn forget_wanted(&mut self) {
        self.wanted.clear();
    }
}

impl Shelf {
    /// That of the block which holds `seq`.
    #[inline]
    pub fn flaw_at(&self, seq: u64) -> Option<&Flaw> {
        if self.flaws.is_empty() { None } else { self.flaw(&self.blocks[self.block_of(seq)?].file) }
    }

    pub fn flaw(&self, block: &BlockFile) -> Option<&Flaw> {
        self.flaws.get(&block.id.name.number)
    }

    pub fn flaw_at_mut(&mut self, seq: u64) -> Option<&mut Flaw> {
        let place = self.block_of(seq)?;
        self.flaws.get_mut(&self.blocks[place].file.id.name.number)
    }

    #[inline]
    pub fn lacks(&self, seq: u64) -> bool {
        self.flaw_at(seq).is_some_and(|flaw| flaw.wanted.contains(seq))
    }

    /// It cannot be copied as things stand.
    pub fn is_lacking(&self, block: &BlockFile) -> bool {
        self.flaw(block).is_some_and(|flaw| !flaw.wanted.is_empty())
    }

    /// Says that the block at `place` does not give these. With none, only its index is damaged.
    /// Returns whether it was thought sound.
    pub fn spoil(&mut self, place: usize, ranges: &[RangeInclusive<u64>]) -> bool {
        let block = &mut self.blocks[place];
        let number = block.file.id.name.number;
        let was_sound = !self.flaws.contains_key(&number);
        let Flaw { wanted, copies } = self.flaws.entry(number).or_default();
        for range in ranges {
            let live = within(block.live.seqs(), range.clone());
            wanted.extend(live.filter(|seq| copies.get(*seq).is_none()));
        }
        was_sound
    }

    /// Stops wanting what has been removed. Returns whether some block lacks nothing any more.
    pub fn review_flaws(&mut self) -> bool {
        let mut flaws = std::mem::take(&mut self.flaws);
        for block in &mut self.blocks {
            if let Some((number, mut flaw)) = flaws.remove_entry(&block.file.id.name.number) {
                flaw.wanted &= block.live.seqs();
                self.flaws.insert(number, flaw);
            }
        }
        self.flaws.values().any(|flaw| flaw.wanted.is_empty())
    }
}
