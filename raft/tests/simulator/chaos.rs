//! Every fault at once, under load. Then the faults stop, and all must be well again.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use midge_raft::{GroupId, Limits};

use crate::cluster::{Cluster, Flaw};
use crate::seeds;

/// So small that logs are truncated, and snapshots have many parts.
const TINY: Limits = Limits {
    entry: 512,
    unapplied: 4 << 10,
    unapplied_total: 8 << 10,
    retained_total: 4 << 10,
    batch: 1 << 10,
    part: 256,
    catch_up_per_second: 16 << 10,
};
const SEEDS: u64 = 10;
const GROUPS: u64 = 6;
const STEP: Duration = Duration::from_millis(20);
const STEPS: u32 = 3000;

struct Chaos {
    cluster: Cluster,
    /// How often each kind of thing has happened.
    counts: BTreeMap<&'static str, u64>,
    /// The groups that have clients at present. The rest go quiet.
    busy: Vec<GroupId>,
}

impl Chaos {
    fn run(seed: u64, flaw: Option<Flaw>) -> Result<Self, String> {
        let mut cluster = Cluster::new(seed, 3 + seed % 2 * 2, TINY, 3);
        cluster.world.flaw = flaw;
        if flaw == Some(Flaw::AcksBeforeFlush) {
            // A power cut must find a write under way.
            cluster.servers.iter_mut().for_each(|server| server.disk_delay = 15 * STEP);
        }
        let mut chaos = Self { cluster, counts: BTreeMap::new(), busy: Vec::new() };
        let outcome = catch_unwind(AssertUnwindSafe(|| chaos.play()));
        let outcome = outcome.unwrap_or(Err("it panicked".into()));
        let outcome = chaos.cluster.world.violation.take().map_or(outcome, Err);
        outcome.map(|()| chaos).map_err(|error| format!("MIDGE_SEED={seed}: {error}"))
    }

    fn play(&mut self) -> Result<(), String> {
        for _ in 0..GROUPS {
            let servers = self.pick_servers();
            let told = self.cluster.world.random.usize(1..=servers.len());
            self.busy.push(self.cluster.create(&servers, told));
        }
        // Someone must have flushed each founding.
        self.cluster.run_for(STEP);
        let calm = self.cluster.world.random.u32(10..80);
        for _ in 0..STEPS {
            if self.cluster.world.random.u32(..calm) == 0 {
                self.disturb();
            }
            self.act();
            self.cluster.run_for(STEP);
        }
        self.heal();
        self.recover()
    }

    fn act(&mut self) {
        let cluster = &mut self.cluster;
        let Some(&group) = cluster.world.random.choice(&self.busy) else { return };
        // A leader that has been deposed, and does not know it, has clients too.
        for at in cluster.leaders(group) {
            for _ in 0..cluster.world.random.u8(..3) {
                let length = cluster.world.random.usize(8..200);
                _ = cluster.propose(at, group, length);
            }
            if cluster.world.random.bool() {
                _ = cluster.read(at, group);
            }
        }
    }

    fn disturb(&mut self) {
        let servers = self.pick_servers();
        let cluster = &mut self.cluster;
        let random = &mut cluster.world.random.fork();
        let (at, group) = (servers[0], GroupId(random.u64(..GROUPS)));
        let id = cluster.servers[at].id;
        let can_spare = |cluster: &Cluster, group: &GroupId| {
            cluster.is_whole(*group) && cluster.world.groups[group].assigned != [id]
        };
        let kind = match random.u8(..24) {
            0..3 => {
                self.heal();
                "heals"
            }
            3..5 => {
                cluster.world.network.loss = [0.0, 0.02, 0.1, 0.3][random.usize(..4)];
                "losses"
            }
            5 => {
                cluster.isolate(at);
                "partitions"
            }
            6..8 => {
                let others = servers[1..].iter().map(|other| cluster.servers[*other].id);
                let is_deaf = random.bool();
                let cuts = others.map(|other| if is_deaf { (other, id) } else { (id, other) });
                cluster.world.network.cuts.extend(cuts);
                "one-way partitions"
            }
            8 => {
                let pause = Duration::from_millis(random.u64(..8000));
                cluster.servers[at].paused_until = cluster.world.now + pause;
                "pauses"
            }
            9 => {
                cluster.kill(at);
                "kills"
            }
            10..13 => {
                servers.iter().for_each(|at| cluster.servers[*at].cut_power(&mut cluster.world));
                servers.iter().filter(|_| random.u8(..4) > 0).for_each(|at| cluster.start(*at));
                "power cuts"
            }
            13 => {
                let server = &mut cluster.servers[at];
                server.disk_delay = Duration::from_millis([2, 30, 300, 1000][random.usize(..4)]);
                server.disk_failures = [0.0, 0.1, 1.0][random.usize(..3)];
                "bad disks"
            }
            14..16 if cluster.servers[at].replicas.keys().all(|it| can_spare(cluster, it)) => {
                cluster.kill(at);
                cluster.wipe(at);
                cluster.start(at);
                "wiped servers"
            }
            16 if can_spare(cluster, &group)
                && cluster.servers[at].replicas.contains_key(&group) =>
            {
                cluster.servers[at].renew(group, &mut cluster.world);
                "lost logs"
            }
            14..18 if can_spare(cluster, &group) => {
                cluster.servers[at].delete(group);
                if cluster.world.groups[&group].assigned.contains(&id) {
                    cluster.servers[at].open_blank(group, &mut cluster.world);
                }
                "wiped replicas"
            }
            18..20 => {
                cluster.assign(group, &servers);
                "assignments"
            }
            20..22 => {
                for leader in cluster.leaders(group) {
                    let host = cluster.servers[leader].host(group).expect("it leads");
                    _ = host.hand_over(group, random.bool().then_some(id));
                }
                "handovers"
            }
            _ => {
                self.busy = (0..GROUPS).map(GroupId).filter(|_| random.bool()).collect();
                "lulls"
            }
        };
        *self.counts.entry(kind).or_default() += 1;
        if std::env::var_os("MIDGE_SEED").is_some() {
            println!("{:?}: {kind}, {servers:?}, {group:?}", self.cluster.world.now);
        }
    }

