//! Puts a store's blocks, indexes and unexplained entries under its new key, each in its own place.
//! The base checkpoint, which every opening writes, does the same for all the rest.
//!
//! A block is replaced before its index, and the two are made from whatever either holds. So a
//! crash can stop this anywhere: a block is done once both are, and is otherwise done again.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use super::directory::read_header;
use crate::blocks::{self, Run};
use crate::disk::{Disk, SECTOR};
use crate::files::{self, Overlap, Writer};
use crate::frame::{Decoder, FileHeader, FileKind};
use crate::keys::Keyring;
use crate::root::{BLOCKS, BlockName, UNEXPLAINED, draft};

pub(super) struct Conversion<'a> {
    pub disk: &'a dyn Disk,
    pub path: &'a Path,
    pub keys: &'a Keyring,
    pub opening: u64,
    /// This much is written between two rounds of renaming, so it is the room that is needed.
    pub batch_bytes: u64,
}

/// Drafts that are to take the places of these files.
#[derive(Default)]
struct Batch {
    blocks: Vec<PathBuf>,
    indexes: Vec<PathBuf>,
    /// Indexes that cannot be read. Recovery makes them again, and reports that.
    unsound: Vec<PathBuf>,
    bytes: u64,
    flushes: Overlap,
}

impl Conversion<'_> {
    /// Each block comes with its salt, if a checkpoint has that.
    pub async fn run(
        &self,
        blocks: impl ExactSizeIterator<Item = (BlockName, Option<u64>)>,
    ) -> io::Result<()> {
        let (total, mut batch) = (blocks.len(), Batch::default());
        for (done, (name, salt)) in (1..).zip(blocks) {
            self.block(name, salt, &mut batch).await?;
            if batch.bytes >= self.batch_bytes {
                self.publish(std::mem::take(&mut batch)).await?;
            }
            if done % 1000 == 0 {
                tracing::info!("  {done} of {total} blocks are done");
            }
        }
        self.publish(batch).await?;
        for name in self.disk.list(self.path).await? {
            if name.starts_with(UNEXPLAINED) && !name.contains('.') {
                self.unexplained(self.path.join(name)).await?;
            }
        }
        self.disk.flush_directory(self.path).await
    }

    fn is_done(&self, header: &FileHeader) -> bool {
        header.stamp == self.keys.stamp(header.salt)
    }

    async fn block(&self, name: BlockName, salt: Option<u64>, batch: &mut Batch) -> io::Result<()> {
        let Self { disk, keys, opening, .. } = *self;
        let (block_path, index_path) = (name.block(self.path), name.index(self.path));
        let index_header = read_header(disk, &index_path, FileKind::Index).await?;
        let block_header = read_header(disk, &block_path, FileKind::Block).await?;
        let is_done = |header: FileHeader| self.is_done(&header);
        if index_header.is_some_and(is_done) && block_header.is_none_or(is_done) {
            return Ok(());
        }
        // Under a third key it would seem to hold nothing, and be replaced by nothing.
        if let Some(header) = &block_header {
            keys.admit(header).map_err(|error| files::at(&block_path, error.into()))?;
        }
        let salt = salt.or(block_header.map(|it| it.salt)).or(index_header.map(|it| !it.salt));
        // Recovery removes it if a crash left it, and otherwise reports it.
        let Some(salt) = salt else {
            tracing::warn!("{} cannot be read, and so is not encrypted anew", block_path.display());
            return Ok(());
        };
        let is_packed = index_header.or(block_header).is_some_and(|header| header.is_packed);
        let id = blocks::BlockId { name, first: 0, salt };

        let (block, index) = (
            files::read_whole(disk, &block_path).await?,
            files::read_whole(disk, &index_path).await?,
        );
        let mut runs: BTreeMap<_, _> =
            blocks::runs(id, &block, keys).map(|(run, _)| (run.first(), run)).collect();
        let indexed = blocks::index_records(id, &index, keys);
        let framing = id.framing(FileKind::Block);
        let (mut decoder, mut records) = (Decoder::new(keys, framing), Vec::new());
        for record in indexed.iter().flatten() {
            let Some(extent) = blocks::visit_index_record(record, |_| {}) else { continue };
            // Reading on after damage passes over runs that the index still finds.
            let run = runs.remove(&extent.first).or_else(|| {
                extent.run(framing, &block, &mut decoder).filter(|it| it.first() == extent.first)
            });
            records.push((Some(record), run));
        }
        if indexed.is_none() {
            records.extend(runs.into_values().map(|run| (None, Some(run))));
        }

        // A run that is lost keeps its record, so it is found damaged or cut off as it would have been.
        let kept = records.iter().rposition(|(_, run)| run.is_some()).map_or(0, |last| last + 1);
        let mut places = Vec::new();
        if !block.is_empty() {
            let header = FileHeader { is_packed, ..id.header(FileKind::Block, opening) };
            let mut file =
                Writer::create(disk, &[draft(&block_path)], header, keys, block.len()).await?;
            for (_, run) in &records[..kept] {
                places.push(file.append(&[run.as_ref().map_or(&[], Run::bytes)]).await?);
            }
            file.finish(&mut batch.flushes).await?;
            batch.blocks.push(block_path);
        }
        let end = places.last().map_or(0, |place| place.end) + SECTOR as u64;
        let places = places.into_iter().chain((end..).map(|beyond| beyond..beyond + 1));
        batch.bytes += (block.len() + index.len()) as u64;
        if indexed.is_none() {
            batch.unsound.push(index_path);
            return Ok(());
        }
        let records = records.iter().filter_map(|(record, _)| *record).zip(places);
        let records: Vec<_> = records.map(|(it, place)| blocks::moved_record(it, place)).collect();
        let header = FileHeader { is_packed, ..id.header(FileKind::Index, opening) };
        let drafted = draft(&index_path);
        blocks::write_index(disk, drafted, header, keys, &records, &mut batch.flushes).await?;
        batch.indexes.push(index_path);
        Ok(())
    }

    async fn publish(&self, mut batch: Batch) -> io::Result<()> {
        batch.flushes.finish().await?;
        files::remove_all(self.disk, batch.unsound).await?;
        for paths in [batch.blocks, batch.indexes] {
            for path in paths {
                self.disk.rename(&draft(&path), &path).await?;
            }
            self.disk.flush_directory(&self.path.join(BLOCKS)).await?;
        }
        Ok(())
    }

    async fn unexplained(&self, path: PathBuf) -> io::Result<()> {
        let Self { disk, keys, .. } = *self;
        let bytes = files::read_whole(disk, &path).await?;
        let header = match FileHeader::decode(&bytes, FileKind::Journal) {
            Ok(header) if self.is_done(&header) => return Ok(()),
            Ok(header) => header,
            Err(error) => {
                tracing::error!(
                    "{} cannot be encrypted, and is left alone: {error}",
                    path.display()
                );
                return Ok(());
            }
        };
        files::remove_all(disk, [draft(&path)]).await?;
        let mut file = Writer::create(disk, &[draft(&path)], header, keys, bytes.len()).await?;
        let mut decoder = Decoder::new(keys, header.framing());
        let records = header.framing().records(&bytes, FileHeader::LENGTH as u64).flatten();
        for record in records.filter_map(|record| decoder.decode(record)) {
            file.append(&[&record.bytes]).await?;
        }
        let mut flushes = Overlap::default();
        file.finish(&mut flushes).await?;
        flushes.finish().await?;
        disk.rename(&draft(&path), &path).await
    }
}
