//! Counts calls, which are admitted on one shard and answered on any.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use serde::Serialize;

use crate::jetstream::API_LEVEL;

/// What the calls that wait may hold together.
const WAITING_BYTES_MAX: u64 = 64 << 20;

/// One account's calls, or the server's.
#[derive(Debug, Default)]
pub struct Tally {
    total: AtomicU64,
    errors: AtomicU64,
    waiting: AtomicU64,
    waiting_bytes: AtomicU64,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct ApiStats {
    pub level: u32,
    pub total: u64,
    pub errors: u64,
}

/// A call's place among those that wait, until it is dropped.
#[derive(Debug)]
pub struct Ticket {
    account: Arc<Tally>,
    server: Arc<Tally>,
    bytes: u64,
}

impl ApiStats {
    pub fn new(total: u64, errors: u64) -> Self {
        Self { level: API_LEVEL, total, errors }
    }
}

impl Tally {
    pub fn stats(&self) -> ApiStats {
        ApiStats::new(self.total.load(Relaxed), self.errors.load(Relaxed))
    }

    /// Whether more than `calls_max` wait, or the largest of them would take too much memory.
    pub fn is_over(&self, calls_max: usize) -> bool {
        let waiting = self.waiting.load(Relaxed);
        waiting > calls_max as u64
            || waiting > 1 && self.waiting_bytes.load(Relaxed) > WAITING_BYTES_MAX
    }
}

impl Ticket {
    pub fn new(account: Arc<Tally>, server: Arc<Tally>, bytes: usize) -> Self {
        server.waiting.fetch_add(1, Relaxed);
        server.waiting_bytes.fetch_add(bytes as u64, Relaxed);
        Self { account, server, bytes: bytes as u64 }
    }

    pub(super) fn count(self, is_error: bool) {
        for tally in [&self.account, &self.server] {
            tally.total.fetch_add(1, Relaxed);
            tally.errors.fetch_add(is_error.into(), Relaxed);
        }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        self.server.waiting.fetch_sub(1, Relaxed);
        self.server.waiting_bytes.fetch_sub(self.bytes, Relaxed);
    }
}
