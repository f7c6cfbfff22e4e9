//! What is measured, and what is hoped for.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// One measurement of one server.
pub type Sample = BTreeMap<Metric, f64>;

/// The names in JSON give the units.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Metric {
    #[serde(rename = "messages_per_second")]
    Rate,
    #[serde(rename = "server_cpu_ns_per_message")]
    ServerCpu,
    /// Where this exceeds the server's, the rate is the load generator's limit.
    #[serde(rename = "load_cpu_ns_per_message")]
    LoadCpu,
    #[serde(rename = "latency_p50_ns")]
    P50,
    #[serde(rename = "latency_p99_ns")]
    P99,
    #[serde(rename = "latency_p999_ns")]
    P999,
    /// Of a spell on the same server, before it was disturbed.
    #[serde(rename = "quiet_latency_p99_ns")]
    QuietP99,
    #[serde(rename = "latency_p99_over_quiet")]
    P99OverQuiet,
    /// How late the load sent. Where this nears the latency, the load is what was measured.
    #[serde(rename = "send_delay_p99_ns")]
    SendDelay,
    /// How much of a disturbance's planned work was done.
    #[serde(rename = "disturbance_pace_percent")]
    Pace,
    #[serde(rename = "resident_bytes")]
    Memory,
    #[serde(rename = "resident_bytes_per_connection")]
    ConnectionMemory,
    #[serde(rename = "resident_bytes_per_consumer")]
    ConsumerMemory,
    #[serde(rename = "restart_ns")]
    Restart,
    #[serde(rename = "reconnect_ns")]
    Reconnect,
    #[serde(rename = "reconnect_cpu_ns_per_link")]
    ReconnectCpu,
    #[serde(rename = "outage_ns")]
    Outage,
    #[serde(rename = "idle_cpu_percent")]
    IdleCpu,
    #[serde(rename = "groups_with_new_leaders")]
    Elections,
}

impl Metric {
    /// How many times better midge did: above 1 is a win, whichever way the metric runs.
    pub fn ratio(self, midge: f64, peer: f64) -> f64 {
        if matches!(self, Self::Rate | Self::Pace) { midge / peer } else { peer / midge }
    }
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Goal {
    /// At least this many times better than the peer.
    Ratio(f64),
    /// Less than this, whatever the peer does.
    Under(f64),
}
