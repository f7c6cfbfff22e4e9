//! The report as tables for people.

use std::fmt::{self, Display, Formatter};

use super::table::Table;
use super::{Comparison, Report};
use crate::metric::{Goal, Metric};

impl Display for Report {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        let Self { machine, filesystem, versions, rounds, seconds, workloads } = self;
        writeln!(
            f,
            "- Machine: {}, {} CPUs, {}",
            machine.processor, machine.cpu_count, machine.kernel
        )?;
        if let Some(filesystem) = filesystem {
            writeln!(f, "- Stores: on {filesystem}")?;
        }
        write!(f, "- Measured: {}; peer: {}", versions.midge, versions.peer)?;
        if let Some(nats) = &versions.nats {
            write!(f, "; nats CLI: {nats}")?;
        }
        writeln!(f, "\n- Rounds: {rounds} of {seconds} s each; figures are medians")?;
        writeln!(f, "- A ratio above 1 favours midge; its lowest and highest rounds follow it")?;

        let compared = |name| Table::new(&[name, "midge", "Peer", "Ratio", "Goal", "Met"]);
        let mut cpu = compared("Server CPU per message");
        let mut rate = Table::new(&["Messages a second", "midge", "Peer", "Ratio"]);
        // A server that waits for the disk spends no CPU on it, so here the rate leads.
        let mut stored = Table::new(&[
            "JetStream, messages a second",
            "midge",
            "Peer",
            "Ratio",
            "Goal",
            "Met",
            "midge CPU each",
            "Peer CPU each",
        ]);
        let mut latency = compared("Round-trip latency");
        let mut conditions = Table::new(&["Conditions at a fixed rate", "midge", "Peer"]);
        let mut footprint = compared("Footprint");
        for workload in workloads {
            for (&metric, comparison) in &workload.metrics {
                let row = |detail| comparison.row(metric, format!("{}{detail}", workload.title));
                match metric {
                    Metric::Rate if workload.jetstream => {
                        let Comparison { midge, peer, .. } = &workload.metrics[&Metric::ServerCpu];
                        let cpu = [midge, peer].map(|it| quantity(Metric::ServerCpu, it.median));
                        stored.push([row(""), cpu.into()].concat());
                    }
                    Metric::ServerCpu if workload.jetstream => {}
                    Metric::ServerCpu => cpu.push(row("")),
                    Metric::Rate => rate.push(row("")[..4].to_vec()),
                    Metric::LoadCpu => {} // Of interest when tuning the harness: JSON only.
                    Metric::P50 => latency.push(row(": p50")),
                    Metric::P99 => latency.push(row(": p99")),
                    Metric::P999 => latency.push(row(": p99.9")),
                    Metric::QuietP99 => latency.push(row(": p99 while quiet")),
                    Metric::P99OverQuiet => latency.push(row(": p99 over its quiet value")),
                    Metric::SendDelay => conditions.push(row(": p99 of send delay")[..3].to_vec()),
                    Metric::Pace => conditions.push(row(": disturbance's pace")[..3].to_vec()),
                    Metric::Memory => footprint.push(row(": memory")),
                    Metric::ConnectionMemory | Metric::ConsumerMemory => {
                        footprint.push(row(": memory for each"))
                    }
                    Metric::Restart => footprint.push(row(": restart after SIGKILL")),
                    Metric::Reconnect => footprint.push(row(": all reconnect")),
                    Metric::ReconnectCpu => footprint.push(row(": CPU for each reconnect")),
                    Metric::Outage => footprint.push(row(": time without acks")),
                    Metric::IdleCpu => footprint.push(row(": CPU")),
                    Metric::Elections => footprint.push(row(": groups with a new leader")),
                }
            }
        }
        write!(f, "{cpu}{rate}{stored}{latency}{conditions}{footprint}")?;

        let comparisons = workloads.iter().flat_map(|workload| workload.metrics.values());
        let goals: Vec<bool> = comparisons.filter_map(|comparison| comparison.met).collect();
        let met = goals.iter().filter(|&&met| met).count();
        writeln!(f, "\nGoals met: {met} of {}.", goals.len())
    }
}

impl Comparison {
    pub(super) fn row(&self, metric: Metric, title: String) -> Vec<String> {
        let [median, min, max] = [self.ratio.median, self.ratio.min, self.ratio.max].map(rounded);
        let goal = self.goal.map(|goal| match goal {
            Goal::Ratio(least) => least.to_string(),
            Goal::Under(limit) => format!("< {}", quantity(metric, limit)),
        });
        vec![
            title,
            quantity(metric, self.midge.median),
            quantity(metric, self.peer.median),
            if min == max { median } else { format!("{median} ({min}–{max})") },
            goal.unwrap_or_default(),
            self.met.map_or("", |met| if met { "yes" } else { "NO" }).to_owned(),
        ]
    }
}

pub fn quantity(metric: Metric, mut value: f64) -> String {
    let (step, units) = match metric {
        Metric::Rate => (1000.0, ["", " k", " M"]),
        Metric::ServerCpu
        | Metric::LoadCpu
        | Metric::P50
        | Metric::P99
        | Metric::P999
        | Metric::QuietP99
        | Metric::SendDelay
        | Metric::Restart
        | Metric::Outage
        | Metric::Reconnect
        | Metric::ReconnectCpu => (1000.0, [" ns", " µs", " ms"]),
        Metric::Memory | Metric::ConnectionMemory | Metric::ConsumerMemory => {
            (1024.0, [" B", " KiB", " MiB"])
        }
        Metric::IdleCpu => return format!("{value:.3}%"),
        Metric::P99OverQuiet => return rounded(value) + "×",
        Metric::Pace => return format!("{value:.0}%"),
        Metric::Elections => return value.to_string(),
    };
    let mut unit = 0;
    while value >= step && unit + 1 < units.len() {
        value /= step;
        unit += 1;
    }
    rounded(value) + units[unit]
}

/// To about three digits. A ratio has no value when midge's figure is 0.
pub fn rounded(value: f64) -> String {
    match value {
        f64::INFINITY => "∞".to_owned(),
        100.0.. => format!("{value:.0}"),
        10.0.. => format!("{value:.1}"),
        _ if value.is_nan() => "n/a".to_owned(),
        _ => format!("{value:.2}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_get_a_fitting_unit() {
        for (metric, value, expected) in [
            (Metric::ServerCpu, 25.04, "25.0 ns"),
            (Metric::P99, 134_400.0, "134 µs"),
            (Metric::P999, 2.5e9, "2500 ms"),
            (Metric::Rate, 3_512_017.0, "3.51 M"),
            (Metric::Memory, 12.0 * 1024.0 * 1024.0, "12.0 MiB"),
            (Metric::IdleCpu, 0.0123, "0.012%"),
        ] {
            assert_eq!(quantity(metric, value), expected);
        }
    }

    #[test]
    fn a_missed_goal_stands_out() {
        let (midge, peer) = ([100.0, 100.0, 50.0], [250.0, 200.0, 400.0]);
        let [midge, peer] = [midge, peer].map(|rounds| rounds.into_iter().collect());
        let comparison = Comparison::new(Metric::ServerCpu, midge, peer, Some(Goal::Ratio(3.0)));
        let row = comparison.row(Metric::ServerCpu, "Publish".into());
        assert_eq!(row, ["Publish", "100 ns", "250 ns", "2.50 (2.00–8.00)", "3", "NO"]);
    }
}
