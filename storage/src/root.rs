//! A store's directory, the names in it, and the little that its shards share.

use std::any::Any;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU16, AtomicU64};
use std::sync::{Arc, Mutex};
use std::{fmt, io};

use crate::Tuning;
use crate::checkpoint::Postponed;
use crate::disk::Disk;
use crate::files::{self, Overlap, Writer};
use crate::frame::format;
use crate::jobs::yield_now;
use crate::keys::Keyring;

/// Just a header, whose version is the store's.
pub(crate) const MARK: &str = "midge.store";
pub(crate) const JOURNALS: &str = "journal";
pub(crate) const CHECKPOINTS: &str = "checkpoints";
pub(crate) const BLOCKS: &str = "blocks";
/// How the name of a file of entries that no stream explains starts.
pub(crate) const UNEXPLAINED: &str = "unexplained-";

pub(crate) type Lock = Box<dyn Any + Send + Sync>;

/// An open store's directory. Each shard's [`Storage`](crate::Storage) has a copy, and no other
/// server can open it until the last is dropped.
#[derive(Clone)]
pub struct Root(Arc<Shared>);

struct Shared {
    path: PathBuf,
    tuning: Tuning,
    opening: Opening,
    next_number: AtomicU64,
    is_base_claimed: AtomicBool,
    keys: Keyring,
    format: AtomicU16,
    is_mark_claimed: AtomicBool,
    postponed: Mutex<Option<Arc<Postponed>>>,
    _lock: Lock,
}

/// One use of a store, from its recovery on.
#[derive(Clone, Copy)]
pub(crate) struct Opening {
    pub count: u64,
    /// The checkpoint that recovery made, or zero. Files made since have higher numbers.
    pub base: u64,
}

/// The right to rewrite the base checkpoint, which holds streams of every shard.
pub(crate) struct BaseClaim(Root);

impl BaseClaim {
    pub fn postpone(&self, base: Option<Postponed>) {
        *self.0.0.postponed.lock().expect("nothing panics with it") = base.map(Arc::new);
    }
}

impl Drop for BaseClaim {
    fn drop(&mut self) {
        self.0.0.is_base_claimed.store(false, Release);
    }
}

/// The same for the mark.
struct MarkClaim<'a>(&'a AtomicBool);

impl Drop for MarkClaim<'_> {
    fn drop(&mut self) {
        self.0.store(false, Release);
    }
}

impl Root {
    pub(crate) fn new(
        path: &Path,
        tuning: Tuning,
        opening: Opening,
        keys: Keyring,
        lock: Lock,
    ) -> Self {
        Self(Arc::new(Shared {
            path: path.into(),
            tuning,
            opening,
            next_number: AtomicU64::new(opening.base + 1),
            is_base_claimed: AtomicBool::new(false),
            keys,
            format: AtomicU16::new(format::FIRST),
            is_mark_claimed: AtomicBool::new(false),
            postponed: Mutex::default(),
            _lock: lock,
        }))
    }

    pub(crate) fn tuning(&self) -> &Tuning {
        &self.0.tuning
    }

    pub(crate) fn opening(&self) -> Opening {
        self.0.opening
    }

    /// For a block or a checkpoint. It orders a stream's checkpoints, whoever wrote them.
    pub(crate) fn take_number(&self) -> u64 {
        self.0.next_number.fetch_add(1, Relaxed)
    }

    pub(crate) fn keys(&self) -> &Keyring {
        &self.0.keys
    }

    /// What its mark says, durably.
    pub(crate) fn format(&self) -> u16 {
        self.0.format.load(Acquire)
    }

    pub(crate) fn set_format(&self, format: u16) {
        self.0.format.store(format, Release);
    }

