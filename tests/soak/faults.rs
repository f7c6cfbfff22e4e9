//! Storms of overlapping faults, all within what midge promises to survive.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;

use crate::Plan;
use crate::cluster::{Cluster, SERVERS, STEADY, Verdict};
use crate::damage::{BLOCKS, CHECKPOINTS, JOURNAL, harm};
use crate::history::Recorder;
use crate::network::{Cut, Network};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fault {
    /// Between two sets of servers. One may be in neither, and reach both.
    Partition,
    OneWay,
    /// Of up to three servers, and so of a quorum.
    Kill,
    Stop,
    Freeze,
    FullDisk,
    /// A server is killed, and starts again with flipped bits in any of its files.
    Damage,
    /// Bits flip in the blocks of the steady server, as it runs.
    Rot,
}

const ALL: [Fault; 8] = {
    use Fault::*;
    [Partition, OneWay, Kill, Stop, Freeze, FullDisk, Damage, Rot]
};

enum Remedy {
    Mend(Cut),
    Start(usize),
    Thaw(usize),
    Free(usize),
}

pub struct Weather<'a> {
    pub counts: BTreeMap<Fault, usize>,
    pub flipped_bits: usize,
    /// Each fault comes once before any comes again.
    deck: Vec<Fault>,
    /// Of a storm's worst part.
    longest: Duration,
    random: Rng,
    network: Network,
    recorder: &'a Recorder,
}

impl<'a> Weather<'a> {
    pub fn new(plan: &Plan, network: Network, recorder: &'a Recorder) -> Self {
        let longest = (plan.length / 8).clamp(Duration::from_secs(4), Duration::from_secs(25));
        let (counts, random) = (BTreeMap::new(), Rng::with_seed(plan.seed));
        Self { counts, flipped_bits: 0, deck: Vec::new(), longest, random, network, recorder }
    }

    pub fn has_had_every_fault(&self) -> bool {
        self.counts.len() == ALL.len()
    }

    /// Begins a few faults and ends them all. Returns the server whose files it has damaged.
    pub fn storm(&mut self, cluster: &mut Cluster) -> Verdict<Option<usize>> {
        if self.deck.is_empty() {
            self.deck = ALL.into();
            self.random.shuffle(&mut self.deck);
        }
        let mut faults = self.deck.split_off(self.deck.len().saturating_sub(3));
        // It comes first and alone. Damage to a last commit looks like a torn write, which is safe
        // only if the other servers have had the time to share what was in it.
        faults.sort_by_key(|fault| *fault != Fault::Damage);
        let damaged = faults.contains(&Fault::Damage).then(|| self.mortals(cluster)[0]);

        let mut remedies = Vec::new();
        for fault in faults {
            *self.counts.entry(fault).or_default() += 1;
            remedies.extend(self.begin(fault, damaged, cluster)?);
            cluster.pass(self.up_to(self.longest / 8))?;
        }
        // Some end before anyone has noticed, and some outlast every timeout.
        cluster.pass(self.up_to(self.longest))?;
        self.random.shuffle(&mut remedies);
        for remedy in remedies {
            self.apply(remedy, cluster)?;
            cluster.pass(self.up_to(self.longest / 16))?;
        }
        Ok(damaged)
    }

    fn begin(
        &mut self,
        fault: Fault,
        damaged: Option<usize>,
        cluster: &mut Cluster,
    ) -> Verdict<Vec<Remedy>> {
        let mut chosen = Vec::from_iter(0..SERVERS);
        self.random.shuffle(&mut chosen);
        let (candidates, most) = match fault {
            Fault::Partition | Fault::OneWay => return Ok(vec![self.part(fault, &chosen)]),
            Fault::Kill => (self.mortals(cluster), 3),
            Fault::Stop => (self.mortals(cluster), 1),
            Fault::Freeze => (self.running(cluster), 2),
            Fault::FullDisk => (chosen, 3),
            Fault::Damage => (Vec::from_iter(damaged), 1),
            Fault::Rot => (vec![STEADY], 1),
        };
        let victims = &candidates[..self.random.usize(1..=most).min(candidates.len())];
        self.recorder.note(format!("{fault:?} of {victims:?}"));
        let mut remedies = Vec::new();
        for &victim in victims {
            remedies.extend(self.strike(fault, victim, cluster)?);
        }
        Ok(remedies)
    }

