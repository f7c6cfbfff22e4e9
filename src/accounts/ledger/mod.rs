//! The one writer of accounts. It links again only those that a change touches.

mod access;
mod cycles;
mod feeds;
mod imports;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::mem::take;
use std::sync::Arc;

use super::mapping::Mappings;
use super::snapshot::Link;
use super::spec::{Access, AccountSpec, Import, Kind};
use super::{Account, AccountId, Accounts, GLOBAL_NAME, StreamImport};
use crate::subject::{PatternTree, Selector};
use access::Exports;
use cycles::Trail;
use feeds::Feeds;
use imports::Claims;

#[derive(Clone)]
pub struct Ledger {
    /// Every name that has been loaded or imported from.
    ids: BTreeMap<String, AccountId>,
    /// By id.
    entries: Vec<Entry>,
    /// Loaded, replaced or removed since the last snapshot.
    changed: BTreeSet<AccountId>,
    /// Those with an import that would close a cycle, which a change elsewhere may open.
    in_cycles: BTreeSet<AccountId>,
    /// When each importer's first activation runs out.
    expiries: BTreeSet<(i64, AccountId)>,
    last_serial: u64,
    accounts: Accounts,
}

#[derive(Clone, Default)]
struct Entry {
    /// `None` while it is not loaded.
    source: Option<Arc<Source>>,
    /// Its imports that work.
    links: Vec<Arc<Link>>,
    /// Their places there, by the subject here.
    places: PatternTree<usize>,
    /// Of those that are services, by the exporter and the local and remote subject.
    serials: BTreeMap<(AccountId, String, String), u64>,
    /// Why the others do not, so that each is reported once.
    refusals: BTreeSet<String>,
    expiry: Option<i64>,
    /// Those that ask to import from it.
    importers: BTreeSet<AccountId>,
    feeds: Feeds,
}

/// What follows from an account's own description.
struct Source {
    spec: AccountSpec,
    exports: Exports,
    mappings: Arc<Mappings>,
    /// What is wrong with its exports and mappings.
    faults: Vec<String>,
}

/// Refuses a config file's accounts unless all of their exports, imports and mappings work.
pub fn check(specs: &[AccountSpec]) -> Result<(), String> {
    let mut ledger = Ledger::new(None);
    for spec in specs {
        ledger.insert(spec.clone());
    }
    for spec in specs {
        let listed = spec.exports.iter().flat_map(|export| match &export.access {
            Access::Accounts(names) => &names[..],
            Access::Public | Access::Activation => &[],
        });
        if let Some(name) = listed.into_iter().find(|name| ledger.id(name).is_none()) {
            return Err(format!(
                "account {:?}: {name:?} account not defined for export",
                spec.name
            ));
        }
    }
    if let Some(refusal) = ledger.snapshot(0).1.into_iter().next() {
        return Err(refusal);
    }
    // A chain that was linked from its near end has not been seen whole yet.
    for entry in &ledger.entries {
        let is_too_long = |link: &&Arc<Link>| ledger.follow(link) == Trail::TooLong;
        if let (Some(source), Some(link)) = (&entry.source, entry.links.iter().find(is_too_long)) {
            let (name, subject, error) =
                (&source.spec.name, &link.remote, imports::Refusal::TooLong);
            return Err(format!("account {name:?}: import of {subject:?}: {error}"));
        }
    }
    Ok(())
}

impl Ledger {
    pub fn new(system: Option<&str>) -> Self {
        let mut ledger = Self {
            ids: BTreeMap::from([(GLOBAL_NAME.into(), AccountId::GLOBAL)]),
            entries: vec![Entry::default(); AccountId::SWITCHES.index() + 1],
            changed: BTreeSet::new(),
            in_cycles: BTreeSet::new(),
            expiries: BTreeSet::new(),
            last_serial: 0,
            accounts: Accounts::default(),
        };
        ledger.insert_bare(GLOBAL_NAME);
        ledger.accounts.system = system.map(|name| ledger.insert_bare(name));
        ledger
    }

