//! One run of one server: its shards, its store, and the clients that are connected to it.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use midge_raft::Limits;
use midge_shards::Instant;
use midge_storage::Tuning;
use midge_storage::disk::Simulated;

use crate::accounts::allowance::AccountLimits;
use crate::accounts::spec::AccountSpec;
use crate::accounts::{GLOBAL_NAME, Ledger, SYSTEM_NAME};
use crate::auth::exchange::{Admission, Policy};
use crate::jetstream::report::{Depth, Query, Report};
use crate::options::Options;
use crate::shard::Word;
use crate::simulator::jetstream::Outcome;
use crate::simulator::jetstream::connection::Connection;
use crate::simulator::jetstream::store::{Flushing, Setup, Store};
use crate::simulator::links::server::{OPERATOR, Server, identity};
use crate::simulator::network::Clock;
use crate::simulator::shards::Shards;

pub struct Node {
    pub server: Server,
    pub store: Store,
    pub connections: Connections,
    /// Some connection has read what its client has yet to hear.
    pub has_news: bool,
    /// Its disk ends no operation before then.
    pub disk_due: Instant,
    disk_pace: Duration,
    /// When it was told to stop.
    pub stopping_since: Option<Instant>,
    has_resigned: bool,
}

/// One for each kind of client.
pub struct Connections {
    pub ledger: Connection,
    pub register: Connection,
    pub publishers: Connection,
    pub steering: Connection,
    pub copies: Connection,
    pub restores: Connection,
    pub administrator: Connection,
    /// In the system account.
    pub operator: Connection,
    pub auditor: Connection,
}

/// What a server starts with, besides its disk.
#[derive(Clone, Copy)]
pub struct Outfit<'a> {
    pub number: usize,
    pub config: &'a str,
    pub flushing: Flushing,
    pub limits: Limits,
    /// The power is cut at some point of its recovery, and it starts over.
    pub is_cut_short: bool,
}

impl Node {
    /// With a new number of shards, and new sizes.
    pub fn start(
        outfit: Outfit,
        mut disk: Simulated,
        clock: &Clock,
        random: &mut Rng,
    ) -> Outcome<Self> {
        let options = Options::from_config(outfit.config);
        let identity = identity(outfit.number, &options, random);
        let (policy, setup) = (Arc::new(policy(options)), outfit.setup(random));
        let server = (&*policy, &identity);
        if outfit.is_cut_short {
            let (mut points, mut cut, mut dice) = (0, None, random.fork());
            Store::open(disk.clone(), setup, server, random, |disk| {
                points += 1;
                if dice.u32(..points) == 0 {
                    cut = Some(disk.crash());
                }
                Ok(())
            })?;
            disk = cut.expect("a recovery reads the disk");
        }
        let (store, jetstreams) = match policy.options.jetstream {
            Some(_) => Store::open(disk, setup, server, random, |_| Ok(()))?,
            None => (Store { disk, alarms: Vec::new(), damage: Vec::new() }, vec![None]),
        };
        let credit = 1 << random.u8(8..16);
        let mut shards =
            Shards::named(identity, jetstreams, &policy, credit, clock.clone(), random, |_| {});
        Ok(Self {
            connections: Connections::new(&mut shards, random),
            server: Server::new(shards, &policy),
            store,
            has_news: false,
            disk_due: Instant::ZERO,
            disk_pace: Duration::from_micros(2500 * random.u64(..3)),
            stopping_since: None,
            has_resigned: false,
        })
    }

    pub fn reconnect(&mut self, random: &mut Rng) {
        let new = Connections::new(&mut self.server.shards, random);
        let mut old = std::mem::replace(&mut self.connections, new);
        old.all().into_iter().for_each(|connection| connection.close());
    }

    /// Returns whether any connection had something to read.
    pub fn read(&mut self) -> bool {
        let has_read = self.connections.all().map(Connection::read).contains(&true);
        self.has_news |= has_read;
        has_read
    }

