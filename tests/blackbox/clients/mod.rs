//! The official clients, unmodified.
//!
//! The programs in `tests/clients` take a URL, and print the name of each check as it passes. They
//! give their streams and buckets as many replicas as `REPLICAS` says.

pub mod cli;
mod cli_jetstream;
mod rust;
mod rust_jetstream;

use std::path::Path;
use std::process::Command;

use crate::support::replicated::{also_replicated, replicas};
use crate::support::{Kind, Process, Server, isolated, on_each, on_every_server, tool};

const PROGRAMS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/clients");

const CORE_CHECKS: [&str; 9] = [
    "publish and subscribe",
    "wildcards",
    "queue groups",
    "headers",
    "request and reply",
    "no responders",
    "auto-unsubscribe",
    "large payload",
    "drain",
];

const JETSTREAM_CHECKS: [&str; 9] = [
    "streams",
    "publish",
    "pull consumer",
    "push consumer",
    "ordered consumer",
    "key-value",
    "key-value watch",
    "bucket TTL",
    "object store",
];

fn at_each_shard_count(test: impl Fn(&mut Server)) {
    on_each([Kind::NatsServer, Kind::Midge(1), Kind::Midge(2), Kind::Midge(4)], "", test);
}

fn with_jetstream(test: impl Fn(&mut Server)) {
    also_replicated(test, |test| on_every_server("jetstream { store_dir: store }", test));
}

fn go(suite: &str, home: &Path) -> Command {
    let mut command = isolated(tool("nats.go"), home);
    command.arg(suite);
    command
}

fn python(script: &str, home: &Path) -> Command {
    let mut command = isolated(tool("nats-py"), home);
    command.arg("-B").arg(format!("{PROGRAMS}/python/{script}"));
    command
}

fn node(script: &str, home: &Path) -> Command {
    let mut command = isolated("node", home);
    command.env("NODE_PATH", tool("nats.js")).arg(format!("{PROGRAMS}/node/{script}"));
    command
}

#[track_caller]
fn passes(checks: &[&str], server: &Server, program: fn(&str, &Path) -> Command, name: &str) {
    let mut command = program(name, &server.path(""));
    command.env("REPLICAS", replicas().to_string());
    let passed = Process::spawn(command.arg(server.url())).wait().expect_success().stdout;
    assert_eq!(Vec::from_iter(passed.lines()), checks);
}

#[test]
fn nats_go() {
    at_each_shard_count(|server| passes(&CORE_CHECKS, server, go, "core"));
}

#[test]
fn nats_go_jetstream() {
    with_jetstream(|server| passes(&JETSTREAM_CHECKS, server, go, "jetstream"));
}

#[test]
fn nats_py() {
    at_each_shard_count(|server| passes(&CORE_CHECKS, server, python, "client.py"));
}

#[test]
fn nats_py_jetstream() {
    with_jetstream(|server| passes(&JETSTREAM_CHECKS, server, python, "jetstream.py"));
}

#[test]
fn nats_js() {
    at_each_shard_count(|server| passes(&CORE_CHECKS, server, node, "client.cjs"));
}

#[test]
fn nats_js_jetstream() {
    with_jetstream(|server| passes(&JETSTREAM_CHECKS, server, node, "jetstream.cjs"));
}
