//! A consumer's configuration, as it is on the wire. Once settled, -1 stands for no limit.

mod check;
mod error;
mod priority;
mod settle;
mod sourcing;
mod update;

use serde::{Deserialize, Serialize};

use super::Retention;
use super::metadata::{self, Metadata};
use crate::jetstream::api::{Moment, Nanos, is_default};
pub use priority::{PriorityPolicy, check_group_name};

/// The fields are in nats-server's order.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ConsumerConfig {
    #[serde(skip_serializing_if = "is_default")]
    pub durable_name: String,
    #[serde(skip_serializing_if = "is_default")]
    pub name: String,
    #[serde(skip_serializing_if = "is_default")]
    pub description: String,
    pub deliver_policy: DeliverPolicy,
    #[serde(skip_serializing_if = "is_default")]
    pub opt_start_seq: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub opt_start_time: Option<Moment>,
    pub ack_policy: AckPolicy,
    #[serde(skip_serializing_if = "is_default")]
    pub ack_wait: Nanos,
    #[serde(skip_serializing_if = "is_default")]
    pub max_deliver: i64,
    #[serde(skip_serializing_if = "is_default")]
    pub backoff: Vec<Nanos>,
    #[serde(skip_serializing_if = "is_default")]
    pub filter_subject: String,
    #[serde(skip_serializing_if = "is_default")]
    pub filter_subjects: Vec<String>,
    pub replay_policy: ReplayPolicy,
    #[serde(skip_serializing_if = "is_default")]
    pub rate_limit_bps: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub sample_freq: String,
    #[serde(skip_serializing_if = "is_default")]
    pub max_waiting: i64,
    #[serde(skip_serializing_if = "is_default")]
    pub max_ack_pending: i64,
    #[serde(skip_serializing_if = "is_default")]
    pub flow_control: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub headers_only: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub max_batch: i64,
    #[serde(skip_serializing_if = "is_default")]
    pub max_expires: Nanos,
    #[serde(skip_serializing_if = "is_default")]
    pub max_bytes: i64,
    #[serde(skip_serializing_if = "is_default")]
    pub deliver_subject: String,
    #[serde(skip_serializing_if = "is_default")]
    pub deliver_group: String,
    #[serde(skip_serializing_if = "is_default")]
    pub idle_heartbeat: Nanos,
    #[serde(skip_serializing_if = "is_default")]
    pub inactive_threshold: Nanos,
    pub num_replicas: i64,
    #[serde(skip_serializing_if = "is_default")]
    pub mem_storage: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub direct: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub sourcing: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub metadata: Metadata,
    #[serde(skip_serializing_if = "is_default")]
    pub pause_until: Option<Moment>,
    #[serde(skip_serializing_if = "is_default")]
    pub priority_groups: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub priority_policy: PriorityPolicy,
    #[serde(skip_serializing_if = "is_default")]
    pub priority_timeout: Nanos,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DeliverPolicy {
    #[default]
    #[serde(alias = "undefined")]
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
    /// Like `All`, by the answers to flow control. No ack is ever overdue.
    FlowControl,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ReplayPolicy {
    #[default]
    Instant,
    Original,
}

impl ConsumerConfig {
    /// As replies show it, with this server's version in its metadata.
    pub fn shown(&self) -> Self {
        let mut shown = self.clone();
        metadata::show(&mut shown.metadata);
        shown
    }

    /// From either field. Empty if it takes every subject.
    pub fn filters(&self) -> &[String] {
        if self.filter_subject.is_empty() {
            &self.filter_subjects
        } else {
            std::slice::from_ref(&self.filter_subject)
        }
    }

    /// On how many of its stream's `servers` it lives. Where acks remove messages that is all, so
    /// that whichever leads the stream knows of them.
    pub fn replicas(&self, servers: i64, retention: Retention) -> i64 {
        match self.num_replicas {
            _ if retention != Retention::Limits => servers,
            ..=0 if self.durable_name.is_empty() => 1,
            ..=0 => servers,
            asked => asked.min(servers),
        }
    }

    /// The share of acks to sample, in percent.
    pub fn sample_percent(&self) -> u32 {
        self.sampling().map_or(0, |percent| percent.min(100) as u32)
    }

    fn sampling(&self) -> Option<u64> {
        self.sample_freq.strip_suffix('%').unwrap_or(&self.sample_freq).parse().ok()
    }

    pub fn is_push(&self) -> bool {
        !self.deliver_subject.is_empty()
    }

    /// Whether its state ends with its server.
    pub fn is_in_memory(&self) -> bool {
        self.mem_storage || self.direct
    }

    pub fn set_pause(&mut self, until: Option<Moment>) {
        // Go clients send the year 1 for no time.
        self.pause_until = until.filter(|time| !is_default(time));
        let level = self.required_level();
        metadata::settle(&mut self.metadata, level);
    }

    /// The API level by which nats-server had gained all that it asks for.
    fn required_level(&self) -> u32 {
        if self.ack_policy == AckPolicy::FlowControl {
            4
        } else {
            (self.pause_until.is_some() || self.priority_policy != PriorityPolicy::None).into()
        }
    }
}
