//! The rules in force, and the one function that holds a login against them.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use midge_shards::Instant;
use tracing::warn;

use super::case::Case;
use super::catalog::Catalog;
use super::doors::{self, Doors};
use super::library::Library;
use super::outbox::Outbox;
use super::users::Users;
use super::verdict::{Ground, Terms, Verdict, Who, quoted, refuse};
use super::{Now, callout, claims, operator, peers, proxies, roster};
use crate::access::jwt::{AccountClaims, KeyKind};
use crate::access::spec::{ConnectionType, LeafLogins, Operators, Security, SystemAccount};
use crate::accounts::SYSTEM_NAME;
use crate::auth::exchange::{Admission, Door, Listen, Policy, Reception};
use crate::options::Options;
use crate::system;

pub struct Charter {
    options: Arc<Options>,
    doors: Doors,
    pub catalog: Catalog,
    /// Present in operator mode.
    pub library: Option<Library>,
}

impl Charter {
    pub fn new(outbox: &mut Outbox, store_workers: usize, now: Now) -> Result<Self, String> {
        let options = outbox.options.clone();
        let operators = options.security.operators.as_ref();
        let mut library = operators.map(|it| Library::new(it, store_workers)).transpose()?;
        let catalog = Catalog::new(system_name(&options.security, library.as_ref()), &options);
        if let Some((library, operators)) = library.as_mut().zip(operators) {
            roster::announce(library.trust.operators(), &options.security.system_account, now);
            library.preload(&[], &operators.preloads, catalog.system_name(), outbox, now)?;
            if let Some(system) = catalog.system_name() {
                library.want_system(system, &operators.preloads);
            }
        }
        let doors = Doors::new(&options, catalog.system_name());
        if doors.have_plaintext_passwords() {
            warn!("Plaintext passwords detected, use nkeys or bcrypt");
        }
        Ok(Self { options, doors, catalog, library })
    }

    /// An error changes nothing.
    pub fn amend(
        &mut self,
        options: Arc<Options>,
        outbox: &mut Outbox,
        now: Now,
    ) -> Result<(), String> {
        let (old, new) = (&self.options.security, &options.security);
        let roots =
            |it: &Operators| (it.operators.clone(), it.trusted_keys.clone(), it.resolver.clone());
        if old.operators.as_ref().map(roots) != new.operators.as_ref().map(roots) {
            return Err("config reload not supported for operator, trusted keys or resolver".into());
        }
        let system = self.catalog.system_name();
        if system_name(new, self.library.as_ref()).as_deref() != system {
            return Err("config reload not supported for system_account".into());
        }
        match (&mut self.library, &old.operators, &new.operators) {
            (Some(library), Some(old), Some(new)) => {
                library.preload(&old.preloads, &new.preloads, system, outbox, now)?;
                library.reread();
            }
            _ => self.catalog.configure(&new.accounts),
        }
        self.doors = Doors::new(&options, self.catalog.system_name());
        outbox.options = options.clone();
        self.options = options;
        Ok(())
    }

    pub fn judge(&self, case: &mut Case, now: Now) -> Verdict {
        let tls = doors::tls(&self.options, &case.login);
        if let Some((tls, facts)) = tls.zip(case.login.tls.as_ref())
            && !tls.is_pinned(facts.chain.first().map_or(&[], Vec::as_slice))
        {
            return refuse("The certificate is not pinned");
        }
        proxies::identify(&self.options.security.proxies, case)?;
        let users = self.doors.get(case.login.kind);
        let terms = match (&case.login.door, users, &self.options.security.leaves) {
            (Door::Client, None, _) => return refuse("This server has no port for such a client"),
            (Door::Client, Some(users), _)
            | (Door::Leaf, Some(users), LeafLogins::AsClients(_)) => {
                self.judge_user(users, case, now)?
            }
            (Door::Leaf, Some(users), _) => self.bind(users.judge(case)?, case, now)?,
            (Door::Leaf, None, _) => return refuse("This server accepts no leaves"),
            (Door::Remote(account), ..) => {
                self.bind(Terms::new(account, Who::Nobody), case, now)?
            }
            (Door::Route | Door::Gateway, ..) => doors::judge_server(&self.options, case)?,
        };
        match self.catalog.get(&terms.account) {
            Some(account) => proxies::require(terms.within(account.spec.limits), case),
            None => refuse(format_args!("No valid account {}", quoted(&terms.account))),
        }
    }

