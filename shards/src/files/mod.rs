//! File operations that never block the shard.
//!
//! Reads, writes and flushes go on the shard's own ring, out with the turn's submit and back with its
//! reap. Whatever else a filesystem does is rare, and goes to a helper thread. Either way an operation
//! runs to its end even if nobody awaits it, and its end wakes the shard.

mod helper;
mod outcome;
#[cfg(test)]
mod tests;
mod transfers;

use std::cell::RefCell;
use std::ops::{Deref, DerefMut};
use std::rc::Rc;
use std::sync::Arc;
use std::{fs, io};

use helper::Helper;
pub use outcome::Outcome;
pub(crate) use transfers::Transfers;
use transfers::{Action, Transfer};

use crate::{Bell, Histogram};

/// A shard's way to files. See [`Core::files`](crate::Core::files).
#[derive(Clone)]
pub struct Files {
    transfers: Rc<RefCell<Transfers>>,
    helper: Rc<Helper>,
}

/// An open file. It is closed when its last clone and its last operation are gone.
#[derive(Clone)]
pub struct File {
    descriptor: Rc<Descriptor>,
    transfers: Rc<RefCell<Transfers>>,
}

struct Descriptor {
    /// Taken only to be closed.
    file: Option<Arc<fs::File>>,
    helper: Rc<Helper>,
}

impl Files {
    /// The helper thread starts when it is first needed, on `cpus`.
    pub(crate) fn new(transfers: Rc<RefCell<Transfers>>, bell: Bell, cpus: Vec<usize>) -> Self {
        Self { transfers, helper: Rc::new(Helper::new(bell, cpus)) }
    }

    /// Runs `work` on the helper thread, after all that was given to it before.
    pub fn offload<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> io::Result<T> + Send + 'static,
    ) -> Outcome<T> {
        self.helper.run(work)
    }

    /// How long flushes have taken, each with the write that it was linked behind.
    pub fn flushes(&self) -> Histogram {
        self.transfers.borrow().flushes
    }

    pub fn adopt(&self, file: fs::File) -> File {
        let descriptor = Descriptor { file: Some(Arc::new(file)), helper: self.helper.clone() };
        File { descriptor: Rc::new(descriptor), transfers: self.transfers.clone() }
    }
}

impl File {
    /// Gives the buffer back with the number of bytes read, which only the file's end makes fewer.
    pub fn read<B>(&self, offset: u64, buffer: B) -> Outcome<(B, usize)>
    where
        B: DerefMut<Target = [u8]> + 'static,
    {
        let (promise, outcome) = outcome::pair();
        self.start(offset, Action::read(buffer, promise));
        outcome
    }

    /// Writes all of it, or fails. By then `bytes` has been dropped.
    pub fn write(&self, offset: u64, bytes: Rc<dyn Deref<Target = [u8]>>) -> Outcome<()> {
        let (promise, outcome) = outcome::pair();
        self.start(offset, Action::Write { bytes, is_flushed: false, promise });
        outcome
    }

    /// The same, with a flush linked behind it.
    ///
    /// `RWF_DSYNC` measured slower with the CPUs busy: a median of 0.3 to 2.2 ms, against 0.14 to
    /// 0.25 ms for this.
    pub fn write_and_flush(&self, offset: u64, bytes: Rc<dyn Deref<Target = [u8]>>) -> Outcome<()> {
        let (promise, outcome) = outcome::pair();
        self.start(offset, Action::Write { bytes, is_flushed: true, promise });
        outcome
    }

    /// Its data and its size.
    pub fn flush(&self) -> Outcome<()> {
        let (promise, outcome) = outcome::pair();
        self.start(0, Action::Flush(promise));
        outcome
    }

    /// Runs `work` on the helper thread.
    pub fn offload<T: Send + 'static>(
        &self,
        work: impl FnOnce(&fs::File) -> io::Result<T> + Send + 'static,
    ) -> Outcome<T> {
        let file = self.descriptor.file().clone();
        self.descriptor.helper.run(move || work(&file))
    }

    fn start(&self, offset: u64, action: Action) {
        self.transfers.borrow_mut().add(Transfer::new(self.descriptor.clone(), offset, action));
    }
}

impl Descriptor {
    fn file(&self) -> &Arc<fs::File> {
        self.file.as_ref().expect("it is open until it is dropped")
    }
}

impl Drop for Descriptor {
    /// Closing a file that has lost its name frees its blocks, which takes time.
    fn drop(&mut self) {
        let file = self.file.take();
        let _ = self.helper.send(Box::new(move || drop(file)));
    }
}
