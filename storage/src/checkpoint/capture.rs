//! Adds one stream to a plan: what has changed, and the blocks that are to be written for it.
//!
//! The records describe the stream as it will be once those blocks exist.

use std::ops::Range;

use fastrand::Rng;
use roaring::RoaringTreemap;

use super::{Head, Plan, Record, ShelfKind};
use crate::blocks::{Batch, BlockId, Build, Live, Run, Shape, Shelf, Source, next_merge};
use crate::root::BlockName;
use crate::store::{Annex, Log, Stream};
use crate::{Durability, Root};

/// What a stream was left in need of.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Tidying {
    #[default]
    None,
    /// Its oldest block is sparse, and may yet empty by itself.
    WhenIdle,
    /// The allowance ran out.
    Soon,
}

pub(crate) struct Capture<'a> {
    pub plan: &'a mut Plan,
    pub root: &'a Root,
    pub random: &'a mut Rng,
    /// Whether to record every stream as if nothing had been recorded before.
    pub is_whole: bool,
    /// Whether to replace the blocks that have held erased messages.
    pub is_erasing: bool,
    pub inline_bytes: u64,
    /// How many bytes may still be copied from one block to another.
    pub allowance: &'a mut u64,
}

impl Capture<'_> {
    /// The stream must be between entries, and must have files.
    pub fn stream(&mut self, stream: &mut Stream) -> Tidying {
        let (state, files) = (&stream.state, &mut stream.files);
        let is_whole = std::mem::take(&mut files.is_unrecorded) || self.is_whole;
        let (asset, index) = (files.asset, state.index());
        let mut describe = Vec::new();
        if state.is_described() {
            state.describe().encode(&mut describe);
        }
        let head = Head {
            is_whole,
            is_deferred: state.durability() == Durability::Deferred,
            applied: files.applied,
            last_seq: index.last_seq(),
            last_time: index.last_time(),
            describe: &describe,
            lost: stream.lost.clone(),
        };
        self.plan.record(&Record::Stream(asset, head));
        if let Some(log) = stream.replica.as_mut().and_then(|replica| replica.log.as_mut()) {
            // No journal keeps an erase for a follower, so recovery learns of it from this.
            self.log(asset, log, if self.is_erasing { Vec::new() } else { files.erased.clone() });
        }

        for annex in files.deleted_annexes.drain(..) {
            let entries = Vec::new();
            self.plan.record(&Record::Annex { asset, annex, applied: 0, kept: 0, entries });
        }
        for annex in stream.annexes.values_mut() {
            self.annex(asset, annex, is_whole);
        }

        let erased = if self.is_erasing { &files.erased[..] } else { &[] };
        if files.is_inline_in_base && !erased.is_empty() {
            self.plan.scrubbed.push(asset);
        }
        files.ids.remove_below(state.ids().next().map_or(u64::MAX, |(_, seq, _)| seq.0));
        let (is_strict, is_packed) = (stream.replica.is_some(), state.limits().is_compressed);
        let mut shelf = |kind, shelf: &mut Shelf, erased| {
            let mut capture =
                ShelfCapture { capture: self, asset, kind, is_whole, is_strict, is_packed };
            let tidying = capture.blocks(shelf, erased);
            capture.batches(shelf);
            tidying
        };
        let tidying = shelf(ShelfKind::Messages, &mut files.messages, erased);
        tidying.max(shelf(ShelfKind::Ids, &mut files.ids, &[]))
    }

    fn log(&mut self, asset: u64, log: &mut Log, erased: Vec<u64>) {
        let entries = std::mem::take(&mut log.entries);
        let unapplied = entries.len() as u64;
        self.plan.record(&Record::Replica { asset, log: Box::new(log.clone()), unapplied, erased });
        if unapplied > 0 {
            self.plan.record(&Record::Entries(asset, entries.iter().cloned().collect()));
            log.entries = entries;
        }
    }

    fn annex(&mut self, asset: u64, annex: &mut Annex, is_whole: bool) {
        let kept = if is_whole { 0 } else { annex.recorded };
        if let Some(id) = annex.asset.filter(|_| kept < annex.entries.len()) {
            let entries = annex.entries[kept..].iter().map(|entry| &**entry).collect();
            let (applied, kept) = (annex.applied, kept as u64);
            self.plan.record(&Record::Annex { asset, annex: id, applied, kept, entries });
            annex.recorded = annex.entries.len();
        }
    }
}

struct ShelfCapture<'a, 'b> {
    capture: &'a mut Capture<'b>,
    asset: u64,
    kind: ShelfKind,
    is_whole: bool,
    /// As [`Build::is_strict`].
    is_strict: bool,
    is_packed: bool,
}

