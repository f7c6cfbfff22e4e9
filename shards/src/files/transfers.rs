//! Reads, writes and flushes on the ring, each carried on until it is whole.

use std::io;
use std::ops::{Deref, DerefMut};
use std::os::fd::AsRawFd;
use std::rc::Rc;

use io_uring::types::{Fd, FsyncFlags};
use io_uring::{opcode, squeue};
use slab::Slab;

use super::Descriptor;
use super::outcome::Promise;
use crate::reactor::{Token, Uring};

/// Of one request to the kernel.
const LENGTH_MAX: usize = 1 << 30;
/// No device has smaller sectors, so only the end of a file cuts a read between two of these.
const SECTOR_MIN: usize = 512;

/// What a write makes durable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Durably {
    Nothing,
    /// Its own bytes, in one request. Where the device can write through its cache, nothing is flushed.
    Itself,
    /// Also every write to the file that has ended before it.
    WholeFile,
}

pub enum Action {
    Read(Box<dyn Reading>),
    Write { bytes: Rc<dyn Deref<Target = [u8]>>, durably: Durably, promise: Promise<()> },
    Flush(Promise<()>),
}

/// A buffer of any type, and the way to give it back.
pub trait Reading {
    fn buffer(&mut self) -> &mut [u8];
    fn end(self: Box<Self>, result: io::Result<usize>);
}

impl<B: DerefMut<Target = [u8]>> Reading for (B, Promise<(B, usize)>) {
    fn buffer(&mut self) -> &mut [u8] {
        &mut self.0
    }

    fn end(self: Box<Self>, result: io::Result<usize>) {
        let (buffer, promise) = *self;
        promise.keep(result.map(|length| (buffer, length)));
    }
}

impl Action {
    pub fn read<B>(buffer: B, promise: Promise<(B, usize)>) -> Self
    where
        B: DerefMut<Target = [u8]> + 'static,
    {
        Self::Read(Box::new((buffer, promise)))
    }
}

pub struct Transfer {
    descriptor: Rc<Descriptor>,
    offset: u64,
    /// The bytes that have been read or written.
    done: usize,
    action: Action,
}

impl Transfer {
    pub(super) fn new(descriptor: Rc<Descriptor>, offset: u64, action: Action) -> Self {
        Self { descriptor, offset, done: 0, action }
    }

    /// For what is left to do.
    fn request(&mut self) -> squeue::Entry {
        let fd = Fd(self.descriptor.file().as_raw_fd());
        let offset = self.offset + self.done as u64;
        match &mut self.action {
            Action::Read(reading) => {
                let rest = &mut reading.buffer()[self.done..];
                let length = rest.len().min(LENGTH_MAX) as u32;
                opcode::Read::new(fd, rest.as_mut_ptr(), length).offset(offset).build()
            }
            Action::Write { bytes, durably, .. } => {
                let rest = &bytes[self.done..];
                let write =
                    opcode::Write::new(fd, rest.as_ptr(), rest.len().min(LENGTH_MAX) as u32);
                let flags = if *durably == Durably::Itself { libc::RWF_DSYNC } else { 0 };
                write.offset(offset).rw_flags(flags).build()
            }
            Action::Flush(_) => opcode::Fsync::new(fd).flags(FsyncFlags::DATASYNC).build(),
        }
    }

    /// Takes a request's result, and says whether that was the last, and how it went.
    fn advance(&mut self, result: i32) -> Option<io::Result<()>> {
        let count = match -result {
            ..=0 => result as usize,
            libc::EINTR => return None,
            error => return Some(Err(io::Error::from_raw_os_error(error))),
        };
        self.done += count;
        let is_over = match &mut self.action {
            Action::Read(reading) => {
                count == 0
                    || self.done == reading.buffer().len()
                    || !count.is_multiple_of(SECTOR_MIN)
            }
            Action::Write { bytes, .. } if self.done == bytes.len() => true,
            Action::Write { .. } if count == 0 => {
                return Some(Err(io::ErrorKind::WriteZero.into()));
            }
            Action::Write { .. } => false,
            Action::Flush(_) => true,
        };
        is_over.then_some(Ok(()))
    }
}

#[derive(Default)]
pub struct Transfers {
    /// Each keeps its descriptor and its buffer until the kernel is done with them.
    all: Slab<Transfer>,
    /// Those whose next request has yet to go out.
    ready: Vec<usize>,
}

impl Transfers {
    pub(super) fn add(&mut self, transfer: Transfer) {
        self.ready.push(self.all.insert(transfer));
    }

    /// Answers the last request that is ready in the kernel's stead.
    #[cfg(test)]
    pub(super) fn pretend(&mut self, result: i32) {
        let slot = self.ready.pop().expect("one is ready");
        self.complete(slot as u32, result);
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// # Safety
    /// `self` must not be dropped, nor used with another ring, until it is empty.
    #[inline]
    pub unsafe fn submit(&mut self, uring: &mut Uring) {
        for slot in self.ready.drain(..) {
            // SAFETY: The bytes are borrowed from the heap, through a `Box` or an `Rc` that the
            // transfer keeps and leaves alone until its completion. The caller keeps the transfer.
            unsafe { uring.push(self.all[slot].request(), Token::File(slot as u32)) };
        }
    }

    pub fn complete(&mut self, slot: u32, result: i32) {
        let slot = slot as usize;
        let Some(result) = self.all[slot].advance(result) else { return self.ready.push(slot) };
        let Transfer { descriptor, done, action, .. } = self.all.remove(slot);
        match action {
            Action::Read(reading) => reading.end(result.map(|()| done)),
            Action::Write { durably: Durably::WholeFile, promise, .. } if result.is_ok() => {
                self.add(Transfer::new(descriptor, 0, Action::Flush(promise)));
            }
            Action::Write { bytes, promise, .. } => {
                drop(bytes);
                promise.keep(result);
            }
            Action::Flush(promise) => promise.keep(result),
        }
    }
}
