//! The figures that the authority's heartbeats and counts carry, which only the shards have.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

/// What the authority wants to know.
#[derive(Debug, Default)]
pub struct Canvass {
    pub wants_stats: bool,
    /// Accounts that somebody has asked about.
    pub asked: BTreeSet<String>,
    /// Accounts that are wanted only if somebody listens to their [`count_event`].
    pub changed: BTreeSet<String>,
}

/// It lacks whatever the shards did not give in time.
#[derive(Debug, Default)]
pub struct Figures {
    pub stats: Option<Value>,
    pub accounts: BTreeMap<String, AccountUsage>,
}

/// What a count event takes from `/accstatz`.
#[derive(Debug)]
pub struct AccountUsage {
    pub subscriptions: u64,
    pub sent: Value,
    pub received: Value,
    pub slow_consumers: u64,
}

/// The subject on which tools hear of an account's connections and traffic.
pub fn count_event(account: &str) -> String {
    format!("$SYS.ACCOUNT.{account}.SERVER.CONNS")
}

/// nats-server places streams on a server whose name it knows, once it has heard its limits.
pub fn hide_jetstream_limits(stats: &mut Value) {
    if let Some(Value::Object(jetstream)) = stats.get_mut("jetstream") {
        jetstream.remove("config");
    }
}
