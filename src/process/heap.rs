//! Gives freed memory back to the kernel.
//!
//! glibc does so by itself only from the end of a heap, so a server would stay the size of its worst
//! moment.

#![expect(unsafe_code, reason = "`malloc_trim` has no wrapper")]

use std::time::Duration;

/// A shard that allocates waits while its heap is being trimmed, so that is kept rare.
pub const TRIM_INTERVAL: Duration = Duration::from_secs(10);

pub fn trim() {
    // SAFETY: It takes the allocator's own locks, and touches no memory that is in use.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::malloc_trim(0);
    }
}
