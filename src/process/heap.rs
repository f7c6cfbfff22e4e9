//! Decides when freed memory goes back to the kernel.
//!
//! glibc gives it back at once from the end of a heap, where a busy shard wants it again within the
//! second, and never from the middle, so a server would stay the size of its worst moment.

#![expect(unsafe_code, reason = "`mallopt` and `malloc_trim` have no wrappers")]

use std::time::Duration;

/// A shard that allocates waits while its heap is being trimmed, so that is kept rare.
pub const TRIM_INTERVAL: Duration = Duration::from_secs(10);

/// Has each heap keep what one checkpoint frees. Faulting that in again was most of a shard's longest turns.
pub fn keep_some() {
    // SAFETY: It only sets numbers, under the allocator's own lock.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 8 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 16 << 20);
    }
}

pub fn trim() {
    // SAFETY: It takes the allocator's own locks, and touches no memory that is in use.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0);
    }
}
