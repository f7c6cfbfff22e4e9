//! Where JetStream's files go.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustix::fs::{Advice, fadvise};
use tempfile::TempDir;

pub struct Stores {
    parent: PathBuf,
    pub filesystem: String,
}

impl Stores {
    pub fn under(parent: &Path) -> Result<Self> {
        let parent = fs::create_dir_all(parent)
            .and_then(|()| parent.canonicalize())
            .with_context(|| format!("cannot use {} for stores", parent.display()))?;
        let mounts = fs::read_to_string("/proc/self/mounts").context("cannot list the mounts")?;
        let filesystem = filesystem_of(&parent, &mounts).context("nothing is mounted on /")?;
        ensure!(
            !["tmpfs", "ramfs"].contains(&filesystem),
            "{} is on {filesystem}, where a flush costs nothing; choose a disk with --store-dir",
            parent.display()
        );
        Ok(Self { filesystem: filesystem.to_owned(), parent })
    }

    /// An empty directory, on a filesystem that has finished with the last one.
    pub fn fresh(&self) -> Result<TempDir> {
        let store = TempDir::with_prefix_in("bench-store-", &self.parent)?;
        rustix::fs::syncfs(File::open(&store)?)?;
        Ok(store)
    }
}

/// The size of each file in which either server keeps messages for good.
pub fn blocks(directory: &Path) -> Result<BTreeMap<PathBuf, u64>> {
    let mut sizes = BTreeMap::new();
    for entry in fs::read_dir(directory)? {
        let path = entry?.path();
        match path.metadata() {
            Ok(it) if it.is_dir() => sizes.extend(blocks(&path)?),
            Ok(it) if path.extension().is_some_and(|it| it == "block" || it == "blk") => {
                sizes.insert(path, it.len());
            }
            // The server is running, and may have just removed it.
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error.into()),
            _ => {}
        }
    }
    Ok(sizes)
}

/// Takes those files out of the page cache.
pub fn evict_blocks(store: &Path) -> Result<()> {
    for path in blocks(store)?.keys() {
        let file = File::open(path).with_context(|| format!("cannot open {}", path.display()))?;
        // Only clean pages are dropped.
        file.sync_data()?;
        fadvise(&file, 0, None, Advice::DontNeed)?;
    }
    Ok(())
}

fn filesystem_of<'a>(path: &Path, mounts: &'a str) -> Option<&'a str> {
    let mounts = mounts.lines().filter_map(|line| {
        let mut fields = line.split(' ').skip(1);
        Some((fields.next()?, fields.next()?))
    });
    let above = mounts.filter(|(point, _)| path.starts_with(point));
    above.max_by_key(|(point, _)| point.len()).map(|(_, kind)| kind)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_deepest_and_latest_mount_counts() {
        let mounts = "a / ext4 rw 0 0\nb /tmp xfs rw 0 0\nc /tmp tmpfs rw 0 0\n";
        assert_eq!(filesystem_of(Path::new("/tmp/store"), mounts), Some("tmpfs"));
        assert_eq!(filesystem_of(Path::new("/tmpx"), mounts), Some("ext4"));
    }
}
