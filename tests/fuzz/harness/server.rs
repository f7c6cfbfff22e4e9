//! A whole server on one thread: its shards, its authority, its store and the system's service.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use midge_shards::mesh::mesh;
use midge_shards::{Instant, ShardId};
use midge_storage::disk::Simulated;
use midge_storage::{Encryption, Storage, Tuning, recover_with};

use super::jwt;
use super::script::Shape;
use super::wire::{Clock, Machine, Wire};
use crate::access::spec::Entrance;
use crate::auth::exchange::{Letter, Order, Policy, Request};
use crate::auth::fuzz::Authority;
use crate::client::{Arrival, Errand, Seating};
use crate::identity::{Addresses, Identity};
use crate::jetstream::report::{Query, Report};
use crate::jetstream::{Capacity, Cluster, JetStream, check_store, share_out};
use crate::links::exchange::{self as links, Dial, Opening};
use crate::monitor::{Current, Observer, Site};
use crate::options::Options;
use crate::shard::{self, Shard, Step, Word};

pub const STORE: &str = "/store";
/// So small that a few messages make blocks.
pub const TUNING: Tuning = Tuning {
    run_bytes: 256,
    block_bytes: 2048,
    inline_bytes: 512,
    checkpoint_bytes: 1 << 20,
    checkpoint_delay: Duration::from_secs(2),
    reserve_bytes: 4096,
    descriptors: 4,
};

/// An input may ask for work without end, such as a heartbeat every nanosecond. The server stands
/// still after this many rounds, of which each also counts for [`BYTES_PER_ROUND`] of traffic.
const ROUNDS_MAX: usize = 12_000;
const BYTES_PER_ROUND: usize = 64;
/// With nothing to show for them.
const EMPTY_ROUNDS_MAX: usize = 3000;

type Shards = Rc<RefCell<Vec<Shard<Machine>>>>;

thread_local! {
    static OPTIONS: RefCell<HashMap<String, Arc<Options>>> = RefCell::default();
    /// An observer's closures must be `Send`, so they find their server here.
    static OBSERVED: RefCell<Option<(Shards, Rc<RefCell<Authority>>)>> = RefCell::default();
}

pub struct Server {
    shards: Shards,
    turns: Vec<(Vec<Step>, Machine)>,
    authority: Rc<RefCell<Authority>>,
    pub policy: Arc<Policy>,
    identity: Arc<Identity>,
    pub disk: Simulated,
    pub clock: Clock,
    /// What its recovery found.
    pub damage: Vec<String>,
    pub dials: Vec<Dial>,
    /// The subjects of what the authority has published, each with its reply subject.
    pub letters: Vec<(Vec<u8>, Vec<u8>)>,
    /// Another thread would have answered some request, in its own time.
    pub has_deferred: bool,
    seating: Seating,
    connections: u64,
    rounds: usize,
}

/// Each text is read once.
pub fn options(config: &str) -> Arc<Options> {
    OPTIONS.with_borrow_mut(|known| {
        let read = || Arc::new(super::config::read(config).unwrap_or_else(|why| panic!("{why}")));
        known.entry(config.into()).or_insert_with(read).clone()
    })
}

pub fn encryption(options: &Options) -> Option<Encryption> {
    Some(Encryption { entropy: [1; _], ..options.jetstream.as_ref()?.encryption()? })
}

impl Server {
    pub fn new(config: &str, shape: Shape) -> Self {
        Self::start(options(config), shape, Simulated::new(0), Clock::default()).unwrap()
    }

