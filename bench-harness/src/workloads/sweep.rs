//! The shapes that `--shards` measures at each count.

use super::{PLAIN, Setup, Workload};
use crate::load::{Layout, Measure};

pub struct Sweep {
    pub name: &'static str,
    pub title: &'static str,
    layout: Layout,
}

impl Sweep {
    pub fn at(&self, shards: usize) -> Workload {
        Workload {
            name: self.name,
            title: self.title,
            setup: Setup { shards, ..PLAIN },
            measure: Measure::Spread { layout: self.layout, shards },
            goals: &[],
        }
    }
}

pub static SWEEPS: &[Sweep] = &[
    Sweep { name: "pairs", title: "Pairs, each on one shard", layout: Layout::PairsTogether },
    Sweep { name: "pairs-apart", title: "Pairs, across shards", layout: Layout::PairsApart },
    Sweep { name: "fan-in", title: "All to one subscriber", layout: Layout::FanIn },
];
