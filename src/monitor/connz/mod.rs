//! `/connz`: the clients and leaf links that are open, and those that have closed lately.

mod info;
mod order;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use self::info::ConnInfo;
use self::order::Order;
use super::http::Request;
use super::subsz::{SubDetail, window};
use super::{Failure, Observer};
use crate::accounts::AccountId;
use crate::client::report::{ConnectionReport, SubscriptionReport};
use crate::links::report::LinkReport;
use crate::options::links::spec::Kind;
use crate::subject::Pattern;
use crate::subject::overlap::Probe;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ConnzOptions {
    pub sort: String,
    pub auth: bool,
    pub subscriptions: bool,
    pub subscriptions_detail: bool,
    pub offset: i64,
    pub limit: i64,
    pub cid: u64,
    pub mqtt_client: String,
    pub state: State,
    pub user: String,
    #[serde(rename = "acc")]
    pub account: String,
    pub filter_subject: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(try_from = "i64")]
pub enum State {
    #[default]
    Open,
    Closed,
    All,
}

#[derive(Serialize)]
pub struct Connz {
    pub server_id: String,
    pub now: String,
    pub num_connections: usize,
    /// All that pass the filters, on any page.
    pub total: usize,
    pub offset: usize,
    pub limit: usize,
    pub connections: Vec<ConnInfo>,
}

/// By connection id.
type Rows = BTreeMap<u64, Arc<ConnectionReport>>;

impl Observer {
    /// A `scope` is the only account that can be seen, whatever `options` ask for.
    pub fn connz(&self, options: &ConnzOptions, scope: Option<&str>) -> Result<Connz, Failure> {
        let (current, now) = (self.current(), Timestamp::now());
        let order = Order::named(&options.sort, options.state)?;
        let account = scope.or(Some(&*options.account).filter(|name| !name.is_empty()));
        let subject = options.subject(account)?;
        let (offset, limit) =
            window(options.offset, if options.cid > 0 { 1 } else { options.limit });

        let mut leaves = Vec::new();
        let account = account.map(|name| current.policy.accounts.find(name));
        let mut rows = self.connections(options, account.flatten(), now, &mut leaves)?;
        if let Some(account) = account {
            rows.retain(|_, row| account.is_some() && row.account() == account);
        }
        rows.retain(|_, row| options.admits(row));
        if let (Some(subject), Some(Some(account))) = (subject, account) {
            let subscribers = self.subscribers(subject, account, &rows, &leaves)?;
            rows.retain(|cid, _| subscribers.contains(cid));
        }

        let total = rows.len();
        let mut rows: Vec<_> = rows.into_values().collect();
        order.sort(&mut rows, now);
        let rows: Vec<_> = rows.into_iter().skip(offset).take(limit).collect();
        let mut lists = match options.subscriptions || options.subscriptions_detail {
            true => self.subscriptions_of(&rows, &leaves)?,
            false => BTreeMap::new(),
        };
        let describe = |row: &Arc<ConnectionReport>| {
            let mut info = ConnInfo::new(row, now);
            if options.auth {
                info.add_login(row, &current.policy);
            }
            let list = lists.remove(&row.cid).unwrap_or_default().into_iter();
            // As on nats-server, only those of a closed connection name their account.
            let detail = |it| match row.end {
                Some(_) => SubDetail::new(it, &current.policy.accounts),
                None => SubDetail::from(it),
            };
            match options.subscriptions_detail {
                true => info.subscriptions_list_detail = list.map(detail).collect(),
                false => info.subscriptions_list = list.map(|it| it.subject).collect(),
            }
            info
        };
        Ok(Connz {
            server_id: current.identity.id.clone(),
            now: now.to_string(),
            num_connections: rows.len(),
            total,
            offset,
            limit,
            connections: rows.iter().map(describe).collect(),
        })
    }

    /// The closed come last, so one that closes meanwhile is neither missed nor shown as open.
    fn connections(
        &self,
        options: &ConnzOptions,
        account: Option<AccountId>,
        now: Timestamp,
        leaves: &mut Vec<LinkReport>,
    ) -> Result<Rows, Failure> {
        let (mut rows, auth) = (Rows::new(), options.auth);
        let mut add = |row: Arc<ConnectionReport>| _ = rows.insert(row.cid, row);
        if options.state != State::Closed {
            self.sweep(
                move |shard, slice| shard.clients.list_open(slice, account, auth),
                |slice| slice.into_iter().map(Arc::new).for_each(&mut add),
            )?;
            *leaves = self.links(Kind::Leaf)?;
            let report = |leaf| Arc::new(ConnectionReport::of_link(leaf, "Leafnode", now));
            leaves.iter().map(report).for_each(&mut add);
        }
        if options.state != State::Open {
            self.sweep(
                |shard, from| shard.clients.list_closed(from),
                |slice| slice.into_iter().for_each(&mut add),
            )?;
        }
        Ok(rows)
    }