    fn judge_user(&self, users: &Users, case: &mut Case, now: Now) -> Verdict {
        let security = &self.options.security;
        match (self.library.as_ref().zip(security.operators.as_ref()), &security.callout) {
            (Some((library, operators)), _) => operator::judge(library, operators, case, now),
            (None, Some(callout)) => {
                callout::judge(callout, &security.proxies, users.judge(case), case, now)
            }
            (None, None) => users.judge(case),
        }
    }

    /// For an account that the config file chose, and not a JWT. An operator's must be in force.
    fn bind(&self, terms: Terms, case: &Case, now: Now) -> Verdict {
        if let Some(library) = &self.library
            && KeyKind::Account.matches(&terms.account)
        {
            let account = operator::account(library, &terms.account, case, now)?;
            let times = account.check_times(now.system());
            times.map_err(|error| Ground::AccountExpired.because(error))?;
        }
        Ok(terms)
    }

    pub fn claims(&self, account: &str) -> Option<&AccountClaims> {
        self.library.as_ref()?.get(account)
    }

    /// When the account's JWT expires.
    pub fn expiry(&self, account: &str, now: Now) -> Instant {
        self.claims(account)
            .and_then(AccountClaims::expiry)
            .map_or(Instant::NEVER, |it| now.when(it))
    }

    pub fn timeout(&self, door: &Door, kind: ConnectionType) -> Duration {
        doors::timeout(&self.options, door, kind)
    }

    /// At a further port, INFO asks for credentials even where a `no_auth_user` will do.
    fn reception(&self, kind: ConnectionType) -> Reception {
        let users = self.doors.get(kind).filter(|_| self.library.is_none());
        let admission = users.map_or(Admission::Required, Users::admission);
        let auth_timeout = self.timeout(&Door::Client, kind);
        Reception { admission, auth_required: admission != Admission::Open, auth_timeout }
    }

    pub fn policy(&mut self, xkey: String, outbox: &Outbox, now: Now) -> Arc<Policy> {
        let (has_operators, users) = (self.library.is_some(), self.doors.clients());
        let awaited = self.library.as_ref().map(|library| library.fetches.imports());
        Arc::new(Policy {
            options: self.options.clone(),
            accounts: self.catalog.snapshot(awaited.unwrap_or(&BTreeSet::new()), now),
            admission: if has_operators { Admission::Required } else { users.admission() },
            auth_required: has_operators || users.asks_for_credentials(),
            sends_nonce: has_operators
                || users.has_nkeys()
                || !self.options.security.proxies.trusted.is_empty(),
            auth_timeout: self.timeout(&Door::Client, ConnectionType::Standard),
            websocket: self.reception(ConnectionType::Websocket),
            mqtt: self.reception(ConnectionType::Mqtt),
            mqtt_ws: self.reception(ConnectionType::MqttWs),
            xkey,
            cluster: outbox.cluster().into(),
            listens: self.listens(outbox).into_iter().collect(),
        })
    }

    fn listens(&self, outbox: &Outbox) -> BTreeSet<Listen> {
        let inbox = &*(outbox.inbox_prefix() + "*");
        let listen = |account, pattern: &str| Listen {
            account,
            pattern: pattern.into(),
            queue: claims::queue(pattern),
        };
        let configured = self.options.security.callout.iter().map(|callout| &callout.account);
        let callouts = configured.chain(self.library.iter().flat_map(Library::delegating));
        let callouts = callouts.filter_map(|name| self.catalog.get(name));
        let mut listens = BTreeSet::from_iter(callouts.map(|account| listen(account.id, inbox)));
        if let Some((library, system)) = self.library.as_ref().zip(self.catalog.system()) {
            let subjects = claims::subjects(&library.resolver).iter().chain([&inbox]);
            listens.extend(subjects.map(|&subject| listen(system, subject)));
        }
        if let Some(system) = self.catalog.system() {
            let id = &outbox.identity.id;
            let subjects = [peers::subjects(id, &self.options), system::subjects(id)].concat();
            listens.extend(subjects.iter().map(|subject| listen(system, subject)));
        }
        listens
    }
}

fn system_name(security: &Security, library: Option<&Library>) -> Option<String> {
    match &security.system_account {
        SystemAccount::Default => {
            let operator = library.and_then(|library| library.trust.operators().first());
            Some(operator.and_then(|it| it.system_account()).unwrap_or(SYSTEM_NAME).into())
        }
        SystemAccount::Named(name) => Some(name.clone()),
        SystemAccount::None => None,
    }
}