    /// Adds an account, or replaces the one of that name.
    pub fn insert(&mut self, spec: AccountSpec) -> AccountId {
        let id = self.reserve(&spec.name);
        if self.entries[id.index()].source.as_ref().is_some_and(|old| old.spec == spec) {
            return id;
        }
        self.unload(id);
        for import in &spec.imports {
            let exporter = self.reserve(&import.account);
            self.entries[exporter.index()].importers.insert(id);
        }
        let mut faults = Vec::new();
        let exports = Exports::new(&spec.exports, |fault| faults.push(fault));
        let mappings = Arc::new(Mappings::new(&spec.mappings, |fault| faults.push(fault)));
        self.entries[id.index()].source =
            Some(Arc::new(Source { spec, exports, mappings, faults }));
        id
    }

    /// The global and the system account stay, with nothing in them.
    pub fn remove(&mut self, name: &str) {
        match self.id(name) {
            Some(id) if id == AccountId::GLOBAL || Some(id) == self.accounts.system => {
                self.insert_bare(name);
            }
            Some(id) => self.unload(id),
            None => {}
        }
    }

    /// `None` unless the account is loaded.
    pub fn id(&self, name: &str) -> Option<AccountId> {
        self.ids.get(name).copied().filter(|id| self.entries[id.index()].source.is_some())
    }

    /// For each of an account's imports, whether it worked in the last snapshot.
    pub fn working_imports(&self, id: AccountId) -> Vec<bool> {
        let entry = &self.entries[id.index()];
        // The links are in the order of their imports.
        let mut links = entry.links.iter().peekable();
        let works = |import: &Import| {
            let is_its = |link: &&Arc<Link>| {
                (link.exporter, &link.remote) == (self.ids[&import.account], &import.subject)
                    && link.service.is_some() == (import.kind == Kind::Service)
            };
            links.next_if(is_its).is_some()
        };
        entry.source.iter().flat_map(|source| &source.spec.imports).map(works).collect()
    }

    /// The Unix time at which an activation runs out, and a new snapshot is due.
    pub fn next_expiry(&self) -> Option<i64> {
        self.expiries.first().map(|&(expiry, _)| expiry)
    }

    /// Also returns what has been left out since the last snapshot, and why.
    pub fn snapshot(&mut self, unix_now: i64) -> (Arc<Accounts>, Vec<String>) {
        let (changed, in_cycles) = (take(&mut self.changed), take(&mut self.in_cycles));
        let mut relinked = &changed | &in_cycles;
        relinked.extend(changed.iter().flat_map(|id| &self.entries[id.index()].importers));
        relinked.extend(self.expiries.iter().take_while(|due| due.0 <= unix_now).map(|due| due.1));
        // Of the imports in a cycle, the last to be linked is refused. That must be the new one.
        let mut order = Vec::from_iter(relinked.iter().copied());
        order.sort_by_key(|id| (in_cycles.contains(id), changed.contains(id)));

        let (mut exporters, mut refusals) = (BTreeSet::new(), Vec::new());
        for &id in &order {
            self.unlink(id, &mut exporters);
        }
        for &id in &order {
            self.link(id, unix_now, &mut exporters, &mut refusals);
        }
        for &id in relinked.union(&exporters) {
            self.compile(id, relinked.contains(&id), exporters.contains(&id));
        }
        (Arc::new(self.accounts.clone()), refusals)
    }

    fn insert_bare(&mut self, name: &str) -> AccountId {
        self.insert(AccountSpec { name: name.into(), ..AccountSpec::default() })
    }

    fn reserve(&mut self, name: &str) -> AccountId {
        *self.ids.entry(name.into()).or_insert_with(|| {
            self.entries.push(Entry::default());
            AccountId(self.entries.len() as u32 - 1)
        })
    }

    fn unload(&mut self, id: AccountId) {
        self.changed.insert(id);
        let entry = &mut self.entries[id.index()];
        entry.refusals.clear();
        for import in entry.source.take().iter().flat_map(|source| &source.spec.imports) {
            self.entries[self.ids[&import.account].index()].importers.remove(&id);
        }
    }

