//! The JetStream limits in an account's JWT.

use std::collections::BTreeMap;

use serde::Deserialize;

use crate::accounts::allowance::{AccountLimits, Tier};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct WrittenTier {
    mem_storage: i64,
    disk_storage: i64,
    streams: i64,
    consumer: i64,
    max_ack_pending: i64,
    mem_max_stream_bytes: i64,
    disk_max_stream_bytes: i64,
    max_bytes_required: bool,
}

/// Tiers, if there are any, replace the `shared` limits. `None` if nothing may be stored.
pub fn limits(
    shared: &WrittenTier,
    tiers: &BTreeMap<String, WrittenTier>,
) -> Option<AccountLimits> {
    if tiers.is_empty() {
        return shared.has_storage().then(|| AccountLimits::Shared(shared.tier()));
    }
    tiers.values().any(WrittenTier::has_storage).then(|| {
        AccountLimits::Tiered(tiers.iter().map(|(name, it)| (name.clone(), it.tier())).collect())
    })
}

impl WrittenTier {
    fn has_storage(&self) -> bool {
        self.mem_storage != 0 || self.disk_storage != 0
    }

    /// Zero is no room for the two kinds of storage, and no limit for the rest.
    fn tier(&self) -> Tier {
        let positive = |number: i64| u64::try_from(number).ok().filter(|number| *number > 0);
        Tier {
            max_memory: self.mem_storage.try_into().ok(),
            max_file: self.disk_storage.try_into().ok(),
            max_streams: positive(self.streams),
            max_consumers: positive(self.consumer),
            max_ack_pending: positive(self.max_ack_pending),
            max_memory_stream_bytes: positive(self.mem_max_stream_bytes),
            max_file_stream_bytes: positive(self.disk_max_stream_bytes),
            requires_max_bytes: self.max_bytes_required,
        }
    }
}
