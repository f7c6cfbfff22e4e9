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
use crate::{Histogram, Instant};

/// Of one request to the kernel.
const LENGTH_MAX: usize = 1 << 30;
/// No device has smaller sectors, so only the end of a file cuts a read between two of these.
const SECTOR_MIN: usize = 512;
/// Of a read or a write that the kernel has put off. One should do, as a worker makes the next try.
const RETRIES_MAX: u8 = 8;

pub enum Action {
    Read(Box<dyn Reading>),
    Write { bytes: Rc<dyn Deref<Target = [u8]>>, is_flushed: bool, promise: Promise<()> },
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
    retries: u8,
    action: Action,
    /// While a flush is linked behind its request.
    link: Option<Link>,
    /// When it was asked for, if it ends with a flush.
    flush_asked: Option<Instant>,
}

struct Link {
    /// The ring's count of those, when the two went out.
    partial_submissions: u64,
    /// Of the write and of the flush.
    results: [Option<i32>; 2],
}

impl Transfer {
    pub(super) fn new(descriptor: Rc<Descriptor>, offset: u64, action: Action) -> Self {
        let flushes = matches!(action, Action::Write { is_flushed: true, .. } | Action::Flush(_));
        let flush_asked = flushes.then(Instant::now);
        Self { descriptor, offset, done: 0, retries: 0, action, link: None, flush_asked }
    }

    /// For what is left to do.
    fn request(&mut self) -> squeue::Entry {
        let fd = Fd(self.descriptor.file().as_raw_fd());
        let offset = self.offset + self.done as u64;
        let entry = match &mut self.action {
            Action::Read(reading) => {
                let rest = &mut reading.buffer()[self.done..];
                let length = rest.len().min(LENGTH_MAX) as u32;
                opcode::Read::new(fd, rest.as_mut_ptr(), length).offset(offset).build()
            }
            Action::Write { bytes, .. } => {
                let rest = &bytes[self.done..];
                let length = rest.len().min(LENGTH_MAX) as u32;
                opcode::Write::new(fd, rest.as_ptr(), length).offset(offset).build()
            }
            Action::Flush(_) => self.flush(),
        };
        if self.retries > 0 { entry.flags(squeue::Flags::ASYNC) } else { entry }
    }

    fn flush(&self) -> squeue::Entry {
        let fd = Fd(self.descriptor.file().as_raw_fd());
        opcode::Fsync::new(fd).flags(FsyncFlags::DATASYNC).build()
    }

    /// The kernel first tries a read or a write without waiting. It does not always try again by
    /// itself when a device's queue was full, or a signal came.
    fn is_put_off(&mut self, result: i32) -> bool {
        let is_put_off =
            matches!(-result, libc::EAGAIN | libc::EINTR) && self.retries < RETRIES_MAX;
        self.retries += u8::from(is_put_off);
        is_put_off
    }

    /// Takes a request's result, and says whether that was the last, and how it went.
    fn advance(&mut self, result: i32) -> Option<io::Result<()>> {
        let count = match -result {
            ..=0 => result as usize,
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
    pub(super) flushes: Histogram,
}

impl Transfers {
    pub(super) fn add(&mut self, transfer: Transfer) {
        self.ready.push(self.all.insert(transfer));
    }

    /// Answers the last request that is ready in the kernel's stead, and any flush linked behind it.
    #[cfg(test)]
    pub(super) fn pretend(&mut self, results: &[i32], partial_submissions: u64) {
        let slot = self.ready.pop().expect("one is ready");
        self.all[slot].link =
            (results.len() > 1).then_some(Link { partial_submissions: 0, results: [None; 2] });
        for (token, &result) in ((slot as u32) << 1..).zip(results) {
            self.complete(token, result, partial_submissions);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// # Safety
    /// `self` must not be dropped, nor used with another ring, until it is empty.
    #[inline]
    pub unsafe fn submit(&mut self, uring: &mut Uring) {
        for slot in self.ready.drain(..) {
            let transfer = &mut self.all[slot];
            let (request, token) = (transfer.request(), (slot as u32) << 1);
            let flush = matches!(transfer.action, Action::Write { is_flushed: true, .. })
                .then(|| (transfer.flush(), Token::File(token | 1)));
            let partial_submissions = uring.partial_submissions;
            transfer.link =
                flush.is_some().then_some(Link { partial_submissions, results: [None; 2] });
            // SAFETY: The bytes are borrowed from the heap, through a `Box` or an `Rc` that the
            // transfer keeps and leaves alone until its completions. The caller keeps the transfer.
            unsafe {
                match flush {
                    Some(flush) => uring.push_linked((request, Token::File(token)), flush),
                    None => uring.push(request, Token::File(token)),
                }
            }
        }
    }

    pub fn complete(&mut self, token: u32, mut result: i32, partial_submissions: u64) {
        let slot = token as usize >> 1;
        let transfer = &mut self.all[slot];
        let (mut is_of_flush, mut owes_flush) =
            (matches!(transfer.action, Action::Flush(_)), false);
        if let Some(link) = &mut transfer.link {
            link.results[token as usize & 1] = Some(result);
            let [Some(written), Some(flushed)] = link.results else { return };
            let is_cancelled = flushed == -libc::ECANCELED;
            is_of_flush = flushed < 0 && !is_cancelled;
            result = if is_of_flush { flushed } else { written };
            // If the kernel took the two apart, the flush may have come first.
            owes_flush = is_cancelled || link.partial_submissions != partial_submissions;
        }
        // Never a flush: the kernel reports a failure once, and a second flush would pass.
        if !is_of_flush && transfer.is_put_off(result) {
            return self.ready.push(slot);
        }
        let Some(result) = transfer.advance(result) else { return self.ready.push(slot) };
        let Transfer { descriptor, done, action, flush_asked, .. } = self.all.remove(slot);
        match action {
            Action::Read(reading) => reading.end(result.map(|()| done)),
            Action::Write { promise, .. } if owes_flush && result.is_ok() => {
                let flush = Transfer::new(descriptor, 0, Action::Flush(promise));
                return self.add(Transfer { flush_asked, ..flush });
            }
            Action::Write { bytes, promise, .. } => {
                drop(bytes);
                promise.keep(result);
            }
            Action::Flush(promise) => promise.keep(result),
        }
        if let Some(asked) = flush_asked {
            self.flushes.record(Instant::now() - asked);
        }
    }
}
