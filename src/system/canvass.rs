//! The figures that the authority's heartbeats and counts carry, which only the shards have.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use super::statsz;
use crate::client::Dispatch;
use crate::jetstream::Want;
use crate::monitor::{AccountStat, AccstatzOptions, Failure, Observer};

/// What the authority wants to know.
#[derive(Debug, Default)]
pub struct Canvass {
    pub wants_stats: bool,
    /// Accounts that somebody has asked about.
    pub asked: BTreeSet<String>,
    /// Accounts that are wanted only if somebody listens to their [`count_event`].
    pub changed: BTreeSet<String>,
}

/// It lacks whatever the shards did not give in time.
#[derive(Debug, Default)]
pub struct Figures {
    pub stats: Option<Value>,
    pub accounts: BTreeMap<String, AccountUsage>,
}

/// What a count event takes from `/accstatz`.
#[derive(Debug)]
pub struct AccountUsage {
    pub subscriptions: u64,
    pub sent: Value,
    pub received: Value,
    pub slow_consumers: u64,
}

/// The subject on which tools hear of an account's connections and traffic.
pub fn count_event(account: &str) -> String {
    format!("$SYS.ACCOUNT.{account}.SERVER.CONNS")
}

impl Canvass {
    pub(super) fn gather(&self, observer: &Observer, active_servers: usize) -> Figures {
        let stats = self.wants_stats.then(|| statsz::gather(observer, active_servers).ok());
        Figures { stats: stats.flatten(), accounts: self.accounts(observer).unwrap_or_default() }
    }

    fn accounts(&self, observer: &Observer) -> Result<BTreeMap<String, AccountUsage>, Failure> {
        let mut wanted = self.asked.clone();
        let changed = Vec::from_iter(self.changed.iter().cloned());
        // A slice at a time, so that a server with many accounts takes no long turn.
        for slice in changed.chunks(1024) {
            wanted.extend(listened_to(slice.into(), observer)?);
        }
        if wanted.is_empty() {
            return Ok(BTreeMap::new());
        }
        let options = AccstatzOptions { accounts: Vec::from_iter(wanted), include_unused: true };
        let accounts = observer.accstatz(&options, None)?.account_statz;
        let usage = |stat: &AccountStat| AccountUsage {
            subscriptions: stat.num_subscriptions,
            sent: json!(stat.sent),
            received: json!(stat.received),
            slow_consumers: stat.slow_consumers,
        };
        Ok(accounts.iter().map(|stat| (stat.acc.clone(), usage(stat))).collect())
    }
}

fn listened_to(accounts: Vec<String>, observer: &Observer) -> Result<Vec<String>, Failure> {
    let Some(system) = observer.current().policy.accounts.system() else { return Ok(Vec::new()) };
    let by_shard = observer.gather(move |shard: &mut Dispatch| {
        // Any shard knows all interest.
        let is_first = shard.own_origin().shard.index() == 0;
        let is_wanted = |account: &&String| {
            is_first && shard.is_wanted(system, count_event(account).as_bytes(), Want::Any)
        };
        Vec::from_iter(accounts.iter().filter(is_wanted).cloned())
    })?;
    Ok(by_shard.concat())
}
