//! One run of one server: its shards, its store, and the clients that are connected to it.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use midge_shards::Instant;
use midge_storage::disk::Simulated;

use crate::accounts::spec::AccountSpec;
use crate::accounts::{GLOBAL_NAME, Ledger, SYSTEM_NAME};
use crate::auth::exchange::{Admission, Policy};
use crate::jetstream::limits::AccountLimits;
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
    pub administrator: Connection,
    /// In the system account.
    pub operator: Connection,
    pub auditor: Connection,
}

impl Node {
    /// With a new number of shards, and new sizes.
    pub fn start(
        (number, config): (usize, &str),
        (disk, flushing): (Simulated, Flushing),
        clock: &Clock,
        random: &mut Rng,
    ) -> Outcome<Self> {
        let options = Options::from_config(config);
        let (identity, policy) = (identity(number, &options, random), Arc::new(policy(options)));
        let setup = Setup { shards: random.usize(1..=3), flushing, ..Setup::random(None, random) };
        let (store, jetstreams) =
            Store::open(disk, setup, (&policy, &identity), random, |_| Ok(()))?;
        let credit = 1 << random.u8(8..16);
        let mut shards =
            Shards::named(identity, jetstreams, &policy, credit, clock.clone(), random, |_| {});
        Ok(Self {
            connections: Connections::new(&mut shards, random),
            server: Server::new(shards, &policy),
            store,
            disk_due: Instant::ZERO,
            disk_pace: Duration::from_micros(2500 * random.u64(..3)),
            stopping_since: None,
            has_resigned: false,
        })
    }

    pub fn reconnect(&mut self, random: &mut Rng) {
        let new = Connections::new(&mut self.server.shards, random);
        let Connections { ledger, register, administrator, operator, auditor } =
            std::mem::replace(&mut self.connections, new);
        [ledger, register, administrator, operator, auditor]
            .into_iter()
            .for_each(Connection::close);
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

impl Connections {
    fn new(shards: &mut Shards, random: &mut Rng) -> Self {
        let connect =
            |name| Connection::named(shards.connect(usize::MAX), random.u32(..) as usize, name);
        let [ledger, register, administrator, operator, auditor] =
            ["", "", "", OPERATOR, ""].map(connect);
        Self { ledger, register, administrator, operator, auditor }
    }

    /// Returns whether any had something to read.
    pub fn read(&mut self) -> bool {
        let Self { ledger, register, administrator, operator, auditor } = self;
        ledger.read() | register.read() | administrator.read() | operator.read() | auditor.read()
    }
}

/// The global account, with JetStream, and the system account.
fn policy(options: Options) -> Policy {
    let (mut ledger, jetstream) =
        (Ledger::new(Some(SYSTEM_NAME)), Some(AccountLimits::unlimited()));
    let global = AccountSpec { name: GLOBAL_NAME.into(), jetstream, ..AccountSpec::default() };
    ledger.insert(global.served_by(options.jetstream.as_ref()));
    ledger.insert(AccountSpec { name: SYSTEM_NAME.into(), ..AccountSpec::default() });
    let (accounts, admission) = (ledger.snapshot(0).0, Admission::Required);
    // Longer than any pause.
    let auth_timeout = Duration::from_secs(60);
    Policy { accounts, admission, auth_timeout, ..Policy::open(Arc::new(options)) }
}
