//! Finds the streams in nats-server's store, `ACCOUNT/streams/NAME`. Nothing here writes.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::Result;
use crate::jetstream::archive::files;

/// Far more than nats-server puts in a block.
pub const FILE_MAX: usize = 1 << 30;
/// What a purge puts in the place of [`files::MESSAGES`].
const PURGED: &str = "__new_msgs__";

pub struct Source {
    /// As it was given, and where the streams are, without links.
    pub places: [PathBuf; 2],
    root: PathBuf,
    pub streams: Vec<Folder>,
}

#[derive(PartialEq)]
pub struct Folder {
    pub account: String,
    pub name: String,
    pub path: PathBuf,
    /// The one with its blocks.
    pub messages: PathBuf,
    /// By number.
    pub blocks: BTreeMap<u32, Stamp>,
    /// Of their states, by name.
    pub consumers: BTreeMap<String, Option<Stamp>>,
}

/// A file's size, and when it was written.
type Stamp = (u64, SystemTime);

impl Source {
    /// `path` is a `store_dir`, or the `jetstream` in one.
    pub fn survey(path: &Path) -> Result<Self> {
        let given = path.canonicalize().map_err(|error| at(path, error))?;
        for root in [given.join("jetstream"), given.clone()] {
            let streams = streams(&root)?;
            if !streams.is_empty() {
                let places = [given, root.canonicalize().map_err(|error| at(&root, error))?];
                return Ok(Self { places, root, streams });
            }
        }
        Err(format!("{} holds no streams of nats-server", path.display()).into())
    }

    /// Of all blocks.
    pub fn bytes(&self) -> u64 {
        self.streams.iter().flat_map(|folder| folder.blocks.values()).map(|stamp| stamp.0).sum()
    }

    /// nats-server takes no lock, so this is all that can show that it runs.
    pub fn check_unchanged(&self) -> Result<()> {
        if streams(&self.root)? == self.streams {
            return Ok(());
        }
        Err(format!("{} has changed meanwhile: stop nats-server first", self.root.display()).into())
    }
}

fn streams(root: &Path) -> io::Result<Vec<Folder>> {
    let mut streams = Vec::new();
    for account in names(root)? {
        let parent = root.join(&account).join("streams");
        // With a dot, it is being deleted.
        for name in names(&parent)?.into_iter().filter(|name| !name.starts_with('.')) {
            streams.extend(Folder::survey(&account, &name, parent.join(&name))?);
        }
    }
    Ok(streams)
}

impl Folder {
    /// `None` for what a create or a delete that was cut short has left.
    fn survey(account: &str, name: &str, path: PathBuf) -> io::Result<Option<Self>> {
        let (purged, mut messages) = (path.join(PURGED), path.join(files::MESSAGES));
        let moved = names(&purged)?;
        if moved.iter().any(|name| files::block_number(name).is_some()) {
            messages.clone_from(&purged);
        }
        let mut blocks = BTreeMap::new();
        for name in names(&messages)? {
            let Some(number) = files::block_number(&name) else { continue };
            // The purge had moved only the key of its new block.
            if messages == purged || !moved.contains(&format!("{number}.key")) {
                blocks.extend(stamp(&messages.join(name))?.map(|stamp| (number, stamp)));
            }
        }
        let mut consumers = BTreeMap::new();
        for name in names(&path.join(files::CONSUMERS))? {
            let folder = path.join(files::CONSUMERS).join(&name);
            if stamp(&folder.join(files::CONFIG))?.is_some() {
                consumers.insert(name, stamp(&folder.join(files::CONSUMER_STATE))?);
            }
        }
        let exists =
            stamp(&path.join(files::CONFIG))?.is_some() || blocks.values().any(|it| it.0 > 0);
        let (account, name) = (account.into(), name.into());
        Ok(exists.then_some(Self { account, name, path, messages, blocks, consumers }))
    }
}

/// `None` if there is no such file.
pub fn read(path: &Path) -> io::Result<Option<Vec<u8>>> {
    let contents = File::open(path).and_then(|file| {
        let mut contents = Vec::new();
        file.take(FILE_MAX as u64 + 1).read_to_end(&mut contents)?;
        if contents.len() > FILE_MAX { Err(ErrorKind::FileTooLarge.into()) } else { Ok(contents) }
    });
    if_present(path, contents)
}

/// In order. A folder that is not there has none.
pub fn names(folder: &Path) -> io::Result<Vec<String>> {
    let name = |entry: io::Result<fs::DirEntry>| Ok(entry?.file_name().to_string_lossy().into());
    let names = fs::read_dir(folder).and_then(|entries| entries.map(name).collect());
    let mut names: Vec<String> = if_present(folder, names)?.unwrap_or_default();
    names.sort_unstable();
    Ok(names)
}

fn stamp(path: &Path) -> io::Result<Option<Stamp>> {
    if_present(path, fs::metadata(path).and_then(|it| Ok((it.len(), it.modified()?))))
}

fn if_present<T>(path: &Path, outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(it) if matches!(it.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(None),
        outcome => outcome.map(Some).map_err(|error| at(path, error)),
    }
}

pub fn at(path: &Path, error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}
