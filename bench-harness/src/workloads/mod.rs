//! Every workload, with its parameters and its goals.

mod core;
mod jetstream;

use crate::client::{Connection, Dial};
use crate::load::Measure;
use crate::metric::{Goal, Metric};

/// The command line can name a group in place of its workloads.
pub static GROUPS: [(&str, &[Workload]); 3] = [
    ("core", core::WORKLOADS),
    ("jetstream", jetstream::WORKLOADS),
    ("jetstream-smaller", jetstream::SMALLER),
];

pub fn all() -> impl Iterator<Item = &'static Workload> {
    GROUPS.iter().flat_map(|(_, workloads)| *workloads)
}

pub struct Workload {
    pub name: &'static str,
    pub title: &'static str,
    pub setup: Setup,
    pub measure: Measure,
    pub goals: &'static [(Metric, Goal)],
}

pub struct Setup {
    /// With more than one, either server and the load share both CPUs.
    pub shards: usize,
    /// The config file of both servers.
    pub config: &'static str,
    /// Added to midge's, for what nats-server does not have.
    pub midge_config: &'static str,
    /// Added to nats-server's.
    pub peer_config: &'static str,
    /// Whether JetStream is on, with a new store.
    pub jetstream: bool,
    /// Whether the client port requires TLS.
    pub tls: bool,
    pub dial: Dial,
    /// For a flow's publisher, if it is not like the other connections.
    pub dial_publisher: Option<Dial>,
}

const PLAIN: Setup = Setup {
    shards: 1,
    config: "",
    midge_config: "",
    peer_config: "",
    jetstream: false,
    tls: false,
    dial: Connection::plain,
    dial_publisher: None,
};
