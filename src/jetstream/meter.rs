//! Counts the bytes that streams on different shards keep against one limit.
//!
//! A stream looks once in a turn, and reports once. So streams that fill up at the same moment can
//! together pass a limit by what they take in a turn.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::stream::BatchTotals;

/// One account's, or the server's, memory or file storage.
#[derive(Debug)]
pub struct Meter {
    used: AtomicU64,
    limit: AtomicU64,
}

/// Those that a stream counts against.
#[derive(Clone, Debug)]
pub struct Meters {
    pub account: Arc<Meter>,
    pub server: Arc<Meter>,
    pub batches: BatchTotals,
}

impl Meter {
    pub fn new(limit: Option<u64>) -> Self {
        Self { used: AtomicU64::new(0), limit: limit.unwrap_or(u64::MAX).into() }
    }

    pub fn set_limit(&self, limit: Option<u64>) {
        self.limit.store(limit.unwrap_or(u64::MAX), Relaxed);
    }

    pub fn used(&self) -> u64 {
        self.used.load(Relaxed)
    }

    pub fn limit(&self) -> u64 {
        self.limit.load(Relaxed)
    }

    pub fn room(&self) -> u64 {
        self.limit().saturating_sub(self.used())
    }
}

impl Meters {
    /// A stream that counted for `before` bytes now counts for `after`.
    pub fn change(&self, before: u64, after: u64) {
        if before != after {
            self.account.used.fetch_add(after.wrapping_sub(before), Relaxed);
            self.server.used.fetch_add(after.wrapping_sub(before), Relaxed);
        }
    }
}
