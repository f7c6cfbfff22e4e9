//! The sizes and delays that decide when files are written. None of them is part of the format.

use std::time::Duration;

/// Tests shrink these, so that a few messages take every path.
#[derive(Clone, Copy, Debug)]
pub struct Tuning {
    /// A run is the unit of checksums, of the cache and of loss.
    pub run_bytes: usize,
    pub block_bytes: u64,
    /// A stream with no more than this outside its blocks keeps it in the checkpoint files.
    pub inline_bytes: u64,
    /// This much in the journal starts a checkpoint.
    pub checkpoint_bytes: u64,
    /// So does anything at all, after this long.
    pub checkpoint_delay: Duration,
    /// Each shard sets this aside, for a checkpoint on a full disk.
    pub reserve_bytes: usize,
    /// How many blocks a shard keeps open for reading.
    pub descriptors: usize,
}

impl Default for Tuning {
    fn default() -> Self {
        Self {
            run_bytes: 16 << 10,
            block_bytes: 4 << 20,
            inline_bytes: 128 << 10,
            checkpoint_bytes: 8 << 20,
            checkpoint_delay: Duration::from_secs(2),
            reserve_bytes: 4 << 20,
            descriptors: 64,
        }
    }
}
