//! The account JWTs in use, in operator mode. Each is loaded when first needed, and then stays.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexSet;
use midge_shards::Instant;
use tracing::{debug, warn};

use super::Now;
use super::archive::{StoreJob, verified};
use super::fetches::Fetches;
use super::outbox::{Action, Outbox};
use super::verdict::quoted;
use crate::access::jwt::{AccountClaims, KeyKind, Stamp, Trust};
use crate::access::spec::{Operators, Resolver};
use crate::accounts::AccountId;
use crate::auth::exchange::{Letter, Peer};

/// Of the missing accounts that other servers name, this many are remembered or looked for at once.
const NAMED_MAX: usize = 1 << 16;

pub struct Library {
    pub trust: Trust,
    pub resolver: Resolver,
    pub fetches: Fetches,
    accounts: HashMap<String, Arc<AccountClaims>>,
    /// Those of them that have a callout.
    delegating: BTreeSet<String>,
    /// Those that should be loaded as soon as they can be: exporters, owners of stored streams,
    /// and the system account.
    wanted: BTreeSet<String>,
    /// The same, for those that other servers have interest in. When it is full, half go.
    named: IndexSet<String>,
    /// Serves as the system account if the store has no JWT for that, until it has had one.
    stand_in: Option<Arc<AccountClaims>>,
    /// Where lookups are sent. `None` until there are clients who could answer.
    system: Option<AccountId>,
    /// Preloads and answers to lookups that are on their way to the disk.
    keeping: usize,
    news: News,
}

/// What has happened since the court last asked.
#[derive(Default)]
pub struct News {
    /// Accounts that were loaded, updated or deleted.
    pub changed: BTreeSet<String>,
    /// Logins whose fetch has ended, one way or the other.
    pub woken: Vec<(Peer, String)>,
}

impl Library {
    pub fn new(operators: &Operators, workers: usize) -> Result<Self, String> {
        Ok(Self {
            trust: Trust::new(operators).map_err(|error| format!("bad operator: {error}"))?,
            resolver: operators.resolver.clone().unwrap_or(Resolver::Memory),
            fetches: Fetches::new(workers),
            accounts: HashMap::new(),
            delegating: BTreeSet::new(),
            wanted: BTreeSet::new(),
            named: IndexSet::new(),
            stand_in: None,
            system: None,
            keeping: 0,
            news: News::default(),
        })
    }

    pub fn get(&self, key: &str) -> Option<&AccountClaims> {
        self.accounts.get(key).map(Arc::as_ref)
    }

    pub fn delegating(&self) -> &BTreeSet<String> {
        &self.delegating
    }

    pub fn can_fetch(&self) -> bool {
        self.resolver != Resolver::Memory
    }

    pub fn is_needed(&self, key: &str) -> bool {
        let is_wanted = self.wanted.contains(key) || self.named.contains(key);
        self.accounts.contains_key(key) || is_wanted || self.fetches.is_open(key)
    }

    pub fn is_writing(&self) -> bool {
        self.keeping > 0
    }

    pub fn take_news(&mut self) -> News {
        std::mem::take(&mut self.news)
    }

    pub fn allow_lookups(&mut self, system: Option<AccountId>) {
        self.system = system;
    }

    /// Takes in the preloads that differ from `before`, so that a reload undoes no push.
    /// An error changes nothing.
    pub fn preload(
        &mut self,
        before: &[(String, String)],
        preloads: &[(String, String)],
        system: Option<&str>,
        outbox: &mut Outbox,
        now: Now,
    ) -> Result<(), String> {
        let (before, after) = (BTreeSet::from_iter(before), BTreeSet::from_iter(preloads));
        let mut gone = BTreeSet::from_iter(before.difference(&after).map(|(key, _)| key.as_str()));
        let mut fresh = HashMap::new();
        for (key, text) in after.difference(&before) {
            let fault = |error| format!("preload account error for {}: {error}", quoted(key));
            Stamp::of_account(text).map_err(fault)?;
            match self.verify(key, text) {
                Ok(account) => {
                    gone.remove(key.as_str());
                    fresh.insert(key.as_str(), account);
                }
                Err(error) => warn!("Preloaded account {} is not valid: {error}", quoted(key)),
            }
        }
        if self.can_fetch() {
            fresh.into_values().for_each(|account| self.keep(StoreJob::Keep(account), outbox));
            return Ok(());
        }
        let stays = |key| fresh.contains_key(key) || self.get(key).is_some() && !gone.contains(key);
        if system.is_some_and(|key| KeyKind::Account.matches(key) && !stays(key)) {
            return Err("error resolving system account: account missing".into());
        }
        gone.into_iter().for_each(|key| self.remove(key, now));
        fresh.into_values().for_each(|account| self.install(account, now));
        Ok(())
    }

