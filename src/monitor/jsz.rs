//! `/jsz`: JetStream's totals, and on request its accounts, streams and consumers.

use std::ops::Not;
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::http::Request;
use super::jetstream::{Config, Limits, Metadata, Stats, enabled_accounts};
use super::json::{Json, finish};
use super::{Current, Failure, Observer};
use crate::accounts::Account;
use crate::accounts::allowance::AccountLimits;
use crate::jetstream::report::{ClusterInfo, Depth, Query, Report, StreamReport};
use crate::jetstream::{ApiStats, Moment, SourceInfo, StreamState};

const ACCOUNTS_PER_PAGE: i64 = 1024;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct JszOptions {
    pub account: String,
    pub accounts: bool,
    pub streams: bool,
    pub consumer: bool,
    pub direct_consumer: bool,
    pub config: bool,
    /// Only the metadata's leader is to answer.
    pub leader_only: bool,
    pub offset: i64,
    pub limit: i64,
    pub raft: bool,
    pub stream_leader_only: bool,
}

#[derive(Default, Serialize)]
struct Jsz<'a> {
    #[serde(flatten)]
    stats: Stats,
    server_id: &'a str,
    now: String,
    #[serde(skip_serializing_if = "Not::not")]
    disabled: bool,
    config: Config<'a>,
    #[serde(skip_serializing_if = "Option::is_none")]
    limits: Option<Limits>,
    streams: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    streams_leader: Option<usize>,
    consumers: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    consumers_leader: Option<usize>,
    messages: u64,
    bytes: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    meta_cluster: Option<Metadata<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    account_details: Vec<AccountDetail<'a>>,
    total: usize,
}

#[derive(Serialize)]
struct AccountDetail<'a> {
    name: &'a str,
    id: &'a str,
    #[serde(flatten)]
    stats: Stats,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    stream_detail: Vec<StreamDetail<'a>>,
}

#[derive(Serialize)]
struct StreamDetail<'a> {
    name: &'a str,
    created: Moment,
    cluster: Value,
    #[serde(skip_serializing_if = "Option::is_none")]
    config: Option<Value>,
    state: &'a StreamState,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    consumer_detail: Vec<Value>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    direct_consumer_detail: Vec<Value>,
    #[serde(skip_serializing_if = "Option::is_none")]
    mirror: Option<&'a SourceInfo>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    sources: &'a [SourceInfo],
    #[serde(skip_serializing_if = "Option::is_none")]
    stream_raft_group: Option<&'a str>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    consumer_raft_groups: Vec<Value>,
}

impl Observer {
    pub fn jsz(&self, options: &JszOptions) -> Result<Json, Failure> {
        let (current, now) = (&self.current(), Timestamp::now().to_string());
        let blank = Jsz { server_id: &current.identity.id, now, ..Jsz::default() };
        let not_leader = || Err(Failure::Skipped("not leader".into()));
        let settings = match &current.policy.options.jetstream {
            Some(settings) => settings,
            None if options.leader_only => return not_leader(),
            None => return Ok(finish(&Jsz { disabled: true, ..blank })),
        };
        let enabled: Vec<_> = enabled_accounts(&current.policy).collect();
        let total = enabled.len();
        let chosen = options.choose(enabled);
        let report = self.inspect(options.query(&chosen))?;
        let (server, totals) = (report.server.as_ref().ok_or(Failure::Unavailable)?, report.totals);
        if options.leader_only && report.metadata.as_ref().is_some_and(|it| !it.is_leading()) {
            return not_leader();
        }
        let led = |count| Some(count).filter(|&count| count > 0 && options.raft);
        let detail = |account| AccountDetail::new(account, &report, options, current);
        Ok(finish(&Jsz {
            stats: Stats::new(server, &report, total),
            config: Config::new(settings, server),
            limits: Some(Limits::new(settings)),
            streams: totals.streams,
            streams_leader: led(totals.streams_led),
            consumers: totals.consumers,
            consumers_leader: led(totals.consumers_led),
            messages: totals.messages,
            bytes: totals.bytes,
            meta_cluster: report.metadata.as_ref().map(Metadata::new),
            account_details: chosen.into_iter().map(detail).collect(),
            total,
            ..blank
        }))
    }

    /// One account's details, and nothing of the server's.
    pub fn jsz_account(&self, options: &JszOptions, name: &str) -> Result<Json, Failure> {
        let current = self.current();
        let accounts = &current.policy.accounts;
        let refusal = match accounts.find(name).and_then(|id| accounts.get(id)) {
            _ if current.policy.options.jetstream.is_none() => "jetstream not enabled".into(),
            None => format!("account {name:?} not found"),
            Some(Account { jetstream: None, .. }) => {
                format!("account {name:?} not jetstream enabled")
            }
            Some(account) => {
                let report = self.inspect(options.query(&[account]))?;
                return Ok(finish(&AccountDetail::new(account, &report, options, &current)));
            }
        };
        Err(Failure::BadRequest(refusal))
    }
}

