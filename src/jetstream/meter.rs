//! Counts the bytes that streams on different shards keep against one limit.
//!
//! A stream looks once in a turn, and reports once. So streams that fill up at the same moment can
//! together pass a limit by what they take in a turn.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};

use super::books::ByKind;
use super::config::{REPLICAS_MAX, StorageKind};
use super::totals::Totals;
use crate::accounts::allowance::AccountLimits;

const TIERS: usize = REPLICAS_MAX as usize + 1;
const KINDS: [StorageKind; 2] = [StorageKind::Memory, StorageKind::File];

/// One account's, or the server's, memory or file storage.
#[derive(Debug)]
pub struct Meter {
    used: AtomicU64,
    limit: AtomicU64,
}

/// Those that a stream counts against.
#[derive(Clone, Debug)]
pub struct Meters {
    pub account: Arc<Meter>,
    pub server: Arc<Meter>,
    /// In a cluster, where `account` counts this replica alone.
    pub stake: Option<(Arc<Stake>, StorageKind)>,
    pub totals: Totals,
}

/// An account's limits across a cluster, and what all its replicas use as far as this server knows.
///
/// A replica here counts at once for all of its stream's. The directory adds the streams that have
/// none here, when it hears of them.
#[derive(Debug, Default)]
pub struct Allowance {
    is_tiered: AtomicBool,
    /// By the number of replicas. The first is that of an account without tiers.
    tiers: [ByKind<Meter>; TIERS],
}

/// One replica's part in an [`Allowance`].
#[derive(Debug)]
pub struct Stake {
    allowance: Arc<Allowance>,
    replicas: AtomicUsize,
}

impl Default for Meter {
    fn default() -> Self {
        Self::new(None)
    }
}

impl Meter {
    pub fn new(limit: Option<u64>) -> Self {
        Self { used: AtomicU64::new(0), limit: limit.unwrap_or(u64::MAX).into() }
    }

    pub fn set_limit(&self, limit: Option<u64>) {
        self.limit.store(limit.unwrap_or(u64::MAX), Relaxed);
    }

    pub fn used(&self) -> u64 {
        self.used.load(Relaxed)
    }

    pub fn limit(&self) -> u64 {
        self.limit.load(Relaxed)
    }

    pub fn room(&self) -> u64 {
        self.limit().saturating_sub(self.used())
    }
}

impl Meters {
    /// How many more bytes the account lets this stream have.
    pub fn account_room(&self) -> u64 {
        match &self.stake {
            Some((stake, kind)) => stake.meter(*kind).room() / stake.replicas() as u64,
            None => self.account.room(),
        }
    }

    /// A stream that counted for `before` bytes now counts for `after`.
    pub fn change(&self, before: u64, after: u64) {
        if before == after {
            return;
        }
        let change = after.wrapping_sub(before);
        self.account.used.fetch_add(change, Relaxed);
        self.server.used.fetch_add(change, Relaxed);
        if let Some((stake, kind)) = &self.stake {
            // A recount may have seen the change already, and the next one puts that right.
            let change = (change as i64).saturating_mul(stake.replicas() as i64);
            let changed = |used: u64| Some(used.saturating_add_signed(change));
            _ = stake.meter(*kind).used.fetch_update(Relaxed, Relaxed, changed);
        }
    }
}

impl Allowance {
    pub fn follow(&self, limits: Option<&AccountLimits>) {
        self.is_tiered.store(matches!(limits, Some(AccountLimits::Tiered(_))), Relaxed);
        for (replicas, meters) in self.tiers.iter().enumerate() {
            for kind in KINDS {
                // Without a tier there is no room. A tier's limit is on one replica of each stream.
                let tier = limits.map(|limits| limits.tier(replicas as i64));
                let limit = tier.and_then(|tier| tier.map_or(Some(0), |tier| tier.max_bytes(kind)));
                meters[kind].set_limit(limit.map(|it| it.saturating_mul(replicas.max(1) as u64)));
            }
        }
    }

    pub fn is_limited(&self) -> bool {
        self.is_tiered.load(Relaxed) || KINDS.iter().any(|&it| self.tiers[0][it].limit() < u64::MAX)
    }

    /// From each stream's kind, its number of replicas, and the bytes of one of them.
    pub fn recount(&self, streams: impl Iterator<Item = (StorageKind, usize, u64)>) {
        let mut sums = [ByKind::<u64>::default(); TIERS];
        for (kind, replicas, bytes) in streams {
            let sum = &mut sums[self.tier(replicas)][kind];
            *sum = sum.saturating_add(bytes.saturating_mul(replicas as u64));
        }
        for (meters, sum) in self.tiers.iter().zip(sums) {
            KINDS.into_iter().for_each(|kind| meters[kind].used.store(sum[kind], Relaxed));
        }
    }

    fn tier(&self, replicas: usize) -> usize {
        if self.is_tiered.load(Relaxed) { replicas.min(TIERS - 1) } else { 0 }
    }
}

impl Stake {
    pub fn new(allowance: Arc<Allowance>) -> Self {
        Self { allowance, replicas: 1.into() }
    }

    pub fn replicas(&self) -> usize {
        self.replicas.load(Relaxed)
    }

    pub fn set_replicas(&self, replicas: usize) {
        self.replicas.store(replicas.max(1), Relaxed);
    }

    fn meter(&self, kind: StorageKind) -> &Meter {
        &self.allowance.tiers[self.allowance.tier(self.replicas())][kind]
    }
}

#[cfg(test)]
mod tests {
    use super::StorageKind::File;
    use super::*;
    use crate::accounts::allowance::Tier;

    #[test]
    fn an_account_pays_for_every_replica_unless_it_has_tiers() {
        let tier = Tier { max_file: Some(900), ..Tier::default() };
        let tiered = |name: &str| AccountLimits::Tiered([(name.into(), tier)].into());
        for (limits, room) in
            [(AccountLimits::Shared(tier), 100), (tiered("R3"), 750), (tiered("R1"), 0)]
        {
            let allowance = Arc::new(Allowance::default());
            allowance.follow(Some(&limits));
            allowance.recount([(File, 3, 100), (File, 1, 150)].into_iter());
            let stake = Arc::new(Stake::new(allowance));
            stake.set_replicas(3);
            let (account, server, totals) = Default::default();
            let meters = Meters { account, server, stake: Some((stake, File)), totals };
            meters.change(100, 150);
            assert_eq!(meters.account_room(), room, "{limits:?}");
        }
    }
}