    /// A new store is empty, and only a user of the system account can fill it. Any other resolver
    /// may merely have lost the JWT, and its revocations with it.
    pub fn want_system(&mut self, key: &str, preloads: &[(String, String)]) {
        let is_preloaded = preloads.iter().any(|(preloaded, _)| preloaded == key);
        if matches!(self.resolver, Resolver::Full { .. }) && !is_preloaded {
            self.stand_in = self.trust.stand_in(key).map(Arc::new);
        }
        self.want(key);
    }

    /// Reads a full resolver's files again, since they may have been replaced by hand.
    pub fn reread(&mut self) {
        if matches!(self.resolver, Resolver::Full { .. }) {
            self.accounts.keys().for_each(|key| self.fetches.import(key));
        }
    }

    /// Loads it now, or whenever it turns up.
    pub fn want(&mut self, key: &str) {
        self.wanted.insert(key.into());
        if self.can_fetch() && KeyKind::Account.matches(key) && self.get(key).is_none() {
            self.fetches.import(key);
        }
    }

    /// [`Self::want`], within bounds, since a peer can make up any number of keys.
    pub fn want_for_peer(&mut self, key: &str, now: Now) {
        if !KeyKind::Account.matches(key) || self.get(key).is_some() {
            return;
        }
        if self.named.len() == NAMED_MAX {
            self.named.drain(..NAMED_MAX / 2);
        }
        self.named.insert(key.into());
        if !self.fetches.is_resting(key, now.steady) {
            self.seek(&[key.into()]);
        }
    }

    /// Looks for all that is wanted and missing, now that there is a server to ask.
    pub fn seek_again(&mut self) {
        if self.lookup_timeout().is_some() {
            self.fetches.ask_again();
            let keys = self.wanted.iter().chain(&self.named);
            let missing =
                keys.filter(|key| self.get(key).is_none() && KeyKind::Account.matches(key));
            self.seek(&Vec::from_iter(missing.cloned()));
        }
    }

    fn seek(&mut self, keys: &[String]) {
        let room = NAMED_MAX.saturating_sub(self.fetches.imports().len());
        if self.can_fetch() {
            keys.iter().take(room).for_each(|key| self.fetches.import(key));
        }
    }

    /// An account that `key` imports from, directly or not, and that is still being fetched.
    pub fn awaited_exporter(&self, key: &str, skipped: &[String]) -> Option<String> {
        let awaited = self.fetches.imports();
        let (mut seen, mut unvisited) = (BTreeSet::new(), vec![key.to_owned()]);
        while let Some(key) = unvisited.pop().filter(|_| !awaited.is_empty()) {
            if awaited.contains(&key) && !skipped.contains(&key) {
                return Some(key);
            }
            let exporters = self.get(&key).into_iter().flat_map(exporters);
            unvisited.extend(exporters.filter(|exporter| seen.insert(exporter.clone())));
        }
        None
    }

    pub fn install(&mut self, account: Arc<AccountClaims>, now: Now) {
        let key = account.subject.clone();
        if self.named.swap_remove(&key) {
            self.wanted.insert(key.clone());
        }
        self.stand_in.take_if(|it| it.subject == key && it.text != account.text);
        if self.get(&key).is_none_or(|current| current.text != account.text) {
            self.accounts.insert(key.clone(), account.clone());
            self.delegating.remove(&key);
            self.delegating.extend(account.external_authorization().map(|_| key.clone()));
            self.news.changed.insert(key.clone());
            exporters(&account).for_each(|exporter| self.want(&exporter));
        }
        self.end_fetch(&key, now);
    }

    pub fn remove(&mut self, key: &str, now: Now) {
        if self.accounts.remove(key).is_some() {
            self.delegating.remove(key);
            self.news.changed.insert(key.into());
        }
        self.end_fetch(key, now);
    }

    pub fn end_overdue_lookups(&mut self, now: Now) {
        while let Some(key) = self.fetches.overdue(now.steady) {
            self.give_up(&key, "fetching jwt timed out", now);
        }
    }