    /// It is the same in every run, but for the keys of its callouts.
    pub fn start(
        options: Arc<Options>,
        shape: Shape,
        disk: Simulated,
        clock: Clock,
    ) -> Result<Self, String> {
        let name = options.server_name.clone().unwrap_or_else(|| "n".into());
        let seed = u64::from(name == "m") * 100;
        let key = jwt::key(if name == "m" { b'M' } else { b'N' }).clone();
        let identity = Arc::new(identity(key.public_key(), name));
        let (authority, policy) = Authority::start(options.clone(), identity.clone(), key, &clock)?;

        let (mut shares, mut damage) = (Vec::new(), Vec::new());
        if let Some(settings) = &options.jetstream {
            let (path, encryption) = (Path::new(STORE), encryption(&options));
            let recovery = recover_with(Rc::new(disk.clone()), path, seed, TUNING, encryption);
            let recovered = disk.run(recovery).map_err(|error| error.to_string())?;
            check_store(settings, &recovered.streams)?;
            if settings.pins.values().any(|&shard| shard >= shape.shards) {
                return Err("a stream is pinned to no shard".into());
            }
            damage = recovered.damage;
            let capacity = Capacity { memory: 1 << 30, file: 1 << 30 };
            let all = share_out(&policy, shape.shards, recovered.streams, capacity, damage.clone());
            shares.extend(all.into_iter().map(|share| (share, recovered.root.clone())));
        }
        let (mut shares, mut shards, mut turns) = (shares.into_iter(), Vec::new(), Vec::new());
        for port in mesh(shape.shards, shard::sizing(shape.shards, &options.limits)) {
            let seed = seed + disk.points() * 1000 + port.id().index() as u64;
            let jetstream = shares.next().map(|(share, root)| {
                let settings = midge_storage::Settings { sync_interval: None, cache_bytes: 4096 };
                let storage = Storage::new(Rc::new(disk.clone()), root, settings, seed);
                JetStream::new(storage, share, Cluster::new(&policy, &identity, port.id()), !seed)
            });
            turns.push((shard::turn(&port), Machine::new(clock.clone(), shape.piece_max)));
            let secret = [seed as u8; _];
            shards.push(Shard::new(port, policy.clone(), identity.clone(), jetstream, secret));
        }
        let mut server = Self {
            shards: Rc::new(shards.into()),
            turns,
            authority: Rc::new(authority.into()),
            policy,
            identity,
            disk,
            clock,
            damage,
            dials: Vec::new(),
            letters: Vec::new(),
            has_deferred: false,
            seating: Seating::new(shape.shards, Arc::new(options.limits.max_connections.into())),
            connections: 0,
            rounds: 0,
        };
        server.settle();
        Ok(server)
    }

    /// After a kill, with the work that it has left.
    pub fn restart(&self, shape: Shape) -> Result<Self, String> {
        let (options, clock) = (self.policy.options.clone(), self.clock.clone());
        let server = Self::start(options, shape, self.disk.kill(), clock)?;
        Ok(Self { rounds: self.rounds + server.rounds + ROUNDS_MAX / 20, ..server })
    }

    pub fn connect(&mut self, entrance: Entrance) -> Wire {
        let (wire, (shard, seat)) = (Wire::default(), self.seating.seat());
        self.connections += 1;
        let (cid, address) = (self.connections, ([127, 0, 0, 1], 5000).into());
        let arrival = Arrival { cid, address, entrance, seat, nonce: [7; _] };
        self.tell(shard, Word::Place(wire.clone(), arrival));
        self.settle();
        wire
    }

    pub fn link(&mut self, opening: Opening) -> Wire {
        self.connections += 1;
        let (wire, cid) = (Wire::default(), self.connections);
        let address = ([127, 0, 0, 2], 5000).into();
        let shard = opening.shard().unwrap_or(ShardId(cid as u16 % self.turns.len() as u16));
        let arrival = links::Arrival { cid, address, nonce: [7; _], opening, berth: None };
        self.tell(shard, Word::Link(wire.clone(), arrival));
        self.settle();
        wire
    }

    /// As a message that the authority listens to.
    pub fn post(&mut self, letter: Letter) {
        self.authority.borrow_mut().handle(Request::Message(letter), &self.clock);
        self.settle();
    }

    pub fn is_spent(&self) -> bool {
        self.rounds >= ROUNDS_MAX
    }

    /// Runs until only the clock or a peer can bring anything about.
    pub fn settle(&mut self) {
        let mut empty_rounds = 0;
        while !self.is_spent() {
            let traffic = self.round();
            self.rounds += 1 + traffic / BYTES_PER_ROUND;
            let has_mail = self.shards.borrow_mut().iter_mut().any(|it| it.port().has_work());
            if traffic == 0 && !has_mail && self.deadline() > self.clock.tick() {
                return;
            }
            empty_rounds = if traffic == 0 { empty_rounds + 1 } else { 0 };
            if empty_rounds == 20 {
                // It may wait for the wall clock, which shows nothing finer.
                self.clock.skip_to(self.clock.tick() + Duration::from_millis(1));
            }
            assert!(empty_rounds < EMPTY_ROUNDS_MAX, "a shard never sleeps");
        }
    }

    /// In a few steps, however much falls due.
    pub fn wait(&mut self, period: Duration) {
        let end = self.clock.tick() + period;
        while self.clock.tick() < end {
            self.clock.skip_to(self.deadline().max(self.clock.tick() + period / 8).min(end));
            self.settle();
        }
    }

