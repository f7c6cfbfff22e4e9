//! The court, with a made-up clock, and with the test in the place of shards and workers.

mod callouts;
mod doors;
mod operator;
mod peers;
mod sync;
mod users;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use midge_shards::{Instant, ShardId, SocketId};
use nkeys::KeyPair;

use super::Now;
use super::archive::StoreJob;
use super::court::{Court, Staff};
use super::hashes::HashJob;
use super::outbox::Action;
use crate::access::jwt::fixture::START;
use crate::access::spec::{ConnectionType, Security};
use crate::accounts::AccountId;
use crate::auth::exchange::{Denial, Door, Grant, Letter, Login, Order, Peer, Policy, Request};
use crate::identity::Identity;
use crate::options::Options;
use crate::protocol::Credentials;

struct Bench {
    court: Court,
    now: Now,
    policy: Arc<Policy>,
    /// Orders in short, such as `1 in`, `2 revised`, `3 refused` and `4 out: Revoked`.
    transcript: Vec<String>,
    last_grant: Option<Arc<Grant>>,
    hash_jobs: VecDeque<HashJob>,
    store_jobs: VecDeque<StoreJob>,
    letters: Vec<Letter>,
}

const SECOND: Duration = Duration::from_secs(1);

fn options(security: Security) -> Arc<Options> {
    Arc::new(Options { security, ..Options::default() })
}

fn configured(text: &str) -> Arc<Options> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, text).unwrap();
    Arc::new(Options::from_args(["-c", file.path().to_str().unwrap()]).unwrap())
}

fn peer(slot: u32) -> Peer {
    Peer { shard: ShardId(1), socket: SocketId { slot, generation: 0 } }
}

fn login(slot: u32, credentials: Credentials) -> Login {
    Login {
        peer: peer(slot),
        cid: slot.into(),
        address: ([127, 0, 0, 1], 5000).into(),
        door: Door::Client,
        kind: ConnectionType::Standard,
        credentials,
        nonce: Some("nonce".into()),
        name: String::new(),
        lang: String::new(),
        version: String::new(),
        protocol: 1,
        mqtt_id: String::new(),
        tls: None,
    }
}

fn password(user: &str, password: &str) -> Credentials {
    Credentials { user: user.into(), password: password.to_owned().into(), ..Default::default() }
}

impl Bench {
    fn new(security: Security) -> Self {
        Self::with(options(security))
    }

    /// It has one worker of each kind.
    fn with(options: Arc<Options>) -> Self {
        let key = KeyPair::new_server();
        let identity = Arc::new(Identity {
            id: key.public_key(),
            name: "hub".into(),
            host: "host".into(),
            port: 4222,
            addresses: Default::default(),
            sequence: Arc::default(),
        });
        let wall = jiff::Timestamp::from_second(START).unwrap();
        let now = Now { wall, steady: Instant::ZERO + Duration::from_secs(1) };
        let staff = Staff { hashers: 1, store_workers: 1 };
        let mut court = Court::new(options, identity, key, staff, now).unwrap();
        court.work(0, now);
        let is_store = |action| if let Action::Store(job) = action { Some(job) } else { None };
        Self {
            store_jobs: court.take_actions().into_iter().filter_map(is_store).collect(),
            policy: court.open(now),
            court,
            now,
            transcript: Vec::new(),
            last_grant: None,
            hash_jobs: VecDeque::new(),
            letters: Vec::new(),
        }
    }

    fn work(&mut self) -> &mut Self {
        self.court.work(usize::MAX, self.now);
        let mut has_canvassed = false;
        for action in self.court.take_actions() {
            match action {
                Action::Canvass(_) => has_canvassed = true,
                Action::Announce(policy) => self.policy = policy,
                Action::Hash(job) => self.hash_jobs.push_back(job),
                Action::Store(job) => self.store_jobs.push_back(job),
                Action::Order(_, Order::Publish(letter)) => self.letters.push(letter),
                Action::Order(_, Order::Answer(socket, answer)) => {
                    self.note(socket, answer, "in", |denial| match denial {
                        Denial::Violation(_) => "refused".into(),
                        other => format!("refused: {other:?}"),
                    });
                }
                Action::Order(_, Order::Revise(socket, revision)) => {
                    self.note(socket, revision, "revised", |denial| match denial {
                        Denial::Violation(_) => "out".into(),
                        other => format!("out: {other:?}"),
                    });
                }
                Action::Order(_, Order::Policy(_)) => panic!("a policy goes to every shard"),
            }
        }
        // As from shards that are too slow to answer.
        if has_canvassed { self.request(Request::Figures(Box::default())) } else { self }
    }

