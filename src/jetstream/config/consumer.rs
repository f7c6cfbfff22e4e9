//! A consumer's configuration, as it is on the wire. Once settled, -1 stands for no limit.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::StreamConfig;
use crate::jetstream::api::{ApiError, Moment, Nanos};
use crate::jetstream::limits::{ServerLimits, Tier};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ConsumerConfig {
    pub durable_name: String,
    pub name: String,
    pub description: String,
    pub deliver_policy: DeliverPolicy,
    pub opt_start_seq: u64,
    pub opt_start_time: Option<Moment>,
    pub ack_policy: AckPolicy,
    pub ack_wait: Nanos,
    pub max_deliver: i64,
    pub backoff: Vec<Nanos>,
    pub filter_subject: String,
    pub filter_subjects: Vec<String>,
    pub replay_policy: ReplayPolicy,
    pub rate_limit_bps: u64,
    pub sample_freq: String,
    pub max_waiting: i64,
    pub max_ack_pending: i64,
    pub flow_control: bool,
    pub headers_only: bool,
    pub max_batch: i64,
    pub max_expires: Nanos,
    pub max_bytes: i64,
    pub deliver_subject: String,
    pub deliver_group: String,
    pub idle_heartbeat: Nanos,
    pub inactive_threshold: Nanos,
    pub num_replicas: i64,
    pub mem_storage: bool,
    pub metadata: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DeliverPolicy {
    #[default]
    All,
    Last,
    New,
    ByStartSequence,
    ByStartTime,
    LastPerSubject,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AckPolicy {
    #[default]
    None,
    All,
    Explicit,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ReplayPolicy {
    #[default]
    Instant,
    Original,
}

impl ConsumerConfig {
    /// Fills in the defaults, and checks all that does not depend on other consumers.
    pub fn settle(
        self,
        is_pedantic: bool,
        stream: &StreamConfig,
        server: &ServerLimits,
        account: &Tier,
    ) -> Result<Self, ApiError> {
        todo!()
    }

    /// Checks that a settled configuration may replace `old`.
    pub fn check_update(&self, old: &Self) -> Result<(), ApiError> {
        todo!()
    }

    /// As replies show it, with this server's version in its metadata.
    pub fn shown(&self) -> Self {
        todo!()
    }

    /// From either field. Empty if it takes every subject.
    pub fn filters(&self) -> &[String] {
        todo!()
    }

    /// The share of acks to sample, in percent.
    pub fn sample_percent(&self) -> u32 {
        todo!()
    }
}
