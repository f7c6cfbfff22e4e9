//! What befalls the machines and the network in a storm.

use std::time::Duration;

use fastrand::Rng;
use jiff::{SignedDuration, Timestamp};
use midge_shards::Instant;
use midge_storage::disk::{Operation, Simulated};
use tracing::info;

use super::damage;
use super::site::{EPOCH, Site};

/// Damage to a last commit cannot be told from a torn write, until a later one vouches for it.
pub const VOUCHING: Duration = Duration::from_millis(600);
/// Longer than a stop waits for its leaders to make way, and then for their commits.
const STALL: Duration = Duration::from_secs(5);
const FAILING: [Operation; 3] = [Operation::Write, Operation::Flush, Operation::Directory];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mishap {
    /// Between any two sets of servers.
    Partition,
    /// A server is not heard by some others, or does not hear them.
    OneWay,
    /// A connection breaks, with all that is on its way.
    Loss,
    /// Of a server, or of one of its shards.
    Pause,
    ClockJump,
    Kill,
    CleanStop,
    /// Of any subset.
    PowerCut,
    /// A power cut of all.
    Blackout,
    /// A power cut, and another during the recovery.
    CutInRecovery,
    SlowDisk,
    FailingDisk,
    FullDisk,
    /// All of them, or some of a victim's, which then pass for bad sectors.
    FailingReads,
    Damage,
    Wipe,
    StepDown,
    Scale,
    Move,
    PeerRemoval,
    ServerRemoval,
}

/// Inflicts all but the operator's.
pub struct Weather {
    /// The minority whose data may be lost.
    pub victims: Vec<usize>,
    /// That of the clock that has been furthest ahead.
    pub latest_epoch: Timestamp,
    pub has_moved_a_clock: bool,
    /// It has just been damaged, and is to be restarted so that a recovery meets that.
    doomed: Option<usize>,
    random: Rng,
}

impl Mishap {
    pub const ALL: [Self; 21] = [
        Self::Partition,
        Self::OneWay,
        Self::Loss,
        Self::Pause,
        Self::ClockJump,
        Self::Kill,
        Self::CleanStop,
        Self::PowerCut,
        Self::Blackout,
        Self::CutInRecovery,
        Self::SlowDisk,
        Self::FailingDisk,
        Self::FullDisk,
        Self::FailingReads,
        Self::Damage,
        Self::Wipe,
        Self::StepDown,
        Self::Scale,
        Self::Move,
        Self::PeerRemoval,
        Self::ServerRemoval,
    ];

    /// How many servers' memory it may cost.
    pub fn forgetful(self, servers: usize) -> usize {
        match self {
            Self::PowerCut | Self::Blackout => servers,
            Self::Kill | Self::CleanStop | Self::CutInRecovery | Self::Wipe => 1,
            Self::Damage | Self::PeerRemoval | Self::ServerRemoval => 1,
            _ => 0,
        }
    }

    /// Those that `MIDGE_FAULTS` lists, or else all.
    pub fn chosen() -> Vec<Self> {
        let Ok(names) = std::env::var("MIDGE_FAULTS") else { return Self::ALL.into() };
        let named = |name| Self::ALL.into_iter().find(|it| format!("{it:?}") == name).expect(name);
        names.split(',').map(named).collect()
    }
}

impl Weather {
    pub fn new(victims: Vec<usize>, random: Rng) -> Self {
        Self { victims, latest_epoch: EPOCH, has_moved_a_clock: false, doomed: None, random }
    }

