//! Accounts as shards read them: checked, linked, and never changed in place.

use std::fmt;
use std::sync::Arc;

use super::mapping::Mappings;
use super::names::Names;
use super::pages::Pages;
use super::spec::{Service, Tracing};
use super::{AccountId, GLOBAL_NAME, StreamImport};
use crate::accounts::allowance::AccountLimits;
use crate::subject::{Selector, Transform};

/// All accounts at one moment, linked to each other.
#[derive(Clone)]
pub struct Accounts {
    by_id: Pages<Account>,
    /// The names of those that have been removed.
    former: Pages<String>,
    names: Names,
    pub(super) system: Option<AccountId>,
}

#[derive(Default)]
pub struct Account {
    pub name: String,
    pub name_tag: String,
    /// `None` if it may not use JetStream.
    pub jetstream: Option<AccountLimits>,
    pub trace: Option<Tracing>,
    /// Its imports of streams.
    pub streams: Arc<[StreamImport]>,
    pub mappings: Arc<Mappings>,
    /// Others' imports of its streams, by the subject here. One importer's are next to each other.
    pub feeds: Box<[Links]>,
    /// Its imports of services, by the subject here.
    pub services: Links,
    /// Their serial numbers, sorted.
    pub(super) serials: Arc<[u64]>,
}

/// Names a service import from one snapshot to the next, for as long as it works without a break.
#[derive(Clone, Copy)]
pub struct Permit {
    pub importer: AccountId,
    pub serial: u64,
}

impl Permit {
    const INBORN: u64 = 0;

    /// For what the server offers every account, with no import.
    pub fn inborn(importer: AccountId) -> Self {
        Self { importer, serial: Self::INBORN }
    }
}

pub type Links = Arc<Selector<Arc<Link>>>;

/// An import that its exporter allows.
pub struct Link {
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
    /// By the word of the account that messages go to.
    pub allows_trace: bool,
    /// For a service's [`Permit`].
    pub serial: u64,
}

impl Accounts {
    #[inline]
    pub fn get(&self, id: AccountId) -> Option<&Account> {
        self.by_id.get(id)
    }

    /// Also of one that has been removed: links have yet to withdraw its interest, and it has the
    /// same id if it comes back.
    #[inline]
    pub fn name_of(&self, id: AccountId) -> Option<&str> {
        self.get(id).map(|account| &account.name).or_else(|| self.former.get(id)).map(|it| &it[..])
    }

    /// By id.
    pub fn iter(&self) -> impl Iterator<Item = (AccountId, &Account)> {
        self.by_id.iter()
    }

    pub fn find(&self, name: &str) -> Option<AccountId> {
        self.names.candidates(name).find(|&id| self.get(id).is_some_and(|it| it.name == name))
    }

    /// Whether nothing of an account has changed between the two.
    pub fn has_same(&self, other: &Self, id: AccountId) -> bool {
        self.get(id).map(std::ptr::from_ref) == other.get(id).map(std::ptr::from_ref)
    }

    /// The names of those that have come, gone or changed. A resolver loads thousands one by one, so
    /// what follows each snapshot must not look at them all.
    pub fn changed_since<'a>(&'a self, earlier: &'a Self) -> impl Iterator<Item = &'a str> {
        self.by_id.changed_since(&earlier.by_id).filter_map(move |id| self.name_of(id))
    }

    pub fn system(&self) -> Option<AccountId> {
        self.system
    }

    pub fn honours(&self, permit: Permit) -> bool {
        let Permit { importer, serial } = permit;
        let has =
            |it: &Account| serial == Permit::INBORN || it.serials.binary_search(&serial).is_ok();
        self.get(importer).is_some_and(has)
    }

    pub(super) fn set(&mut self, id: AccountId, account: Account) {
        self.names.add(&account.name, id);
        *self.by_id.place(id) = Some(Arc::new(account));
    }

    pub(super) fn remove(&mut self, id: AccountId) {
        if let Some(account) = self.by_id.place(id).take() {
            *self.former.place(id) = Some(Arc::new(account.name.clone()));
        }
    }
}

/// Just the global account.
impl Default for Accounts {
    fn default() -> Self {
        let (by_id, former, names) = Default::default();
        let mut accounts = Self { by_id, former, names, system: None };
        accounts.set(AccountId::GLOBAL, Account { name: GLOBAL_NAME.into(), ..Account::default() });
        accounts
    }
}

#[cfg(test)]
impl Accounts {
    /// Just the global account, with no limits.
    pub fn with_jetstream() -> Self {
        let (mut accounts, jetstream) = (Self::default(), Some(AccountLimits::unlimited()));
        let account = Account { name: GLOBAL_NAME.into(), jetstream, ..Account::default() };
        accounts.set(AccountId::GLOBAL, account);
        accounts
    }
}

impl fmt::Debug for Accounts {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.debug_list().entries(self.iter().map(|(_, account)| &account.name)).finish()
    }
}

impl Account {
    /// The name that its JWT gives it, or else its own.
    pub fn shown_name(&self) -> &str {
        if self.name_tag.is_empty() { &self.name } else { &self.name_tag }
    }

    /// The patterns on which a message leads somewhere though nobody subscribes.
    pub fn entrances(&self) -> impl Iterator<Item = &[u8]> {
        let api = self.jetstream.as_ref().map(|_| &b"$JS.API.>"[..]);
        self.mappings.sources().chain(self.services.patterns()).chain(api)
    }

    /// Whether what is published here stays here, under its own subject.
    #[inline]
    pub fn is_plain(&self) -> bool {
        self.mappings.is_empty() && self.feeds.is_empty() && self.services.is_empty()
    }
}
