//! JetStream on three servers of one host. A message's CPU is that of all three.

use super::{PLAIN, Setup, Workload};
use crate::load::{Fault, Measure};
use crate::metric::Goal::{Ratio, Under};
use crate::metric::Metric::{Elections, IdleCpu, Outage, Rate};

pub const DEFAULTS: Setup =
    Setup { servers: 3, jetstream: true, midge_config: "shards {pin: false}", ..PLAIN };

pub static WORKLOADS: &[Workload] = &[
    Workload {
        name: "r3-500-sync",
        title: "Three replicas, 500 in flight; both flush",
        setup: Setup { peer_config: "jetstream { sync_interval: always }", ..DEFAULTS },
        measure: Measure::ReplicatedStore { in_flight: 500 },
        goals: &[(Rate, Ratio(5.0))],
    },
    Workload {
        name: "r3-500",
        title: "Three replicas, 500 in flight; only midge flushes",
        setup: DEFAULTS,
        measure: Measure::ReplicatedStore { in_flight: 500 },
        goals: &[(Rate, Ratio(2.0))],
    },
    Workload {
        name: "r3-kill",
        title: "A stream's leader is killed",
        setup: DEFAULTS,
        measure: Measure::Failover(Fault::Kill),
        goals: &[(Outage, Under(1.5e9))],
    },
    Workload {
        name: "r3-freeze",
        title: "A stream's leader is frozen",
        setup: DEFAULTS,
        measure: Measure::Failover(Fault::Freeze),
        goals: &[(Outage, Under(4e9))],
    },
];

/// A round takes minutes.
pub static SLOW: &[Workload] = &[
    Workload {
        name: "r3-saturated",
        title: "201 groups, with a flood and 32 spinning threads",
        setup: DEFAULTS,
        measure: Measure::Saturation { spinners: 32 },
        goals: &[(Elections, Under(1.0))],
    },
    Workload {
        name: "r3-many",
        title: "1,000 replicated streams and 5,000 consumers",
        setup: DEFAULTS,
        measure: Measure::ManyGroups { streams: 1000, consumers_each: 5 },
        goals: &[(IdleCpu, Under(5.0))],
    },
];
