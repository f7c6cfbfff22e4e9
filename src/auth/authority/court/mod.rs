//! The life of every login: requests, results and the time go in, and actions come out.
//!
//! A login is heard when it is new, and again whenever something that it rests on changes. What
//! was slow to find out is kept with the case, so that hearing it again is cheap.

mod affairs;

use std::sync::Arc;

use midge_shards::Instant;
use nkeys::KeyPair;
use tracing::{debug, error, warn};

use super::Now;
use super::callout::Callouts;
use super::case::{Case, Seat, Wait};
use super::charter::Charter;
use super::docket::Docket;
use super::events::{Herald, Leavers};
use super::hashes::{Hashed, Hashes};
use super::library::Library;
use super::outbox::{Action, Outbox};
use super::peers::Peers;
use super::sync::StoreSync;
use super::verdict::{Ground, Halt, Need, Refusal, Terms, Who, quoted};
use crate::auth::exchange::{Denial, Door, Dossier, Grant, Order, Peer, Policy, Request};
use crate::identity::Identity;
use crate::options::Options;
use crate::protocol::ClientInfo;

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
    peers: Peers,
    /// Present with a full resolver, once the start is over: that lasts while there are store jobs.
    sync: Option<StoreSync>,
    leavers: Leavers,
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
        let charter = Charter::new(&mut outbox, staff.store_workers, now)?;
        Ok(Self {
            sync: None,
            charter,
            peers: Peers::new(now),
            leavers: Leavers::new(),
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
            self.sync = StoreSync::of(library, now);
        }
        self.peers.open();
        self.policy(now)
    }

    pub fn dossier(&self, account: &str) -> Option<Dossier> {
        let claims = self.charter.library.as_ref().and_then(|library| library.get(account));
        let jwt = claims.map(|it| it.text.expose().to_owned()).filter(|text| !text.is_empty());
        self.charter.catalog.dossier(account, jwt)
    }

    pub fn handle(&mut self, request: Request, now: Now) {
        match request {
            Request::Login(login) => {
                self.dismiss(login.peer, now);
                self.docket.open(login, now.wall);
            }
            Request::Logout(peer) => _ = self.dismiss(peer, now),
            Request::Farewell(peer, end) => {
                if let Some(leaf) = self.dismiss(peer, now) {
                    self.herald(now).disconnected(*leaf, *end);
                }
            }
            Request::Cluster { name, neighbours } => self.follow_cluster(name, neighbours, now),
            Request::Message(letter) => self.read(&letter, now),
            Request::Heartbeat => self.peers.stir(),
            Request::Figures(figures) => {
                self.with_peers(now, |peers, desk| peers.publish(*figures, desk));
            }
            Request::Load(account) => {
                self.charter.library.iter_mut().for_each(|it| it.want_for_peer(&account, now));
            }
        }
    }

    pub fn load(&mut self, account: &str) {
        self.charter.library.iter_mut().for_each(|library| library.want(account));
    }

    pub fn hashed(&mut self, Hashed { id, matches }: Hashed) {
        for peer in self.hashes.finish(id, matches) {
            self.docket.recall(peer).hashed = Some((id, matches));
        }
    }

    /// An error changes nothing.
    pub fn reload(&mut self, options: Arc<Options>, now: Now) -> Result<(), String> {
        self.charter.amend(options, &mut self.outbox, now)?;
        self.charter.catalog.touch();
        self.docket.recall_all();
        self.peers.stir();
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
        self.with_peers(now, Peers::thin_out);
        while let Some(peer) = self.docket.next_recalled() {
            self.hear(peer, now);
        }
        for _ in 0..logins_max {
            let Some(peer) = self.docket.next_fresh() else { break };
            self.hear(peer, now);
        }
        self.attend_to_peers(now);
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
        let own = self.docket.deadline().min(self.charter.catalog.stale_at()).min(lookups);
        own.min(self.peers_deadline())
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

    fn hear(&mut self, peer: Peer, now: Now) {
        let mut case = self.take(peer).expect("the docket named it");
        let mut verdict = self.charter.judge(&mut case, now);
        if let Err(Halt::Await(Need::Hash(job))) = &verdict
            && case.login.door != Door::Client
            && self.hashes.is_proven(job)
        {
            case.hashed = Some((job.id(), true));
            verdict = self.charter.judge(&mut case, now);
        }
        let outcome = match verdict {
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
        if let Some(role) = case.role()
            && let Some(share) = self.peers.share(account, role)
            && !self.docket.has_room(case, (account.id, role), share)
        {
            let cause = format_args!("The account allows {share} on this server");
            return Err(Ground::AccountFull.because(cause));
        }
        let (account, expiry) = (account.id, self.charter.expiry(&terms.account, now));
        let due = terms.expires.map_or(expiry, |time| now.when(time).min(expiry));
        if case.seat.as_ref().is_none_or(|seat| seat.terms != terms) {
            self.tell(case, Ok(terms.grant(account)));
        }
        if case.seat.replace(Seat { account, terms }).is_none() {
            self.herald(now).connected(case);
            let is_system = Some(account) == self.charter.catalog.system();
            if case.login.door != Door::Client && (is_system || case.role().is_none()) {
                self.peers.stir();
            }
        }
        Ok(due)
    }

    /// Returns when to stop waiting.
    fn adjourn(&mut self, case: &mut Case, need: Need, now: Now) -> Result<Instant, Refusal> {
        let (peer, timeout) =
            (case.login.peer, self.charter.timeout(&case.login.door, case.login.kind));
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

    fn deny(&mut self, case: &Case, refusal: Refusal, now: Now) {
        self.docket.close(case);
        let denial = refusal.denial(case.seat.is_some(), &case.who);
        match case.referral.as_ref().filter(|_| case.seat.is_none()) {
            Some(_) => warn!("{case} - {}", refusal.cause),
            None => debug!("{case} - {}", refusal.cause),
        }
        match (&denial, &case.who, &case.login.door) {
            (Denial::AccountFull, ..) => {
                error!("{case} - maximum account active connections exceeded")
            }
            (.., Door::Remote(account)) => error!(
                "Unable to lookup account {account} for solicited leafnode connection: {}",
                refusal.cause
            ),
            (Denial::Violation(_) | Denial::Proxy(..), Who::Nobody, _) => {
                error!("{case} - authentication error")
            }
            (Denial::Violation(_) | Denial::Proxy(..), who, _) => {
                error!("{case} - authentication error - {}", who.label())
            }
            _ => {}
        }
        if let (Denial::Violation(_) | Denial::Proxy(..), None) = (&denial, &case.seat) {
            self.herald(now).refused(case, &refusal);
        } else if let Some(leaf) = self.herald(now).leaf(case) {
            self.leavers.insert(case.login.peer, leaf);
        }
        self.tell(case, Err(denial));
    }

    fn tell(&mut self, case: &Case, outcome: Result<Arc<Grant>, Denial>) {
        let order = if case.seat.is_some() { Order::Revise } else { Order::Answer };
        let Peer { shard, socket } = case.login.peer;
        self.outbox.push(Action::Order(shard, order(socket, outcome)));
    }

    /// Returns what the event of its end would say of it, if it was a leaf.
    fn dismiss(&mut self, peer: Peer, now: Now) -> Option<Box<ClientInfo>> {
        let Some(case) = self.take(peer) else { return self.leavers.remove(&peer) };
        self.docket.close(&case);
        self.herald(now).leaf(&case)
    }

    fn herald(&mut self, now: Now) -> Herald<'_> {
        Herald { catalog: &self.charter.catalog, outbox: &mut self.outbox, now }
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
