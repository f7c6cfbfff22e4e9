//! What each item costs at a usual size, and at ten times that.

use std::fmt::{self, Display, Formatter};

use serde::Serialize;

use super::markdown::{quantity, rounded};
use super::table::Table;
use crate::load::growth::Cost;
use crate::machine::Machine;
use crate::metric::Metric;
use crate::statistics::Summary;
use crate::workloads::Series;

#[derive(Serialize)]
pub struct GrowthReport {
    pub machine: Machine,
    pub measured: String,
    pub rounds: usize,
    pub rows: Vec<Growth>,
}

#[derive(Serialize)]
pub struct Growth {
    series: &'static str,
    title: &'static str,
    step: &'static str,
    metric: Metric,
    size: u64,
    usual: Summary,
    tenfold: Summary,
}

impl Growth {
    /// A row for each step. Every round has the same steps.
    pub fn of(series: &Series, size: u64, usual: &[Vec<Cost>], tenfold: &[Vec<Cost>]) -> Vec<Self> {
        let row = |(at, &Cost { step, metric, .. }): (usize, &Cost)| {
            let [usual, tenfold] =
                [usual, tenfold].map(|rounds| rounds.iter().map(|costs| costs[at].each).collect());
            Self { series: series.name, title: series.title, step, metric, size, usual, tenfold }
        };
        usual[0].iter().enumerate().map(row).collect()
    }
}

impl Display for GrowthReport {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let Machine { processor, cpu_count, kernel, .. } = &self.machine;
        writeln!(f, "- Machine: {processor}, {cpu_count} CPUs, {kernel}")?;
        writeln!(f, "- Measured: {}; medians of {} rounds", self.measured, self.rounds)?;
        writeln!(f, "- Server CPU time or memory for each: a ratio of 1 is linear, 10 quadratic")?;
        let mut table = Table::new(&["For each", "Usual size", "There", "At ten times", "Ratio"]);
        for Growth { title, step, metric, size, usual, tenfold, .. } in &self.rows {
            table.push(vec![
                format!("{title}: {step}"),
                size.to_string(),
                quantity(*metric, usual.median),
                quantity(*metric, tenfold.median),
                rounded(tenfold.median / usual.median),
            ]);
        }
        write!(f, "{table}")
    }
}
