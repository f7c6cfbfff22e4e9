//! Writes a new block from what is live in memory, or in older blocks.

use std::io;
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::sync::Arc;

use roaring::RoaringTreemap;

use super::file::index_record;
use super::{BlockFile, BlockId, Copies, Extent, Run, Runs, within};
use crate::Root;
use crate::disk::Disk;
use crate::files::{self, Overlap, Writer};
use crate::frame::{FileHeader, FileKind};
use crate::jobs::yield_now;
use crate::keys::Keyring;

/// How much is sifted in one slice.
const SLICE_BYTES: usize = 256 << 10;

pub(crate) enum Source {
    Memory(Vec<Arc<Run>>),
    /// Each with what makes up for its damage.
    Blocks(Vec<(Arc<BlockFile>, Copies)>),
}

/// Ends a build that may leave nothing out.
#[derive(Clone, Debug, thiserror::Error)]
#[error("the block {} is damaged or missing", .block.name)]
pub(crate) struct Spoilt {
    pub block: BlockId,
    pub seqs: Vec<RangeInclusive<u64>>,
}

impl Spoilt {
    pub fn of(error: &io::Error) -> Option<&Self> {
        error.get_ref()?.downcast_ref()
    }
}

pub(crate) struct Build {
    pub id: BlockId,
    pub source: Source,
    pub live: RoaringTreemap,
    pub bytes: u64,
    /// What is damaged can be had from a peer, so it fails with [`Spoilt`] rather than lose that.
    pub is_strict: bool,
    pub is_packed: bool,
}

pub(crate) struct Built {
    pub file: Arc<BlockFile>,
    pub is_from_memory: bool,
    /// As they were written, if they came from memory: readers are likely to want them next.
    pub runs: Vec<Arc<Run>>,
    /// What was to be copied and was found damaged.
    pub missing: RoaringTreemap,
}

impl Build {
    /// The block and its index are durable once `flushes` has finished, but not their names.
    pub async fn write(
        self,
        disk: &dyn Disk,
        root: &Root,
        flushes: &mut Overlap,
    ) -> io::Result<Built> {
        let Self { id, source, live, bytes, is_strict, is_packed } = self;
        let is_from_memory = matches!(source, Source::Memory(_));
        let mut sieve = Sieve { missing: live, kept: Runs::default(), root, sifted: 0 };
        match source {
            Source::Memory(runs) => {
                for run in runs {
                    sieve.sift(run).await;
                }
            }
            Source::Blocks(blocks) => {
                for (block, copies) in blocks {
                    let seqs = sieve.sift_block(disk, &block, &copies).await?;
                    if is_strict && !seqs.is_empty() {
                        return Err(io::Error::other(Spoilt { block: block.id, seqs }));
                    } else if !seqs.is_empty() {
                        let path = root.block(block.id.name);
                        tracing::error!("The block {} is damaged or missing", path.display());
                    }
                }
            }
        }
        sieve.kept.close();
        let mut runs = sieve.kept.take_closed();

        let header = |kind| FileHeader { is_packed, ..id.header(kind, root.opening().count) };
        let (path, keys) = (root.block(id.name), root.keys());
        let mut block =
            Writer::create(disk, &[path], header(FileKind::Block), keys, bytes as _).await?;
        let (mut extents, mut records) = (Vec::new(), Vec::new());
        for run in &runs {
            let place = block.append(&[run.bytes()]).await?;
            extents.push(Extent::of(run, place.clone()));
            records.push(index_record(run, place));
        }
        block.finish(flushes).await?;
        write_index(disk, root.index(id.name), header(FileKind::Index), keys, &records, flushes)
            .await?;

        if !is_from_memory {
            runs.clear();
        }
        let file = Arc::new(BlockFile { id, extents: extents.into(), bytes });
        Ok(Built { file, is_from_memory, runs, missing: sieve.missing })
    }
}

pub(crate) async fn write_index(
    disk: &dyn Disk,
    path: PathBuf,
    header: FileHeader,
    keys: &Keyring,
    records: &[Vec<u8>],
    flushes: &mut Overlap,
) -> io::Result<()> {
    let expected = records.iter().map(Vec::len).sum();
    let mut index = Writer::create(disk, &[path], header, keys, expected).await?;
    for record in records {
        index.append(&[record]).await?;
    }
    index.append(&[]).await?;
    index.finish(flushes).await
}

struct Sieve<'a> {
    /// The live messages that it has not come to.
    missing: RoaringTreemap,
    kept: Runs,
    root: &'a Root,
    sifted: usize,
}

impl Sieve<'_> {
    /// Returns the sequences of the runs that have cost it a message.
    async fn sift_block(
        &mut self,
        disk: &dyn Disk,
        block: &BlockFile,
        copies: &Copies,
    ) -> io::Result<Vec<RangeInclusive<u64>>> {
        let file = files::open(disk, &self.root.block(block.id.name)).await?;
        let (mut next, mut damaged) = (0, Vec::new());
        while let Some(first) = (next..block.extents.len())
            .find(|&run| self.missing.range_cardinality(block.seqs(run)) > 0)
        {
            let window = block.window(first, SLICE_BYTES);
            next = window.end;
            let runs = block.read(disk, self.root, file.as_deref(), window.clone()).await?;
            for (seqs, run) in window.map(|place| block.seqs(place)).zip(runs) {
                if let Some(run) = run.or_else(|| self.patch(&seqs, copies)) {
                    self.sift(run).await;
                }
                damaged.extend((self.missing.range_cardinality(seqs.clone()) > 0).then_some(seqs));
            }
        }
        Ok(damaged)
    }

    /// Stands in for a damaged run.
    fn patch(&self, seqs: &RangeInclusive<u64>, copies: &Copies) -> Option<Arc<Run>> {
        let mut run = Run::default();
        let found = within(&self.missing, seqs.clone()).filter_map(|seq| copies.get(seq));
        found.for_each(|message| run.push(&message));
        (!run.is_empty()).then(|| Arc::new(run))
    }

    async fn sift(&mut self, run: Arc<Run>) {
        let run_bytes = self.root.tuning().run_bytes;
        let span = run.first()..=run.last();
        let count = self.missing.range_cardinality(span.clone());
        if count == run.count() as u64 && run.bytes().len() > run_bytes / 2 {
            self.missing.remove_range(span);
            self.kept.share(run);
        } else if count > 0 {
            for message in run.messages().filter(|message| self.missing.contains(message.seq.0)) {
                self.kept.push(&message, run_bytes);
            }
            self.missing.remove_range(span);
            self.sifted += run.bytes().len();
            if self.sifted >= SLICE_BYTES {
                self.sifted = 0;
                yield_now().await;
            }
        }
    }
}
