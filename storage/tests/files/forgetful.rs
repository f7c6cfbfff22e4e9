//! A disk that leaves out some flushes, to show that the crash tests would notice.

use std::any::Any;
use std::path::Path;
use std::rc::Rc;

use midge_storage::disk::{Buffer, Disk, File, Open, Pending, Simulated};

pub struct Forgetful {
    pub disk: Simulated,
    /// Of the paths that it does not flush.
    pub ending: &'static str,
}

struct Unflushed(Rc<dyn File>);

impl Forgetful {
    fn forgets(&self, path: &Path) -> bool {
        path.to_string_lossy().ends_with(self.ending)
    }
}

impl Disk for Forgetful {
    fn open(&self, path: &Path, how: Open) -> Pending<Rc<dyn File>> {
        let (opening, forgets) = (self.disk.open(path, how), self.forgets(path));
        Box::pin(async move {
            let file = opening.await?;
            Ok(if forgets { Rc::new(Unflushed(file)) } else { file })
        })
    }

    fn flush_directory(&self, directory: &Path) -> Pending<()> {
        match self.forgets(directory) {
            true => Box::pin(async { Ok(()) }),
            false => self.disk.flush_directory(directory),
        }
    }

    fn list(&self, directory: &Path) -> Pending<Vec<String>> {
        self.disk.list(directory)
    }

    fn make_directory(&self, directory: &Path) -> Pending<()> {
        self.disk.make_directory(directory)
    }

    fn rename(&self, from: &Path, to: &Path) -> Pending<()> {
        self.disk.rename(from, to)
    }

    fn remove(&self, path: &Path) -> Pending<()> {
        self.disk.remove(path)
    }

    fn lock(&self, directory: &Path) -> Pending<Box<dyn Any + Send + Sync>> {
        self.disk.lock(directory)
    }
}

impl File for Unflushed {
    fn write_and_flush(&self, offset: u64, buffer: Rc<Buffer>) -> Pending<()> {
        self.0.write(offset, buffer)
    }

    fn flush(&self) -> Pending<()> {
        Box::pin(async { Ok(()) })
    }

    fn is_direct(&self) -> bool {
        self.0.is_direct()
    }

    fn size(&self) -> Pending<u64> {
        self.0.size()
    }

    fn read(&self, offset: u64, buffer: Buffer) -> Pending<Buffer> {
        self.0.read(offset, buffer)
    }

    fn write(&self, offset: u64, buffer: Rc<Buffer>) -> Pending<()> {
        self.0.write(offset, buffer)
    }

    fn set_size(&self, size: u64) -> Pending<()> {
        self.0.set_size(size)
    }
}