impl ShelfCapture<'_, '_> {
    fn blocks(&mut self, shelf: &mut Shelf, erased: &[u64]) -> Tidying {
        for block in shelf.blocks.extract_if(.., |block| block.live.is_empty()) {
            self.record_block(block.file.id, RoaringTreemap::new());
            self.capture.plan.emptied.push(block.file.id.name);
        }
        let (mut place, mut tidying) = (0, Tidying::None);
        while let Some(block) = shelf.blocks.get(place) {
            let id = block.file.id;
            let shapes = shelf.blocks[place..]
                .iter()
                .take_while(|block| !shelf.is_lacking(&block.file))
                .map(|block| Shape { live: block.live.bytes(), written: block.file.bytes });
            let mut count = next_merge(shapes, self.capture.root.tuning());
            let (is_flawed, is_lacking) =
                (shelf.flaw(&block.file).is_some(), shelf.is_lacking(&block.file));
            count = count.max((is_flawed && !is_lacking).into());
            if count > 0 && *self.capture.allowance == 0 {
                (count, tidying) = (0, Tidying::Soon);
            } else if count == 1 && place == 0 && block.is_changed && !is_flawed {
                (count, tidying) = (0, Tidying::WhenIdle);
            }
            // One that lacks something is replaced as soon as it is repaired.
            if !is_lacking && erased.iter().any(|seq| (id.first..=id.name.last).contains(seq)) {
                count = count.max(1);
            }
            let block = &mut shelf.blocks[place];
            if count > 0 {
                self.merge(shelf, place..place + count);
            } else if std::mem::take(&mut block.is_changed) || self.is_whole {
                self.record_block(id, block.live.compact().clone());
            }
            place += count.max(1);
        }
        tidying
    }

    fn merge(&mut self, shelf: &mut Shelf, places: Range<usize>) {
        let (mut live, mut sources) = (Live::default(), Vec::new());
        for block in &mut shelf.blocks[places] {
            live.absorb(&mut block.live);
            let flaw = shelf.flaws.get(&block.file.id.name.number);
            sources
                .push((block.file.clone(), flaw.map(|it| it.copies().clone()).unwrap_or_default()));
            self.record_block(block.file.id, RoaringTreemap::new());
            self.capture.plan.replaced.push(block.file.id.name);
        }
        *self.capture.allowance = self.capture.allowance.saturating_sub(live.bytes());
        let (first, last) = (sources[0].0.id.first, sources[sources.len() - 1].0.id.name.last);
        self.build(first, last, live, Source::Blocks(sources));
    }

    fn batches(&mut self, shelf: &mut Shelf) {
        shelf.batches.retain(|batch| !batch.live.is_empty());
        let live_bytes: u64 = shelf.batches.iter().map(|batch| batch.live.bytes()).sum();
        if live_bytes > self.capture.inline_bytes {
            self.seal(&mut shelf.batches);
        } else if !shelf.batches.is_empty() {
            return self.inline(shelf, live_bytes);
        }
        if std::mem::take(&mut shelf.inline_last) > 0 {
            let (asset, live) = (self.asset, RoaringTreemap::new());
            self.capture.plan.record(&Record::Inline { asset, shelf: self.kind, live, run: &[] });
        }
    }

    fn seal(&mut self, mut batches: &mut [Batch]) {
        // A little more than a batch, so that the start of the next makes no block of its own.
        let most = self.capture.root.tuning().block_bytes * 3 / 2;
        while let Some(first) = batches.first().map(|batch| batch.first) {
            let (mut live, mut runs, mut last) = (Live::default(), Vec::new(), first);
            while let Some(next) = batches.first()
                && (runs.is_empty() || live.bytes() + next.live.bytes() <= most)
                && let Some(batch) = batches.split_off_first_mut()
            {
                batch.is_closed = true;
                batch.runs.close();
                live.absorb(&mut batch.live);
                runs.extend_from_slice(batch.runs.closed());
                last = batch.last;
            }
            self.build(first, last, live, Source::Memory(runs));
        }
    }

    fn inline(&mut self, shelf: &mut Shelf, live_bytes: u64) {
        let is_tidy =
            matches!(&shelf.batches[..], [batch] if batch.live.bytes() >= batch.bytes / 2);
        // Only a base that is postponed has more, and those batches are yet to become blocks.
        if !is_tidy && live_bytes <= self.capture.root.tuning().inline_bytes {
            let mut packed = Batch::default();
            for mut batch in shelf.batches.drain(..) {
                for message in batch.live.seqs().iter().filter_map(|seq| batch.runs.get(seq)) {
                    packed.push(&message, self.capture.root.tuning());
                }
            }
            shelf.batches.push(packed);
        }
        let (mut run, mut live) = (Run::default(), RoaringTreemap::new());
        let from = if self.is_whole { 0 } else { shelf.inline_last + 1 };
        for batch in &mut shelf.batches {
            live |= batch.live.compact();
            let mut seqs = batch.live.seqs().iter();
            seqs.advance_to(from);
            seqs.filter_map(|seq| batch.runs.get(seq)).for_each(|message| run.push(&message));
            shelf.inline_last = batch.last;
        }
        let (asset, run) = (self.asset, run.bytes());
        self.capture.plan.record(&Record::Inline { asset, shelf: self.kind, live, run });
    }

    fn build(&mut self, first: u64, last: u64, mut live: Live, source: Source) {
        let name = BlockName { asset: self.asset, number: self.capture.root.take_number(), last };
        let id = BlockId { name, first, salt: self.capture.random.u64(..) };
        let (bytes, live) = (live.bytes(), live.compact().clone());
        self.record_block(id, live.clone());
        let Self { is_strict, is_packed, .. } = *self;
        let build = Build { id, source, live, bytes, is_strict, is_packed };
        self.capture.plan.builds.push((self.kind, build));
    }

    fn record_block(&mut self, id: BlockId, live: RoaringTreemap) {
        self.capture.plan.record(&Record::Block { shelf: self.kind, id, live });
    }
}
