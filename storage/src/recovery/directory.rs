//! Whether a directory may be used as a store, and which files it holds.

use std::collections::BTreeSet;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use crate::disk::{Buffer, Disk, SECTOR};
use crate::files::{self, EXISTING, at};
use crate::frame::{FileHeader, FileKind, HeaderError};
use crate::keys::Keyring;
use crate::root::{BLOCKS, BlockName, CHECKPOINTS, JOURNALS, Lock, MARK, parse_number, write_mark};

/// Locks the directory, and returns its mark if that is sound. It changes nothing.
pub(super) async fn claim(disk: &dyn Disk, path: &Path) -> io::Result<(Lock, Option<FileHeader>)> {
    let lock = disk.lock(path).await.map_err(|error| match error.kind() {
        ErrorKind::WouldBlock => refusal(path, error.kind(), "another server has this store open"),
        _ => at(path, error),
    })?;
    let mark = read_header(disk, &path.join(MARK), FileKind::Store).await?;
    refuse_nats_servers(disk, path).await?;
    refuse_nats_servers(disk, &path.join("jetstream")).await?;
    Ok((lock, mark))
}

pub(super) async fn furnish(disk: &dyn Disk, path: &Path) -> io::Result<()> {
    for name in [JOURNALS, CHECKPOINTS, BLOCKS] {
        disk.make_directory(&path.join(name)).await.map_err(|error| at(path, error))?;
    }
    Ok(())
}

/// `None` if the file is missing, or the header is damaged or on a bad sector.
pub(super) async fn read_header(
    disk: &dyn Disk,
    path: &Path,
    kind: FileKind,
) -> io::Result<Option<FileHeader>> {
    let Some(file) = files::open(disk, path).await? else { return Ok(None) };
    let read = || file.read(0, Buffer::zeroed(SECTOR));
    let sector = match read().await {
        Err(_) => read().await,
        sector => sector,
    };
    match sector.map(|sector| FileHeader::decode(&sector, kind)) {
        Ok(Ok(header)) => Ok(Some(header)),
        Ok(Err(HeaderError::Damaged)) => Ok(None),
        Ok(Err(error)) => Err(refusal(path, ErrorKind::Unsupported, error)),
        Err(error) if files::is_bad_sector(&error) => Ok(None),
        Err(error) => Err(at(path, error)),
    }
}

fn refusal(path: &Path, kind: ErrorKind, reason: impl ToString) -> io::Error {
    at(path, io::Error::new(kind, reason.to_string()))
}

/// Fails if nats-server has its accounts in this very directory.
pub async fn refuse_nats_servers(disk: &dyn Disk, path: &Path) -> io::Result<()> {
    let reason = "it holds nats-server's streams: `midge import` makes a store from them";
    if is_nats_servers(disk, path).await {
        return Err(refusal(path, ErrorKind::Unsupported, reason));
    }
    Ok(())
}

/// It keeps `ACCOUNT/streams/STREAM`, and `ACCOUNT/_js_/GROUP` in a cluster.
async fn is_nats_servers(disk: &dyn Disk, path: &Path) -> bool {
    for account in disk.list(path).await.unwrap_or_default() {
        for name in ["streams", "_js_"] {
            if disk.list(&path.join(&account).join(name)).await.is_ok_and(|it| !it.is_empty()) {
                return true;
            }
        }
    }
    false
}

/// Makes the directories and the mark durable, after writing that with a format and a salt if it is
/// `missing`. Returns whether the filesystem lacks O_DIRECT.
pub(super) async fn mark(
    disk: &dyn Disk,
    path: &Path,
    keys: &Keyring,
    missing: Option<(u16, u64)>,
) -> io::Result<bool> {
    if let Some((format, salt)) = missing {
        write_mark(disk, path, keys, format, salt).await?;
    }
    disk.flush_directory(path).await?;
    if missing.is_none() {
        // A killed server may have removed blocks, which nothing would explain if they came back.
        disk.flush_directory(&path.join(BLOCKS)).await?;
    }
    // Any of them may be new. One that we may not read is not.
    for parent in path.ancestors().skip(1) {
        let parent = if parent.as_os_str().is_empty() { Path::new(".") } else { parent };
        if disk.flush_directory(parent).await.is_err() {
            break;
        }
    }
    Ok(!disk.open(&path.join(MARK), EXISTING).await?.is_direct())
}

#[derive(Default)]
pub(super) struct Listing {
    /// In order.
    pub checkpoints: Vec<u64>,
    /// Those that have a block's file, an index's, or both.
    pub blocks: BTreeSet<BlockName>,
    /// Drafts of checkpoints that have a copy in place, which explain why the other is not.
    pub drafts: BTreeSet<PathBuf>,
    /// Other drafts, and reserves.
    pub scraps: Vec<PathBuf>,
    pub last_number: u64,
}

impl Listing {
    pub async fn read(disk: &dyn Disk, path: &Path, damage: &mut Vec<String>) -> io::Result<Self> {
        let (mut listing, mut drafts) = (Self::default(), Vec::new());
        let mut stranger = |path: PathBuf| {
            damage.push(format!("{} is not the store's, and is left alone", path.display()));
        };
        let directory = path.join(CHECKPOINTS);
        for name in disk.list(&directory).await? {
            let (number, kind) = name.split_once('.').unwrap_or_default();
            match (parse_number(number), kind) {
                (Some(_), "reserve") => listing.scraps.push(directory.join(&name)),
                (Some(number), "a" | "b") => listing.checkpoints.push(number),
                (Some(number), "a.draft" | "b.draft") => {
                    drafts.push((number, directory.join(&name)))
                }
                _ => stranger(directory.join(&name)),
            }
        }
        listing.checkpoints.dedup();
        for (number, path) in drafts {
            listing.last_number = listing.last_number.max(number);
            match listing.checkpoints.contains(&number) {
                true => _ = listing.drafts.insert(path),
                false => listing.scraps.push(path),
            }
        }

        let directory = path.join(BLOCKS);
        for name in disk.list(&directory).await? {
            match BlockName::parse(&name) {
                Some(name) => _ = listing.blocks.insert(name),
                None if name.strip_suffix(".draft").and_then(BlockName::parse).is_some() => {
                    listing.scraps.push(directory.join(name));
                }
                None => stranger(directory.join(name)),
            }
        }
        let blocks = listing.blocks.iter().map(|name| name.number);
        let numbers = blocks.chain(listing.checkpoints.last().copied());
        listing.last_number = numbers.fold(listing.last_number, u64::max);
        Ok(listing)
    }

    pub fn is_empty(&self) -> bool {
        self.last_number == 0
    }
}

#[cfg(test)]
mod tests {
    use std::rc::Rc;

    use super::*;
    use crate::disk::{Open, Simulated};
    use crate::recover;

    #[test]
    fn a_block_that_was_removed_before_a_kill_does_not_return_with_a_later_power_cut() {
        let open = |disk: &Simulated| {
            disk.run(recover(Rc::new(disk.clone()), Path::new("/store"), 1)).unwrap()
        };
        let disk = Simulated::new(1);
        let root = open(&disk).root;
        let block = root.block(BlockName { asset: 1, number: 1, last: 1 });
        disk.run(disk.open(&block, Open { create: true, direct: true })).unwrap();
        disk.run(disk.flush_directory(&root.directory(BLOCKS))).unwrap();
        disk.run(disk.remove(&block)).unwrap();

        let disk = disk.kill();
        open(&disk);
        for _ in 0..20 {
            assert_eq!(open(&disk.crash()).damage, [""; 0]);
        }
    }
}
