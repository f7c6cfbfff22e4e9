//! A checkpoint: new blocks, and a file that says what the streams were when it was taken.
//!
//! It is planned in memory, and written by a job while the streams go on. Nothing that it replaces
//! is removed before it is durable, so a crash leaves either the old state or the new.

mod capture;
pub(crate) mod copies;
mod postponed;
mod record;

use std::io;
use std::path::PathBuf;

pub(crate) use self::capture::{Capture, Tidying};
pub(crate) use self::postponed::Postponed;
pub(crate) use self::record::{Head, Record, Scope, ShelfKind, Start};
use crate::Root;
use crate::blocks::{Build, Built};
use crate::disk::{Disk, SECTOR};
use crate::files::{self, Overlap};
use crate::frame::{FileHeader, FileKind, format};
use crate::root::{BLOCKS, BaseClaim, BlockName, CHECKPOINTS, draft};

pub(crate) struct Plan {
    pub number: u64,
    salt: u64,
    records: Vec<Vec<u8>>,
    bytes: usize,
    pub builds: Vec<(ShelfKind, Build)>,
    /// Blocks of which every message has been removed by a committed entry.
    pub emptied: Vec<BlockName>,
    /// Blocks whose messages the builds copy.
    pub replaced: Vec<BlockName>,
    /// Streams that have erased a message, which the base checkpoint may hold.
    pub scrubbed: Vec<u64>,
}

/// How far a checkpoint came before it failed.
pub(crate) struct Unwritten {
    pub error: io::Error,
    /// Recovery may find it, so its blocks must stay until another takes its place.
    pub may_count: bool,
}

impl Plan {
    pub fn new(number: u64, salt: u64, start: Start) -> Self {
        let records = vec![Record::Start(start).encode()];
        let (builds, emptied, replaced, scrubbed) = Default::default();
        Self { number, salt, records, bytes: 0, builds, emptied, replaced, scrubbed }
    }

    pub fn record(&mut self, record: &Record) {
        self.bytes += self.records.push_mut(record.encode()).len();
    }

    /// Of one copy, roughly.
    pub fn bytes(&self) -> u64 {
        (self.bytes + 1).next_multiple_of(SECTOR) as u64
    }

    pub fn built_names(&self) -> Vec<BlockName> {
        self.builds.iter().map(|(_, build)| build.id.name).collect()
    }

    pub async fn write(
        &mut self,
        disk: &dyn Disk,
        root: &Root,
    ) -> Result<Vec<(ShelfKind, Built)>, Unwritten> {
        let (paths, names) = (root.checkpoint(self.number), self.built_names());
        let mut flushes = Overlap::default();
        match self.prepare(disk, root, &paths, &mut flushes).await {
            Ok(built) => match copies::publish(disk, root, &paths).await {
                Ok(()) => Ok(built),
                Err(error) => Err(Unwritten { error, may_count: true }),
            },
            Err(error) => {
                // The disk may be full. What cannot be removed now goes with the next checkpoint.
                let drafts = paths.iter().map(|path| draft(path));
                _ = flushes.finish().await;
                _ = files::remove_all(disk, block_paths(root, &names).chain(drafts)).await;
                Err(Unwritten { error, may_count: false })
            }
        }
    }

    async fn prepare(
        &mut self,
        disk: &dyn Disk,
        root: &Root,
        paths: &[PathBuf; 2],
        flushes: &mut Overlap,
    ) -> io::Result<Vec<(ShelfKind, Built)>> {
        if self.builds.iter().any(|(_, build)| build.is_packed) {
            root.raise(disk, format::EXTENDED, self.salt).await?;
        }
        let mut built = Vec::new();
        for (shelf, build) in std::mem::take(&mut self.builds) {
            built.push((shelf, build.write(disk, root, flushes).await?));
        }
        if !built.is_empty() {
            flushes.add(disk.flush_directory(&root.directory(BLOCKS))).await?;
        }
        self.record(&Record::End);
        let header = FileHeader::new(FileKind::Checkpoint, root.opening().count, self.salt);
        copies::write_drafts(disk, paths, header, root.keys(), &self.records, flushes).await?;
        Ok(built)
    }

    /// Once this is durable, the base's messages of the streams that have erased one are void.
    pub async fn scrub_base(&self, disk: &dyn Disk, root: &Root, _: &BaseClaim) -> io::Result<()> {
        if self.scrubbed.is_empty() {
            return Ok(());
        }
        let paths = root.checkpoint(root.opening().base);
        let mut base = copies::read(disk, &paths, root.keys()).await?;
        if !base.is_whole {
            return Err(files::at(&paths[0], io::Error::other("both copies are damaged")));
        }
        for record in &mut base.records {
            if let Some(
                Record::Inline { asset, shelf: ShelfKind::Messages, .. }
                | Record::Entries(asset, _),
            ) = Record::decode(record)
                && self.scrubbed.contains(&asset)
            {
                *record = Record::Blank.encode();
            }
        }
        files::remove_all(disk, paths.iter().map(|path| draft(path))).await?;
        let header = FileHeader::new(FileKind::Checkpoint, root.opening().count, !self.salt);
        let flushes = &mut Overlap::default();
        copies::write_drafts(disk, &paths, header, root.keys(), &base.records, flushes).await?;
        copies::publish(disk, root, &paths).await
    }
}

/// Files that are of no use once the next checkpoint is durable.
#[derive(Clone, Default)]
pub(crate) struct Garbage {
    pub blocks: Vec<BlockName>,
    pub checkpoints: Vec<u64>,
}

impl Garbage {
    pub fn absorb(&mut self, other: Self) {
        self.blocks.extend(other.blocks);
        self.checkpoints.extend(other.checkpoints);
    }

    pub async fn remove(&self, disk: &dyn Disk, root: &Root) -> io::Result<()> {
        let copies = self.checkpoints.iter().flat_map(|number| root.checkpoint(*number));
        let copies = copies.flat_map(|path| [draft(&path), path]);
        files::remove_all(disk, block_paths(root, &self.blocks).chain(copies)).await?;
        let mut flushes = Overlap::default();
        for (name, count) in [(BLOCKS, self.blocks.len()), (CHECKPOINTS, self.checkpoints.len())] {
            if count > 0 {
                flushes.add(disk.flush_directory(&root.directory(name))).await?;
            }
        }
        flushes.finish().await
    }
}

fn block_paths(root: &Root, names: &[BlockName]) -> impl Iterator<Item = PathBuf> {
    names.iter().flat_map(|name| [root.block(*name), root.index(*name)])
}
