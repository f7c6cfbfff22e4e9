//! Turns totals into rates, by remembering those of the frame before.

use std::collections::HashMap;
use std::hash::{BuildHasher, Hash, RandomState};
use std::time::Duration;

/// Of one thing.
const TOTALS_MAX: usize = 4;

#[derive(Default)]
pub struct Rates {
    /// By the hash of the thing's name, which is smaller than the name.
    before: HashMap<u64, [u64; TOTALS_MAX]>,
    now: HashMap<u64, [u64; TOTALS_MAX]>,
    hasher: RandomState,
    span: Option<Duration>,
}

impl Rates {
    /// Starts a frame, `span` after the last. Whatever that one did not ask about is forgotten.
    pub fn advance(&mut self, span: Option<Duration>) {
        (self.before, self.span) = (std::mem::take(&mut self.now), span);
    }

    /// For each second. Zero for a thing that is new, and for a total that has fallen.
    pub fn of<const N: usize>(&mut self, name: impl Hash, totals: [u64; N]) -> [f64; N] {
        let key = self.hasher.hash_one(name);
        self.now.entry(key).or_default()[..N].copy_from_slice(&totals);
        let (Some(before), Some(span)) = (self.before.get(&key), self.span) else {
            return [0.0; N];
        };
        std::array::from_fn(|at| totals[at].saturating_sub(before[at]) as f64 / span.as_secs_f64())
    }
}
