//! The accounts that exist now, wherever they came from.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use jiff::Timestamp;
use midge_shards::Instant;
use tracing::warn;

use super::Now;
use super::case::Role;
use crate::access::spec::Security;
use crate::accounts::allowance::AccountLimits;
use crate::accounts::spec::AccountSpec;
use crate::accounts::{AccountId, Accounts, GLOBAL_NAME, Ledger};
use crate::auth::exchange::Dossier;
use crate::options::Options;
use crate::options::jetstream::settings::Settings;

pub struct Catalog {
    ledger: Ledger,
    entries: BTreeMap<String, Entry>,
    /// Those that have changed since the last snapshot.
    unstamped: BTreeSet<String>,
    system: Option<String>,
    /// As at the start. A reload changes nothing of it that matters here.
    jetstream: Option<Settings>,
    default_domains: BTreeMap<String, String>,
    /// Whether `$G` may use JetStream.
    serves_global: bool,
    /// When the last snapshot goes out of date.
    stale_at: Instant,
}

pub struct Entry {
    pub id: AccountId,
    pub spec: AccountSpec,
    /// When the first snapshot with this `spec` was taken.
    updated: Option<Timestamp>,
}

impl Entry {
    /// For all servers together.
    pub fn limit(&self, role: Role) -> Option<usize> {
        match role {
            Role::Client => self.spec.limits.max_connections,
            Role::Leaf => self.spec.limits.max_leaves,
        }
    }

    pub fn has_limit(&self) -> bool {
        self.limit(Role::Client).or(self.limit(Role::Leaf)).is_some()
    }
}

impl Catalog {
    pub fn new(system: Option<String>, options: &Options) -> Self {
        let Security { accounts, operators, .. } = &options.security;
        let is_built_in = |name: &String| name == GLOBAL_NAME || Some(name) == system.as_ref();
        // As in nats-server, this is decided once: a reload that adds accounts strands no stream.
        let serves_global = operators.is_none() && accounts.iter().all(|it| is_built_in(&it.name));
        let mut catalog = Self {
            ledger: Ledger::new(system.as_deref()),
            entries: BTreeMap::new(),
            unstamped: BTreeSet::new(),
            system,
            jetstream: options.jetstream.clone(),
            default_domains: options.links.default_js_domain.clone(),
            serves_global,
            stale_at: Instant::ZERO,
        };
        catalog.configure(accounts);
        catalog
    }

    /// Makes these the only accounts, besides the two that always exist.
    pub fn configure(&mut self, specs: &[AccountSpec]) {
        let built_in = [Some(GLOBAL_NAME.to_owned()), self.system.clone()].into_iter().flatten();
        let mut wanted: Vec<_> = built_in
            .filter(|name| specs.iter().all(|spec| spec.name != *name))
            .map(|name| AccountSpec { name, ..AccountSpec::default() })
            .collect();
        wanted.extend_from_slice(specs);
        let names: BTreeSet<_> = wanted.iter().map(|spec| &spec.name).collect();
        let gone: Vec<_> = self.entries.keys().filter(|it| !names.contains(it)).cloned().collect();
        gone.iter().for_each(|name| self.remove(name));
        wanted.into_iter().for_each(|spec| self.insert(spec));
    }

    pub fn insert(&mut self, mut spec: AccountSpec) {
        if self.serves_global && spec.name == GLOBAL_NAME {
            spec.jetstream = Some(AccountLimits::unlimited());
        }
        let is_system = self.system_name() == Some(&spec.name);
        let spec =
            spec.served_by(self.jetstream.as_ref().filter(|_| !is_system).map(|it| &*it.domain));
        let default_domain = self.default_domains.get(&spec.name);
        let spec = spec.defaulting_to(default_domain);
        if self.get(&spec.name).is_none_or(|entry| entry.spec != spec) {
            let id = self.ledger.insert(spec.clone());
            self.unstamped.insert(spec.name.clone());
            self.entries.insert(spec.name.clone(), Entry { id, spec, updated: None });
            self.touch();
        }
    }

    pub fn remove(&mut self, name: &str) {
        if self.entries.remove(name).is_some() {
            self.ledger.remove(name);
            self.touch();
        }
    }

    pub fn get(&self, name: &str) -> Option<&Entry> {
        self.entries.get(name)
    }

    pub fn dossier(&self, name: &str, jwt: Option<String>) -> Option<Dossier> {
        let Entry { id, spec, updated } = self.get(name)?;
        let imports_work = self.ledger.working_imports(*id);
        Some(Dossier {
            spec: spec.clone(),
            imports_work,
            updated: updated.unwrap_or_default(),
            jwt,
        })
    }

    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.entries.values()
    }

    pub fn system_name(&self) -> Option<&str> {
        self.system.as_deref()
    }

    pub fn system(&self) -> Option<AccountId> {
        Some(self.get(self.system_name()?)?.id)
    }

    /// Asks for a new snapshot.
    pub fn touch(&mut self) {
        self.stale_at = Instant::ZERO;
    }

    pub fn stale_at(&self) -> Instant {
        self.stale_at
    }

    /// An import is not at fault while its exporter is among the `awaited`.
    pub fn snapshot(&mut self, awaited: &BTreeSet<String>, now: Now) -> Arc<Accounts> {
        let (accounts, complaints) = self.ledger.snapshot(now.wall.as_second());
        for name in std::mem::take(&mut self.unstamped) {
            self.entries.entry(name).and_modify(|entry| entry.updated = Some(now.wall));
        }
        let is_premature = |complaint: &str| complaint.split('"').any(|it| awaited.contains(it));
        complaints.iter().filter(|it| !is_premature(it)).for_each(|complaint| warn!("{complaint}"));
        let expiry = self.ledger.next_expiry();
        let expiry = expiry.and_then(|second| Timestamp::from_second(second).ok()?.try_into().ok());
        self.stale_at = expiry.map_or(Instant::NEVER, |time| now.when(time));
        accounts
    }
}
