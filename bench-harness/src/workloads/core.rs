//! Core NATS, where the goals are set on the server's CPU for each message.

use super::{PLAIN, Setup, Workload};
use crate::client::Connection;
use crate::load::{Measure, Mode, Shape};
use crate::metric::Goal::{Ratio, Under};
use crate::metric::Metric::{ConnectionMemory, IdleCpu, Memory, P50, P99, ServerCpu};

const KIB: usize = 1024;
const MIB: usize = 1024 * KIB;

const GUARDED: Setup = Setup {
    config: r#"accounts {
        SOURCE {
            exports: [{ stream: "bench" }]
            users: [{ user: writer, password: w, permissions {
                publish { allow: ["bench", "orders.>", "events.*"], deny: ["orders.internal.>"] }
                subscribe { allow: ["_INBOX.>"], deny: ["_INBOX.admin.>"] }
            } }]
        }
        SINK {
            imports: [{ stream: { account: SOURCE, subject: "bench" } }]
            users: [{ user: reader, password: r, permissions {
                publish { allow: ["acks.>"], deny: ["acks.admin.>"] }
                subscribe { allow: ["bench", "orders.>", "events.*"], deny: ["orders.internal.>"] }
            } }]
        }
    }"#,
    dial: |at| Connection::with_credentials(at, &[("user", "reader"), ("pass", "r")]),
    dial_publisher: Some(|at| {
        Connection::with_credentials(at, &[("user", "writer"), ("pass", "w")])
    }),
    ..PLAIN
};

const fn flow(shape: Shape, payload_bytes: usize) -> Measure {
    Measure::Flow { shape, payload_bytes, window_bytes: MIB }
}

pub static WORKLOADS: &[Workload] = &[
    Workload {
        name: "publish",
        title: "Publish 16 B, no subscriber",
        setup: PLAIN,
        measure: flow(Shape::NoSubscriber, 16),
        goals: &[(ServerCpu, Ratio(5.0))],
    },
    Workload {
        name: "one-16",
        title: "One to one, 16 B",
        setup: PLAIN,
        measure: flow(Shape::FanOut(1), 16),
        goals: &[(ServerCpu, Ratio(7.0))],
    },
    Workload {
        name: "one-128",
        title: "One to one, 128 B",
        setup: PLAIN,
        measure: flow(Shape::FanOut(1), 128),
        goals: &[(ServerCpu, Ratio(5.0))],
    },
    Workload {
        name: "one-4k",
        title: "One to one, 4 KiB",
        setup: PLAIN,
        measure: flow(Shape::FanOut(1), 4 * KIB),
        goals: &[(ServerCpu, Ratio(1.5))],
    },
    Workload {
        name: "fan-out",
        title: "One to ten, 128 B, per delivery",
        setup: PLAIN,
        // Ten times the window comes back.
        measure: Measure::Flow {
            shape: Shape::FanOut(10),
            payload_bytes: 128,
            window_bytes: 256 * KIB,
        },
        goals: &[(ServerCpu, Ratio(6.0))],
    },
    Workload {
        name: "queue",
        title: "Queue group of four, 128 B",
        setup: PLAIN,
        measure: flow(Shape::Queue(4), 128),
        goals: &[(ServerCpu, Ratio(5.0))],
    },
    Workload {
        name: "wildcards",
        title: "16 B over 100,000 subjects, to 100 `*` and one `>`",
        setup: PLAIN,
        measure: flow(Shape::Wildcards, 16),
        goals: &[(ServerCpu, Ratio(10.0))],
    },
    Workload {
        name: "churn",
        title: "16 B, replacing 1 of 10,000 subscriptions per 100",
        setup: PLAIN,
        measure: flow(Shape::Churn { subscriptions: 10_000, period: 100 }, 16),
        goals: &[(ServerCpu, Ratio(5.0))],
    },
    Workload {
        name: "connections",
        title: "1,000 connections, one 128 B in flight each",
        setup: PLAIN,
        measure: Measure::Echo { connections: 1000, payload_bytes: 128 },
        goals: &[(ServerCpu, Ratio(2.3))],
    },
    Workload {
        name: "request",
        title: "One request and reply at a time",
        setup: PLAIN,
        measure: Measure::Request { payload_bytes: 128 },
        goals: &[(ServerCpu, Ratio(1.5)), (P50, Ratio(1.0)), (P99, Ratio(1.0))],
    },
    Workload {
        name: "request-busy-poll",
        title: "Request and reply, with `busy_poll: 200us`",
        setup: Setup { midge_config: "shards { busy_poll: \"200us\" }", ..PLAIN },
        measure: Measure::Request { payload_bytes: 128 },
        goals: &[(P50, Ratio(2.0)), (P99, Ratio(2.0))],
    },
    Workload {
        name: "two-shards",
        title: "One to one, 128 B, across two shards",
        setup: Setup { shards: 2, ..PLAIN },
        measure: flow(Shape::FanOut(1), 128),
        goals: &[(ServerCpu, Ratio(4.0))],
    },
    Workload {
        name: "tls",
        title: "One to one, 128 B, over TLS",
        setup: Setup { tls: true, dial: Connection::tls, ..PLAIN },
        measure: flow(Shape::FanOut(1), 128),
        goals: &[(ServerCpu, Ratio(3.0))],
    },
    Workload {
        name: "websocket",
        title: "One to one, 128 B, over WebSocket",
        setup: Setup {
            config: "websocket { listen: '127.0.0.1:-1', no_tls: true }",
            dial: Connection::websocket,
            ..PLAIN
        },
        measure: flow(Shape::FanOut(1), 128),
        goals: &[(ServerCpu, Ratio(3.0))],
    },
    Workload {
        name: "accounts",
        title: "One to one, 128 B, with permissions and an import",
        setup: GUARDED,
        measure: flow(Shape::FanOut(1), 128),
        goals: &[(ServerCpu, Ratio(3.0))],
    },
    Workload {
        name: "nats-pub",
        title: "`nats bench pub`, 16 B",
        setup: PLAIN,
        measure: Measure::NatsBench(Mode::Publish),
        goals: &[(ServerCpu, Ratio(1.0))],
    },
    Workload {
        name: "nats-sub",
        title: "`nats bench pub` to `sub`, 128 B",
        setup: PLAIN,
        measure: Measure::NatsBench(Mode::Subscribe),
        goals: &[(ServerCpu, Ratio(1.0))],
    },
    Workload {
        name: "nats-service",
        title: "`nats bench service`, 128 B",
        setup: PLAIN,
        measure: Measure::NatsBench(Mode::Service),
        goals: &[(ServerCpu, Ratio(1.0))],
    },
    Workload {
        name: "idle",
        title: "Idle, one shard",
        setup: PLAIN,
        measure: Measure::Idle,
        goals: &[(Memory, Ratio(1.0)), (IdleCpu, Under(0.1))],
    },
    Workload {
        name: "idle-connections",
        title: "10,000 idle connections",
        setup: PLAIN,
        measure: Measure::IdleConnections(10_000),
        goals: &[(ConnectionMemory, Ratio(10.0))],
    },
    Workload {
        name: "many-shards",
        title: "64 shards, 64 connections",
        setup: Setup { shards: 64, ..PLAIN },
        measure: Measure::AllToAll(64),
        goals: &[(Memory, Under((256 * MIB) as f64))],
    },
];