    fn part(&mut self, fault: Fault, servers: &[usize]) -> Remedy {
        let (near, far) = servers.split_at(self.random.usize(1..SERVERS));
        let far = &far[usize::from(far.len() > 1 && self.random.u8(..3) == 0)..];
        self.recorder.note(format!("{fault:?} from {near:?} to {far:?}"));
        let mut pairs = Vec::from_iter(near.iter().flat_map(|&a| far.iter().map(move |&b| [a, b])));
        if fault == Fault::Partition {
            pairs.extend(pairs.clone().into_iter().map(|[a, b]| [b, a]));
        }
        Remedy::Mend(self.network.cut(&pairs))
    }

    fn strike(
        &mut self,
        fault: Fault,
        victim: usize,
        cluster: &mut Cluster,
    ) -> Verdict<Option<Remedy>> {
        let server = &mut cluster.servers[victim];
        match fault {
            Fault::Kill => server.kill().map(|()| Some(Remedy::Start(victim))),
            Fault::Stop => server.stop().map(|()| Some(Remedy::Start(victim))),
            Fault::Freeze => server.signal(libc::SIGSTOP).map(|()| Some(Remedy::Thaw(victim))),
            Fault::FullDisk => {
                server.disk.fill();
                Ok(Some(Remedy::Free(victim)))
            }
            Fault::Damage => self.damage(victim, cluster).map(|()| None),
            Fault::Rot => self.rot(victim, cluster).map(|()| None),
            Fault::Partition | Fault::OneWay => unreachable!("it befalls no one server"),
        }
    }

    fn damage(&mut self, victim: usize, cluster: &mut Cluster) -> Verdict {
        // How much of it is used depends on the files, and must not change the later faults.
        let mut random = self.random.fork();
        let server = &mut cluster.servers[victim];
        server.kill()?;
        let mut folders = [JOURNAL, CHECKPOINTS, BLOCKS];
        random.shuffle(&mut folders);
        let wanted = random.usize(1..=folders.len());
        let harmed = folders.into_iter().map(|folder| harm(&server.store(), folder, &mut random));
        self.note_flips(harmed.filter(|it| !it.is_empty()).take(wanted).flatten().collect())?;
        cluster.pass(Duration::from_secs(1))?;
        self.apply(Remedy::Start(victim), cluster)
    }

    fn rot(&mut self, victim: usize, cluster: &mut Cluster) -> Verdict {
        let mut random = self.random.fork();
        let store = cluster.servers[victim].store();
        // A checkpoint may just have replaced the files that were chosen.
        cluster.until(|_| self.note_flips(harm(&store, BLOCKS, &mut random)))
    }

    fn note_flips(&mut self, places: Vec<String>) -> Verdict {
        if places.is_empty() {
            return Err("there is no file to damage".into());
        }
        self.flipped_bits += places.len();
        self.recorder.note_quietly(format!("flipped {}", places.join(", ")));
        Ok(())
    }

    fn apply(&mut self, remedy: Remedy, cluster: &mut Cluster) -> Verdict {
        let note = match remedy {
            Remedy::Mend(cut) => {
                self.network.mend(cut);
                "mended a cut".into()
            }
            Remedy::Start(server) => {
                cluster.servers[server].start();
                format!("started s{server}")
            }
            Remedy::Thaw(server) => {
                cluster.servers[server].signal(libc::SIGCONT)?;
                format!("thawed s{server}")
            }
            Remedy::Free(server) => {
                cluster.servers[server].disk.free();
                format!("freed the disk of s{server}")
            }
        };
        self.recorder.note_quietly(note);
        Ok(())
    }

    /// In a random order.
    fn running(&mut self, cluster: &Cluster) -> Vec<usize> {
        let running = cluster.servers.iter().filter(|server| server.process.is_some());
        let mut numbers = Vec::from_iter(running.map(|server| server.number));
        self.random.shuffle(&mut numbers);
        numbers
    }

    fn mortals(&mut self, cluster: &Cluster) -> Vec<usize> {
        self.running(cluster).into_iter().filter(|&server| server != STEADY).collect()
    }

    fn up_to(&mut self, longest: Duration) -> Duration {
        longest.mul_f64(self.random.f64())
    }
}
