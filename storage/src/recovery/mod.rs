//! Opens a store, however it was left and by however many shards.
//!
//! Everything is read first. What it adds up to is then written as one checkpoint, the base, and
//! only after that do the old checkpoints and journals go. So a crash in here changes nothing.

mod catalog;
mod directory;
mod replay;
mod restore;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use fastrand::Rng;

use self::catalog::Catalog;
use self::directory::Listing;
use self::replay::Tails;
use self::restore::Restorer;
use crate::checkpoint::{Capture, Garbage, Plan, Record, Scope, ShelfKind, Start};
use crate::disk::Disk;
use crate::journal::{self, JournalId, Position};
use crate::root::{BlockName, JOURNALS, Lock, Opening};
use crate::store::Stream;
use crate::{Change, Index, Root, StreamSeq, Tuning, files};

/// A stream that belongs to no shard yet. It can be sent to one.
pub struct StreamImage(pub(crate) Stream);

impl StreamImage {
    pub fn description(&self) -> &[u8] {
        self.0.state.description()
    }

    pub fn index(&self) -> &Index {
        self.0.state.index()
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
    let (lock, is_marked) = directory::claim(&*disk, path).await?;
    let open = || open(&*disk, path, is_marked, Arc::clone(&lock), seed, tuning);
    match open().await {
        Err(error) if files::is_full(&error) => {
            journal::trim(&*disk, &path.join(JOURNALS)).await?;
            open().await
        }
        outcome => outcome,
    }
}

async fn open(
    disk: &dyn Disk,
    path: &Path,
    is_marked: bool,
    lock: Lock,
    seed: u64,
    tuning: Tuning,
) -> io::Result<Recovered> {
    let mut damage = Vec::new();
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
    for (asset, seqs) in unreadable {
        if let Some(stream) = streams.get_mut(&asset) {
            stream.replay(&Change::Remove(vec![seqs].into()), true, &tuning);
        }
    }
    let leftovers = sort_blocks(&listing, &mut catalog, &mut streams, &root, &mut damage);

    if !is_marked && is_used {
        damage.push("The file that marks the store was damaged or missing".into());
    }
    // Reserves among them: this is the room that they were kept for.
    files::remove_all(disk, listing.scraps).await?;
    let is_buffered = directory::mark(disk, path, is_marked, random.u64(..)).await?;
    let mut garbage = Garbage { blocks: leftovers, checkpoints: listing.checkpoints };
    if is_used {
        replay::keep(disk, &root, &orphans, random.u64(..), &mut damage).await?;
        restore::write_indexes(disk, &root, indexes).await?;
        write_base(disk, &root, &mut streams, &catalog, &mut garbage, &mut random).await?;
    }
    journal::discard(disk, &root.directory(JOURNALS)).await?;
    garbage.remove(disk, &root).await?;

    for (asset, stream) in streams.iter().filter(|(_, stream)| !stream.lost.seqs.is_empty()) {
        let count: u64 =
            stream.lost.seqs.iter().map(|seqs| seqs.end().0 - seqs.start().0 + 1).sum();
        tracing::error!("Damage has cost the stream with the id {asset:016x} {count} messages");
    }
    let streams = streams.into_values().map(StreamImage).collect();
    Ok(Recovered { root, streams, damage, is_buffered })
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
            Some(stream) => name.last <= stream.state.index().last_seq().0,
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
        }
    }
    catalog.spared = spared.into_iter().collect();
    leftovers
}

/// Adds the blocks that it replaces to `garbage`.
async fn write_base(
    disk: &dyn Disk,
    root: &Root,
    streams: &mut Streams,
    catalog: &Catalog,
    garbage: &mut Garbage,
    random: &mut Rng,
) -> io::Result<()> {
    let Opening { count, base } = root.opening();
    let journal = JournalId { opening: count, writer: 0 };
    let start = Start { scope: Scope::Base, journal, cut: Position(0), previous: 0 };
    let mut plan = Plan::new(base, random.u64(..), start);
    let (inline_bytes, allowance) = (root.tuning().inline_bytes, &mut 0);
    let mut capture = Capture {
        plan: &mut plan,
        root,
        random,
        is_whole: true,
        is_erasing: true,
        inline_bytes,
        allowance,
    };
    streams.values_mut().for_each(|stream| _ = capture.stream(stream));
    // Their files are removed after this, and must not be unexplained if that is cut short.
    let assets: BTreeSet<_> = garbage.blocks.iter().map(|name| name.asset).collect();
    assets.intersection(&catalog.deleted).for_each(|asset| plan.record(&Record::Deleted(*asset)));
    catalog.spared.iter().for_each(|name| plan.record(&Record::Spared(*name)));

    let built = plan.write(disk, root).await.map_err(|unwritten| {
        let error = unwritten.error;
        io::Error::new(error.kind(), format!("what was recovered cannot be written: {error}"))
    })?;
    for (kind, built) in built {
        let stream = streams.get_mut(&built.file.id.name.asset).expect("it was captured");
        if kind == ShelfKind::Ids {
            stream.files.ids.install(&built);
        } else {
            stream.files.messages.install(&built);
            let missing = built.missing.iter().map(|seq| StreamSeq(seq)..=StreamSeq(seq));
            stream.replay(&Change::Remove(missing.collect()), true, root.tuning());
        }
    }
    garbage.blocks.extend(plan.emptied.into_iter().chain(plan.replaced));
    for files in streams.values_mut().map(|stream| &mut stream.files) {
        files.erased.clear();
        (files.is_unrecorded, files.is_in_base) = (true, true);
        files.is_inline_in_base = files.messages.inline_last > 0;
    }
    Ok(())
}
