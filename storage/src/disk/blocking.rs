//! The real disk through plain system calls, for start-up, tools and helper threads.

use std::any::Any;
use std::fs::{self, OpenOptions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, FileExt, OpenOptionsExt};
use std::path::Path;
use std::rc::Rc;

use rustix::fs::{AtFlags, OFlags, StatxFlags, fcntl_setfl, fstatfs, statx};

use super::{Buffer, Disk, File, Open, Pending, SECTOR};

/// Each operation is over by the time it has been asked for.
#[derive(Clone, Copy, Debug, Default)]
pub struct Blocking;

/// An open file that can be sent to another thread.
pub struct Descriptor {
    pub file: fs::File,
    pub is_direct: bool,
}

impl Descriptor {
    pub fn open(path: &Path, how: Open) -> io::Result<Self> {
        let mut options = OpenOptions::new();
        let file = options.read(true).write(true).create(how.create).mode(0o600).open(path)?;
        Ok(Self::of(file, how))
    }

    pub(super) fn of(file: fs::File, how: Open) -> Self {
        // Setting the flag fails where there is no O_DIRECT.
        let is_direct =
            how.direct && !only_pretends(&file) && fcntl_setfl(&file, OFlags::DIRECT).is_ok();
        Self { file, is_direct }
    }
}

/// Whether the filesystem would accept O_DIRECT, and then not do it at our alignment.
fn only_pretends(file: &fs::File) -> bool {
    let is_tmpfs = fstatfs(file).is_ok_and(|it| it.f_type as u64 == libc::TMPFS_MAGIC as u64);
    is_tmpfs
        || statx(file, c"", AtFlags::EMPTY_PATH, StatxFlags::DIOALIGN).is_ok_and(|status| {
            status.stx_mask & StatxFlags::DIOALIGN.bits() != 0
                && !(1..=SECTOR as u32).contains(&status.stx_dio_offset_align)
        })
}

pub(super) fn done<T: 'static>(operation: impl FnOnce() -> io::Result<T>) -> Pending<T> {
    Box::pin(std::future::ready(operation()))
}

impl Disk for Blocking {
    fn open(&self, path: &Path, how: Open) -> Pending<Rc<dyn File>> {
        done(|| Ok(Rc::new(Descriptor::open(path, how)?) as Rc<dyn File>))
    }

    fn list(&self, directory: &Path) -> Pending<Vec<String>> {
        done(|| {
            let names = fs::read_dir(directory)?
                .map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned()));
            let mut names = names.collect::<io::Result<Vec<_>>>()?;
            names.sort_unstable();
            Ok(names)
        })
    }

    fn make_directory(&self, directory: &Path) -> Pending<()> {
        done(|| fs::DirBuilder::new().recursive(true).mode(0o700).create(directory))
    }

    fn flush_directory(&self, directory: &Path) -> Pending<()> {
        // The parent of a relative path of one name is empty.
        done(|| fs::File::open(Path::new(".").join(directory))?.sync_all())
    }

    fn rename(&self, from: &Path, to: &Path) -> Pending<()> {
        done(|| fs::rename(from, to))
    }

    fn remove(&self, path: &Path) -> Pending<()> {
        done(|| match fs::remove_file(path) {
            Err(error) if error.kind() == ErrorKind::IsADirectory => fs::remove_dir(path),
            result => result,
        })
    }

    fn lock(&self, directory: &Path) -> Pending<Box<dyn Any + Send + Sync>> {
        done(|| {
            let directory = fs::File::open(directory)?;
            directory.try_lock()?;
            Ok(Box::new(directory) as Box<dyn Any + Send + Sync>)
        })
    }
}

impl File for Descriptor {
    fn is_direct(&self) -> bool {
        self.is_direct
    }

    fn size(&self) -> Pending<u64> {
        done(|| Ok(self.file.metadata()?.len()))
    }

    fn read(&self, offset: u64, mut buffer: Buffer) -> Pending<Buffer> {
        done(|| {
            let mut filled = 0;
            // Only the end of the file cuts a read within a sector.
            while filled < buffer.len() && filled % SECTOR == 0 {
                match self.file.read_at(&mut buffer[filled..], offset + filled as u64) {
                    Ok(0) => break,
                    Ok(count) => filled += count,
                    Err(error) if error.kind() == ErrorKind::Interrupted => {}
                    Err(error) => return Err(error),
                }
            }
            buffer.resize(filled);
            Ok(buffer)
        })
    }

    fn write(&self, offset: u64, buffer: Rc<Buffer>) -> Pending<()> {
        done(|| self.file.write_all_at(&buffer, offset))
    }

    fn write_and_flush(&self, offset: u64, buffer: Rc<Buffer>) -> Pending<()> {
        done(|| self.file.write_all_at(&buffer, offset).and_then(|()| self.file.sync_data()))
    }

    fn flush(&self) -> Pending<()> {
        done(|| self.file.sync_data())
    }

    fn set_size(&self, size: u64) -> Pending<()> {
        done(|| self.file.set_len(size))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::jobs::block_on;

    const CREATE: Open = Open { create: true, direct: true };

    #[test]
    fn a_read_is_cut_at_the_end_of_the_file() {
        let directory = tempfile::tempdir().unwrap();
        let file = block_on(Blocking.open(&directory.path().join("file"), CREATE)).unwrap();
        let mut buffer = Buffer::zeroed(2 * SECTOR);
        buffer.fill(7);
        block_on(file.write_and_flush(0, Rc::new(buffer))).unwrap();
        block_on(file.set_size(5000)).unwrap();
        assert_eq!(*block_on(file.read(0, Buffer::zeroed(4 * SECTOR))).unwrap(), [7; 5000]);
    }

    #[test]
    fn tmpfs_is_not_taken_for_direct() {
        let directory = tempfile::tempdir_in("/dev/shm").unwrap();
        assert!(!Descriptor::open(&directory.path().join("file"), CREATE).unwrap().is_direct);
    }

    #[test]
    fn a_directory_has_one_lock() {
        let directory = tempfile::tempdir().unwrap();
        let lock = || block_on(Blocking.lock(directory.path()));
        let held = lock().unwrap();
        assert_eq!(lock().unwrap_err().kind(), ErrorKind::WouldBlock);
        drop(held);
        lock().unwrap();
    }
}