    /// Notes the `exporters` whose feeds change.
    fn unlink(&mut self, id: AccountId, exporters: &mut BTreeSet<AccountId>) {
        if let Some(expiry) = self.entries[id.index()].expiry.take() {
            self.expiries.remove(&(expiry, id));
        }
        self.entries[id.index()].places = PatternTree::default();
        for link in take(&mut self.entries[id.index()].links) {
            if link.service.is_none() {
                self.entries[link.exporter.index()].feeds.remove(id);
                exporters.insert(link.exporter);
            }
        }
    }

    fn link(
        &mut self,
        id: AccountId,
        unix_now: i64,
        exporters: &mut BTreeSet<AccountId>,
        report: &mut Vec<String>,
    ) {
        let former_serials = take(&mut self.entries[id.index()].serials);
        let Some(source) = self.entries[id.index()].source.clone() else { return };
        let (mut refusals, mut expiries) = (source.faults.clone(), Vec::new());
        let mut claims = Claims::new();
        for import in &source.spec.imports {
            match self.resolve(id, &source.spec.name, import, &mut claims, unix_now) {
                Ok((mut link, expiry)) => {
                    if import.kind == Kind::Service {
                        let key = (link.exporter, link.local.clone(), link.remote.clone());
                        self.last_serial += 1;
                        link.serial = *former_serials.get(&key).unwrap_or(&self.last_serial);
                        self.entries[id.index()].serials.insert(key, link.serial);
                    }
                    let link = Arc::new(link);
                    if import.kind == Kind::Stream {
                        self.entries[link.exporter.index()].feeds.add(link.clone());
                        exporters.insert(link.exporter);
                    }
                    let entry = &mut self.entries[id.index()];
                    entry.places.add(link.local.as_bytes(), entry.links.len());
                    entry.links.push(link);
                    expiries.extend(expiry);
                }
                Err(refusal) => {
                    if matches!(refusal, imports::Refusal::Cycle | imports::Refusal::TooLong) {
                        self.in_cycles.insert(id);
                    }
                    let Import { subject, account, .. } = import;
                    refusals.push(format!("import of {subject:?} from {account:?}: {refusal}"));
                }
            }
        }
        let entry = &mut self.entries[id.index()];
        entry.expiry = expiries.into_iter().min();
        self.expiries.extend(entry.expiry.map(|expiry| (expiry, id)));
        let new = refusals.iter().filter(|refusal| !entry.refusals.contains(*refusal));
        report.extend(new.map(|refusal| format!("account {:?}: {refusal}", source.spec.name)));
        entry.refusals = refusals.into_iter().collect();
    }

    fn compile(&mut self, id: AccountId, has_new_links: bool, has_new_feeds: bool) {
        let entry = &mut self.entries[id.index()];
        let Some(source) = &entry.source else { return self.accounts.remove(id) };
        let old = self.accounts.get(id);
        let feeds = old.filter(|_| !has_new_feeds).map(|old| old.feeds.clone());
        let feeds = feeds.unwrap_or_else(|| entry.feeds.indexes());
        let services = old.filter(|_| !has_new_links).map(|old| old.services.clone());
        let services = services.unwrap_or_else(|| {
            let links = entry.links.iter().filter(|link| link.service.is_some());
            Arc::new(Selector::new(links.map(|link| (&*link.local, link.clone()))))
        });
        let serials = old.filter(|_| !has_new_links).map(|old| old.serials.clone());
        let serials = serials.unwrap_or_else(|| {
            BTreeSet::from_iter(entry.serials.values()).into_iter().copied().collect()
        });
        let streams = old.filter(|_| !has_new_links).map(|old| old.streams.clone());
        let streams = streams.unwrap_or_else(|| {
            let links = entry.links.iter().filter(|link| link.service.is_none());
            links.map(|link| StreamImport::new(link)).collect()
        });
        let account = Account {
            name: source.spec.name.clone(),
            name_tag: source.spec.name_tag.clone(),
            jetstream: source.spec.jetstream.clone(),
            trace: source.spec.trace.clone(),
            mappings: source.mappings.clone(),
            streams,
            feeds,
            services,
            serials,
        };
        self.accounts.set(id, account);
    }
}
