//! Files, as storage sees them. A shard's ring implements this, and so does a simulator.
//!
//! An operation starts when it is asked for, runs to its end even if its future is dropped, and
//! wakes the shard then. Operations that overlap in time may take effect in any order, and nothing
//! is durable before a flush that was asked for after it had ended.

mod blocking;
mod buffer;
mod read_only;
mod simulated;

use std::any::Any;
use std::io;
use std::path::Path;
use std::pin::Pin;
use std::rc::Rc;

pub use blocking::{Blocking, Descriptor};
pub use buffer::Buffer;
pub use read_only::ReadOnly;
pub use simulated::{Operation, Simulated};

/// Offsets, lengths and memory are aligned to this. A crash may tear a write only between sectors.
pub const SECTOR: usize = 4096;

pub type Pending<T> = Pin<Box<dyn Future<Output = io::Result<T>>>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Open {
    /// Makes the file if there is none. Its name is durable once its directory has been flushed.
    pub create: bool,
    /// Bypasses the page cache, where the filesystem can.
    pub direct: bool,
}

pub trait Disk {
    fn open(&self, path: &Path, how: Open) -> Pending<Rc<dyn File>>;
    /// The names in a directory, sorted.
    fn list(&self, directory: &Path) -> Pending<Vec<String>>;
    /// With its parents, unless it is there.
    fn make_directory(&self, directory: &Path) -> Pending<()>;
    fn flush_directory(&self, directory: &Path) -> Pending<()>;
    fn rename(&self, from: &Path, to: &Path) -> Pending<()>;
    /// A file, or an empty directory.
    fn remove(&self, path: &Path) -> Pending<()>;
    /// Keeps other processes from locking `directory`, until the result is dropped.
    /// [`io::ErrorKind::WouldBlock`] if one has.
    fn lock(&self, directory: &Path) -> Pending<Box<dyn Any + Send + Sync>>;
}

/// Closed when the last handle is dropped and its last operation has ended.
pub trait File {
    fn is_direct(&self) -> bool;
    fn size(&self) -> Pending<u64>;
    /// Fills `buffer` to its length, or cuts it short at the end of the file.
    fn read(&self, offset: u64, buffer: Buffer) -> Pending<Buffer>;
    /// Writes all of it, or fails. By then the handle has been dropped.
    fn write(&self, offset: u64, buffer: Rc<Buffer>) -> Pending<()>;
    /// The same, and then a flush, with no turn of the shard in between.
    fn write_and_flush(&self, offset: u64, buffer: Rc<Buffer>) -> Pending<()>;
    /// Its data and its size.
    fn flush(&self) -> Pending<()>;
    fn set_size(&self, size: u64) -> Pending<()>;
}
