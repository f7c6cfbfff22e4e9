//! Core latency at a fixed rate, where the goals are set on p99.

use super::{PLAIN, Setup, Workload};
use crate::load::{Beside, Measure};
use crate::metric::Goal::{self, Ratio, Under};
use crate::metric::Metric::{self, P99, P99OverQuiet};

const WITH_STORE: Setup = Setup { jetstream: true, ..PLAIN };
const UNMOVED: &[(Metric, Goal)] = &[(P99, Ratio(1.0)), (P99OverQuiet, Under(2.0))];

pub static WORKLOADS: &[Workload] = &[
    Workload {
        name: "tail-quiet",
        title: "5,000 a second, quiet",
        setup: PLAIN,
        measure: Measure::Tail(Beside::Nothing),
        goals: &[(P99, Ratio(1.0))],
    },
    Workload {
        name: "tail-compaction",
        title: "5,000 a second, beside compaction",
        setup: WITH_STORE,
        measure: Measure::Tail(Beside::Compaction),
        goals: UNMOVED,
    },
    Workload {
        name: "tail-replay",
        title: "5,000 a second, beside a cold replay",
        setup: WITH_STORE,
        measure: Measure::Tail(Beside::Replay),
        goals: UNMOVED,
    },
    Workload {
        name: "tail-connz",
        title: "5,000 a second, beside `/connz` of 10,000",
        setup: PLAIN,
        measure: Measure::Tail(Beside::Listing(10_000)),
        goals: UNMOVED,
    },
];