    /// Once every peer has gone, nothing of theirs may be left.
    pub fn expect_empty(&mut self) {
        self.wait(Duration::from_secs(60));
        for shard in self.shards.borrow().iter().filter(|_| !self.is_spent()) {
            let report = shard.report();
            let links: usize = report.links.iter().map(|tally| tally.count).sum();
            assert_eq!([report.connections, report.pending_bytes, links], [0; 3]);
        }
    }

    pub fn observe<T>(&self, look: impl FnOnce(Observer) -> T) -> T {
        let (policy, identity) = (self.policy.clone(), self.identity.clone());
        let current = Current { policy, identity, loaded: UNIX_EPOCH, ocsp: Arc::default() };
        let observed = || OBSERVED.with_borrow(Clone::clone).expect("it is set below");
        let site = Site {
            current: Box::new(move || current.clone()),
            survey: Box::new(move || {
                Some(observed().0.borrow().iter().map(Shard::report).collect())
            }),
            inspect: Box::new(move |query| Some(inspect(&observed().0, &query))),
            shards: self.turns.len(),
            visit: Box::new(move |shard, visit| visit(observed().0.borrow_mut()[shard].dispatch())),
            dossier: Box::new(move |account| {
                let (sender, answer) = crossbeam_channel::bounded(1);
                sender.send(observed().1.borrow().dossier(account)).expect("it has room");
                answer
            }),
            queues: Box::new(|| vec![("authority".into(), 1)]),
            link_ports: [0; 3],
            monitor: None,
        };
        OBSERVED.set(Some((self.shards.clone(), self.authority.clone())));
        let found = look(Observer::new(site));
        OBSERVED.set(None);
        found
    }

    fn deadline(&self) -> Instant {
        let own = self.authority.borrow().deadline();
        self.shards.borrow().iter().map(Shard::deadline).fold(own, Instant::min)
    }

    fn tell(&self, shard: ShardId, word: Word<Wire>) {
        self.shards.borrow_mut()[shard.index()].hear(word);
    }

    /// A turn for each shard, and for all that serves them. Returns the traffic.
    fn round(&mut self) -> usize {
        let (mut traffic, mut errands) = (0, Vec::new());
        for (shard, (steps, machine)) in self.shards.borrow_mut().iter_mut().zip(&mut self.turns) {
            steps.iter().for_each(|&step| shard.step(step, machine));
            traffic += std::mem::take(&mut machine.traffic);
            errands.append(&mut machine.errands);
        }
        while self.disk.step() {
            traffic += BYTES_PER_ROUND / 8;
        }
        traffic += errands.len();
        errands.into_iter().for_each(|errand| self.run_errand(errand));
        let orders = self.authority.borrow_mut().work(self.turns.len(), &self.clock);
        traffic += orders.len();
        for (shard, order) in orders {
            match &order {
                Order::Policy(policy) => self.policy = policy.clone(),
                Order::Publish(it) => self.letters.push((it.subject.clone(), it.reply.clone())),
                Order::Answer(..) | Order::Revise(..) => {}
            }
            self.tell(shard, Word::Order(order));
        }
        traffic
    }

    fn run_errand(&mut self, errand: Errand) {
        match errand {
            Errand::Authority(request) => {
                self.has_deferred |= matches!(request, Request::Message(_));
                self.authority.borrow_mut().handle(request, &self.clock);
            }
            Errand::Handshake(shake) => {
                let shard = shake.shard;
                self.tell(shard, Word::Shaken(shake.run(&Arc::default()).0.into()));
            }
            Errand::Dial(dial) => self.dials.push(dial),
            Errand::System(letter) => {
                self.has_deferred = true;
                for reply in
                    self.observe(|observer| crate::system_service::fuzz::answer(observer, &letter))
                {
                    self.tell(ShardId(0), Word::Reply(reply));
                }
            }
        }
    }
}

fn identity(id: String, name: String) -> Identity {
    let addresses = Addresses {
        clients: vec![format!("{name}:4222")],
        leaves: Some(format!("{name}:7422")),
        gateways: Some(format!("{name}:7222")),
        routes: Some((name.clone(), 6222)),
        ..Addresses::default()
    };
    Identity { id, host: name.clone(), name, port: 4222, addresses, sequence: Arc::default() }
}

fn inspect(shards: &Shards, query: &Query) -> Report {
    let mut slices = Vec::new();
    for shard in shards.borrow_mut().iter_mut() {
        let mut next = Some(query.from);
        while let Some(from) = next {
            let slice = shard.inspect(&Query { from, ..query.clone() });
            next = slice.next;
            slices.push(slice);
        }
    }
    Report::of(slices)
}