    /// Any number, in any order, and most often three.
    fn pick_servers(&mut self) -> Vec<usize> {
        let random = &mut self.cluster.world.random;
        let mut servers: Vec<_> = (0..self.cluster.servers.len()).collect();
        random.shuffle(&mut servers);
        servers.truncate(if random.bool() { 3 } else { random.usize(1..=servers.len()) });
        servers
    }

    fn heal(&mut self) {
        let Cluster { servers, world, .. } = &mut self.cluster;
        (world.network.loss, world.network.cuts) = Default::default();
        for server in servers {
            (server.disk_delay, server.disk_failures) = (Duration::from_millis(2), 0.0);
            if !server.is_up() {
                server.start(world);
            }
        }
    }

    fn recover(&mut self) -> Result<(), String> {
        let groups = || (0..GROUPS).map(GroupId);
        let cluster = &mut self.cluster;
        // Until the last of the late batches has come.
        cluster.run_for(Duration::from_secs(8));
        let rest = |cluster: &mut Cluster| {
            cluster.run_until(|cluster| groups().all(|group| cluster.is_at_rest(group)));
            let Some(group) = groups().find(|group| !cluster.is_at_rest(*group)) else {
                return Ok(());
            };
            let statuses = cluster.servers.iter().map(|it| format!("\n{:?}", it.status(group)));
            let (assigned, statuses) =
                (&cluster.world.groups[&group].assigned, String::from_iter(statuses));
            Err(format!("{group:?}, on {assigned:?}, does not recover: {statuses}"))
        };
        rest(cluster)?;
        let propose = |group| cluster.propose(cluster.leaders(group)[0], group, 8);
        let last: Vec<_> = groups().map(propose).collect();
        rest(cluster)?;
        for ((group, history), last) in cluster.world.groups.iter().zip(last) {
            let replica = &cluster.servers[history.assigned[0].0 as usize].replicas[group];
            let kept = BTreeSet::from_iter(&replica.state.values);
            if history.acknowledged.last().copied() != last.ok() {
                return Err(format!("{group:?} takes no more: {last:?}"));
            } else if !history.acknowledged.iter().all(|value| kept.contains(value)) {
                return Err(format!("{group:?}: an acknowledged write is lost"));
            }
        }
        match cluster.world.tally.lost {
            0 => Ok(()),
            count => Err(format!("{count} replicas found that they had lost entries")),
        }
    }

    fn counts(mut self) -> BTreeMap<&'static str, u64> {
        let (tally, groups) = (&self.cluster.world.tally, self.cluster.world.groups.values());
        self.counts.extend([
            ("parts before the last", tally.parts - tally.snapshots),
            ("snapshots", tally.snapshots),
            ("failed writes", tally.failed_writes),
            ("unanswered proposals", tally.unanswered),
            ("acks", groups.clone().map(|history| history.acknowledged.len() as u64).sum()),
            ("reads", groups.map(|history| history.reads).sum()),
        ]);
        self.counts
    }
}

#[test]
fn nothing_acknowledged_is_lost_and_every_group_recovers() {
    let mut totals = BTreeMap::<_, u64>::new();
    for seed in seeds(SEEDS) {
        let chaos = Chaos::run(seed, None).unwrap_or_else(|error| panic!("{error}"));
        chaos
            .counts()
            .into_iter()
            .for_each(|(kind, count)| *totals.entry(kind).or_default() += count);
    }
    println!("{totals:?}");
    let kinds = totals.values().filter(|count| **count > 0).count();
    assert!(
        kinds == 20 || seeds(SEEDS).count() < SEEDS as usize,
        "something never happened: {totals:?}"
    );
}

#[test]
fn a_seed_replays_exactly() {
    let digest = |seed| Chaos::run(seed, None).unwrap().cluster.world.network.digest();
    assert_eq!(digest(1), digest(1));
}

fn assert_caught(flaw: Flaw, words: &str) {
    let mut errors = (0..200).filter_map(|seed| Chaos::run(seed, Some(flaw)).err());
    assert!(errors.any(|error| error.contains(words)));
}

#[test]
fn acknowledging_before_the_flush_is_caught() {
    assert_caught(Flaw::AcksBeforeFlush, "an acknowledged write is lost");
}

#[test]
fn reading_without_a_barrier_is_caught() {
    assert_caught(Flaw::ReadsWithoutBarrier, "a read is stale");
}
