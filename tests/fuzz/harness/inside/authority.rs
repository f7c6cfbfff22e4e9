//! The authority on the caller's thread, with a resolver's store in memory.

use std::collections::BTreeMap;
use std::sync::Arc;

use midge_shards::{Instant, ShardId};
use nkeys::KeyPair;

use super::Now;
use super::archive::{Done, Errand, StoreJob, Stored, verified};
use super::court::{Court, Staff};
use super::hashes::Hashed;
use super::outbox::Action;
use crate::access::jwt::AccountClaims;
use crate::auth::exchange::{Dossier, Order, Policy, Request};
use crate::fuzz::Clock;
use crate::identity::Identity;
use crate::options::Options;

pub struct Authority {
    court: Court,
    store: BTreeMap<String, String>,
}

fn now(clock: &Clock) -> Now {
    Now { wall: clock.wall(), steady: clock.tick() }
}

impl Authority {
    pub fn start(
        options: Arc<Options>,
        identity: Arc<Identity>,
        key: KeyPair,
        clock: &Clock,
    ) -> Result<(Self, Arc<Policy>), String> {
        let staff = Staff { hashers: 1, store_workers: 1 };
        let court = Court::new(options, identity, key, staff, now(clock))?;
        let mut authority = Self { court, store: BTreeMap::new() };
        authority.work(0, clock);
        let policy = authority.court.open(now(clock));
        Ok((authority, policy))
    }

    pub fn handle(&mut self, request: Request, clock: &Clock) {
        self.court.handle(request, now(clock));
    }

    pub fn deadline(&self) -> Instant {
        self.court.deadline()
    }

    pub fn dossier(&self, account: &str) -> Option<Dossier> {
        self.court.dossier(account)
    }

    /// Does the workers' jobs too, but for bcrypt's, whose cost an input could choose.
    pub fn work(&mut self, shards: usize, clock: &Clock) -> Vec<(ShardId, Order)> {
        let mut orders = Vec::new();
        loop {
            self.court.work(usize::MAX, now(clock));
            let actions = self.court.take_actions();
            if actions.is_empty() {
                return orders;
            }
            for action in actions {
                match action {
                    Action::Order(shard, order) => orders.push((shard, order)),
                    Action::Announce(policy) => {
                        let all = (0..).map(ShardId).take(shards);
                        orders.extend(all.map(|shard| (shard, Order::Policy(policy.clone()))));
                    }
                    Action::Hash(job) => self.court.hashed(Hashed { id: job.id(), matches: false }),
                    Action::Canvass(_) => self.handle(Request::Figures(Box::default()), clock),
                    Action::Store(job) => {
                        let stored = self.run(job);
                        self.court.stored(stored, now(clock));
                    }
                }
            }
        }
    }

    fn run(&mut self, job: StoreJob) -> Stored {
        match job {
            StoreJob::Load(key) => Stored::Loaded(key.clone(), Ok(self.store.get(&key).cloned())),
            StoreJob::Keep(it) | StoreJob::Adopt(it) => Stored::Kept(self.save(it), Ok(true)),
            StoreJob::Digest => Stored::Digest(Ok([0; _])),
            StoreJob::Merge(lines, trust) => {
                let lines = lines.iter().filter_map(|line| line.split_once('|'));
                let accounts = lines.filter_map(|(key, jwt)| verified(&trust, key, jwt).ok());
                Stored::Merged(accounts.map(|account| self.save(account)).collect())
            }
            StoreJob::Errand(errand, reply) => {
                let done = match errand {
                    Errand::Update(account) => Done::Updated(self.save(account), Ok(())),
                    Errand::Delete(keys) => {
                        self.store.retain(|key, _| !keys.contains(key));
                        Done::Deleted { keys, errors: Vec::new() }
                    }
                    Errand::List => Done::Listed(Ok(self.store.keys().cloned().collect())),
                    Errand::Lookup(_) | Errand::Pack(_) => Done::Texts(Ok(vec![String::new()])),
                };
                Stored::Errand(done, reply)
            }
        }
    }

    fn save(&mut self, account: Arc<AccountClaims>) -> Arc<AccountClaims> {
        self.store.insert(account.subject.clone(), account.text.expose().into());
        account
    }
}
