//! What `/varz` and `/jsz` both say of JetStream.

use std::borrow::Cow;
use std::ops::Not;

use serde::Serialize;

use crate::accounts::Account;
use crate::auth::exchange::Policy;
use crate::jetstream::ApiStats;
use crate::jetstream::report::{GroupReport, PeerInfo, Report, ServerReport};
use crate::options::jetstream::settings::Settings;

/// In `/varz`. It is empty if JetStream is off.
#[derive(Serialize)]
pub struct Section<'a> {
    #[serde(flatten)]
    parts: Option<Parts<'a>>,
}

#[derive(Serialize)]
struct Parts<'a> {
    config: Config<'a>,
    stats: Stats,
    limits: Limits,
    #[serde(skip_serializing_if = "Option::is_none")]
    meta: Option<Metadata<'a>>,
}

#[derive(Serialize)]
pub struct Metadata<'a> {
    name: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    leader: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    peer: Option<&'a str>,
    /// Only the leader lists them, and tools find it by that.
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    replicas: &'a [PeerInfo],
    cluster_size: usize,
    /// The entries that are not yet applied.
    pending: u64,
    pending_requests: u64,
    /// A request that changes nothing makes no entry.
    pending_infos: u64,
}

#[derive(Default, Serialize)]
pub struct Config<'a> {
    max_memory: u64,
    max_storage: u64,
    #[serde(skip_serializing_if = "str::is_empty")]
    store_dir: Cow<'a, str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    sync_interval: Option<u128>,
    #[serde(skip_serializing_if = "Not::not")]
    sync_always: bool,
    #[serde(skip_serializing_if = "str::is_empty")]
    domain: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    unique_tag: &'a str,
    #[serde(skip_serializing_if = "Not::not")]
    strict: bool,
}

#[derive(Default, Serialize)]
pub struct Stats {
    pub memory: u64,
    pub storage: u64,
    pub reserved_memory: u64,
    pub reserved_storage: u64,
    pub accounts: usize,
    /// The groups that have more than one replica.
    pub ha_assets: usize,
    pub api: ApiStats,
}

#[derive(Serialize)]
pub struct Limits {
    #[serde(skip_serializing_if = "Option::is_none")]
    max_request_batch: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_ack_pending: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_duplicate_window: Option<u128>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_ha_assets: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_batch_inflight_per_stream: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_batch_inflight_total: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_batch_size: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_batch_timeout: Option<u128>,
    #[serde(skip_serializing_if = "Option::is_none")]
    default_max_consumers: Option<u64>,
}

pub fn enabled_accounts(policy: &Policy) -> impl Iterator<Item = &Account> {
    policy.accounts.iter().map(|(_, account)| account).filter(|it| it.jetstream.is_some())
}

impl<'a> Section<'a> {
    pub fn new(policy: &'a Policy, report: &'a Report) -> Self {
        let server = report.server.as_ref();
        let parts = policy.options.jetstream.as_ref().zip(server).map(|(settings, server)| Parts {
            config: Config::new(settings, server),
            stats: Stats::new(server, report, enabled_accounts(policy).count()),
            limits: Limits::new(settings),
            meta: report.metadata.as_ref().map(Metadata::new),
        });
        Self { parts }
    }
}

impl<'a> Metadata<'a> {
    pub fn new(group @ GroupReport { info, leader, status, .. }: &'a GroupReport) -> Self {
        let pending = status.as_ref().map_or(0, |it| it.last.saturating_sub(it.applied.index));
        Self {
            name: &info.name,
            leader: &info.leader,
            peer: leader.as_deref(),
            replicas: if group.is_leading() { &info.replicas } else { &[] },
            cluster_size: info.replicas.len() + usize::from(leader.is_some()),
            pending,
            pending_requests: pending,
            pending_infos: 0,
        }
    }
}

impl<'a> Config<'a> {
    pub fn new(settings: &'a Settings, server: &ServerReport) -> Self {
        Self {
            max_memory: server.limits.memory,
            max_storage: server.limits.file,
            store_dir: settings.store_dir.to_string_lossy(),
            sync_interval: settings.sync_interval.map(|interval| interval.as_nanos()),
            sync_always: settings.sync_interval.is_none(),
            domain: &settings.domain,
            unique_tag: &settings.cluster.unique_tag,
            strict: settings.limits.is_strict,
        }
    }
}

impl Stats {
    pub fn new(server: &ServerReport, report: &Report, accounts: usize) -> Self {
        Self {
            memory: server.usage.bytes.memory,
            storage: server.usage.bytes.file,
            reserved_memory: server.reserved.memory,
            reserved_storage: server.reserved.file,
            accounts,
            ha_assets: report.totals.replicated + usize::from(report.metadata.is_some()),
            api: server.usage.api,
        }
    }
}

impl Limits {
    pub fn new(Settings { limits, .. }: &Settings) -> Self {
        Self {
            max_request_batch: limits.max_request_batch,
            max_ack_pending: limits.max_ack_pending,
            max_duplicate_window: limits.max_duplicate_window.map(|window| window.as_nanos()),
            max_ha_assets: limits.max_ha_assets,
            max_batch_inflight_per_stream: limits.batch.max_open_per_stream,
            max_batch_inflight_total: limits.batch.max_open,
            max_batch_size: limits.batch.max_messages,
            max_batch_timeout: limits.batch.timeout.map(|timeout| timeout.as_nanos()),
            default_max_consumers: limits.default_max_consumers,
        }
    }
}
