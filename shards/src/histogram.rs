//! How long something has taken, in fixed buckets.

use std::time::Duration;

/// From a disk with a protected cache to one that is failing.
const BOUNDS_IN_MICROS: [u64; 12] =
    [100, 250, 500, 1000, 2500, 5000, 10_000, 25_000, 50_000, 100_000, 1_000_000, 10_000_000];

#[derive(Clone, Copy, Debug, Default)]
pub struct Histogram {
    pub count: u64,
    pub sum: Duration,
    /// Those above the bound before, and up to its own.
    buckets: [u64; BOUNDS_IN_MICROS.len()],
}

impl Histogram {
    pub fn record(&mut self, taken: Duration) {
        self.count += 1;
        self.sum += taken;
        if let Some(place) = bounds().position(|bound| taken <= bound) {
            self.buckets[place] += 1;
        }
    }

    /// Each bound, and how many were within it.
    pub fn cumulative(&self) -> impl Iterator<Item = (Duration, u64)> {
        bounds().zip(self.buckets).scan(0, |within, (bound, count)| {
            *within += count;
            Some((bound, *within))
        })
    }
}

fn bounds() -> impl Iterator<Item = Duration> {
    BOUNDS_IN_MICROS.into_iter().map(Duration::from_micros)
}
