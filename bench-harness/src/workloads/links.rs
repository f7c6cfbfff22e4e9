//! Links between servers. A message's CPU is that of both ends together.

use super::{Link, PLAIN, Setup, Workload};
use crate::load::{Measure, Shape};
use crate::metric::Goal::Ratio;
use crate::metric::Metric::{ConnectionMemory, ServerCpu};

const fn across(accepts: &'static str, dials: &'static str) -> Setup {
    // Pinned, both would take the first CPU.
    let midge_config = "shards {pin: false}";
    Setup { link: Some(Link { accepts, dials: Some(dials) }), midge_config, ..PLAIN }
}

pub const ROUTE: Setup = across(
    "cluster {name: C, listen: LINK, LANES}",
    r#"cluster {name: C, listen: "127.0.0.1:-1", routes: ["nats://LINK"], LANES}"#,
);
const LEAF: Setup =
    across("leafnodes {listen: LINK}", r#"leafnodes {remotes: [{url: "nats://LINK"}]}"#);
const GATEWAY: Setup = across(
    "gateway {name: A, listen: LINK}",
    r#"gateway {name: B, listen: "127.0.0.1:-1", gateways: [{name: A, url: "nats://LINK"}]}"#,
);
/// A hub that is slow to answer so many must not take them for far away, or turn them away.
pub const HUB: &str = "leafnodes {
    listen: LINK, isolate_leafnode_interest: true, authorization {timeout: 59}
    compression {mode: s2_auto, rtt_thresholds: ['1h']}
}";

const ONE_TO_ONE: Measure =
    Measure::Flow { shape: Shape::FanOut(1), payload_bytes: 128, window_bytes: 1 << 20 };

pub static WORKLOADS: &[Workload] = &[
    Workload {
        name: "route",
        title: "One to one, 128 B, over a route",
        setup: ROUTE,
        measure: ONE_TO_ONE,
        goals: &[(ServerCpu, Ratio(3.0))],
    },
    Workload {
        name: "leaf",
        title: "One to one, 128 B, over a leaf link",
        setup: LEAF,
        measure: ONE_TO_ONE,
        goals: &[(ServerCpu, Ratio(3.0))],
    },
    Workload {
        name: "gateway",
        title: "One to one, 128 B, over a gateway",
        setup: GATEWAY,
        measure: ONE_TO_ONE,
        goals: &[(ServerCpu, Ratio(2.0))],
    },
    Workload {
        name: "hub",
        title: "2,000 leaves of 100 subscriptions",
        setup: Setup { link: Some(Link { accepts: HUB, dials: None }), ..PLAIN },
        measure: Measure::Hub { leaves: 2000, subscriptions: 100 },
        goals: &[(ConnectionMemory, Ratio(4.0))],
    },
];
