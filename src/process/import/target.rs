//! The store that an import makes. It has another name until it is whole and durable.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::{Duration, Instant};

use midge_storage::disk::Blocking;
use midge_storage::jobs::block_on;
use midge_storage::{
    AnnexKey, Failure, Observer, Removal, Storage, Stored, StreamKey, StreamSeq, Tuning,
    recover_with,
};

use super::Result;
use super::source::{at, names};
use crate::jetstream::archive::Loader;
use crate::options::jetstream::settings::Settings;
use crate::server::entropy;

/// Of the disk, before more is proposed.
const BACKLOG_MAX: usize = 8 << 20;
const NAP: Duration = Duration::from_millis(1);

pub struct Target {
    pub storage: Storage,
    started: Instant,
    draft: Draft,
    given: PathBuf,
}

/// It is removed, unless it has been renamed.
struct Draft {
    path: PathBuf,
    destination: PathBuf,
    _lock: File,
}

impl Target {
    /// `given` is to be a `store_dir`. It may exist, as a mount point must, but not have a store.
    pub fn begin(given: &Path, source: &[PathBuf], settings: &Settings) -> Result<Self> {
        let is_there = given.try_exists().map_err(|error| at(given, error))?;
        let destination = if is_there { given.join("jetstream") } else { given.into() };
        let destination = std::path::absolute(destination)?;
        let (Some(parent), Some(name)) = (destination.parent(), destination.file_name()) else {
            return Err(format!("{} cannot be made", given.display()).into());
        };
        let destination = parent.canonicalize().map_err(|error| at(parent, error))?.join(name);
        if source.iter().any(|place| destination.starts_with(place)) {
            return Err(format!("{} lies within the source", given.display()).into());
        } else if !names(&destination)?.is_empty() {
            return Err(format!("{} has a store already", given.display()).into());
        }
        let draft = Draft::claim(destination, source)?;
        let store = if is_there {
            draft.path.join(STORE)
        } else {
            draft.path.join(STORE).join("jetstream")
        };

        let (disk, seed) = (Rc::new(Blocking), || u64::from_le_bytes(entropy()));
        let opening =
            recover_with(disk.clone(), &store, seed(), Tuning::default(), settings.encryption());
        let root = block_on(opening)?.root;
        let settings = midge_storage::Settings { sync_interval: None, cache_bytes: 16 << 20 };
        let storage = Storage::new(disk, root, settings, seed());
        Ok(Self { storage, started: Instant::now(), draft, given: given.into() })
    }

    /// Works until `loader` may go on.
    pub fn keep_up(&mut self, loader: &mut Loader) -> Result<()> {
        self.work(loader, |storage, loader| !loader.is_busy() && storage.backlog() < BACKLOG_MAX)
    }

    /// Works until all that `loader` has proposed is committed.
    pub fn settle(&mut self, loader: &mut Loader) -> Result<()> {
        self.work(loader, |_, loader| loader.is_settled())
    }

    /// Returns the `store_dir`.
    pub fn finish(mut self) -> Result<PathBuf> {
        self.storage.close();
        self.work(&mut Loader::new(StreamKey(0)), |storage, _| storage.is_closed())?;
        let Draft { path, destination, .. } = &self.draft;
        let moving = fs::rename(path.join(STORE), destination).and_then(|()| {
            File::open(destination.parent().expect("it was joined to one"))?.sync_all()
        });
        moving.map_err(|error| at(destination, error))?;
        Ok(self.given)
    }

    fn work(&mut self, loader: &mut Loader, is_done: fn(&Storage, &Loader) -> bool) -> Result<()> {
        while !is_done(&self.storage, loader) {
            let now = self.started.elapsed();
            self.storage.submit(now);
            self.storage.poll(now, &mut Listener(loader));
            if let Some(failure) = loader.failure().or(self.storage.obstacle()) {
                return Err(format!("cannot write to {}: {failure}", self.given.display()).into());
            }
            let is_idle = self.storage.deadline().is_none_or(|due| due > now);
            if is_idle && !is_done(&self.storage, loader) {
                std::thread::sleep(NAP);
            }
        }
        Ok(())
    }
}

/// Within a draft. Nothing else is ever removed from one.
const STORE: &str = "unfinished";

impl Draft {
    /// Takes over what an import that was killed has left.
    fn claim(destination: PathBuf, source: &[PathBuf]) -> io::Result<Self> {
        let path = destination.with_added_extension("importing");
        let claiming = || {
            if source.iter().any(|place| place.starts_with(&path)) {
                return Err(io::Error::other("it holds the source"));
            }
            fs::create_dir_all(&path)?;
            let lock = File::open(&path)?;
            lock.try_lock().map_err(|_| io::Error::other("another import is writing to it"))?;
            if path.join(STORE).exists() {
                fs::remove_dir_all(path.join(STORE))?;
            }
            Ok(lock)
        };
        let lock = claiming().map_err(|error| at(&path, error))?;
        Ok(Self { path, destination, _lock: lock })
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        // The next import takes over whatever stays.
        let _ = fs::remove_dir_all(self.path.join(STORE));
        let _ = fs::remove_dir(&self.path);
    }
}

/// One stream is loaded at a time.
struct Listener<'a>(&'a mut Loader);

impl Observer for Listener<'_> {
    fn stored(&mut self, _: StreamKey, _: &Stored, _: StreamSeq) {}
    fn removed(&mut self, _: StreamKey, _: Removal) {}
    fn readable(&mut self, _: StreamKey) {}

    fn settled(&mut self, _: StreamKey, outcome: Result<u64, Failure>) {
        self.0.settled(&outcome);
    }

    fn annex_settled(&mut self, _: StreamKey, _: AnnexKey, outcome: Result<(), Failure>) {
        self.0.annex_settled(outcome);
    }
}
