//! The two words that a shard shares with all the others, and the wake-up protocol over them.
//!
//! A sleeper raises its flag, then looks for work. A waker publishes work, then looks at the flag.
//! With a full fence in the middle of each, at least one of them sees the other.

#[cfg(feature = "loom")]
use loom::sync::atomic::{AtomicBool, AtomicU64, Ordering, fence};
#[cfg(not(feature = "loom"))]
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering, fence};

use crossbeam_utils::CachePadded;

use crate::Instant;

#[derive(Default)]
pub struct Signal {
    released: CachePadded<AtomicU64>,
    asleep: CachePadded<AtomicBool>,
}

impl Signal {
    /// Declares that every batch stamped up to `stamp` is in its ring, for all destinations.
    pub fn release(&self, stamp: Instant) {
        self.released.store(stamp.0, Ordering::Release);
    }

    #[inline]
    pub fn released(&self) -> Instant {
        Instant(self.released.load(Ordering::Acquire))
    }

    /// Returns whether the owner may sleep: if so, whoever brings work after this will wake it.
    pub fn fall_asleep(&self, has_work: impl FnOnce() -> bool) -> bool {
        self.asleep.store(true, Ordering::Relaxed);
        fence(Ordering::SeqCst);
        let idle = !has_work();
        if !idle {
            self.get_up();
        }
        idle
    }

    pub fn get_up(&self) {
        self.asleep.store(false, Ordering::Relaxed);
    }

    /// Call after publishing work for the owner. Returns whether the caller must ring its bell.
    pub fn claim_wake_up(&self) -> bool {
        fence(Ordering::SeqCst);
        // The load keeps the line shared while the owner is busy; the exchange elects one waker.
        self.asleep.load(Ordering::Relaxed)
            && self
                .asleep
                .compare_exchange(true, false, Ordering::Relaxed, Ordering::Relaxed)
                .is_ok()
    }
}
