//! What an account uses, as its streams on every shard count it.
//!
//! In a cluster each replica has books of its own, which the directory adds up.

use std::ops::{Index, IndexMut};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use serde::{Deserialize, Serialize};

use super::config::StorageKind;
use super::meter::{Allowance, Meter, Meters, Stake};
use super::totals::Totals;
use crate::accounts::allowance::AccountLimits;
use crate::accounts::{AccountId, Accounts};

/// One for memory, and one for files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ByKind<T> {
    pub memory: T,
    pub file: T,
}

#[derive(Debug)]
pub struct Books {
    /// Stored streams know their account by name, and it may not be there yet.
    pub account: String,
    id: OnceLock<AccountId>,
    pub own: ByKind<Arc<Meter>>,
    server: ByKind<Arc<Meter>>,
    /// The server's.
    totals: Totals,
    consumers: AtomicUsize,
    /// A replica's.
    stake: Option<Arc<Stake>>,
}

impl<T> ByKind<T> {
    pub fn from_fn(make: impl Fn(StorageKind) -> T) -> Self {
        Self { memory: make(StorageKind::Memory), file: make(StorageKind::File) }
    }
}

impl ByKind<Arc<Meter>> {
    pub fn unlimited() -> Self {
        Self::from_fn(|_| Meter::new(None).into())
    }

    pub fn used(&self) -> ByKind<u64> {
        ByKind::from_fn(|kind| self[kind].used())
    }
}

impl<T> Index<StorageKind> for ByKind<T> {
    type Output = T;

    fn index(&self, kind: StorageKind) -> &T {
        match kind {
            StorageKind::Memory => &self.memory,
            StorageKind::File => &self.file,
        }
    }
}

impl<T> IndexMut<StorageKind> for ByKind<T> {
    fn index_mut(&mut self, kind: StorageKind) -> &mut T {
        match kind {
            StorageKind::Memory => &mut self.memory,
            StorageKind::File => &mut self.file,
        }
    }
}

impl Books {
    pub fn new(
        account: &str,
        id: Option<AccountId>,
        server: ByKind<Arc<Meter>>,
        totals: Totals,
    ) -> Self {
        let id = id.map_or_else(OnceLock::new, OnceLock::from);
        let own = ByKind::unlimited();
        Self { account: account.into(), id, own, server, totals, consumers: 0.into(), stake: None }
    }

    pub fn of_replica(self, allowance: Arc<Allowance>) -> Self {
        Self { stake: Some(Stake::new(allowance).into()), ..self }
    }

    /// How many its stream has.
    pub fn replicas(&self) -> usize {
        self.stake.as_ref().map_or(1, |stake| stake.replicas())
    }

    pub fn set_replicas(&self, replicas: usize) {
        self.stake.iter().for_each(|stake| stake.set_replicas(replicas));
    }

    /// In memory or in files.
    pub fn bytes(&self) -> u64 {
        self.own.memory.used() + self.own.file.used()
    }

    /// `None` if the account is absent, or has no JetStream.
    pub fn find_in<'a>(&self, accounts: &'a Accounts) -> Option<(AccountId, &'a AccountLimits)> {
        let id = self.id.get().copied().or_else(|| accounts.find(&self.account))?;
        Some((*self.id.get_or_init(|| id), accounts.get(id)?.jetstream.as_ref()?))
    }

    /// The account's id, if it has JetStream. [`Books::find_in`] has looked for it in this snapshot.
    pub fn served_in(&self, accounts: &Accounts) -> Option<AccountId> {
        let id = *self.id.get()?;
        accounts.get(id)?.jetstream.as_ref().map(|_| id)
    }

    pub fn meters(&self, kind: StorageKind) -> Meters {
        let (account, server) = (self.own[kind].clone(), self.server[kind].clone());
        let stake = self.stake.clone().map(|stake| (stake, kind));
        Meters { account, server, stake, totals: self.totals.clone() }
    }

    pub fn consumers(&self) -> usize {
        self.consumers.load(Relaxed)
    }

    /// A stream that had `before` consumers now has `after`.
    pub fn change_consumers(&self, before: usize, after: usize) {
        if before != after {
            self.consumers.fetch_add(after.wrapping_sub(before), Relaxed);
        }
    }
}
