//! What the open batches and the restores of all streams, on every shard, take between them.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

#[derive(Clone, Debug, Default)]
pub struct Totals {
    pub atomic: Total,
    pub fast: Total,
    pub staged_bytes: Total,
    pub restoring_bytes: Total,
}

#[derive(Clone, Debug, Default)]
pub struct Total(Arc<AtomicUsize>);

/// A part of a total, which is given back when this is dropped.
pub struct Claim {
    total: Total,
    amount: usize,
}

impl Total {
    pub fn claim(&self, amount: usize, limit: usize) -> Option<Claim> {
        let mut claim = self.empty_claim();
        claim.grow_to(amount, limit).then_some(claim)
    }

    pub fn empty_claim(&self) -> Claim {
        Claim { total: self.clone(), amount: 0 }
    }
}

impl Claim {
    /// Returns false, and stays as it is, if the total would pass `limit`.
    pub fn grow_to(&mut self, amount: usize, limit: usize) -> bool {
        let Some(more @ 1..) = amount.checked_sub(self.amount) else { return true };
        let add = |total: usize| total.checked_add(more).filter(|&total| total <= limit);
        let fits = self.total.0.fetch_update(Relaxed, Relaxed, add).is_ok();
        self.amount += if fits { more } else { 0 };
        fits
    }

    pub fn shrink_to(&mut self, amount: usize) {
        let Some(less @ 1..) = self.amount.checked_sub(amount) else { return };
        self.total.0.fetch_sub(less, Relaxed);
        self.amount -= less;
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.shrink_to(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn claims_stay_within_the_limit_and_are_given_back() {
        let total = Total::default();
        let mut claim = total.claim(6, 10).unwrap();
        assert!(total.claim(5, 10).is_none());
        assert!(!claim.grow_to(11, 10) && claim.grow_to(10, 10));
        assert!(total.claim(1, 10).is_none());
        claim.shrink_to(7);
        assert!(total.claim(3, 10).is_some() && total.claim(4, 10).is_none());
        drop(claim);
        assert!(total.claim(10, 10).is_some());
    }
}
