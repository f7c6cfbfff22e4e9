//! The real disk, for tools that must change nothing and may have no right to.

use std::any::Any;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::Path;
use std::rc::Rc;

use super::blocking::done;
use super::{Blocking, Descriptor, Disk, File, Open, Pending};

/// As [`Blocking`], but every change fails. A directory that it cannot make is listed as empty.
#[derive(Clone, Copy, Debug, Default)]
pub struct ReadOnly;

fn refused() -> Pending<()> {
    done(|| Err(io::Error::from(ErrorKind::ReadOnlyFilesystem)))
}

impl Disk for ReadOnly {
    fn open(&self, path: &Path, how: Open) -> Pending<Rc<dyn File>> {
        done(|| Ok(Rc::new(Descriptor::of(fs::File::open(path)?, how)) as Rc<dyn File>))
    }

    fn list(&self, directory: &Path) -> Pending<Vec<String>> {
        let listing = Blocking.list(directory);
        Box::pin(async move {
            match listing.await {
                Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
                listing => listing,
            }
        })
    }

    fn make_directory(&self, _: &Path) -> Pending<()> {
        refused()
    }

    fn flush_directory(&self, _: &Path) -> Pending<()> {
        refused()
    }

    fn rename(&self, _: &Path, _: &Path) -> Pending<()> {
        refused()
    }

    fn remove(&self, _: &Path) -> Pending<()> {
        refused()
    }

    fn lock(&self, directory: &Path) -> Pending<Box<dyn Any + Send + Sync>> {
        Blocking.lock(directory)
    }
}
