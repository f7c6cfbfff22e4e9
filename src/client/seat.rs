//! Counts each shard's connections, to place new ones and to enforce `max_connections`.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use midge_shards::ShardId;

/// Hands out seats. It has one owner, so nothing can take the last seat twice.
pub struct Seating {
    taken: Vec<Arc<AtomicUsize>>,
    /// A reload may change it.
    capacity: Arc<AtomicUsize>,
}

/// One connection's place on its shard, until it is dropped.
pub struct Seat(Arc<AtomicUsize>);

impl Seating {
    pub fn new(shards: usize, capacity: Arc<AtomicUsize>) -> Self {
        Self { taken: (0..shards).map(|_| Arc::default()).collect(), capacity }
    }

    /// The shard with the fewest connections, and a seat there unless the server is full.
    pub fn seat(&mut self) -> (ShardId, Option<Seat>) {
        let (mut total, mut emptiest) = (0, (usize::MAX, 0));
        for (shard, taken) in self.taken.iter().enumerate() {
            let taken = taken.load(Ordering::Relaxed);
            total += taken;
            emptiest = emptiest.min((taken, shard));
        }
        let (_, shard) = emptiest;
        let seat = (total < self.capacity.load(Ordering::Relaxed)).then(|| {
            self.taken[shard].fetch_add(1, Ordering::Relaxed);
            Seat(self.taken[shard].clone())
        });
        (ShardId(shard as u16), seat)
    }

    /// The shards that have a connection.
    pub fn occupied(&self) -> Vec<ShardId> {
        let shards = (0..).map(ShardId).zip(&self.taken);
        shards.filter(|(_, taken)| taken.load(Ordering::Relaxed) > 0).map(|(id, _)| id).collect()
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_emptiest_shard_is_next_until_the_server_is_full() {
        let mut seating = Seating::new(3, Arc::new(4.into()));
        let mut seats: Vec<_> = (0..5).map(|_| seating.seat()).collect();
        let placed = seats.iter().map(|(shard, seat)| seat.as_ref().map(|_| shard.0));
        assert!(placed.eq([Some(0), Some(1), Some(2), Some(0), None]));
        seats.remove(2);
        assert_eq!(seating.occupied(), [ShardId(0), ShardId(1)]);
        assert!(matches!(seating.seat(), (ShardId(2), Some(_))));
    }
}
