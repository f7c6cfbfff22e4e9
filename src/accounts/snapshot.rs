//! Accounts as shards read them: checked, linked, and never changed in place.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use super::mapping::Mappings;
use super::spec::{AccountLimits, Service};
use super::{AccountId, GLOBAL_NAME};
use crate::subject::{Selector, Transform, fnv1a};

/// Snapshots share the pages that did not change, so a change costs little among many accounts.
const PAGE_LEN: usize = 64;
const NAME_PAGES: usize = 128;

/// All accounts at one moment, linked to each other.
#[derive(Clone)]
pub struct Accounts {
    by_id: Vec<Arc<[Option<Arc<Account>>; PAGE_LEN]>>,
    /// By the name's hash.
    by_name: Vec<Arc<BTreeMap<Arc<str>, AccountId>>>,
    pub(super) system: Option<AccountId>,
}

#[derive(Default)]
pub struct Account {
    pub name: String,
    pub name_tag: String,
    pub limits: AccountLimits,
    pub(super) mappings: Arc<Mappings>,
    /// Others' imports of its streams, by the subject here. One importer's are next to each other.
    pub(super) feeds: Box<[Links]>,
    /// Its imports of services, by the subject here.
    pub(super) services: Links,
}

pub(super) type Links = Arc<Selector<Arc<Link>>>;

/// An import that its exporter allows.
pub(super) struct Link {
    pub importer: AccountId,
    pub exporter: AccountId,
    /// The patterns in the importer's and the exporter's subject space.
    pub local: String,
    pub remote: String,
    pub to_local: Transform,
    pub to_remote: Transform,
    /// The export's place among its account's.
    pub export: usize,
    /// `None` for a stream.
    pub service: Option<Arc<Service>>,
    pub share: bool,
}

impl Accounts {
    #[inline]
    pub fn get(&self, id: AccountId) -> Option<&Account> {
        self.by_id.get(id.index() / PAGE_LEN)?[id.index() % PAGE_LEN].as_deref()
    }

    pub fn id(&self, name: &str) -> Option<AccountId> {
        self.by_name[name_page(name)].get(name).copied()
    }

    pub fn system(&self) -> Option<AccountId> {
        self.system
    }

    pub(super) fn set(&mut self, id: AccountId, account: Account) {
        if self.get(id).is_none() {
            let names = Arc::make_mut(&mut self.by_name[name_page(&account.name)]);
            names.insert(account.name.as_str().into(), id);
        }
        *self.place(id) = Some(Arc::new(account));
    }

    pub(super) fn remove(&mut self, id: AccountId) {
        if let Some(account) = self.place(id).take() {
            Arc::make_mut(&mut self.by_name[name_page(&account.name)]).remove(&*account.name);
        }
    }

    fn place(&mut self, id: AccountId) -> &mut Option<Arc<Account>> {
        let page = id.index() / PAGE_LEN;
        if self.by_id.len() <= page {
            self.by_id.resize(page + 1, Arc::new([const { None }; PAGE_LEN]));
        }
        &mut Arc::make_mut(&mut self.by_id[page])[id.index() % PAGE_LEN]
    }
}

fn name_page(name: &str) -> usize {
    fnv1a(name.as_bytes()) as usize % NAME_PAGES
}

/// Just the global account.
impl Default for Accounts {
    fn default() -> Self {
        let by_name = std::iter::repeat_n(Arc::default(), NAME_PAGES).collect();
        let mut accounts = Self { by_id: Vec::new(), by_name, system: None };
        accounts.set(AccountId::GLOBAL, Account { name: GLOBAL_NAME.into(), ..Account::default() });
        accounts
    }
}

impl fmt::Debug for Accounts {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_map().entries(self.by_name.iter().flat_map(|page| page.iter())).finish()
    }
}

impl Account {
    /// Whether what is published here stays here, under its own subject.
    #[inline]
    pub fn is_plain(&self) -> bool {
        self.mappings.is_empty() && self.feeds.is_empty() && self.services.is_empty()
    }
}
