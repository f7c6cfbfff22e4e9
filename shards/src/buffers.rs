//! The memory that the kernel receives into, shared by all of a shard's sockets.
//!
//! Its size also bounds a turn: when it is used up, receives stop until it has been parsed.

use std::io;
use std::ops::Range;
use std::ptr::{self, NonNull};

use io_uring::types::BufRingEntry;
use io_uring::{IoUring, cqueue};

pub const GROUP: u16 = 0;
const POOL_BYTES: usize = 1 << 20;
const RING_BYTES: usize = 4096;
/// `IOU_PBUF_RING_INC`, from Linux 6.12.
const INCREMENTAL: u16 = 2;

/// How the kernel hands out buffers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Consumption {
    /// A receive takes just the bytes it needs, so buffers can be large.
    Incremental,
    /// A receive takes a whole buffer, so there must be many.
    Whole,
}

pub struct ReceiveBuffers {
    /// The pool, then the ring that offers it to the kernel.
    memory: NonNull<u8>,
    buffer_size: usize,
    /// How much of each buffer the kernel has filled.
    filled: Box<[usize]>,
    used_up: Vec<u16>,
    tail: u16,
}

impl ReceiveBuffers {
    /// # Safety
    /// No receive on `ring` may be in flight once the result is dropped.
    pub unsafe fn register(ring: &IoUring, consumption: Consumption) -> io::Result<Self> {
        let (count, flags) = match consumption {
            Consumption::Incremental => (8, INCREMENTAL),
            Consumption::Whole => (RING_BYTES / size_of::<BufRingEntry>(), 0),
        };
        let (access, kind) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: A fresh anonymous mapping touches no memory of ours.
        let memory =
            unsafe { libc::mmap(ptr::null_mut(), POOL_BYTES + RING_BYTES, access, kind, -1, 0) };
        if memory == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        let mut buffers = Self {
            memory: NonNull::new(memory.cast()).expect("mmap does not return null"),
            buffer_size: POOL_BYTES / count,
            filled: vec![0; count].into(),
            used_up: (0..count as u16).collect(),
            tail: 0,
        };
        let entries = buffers.entries() as u64;
        // SAFETY: The entries are page-aligned, and mapped for as long as the caller promises.
        unsafe {
            ring.submitter().register_buf_ring_with_flags(entries, count as u16, GROUP, flags)?;
        }
        buffers.recycle();
        Ok(buffers)
    }

    #[cfg(test)]
    pub fn buffer_size(&self) -> usize {
        self.buffer_size
    }

    fn entries(&self) -> *mut BufRingEntry {
        self.memory.as_ptr().wrapping_add(POOL_BYTES).cast()
    }

    /// Accounts for a completed receive, and returns where its bytes are.
    pub fn claim(&mut self, completion: &cqueue::Entry) -> Range<usize> {
        let Some(id) = cqueue::buffer_select(completion.flags()) else { return 0..0 };
        let length = completion.result().max(0) as usize;
        let filled = &mut self.filled[usize::from(id)];
        let start = usize::from(id) * self.buffer_size + *filled;
        *filled += length;
        assert!(*filled <= self.buffer_size, "the kernel overran a buffer");
        if !cqueue::buffer_more(completion.flags()) {
            *filled = 0;
            self.used_up.push(id);
        }
        start..start + length
    }

    /// # Safety
    /// `range` must have been claimed since the last `recycle`.
    pub unsafe fn bytes(&self, range: Range<usize>) -> &[u8] {
        // SAFETY: The range lies in the pool. The kernel will not write there again until
        // `recycle`, which cannot run while this borrow lasts.
        unsafe { std::slice::from_raw_parts(self.memory.as_ptr().add(range.start), range.len()) }
    }

    /// Offers the used buffers to the kernel again.
    pub fn recycle(&mut self) {
        if self.used_up.is_empty() {
            return;
        }
        let entries = self.entries();
        for id in self.used_up.drain(..) {
            let index = usize::from(self.tail) % self.filled.len();
            // SAFETY: There is an entry for each buffer, and the kernel is done with those from
            // the tail on. The setters leave alone the field in which the tail itself lives.
            let entry = unsafe { &mut *entries.add(index) };
            entry.set_addr(self.memory.as_ptr() as u64 + (id as usize * self.buffer_size) as u64);
            entry.set_len(self.buffer_size as u32);
            entry.set_bid(id);
            self.tail = self.tail.wrapping_add(1);
        }
        // SAFETY: The ring is registered, and every entry up to the tail has just been filled in.
        unsafe { BufRingEntry::publish_tail(entries, self.tail) };
    }
}

impl Drop for ReceiveBuffers {
    fn drop(&mut self) {
        // SAFETY: This is our own mapping, and no receive is in flight, as `register` was promised.
        unsafe { libc::munmap(self.memory.as_ptr().cast(), POOL_BYTES + RING_BYTES) };
    }
}
