//! `/jsz`: JetStream's totals, and on request its accounts, streams and consumers.

use std::ops::Not;
use std::sync::Arc;

use jiff::Timestamp;
use serde::Serialize;
use serde_json::{Value, json};

use super::http::{Request, Response, Status};
use super::jetstream::{Config, Limits, Metadata, Stats, enabled_accounts};
use super::{Current, Site};
use crate::accounts::Account;
use crate::jetstream::limits::AccountLimits;
use crate::jetstream::report::{ClusterInfo, Depth, Query, Report, StreamReport};
use crate::jetstream::{ApiStats, Moment, SourceInfo, StreamState};

const ACCOUNTS_PER_PAGE: i64 = 1024;

struct Parameters {
    account: Option<String>,
    lists_accounts: bool,
    depth: Depth,
    shows_config: bool,
    shows_groups: bool,
    shows_direct: bool,
    /// Only the metadata's leader is to answer.
    is_for_leader: bool,
    hides_followers: bool,
    offset: i64,
    limit: i64,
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

/// `None` if a shard did not answer.
pub fn respond(
    request: &Request,
    current: &Current,
    now: Timestamp,
    site: &Site,
) -> Option<Response> {
    let parameters = match Parameters::read(request) {
        Ok(parameters) => parameters,
        Err(reason) => return Some(Response::text(Status::BadRequest, &reason)),
    };
    let blank = Jsz { server_id: &current.identity.id, now: now.to_string(), ..Jsz::default() };
    let Some(settings) = &current.policy.options.jetstream else {
        return Some(Response::indented_json(&Jsz { disabled: true, ..blank }));
    };
    let enabled: Vec<_> = enabled_accounts(&current.policy).collect();
    let total = enabled.len();
    let chosen = parameters.choose(enabled);
    let accounts = Some(Arc::new(chosen.iter().map(|account| account.name.clone()).collect()));
    let report = (site.inspect)(Query { depth: parameters.depth, accounts, ..Query::default() })?;
    let (server, totals) = (report.server.as_ref()?, report.totals);
    if parameters.is_for_leader && report.metadata.as_ref().is_some_and(|it| !it.is_leading()) {
        return Some(Response::text(Status::BadRequest, "filtered: not leader"));
    }
    let led = |count| Some(count).filter(|&count| count > 0 && parameters.shows_groups);
    let detail = |account| AccountDetail::new(account, &report, &parameters, current);
    Some(Response::indented_json(&Jsz {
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

impl Parameters {
    fn read(request: &Request) -> Result<Self, String> {
        let depth = match (request.switch("streams")?, request.switch("consumers")?) {
            (_, true) => Depth::Consumers,
            (true, false) => Depth::Streams,
            (false, false) => Depth::Totals,
        };
        let account = request.parameter("acc").map(String::from);
        Ok(Self {
            lists_accounts: request.switch("accounts")?
                || depth > Depth::Totals && account.is_none(),
            account,
            depth,
            shows_config: request.switch("config")?,
            shows_groups: request.switch("raft")?,
            shows_direct: request.switch("direct-consumers")?,
            is_for_leader: request.switch("leader-only")?,
            hides_followers: request.switch("stream-leader-only")?,
            offset: request.number("offset")?,
            limit: request.number("limit")?,
        })
    }

    /// Those to show in detail, by name.
    fn choose<'a>(&self, mut accounts: Vec<&'a Account>) -> Vec<&'a Account> {
        if let Some(&named) = accounts.iter().find(|it| self.account.as_ref() == Some(&it.name)) {
            return vec![named];
        } else if !self.lists_accounts {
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
        parameters: &Parameters,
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
        let detail = |stream| StreamDetail::new(stream, parameters, current);
        Self {
            name: if account.name_tag.is_empty() { id } else { &account.name_tag },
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
    fn new(stream: &'a StreamReport, parameters: &Parameters, current: &Current) -> Option<Self> {
        let info =
            stream.info.as_ref().filter(|_| stream.is_leading || !parameters.hides_followers)?;
        let group = |cluster: &'a Option<ClusterInfo>| {
            Some(&*cluster.as_ref()?.raft_group)
                .filter(|it| parameters.shows_groups && !it.is_empty())
        };
        let listed = || stream.consumers.iter().filter(|it| !it.config.direct);
        let direct =
            stream.consumers.iter().filter(|it| it.config.direct && parameters.shows_direct);
        let groups = listed().filter_map(|consumer| {
            Some(json!({ "name": consumer.name, "raft_group": group(&consumer.cluster)? }))
        });
        let consumer = |info| {
            let mut detail = json!(info);
            if let Some(fields) = detail.as_object_mut().filter(|_| !parameters.shows_config) {
                fields.remove("config");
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
            config: parameters.shows_config.then(|| json!(info.config)),
            state: &info.state,
            mirror: info.mirror.as_deref(),
            sources: &info.sources,
            consumer_detail: listed().map(consumer).collect(),
            direct_consumer_detail: direct.map(consumer).collect(),
        })
    }
}
