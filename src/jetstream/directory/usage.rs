//! What `$JS.API.INFO` says of an account.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::accounts::allowance::{AccountLimits, Tier};
use crate::jetstream::api::ApiStats;
use crate::jetstream::books::ByKind;

#[derive(Serialize)]
pub struct AccountInfo<'a> {
    #[serde(flatten)]
    whole: TierInfo,
    #[serde(skip_serializing_if = "str::is_empty")]
    domain: &'a str,
    api: ApiStats,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    tiers: BTreeMap<String, TierInfo>,
}

/// What some of an account's streams use together.
#[derive(Clone, Copy, Default)]
pub struct Use {
    pub bytes: ByKind<u64>,
    pub reserved: ByKind<u128>,
    pub streams: usize,
    pub consumers: usize,
}

#[derive(Clone, Copy, Default, Serialize)]
struct TierInfo {
    memory: u64,
    storage: u64,
    reserved_memory: u64,
    reserved_storage: u64,
    streams: usize,
    consumers: usize,
    limits: Limits,
}

/// -1 is no limit.
#[derive(Clone, Copy, Default, Serialize)]
struct Limits {
    max_memory: i64,
    max_storage: i64,
    max_streams: i64,
    max_consumers: i64,
    max_ack_pending: i64,
    memory_max_stream_bytes: i64,
    storage_max_stream_bytes: i64,
    max_bytes_required: bool,
}

impl<'a> AccountInfo<'a> {
    /// Each of `uses` is with the number of replicas that its streams have.
    pub fn new(
        uses: impl IntoIterator<Item = (usize, Use)>,
        limits: &AccountLimits,
        api: ApiStats,
        domain: &'a str,
    ) -> Self {
        let (mut whole, mut tiers) = (TierInfo::default(), BTreeMap::<_, TierInfo>::new());
        for (replicas, one) in uses {
            whole.add(&one);
            if one.streams > 0 && matches!(limits, AccountLimits::Tiered(_)) {
                tiers.entry(format!("R{replicas}")).or_default().add(&one);
            }
        }
        match limits {
            AccountLimits::Shared(tier) => whole.limits = tier.into(),
            AccountLimits::Tiered(named) => {
                for (name, tier) in named {
                    tiers.entry(name.clone()).or_default().limits = tier.into();
                }
            }
        }
        Self { whole, domain, api, tiers }
    }
}

impl TierInfo {
    fn add(&mut self, Use { bytes, reserved, streams, consumers }: &Use) {
        for (sum, more) in [
            (&mut self.memory, bytes.memory.into()),
            (&mut self.storage, bytes.file.into()),
            (&mut self.reserved_memory, reserved.memory),
            (&mut self.reserved_storage, reserved.file),
        ] {
            *sum = sum.saturating_add(u64::try_from(more).unwrap_or(u64::MAX));
        }
        self.streams += streams;
        self.consumers = self.consumers.saturating_add(*consumers);
    }
}

impl From<&Tier> for Limits {
    fn from(tier: &Tier) -> Self {
        let shown = |limit: Option<u64>| limit.map_or(-1, |it| it.try_into().unwrap_or(i64::MAX));
        Self {
            max_memory: shown(tier.max_memory),
            max_storage: shown(tier.max_file),
            max_streams: shown(tier.max_streams),
            max_consumers: shown(tier.max_consumers),
            max_ack_pending: shown(tier.max_ack_pending),
            memory_max_stream_bytes: shown(tier.max_memory_stream_bytes),
            storage_max_stream_bytes: shown(tier.max_file_stream_bytes),
            max_bytes_required: tier.requires_max_bytes,
        }
    }
}