    pub fn start_loads(&mut self, outbox: &mut Outbox) {
        while let Some(key) = self.fetches.next_load() {
            outbox.push(Action::Store(StoreJob::Load(key)));
        }
    }

    pub fn deadline(&self) -> Instant {
        self.fetches.deadline()
    }

    pub fn loaded(
        &mut self,
        key: &str,
        found: Result<Option<String>, String>,
        outbox: &mut Outbox,
        now: Now,
    ) {
        self.fetches.free_worker();
        let found = found.and_then(|text| text.map(|it| self.verify(key, &it)).transpose());
        let stand_in = || self.stand_in.clone().filter(|it| it.subject == key);
        let found = found.map(|account| account.or_else(stand_in));
        match (found, self.system.zip(self.lookup_timeout())) {
            (Ok(Some(account)), _) => self.install_unless_older(account, now),
            (Ok(None), Some((system, timeout))) if self.fetches.is_open(key) => {
                self.fetches.ask(key, now.steady + timeout);
                let subject = format!("$SYS.REQ.ACCOUNT.{key}.CLAIMS.LOOKUP");
                outbox.post(Letter {
                    reply: (outbox.inbox_prefix() + key).into(),
                    ..Letter::plain(system, subject, Vec::new())
                });
            }
            (Ok(None), _) => {
                debug!("Account [{key}] is not in the resolver");
                self.end_fetch(key, now);
            }
            (Err(error), _) => self.give_up(key, &error, now),
        }
    }

    /// Takes a reply to a lookup. The first good one ends it, or else the last of `servers`.
    pub fn answered(
        &mut self,
        key: &str,
        text: &str,
        servers: usize,
        outbox: &mut Outbox,
        now: Now,
    ) {
        let Some(answers) = self.fetches.count_answer(key) else { return };
        match self.verify(key, text) {
            Ok(account) => {
                self.fetches.stop_asking(key);
                self.keep(StoreJob::Adopt(account), outbox);
            }
            Err(error) if answers < servers => debug!("A server has no account [{key}]: {error}"),
            Err(_) if text.is_empty() => self.give_up(key, "account jwt not found", now),
            Err(error) => self.give_up(key, &error, now),
        }
    }

    pub fn kept(&mut self, account: Arc<AccountClaims>, saved: Result<bool, String>, now: Now) {
        self.keeping -= 1;
        let key = &account.subject.clone();
        match saved {
            Ok(true) => self.saved(account, now),
            // What is on the disk is newer, and a fetch that waits should read that.
            Ok(false) => self.fetches.restart(key),
            Err(error) => self.give_up(key, &error, now),
        }
    }

    /// It is on the disk now, in the place of any other.
    pub fn saved(&mut self, account: Arc<AccountClaims>, now: Now) {
        if self.is_needed(&account.subject) {
            self.install(account, now);
        } else {
            self.fetches.wake(&account.subject);
        }
    }

    fn keep(&mut self, job: StoreJob, outbox: &mut Outbox) {
        self.keeping += 1;
        outbox.push(Action::Store(job));
    }

    fn verify(&self, key: &str, text: &str) -> Result<Arc<AccountClaims>, String> {
        verified(&self.trust, key, text)
    }

    /// An account server's answer may be overtaken by a push.
    fn install_unless_older(&mut self, account: Arc<AccountClaims>, now: Now) {
        match self.get(&account.subject) {
            Some(current) if current.issued_at > account.issued_at => {
                self.end_fetch(&account.subject, now);
            }
            _ => self.install(account, now),
        }
    }

    fn give_up(&mut self, key: &str, cause: &str, now: Now) {
        warn!("Account fetch failed: [{key}]: {cause}");
        self.end_fetch(key, now);
    }

    fn end_fetch(&mut self, key: &str, now: Now) {
        let waiters = self.fetches.finish(key, now.steady);
        self.news.woken.extend(waiters.into_iter().map(|peer| (peer, key.into())));
    }

    fn lookup_timeout(&self) -> Option<Duration> {
        match self.resolver {
            Resolver::Full { timeout, .. } | Resolver::Cache { timeout, .. } => Some(timeout),
            Resolver::Memory | Resolver::Url { .. } => None,
        }
    }
}

fn exporters(account: &AccountClaims) -> impl Iterator<Item = String> + use<> {
    account.spec().imports.into_iter().map(|import| import.account)
}