    /// Keeps out the releases that know only earlier formats, for good.
    pub(crate) async fn raise(&self, disk: &dyn Disk, format: u16, salt: u64) -> io::Result<()> {
        while self.format() < format {
            if self.0.is_mark_claimed.swap(true, Acquire) {
                // Another shard's release wakes nobody. This does, after about as long.
                disk.flush_directory(self.path()).await?;
                yield_now().await;
                continue;
            }
            let _claim = MarkClaim(&self.0.is_mark_claimed);
            if self.format() < format {
                write_mark(disk, self.path(), self.keys(), format, salt).await?;
                disk.flush_directory(self.path()).await?;
                self.set_format(format);
            }
        }
        Ok(())
    }

    pub(crate) fn claim_base(&self) -> Option<BaseClaim> {
        (!self.0.is_base_claimed.swap(true, Acquire)).then(|| BaseClaim(self.clone()))
    }

    /// The base checkpoint, for as long as it is not on the disk.
    pub(crate) fn postponed(&self) -> Option<Arc<Postponed>> {
        self.0.postponed.lock().expect("nothing panics with it").clone()
    }

    pub(crate) fn path(&self) -> &Path {
        &self.0.path
    }

    pub(crate) fn unexplained(&self) -> PathBuf {
        self.0.path.join(format!("{UNEXPLAINED}{:016x}", self.0.opening.base))
    }

    pub(crate) fn directory(&self, name: &str) -> PathBuf {
        self.0.path.join(name)
    }

    pub(crate) fn reserve(&self, writer: u64) -> PathBuf {
        self.directory(CHECKPOINTS).join(format!("{writer:016x}.reserve"))
    }

    pub(crate) fn checkpoint(&self, number: u64) -> [PathBuf; 2] {
        checkpoint_paths(&self.0.path, number)
    }

    pub(crate) fn block(&self, name: BlockName) -> PathBuf {
        name.block(&self.0.path)
    }

    pub(crate) fn index(&self, name: BlockName) -> PathBuf {
        name.index(&self.0.path)
    }
}

impl fmt::Debug for Root {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_tuple("Root").field(&self.0.path).finish()
    }
}

/// It is durable once the store's directory is flushed.
pub(crate) async fn write_mark(
    disk: &dyn Disk,
    store: &Path,
    keys: &Keyring,
    format: u16,
    salt: u64,
) -> io::Result<()> {
    let (mark, mut flushes) = (store.join(MARK), Overlap::default());
    let writing = async {
        let header = keys.mark(format, salt);
        Writer::create(disk, &[draft(&mark)], header, keys, 0).await?.finish(&mut flushes).await?;
        flushes.finish().await?;
        disk.rename(&draft(&mark), &mark).await
    };
    writing.await.map_err(|error| files::at(&mark, error))
}

/// Every checkpoint is written twice.
pub(crate) fn checkpoint_paths(store: &Path, number: u64) -> [PathBuf; 2] {
    ["a", "b"].map(|copy| store.join(CHECKPOINTS).join(format!("{number:016x}.{copy}")))
}

/// What a file is called until it is whole and durable.
pub(crate) fn draft(path: &Path) -> PathBuf {
    path.with_added_extension("draft")
}

/// It says enough for recovery to tell a leftover from a block that it has lost track of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct BlockName {
    pub asset: u64,
    pub number: u64,
    /// No sequence in it is higher.
    pub last: u64,
}

impl BlockName {
    /// Of a block or of its index.
    pub fn parse(file: &str) -> Option<Self> {
        let stem = file.strip_suffix(".block").or(file.strip_suffix(".index"))?;
        let mut parts = stem.split('-').map(parse_number);
        let name = Self { asset: parts.next()??, number: parts.next()??, last: parts.next()?? };
        parts.next().is_none().then_some(name)
    }

    pub fn block(self, store: &Path) -> PathBuf {
        store.join(BLOCKS).join(format!("{self}.block"))
    }

    pub fn index(self, store: &Path) -> PathBuf {
        store.join(BLOCKS).join(format!("{self}.index"))
    }
}

impl fmt::Display for BlockName {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:016x}-{:016x}-{:016x}", self.asset, self.number, self.last)
    }
}

pub(crate) fn parse_number(text: &str) -> Option<u64> {
    u64::from_str_radix(text, 16).ok().filter(|number| format!("{number:016x}") == text)
}
