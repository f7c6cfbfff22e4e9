//! MQTT 3.1.1, which is as far as nats-server goes.

use super::{Link, PLAIN, Setup, Workload};
use crate::load::Measure;
use crate::metric::Goal::Ratio;
use crate::metric::Metric::{Reconnect, ServerCpu};

/// A server that is slow to answer so many must not turn them away.
const LISTENER: &str = "server_name: bench
mqtt { listen: LINK, js_api_timeout: '120s', authorization {timeout: 120} }";
pub const MQTT: Setup =
    Setup { link: Some(Link { accepts: LISTENER, dials: None }), jetstream: true, ..PLAIN };

pub static WORKLOADS: &[Workload] = &[
    Workload {
        name: "mqtt-128",
        title: "One to one, 128 B, over MQTT at QoS 0",
        setup: MQTT,
        measure: Measure::MqttFlow { payload_bytes: 128, window_bytes: 1 << 20 },
        goals: &[(ServerCpu, Ratio(3.0))],
    },
    Workload {
        name: "mqtt-sessions",
        title: "10,000 persistent MQTT sessions",
        setup: MQTT,
        measure: Measure::MqttSessions(10_000),
        goals: &[(Reconnect, Ratio(1.0))],
    },
];