    fn note(
        &mut self,
        socket: SocketId,
        outcome: Result<Arc<Grant>, Denial>,
        granted: &str,
        denied: fn(Denial) -> String,
    ) {
        let words = outcome.clone().map_or_else(denied, |_| granted.into());
        self.transcript.push(format!("{} {words}", socket.slot));
        if let Ok(grant) = outcome {
            assert!(self.policy.accounts.get(grant.account).is_some(), "the policy comes first");
            self.last_grant = Some(grant);
        }
    }

    fn request(&mut self, request: Request) -> &mut Self {
        self.court.handle(request, self.now);
        self.work()
    }

    fn log_in(&mut self, slot: u32, credentials: Credentials) -> &mut Self {
        self.request(Request::Login(Box::new(login(slot, credentials))))
    }

    fn knock(&mut self, slot: u32, door: Door, credentials: Credentials) -> &mut Self {
        let kind =
            if door == Door::Client { ConnectionType::Standard } else { ConnectionType::Leafnode };
        self.request(Request::Login(Box::new(Login { door, kind, ..login(slot, credentials) })))
    }

    fn reconfigure(&mut self, text: &str) -> &mut Self {
        self.court.reload(configured(text), self.now).unwrap();
        self.work()
    }

    fn system(&self) -> AccountId {
        self.policy.accounts.system().unwrap()
    }

    /// That of the last grant.
    fn account(&self) -> &str {
        &self.policy.accounts.get(self.last_grant.as_ref().unwrap().account).unwrap().name
    }

    /// Another server says that it is there.
    fn hear_of(&mut self, id: &str) -> &mut Self {
        let body = serde_json::json!({"server": {"id": id}, "statsz": {}}).to_string();
        self.send(self.system(), format!("$SYS.SERVER.{id}.STATSZ").as_bytes(), &body)
    }

    /// The bodies of [`Self::published`].
    fn events(&mut self, end: &str) -> Vec<serde_json::Value> {
        self.published(end).iter().map(|it| serde_json::from_slice(&it.body).unwrap()).collect()
    }

    fn log_out(&mut self, slot: u32) -> &mut Self {
        self.request(Request::Logout(peer(slot)))
    }

    fn send(&mut self, account: AccountId, subject: &[u8], body: &str) -> &mut Self {
        let (reply, body) = (b"reply".into(), body.into());
        self.request(Request::Message(Letter { reply, ..Letter::plain(account, subject, body) }))
    }

    fn reload(&mut self, security: Security) -> &mut Self {
        self.court.reload(options(security), self.now).unwrap();
        self.work()
    }

    fn wait(&mut self, time: Duration) -> &mut Self {
        self.now = Now { wall: self.now.wall + time, steady: self.now.steady + time };
        if self.court.deadline() <= self.now.steady { self.work() } else { self }
    }

    /// The orders since the last call are exactly these.
    #[track_caller]
    fn expect<const N: usize>(&mut self, orders: [&str; N]) -> &mut Self {
        assert_eq!(std::mem::take(&mut self.transcript), orders);
        self
    }

    #[track_caller]
    fn expect_idle(&mut self) -> &mut Self {
        assert_eq!(self.court.deadline(), Instant::NEVER);
        assert!(self.hash_jobs.is_empty() && self.store_jobs.is_empty());
        self
    }

    /// Takes what was published on subjects that end like this.
    fn published(&mut self, end: &str) -> Vec<Letter> {
        self.letters.extract_if(.., |letter| letter.subject.ends_with(end.as_bytes())).collect()
    }
}
