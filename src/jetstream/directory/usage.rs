//! What `$JS.API.INFO` says of an account.

use std::collections::BTreeMap;

use serde::Serialize;

use super::tenant::Tenant;
use crate::jetstream::api::ApiStats;
use crate::jetstream::limits::{AccountLimits, Tier};

#[derive(Serialize)]
pub struct AccountInfo<'a> {
    #[serde(flatten)]
    whole: TierInfo,
    #[serde(skip_serializing_if = "str::is_empty")]
    domain: &'a str,
    api: ApiStats,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    tiers: BTreeMap<&'a str, TierInfo>,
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
    pub fn new(tenant: &Tenant, limits: &'a AccountLimits, domain: &'a str) -> Self {
        let used = tenant.books.own.used();
        let mut whole = TierInfo {
            memory: used.memory,
            storage: used.file,
            reserved_memory: tenant.reserved.memory.try_into().unwrap_or(u64::MAX),
            reserved_storage: tenant.reserved.file.try_into().unwrap_or(u64::MAX),
            streams: tenant.names.len(),
            consumers: tenant.books.consumers(),
            limits: Limits::default(),
        };
        let mut tiers = BTreeMap::new();
        match limits {
            AccountLimits::Shared(tier) => whole.limits = tier.into(),
            AccountLimits::Tiered(named) => {
                // On one server every stream has one replica.
                if whole.streams > 0 {
                    tiers.insert("R1", whole);
                }
                for (name, tier) in named {
                    tiers.entry(name.as_str()).or_default().limits = tier.into();
                }
            }
        }
        Self { whole, domain, api: tenant.tally.stats(), tiers }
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
