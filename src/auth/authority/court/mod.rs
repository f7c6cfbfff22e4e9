//! The life of every login: requests, results and the time go in, and actions come out.
//!
//! A login is heard when it is new, and again whenever something that it rests on changes. What
//! was slow to find out is kept with the case, so that hearing it again is cheap.

use std::sync::Arc;

use midge_shards::Instant;
use nkeys::KeyPair;
use tracing::{debug, error, warn};

use super::Now;
use super::archive::Stored;
use super::callout::Callouts;
use super::case::{Case, Role, Seat, Wait};
use super::charter::Charter;
use super::claims::Counter;
use super::docket::Docket;
use super::events::{self, AUTH_ERROR_SUBJECT};
use super::hashes::{Hashed, Hashes};
use super::library::{Library, News};
use super::outbox::{Action, Outbox};
use super::verdict::{Ground, Halt, Need, Refusal, Terms, Who, quoted};
use crate::accounts::GLOBAL_NAME;
use crate::auth::exchange::{Denial, Grant, Letter, Order, Peer, Policy, Request};
use crate::identity::Identity;
use crate::options::Options;

/// How many jobs of each kind can run at once.
#[derive(Clone, Copy, Debug)]
pub struct Staff {
    pub hashers: usize,
    pub store_workers: usize,
}

pub struct Court {
    charter: Charter,
    docket: Docket,
    hashes: Hashes,
    callouts: Callouts,
    /// How many claims requests wait for the disk.
    errands: usize,
    outbox: Outbox,
}

impl Court {
    pub fn new(
        options: Arc<Options>,
        identity: Arc<Identity>,
        key: KeyPair,
        staff: Staff,
        now: Now,
    ) -> Result<Self, String> {
        let mut outbox = Outbox::new(identity, options);
        Ok(Self {
            charter: Charter::new(&mut outbox, staff.store_workers, now)?,
            docket: Docket::default(),
            hashes: Hashes::new(staff.hashers),
            callouts: Callouts::new(key),
            errands: 0,
            outbox,
        })
    }

    /// Ends the start, in which only store jobs are to be carried out. Returns the first policy.
    pub fn open(&mut self, now: Now) -> Arc<Policy> {
        if let Some(library) = &mut self.charter.library {
            library.allow_lookups(self.charter.catalog.system());
        }
        self.policy(now)
    }

    pub fn handle(&mut self, request: Request, now: Now) {
        match request {
            Request::Login(login) => {
                self.dismiss(login.peer);
                self.docket.open(login, now.wall);
            }
            Request::Logout(peer) | Request::Farewell(peer, _) => self.dismiss(peer),
            Request::Cluster { name, .. } => {
                if std::mem::replace(&mut self.outbox.mesh_name, name) != self.outbox.mesh_name {
                    self.charter.catalog.touch();
                }
            }
            Request::Message(letter) => self.read(&letter, now),
            Request::Load(account) => self.load(&account),
        }
    }

    pub fn load(&mut self, account: &str) {
        self.charter.library.iter_mut().for_each(|library| library.want(account));
    }

    pub fn hashed(&mut self, Hashed { id, matches }: Hashed) {
        for peer in self.hashes.finish(id) {
            self.docket.recall(peer).hashed = Some((id, matches));
        }
    }

    pub fn stored(&mut self, stored: Stored, now: Now) {
        let library = self.charter.library.as_mut().expect("only a library has store jobs");
        match stored {
            Stored::Loaded(key, found) => library.loaded(&key, found, &mut self.outbox, now),
            Stored::Kept(account, saved) => library.kept(account, saved, now),
            Stored::Errand(done, reply) => {
                self.counter(&reply, now).expect("it took the request").finish(done);
            }
        }
    }

    /// An error changes nothing.
    pub fn reload(&mut self, options: Arc<Options>, now: Now) -> Result<(), String> {
        self.charter.amend(options, &mut self.outbox, now)?;
        self.charter.catalog.touch();
        self.docket.recall_all();
        Ok(())
    }

    /// Acts on all input so far and on what is due, and hears up to `logins_max` new logins.
    pub fn work(&mut self, logins_max: usize, now: Now) {
        self.follow_library(now);
        if self.charter.catalog.stale_at() <= now.steady {
            let policy = self.policy(now);
            self.outbox.push(Action::Announce(policy));
        }
        self.attend_to_due(now);
        while let Some(peer) = self.docket.next_recalled() {
            self.hear(peer, now);
        }
        for _ in 0..logins_max {
            let Some(peer) = self.docket.next_fresh() else { break };
            self.hear(peer, now);
        }
        while let Some(job) = self.hashes.next_job() {
            self.outbox.push(Action::Hash(job));
        }
        if let Some(library) = &mut self.charter.library {
            library.start_loads(&mut self.outbox);
        }
    }

