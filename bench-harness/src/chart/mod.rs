//! Each workload's headline ratio, as a chart. `Display` gives it as SVG.
//!
//! It is always made from a report's JSON, so a saved run gives the same chart as a fresh one.

mod scale;
mod svg;

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::metric::Metric;

/// A workload's headline is the first of these that it has a goal for, or else the first it has.
const HEADLINES: [(Metric, &str); 11] = [
    (Metric::Rate, "rate"),
    (Metric::ServerCpu, "CPU"),
    (Metric::P99, "p99"),
    (Metric::Outage, "outage"),
    (Metric::Reconnect, "reconnect"),
    (Metric::Memory, "memory"),
    (Metric::ConnectionMemory, "memory"),
    (Metric::ConsumerMemory, "memory"),
    (Metric::Restart, "restart"),
    (Metric::IdleCpu, "idle CPU"),
    (Metric::Elections, "elections"),
];

#[derive(Default)]
pub struct Chart {
    bars: Vec<Bar>,
    captions: Vec<String>,
}

struct Bar {
    label: String,
    ratio: Ratio,
}

/// JSON has `null` for a ratio to zero.
#[derive(Clone, Copy, Deserialize)]
struct Ratio {
    median: Option<f64>,
    min: Option<f64>,
    max: Option<f64>,
}

#[derive(Deserialize)]
struct Saved {
    machine: Machine,
    versions: Versions,
    rounds: usize,
    workloads: Vec<Outcome>,
}

#[derive(Deserialize)]
struct Machine {
    processor: String,
    cpu_count: usize,
    kernel: String,
}

#[derive(Deserialize)]
struct Versions {
    midge: String,
    peer: String,
    nats: Option<String>,
}

#[derive(Deserialize)]
struct Outcome {
    title: String,
    jetstream: bool,
    metrics: BTreeMap<Metric, Comparison>,
    /// Only a sweep has these.
    shards: Option<usize>,
    cpus: Option<Cpus>,
}

#[derive(Deserialize)]
struct Cpus {
    is_shared: bool,
}

#[derive(Deserialize)]
struct Comparison {
    ratio: Ratio,
    goal: Option<IgnoredAny>,
}

impl Chart {
    pub fn add(&mut self, json: &str) -> Result<()> {
        let Saved { machine, versions, rounds, workloads } =
            serde_json::from_str(json).context("it is not the JSON of a run beside the peer")?;
        ensure!(!workloads.is_empty(), "it has no workloads");
        for workload in &workloads {
            self.bars.push(workload.headline()?);
        }
        let Machine { processor, cpu_count, kernel } = machine;
        let Versions { midge, peer, nats } = versions;
        let cli = nats.map(|version| format!(", nats CLI {version}")).unwrap_or_default();
        for caption in [
            format!("{processor}, {cpu_count} CPUs, {kernel}"),
            format!("{midge} against {peer}{cli}; rounds: {rounds}"),
        ] {
            if !self.captions.contains(&caption) {
                self.captions.push(caption);
            }
        }
        Ok(())
    }
}

impl Outcome {
    fn headline(&self) -> Result<Bar> {
        // Elsewhere the load can be the limit on the rate.
        let rate_counts = self.jetstream || self.shards.is_some();
        let measured = HEADLINES.iter().filter(|it| it.0 != Metric::Rate || rate_counts);
        let measured =
            measured.filter_map(|(metric, name)| Some((self.metrics.get(metric)?, name)));
        let (comparison, name) =
            measured
                .min_by_key(|(comparison, _)| comparison.goal.is_none())
                .with_context(|| format!("{:?} has no ratio to draw", self.title))?;
        let kind = if self.jetstream { "JetStream: " } else { "" };
        let shards = self.shards.map(|count| format!(", at {count}")).unwrap_or_default();
        let is_shared = self.cpus.as_ref().is_some_and(|it| it.is_shared);
        let shared = if is_shared { " on shared CPUs" } else { "" };
        let label = format!("{kind}{}{shards}{shared} ({name})", self.title.replace('`', ""));
        Ok(Bar { label, ratio: comparison.ratio })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn run(title: &str, jetstream: bool, metrics: Value) -> String {
        let machine = json!({"processor": "Z80", "cpu_count": 2, "kernel": "Linux 7"});
        let workloads = json!([{"title": title, "jetstream": jetstream, "metrics": metrics}]);
        let versions = json!({"midge": "midge 1", "peer": "nats-server 2"});
        json!({"machine": machine, "versions": versions, "rounds": 3, "workloads": workloads})
            .to_string()
    }

    fn compared(ratio: f64, goal: Option<f64>) -> Value {
        json!({"ratio": {"median": ratio, "min": ratio / 2.0, "max": ratio * 2.0}, "goal": goal})
    }

    #[test]
    fn the_headline_is_what_has_a_goal_or_else_what_leads_the_table() {
        let metrics = |goal| {
            json!({
                "messages_per_second": compared(2.0, None),
                "server_cpu_ns_per_message": compared(3.0, None),
                "latency_p99_ns": compared(4.0, goal),
            })
        };
        let mut chart = Chart::default();
        for (jetstream, goal) in [(true, None), (false, None), (false, Some(1.0))] {
            chart.add(&run("`A`", jetstream, metrics(goal))).unwrap();
        }
        let bars: Vec<_> = chart.bars.iter().map(|it| (&*it.label, it.ratio.median)).collect();
        let expected = [("JetStream: A (rate)", 2.0), ("A (CPU)", 3.0), ("A (p99)", 4.0)];
        assert_eq!(bars, expected.map(|(label, ratio)| (label, Some(ratio))));
        assert_eq!(chart.captions.len(), 2, "runs that are alike share their captions");
    }

    #[test]
    fn a_loss_has_its_own_colour_and_a_ratio_to_zero_has_no_bar() {
        let bars = |ratio| {
            let mut chart = Chart::default();
            let metrics = json!({"resident_bytes": compared(ratio, None)});
            chart.add(&run("<a> & b", false, metrics)).unwrap();
            let svg = chart.to_string();
            assert!(svg.contains("&lt;a&gt; &amp; b") && !svg.contains("NaN"), "{svg}");
            [svg::WIN, svg::LOSS].map(|colour| svg.matches(colour).count())
        };
        assert_eq!([3.0, 0.9, f64::INFINITY, 0.0].map(bars), [[1, 0], [0, 1], [0, 0], [0, 0]]);
    }

    #[test]
    fn other_json_is_refused() {
        let error = Chart::default().add(r#"{"rows": []}"#).unwrap_err();
        assert!(error.to_string().contains("not the JSON of a run"), "{error}");
    }
}
