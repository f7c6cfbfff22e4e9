//! JetStream on one server, where the goals are set on the rate.

use super::{PLAIN, Setup, Workload};
use crate::load::{Measure, StreamMode};
use crate::metric::Goal::Ratio;
use crate::metric::Metric::{ConsumerMemory, Memory, P50, P99, Rate, Restart};

/// midge flushes before it acknowledges, and nats-server every two minutes.
const DEFAULTS: Setup = Setup { jetstream: true, ..PLAIN };
const BOTH_FLUSH: Setup = Setup { peer_config: "jetstream { sync_interval: always }", ..DEFAULTS };
const NEITHER_FLUSHES: Setup =
    Setup { midge_config: "jetstream { sync_interval: 2m }", ..DEFAULTS };

const fn store(connections: usize, in_flight: u64) -> Measure {
    Measure::Store { connections, in_flight }
}

pub static WORKLOADS: &[Workload] = &[
    Workload {
        name: "js-one-sync",
        title: "One publish in flight; both flush",
        setup: BOTH_FLUSH,
        measure: store(1, 1),
        goals: &[(Rate, Ratio(1.5))],
    },
    Workload {
        name: "js-32-sync",
        title: "32 connections, one each; both flush",
        setup: BOTH_FLUSH,
        measure: store(32, 1),
        goals: &[(Rate, Ratio(15.0))],
    },
    Workload {
        name: "js-500-sync",
        title: "500 in flight; both flush",
        setup: BOTH_FLUSH,
        measure: store(1, 500),
        goals: &[(Rate, Ratio(150.0))],
    },
    // A lone publisher waits for the disk each time, so this is the one that midge loses.
    Workload {
        name: "js-one",
        title: "One publish in flight; only midge flushes",
        setup: DEFAULTS,
        measure: store(1, 1),
        goals: &[],
    },
    Workload {
        name: "js-32",
        title: "32 connections, one each; only midge flushes",
        setup: DEFAULTS,
        measure: store(32, 1),
        goals: &[(Rate, Ratio(1.2))],
    },
    Workload {
        name: "js-500",
        title: "500 in flight; only midge flushes",
        setup: DEFAULTS,
        measure: store(1, 500),
        goals: &[(Rate, Ratio(4.0))],
    },
    Workload {
        name: "js-one-interval",
        title: "One publish in flight; neither flushes",
        setup: NEITHER_FLUSHES,
        measure: store(1, 1),
        goals: &[(Rate, Ratio(1.0))],
    },
    Workload {
        name: "js-pull",
        title: "Pull in batches of 500, each acknowledged",
        setup: DEFAULTS,
        measure: Measure::Pull { batch: 500 },
        goals: &[(Rate, Ratio(5.0))],
    },
    Workload {
        name: "js-core-latency",
        title: "Core round trips beside 500 in flight",
        setup: DEFAULTS,
        measure: Measure::EchoBesideStore { in_flight: 500 },
        goals: &[(P50, Ratio(1.0)), (P99, Ratio(1.0))],
    },
    // As `js-one`: each message waits for the disk, on midge alone.
    Workload {
        name: "nats-js-pub-sync",
        title: "`nats bench js pub sync`",
        setup: DEFAULTS,
        measure: Measure::NatsBenchStream(StreamMode::PublishSync),
        goals: &[],
    },
    Workload {
        name: "nats-js-pub",
        title: "`nats bench js pub async`",
        setup: DEFAULTS,
        measure: Measure::NatsBenchStream(StreamMode::PublishAsync),
        goals: &[(Rate, Ratio(1.0))],
    },
    Workload {
        name: "nats-js-pub-atomic",
        title: "`nats bench js pub atomic`",
        setup: DEFAULTS,
        measure: Measure::NatsBenchStream(StreamMode::PublishAtomic),
        goals: &[(Rate, Ratio(1.0))],
    },
    Workload {
        name: "nats-js-pub-fast",
        title: "`nats bench js pub fast`",
        setup: DEFAULTS,
        measure: Measure::NatsBenchStream(StreamMode::PublishFast),
        goals: &[(Rate, Ratio(1.0))],
    },
    Workload {
        name: "nats-js-consume",
        title: "`nats bench js consume`",
        setup: DEFAULTS,
        measure: Measure::NatsBenchStream(StreamMode::Consume),
        goals: &[(Rate, Ratio(1.0))],
    },
    Workload {
        name: "nats-js-fetch",
        title: "`nats bench js fetch`",
        setup: DEFAULTS,
        measure: Measure::NatsBenchStream(StreamMode::Fetch),
        goals: &[(Rate, Ratio(1.0))],
    },
    Workload {
        name: "nats-js-ordered",
        title: "`nats bench js ordered`",
        setup: DEFAULTS,
        measure: Measure::NatsBenchStream(StreamMode::Ordered),
        goals: &[(Rate, Ratio(1.0))],
    },
    Workload {
        name: "nats-js-get-sync",
        title: "`nats bench js get sync`",
        setup: DEFAULTS,
        measure: Measure::NatsBenchStream(StreamMode::GetSync),
        goals: &[(Rate, Ratio(1.0))],
    },
    Workload {
        name: "nats-js-get-batch",
        title: "`nats bench js get batch`",
        setup: DEFAULTS,
        measure: Measure::NatsBenchStream(StreamMode::GetBatch),
        goals: &[(Rate, Ratio(1.0))],
    },
    // As `js-one`: each message waits for the disk, on midge alone.
    Workload {
        name: "nats-kv-put",
        title: "`nats bench kv put`",
        setup: DEFAULTS,
        measure: Measure::NatsBenchStream(StreamMode::KvPut),
        goals: &[],
    },
    Workload {
        name: "nats-kv-get",
        title: "`nats bench kv get`",
        setup: DEFAULTS,
        measure: Measure::NatsBenchStream(StreamMode::KvGet),
        goals: &[(Rate, Ratio(1.0))],
    },
    Workload {
        name: "js-subjects",
        title: "A stream of 2 million subjects",
        setup: DEFAULTS,
        measure: Measure::Subjects(2_000_000),
        goals: &[(Memory, Ratio(2.0)), (Restart, Ratio(2.0))],
    },
    Workload {
        name: "js-consumers",
        title: "5,000 consumers",
        setup: DEFAULTS,
        measure: Measure::Consumers(5000),
        goals: &[(ConsumerMemory, Ratio(4.0))],
    },
];

/// The footprints again, where fixed costs such as caches weigh more.
pub static SMALLER: &[Workload] = &[
    Workload {
        name: "js-subjects-1m",
        title: "A stream of 1 million subjects",
        setup: DEFAULTS,
        measure: Measure::Subjects(1_000_000),
        goals: &[(Memory, Ratio(2.0)), (Restart, Ratio(2.0))],
    },
    Workload {
        name: "js-consumers-900",
        title: "900 consumers",
        setup: DEFAULTS,
        measure: Measure::Consumers(900),
        goals: &[(ConsumerMemory, Ratio(4.0))],
    },
];
