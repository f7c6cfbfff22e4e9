//! Opens a store, however it was left and by however many shards.
//!
//! Everything is read first. What it adds up to is then written as one checkpoint, the base, and
//! only after that do the old checkpoints and journals go. So a crash in here changes nothing.
//! A store whose encryption is to change has its blocks converted in between.

mod base;
mod catalog;
mod check;
mod conversion;
mod directory;
mod found;
mod replay;
mod replica;
mod restore;

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::rc::Rc;

use fastrand::Rng;

use self::base::Base;
pub use self::check::{Checked, CheckedStream, check};
pub use self::directory::refuse_nats_servers;
use self::found::{Assembled, Found, unconverted};
use crate::disk::Disk;
use crate::frame::format;
use crate::keys::Keyring;
use crate::log::{Health, Point, Saved};
use crate::root::JOURNALS;
use crate::store::Stream;
use crate::{Encryption, Index, Root, Tuning, files, journal};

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

    /// The last entry of its log that it has applied, whatever its health.
    pub fn applied(&self) -> Point {
        self.0.log().map(|log| log.applied).unwrap_or_default()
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
    recover_with(disk, path, seed, Tuning::default(), None).await
}

/// The same, with any sizes, for a store that is encrypted or is to become so.
pub async fn recover_with(
    disk: Rc<dyn Disk>,
    path: &Path,
    seed: u64,
    tuning: Tuning,
    encryption: Option<Encryption>,
) -> io::Result<Recovered> {
    let disk = &*disk;
    // In nats-server's words, which launchers look for.
    disk.make_directory(path).await.map_err(|error| {
        let cause = files::at(path, error);
        io::Error::new(cause.kind(), format!("could not create storage directory - {cause}"))
    })?;
    let (lock, mark) = directory::claim(disk, path).await?;
    let keys = Keyring::for_store(mark.as_ref(), encryption)
        .map_err(|error| files::at(path, error.into()))?;
    directory::furnish(disk, path).await?;
    let mut found = Found::read(disk, path, &keys, mark.map(|mark| mark.version)).await?;

    let (is_used, opening) = (found.is_used(), found.opening());
    let root = Root::new(path, tuning, opening, keys.converted(), lock);
    let mut random = Rng::with_seed(seed ^ Rng::with_seed(opening.base).u64(..));
    let (salt, is_converting) = (random.u64(..), is_used && keys.is_converting());
    let mut marked = mark.map(|mark| mark.version).filter(|_| !keys.is_converting());
    if is_converting {
        let is_begun = mark.is_some_and(|mark| mark == keys.mark(format::EXTENDED, mark.salt));
        found.convert(disk, &root, &keys, (!is_begun).then_some(salt)).await?;
        marked = Some(format::EXTENDED);
    }
    let Assembled { mut streams, catalog, garbage, scraps, orphans, indexes, mut damage } =
        found.assemble(disk, &root).await?;

    // Reserves among them: this is the room that they were kept for.
    files::remove_all(disk, scraps).await?;
    let needed = match () {
        () if keys.is_encrypting() => format::EXTENDED,
        () if streams.values().any(|stream| stream.replica.is_some()) => format::LOGS,
        () => format::FIRST,
    };
    let marked = marked.filter(|format| *format >= needed);
    let missing = marked.is_none().then_some((needed, salt));
    let is_buffered = directory::mark(disk, path, root.keys(), missing).await?;
    root.set_format(marked.unwrap_or(needed));
    if is_used {
        journal::flush(disk, &root.directory(JOURNALS)).await?;
        replay::keep_orphans(disk, &root, &orphans, random.u64(..), &mut damage).await?;
        match restore::write_indexes(disk, &root, indexes).await {
            // The next start makes them again.
            Err(error) if files::is_full(&error) => {}
            outcome => outcome?,
        }
        Base { disk, root: &root, catalog: &catalog, garbage, random }.write(&mut streams).await?;
    }
    if is_converting {
        if root.postponed().is_some() {
            return Err(unconverted(io::ErrorKind::StorageFull.into()));
        }
        directory::mark(disk, path, root.keys(), Some((format::EXTENDED, salt))).await?;
        tracing::info!(
            "All that can be read of the store is under the configured key, and needs no other"
        );
    }

    for (asset, stream) in streams.iter().filter(|(_, stream)| !stream.lost.seqs.is_empty()) {
        let lengths = stream.lost.seqs.iter().map(|seqs| seqs.end().next().0 - seqs.start().0);
        let count = lengths.fold(0, u64::saturating_add);
        tracing::error!("Damage has cost the stream with the id {asset:016x} {count} messages");
    }
    let streams = streams.into_values().map(StreamImage).collect();
    Ok(Recovered { root, streams, damage, is_buffered })
}
