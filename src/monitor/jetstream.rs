//! What `/varz` and `/jsz` both say of JetStream.

use std::borrow::Cow;
use std::ops::Not;

use serde::Serialize;

use crate::accounts::Account;
use crate::auth::exchange::Policy;
use crate::jetstream::ApiStats;
use crate::jetstream::limits::Settings;
use crate::jetstream::report::ServerReport;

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
    /// Raft groups, of which a single server has none.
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
    max_batch_inflight_per_stream: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_batch_inflight_total: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_batch_size: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    max_batch_timeout: Option<u128>,
}

pub fn enabled_accounts(policy: &Policy) -> impl Iterator<Item = &Account> {
    policy.accounts.iter().map(|(_, account)| account).filter(|it| it.jetstream.is_some())
}

impl<'a> Section<'a> {
    pub fn new(policy: &'a Policy, server: Option<&ServerReport>) -> Self {
        let parts = policy.options.jetstream.as_ref().zip(server).map(|(settings, server)| Parts {
            config: Config::new(settings, server),
            stats: Stats::new(server, enabled_accounts(policy).count()),
            limits: Limits::new(settings),
        });
        Self { parts }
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
            strict: settings.limits.is_strict,
        }
    }
}

impl Stats {
    pub fn new(server: &ServerReport, accounts: usize) -> Self {
        Self {
            memory: server.usage.bytes.memory,
            storage: server.usage.bytes.file,
            reserved_memory: server.reserved.memory,
            reserved_storage: server.reserved.file,
            accounts,
            ha_assets: 0,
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
            max_batch_inflight_per_stream: limits.batch.max_open_per_stream,
            max_batch_inflight_total: limits.batch.max_open,
            max_batch_size: limits.batch.max_messages,
            max_batch_timeout: limits.batch.timeout.map(|timeout| timeout.as_nanos()),
        }
    }
}