    /// Its disk and its shards take a few steps. Returns false if they could take none.
    pub fn advance(&mut self, now: Instant, random: &mut Rng) -> bool {
        let is_disk_due = self.disk_due <= now && !self.store.disk.is_idle();
        if is_disk_due {
            (0..random.u8(1..8)).for_each(|_| self.store.step(&self.server.shards));
            self.disk_due = now + self.disk_pace;
        }
        // Shards that cannot move have heard all that they were told.
        (self.server.shards.move_all(random) || self.finish_stop()) | is_disk_due
    }

    /// When its disk is next to end an operation.
    pub fn disk_deadline(&self) -> Instant {
        if self.store.disk.is_idle() { Instant::NEVER } else { self.disk_due }
    }

    pub fn stop(&mut self, now: Instant) {
        self.stopping_since.get_or_insert(now);
        let shards = &mut self.server.shards;
        (0..shards.count()).for_each(|shard| shards.tell(shard, Word::Resign));
    }

    /// Takes a stop's second step, once every shard has taken the first. Returns whether it did.
    fn finish_stop(&mut self) -> bool {
        let shards = &mut self.server.shards;
        let is_due = self.stopping_since.is_some()
            && !self.has_resigned
            && !shards.is_any_frozen()
            && shards.iter().all(|shard| shard.has_resigned());
        for shard in (0..shards.count()).filter(|_| is_due) {
            shards.tell(shard, Word::StopInput);
            shards.tell(shard, Word::StopJetStream);
        }
        self.has_resigned |= is_due;
        is_due
    }

    pub fn has_stopped(&self) -> bool {
        let mut shards = self.server.shards.iter();
        self.stopping_since.is_some() && shards.all(|shard| shard.has_jetstream_stopped())
    }

    /// While its shards sleep.
    pub fn inspect(&mut self) -> Report {
        let query = Query { depth: Depth::Streams, with_groups: true, ..Query::default() };
        let shards = &mut self.server.shards;
        Report::of((0..shards.count()).map(|shard| shards.get(shard).inspect(&query)))
    }
}

impl Outfit<'_> {
    fn setup(&self, random: &mut Rng) -> Setup {
        let Self { flushing, limits, .. } = *self;
        let shards = random.usize(1..=3);
        let mut setup = Setup { shards, flushing, limits, ..Setup::random(None, random) };
        // Otherwise the journal would hardly ever hold enough for damage to it to matter.
        if random.bool() {
            let usual = Tuning::default();
            setup.tuning.checkpoint_delay =
                usual.checkpoint_delay * random.choice([1, 10]).unwrap();
            setup.tuning.checkpoint_bytes = usual.checkpoint_bytes;
        }
        setup
    }
}

impl Connections {
    fn new(shards: &mut Shards, random: &mut Rng) -> Self {
        let mut connect =
            |name| Connection::named(shards.connect(usize::MAX), random.u32(..) as usize, name);
        Self {
            ledger: connect(""),
            register: connect(""),
            publishers: connect(""),
            steering: connect(""),
            copies: connect(""),
            restores: connect(""),
            administrator: connect(""),
            operator: connect(OPERATOR),
            auditor: connect(""),
        }
    }

    fn all(&mut self) -> [&mut Connection; 9] {
        [
            &mut self.ledger,
            &mut self.register,
            &mut self.publishers,
            &mut self.steering,
            &mut self.copies,
            &mut self.restores,
            &mut self.administrator,
            &mut self.operator,
            &mut self.auditor,
        ]
    }
}

/// The global account, with JetStream, and the system account.
fn policy(options: Options) -> Policy {
    let (mut ledger, jetstream) =
        (Ledger::new(Some(SYSTEM_NAME)), Some(AccountLimits::unlimited()));
    let global = AccountSpec { name: GLOBAL_NAME.into(), jetstream, ..AccountSpec::default() };
    ledger.insert(global.served_by(options.jetstream.as_ref().map(|it| &*it.domain)));
    ledger.insert(AccountSpec { name: SYSTEM_NAME.into(), ..AccountSpec::default() });
    let (accounts, admission) = (ledger.snapshot(0).0, Admission::Required);
    // Longer than any pause.
    let auth_timeout = Duration::from_secs(60);
    Policy { accounts, admission, auth_timeout, ..Policy::open(Arc::new(options)) }
}