impl JszOptions {
    pub(super) fn read(request: &Request) -> Result<Self, String> {
        Ok(Self {
            account: request.text("acc"),
            accounts: request.switch("accounts")?,
            streams: request.switch("streams")?,
            consumer: request.switch("consumers")?,
            direct_consumer: request.switch("direct-consumers")?,
            config: request.switch("config")?,
            leader_only: request.switch("leader-only")?,
            offset: request.number("offset")?,
            limit: request.number("limit")?,
            raft: request.switch("raft")?,
            stream_leader_only: request.switch("stream-leader-only")?,
        })
    }

    fn query(&self, accounts: &[&Account]) -> Query {
        let depth = match (self.streams, self.consumer) {
            (_, true) => Depth::Consumers,
            (true, false) => Depth::Streams,
            (false, false) => Depth::Totals,
        };
        let names = accounts.iter().map(|account| account.name.clone());
        Query { depth, accounts: Some(Arc::new(names.collect())), ..Query::default() }
    }

    /// Those to show in detail, by name.
    fn choose<'a>(&self, mut accounts: Vec<&'a Account>) -> Vec<&'a Account> {
        let needs_accounts = (self.streams || self.consumer) && self.account.is_empty();
        if let Some(&named) = accounts.iter().find(|it| self.account == it.name) {
            return vec![named];
        } else if !self.accounts && !needs_accounts {
            return Vec::new();
        }
        accounts.sort_by_key(|account| &account.name);
        let (offset, limit) = match self.limit {
            ..0 => (0, i64::MAX),
            0 => (self.offset.max(0), ACCOUNTS_PER_PAGE),
            limit => (self.offset.max(0), limit),
        };
        accounts.into_iter().skip(offset as usize).take(limit as usize).collect()
    }
}

impl<'a> AccountDetail<'a> {
    fn new(
        account: &'a Account,
        report: &'a Report,
        options: &JszOptions,
        current: &Current,
    ) -> Self {
        let id = account.name.as_str();
        let usage = report.server.as_ref().and_then(|server| server.accounts.get(id));
        let usage = usage.copied().unwrap_or_default();
        // Here nats-server shows an account's limits as its reservations, and -1 without its sign.
        let (reserved_memory, reserved_storage) = match &account.jetstream {
            Some(AccountLimits::Shared(tier)) => {
                (tier.max_memory.unwrap_or(u64::MAX), tier.max_file.unwrap_or(u64::MAX))
            }
            _ => (0, 0),
        };
        let first = report.streams.partition_point(|stream| stream.account.as_str() < id);
        let streams = report.streams[first..].iter().take_while(|stream| stream.account == id);
        let detail = |stream| StreamDetail::new(stream, options, current);
        Self {
            name: account.shown_name(),
            id,
            stats: Stats {
                memory: usage.bytes.memory,
                storage: usage.bytes.file,
                reserved_memory,
                reserved_storage,
                api: ApiStats { level: 0, ..usage.api },
                ..Stats::default()
            },
            stream_detail: streams.filter_map(detail).collect(),
        }
    }
}

impl<'a> StreamDetail<'a> {
    fn new(stream: &'a StreamReport, options: &JszOptions, current: &Current) -> Option<Self> {
        let info =
            stream.info.as_ref().filter(|_| stream.is_leading || !options.stream_leader_only)?;
        let group = |cluster: &'a Option<ClusterInfo>| {
            Some(&*cluster.as_ref()?.raft_group).filter(|it| options.raft && !it.is_empty())
        };
        let listed = || stream.consumers.iter().filter(|it| !it.config.direct);
        let direct =
            stream.consumers.iter().filter(|it| it.config.direct && options.direct_consumer);
        let groups = listed().filter_map(|consumer| {
            Some(json!({ "name": consumer.name, "raft_group": group(&consumer.cluster)? }))
        });
        let consumer = |info| {
            let mut detail = json!(info);
            if let Some(fields) = detail.as_object_mut().filter(|_| !options.config) {
                fields.remove("config");
            } else if let Some(Value::Object(entries)) = detail.pointer_mut("/config/metadata") {
                // It is shown as it is stored, without what the API adds about this server.
                entries.retain(|key, _| !matches!(key.as_str(), "_nats.level" | "_nats.ver"));
            }
            detail
        };
        Some(Self {
            name: &stream.name,
            created: info.created,
            cluster: info
                .cluster
                .as_ref()
                .map_or_else(|| json!({ "leader": current.identity.name }), |it| json!(it)),
            stream_raft_group: group(&info.cluster),
            consumer_raft_groups: groups.collect(),
            config: options.config.then(|| json!(info.config)),
            state: &info.state,
            mirror: info.mirror.as_deref(),
            sources: &info.sources,
            consumer_detail: listed().map(consumer).collect(),
            direct_consumer_detail: direct.map(consumer).collect(),
        })
    }
}
