//! What a store's files add up to. A start and an offline check both begin with this.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use super::Streams;
use super::catalog::Catalog;
use super::conversion::Conversion;
use super::directory::{self, Listing};
use super::replay::Tails;
use super::restore::{Indexes, Restorer};
use crate::checkpoint::Garbage;
use crate::disk::Disk;
use crate::frame::{FileKind, format};
use crate::keys::Keyring;
use crate::log::Health;
use crate::root::{BlockName, Opening};
use crate::store::{Stream, last_append};
use crate::{Change, Root, StreamSeq, files, rare};

/// What a store's checkpoints and journals say.
pub(super) struct Found {
    listing: Listing,
    catalog: Catalog,
    tails: Tails,
    damage: Vec<String>,
}

/// The streams that come of it, and what is to be written or removed for them.
pub(super) struct Assembled {
    pub streams: Streams,
    pub catalog: Catalog,
    pub garbage: Garbage,
    pub scraps: Vec<PathBuf>,
    pub orphans: Vec<Vec<u8>>,
    pub indexes: Indexes,
    pub damage: Vec<String>,
}

impl Found {
    pub async fn read(
        disk: &dyn Disk,
        path: &Path,
        keys: &Keyring,
        marked_format: Option<u16>,
    ) -> io::Result<Self> {
        let (is_marked, has_logs) = (marked_format.is_some(), marked_format == Some(format::LOGS));
        let mut damage = Vec::new();
        let listing = Listing::read(disk, path, &mut damage).await?;
        // Without the mark, only this keeps a block under another key from passing for damaged.
        for block in listing.blocks.iter().filter(|_| !is_marked).map(|name| name.block(path)) {
            if let Some(header) = directory::read_header(disk, &block, FileKind::Block).await? {
                keys.admit(&header).map_err(|error| files::at(&block, error.into()))?;
            }
        }
        let catalog = Catalog::read(disk, path, &listing, keys, has_logs, &mut damage).await?;
        let tails = Tails::read(disk, path, &catalog, keys, &mut damage).await?;
        let mut found = Self { listing, catalog, tails, damage };
        if !is_marked && found.is_used() {
            found.damage.push("The file that marks the store was damaged or missing".into());
        }
        Ok(found)
    }

    pub fn is_used(&self) -> bool {
        !self.listing.is_empty() || self.tails.opening > 0
    }

    pub fn opening(&self) -> Opening {
        Opening {
            count: self.catalog.opening.max(self.tails.opening).saturating_add(1),
            base: if self.is_used() { self.listing.last_number.saturating_add(1) } else { 0 },
        }
    }

    /// `salt` is for a mark that names all of `keys`, unless the store has one.
    pub async fn convert(
        &mut self,
        disk: &dyn Disk,
        root: &Root,
        keys: &Keyring,
        salt: Option<u64>,
    ) -> io::Result<()> {
        let (path, Listing { blocks, scraps, .. }) = (root.path(), &mut self.listing);
        let (count, batch_bytes) = (blocks.len(), 8 * root.tuning().block_bytes);
        rare!("a store changes its key");
        let what = if keys.admits_plain() { "Encrypting" } else { "Re-encrypting" };
        tracing::warn!("{what} the store, which has {count} blocks");
        let converting = async {
            files::remove_all(disk, std::mem::take(scraps)).await?;
            directory::mark(disk, path, keys, salt.map(|salt| (format::EXTENDED, salt))).await?;
            let blocks = blocks.iter().map(|name| (*name, self.catalog.salt(*name)));
            let opening = root.opening().count;
            Conversion { disk, path, keys, opening, batch_bytes }.run(blocks).await
        };
        converting.await.map_err(unconverted)
    }

    /// It reads the indexes, and changes nothing.
    pub async fn assemble(self, disk: &dyn Disk, root: &Root) -> io::Result<Assembled> {
        let (Self { listing, mut catalog, tails, mut damage }, tuning) = (self, root.tuning());
        let mut restorer = Restorer::new(disk, root, &mut damage);
        let mut streams = Streams::new();
        for (asset, recorded) in std::mem::take(&mut catalog.streams) {
            streams.insert(asset, restorer.stream(asset, recorded).await?);
        }
        let Restorer { unreadable, indexes, .. } = restorer;
        let orphans = tails.replay(&mut streams, &mut catalog.deleted, tuning, &mut damage);
        for (block, seqs) in unreadable {
            match streams.get_mut(&block.name.asset) {
                Some(stream) if stream.replica.is_some() => _ = stream.spoil(block, &[seqs], root),
                Some(stream) => {
                    let seqs = StreamSeq(*seqs.start())..=StreamSeq(*seqs.end());
                    stream.replay(&Change::Remove(vec![seqs].into()), true, tuning);
                }
                None => {}
            }
        }
        if catalog.has_gaps {
            streams.values_mut().for_each(|stream| stream.impair(Health::Broken));
        }
        let leftovers = sort_blocks(&listing, &mut catalog, &mut streams, root, &mut damage);
        let garbage = Garbage { blocks: leftovers, checkpoints: listing.checkpoints };
        Ok(Assembled {
            streams,
            catalog,
            garbage,
            scraps: listing.scraps,
            orphans,
            indexes,
            damage,
        })
    }
}

pub(super) fn unconverted(error: io::Error) -> io::Error {
    let reason = format!("its encryption cannot be changed, and the next start goes on: {error}");
    io::Error::new(error.kind(), reason)
}

/// The last sequence that the stream has, or has in its log. A replica applies entries some time
/// before the journal says so, and a checkpoint that was cut short may have made blocks of them.
fn reach(stream: &Stream) -> StreamSeq {
    let mut entries = stream.log().into_iter().flat_map(|log| log.entries.iter().rev());
    stream.state.index().last_seq().max(entries.find_map(last_append).unwrap_or_default())
}

/// Returns the blocks that a crash left behind, and spares any others that no stream has.
fn sort_blocks(
    listing: &Listing,
    catalog: &mut Catalog,
    streams: &mut Streams,
    root: &Root,
    damage: &mut Vec<String>,
) -> Vec<BlockName> {
    let shelves = streams.values().flat_map(|stream| [&stream.files.messages, &stream.files.ids]);
    let used: BTreeSet<_> = shelves.flat_map(|shelf| shelf.names()).collect();
    let (leftovers, spared): (Vec<BlockName>, Vec<BlockName>) =
        listing.blocks.difference(&used).partition(|name| match streams.get(&name.asset) {
            None => catalog.deleted.contains(&name.asset),
            Some(_) if catalog.has_gaps || catalog.spared.contains(name) => false,
            Some(stream) => name.last <= reach(stream).0,
        });
    for name in &spared {
        let path = root.block(*name);
        damage.push(format!("No checkpoint accounts for {}, so it is left alone", path.display()));
        let Some(stream) = streams.get_mut(&name.asset) else { continue };
        stream.files.spared.push(*name);
        let (next, last) = (stream.state.index().last_seq().next(), StreamSeq(name.last));
        if next <= last {
            stream.lost.add(next..=last, 0);
            stream.state.restore_last(last, None);
            stream.impair(Health::Broken);
        }
    }
    rare!("a crash has left a block that no checkpoint names" if !leftovers.is_empty());
    catalog.spared = spared.into_iter().collect();
    leftovers
}
