//! Every workload, with its parameters and its goals.

mod core;
mod growth;
mod jetstream;
mod links;
mod mqtt;
mod replicated;
mod sweep;
mod tail;

pub use self::growth::{SERIES, Series};
pub use self::sweep::{SWEEPS, Sweep};
use crate::client::{Connection, Dial};
use crate::load::Measure;
use crate::metric::{Goal, Metric};

/// The command line can name a group in place of its workloads.
pub static GROUPS: [(&str, &[Workload]); 8] = [
    ("core", core::WORKLOADS),
    ("links", links::WORKLOADS),
    ("mqtt", mqtt::WORKLOADS),
    ("jetstream", jetstream::WORKLOADS),
    ("jetstream-smaller", jetstream::SMALLER),
    ("tail", tail::WORKLOADS),
    ("replicated", replicated::WORKLOADS),
    ("replicated-many", replicated::SLOW),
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

#[derive(Clone, Copy)]
pub struct Setup {
    /// More than one form a cluster.
    pub servers: usize,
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
    pub link: Option<Link>,
    /// Whether midge has them where a link's config says `LANES`.
    pub lanes: bool,
    pub dial: Dial,
    /// For a flow's publisher, if it is not like the other connections.
    pub dial_publisher: Option<Dial>,
}

/// More config, in which `LINK` stands for the address that the link is made to.
#[derive(Clone, Copy)]
pub struct Link {
    pub accepts: &'static str,
    /// For a second server of the same program, which has a flow's subscribers.
    pub dials: Option<&'static str>,
}

impl Setup {
    /// Whether the servers and the load share both CPUs, rather than having one each.
    pub fn shares_cpus(&self) -> bool {
        self.servers > 1
            || self.shards > 1
            || self.link.as_ref().is_some_and(|link| link.dials.is_some())
    }
}

const PLAIN: Setup = Setup {
    servers: 1,
    shards: 1,
    config: "",
    midge_config: "",
    peer_config: "",
    jetstream: false,
    tls: false,
    link: None,
    lanes: false,
    dial: Connection::plain,
    dial_publisher: None,
};