    /// When [`Self::work`] next has something to do, unless there is input before then.
    pub fn deadline(&self) -> Instant {
        let lookups = self.charter.library.as_ref().map_or(Instant::NEVER, Library::deadline);
        self.docket.deadline().min(self.charter.catalog.stale_at()).min(lookups)
    }

    /// Whether the fate of a live connection may still hang on something slow.
    pub fn is_reviewing(&self) -> bool {
        self.docket.is_reviewing() || self.charter.library.as_ref().is_some_and(Library::is_writing)
    }

    pub fn take_actions(&mut self) -> Vec<Action> {
        self.outbox.take()
    }

    fn policy(&mut self, now: Now) -> Arc<Policy> {
        self.charter.policy(self.callouts.public_xkey(), &self.outbox, now)
    }

    fn follow_library(&mut self, now: Now) {
        let Charter { library: Some(library), catalog, .. } = &mut self.charter else { return };
        library.end_overdue_lookups(now);
        let News { changed, woken } = library.take_news();
        for key in changed {
            catalog.get(&key).into_iter().for_each(|account| self.docket.recall_seated(account.id));
            match library.get(&key) {
                Some(account) => catalog.insert(account.spec()),
                None => catalog.remove(&key),
            }
            // It may have gained or lost a callout, which the policy listens for.
            catalog.touch();
        }
        for (peer, key) in woken {
            // It may have left since.
            if self.docket.get_mut(peer).is_some_and(|case| case.wait.is_some()) {
                self.docket.recall(peer).fetched.push(key);
            }
        }
    }

    /// A check that has started may take its time. One that has not is given up, since a shard
    /// holds on to a client that has left until its answer comes, and a flood would never clear.
    fn attend_to_due(&mut self, now: Now) {
        while let Some(case) = self.docket.next_due(now.steady) {
            let peer = case.login.peer;
            let is_queued = match (&case.wait, &self.charter.library) {
                (Some(Wait::Hash(id)), _) => self.hashes.is_queued(*id),
                (Some(Wait::Account(key)), Some(library)) => library.fetches.is_queued(key),
                _ => {
                    self.docket.recall(peer);
                    continue;
                }
            };
            if is_queued {
                let case = self.take(peer).expect("the docket named it");
                self.deny(&case, Ground::TimedOut.because("No worker was free for its check"), now);
            }
        }
    }

    fn read(&mut self, letter: &Letter, now: Now) {
        let prefix = self.outbox.inbox_prefix();
        let is_system = Some(letter.account) == self.charter.catalog.system();
        let payload = &letter.body[letter.headers_len..];
        let Some(token) = letter.subject.strip_prefix(prefix.as_bytes()) else {
            // A full resolver hears its own lookups.
            if is_system && !letter.reply.starts_with(prefix.as_bytes()) {
                self.counter(&letter.reply, now).into_iter().for_each(|mut it| it.serve(letter));
            }
            return;
        };
        let token = String::from_utf8_lossy(token);
        if let Some(peer) = self.callouts.addressee(letter.account, &token) {
            let case = self.docket.recall(peer);
            self.callouts.receive(case, payload, &self.charter, now);
        } else if let Some(library) = self.charter.library.as_mut().filter(|_| is_system) {
            library.answered(&token, &String::from_utf8_lossy(payload), &mut self.outbox, now);
        }
    }

    fn counter<'a>(&'a mut self, reply: &'a [u8], now: Now) -> Option<Counter<'a>> {
        Some(Counter {
            library: self.charter.library.as_mut()?,
            outbox: &mut self.outbox,
            errands: &mut self.errands,
            system: self.charter.catalog.system()?,
            system_name: self.charter.catalog.system_name()?,
            reply,
            now,
        })
    }

    fn hear(&mut self, peer: Peer, now: Now) {
        let mut case = self.take(peer).expect("the docket named it");
        let outcome = match self.charter.judge(&mut case, now) {
            Ok(terms) => self.admit(&mut case, terms, now),
            Err(Halt::Await(need)) => self.adjourn(&mut case, need, now),
            Err(Halt::Refuse(refusal)) => Err(refusal),
        };
        match outcome {
            Ok(due) => self.docket.put_back(case, due),
            Err(refusal) => self.deny(&case, refusal, now),
        }
    }

