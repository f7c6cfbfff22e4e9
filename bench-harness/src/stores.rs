//! Where JetStream's files go.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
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
