//! The parts of snapshots that a shard has sent, and that have not yet arrived.

use std::collections::VecDeque;
use std::time::Duration;

use midge_raft::ServerId;
use midge_shards::Instant;

/// For a shard, unless `max_outstanding_catchup` is set.
const BYTES_MAX: usize = 4 << 20;
/// A part without a receipt is then taken for lost.
const PATIENCE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Window {
    bytes_max: usize,
    parts: VecDeque<(ServerId, usize, Instant)>,
}

impl Window {
    pub fn limit(&mut self, server_bytes_max: Option<usize>, shards: usize) {
        self.bytes_max = server_bytes_max.map_or(BYTES_MAX, |bytes| bytes / shards);
    }

    /// One part may overdraw it, however small it is.
    pub fn has_room(&self) -> bool {
        self.parts.iter().map(|&(_, bytes, _)| bytes).sum::<usize>() <= self.bytes_max
    }

    pub fn open(&mut self, server: ServerId, bytes: usize, now: Instant) {
        self.parts.push_back((server, bytes, now + PATIENCE));
    }

    pub fn close(&mut self, server: ServerId, bytes: usize) {
        if let Some(at) = self.parts.iter().position(|part| (part.0, part.1) == (server, bytes)) {
            self.parts.remove(at);
        }
    }

    pub fn expire(&mut self, now: Instant) {
        while self.parts.pop_front_if(|&mut (.., until)| until <= now).is_some() {}
    }
}
