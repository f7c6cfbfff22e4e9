//! The shapes that `--shards` measures at each count.

use super::links::ROUTE;
use super::{PLAIN, Setup, Workload};
use crate::load::{Layout, Measure};

pub struct Sweep {
    pub name: &'static str,
    pub title: &'static str,
    layout: Layout,
    setup: Setup,
}

impl Sweep {
    pub fn at(&self, shards: usize) -> Workload {
        Workload {
            name: self.name,
            title: self.title,
            setup: Setup { shards, ..self.setup },
            measure: Measure::Spread { layout: self.layout, shards },
            goals: &[],
        }
    }
}

pub static SWEEPS: &[Sweep] = &[
    Sweep {
        name: "pairs",
        title: "Pairs, each on one shard",
        layout: Layout::PairsTogether,
        setup: PLAIN,
    },
    Sweep {
        name: "pairs-apart",
        title: "Pairs, across shards",
        layout: Layout::PairsApart,
        setup: PLAIN,
    },
    Sweep { name: "fan-in", title: "All to one subscriber", layout: Layout::FanIn, setup: PLAIN },
    Sweep {
        name: "pairs-route",
        title: "Pairs, across a route",
        layout: Layout::PairsTogether,
        setup: ROUTE,
    },
    Sweep {
        name: "pairs-lanes",
        title: "Pairs, across a route with lanes",
        layout: Layout::PairsTogether,
        setup: Setup { lanes: true, ..ROUTE },
    },
];
