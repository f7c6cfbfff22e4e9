//! `/subsz`: the subscriptions of this server's clients.

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::http::Request;
use super::json::{Json, finish, is_zero};
use super::{Failure, Observer};
use crate::accounts::{AccountId, Accounts};
use crate::client::report::{AccountFigures, SubscriptionReport};
use crate::subject::is_literal;
use crate::subject::overlap::Probe;

const ROWS_PER_PAGE: usize = 1024;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct SubszOptions {
    pub offset: i64,
    pub limit: i64,
    pub subscriptions: bool,
    pub account: String,
    /// Lists only those that a message on this subject would match.
    pub test: String,
}

#[derive(Serialize)]
struct Subsz<'a> {
    server_id: &'a str,
    now: String,
    #[serde(flatten)]
    stats: SublistStats,
    total: usize,
    offset: usize,
    limit: usize,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    subscriptions_list: Vec<SubDetail>,
}

/// The figures of the cache are zero, as on a nats-server that runs without one.
#[derive(Default, Serialize)]
pub(super) struct SublistStats {
    num_subscriptions: u64,
    num_cache: u64,
    num_inserts: u64,
    num_removes: u64,
    num_matches: u64,
    cache_hit_rate: u64,
    max_fanout: u64,
    avg_fanout: u64,
}

#[derive(Serialize)]
pub struct SubDetail {
    #[serde(skip_serializing_if = "is_zero")]
    account: String,
    #[serde(skip_serializing_if = "is_zero")]
    account_tag: String,
    subject: String,
    #[serde(skip_serializing_if = "is_zero")]
    qgroup: Option<String>,
    sid: String,
    msgs: u64,
    #[serde(skip_serializing_if = "is_zero")]
    max: Option<u64>,
    cid: u64,
}

impl Observer {
    /// A `scope` is the only account that can be seen, whatever `options` ask for.
    pub fn subsz(&self, options: &SubszOptions, scope: Option<&str>) -> Result<Json, Failure> {
        let (current, test) = (self.current(), options.test.as_str());
        if !test.is_empty() && !is_literal(test.as_bytes()) {
            return Err(
                format!("invalid test subject, must be valid publish subject: {test}").into()
            );
        }
        let accounts = &current.policy.accounts;
        let account = scope.or(Some(&*options.account).filter(|name| !name.is_empty()));
        let account = account.map(|name| accounts.find(name));
        let mut figures = AccountFigures::default();
        for (index, more) in self.census()? {
            if account.is_none_or(|only| only.is_some_and(|id| id.index() == index)) {
                figures += more;
            }
        }
        let (offset, limit) = window(options.offset, options.limit);
        let (total, page) = match account {
            _ if !options.subscriptions => (0, Vec::new()),
            Some(None) => (0, Vec::new()),
            _ => self.subscriptions(account.flatten(), test, offset, limit)?,
        };
        Ok(finish(&Subsz {
            server_id: &current.identity.id,
            now: Timestamp::now().to_string(),
            stats: SublistStats::new(&figures),
            total,
            offset,
            limit,
            subscriptions_list: page.into_iter().map(|it| SubDetail::new(it, accounts)).collect(),
        }))
    }

    /// Counts them all, one shard after another, and describes only those on the page.
    fn subscriptions(
        &self,
        account: Option<AccountId>,
        test: &str,
        offset: usize,
        limit: usize,
    ) -> Result<(usize, Vec<SubscriptionReport>), Failure> {
        let test = (!test.is_empty()).then(|| Arc::new(Probe::new(test.as_bytes())));
        let end = offset.saturating_add(limit);
        let (mut total, mut page) = (0, Vec::new());
        for shard in 0..self.site().shards {
            let mut next = Some(0);
            while let Some(from) = next {
                let (test, mut count) = (test.clone(), total);
                let slice;
                ((slice, next), total) = self.visit(shard, move |shard| {
                    let found = shard.list_subscriptions(from, |listed, _| {
                        let matches = account.is_none_or(|id| id == listed.subscriber.account)
                            && test.as_ref().is_none_or(|test| test.meets(listed.pattern));
                        count += usize::from(matches);
                        matches && offset < count && count <= end
                    });
                    (found, count)
                })?;
                page.extend(slice);
            }
        }
        Ok((total, page))
    }
}

impl SubszOptions {
    pub(super) fn read(request: &Request) -> Result<Self, String> {
        Ok(Self {
            subscriptions: request.switch("subs")?,
            offset: request.number("offset")?,
            limit: request.number("limit")?,
            account: request.text("acc"),
            test: request.text("test"),
        })
    }
}

impl SublistStats {
    pub fn new(figures: &AccountFigures) -> Self {
        Self {
            num_subscriptions: figures.subscriptions(),
            num_inserts: figures.subscribed,
            num_removes: figures.unsubscribed,
            num_matches: figures.total().inbound.msgs,
            ..Self::default()
        }
    }
}

impl SubDetail {
    /// With its account named.
    pub(super) fn new(report: SubscriptionReport, accounts: &Accounts) -> Self {
        let name = accounts.name_of(report.account).unwrap_or_default();
        let tag = accounts.get(report.account).map_or(name, |account| account.shown_name());
        Self { account: name.into(), account_tag: tag.into(), ..report.into() }
    }
}

impl From<SubscriptionReport> for SubDetail {
    fn from(report: SubscriptionReport) -> Self {
        let SubscriptionReport { cid, subject, queue, sid, delivered, max, .. } = report;
        let (account, account_tag) = Default::default();
        Self { account, account_tag, subject, qgroup: queue, sid, msgs: delivered, max, cid }
    }
}

/// The offset and the limit that are in force, given those asked for.
pub(super) fn window(offset: i64, limit: i64) -> (usize, usize) {
    let limit = usize::try_from(limit).ok().filter(|&limit| limit > 0);
    (offset.try_into().unwrap_or(0), limit.unwrap_or(ROWS_PER_PAGE))
}
