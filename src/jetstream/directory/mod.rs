//! Knows every stream's name, subjects and shard, and decides on changes to them.
//!
//! It stores nothing itself: at the start it is rebuilt from the streams' charters. A change first
//! claims what it needs here, so that no other can take it, and gives that up again if it fails.

mod calls;
mod changes;
mod checks;
mod listing;
mod placement;
mod purge;
mod subjects;
mod tenant;
#[cfg(test)]
mod tests;
mod usage;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use midge_shards::ShardId;

use super::api::{Call, Tally};
use super::books::{Books, ByKind, Finder};
use super::config::{StorageKind, StreamConfig};
use super::context::World;
use super::limits::Settings;
use super::memo::{Notice, StreamId};
use super::meter::Meter;
use super::report::{Query, Report, ServerReport, Trouble, Usage};
use super::share::Capacity;
use super::stream::{BatchTotals, Charter};
use crate::accounts::AccountId;
use crate::auth::exchange::Policy;
use changes::Underway;
use listing::Listing;
use placement::Placement;
use purge::Purge;
use tenant::Tenant;

pub struct Directory {
    /// The accounts that have had streams or made calls.
    tenants: Vec<Tenant>,
    tenant_by_name: BTreeMap<String, usize>,
    entries: BTreeMap<StreamId, Entry>,
    placement: Placement,
    /// The server's.
    meters: ByKind<Arc<Meter>>,
    batches: BatchTotals,
    tally: Arc<Tally>,
    capacity: Capacity,
    /// What was found at the start, and belongs to no stream.
    damage: Vec<String>,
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
}

impl Directory {
    pub fn new(shards: usize, capacity: Capacity, damage: Vec<String>) -> Self {
        Self {
            tenants: Vec::new(),
            tenant_by_name: BTreeMap::new(),
            entries: BTreeMap::new(),
            placement: Placement::new(shards),
            meters: ByKind::unlimited(),
            batches: BatchTotals::default(),
            tally: Arc::default(),
            capacity,
            damage,
            queue: VecDeque::new(),
            changes_underway: 0,
            listings: BTreeMap::new(),
            purges: BTreeMap::new(),
            last_number: 0,
        }
    }

    /// Takes in a stream that was recovered. No limit applies to what is there already.
    pub fn restore(&mut self, charter: &Charter, shard: usize) -> (StreamId, Arc<Books>) {
        let tenant = self.tenant(&charter.account, None);
        let id = self.enter(tenant, charter.config.clone(), ShardId(shard as u16));
        (id, self.tenants[tenant].books.clone())
    }

    pub fn adopt_policy(&mut self, policy: &Policy, settings: &Settings) {
        self.meters.memory.set_limit(settings.max_memory.or(Some(self.capacity.memory)));
        self.meters.file.set_limit(settings.max_file.or(Some(self.capacity.file)));
        let mut finder = Finder::new(&policy.accounts);
        for tenant in &mut self.tenants {
            tenant.follow(finder.find(&tenant.books).map(|(_, limits)| limits));
        }
    }

    pub fn hear(&mut self, notice: Notice, world: &mut World) {
        match notice {
            Notice::Call(call) => self.admit(call, world),
            Notice::Changed(id, outcome) => self.finish(id, outcome, world),
            Notice::Listed(number, infos) => self.listed(number, infos, world),
            Notice::Traffic(shard, rate) => self.placement.hear_traffic(shard, rate, world.now),
            Notice::Answered { .. } | Notice::Seated(..) | Notice::Left(_) => {}
        }
    }

    /// Whether every call has been answered, or passed on to its stream.
    pub fn is_idle(&self) -> bool {
        self.queue.is_empty() && self.changes_underway == 0 && self.listings.is_empty()
    }

    pub fn report(&self, query: &Query, report: &mut Report) {
        let named = query.accounts.iter().flat_map(|names| names.iter());
        let usage = |name: &String| {
            let tenant = &self.tenants[*self.tenant_by_name.get(name)?];
            Some((
                name.clone(),
                Usage { bytes: tenant.books.own.used(), api: tenant.tally.stats() },
            ))
        };
        report.server = Some(ServerReport {
            limits: ByKind::from_fn(|kind| self.meters[kind].limit()),
            reserved: ByKind::from_fn(|kind| self.reserved(kind).try_into().unwrap_or(u64::MAX)),
            usage: Usage { bytes: self.meters.used(), api: self.tally.stats() },
            accounts: named.filter_map(usage).collect(),
        });
        let trouble = |sentence: &String| Trouble { stream: None, sentence: sentence.clone() };
        report.troubles.extend(self.damage.iter().map(trouble));
    }

    fn tenant(&mut self, account: &str, id: Option<AccountId>) -> usize {
        self.tenant_by_name.get(account).copied().unwrap_or_else(|| {
            self.tenant_by_name.insert(account.into(), self.tenants.len());
            let books = Books::new(account, id, self.meters.clone(), self.batches.clone());
            self.tenants.push(Tenant::new(books));
            self.tenants.len() - 1
        })
    }

    fn enter(&mut self, tenant: usize, config: StreamConfig, shard: ShardId) -> StreamId {
        let id = StreamId(self.next_number());
        self.tenants[tenant].names.insert(config.name.clone(), id);
        self.tenants[tenant].claim(id, &config, None);
        self.placement.add(shard);
        self.entries.insert(id, Entry { tenant, shard, config, underway: None });
        id
    }

    fn strike(&mut self, id: StreamId) {
        let Entry { tenant, shard, config, .. } = self.entries.remove(&id).expect("it was entered");
        self.tenants[tenant].names.remove(&config.name);
        self.tenants[tenant].release(id, &config, None);
        self.placement.remove(shard);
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
