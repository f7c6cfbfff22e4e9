//! The directory of a server on its own.
//!
//! It stores nothing itself: at the start it is rebuilt from the streams' charters. A change first
//! claims what it needs here, so that no other can take it, and gives that up again if it fails.

mod calls;
mod changes;
mod checks;
mod listing;
mod purge;
mod tenant;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use midge_shards::ShardId;

use self::changes::Underway;
use self::listing::Listing;
use self::purge::Purge;
use self::tenant::Tenant;
use super::premises::Premises;
use crate::accounts::{AccountId, Accounts};
use crate::auth::exchange::Policy;
use crate::jetstream::api::Call;
use crate::jetstream::archive::Invitation;
use crate::jetstream::books::{Books, ByKind};
use crate::jetstream::config::{StorageKind, StreamConfig};
use crate::jetstream::context::World;
use crate::jetstream::memo::{Notice, StreamId};
use crate::jetstream::report::{Query, Report, Trouble, Usage};
use crate::jetstream::stream::Charter;

pub struct Standalone {
    pub(super) premises: Premises,
    /// The accounts that have had streams or made calls.
    tenants: Vec<Tenant>,
    tenant_by_name: BTreeMap<String, usize>,
    /// As the tenants last followed them.
    accounts: Arc<Accounts>,
    entries: BTreeMap<StreamId, Entry>,
    /// Admitted calls, each with its tenant.
    queue: VecDeque<(usize, Box<Call>)>,
    changes_underway: usize,
    listings: BTreeMap<u64, Listing>,
    purges: BTreeMap<u64, Purge>,
    /// Numbers streams, listings and purges.
    last_number: u64,
}

struct Entry {
    tenant: usize,
    shard: ShardId,
    /// As committed, or as it is being created.
    config: StreamConfig,
    underway: Option<Underway>,
    /// While it is being restored.
    invitation: Option<Box<Invitation>>,
}

impl Standalone {
    pub(super) fn new(premises: Premises) -> Self {
        Self {
            premises,
            tenants: Vec::new(),
            tenant_by_name: BTreeMap::new(),
            accounts: Arc::default(),
            entries: BTreeMap::new(),
            queue: VecDeque::new(),
            changes_underway: 0,
            listings: BTreeMap::new(),
            purges: BTreeMap::new(),
            last_number: 0,
        }
    }

    pub fn restore(&mut self, charter: &Charter, shard: ShardId) -> (StreamId, Arc<Books>) {
        let tenant = self.tenant(&charter.account, None);
        let id = self.enter(tenant, charter.config.clone(), shard);
        (id, self.tenants[tenant].books.clone())
    }

    pub fn adopt_policy(&mut self, policy: &Policy) {
        let before = std::mem::replace(&mut self.accounts, policy.accounts.clone());
        let changed = policy.accounts.changed_since(&before);
        for &tenant in changed.filter_map(|name| self.tenant_by_name.get(name)) {
            let tenant = &mut self.tenants[tenant];
            tenant.follow(tenant.books.find_in(&policy.accounts).map(|(_, limits)| limits));
        }
    }

    pub fn hear(&mut self, notice: Notice, world: &mut World) {
        match notice {
            Notice::Call(call) => self.admit(call, world),
            Notice::Changed(id, outcome) => self.finish(id, outcome, world),
            Notice::Restored(id, is_whole) => self.restored(id, is_whole, world),
            Notice::Listed(number, infos) => self.listed(number, infos, world),
            _ => {}
        }
    }

    pub fn is_idle(&self) -> bool {
        self.queue.is_empty() && self.changes_underway == 0 && self.listings.is_empty()
    }

    pub fn report(&self, query: &Query, report: &mut Report) {
        let usage = |name: &str| {
            let tenant = &self.tenants[*self.tenant_by_name.get(name)?];
            Some(Usage { bytes: tenant.books.own.used(), api: tenant.tally.stats() })
        };
        self.premises.report(ByKind::from_fn(|kind| self.reserved(kind)), usage, query, report);
        let trouble = |sentence: &String| Trouble { stream: None, sentence: sentence.clone() };
        report.troubles.extend(self.premises.damage.iter().map(trouble));
    }

    fn tenant(&mut self, account: &str, id: Option<AccountId>) -> usize {
        self.tenant_by_name.get(account).copied().unwrap_or_else(|| {
            self.tenant_by_name.insert(account.into(), self.tenants.len());
            self.tenants.push(Tenant::new(self.premises.books(account, id)));
            self.tenants.len() - 1
        })
    }

    fn enter(&mut self, tenant: usize, config: StreamConfig, shard: ShardId) -> StreamId {
        let id = StreamId(self.next_number());
        self.tenants[tenant].names.insert(config.name.clone(), id);
        self.tenants[tenant].claim(id, &config, None);
        self.premises.placement.add(shard);
        self.entries.insert(id, Entry { tenant, shard, config, underway: None, invitation: None });
        id
    }

    fn strike(&mut self, id: StreamId) {
        let Entry { tenant, shard, config, .. } = self.entries.remove(&id).expect("it was entered");
        self.tenants[tenant].names.remove(&config.name);
        self.tenants[tenant].release(id, &config, None);
        self.premises.placement.remove(shard);
    }

    /// By all streams but the dormant ones.
    fn reserved(&self, kind: StorageKind) -> u128 {
        self.tenants.iter().filter(|it| it.is_enabled).map(|it| it.reserved[kind]).sum()
    }

    fn next_number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }
}
