//! Chooses the shard for a new stream.

use std::collections::VecDeque;
use std::time::Duration;

use midge_shards::{Instant, ShardId};

use crate::options::jetstream::settings::Settings;

/// This many messages a second weigh as much as one more stream.
const RATE_OF_A_STREAM: u64 = 1000;
/// A shard whose streams have fallen quiet says nothing.
const RATE_LIFETIME: Duration = Duration::from_secs(3);
const DOUBTS_MAX: usize = 1024;

pub struct Placement {
    loads: Vec<Load>,
    /// The latest creates that failed, by tenant and name. Each may lie in its shard's journal until
    /// the next commit there.
    doubts: VecDeque<(usize, String, ShardId)>,
}

#[derive(Clone, Copy, Default)]
struct Load {
    streams: u64,
    rate: u64,
    rate_ends: Instant,
}

impl Settings {
    /// The shard that a stream must live on. A pin that names its account wins.
    pub(in crate::jetstream) fn pin(&self, account: &str, stream: &str) -> Option<usize> {
        self.pins.get(&format!("{account}/{stream}")).or_else(|| self.pins.get(stream)).copied()
    }
}

impl Placement {
    pub fn new(shards: usize) -> Self {
        Self { loads: vec![Load::default(); shards], doubts: VecDeque::new() }
    }

    pub fn choose(&self, pin: Option<usize>, now: Instant) -> ShardId {
        let weight = |&shard: &usize| {
            let Load { streams, rate, rate_ends } = self.loads[shard];
            streams * RATE_OF_A_STREAM + if now < rate_ends { rate } else { 0 }
        };
        let shards = 0..self.loads.len();
        let shard = pin.filter(|pin| shards.contains(pin)).or_else(|| shards.min_by_key(weight));
        ShardId(shard.expect("there is a shard") as u16)
    }

    pub fn doubt(&mut self, tenant: usize, name: String, shard: ShardId) {
        if self.doubts.len() == DOUBTS_MAX {
            self.doubts.pop_front();
        }
        self.doubts.push_back((tenant, name, shard));
    }

    /// Where a create that failed is to be tried again, so that its commit voids the first try.
    /// That could otherwise turn up after a crash, even if the stream has been deleted since.
    pub fn take_doubt(&mut self, tenant: usize, name: &str) -> Option<usize> {
        let place = self.doubts.iter().position(|doubt| doubt.0 == tenant && doubt.1 == name)?;
        self.doubts.remove(place).map(|(.., shard)| shard.index())
    }

    pub fn add(&mut self, shard: ShardId) {
        self.loads[shard.index()].streams += 1;
    }

    pub fn remove(&mut self, shard: ShardId) {
        self.loads[shard.index()].streams -= 1;
    }

    pub fn hear_traffic(&mut self, shard: ShardId, rate: u64, now: Instant) {
        let load = &mut self.loads[shard.index()];
        (load.rate, load.rate_ends) = (rate, now + RATE_LIFETIME);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_busy_shard_is_avoided_while_it_is_busy() {
        let (mut placement, now) = (Placement::new(2), Instant::ZERO);
        [0, 1, 1].into_iter().for_each(|shard| placement.add(ShardId(shard)));
        assert_eq!(placement.choose(None, now), ShardId(0));
        placement.hear_traffic(ShardId(0), 50_000, now);
        assert_eq!(placement.choose(None, now), ShardId(1));
        assert_eq!(placement.choose(Some(0), now), ShardId(0));
        assert_eq!(placement.choose(None, now + RATE_LIFETIME), ShardId(0));
    }

    #[test]
    fn the_latest_failed_creates_are_tried_again_where_they_failed() {
        let mut placement = Placement::new(2);
        (0..=DOUBTS_MAX).for_each(|number| placement.doubt(7, number.to_string(), ShardId(1)));
        assert_eq!(placement.take_doubt(7, "0"), None);
        assert_eq!(placement.take_doubt(8, "1"), None);
        assert_eq!(placement.take_doubt(7, "1"), Some(1));
        assert_eq!(placement.take_doubt(7, "1"), None);
    }
}
