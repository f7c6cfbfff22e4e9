//! The series that show whether costs grow in step with the work.

use anyhow::Result;

use super::{Link, PLAIN, Setup, links, mqtt, replicated};
use crate::load::Trial;
use crate::load::growth::{self, Cost, accounts, acks, consumers, interest, operator, streams};

pub struct Series {
    pub name: &'static str,
    pub title: &'static str,
    pub usual: u64,
    pub setup: Setup,
    /// Takes the size.
    pub load: fn(&Trial, u64) -> Result<Vec<Cost>>,
}

/// The second shard keeps a replica of the first one's interest.
const CORE: Setup = Setup { shards: 2, ..PLAIN };
const STORED: Setup = Setup { jetstream: true, ..PLAIN };

pub static SERIES: &[Series] = &[
    Series {
        name: "subscriptions",
        title: "Subscriptions",
        usual: 50_000,
        setup: CORE,
        load: |trial, size| interest::subscriptions(trial, size, |n| format!("bench.{n}.a.b")),
    },
    Series {
        name: "wildcards",
        title: "Wildcards",
        usual: 20_000,
        setup: CORE,
        load: |trial, size| interest::subscriptions(trial, size, interest::wildcard),
    },
    Series {
        name: "queue-members",
        title: "Members of one queue",
        usual: 10_000,
        setup: CORE,
        load: |trial, size| interest::subscriptions(trial, size, |_| "bench.> workers".into()),
    },
    Series {
        name: "connections",
        title: "Connections",
        usual: 1000,
        setup: CORE,
        load: interest::connections,
    },
    Series {
        name: "leaves",
        title: "Leaves",
        usual: 200,
        setup: Setup { link: Some(Link { accepts: links::HUB, dials: None }), ..PLAIN },
        load: growth::leaves,
    },
    Series { name: "accounts", title: "Accounts", usual: 1000, setup: CORE, load: accounts::run },
    Series {
        name: "accounts-jwt",
        title: "Accounts from a resolver",
        usual: 1000,
        setup: STORED,
        load: operator::run,
    },
    Series { name: "streams", title: "Streams", usual: 500, setup: STORED, load: streams::streams },
    Series {
        name: "subjects",
        title: "Subjects in a stream",
        usual: 100_000,
        setup: STORED,
        load: streams::subjects,
    },
    Series {
        name: "consumers",
        title: "Consumers",
        usual: 1000,
        setup: STORED,
        load: |trial, size| consumers::filtered(trial, size, "limits"),
    },
    Series {
        name: "consumers-interest",
        title: "Consumers of an interest stream",
        usual: 1000,
        setup: STORED,
        load: |trial, size| consumers::filtered(trial, size, "interest"),
    },
    Series {
        name: "consumers-queue",
        title: "Consumers of a work queue",
        usual: 1000,
        setup: STORED,
        load: |trial, size| consumers::filtered(trial, size, "workqueue"),
    },
    Series {
        name: "consumers-alike",
        title: "Consumers without a filter",
        usual: 2000,
        setup: STORED,
        load: consumers::unfiltered,
    },
    Series {
        name: "consumers-r3",
        title: "Replicated consumers of an interest stream",
        usual: 300,
        setup: replicated::DEFAULTS,
        load: |trial, size| consumers::filtered(trial, size, "interest"),
    },
    Series {
        name: "pending",
        title: "Pending acks",
        usual: 20_000,
        setup: STORED,
        load: |trial, size| acks::run(trial, size, "limits"),
    },
    Series {
        name: "pending-queue",
        title: "Pending acks of a work queue",
        usual: 20_000,
        setup: STORED,
        load: |trial, size| acks::run(trial, size, "workqueue"),
    },
    Series {
        name: "mqtt-sessions",
        title: "MQTT sessions",
        usual: 1000,
        setup: mqtt::MQTT,
        load: growth::sessions,
    },
];
