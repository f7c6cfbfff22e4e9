//! A server's store on a simulated disk: its recovery, and its way to the shards.

use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use fastrand::Rng;
use midge_raft::Limits;
use midge_shards::ShardId;
use midge_storage::disk::Simulated;
use midge_storage::jobs::Job;
use midge_storage::{Recovered, Storage, Tuning, recover_with};

pub use super::disk::Flushing;
use super::disk::{Alarm, Watched};
use super::{Fault, Outcome, Violation};
use crate::auth::exchange::Policy;
use crate::identity::Identity;
use crate::jetstream::{Capacity, Cluster, JetStream, check_store, share_out};
use crate::simulator::shards::Shards;

#[derive(Clone, Copy)]
pub struct Setup {
    pub shards: usize,
    pub credit: usize,
    pub tuning: Tuning,
    pub cache_bytes: usize,
    pub limits: Limits,
    pub sync_interval: Option<Duration>,
    pub flushing: Flushing,
    /// Its recovery may report some.
    pub expects_damage: bool,
}

pub struct Store {
    pub disk: Simulated,
    /// By shard.
    pub alarms: Vec<Alarm>,
    /// What its recovery found.
    pub damage: Vec<String>,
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
        let (cache_bytes, flushing) = (1024 << random.u8(..8), Flushing::Honest);
        let (limits, expects_damage) = (Limits::default(), false);
        Self {
            shards,
            credit,
            tuning,
            cache_bytes,
            limits,
            sync_interval,
            expects_damage,
            flushing,
        }
    }
}

impl Store {
    /// Also returns each shard's JetStream. `before_point` is called before each I/O point.
    pub fn open(
        disk: Simulated,
        setup: Setup,
        (policy, identity): (&Policy, &Identity),
        random: &mut Rng,
        mut before_point: impl FnMut(&Simulated) -> Outcome,
    ) -> Outcome<(Self, Vec<Option<JetStream>>)> {
        let (path, seed) = (Path::new("/store"), random.u64(..));
        let (tuning, encryption) = (setup.tuning, super::keys::encryption(&disk, seed));
        let mut recovery =
            Job::new(recover_with(Rc::new(disk.clone()), path, seed, tuning, encryption));
        let Recovered { root, streams, damage, .. } = loop {
            if let Some(result) = recovery.poll() {
                break result.map_err(|error| Violation(Fault::Recovery, error.to_string()))?;
            } else if !recovery.has_work() {
                before_point(&disk)?;
                ensure!(disk.step(), Stuck, "recovery waits for nothing");
            }
        };
        let settings = policy.options.jetstream.as_ref().expect("JetStream is on");
        check_store(settings, &streams).map_err(|why| Violation(Fault::Recovery, why))?;

        let Setup { sync_interval, cache_bytes, flushing, .. } = setup;
        let capacity = Capacity { memory: 1 << 30, file: 1 << 30 };
        let shares = share_out(policy, setup.shards, streams, capacity, damage.clone());
        let alarms: Vec<_> = shares.iter().map(|_| Alarm::default()).collect();
        let jetstreams = shares.into_iter().zip(&alarms).zip(0..).map(|((share, alarm), shard)| {
            let disk = Rc::new(Watched(disk.clone(), alarm.clone(), flushing));
            let settings = midge_storage::Settings { sync_interval, cache_bytes };
            let storage = Storage::new(disk, root.clone(), settings, random.u64(..));
            let mut cluster = Cluster::new(policy, identity, ShardId(shard));
            cluster.limits = setup.limits;
            Some(JetStream::new(storage, share, cluster, random.u64(..)))
        });
        let jetstreams = jetstreams.collect();
        Ok((Self { disk, alarms, damage }, jetstreams))
    }

    /// Ends one operation, and wakes the shard that asked for it.
    pub fn step(&self, shards: &Shards) {
        self.disk.step();
        for (index, _) in self.alarms.iter().enumerate().filter(|(_, alarm)| alarm.take()) {
            shards.wake(index);
        }
    }
}
