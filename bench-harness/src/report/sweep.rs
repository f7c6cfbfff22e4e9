//! How the two servers fare as they are given more CPUs.

use std::fmt::{self, Display, Formatter};

use serde::Serialize;

use super::markdown::rounded;
use super::table::Table;
use super::{Outcome, Versions};
use crate::division::Division;
use crate::machine::Machine;
use crate::metric::Metric;
use crate::statistics::Summary;

#[derive(Serialize)]
pub struct SweepReport {
    pub machine: Machine,
    pub versions: Versions,
    pub rounds: usize,
    pub seconds: f64,
    /// By shape, and then by count.
    pub workloads: Vec<Step>,
}

/// One shape at one count of shards.
#[derive(Serialize)]
pub struct Step {
    #[serde(flatten)]
    outcome: Outcome,
    shards: usize,
    cpus: Division,
    /// The rate, as a multiple of that at the first count.
    midge_scaling: f64,
    peer_scaling: f64,
    /// The share of midge's messages that went from one shard to another.
    crossed: Option<Summary>,
}

impl Step {
    pub fn new(
        outcome: Outcome,
        shards: usize,
        cpus: Division,
        crossed: Option<Summary>,
        first: Option<&Self>,
    ) -> Self {
        let rate = &outcome.metrics[&Metric::Rate];
        let base = first.map_or(rate, |first| &first.outcome.metrics[&Metric::Rate]);
        let midge_scaling = rate.midge.median / base.midge.median;
        let peer_scaling = rate.peer.median / base.peer.median;
        Self { outcome, shards, cpus, midge_scaling, peer_scaling, crossed }
    }

    fn row(&self) -> Vec<String> {
        let Division { server, load, is_shared } = &self.cpus;
        let load = if *is_shared { "shared".to_owned() } else { load.len().to_string() };
        let compared = |metric| self.outcome.metrics[&metric].row(metric, String::new());
        let mut row = vec![self.shards.to_string(), server.len().to_string(), load];
        row.extend_from_slice(&compared(Metric::Rate)[1..4]);
        row.extend([self.midge_scaling, self.peer_scaling].map(rounded));
        row.extend_from_slice(&compared(Metric::ServerCpu)[1..4]);
        let crossed = self.crossed.as_ref().map(|it| format!("{:.0}%", 100.0 * it.median));
        row.push(crossed.unwrap_or_default());
        row
    }
}

impl Display for SweepReport {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let Self { machine, versions, rounds, seconds, workloads } = self;
        let Machine { processor, cpu_count, kernel, .. } = machine;
        writeln!(f, "- Machine: {processor}, {cpu_count} CPUs, {kernel}")?;
        writeln!(f, "- Measured: {}; peer: {}", versions.midge, versions.peer)?;
        writeln!(f, "- Rounds: {rounds} of {seconds} s each; figures are medians")?;
        writeln!(f, "- A ratio above 1 favours midge; scaling is the rate over the first row's")?;
        if workloads.iter().any(|it| it.cpus.is_shared) {
            writeln!(
                f,
                "- Too few CPUs: in rows marked \"shared\" the load runs on the server's too, \
                 so they understate scaling"
            )?;
        }
        for steps in workloads.chunk_by(|a, b| a.outcome.name == b.outcome.name) {
            let mut table = Table::new(&[
                "Shards",
                "Server CPUs",
                "Load CPUs",
                "midge a second",
                "Peer a second",
                "Ratio",
                "midge scaling",
                "Peer scaling",
                "midge CPU each",
                "Peer CPU each",
                "Ratio",
                "Crossed shards",
            ]);
            steps.iter().for_each(|step| table.push(step.row()));
            write!(f, "\n{}:\n{table}", steps[0].outcome.title)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::metric::Sample;
    use crate::workloads::SWEEPS;

    #[test]
    fn each_server_scales_over_its_own_first_count() {
        let step = |shards, rates: [f64; 2], first| {
            let [midge, peer] =
                rates.map(|rate| [Sample::from([(Metric::Rate, rate), (Metric::ServerCpu, 50.0)])]);
            let outcome = Outcome::new(&SWEEPS[0].at(shards), &midge, &peer);
            let cpus = Division { server: vec![0, 1], load: vec![0, 1], is_shared: true };
            Step::new(outcome, shards, cpus, Some([0.75].into_iter().collect()), first)
        };
        let first = step(2, [200.0, 100.0], None);
        assert_eq!(
            step(4, [600.0, 150.0], Some(&first)).row().join("|"),
            "4|2|shared|600|150|4.00|3.00|1.50|50.0 ns|50.0 ns|1.00|75%"
        );
    }
}
