//! Wakes a shard from another thread.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;

use rustix::event::{EventfdFlags, eventfd};

/// An eventfd that the shard's ring polls. Each write makes a completion, so nobody need read it.
#[derive(Clone, Debug)]
pub struct Bell(Arc<File>);

impl Bell {
    pub fn new() -> io::Result<Self> {
        Ok(Self(Arc::new(eventfd(0, EventfdFlags::CLOEXEC)?.into())))
    }

    pub fn ring(&self) {
        (&*self.0).write_all(&1u64.to_ne_bytes()).expect("an eventfd counts to 2^64");
    }
}

impl AsFd for Bell {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}
