//! What befalls the machines and the network in a storm.

use std::time::Duration;

use fastrand::Rng;
use jiff::{SignedDuration, Timestamp};
use midge_shards::Instant;
use midge_storage::disk::{Operation, SECTOR, Simulated};
use tracing::info;

use super::site::{EPOCH, Site};

/// Damage to a last commit cannot be told from a torn write, until a later one vouches for it.
const VOUCHING: Duration = Duration::from_millis(600);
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
    SlowDisk,
    FailingDisk,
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
    random: Rng,
}

impl Mishap {
    pub const ALL: [Self; 18] = [
        Self::Partition,
        Self::OneWay,
        Self::Loss,
        Self::Pause,
        Self::ClockJump,
        Self::Kill,
        Self::CleanStop,
        Self::PowerCut,
        Self::Blackout,
        Self::SlowDisk,
        Self::FailingDisk,
        Self::Damage,
        Self::Wipe,
        Self::StepDown,
        Self::Scale,
        Self::Move,
        Self::PeerRemoval,
        Self::ServerRemoval,
    ];

    /// Those that `MIDGE_FAULTS` lists, or else all.
    pub fn chosen() -> Vec<Self> {
        let Ok(names) = std::env::var("MIDGE_FAULTS") else { return Self::ALL.into() };
        let named = |name| Self::ALL.into_iter().find(|it| format!("{it:?}") == name).expect(name);
        names.split(',').map(named).collect()
    }
}

impl Weather {
    pub fn new(victims: Vec<usize>, random: Rng) -> Self {
        Self { victims, latest_epoch: EPOCH, random }
    }

    /// Returns how long there must be no other.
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
            }
            (Mishap::Kill, _) => site.end(one, Simulated::kill, until),
            (Mishap::CleanStop, Some(node)) => node.stop(now),
            (Mishap::PowerCut, _) => {
                some.iter().for_each(|&it| site.end(it, Simulated::crash, until))
            }
            (Mishap::Blackout, _) => {
                for number in 0..count {
                    let until = now + Duration::from_millis(self.random.u64(..1000));
                    site.end(number, Simulated::crash, until);
                }
            }
            (Mishap::SlowDisk, Some(node)) => node.disk_due = until,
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
                (0..self.random.u8(1..4)).for_each(|_| self.damage(&node.store.disk));
                site.machines[one].is_harmed = true;
                return VOUCHING;
            }
            (Mishap::Wipe, _) => site.end(one, |_| Simulated::new(self.random.u64(..)), until),
            _ => {}
        }
        Duration::ZERO
    }

    /// Ends every fault.
    pub fn clear(&mut self, site: &mut Site) {
        info!("FAULTS END");
        site.switchboard.heal();
        for machine in &mut site.machines {
            machine.clock.set_epoch(EPOCH);
            machine.down.iter_mut().for_each(|(_, until)| *until = Instant::ZERO);
        }
        for node in site.nodes() {
            node.server.shards.thaw();
            node.disk_due = Instant::ZERO;
            mend(&node.store.disk);
        }
    }

    fn damage(&mut self, disk: &Simulated) {
        let directory = self.random.choice(["journal", "blocks", "checkpoints"]).unwrap();
        let mut files = disk.files();
        files.retain(|path| path.starts_with(format!("/store/{directory}")));
        // Most of a segment is zeroes that nobody will read.
        files.retain(|path| disk.bytes(path).iter().any(|&byte| byte != 0));
        let Some(path) = self.random.choice(files) else { return };
        let random = &mut self.random;
        disk.tamper(&path, |bytes| {
            let used: Vec<_> = (0..bytes.len()).filter(|&at| bytes[at] != 0).collect();
            let (at, how) = (random.choice(used).expect("it is not blank"), random.u8(..4));
            info!("FAULT of kind {how} at {at} of {path:?}");
            match how {
                0 if directory != "journal" => bytes.truncate(at),
                1 => bytes.chunks_mut(SECTOR).nth(at / SECTOR).expect("it is there").fill(0),
                _ => bytes[at] ^= 1 << random.u8(..8),
            }
        });
    }
}

fn mend(disk: &Simulated) {
    FAILING.into_iter().for_each(|operation| disk.set_failure_rate(operation, 0.0));
}
