//! A whole server on a simulated disk, from its recovery on, with the connections to it.

use std::sync::Arc;

use fastrand::Rng;
use midge_storage::disk::Simulated;

use super::connection::Connection;
use super::store::{Setup, Store};
use super::{Fault, Outcome, Violation};
use crate::auth::exchange::Policy;
use crate::options::Options;
use crate::options::jetstream::settings::Settings;
use crate::simulator::network::Clock;
use crate::simulator::shards::{Shards, lone_identity};

/// Far more than any work here takes, of rounds of steps or of I/O points.
pub const MOVES_MAX: usize = 20_000;

pub struct Server {
    pub shards: Shards,
    pub store: Store,
    pub clock: Clock,
    pub connections: Vec<Connection>,
    random: Rng,
}

impl Server {
    /// `before_point` is called before each I/O point of the recovery.
    pub fn start(
        disk: Simulated,
        setup: Setup,
        clock: Clock,
        mut random: Rng,
        before_point: impl FnMut(&Simulated) -> Outcome,
    ) -> Outcome<Self> {
        let sync_interval = setup.sync_interval;
        let jetstream = Some(Settings { sync_interval, ..Settings::default() });
        let mut options = Options::default();
        (options.jetstream, options.limits.ping_max) = (jetstream, u32::MAX);
        let policy = Arc::new(Policy::open(Arc::new(options)));
        let (store, jetstreams) =
            Store::open(disk, setup, (&policy, &lone_identity()), &mut random, before_point)?;
        ensure!(store.damage.is_empty() || setup.expects_damage, Recovery, "{:?}", store.damage);
        let shards =
            Shards::new(jetstreams, &policy, setup.credit, clock.clone(), &mut random, |_| {});
        let mut server = Self { shards, store, clock, connections: Vec::new(), random };
        // A real one accepts nobody before its streams have subscribed.
        server.lull()?;
        Ok(server)
    }

    pub fn connect(&mut self, capacity: usize) {
        let wire = self.shards.connect(capacity);
        self.connections.push(Connection::new(wire, self.connections.len()));
    }

    /// Returns whether any connection had something to read.
    pub fn read(&mut self) -> bool {
        self.connections.iter_mut().map(Connection::read).filter(|&had_any| had_any).count() > 0
    }

    /// Runs until every shard is asleep, while the disk and the clock all but stand still.
    pub fn lull(&mut self) -> Outcome {
        let is_busy = |_: &usize| self.shards.move_all(&mut self.random) | self.read();
        let rounds = (0..MOVES_MAX).take_while(is_busy).count();
        ensure!(rounds < MOVES_MAX, Spins, "a shard never sleeps");
        Ok(())
    }

    /// Runs until only the clock or a client can bring anything about.
    pub fn rest(&mut self) -> Outcome {
        for _ in 0..MOVES_MAX {
            self.lull()?;
            if self.store.disk.is_idle() {
                return Ok(());
            }
            self.store.step(&self.shards);
        }
        Err(Violation(Fault::Spins, "the disk is never idle".into()))
    }
}
