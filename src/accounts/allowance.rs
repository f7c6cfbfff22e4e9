//! What an account may use of JetStream.

use std::collections::BTreeMap;

/// An account's limits. It has these only if it may use JetStream.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum AccountLimits {
    Shared(Tier),
    /// By name, such as `R1`.
    Tiered(BTreeMap<String, Tier>),
}

/// `None` is no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tier {
    pub max_memory: Option<u64>,
    pub max_file: Option<u64>,
    pub max_streams: Option<u64>,
    pub max_consumers: Option<u64>,
    pub max_ack_pending: Option<u64>,
    pub max_memory_stream_bytes: Option<u64>,
    pub max_file_stream_bytes: Option<u64>,
    pub requires_max_bytes: bool,
}

impl AccountLimits {
    pub fn unlimited() -> Self {
        Self::Shared(Tier::default())
    }

    /// Those for a stream or consumer with this many replicas.
    pub fn tier(&self, replicas: i64) -> Option<&Tier> {
        match self {
            Self::Shared(tier) => Some(tier),
            Self::Tiered(tiers) => tiers.get(&format!("R{}", replicas.max(1))),
        }
    }
}
