//! A connection's share of a turn, and what it waits for once it has had that.

use midge_shards::ShardId;
use midge_shards::mesh::{Cargo, Port};

/// The output that one connection's input may cause in a turn, before the others get theirs.
pub const TURN_BYTES: u64 = 2 << 20;
/// More for each socket written to, so that a wide fan-out still makes writes worth their cost.
pub const TURN_BYTES_PER_SOCKET: u64 = 16 * 1024;

/// What a paused connection waits for, if it is the shard's to watch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    NextTurn,
    Credit(ShardId),
}

impl Wait {
    pub fn is_over(self, port: &Port<impl Cargo>) -> bool {
        match self {
            Self::NextTurn => true,
            Self::Credit(shard) => !port.is_overdrawn(shard),
        }
    }
}
