//! Where a stream's messages lie: the older ones in blocks, which are files that never change, and
//! the newer ones in batches, which are in memory until a checkpoint makes blocks of them.

mod build;
mod cache;
mod file;
mod flaws;
mod live;
mod merging;
mod run;

use std::sync::Arc;

pub(crate) use self::build::{Build, Built, Source, Spoilt, write_index};
pub(crate) use self::cache::{Cache, Fetched};
pub(crate) use self::file::{
    BlockFile, BlockId, Extent, Indexed, index_record, index_records, moved_record, runs,
    visit_index_record,
};
pub(crate) use self::flaws::{Copies, Flaws};
pub(crate) use self::live::{Live, within};
pub(crate) use self::merging::{Shape, next_merge};
pub(crate) use self::run::{Run, Runs};
use crate::root::BlockName;
use crate::{Durability, Stored, StreamSeq, Time, Tuning};

/// A stream has one for its messages and one for the ids of its duplicate window.
#[derive(Default)]
pub(crate) struct Shelf {
    pub blocks: Vec<Block>,
    pub batches: Vec<Batch>,
    /// The checkpoint files hold the batches' messages up to here. Zero if they hold none.
    pub inline_last: u64,
    pub flaws: Flaws,
}

pub(crate) struct Block {
    pub file: Arc<BlockFile>,
    pub live: Live,
    /// Since the last checkpoint.
    pub is_changed: bool,
}

#[derive(Default)]
pub(crate) struct Batch {
    pub first: u64,
    pub last: u64,
    pub runs: Runs,
    pub live: Live,
    /// Of all the messages that it was given.
    pub bytes: u64,
    /// It takes no more.
    pub is_closed: bool,
}

impl Batch {
    #[inline]
    pub fn push(&mut self, message: &Stored, tuning: &Tuning) {
        let size = size(message);
        if self.bytes == 0 {
            self.first = message.seq.0;
        }
        self.last = message.seq.0;
        self.runs.push(message, tuning.run_bytes);
        self.live.push(message.seq.0, size);
        self.bytes += size;
        self.is_closed = self.bytes >= tuning.block_bytes;
    }
}

impl Shelf {
    /// It must be later than all before it.
    #[inline]
    pub fn push(&mut self, message: &Stored, tuning: &Tuning) {
        match self.batches.last_mut() {
            Some(batch) if !batch.is_closed => batch.push(message, tuning),
            _ => self.batches.push_mut(Batch::default()).push(message, tuning),
        }
    }

    #[inline]
    pub fn remove(&mut self, seq: u64, size: u64) {
        if let Some(batch) = self.batches.iter_mut().rfind(|batch| batch.first <= seq) {
            batch.live.remove(seq, size);
        } else if let Some(place) = self.block_of(seq) {
            let block = &mut self.blocks[place];
            block.live.remove(seq, size);
            block.is_changed = true;
        }
    }

    pub fn remove_below(&mut self, seq: u64) {
        for block in self.blocks.iter_mut().take_while(|block| block.file.id.first < seq) {
            block.is_changed |= block.live.remove_below(seq);
        }
        for batch in &mut self.batches {
            batch.live.remove_below(seq);
        }
    }

    #[inline]
    pub fn batch_of(&self, seq: u64) -> Option<&Batch> {
        self.batches.iter().rfind(|batch| batch.first <= seq)
    }

    #[inline]
    pub fn block_of(&self, seq: u64) -> Option<usize> {
        self.blocks.partition_point(|block| block.file.id.first <= seq).checked_sub(1)
    }

    /// The first sequence of the batch or block that holds `seq`.
    pub fn home_of(&self, seq: u64) -> Option<u64> {
        let batch = self.batch_of(seq).map(|batch| batch.first);
        batch.or_else(|| Some(self.blocks[self.block_of(seq)?].file.id.first))
    }

    /// `None` if the block is no longer the shelf's.
    pub fn place_of(&self, id: BlockId) -> Option<usize> {
        self.block_of(id.first).filter(|place| self.blocks[*place].file.id == id)
    }

    /// Puts a new block in the place of its sources.
    pub fn install(&mut self, built: &Built) {
        let (first, last) = (built.file.id.first, built.file.id.name.last);
        let start = self.blocks.partition_point(|block| block.file.id.first < first);
        let end = self.blocks.partition_point(|block| block.file.id.first <= last);
        let mut live = Live::default();
        if built.is_from_memory {
            let count = self.batches.partition_point(|batch| batch.first <= last);
            self.batches.drain(..count).for_each(|mut batch| live.absorb(&mut batch.live));
        }
        for block in &mut self.blocks[start..end] {
            live.absorb(&mut block.live);
            self.flaws.remove(&block.file.id.name.number);
        }
        let is_changed = live.bytes() != built.file.bytes;
        self.blocks.splice(start..end, [Block { file: built.file.clone(), live, is_changed }]);
    }

    pub fn names(&self) -> impl Iterator<Item = BlockName> {
        self.blocks.iter().map(|block| block.file.id.name)
    }
}

/// As the index counts it, which is within a few bytes of the room that it takes.
#[inline]
pub(crate) fn size(message: &Stored) -> u64 {
    Durability::File.size(message.subject.len(), message.headers_len, message.body.len())
}

/// How an id of the duplicate window is kept.
#[inline]
pub(crate) fn id_as_message(id: &[u8], seq: StreamSeq, time: Time) -> Stored<'_> {
    Stored { seq, time, subject: id, body: &[], headers_len: 0, deadline: None }
}