    /// Those with a subscription that a message on `subject` could match.
    fn subscribers(
        &self,
        subject: &str,
        account: AccountId,
        rows: &Rows,
        leaves: &[LinkReport],
    ) -> Result<BTreeSet<u64>, Failure> {
        let probe = Arc::new(Probe::new(subject.as_bytes()));
        let (mut subscribers, on_shard) = (BTreeSet::new(), probe.clone());
        self.sweep(
            move |shard, from| {
                let mut found = Vec::new();
                let (_, next) = shard.list_subscriptions(from, |listed, cid| {
                    let is_news =
                        listed.subscriber.account == account && found.last() != Some(&cid);
                    found.extend((is_news && on_shard.meets(listed.pattern)).then_some(cid));
                    false
                });
                (found, next)
            },
            |found| subscribers.extend(found),
        )?;
        for row in rows.values() {
            if self.held_elsewhere(row, leaves)?.iter().any(|it| probe.meets(it.subject.as_bytes()))
            {
                subscribers.insert(row.cid);
            }
        }
        Ok(subscribers)
    }

    fn subscriptions_of(
        &self,
        rows: &[Arc<ConnectionReport>],
        leaves: &[LinkReport],
    ) -> Result<BTreeMap<u64, Vec<SubscriptionReport>>, Failure> {
        let mut lists = BTreeMap::new();
        for row in rows {
            lists.insert(row.cid, self.held_elsewhere(row, leaves)?);
        }
        // A client may log in to another account meanwhile, and what it does there must not show.
        let open = rows.iter().filter(|row| row.end.is_none() && row.subscription_count > 0);
        let open: BTreeSet<_> = open.filter_map(|row| Some((row.cid, row.account()?))).collect();
        if !open.is_empty() {
            self.sweep(
                move |shard, from| {
                    shard.list_subscriptions(from, |listed, cid| {
                        open.contains(&(cid, listed.subscriber.account))
                    })
                },
                |slice| slice.into_iter().for_each(|it| lists.entry(it.cid).or_default().push(it)),
            )?;
        }
        Ok(lists)
    }

    /// The subscriptions of a closed connection or a leaf, which are not among the clients'.
    fn held_elsewhere(
        &self,
        row: &ConnectionReport,
        leaves: &[LinkReport],
    ) -> Result<Vec<SubscriptionReport>, Failure> {
        match (&row.end, leaves.binary_search_by_key(&row.cid, |leaf| leaf.cid)) {
            (Some(end), _) => Ok(end.subscriptions.clone()),
            (None, Ok(place)) => self.interest_of(&leaves[place]),
            (None, Err(_)) => Ok(Vec::new()),
        }
    }
}

impl ConnzOptions {
    pub(super) fn read(request: &Request) -> Result<Self, String> {
        let (subscriptions, subscriptions_detail) = request.listing()?;
        let state = match request.text("state").to_ascii_lowercase().as_str() {
            "" | "open" => State::Open,
            "closed" => State::Closed,
            "any" | "all" => State::All,
            other => return Err(format!("Error decoding state for {other}")),
        };
        let cid = request.parameter("cid").map_or(Ok(0), |cid| {
            cid.parse().map_err(|_| format!("Error decoding uint64 for 'cid': {cid:?}"))
        });
        Ok(Self {
            sort: request.text("sort"),
            auth: request.switch("auth")?,
            subscriptions,
            subscriptions_detail,
            offset: request.number("offset")?,
            limit: request.number("limit")?,
            cid: cid?,
            mqtt_client: request.text("mqtt_client"),
            state,
            user: request.text("user"),
            account: request.text("acc"),
            filter_subject: request.text("filter_subject"),
        })
    }

    fn subject(&self, account: Option<&str>) -> Result<Option<&str>, String> {
        match self.filter_subject.as_str() {
            "" | ">" => Ok(None),
            _ if account.is_none() => {
                Err("filter by subject only valid with account filtering".into())
            }
            subject if Pattern::parse(subject.as_bytes()).is_none() => {
                Err(format!("invalid filter subject: {subject}"))
            }
            subject => Ok(Some(subject)),
        }
    }

    fn admits(&self, row: &ConnectionReport) -> bool {
        let user = row.grant.as_ref().map_or("", |grant| &grant.user);
        (self.cid == 0 || self.cid == row.cid)
            && (self.user.is_empty() || self.user == user)
            && (self.mqtt_client.is_empty() || self.mqtt_client == row.mqtt_client)
    }
}

impl TryFrom<i64> for State {
    type Error = String;

    fn try_from(number: i64) -> Result<Self, String> {
        match number {
            0 => Ok(Self::Open),
            1 => Ok(Self::Closed),
            2 => Ok(Self::All),
            _ => Err(format!("invalid connection state: {number}")),
        }
    }
}
