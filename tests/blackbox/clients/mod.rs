//! The official clients, unmodified.
//!
//! The programs in `tests/clients` take a URL, and print the name of each check as it passes.

mod cli;
mod rust;

use std::process::Command;

use tempfile::TempDir;

use crate::support::{Kind, Process, Server, isolated, on_each, tool};

const PROGRAMS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/clients");

const CHECKS: [&str; 9] = [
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

fn at_each_shard_count(test: impl Fn(&mut Server)) {
    on_each([Kind::NatsServer, Kind::Midge(1), Kind::Midge(2), Kind::Midge(4)], "", test);
}

fn passes_every_check(tool_to_run: impl AsRef<std::ffi::OsStr>, prepare: impl Fn(&mut Command)) {
    at_each_shard_count(|server| {
        let home = TempDir::new().unwrap();
        let mut command = isolated(&tool_to_run, home.path());
        prepare(&mut command);
        let passed = Process::spawn(command.arg(server.url())).wait().expect_success().stdout;
        assert_eq!(Vec::from_iter(passed.lines()), CHECKS);
    });
}

#[test]
fn nats_go() {
    passes_every_check(tool("nats.go"), |_| {});
}

#[test]
fn nats_py() {
    passes_every_check(tool("nats-py"), |python| {
        python.arg(format!("{PROGRAMS}/python/client.py"));
    });
}

#[test]
fn nats_js() {
    let modules = tool("nats.js");
    passes_every_check("node", |node| {
        node.env("NODE_PATH", &modules).arg(format!("{PROGRAMS}/node/client.cjs"));
    });
}
