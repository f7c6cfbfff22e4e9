//! `/accstatz`: each account's connections and traffic on this server.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::http::Request;
use super::{Failure, Observer};
use crate::accounts::{Account, AccountId};
use crate::client::report::AccountFigures;
use crate::links::report::Flow;
use crate::options::links::spec::Kind;
use crate::protocol::Traffic;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct AccstatzOptions {
    /// None is all.
    #[serde(deserialize_with = "list_or_null")]
    pub accounts: Vec<String>,
    pub include_unused: bool,
}

#[derive(Serialize)]
pub struct Accstatz {
    pub server_id: String,
    pub now: String,
    pub account_statz: Vec<AccountStat>,
}

/// Traffic is named from the server's side.
#[derive(Clone, Debug, Default, Serialize)]
pub struct AccountStat {
    pub acc: String,
    pub name: String,
    pub conns: usize,
    pub leafnodes: usize,
    pub total_conns: usize,
    pub num_subscriptions: u64,
    pub sent: DataStats,
    pub received: DataStats,
    pub slow_consumers: u64,
}

/// The totals include those of the links.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct DataStats {
    pub msgs: u64,
    pub bytes: u64,
    pub gateways: Traffic,
    pub routes: Traffic,
    pub leafs: Traffic,
}

impl Observer {
    /// A `scope` is the only account that can be seen, whatever `options` ask for.
    pub fn accstatz(
        &self,
        options: &AccstatzOptions,
        scope: Option<&str>,
    ) -> Result<Accstatz, Failure> {
        let (current, census, leaves) = (self.current(), self.census()?, self.leaf_counts()?);
        let accounts = &current.policy.accounts;
        let mut ids: Vec<_> = match scope {
            Some(name) => accounts.find(name).into_iter().collect(),
            None if options.accounts.is_empty() => accounts.iter().map(|(id, _)| id).collect(),
            None => options.accounts.iter().filter_map(|name| accounts.find(name)).collect(),
        };
        ids.sort_by_key(|&id| accounts.name_of(id));
        ids.dedup();
        let stats = ids.into_iter().filter_map(|id| {
            let figures = census.get(&id.index()).copied().unwrap_or_default();
            let leaves = leaves.get(&id).copied().unwrap_or(0);
            Some(AccountStat::new(accounts.get(id)?, &figures, leaves))
        });
        Ok(Accstatz {
            server_id: current.identity.id.clone(),
            now: Timestamp::now().to_string(),
            account_statz: stats
                .filter(|it| options.include_unused || it.total_conns > 0)
                .collect(),
        })
    }

    /// By the account's index.
    pub(super) fn census(&self) -> Result<BTreeMap<usize, AccountFigures>, Failure> {
        let mut census = BTreeMap::<_, AccountFigures>::new();
        self.sweep(
            |shard, slice| shard.census(slice),
            |part| part.into_iter().for_each(|(id, more)| *census.entry(id).or_default() += more),
        )?;
        Ok(census)
    }

    pub(super) fn leaf_counts(&self) -> Result<BTreeMap<AccountId, usize>, Failure> {
        let mut counts = BTreeMap::new();
        for grant in self.links(Kind::Leaf)?.into_iter().filter_map(|leaf| leaf.grant) {
            *counts.entry(grant.account).or_default() += 1;
        }
        Ok(counts)
    }
}

impl AccstatzOptions {
    pub(super) fn read(request: &Request) -> Result<Self, String> {
        Ok(Self { accounts: Vec::new(), include_unused: request.switch("unused")? })
    }
}

impl AccountStat {
    fn new(account: &Account, figures: &AccountFigures, leafnodes: usize) -> Self {
        let data = |way: fn(Flow) -> Traffic| {
            let Traffic { msgs, bytes } = way(figures.total());
            let [gateways, routes, leafs] =
                [Kind::Gateway, Kind::Route, Kind::Leaf].map(|it| way(figures.links[it as usize]));
            DataStats { msgs, bytes, gateways, routes, leafs }
        };
        Self {
            acc: account.name.clone(),
            name: account.shown_name().into(),
            conns: figures.connections,
            leafnodes,
            total_conns: figures.connections + leafnodes,
            num_subscriptions: figures.subscriptions(),
            sent: data(|flow| flow.outbound),
            received: data(|flow| flow.inbound),
            slow_consumers: figures.slow_consumers,
        }
    }
}

/// Go writes an empty list as null.
fn list_or_null<'de, D: serde::Deserializer<'de>>(json: D) -> Result<Vec<String>, D::Error> {
    Option::deserialize(json).map(Option::unwrap_or_default)
}
