//! Opens a store, however it was left and by however many shards.
//!
//! Everything is read first. What it adds up to is then written as one checkpoint, the base, and
//! only after that do the old checkpoints and journals go. So a crash in here changes nothing.

mod base;
mod catalog;
mod directory;
mod replay;
mod replica;
mod restore;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::Path;
use std::rc::Rc;

use fastrand::Rng;

use self::base::Base;
use self::catalog::Catalog;
use self::directory::Listing;
use self::replay::Tails;
use self::restore::Restorer;
use crate::checkpoint::Garbage;
use crate::disk::Disk;
use crate::frame::FileHeader;
use crate::log::{Health, Saved};
use crate::root::{BlockName, JOURNALS, Opening};
use crate::store::{Stream, last_append};
use crate::{Change, Index, Root, StreamSeq, Tuning, files, journal};

/// A stream that belongs to no shard yet. It can be sent to one.
pub struct StreamImage(pub(crate) Stream);

impl StreamImage {
    pub fn description(&self) -> &[u8] {
        self.0.state.description()
    }

    pub fn index(&self) -> &Index {
        self.0.state.index()
    }

    pub fn is_described(&self) -> bool {
        self.0.state.is_described()
    }

    /// As [`Storage::label`](crate::Storage::label).
    pub fn label(&self) -> Option<&[u8]> {
        self.0.label()
    }

    /// As [`Storage::health`](crate::Storage::health).
    pub fn health(&self) -> Option<Health> {
        self.0.health()
    }

    /// As [`Storage::saved`](crate::Storage::saved).
    pub fn saved(&self) -> Option<Saved> {
        self.0.saved()
    }
}

pub struct Recovered {
    pub root: Root,
    /// In an order that depends only on what is stored.
    pub streams: Vec<StreamImage>,
    /// What was found damaged and cannot be laid to any stream's `lost`, a sentence each.
    pub damage: Vec<String>,
    /// The filesystem has no O_DIRECT.
    pub is_buffered: bool,
}

/// By their asset ids.
type Streams = BTreeMap<u64, Stream>;

/// Makes the directory if there is none. The error is for the operator.
pub async fn recover(disk: Rc<dyn Disk>, path: &Path, seed: u64) -> io::Result<Recovered> {
    recover_tuned(disk, path, seed, Tuning::default()).await
}

/// The same, with sizes other than a server's.
pub async fn recover_tuned(
    disk: Rc<dyn Disk>,
    path: &Path,
    seed: u64,
    tuning: Tuning,
) -> io::Result<Recovered> {
    let (disk, mut damage) = (&*disk, Vec::new());
    let (lock, mark) = directory::claim(disk, path).await?;
    let listing = Listing::read(disk, path, &mut damage).await?;
    let mut catalog = Catalog::read(disk, path, &listing, &mut damage).await?;
    let tails = Tails::read(disk, path, &catalog, &mut damage).await?;

    let is_used = !listing.is_empty() || tails.opening > 0;
    let opening = Opening {
        count: catalog.opening.max(tails.opening).saturating_add(1),
        base: if is_used { listing.last_number.saturating_add(1) } else { 0 },
    };
    let root = Root::new(path, tuning, opening, lock);
    let mut random = Rng::with_seed(seed ^ Rng::with_seed(opening.base).u64(..));

    let mut restorer = Restorer::new(disk, &root, &mut damage);
    let mut streams = Streams::new();
    for (asset, recorded) in std::mem::take(&mut catalog.streams) {
        streams.insert(asset, restorer.stream(asset, recorded).await?);
    }
    let Restorer { unreadable, indexes, .. } = restorer;
    let orphans = tails.replay(&mut streams, &mut catalog.deleted, &tuning, &mut damage);
    for (block, seqs) in unreadable {
        match streams.get_mut(&block.name.asset) {
            Some(stream) if stream.replica.is_some() => _ = stream.spoil(block, &[seqs], &root),
            Some(stream) => {
                let seqs = StreamSeq(*seqs.start())..=StreamSeq(*seqs.end());
                stream.replay(&Change::Remove(vec![seqs].into()), true, &tuning);
            }
            None => {}
        }
    }
    if catalog.has_gaps {
        streams.values_mut().for_each(|stream| stream.impair(Health::Broken));
    }
    let leftovers = sort_blocks(&listing, &mut catalog, &mut streams, &root, &mut damage);

    if mark.is_none() && is_used {
        damage.push("The file that marks the store was damaged or missing".into());
    }
    // Reserves among them: this is the room that they were kept for.
    files::remove_all(disk, listing.scraps).await?;
    let has_replicas = streams.values().any(|stream| stream.replica.is_some());
    let needed = FileHeader::mark(has_replicas, random.u64(..));
    let mark = mark.filter(|mark| mark.version >= needed.version);
    let is_buffered = directory::mark(disk, path, mark.is_none().then_some(needed)).await?;
    if mark.unwrap_or(needed).version > 1 {
        root.set_holds_logs();
    }
    if is_used {
        journal::flush(disk, &root.directory(JOURNALS)).await?;
        replay::keep(disk, &root, &orphans, random.u64(..), &mut damage).await?;
        match restore::write_indexes(disk, &root, indexes).await {
            // The next start makes them again.
            Err(error) if files::is_full(&error) => {}
            outcome => outcome?,
        }
        let garbage = Garbage { blocks: leftovers, checkpoints: listing.checkpoints };
        Base { disk, root: &root, catalog: &catalog, garbage, random }.write(&mut streams).await?;
    }

    for (asset, stream) in streams.iter().filter(|(_, stream)| !stream.lost.seqs.is_empty()) {
        let lengths = stream.lost.seqs.iter().map(|seqs| seqs.end().next().0 - seqs.start().0);
        let count = lengths.fold(0, u64::saturating_add);
        tracing::error!("Damage has cost the stream with the id {asset:016x} {count} messages");
    }
    let streams = streams.into_values().map(StreamImage).collect();
    Ok(Recovered { root, streams, damage, is_buffered })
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
        if let Some(stream) = streams.get_mut(&name.asset)
            && let (next, last) = (stream.state.index().last_seq().next(), StreamSeq(name.last))
            && next <= last
        {
            stream.lost.add(next..=last, 0);
            stream.state.restore_last(last, None);
            stream.impair(Health::Broken);
        }
    }
    catalog.spared = spared.into_iter().collect();
    leftovers
}
