//! The results of a run. `Serialize` gives them as JSON, and `Display` as Markdown.

mod growth;
mod markdown;
mod sweep;
mod table;

use std::collections::BTreeMap;

use serde::Serialize;

pub use self::growth::{Growth, GrowthReport};
pub use self::markdown::rounded;
pub use self::sweep::{Step, SweepReport};
use crate::machine::Machine;
use crate::metric::{Goal, Metric, Sample};
use crate::statistics::Summary;
use crate::workloads::Workload;

#[derive(Serialize)]
pub struct Report {
    pub machine: Machine,
    /// The kind that JetStream's stores were on, if there were any.
    pub filesystem: Option<String>,
    pub versions: Versions,
    pub rounds: usize,
    pub seconds: f64,
    pub workloads: Vec<Outcome>,
}

#[derive(Serialize)]
pub struct Versions {
    pub midge: String,
    pub peer: String,
    pub nats: Option<String>,
}

#[derive(Serialize)]
pub struct Outcome {
    name: &'static str,
    title: &'static str,
    jetstream: bool,
    metrics: BTreeMap<Metric, Comparison>,
}

#[derive(Serialize)]
struct Comparison {
    midge: Summary,
    peer: Summary,
    /// Taken within each round, where the two servers met the same conditions.
    ratio: Summary,
    goal: Option<Goal>,
    met: Option<bool>,
}

impl Outcome {
    /// Takes a sample of each server for each round.
    pub fn new(workload: &Workload, midge: &[Sample], peer: &[Sample]) -> Self {
        let compare = |&metric: &Metric| {
            let summarise = |samples: &[Sample]| samples.iter().map(|it| it[&metric]).collect();
            let goal = workload.goals.iter().find(|(it, _)| *it == metric).map(|&(_, goal)| goal);
            (metric, Comparison::new(metric, summarise(midge), summarise(peer), goal))
        };
        let metrics = midge[0].keys().map(compare).collect();
        Self {
            name: workload.name,
            title: workload.title,
            jetstream: workload.setup.jetstream && !workload.measure.stores_nothing(),
            metrics,
        }
    }
}

impl Comparison {
    fn new(metric: Metric, midge: Summary, peer: Summary, goal: Option<Goal>) -> Self {
        let rounds = midge.rounds.iter().zip(&peer.rounds);
        let ratio: Summary = rounds.map(|(&midge, &peer)| metric.ratio(midge, peer)).collect();
        let met = goal.map(|goal| match goal {
            Goal::Ratio(least) => ratio.median >= least,
            Goal::Under(limit) => midge.median < limit,
        });
        Self { midge, peer, ratio, goal, met }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn compare(metric: Metric, goal: Goal) -> Comparison {
        let (midge, peer) = ([10.0, 20.0, 50.0], [80.0, 40.0, 100.0]);
        Comparison::new(metric, midge.into_iter().collect(), peer.into_iter().collect(), Some(goal))
    }

    #[test]
    fn ratios_pair_the_rounds_and_a_win_is_above_one() {
        assert_eq!(compare(Metric::ServerCpu, Goal::Ratio(1.0)).ratio.rounds, [8.0, 2.0, 2.0]);
        assert_eq!(compare(Metric::Rate, Goal::Ratio(1.0)).ratio.rounds, [0.125, 0.5, 0.5]);
    }

    #[test]
    fn the_median_decides_a_goal() {
        assert_eq!(compare(Metric::ServerCpu, Goal::Ratio(2.0)).met, Some(true));
        assert_eq!(compare(Metric::ServerCpu, Goal::Ratio(2.1)).met, Some(false));
        assert_eq!(compare(Metric::Memory, Goal::Under(21.0)).met, Some(true));
        assert_eq!(compare(Metric::Memory, Goal::Under(20.0)).met, Some(false));
    }
}
