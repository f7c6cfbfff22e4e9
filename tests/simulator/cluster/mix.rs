//! What a seed's run is made of. Each draws a few kinds of client and of fault, so that it is short
//! and each kind has room to act, and over many seeds all of them meet.

use fastrand::Rng;
use midge_raft::Limits;

use super::disasters::Disaster;
use super::faults::Mishap;

#[derive(Debug)]
pub struct Mix {
    /// The servers that have JetStream.
    pub peers: usize,
    /// Those that streams may have. The first is that of any that are not scaled.
    pub replica_counts: &'static [usize],
    /// A minority of every group, whose data may be lost.
    pub victims: Vec<usize>,
    pub outpost: Option<Outpost>,
    pub pool_size: i32,
    pub lanes: &'static str,
    pub max_payload: usize,
    pub limits: Limits,
    /// Beside the register's clients, which every run has.
    pub casts: Vec<Cast>,
    pub storms: Vec<Storm>,
    /// It comes last.
    pub disaster: Option<Disaster>,
}

/// A server without JetStream, that some clients come through.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outpost {
    Leaf,
    Gateway,
}

/// A kind of client, with streams and checks of its own.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cast {
    Ledger,
    Publishers,
    Steering,
    Copies,
    Restores,
}

#[derive(Clone, Debug)]
pub struct Storm {
    pub mishaps: Vec<Mishap>,
    /// Of clients.
    pub moves: usize,
    pub moves_per_mishap: usize,
}

impl Mix {
    /// Its storms choose from `mishaps`.
    pub fn draw(seed: u64, mishaps: &[Mishap], random: &mut Rng) -> Self {
        let (peers, replica_counts, victims): (_, &[_], _) = match seed % 6 {
            0 | 2 => (3, &[3], 1),
            1 => (5, &[3, 3, 5], 1),
            3 => (5, &[3, 1, 2, 3, 5], 0),
            4 if seed % 12 == 4 => (3, &[3, 1, 2, 3], 0),
            4 => (3, &[3, 2, 2], 0),
            _ => (5, &[5], 2),
        };
        let has_everything = seed % 50 < 2;
        let others = [Cast::Publishers, Cast::Steering, Cast::Copies, Cast::Restores];
        let mut casts = Vec::from(others);
        casts.retain(|_| has_everything || random.u8(..4) == 0);
        if has_everything || casts.is_empty() || random.bool() {
            casts.push(Cast::Ledger);
        }
        let count = if random.u8(..8) == 0 { 2 } else { 1 };
        let storm = |_| {
            let kinds = if has_everything { mishaps.len() } else { random.usize(2..=8) };
            Storm {
                mishaps: random.choose_multiple(mishaps.iter().copied(), kinds),
                moves: 160 + 30 * casts.len(),
                moves_per_mishap: if has_everything { 8 } else { random.usize(6..24) },
            }
        };
        let storms = (0..count).map(storm).collect();
        let outposts = [Outpost::Leaf, Outpost::Gateway];
        let outpost = random.choice(outposts).filter(|_| random.u8(..5) == 0);
        let mut mix = Self {
            peers,
            replica_counts,
            victims: random.choose_multiple(0..peers, victims),
            outpost,
            pool_size: random.choice([-1, 1]).unwrap(),
            lanes: if seed % 5 == 2 { "200" } else { "false" },
            // Servers then send each other entries in pieces. A leaf could get no long answer.
            max_payload: if outpost.is_none() && random.bool() { 16 << 10 } else { 1 << 20 },
            limits: limits(random),
            casts,
            storms,
            disaster: None,
        };
        // Schedules fire all through a run, and a snapshot ends only if it is the faster.
        if mix.casts.contains(&Cast::Publishers) {
            mix.limits.catch_up_per_second = mix.limits.catch_up_per_second.max(512 << 10);
        }
        let possible = Vec::from_iter(Disaster::ALL.into_iter().filter(|it| it.suits(&mix)));
        let has_every_fault = mishaps.len() == Mishap::ALL.len();
        mix.disaster = random.choice(possible).filter(|_| has_every_fault && random.u8(..4) == 0);
        mix
    }

    pub fn fewest_replicas(&self) -> usize {
        *self.replica_counts.iter().min().expect("there are some")
    }
}

/// Mostly so small that a laggard needs a snapshot, and that one lasts until the next fault.
fn limits(random: &mut Rng) -> Limits {
    let usual = Limits::default();
    let mut any = |small, medium, usual| random.choice([small, medium, usual]).unwrap();
    Limits {
        unapplied: any(8 << 10, 64 << 10, usual.unapplied),
        retained_total: any(2 << 10, 16 << 10, usual.retained_total),
        batch: any(512, 8 << 10, usual.batch),
        part: any(512, 4 << 10, usual.part),
        catch_up_per_second: any(32 << 10, 256 << 10, usual.catch_up_per_second),
        ..usual
    }
}