    /// Returns how long there must be no other. [`Weather::follow_up`] comes after that.
    pub fn inflict(&mut self, mishap: Mishap, site: &mut Site) -> Duration {
        let (count, now) = (site.machines.len(), site.clock.tick());
        let one = match mishap {
            Mishap::Damage | Mishap::Wipe => self.random.choice(&self.victims).copied(),
            _ => Some(self.random.usize(..count)),
        };
        let Some(one) = one else { return Duration::ZERO };
        let (mut some, rest): (Vec<_>, Vec<_>) =
            (0..count).filter(|&it| it != one).partition(|_| self.random.u8(..3) == 0);
        some.push(one);
        // Some end before anyone has noticed, and some outlast every timeout.
        let longest = self.random.choice([200, 1500, 4000, 8000]).unwrap();
        let length = Duration::from_millis(self.random.u64(..longest));
        let (until, resets) = (now + length, [self.random.bool(), self.random.bool()]);
        info!("FAULT {mishap:?} of s{one}, or of {some:?}, for {length:?}");

        let node = site.machines[one].node.as_mut();
        match (mishap, node) {
            (Mishap::Partition, _) => {
                for (&near, &far) in
                    some.iter().flat_map(|it| rest.iter().map(move |far| (it, far)))
                {
                    if resets == [false; 2] {
                        site.switchboard.block([near, far], until);
                        site.switchboard.block([far, near], until);
                    } else {
                        site.switchboard.part([near, far], until, resets);
                    }
                }
            }
            (Mishap::OneWay, _) => {
                let is_deaf = self.random.bool();
                let pairs = rest.iter().map(|&far| if is_deaf { [far, one] } else { [one, far] });
                pairs.for_each(|pair| site.switchboard.block(pair, until));
            }
            (Mishap::Loss, _) => {
                let cable = self.random.choice(&mut site.switchboard.cables);
                cable.into_iter().for_each(|cable| cable.sever(resets));
            }
            (Mishap::Pause, Some(node)) => {
                let shards = &mut node.server.shards;
                let only = self.random.bool().then(|| self.random.usize(..shards.count()));
                let frozen = only.map_or(0..shards.count(), |shard| shard..shard + 1);
                frozen.for_each(|shard| shards.freeze(shard, until));
            }
            (Mishap::ClockJump, _) => {
                let furthest = self.random.choice([2, 60, 900]).unwrap() * 1000;
                let skew = SignedDuration::from_millis(self.random.i64(-furthest..furthest));
                info!("FAULT sets its clock off by {skew:?}");
                site.machines[one].clock.set_epoch(EPOCH + skew);
                self.latest_epoch = self.latest_epoch.max(EPOCH + skew);
                self.has_moved_a_clock = true;
            }
            (Mishap::Kill, _) => site.end(one, Simulated::kill, until),
            (Mishap::CleanStop, Some(node)) => {
                node.stop(now);
                if self.random.u8(..4) == 0 {
                    node.disk_due = now + STALL;
                }
            }
            (Mishap::PowerCut, _) => {
                some.iter().for_each(|&it| site.end(it, Simulated::crash, until))
            }
            (Mishap::Blackout, _) => {
                for number in 0..count {
                    let until = now + Duration::from_millis(self.random.u64(..1000));
                    site.end(number, Simulated::crash, until);
                }
            }
            (Mishap::CutInRecovery, _) => {
                site.end(one, Simulated::crash, until);
                site.machines[one].is_cut_short = true;
            }
            (Mishap::FullDisk, Some(node)) => {
                let room = self.random.choice([0, 8 << 10, 64 << 10]).unwrap();
                node.store.disk.set_capacity(Some(node.store.disk.used() + room));
            }
            (Mishap::FailingReads, Some(node)) => {
                let is_patchy = self.victims.contains(&one) && self.random.bool();
                node.store
                    .disk
                    .set_failure_rate(Operation::Read, if is_patchy { 0.4 } else { 1.0 });
                site.machines[one].is_harmed |= is_patchy;
            }
            (Mishap::SlowDisk, Some(node)) => node.disk_due = until + length,
            (Mishap::FailingDisk, Some(node)) => {
                for operation in FAILING {
                    let rate = self.random.choice([0.0, 0.03, 0.3]).unwrap();
                    node.store.disk.set_failure_rate(operation, rate);
                }
            }
            (Mishap::Damage, Some(node)) => {
                node.server.shards.thaw();
                node.disk_due = now;
                mend(&node.store.disk);
                damage::inflict(&node.store.disk, &mut self.random);
                self.doomed = self.random.bool().then_some(one);
                site.machines[one].is_harmed = true;
                return VOUCHING;
            }
            (Mishap::Wipe, _) => site.end(one, |_| Simulated::new(self.random.u64(..)), until),
            _ => {}
        }
        Duration::ZERO
    }

    pub fn follow_up(&mut self, site: &mut Site) {
        if let Some(victim) = self.doomed.take() {
            site.end(victim, Simulated::kill, Instant::ZERO);
        }
    }

    /// Ends every fault.
    pub fn clear(&mut self, site: &mut Site) {
        info!("FAULTS END");
        site.switchboard.heal();
        for machine in &mut site.machines {
            machine.clock.set_epoch(EPOCH);
            if let Some((disk, until)) = &mut machine.down {
                mend(disk);
                *until = Instant::ZERO;
            }
        }
        for node in site.nodes() {
            node.server.shards.thaw();
            node.disk_due = Instant::ZERO;
            mend(&node.store.disk);
        }
    }
}

fn mend(disk: &Simulated) {
    let operations = FAILING.into_iter().chain([Operation::Read]);
    operations.for_each(|operation| disk.set_failure_rate(operation, 0.0));
    disk.set_capacity(None);
}