    /// Returns when it must be heard again.
    fn admit(&mut self, case: &mut Case, terms: Terms, now: Now) -> Result<Instant, Refusal> {
        let account = self.charter.catalog.get(&terms.account).expect("it was judged to exist");
        if case.seat.as_ref().is_some_and(|seat| seat.account != account.id) {
            return Err(Ground::Violation.because("It now belongs to another account"));
        }
        let limits = account.spec.limits;
        let limit =
            |role| if role == Role::Leaf { limits.max_leaves } else { limits.max_connections };
        if let Some(role) = case.role()
            && let Some(max) = limit(role)
            && !self.docket.has_room(case, (account.id, role), max)
        {
            return Err(Ground::AccountFull.because(format_args!("The account allows {max}")));
        }
        let (account, expiry) = (account.id, self.charter.expiry(&terms.account, now));
        let due = terms.expires.map_or(expiry, |time| now.when(time).min(expiry));
        if case.seat.as_ref().is_none_or(|seat| seat.terms != terms) {
            self.tell(case, Ok(terms.grant(account)));
        }
        case.seat = Some(Seat { account, terms });
        Ok(due)
    }

    /// Returns when to stop waiting.
    fn adjourn(&mut self, case: &mut Case, need: Need, now: Now) -> Result<Instant, Refusal> {
        let (peer, timeout) = (case.login.peer, self.charter.timeout(&case.login.door));
        let patience = if case.seat.is_some() { Instant::NEVER } else { now.steady + timeout };
        let (wait, due) = match need {
            Need::Hash(job) => (Wait::Hash(self.hashes.join(job, peer)), patience),
            Need::Account(key) => {
                let library = self.charter.library.as_mut().expect("only a library has accounts");
                library.fetches.join(&key, peer);
                (Wait::Account(key), patience)
            }
            Need::Callout(service) => {
                let Some(account) = self.charter.catalog.get(&service.account) else {
                    let name = quoted(&service.account);
                    return Err(
                        Ground::Violation.because(format_args!("No callout account {name}"))
                    );
                };
                let to = (service, account.id);
                (Wait::Callout, self.callouts.refer(case, to, timeout, &mut self.outbox, now))
            }
        };
        case.wait = Some(wait);
        Ok(due)
    }

    fn deny(&mut self, case: &Case, Refusal { ground, cause }: Refusal, now: Now) {
        self.docket.close(case);
        let denial = match (ground, case.seat.is_some()) {
            (Ground::AccountFull, _) => Denial::AccountFull,
            (Ground::TimedOut, _) => Denial::TimedOut,
            (Ground::Violation, _) | (_, false) => Denial::Violation(case.who.name().into()),
            (Ground::UserExpired, true) => Denial::UserExpired,
            (Ground::AccountExpired, true) => Denial::AccountExpired,
            (Ground::Revoked, true) => Denial::Revoked,
        };
        let referral = case.referral.as_ref().filter(|_| case.seat.is_none());
        match referral {
            Some(_) => warn!("{case} - {cause}"),
            None => debug!("{case} - {cause}"),
        }
        match (&denial, &case.who) {
            (Denial::Violation(_), Who::Nobody) => error!("{case} - authentication error"),
            (Denial::Violation(_), who) => {
                error!("{case} - authentication error - {}", who.label())
            }
            (Denial::AccountFull, _) => {
                error!("{case} - maximum account active connections exceeded")
            }
            _ => {}
        }
        let (audience, reason) = match referral {
            Some(referral) => (referral.service.account.as_str(), cause.as_str()),
            None => (GLOBAL_NAME, "Authentication Failure"),
        };
        let catalog = &self.charter.catalog;
        if let (Denial::Violation(_), None, Some(_), Some(account)) =
            (&denial, &case.seat, catalog.system(), catalog.get(audience))
        {
            let event = events::auth_error(case, audience, reason, now);
            self.outbox.report(account.id, AUTH_ERROR_SUBJECT, event, now);
        }
        self.tell(case, Err(denial));
    }

    fn tell(&mut self, case: &Case, outcome: Result<Arc<Grant>, Denial>) {
        let order = if case.seat.is_some() { Order::Revise } else { Order::Answer };
        let Peer { shard, socket } = case.login.peer;
        self.outbox.push(Action::Order(shard, order(socket, outcome)));
    }

    fn dismiss(&mut self, peer: Peer) {
        if let Some(case) = self.take(peer) {
            self.docket.close(&case);
        }
    }

    /// Takes a case from the docket, and out of whatever queue it waits in.
    fn take(&mut self, peer: Peer) -> Option<Box<Case>> {
        let mut case = self.docket.take(peer)?;
        match (case.wait.take(), &mut self.charter.library) {
            (Some(Wait::Hash(id)), _) => self.hashes.leave(id, peer),
            (Some(Wait::Account(key)), Some(library)) => library.fetches.leave(&key, peer),
            (Some(Wait::Callout), _) => self.callouts.forget(&case),
            _ => {}
        }
        Some(case)
    }
}
