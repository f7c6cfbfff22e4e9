//! Runs a test that was written for one server on a cluster, with three replicas of each stream.
//!
//! That takes a while, so only a sample does it. `MIDGE_REPLICATED=1` has all of them do it,
//! and nothing else.

use std::cell::Cell;
use std::thread;

use super::Server;
use super::cluster::Cluster;

/// Parts of the names of tests.
const SAMPLE: &[&str] = &[
    "at_rest::compression_is_switched",
    "counters::increments_in_flight",
    "markers::age_leaves",
    "origins::copies::sources_are_merged",
    "origins::durable::a_work_queue",
    "schedules::a_single_one",
    "consumers::feeding::a_direct",
    "consumers::priority::a_pinned",
    "streams::publishing::",
    "streams::removal::",
    "clients::nats_go",
    "rust_jetstream::key_value",
];

thread_local! {
    static REPLICAS: Cell<usize> = const { Cell::new(1) };
}

/// What this thread's test is to give its streams.
pub fn replicas() -> usize {
    REPLICAS.get()
}

pub fn is_all_wanted() -> bool {
    std::env::var_os("MIDGE_REPLICATED").is_some()
}

/// Runs `test` in its `usual` way, and then on a cluster, as far as either is wanted.
pub fn also_replicated(test: impl Fn(&mut Server), usual: impl Fn(&dyn Fn(&mut Server))) {
    if !is_all_wanted() {
        usual(&test);
    }
    let thread = thread::current();
    let name = thread.name().unwrap_or_default();
    if is_all_wanted() || SAMPLE.iter().any(|part| name.contains(part)) {
        eprintln!("=== replicated");
        let mut cluster = Cluster::start(3, "");
        REPLICAS.set(cluster.size());
        test(&mut cluster[1]);
        REPLICAS.set(1);
        for at in 0..cluster.size() {
            assert_eq!(cluster[at].process.exit_status(), None, "s{at} has died");
        }
    }
}
