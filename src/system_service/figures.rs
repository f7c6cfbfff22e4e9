//! Gathers from the shards what the authority has canvassed for.

use std::collections::BTreeMap;

use serde_json::json;

use super::statsz;
use crate::client::Dispatch;
use crate::jetstream::Want;
use crate::monitor::{AccountStat, AccstatzOptions, Failure, Observer};
use crate::system::{AccountUsage, Canvass, Figures, count_event};

pub fn gather(canvass: &Canvass, observer: &Observer, active_servers: usize) -> Figures {
    let stats = canvass.wants_stats.then(|| statsz::gather(observer, active_servers).ok());
    Figures { stats: stats.flatten(), accounts: accounts(canvass, observer).unwrap_or_default() }
}

fn accounts(
    canvass: &Canvass,
    observer: &Observer,
) -> Result<BTreeMap<String, AccountUsage>, Failure> {
    let mut wanted = canvass.asked.clone();
    let changed = Vec::from_iter(canvass.changed.iter().cloned());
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
