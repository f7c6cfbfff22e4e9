//! A whole server on a simulated disk, from its recovery on, with the connections to it.

use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use midge_storage::disk::Simulated;
use midge_storage::jobs::Job;
use midge_storage::{Recovered, Storage, Tuning, recover_tuned};

use super::connection::Connection;
use super::disk::{Alarm, Watched};
use super::{Fault, Outcome, Violation};
use crate::auth::exchange::Policy;
use crate::jetstream::limits::Settings;
use crate::jetstream::{Capacity, JetStream, share_out};
use crate::options::Options;
use crate::simulator::network::Clock;
use crate::simulator::shards::Shards;

/// Far more than any work here takes, of rounds of steps or of I/O points.
pub const MOVES_MAX: usize = 20_000;

#[derive(Clone, Copy)]
pub struct Setup {
    pub shards: usize,
    pub credit: usize,
    pub tuning: Tuning,
    pub cache_bytes: usize,
    pub sync_interval: Option<Duration>,
}

pub struct Server {
    pub shards: Shards,
    pub disk: Simulated,
    pub clock: Clock,
    pub connections: Vec<Connection>,
    /// By shard.
    pub alarms: Vec<Alarm>,
    random: Rng,
}

impl Setup {
    /// So small that a few messages take every path.
    pub fn random(sync_interval: Option<Duration>, random: &mut Rng) -> Self {
        let tuning = Tuning {
            run_bytes: 128 << random.u8(..5),
            block_bytes: 1024 << random.u8(..5),
            inline_bytes: 64 << random.u8(..6),
            checkpoint_bytes: 4096 << random.u8(..5),
            checkpoint_delay: Duration::from_millis(5 << random.u8(..8)),
            reserve_bytes: 16 << 10,
            descriptors: random.usize(1..5),
        };
        let (shards, credit) = (random.usize(1..=5), 1 << random.u8(..14));
        Self { shards, credit, tuning, cache_bytes: 1024 << random.u8(..8), sync_interval }
    }
}

impl Server {
    /// `before_point` is called before each I/O point of the recovery.
    pub fn start(
        disk: Simulated,
        setup: Setup,
        clock: Clock,
        mut random: Rng,
        mut before_point: impl FnMut(&Simulated) -> Outcome,
    ) -> Outcome<Self> {
        let (path, seed) = (Path::new("/store"), random.u64(..));
        let mut recovery = Job::new(recover_tuned(Rc::new(disk.clone()), path, seed, setup.tuning));
        let Recovered { root, streams, damage, .. } = loop {
            if let Some(result) = recovery.poll() {
                break result.map_err(|error| Violation(Fault::Recovery, error.to_string()))?;
            } else if !recovery.has_work() {
                before_point(&disk)?;
                ensure!(disk.step(), Stuck, "recovery waits for nothing");
            }
        };
        ensure!(damage.is_empty(), Recovery, "{damage:?}");

        let Setup { sync_interval, cache_bytes, .. } = setup;
        let jetstream = Some(Settings { sync_interval, ..Settings::default() });
        let mut options = Options::default();
        (options.jetstream, options.limits.ping_max) = (jetstream, u32::MAX);
        let policy = Arc::new(Policy::open(Arc::new(options)));
        let capacity = Capacity { memory: 1 << 30, file: 1 << 30 };
        let shares = share_out(&policy, setup.shards, streams, capacity, damage);
        let alarms: Vec<_> = shares.iter().map(|_| Alarm::default()).collect();
        let jetstreams = shares.into_iter().zip(&alarms).map(|(share, alarm)| {
            let disk = Rc::new(Watched(disk.clone(), alarm.clone()));
            let settings = midge_storage::Settings { sync_interval, cache_bytes };
            let storage = Storage::new(disk, root.clone(), settings, random.u64(..));
            Some(JetStream::new(storage, share, Default::default(), random.u64(..)))
        });
        let jetstreams = jetstreams.collect();
        let shards =
            Shards::new(jetstreams, &policy, setup.credit, clock.clone(), &mut random, |_| {});
        let mut server = Self { shards, disk, clock, connections: Vec::new(), alarms, random };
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

    /// Ends one operation, and wakes the shard that asked for it.
    pub fn step_disk(&mut self) {
        self.disk.step();
        for (index, _) in self.alarms.iter().enumerate().filter(|(_, alarm)| alarm.take()) {
            self.shards.wake(index);
        }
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
            if self.disk.is_idle() {
                return Ok(());
            }
            self.step_disk();
        }
        Err(Violation(Fault::Spins, "the disk is never idle".into()))
    }
}
