//! Five real servers under load, through real faults. docs/testing.md says what must hold.
//!
//! `MIDGE_SECONDS` sets the length of a run, `MIDGE_SEED` its faults, and `MIDGE_BINARY` the server.

mod audit;
mod check;
mod client;
mod cluster;
mod damage;
mod disk;
mod faults;
mod history;
mod load;
mod network;
mod report;
mod run;
mod streams;
#[allow(dead_code, unused_imports, reason = "the black-box tests use the rest")]
#[path = "../blackbox/support/mod.rs"]
mod support;
mod usage;

use std::path::{self, Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, fs};

/// Set, to the path of `ip`, for the copy of this program that runs in the namespaces.
const INSIDE: &str = "MIDGE_SOAK_IP";

pub struct Plan {
    pub length: Duration,
    pub seed: u64,
    pub binary: PathBuf,
    /// For the logs, the history and the samples, until the next run with this seed.
    pub folder: PathBuf,
}

impl Plan {
    fn from_environment() -> Self {
        let number = |name, default| env::var(name).map_or(default, |it| it.parse().expect(name));
        let binary = env::var_os("MIDGE_BINARY").unwrap_or(env!("CARGO_BIN_EXE_midge").into());
        let seed = number("MIDGE_SEED", 1);
        Self {
            length: Duration::from_secs(number("MIDGE_SECONDS", 20)),
            seed,
            binary: path::absolute(binary).unwrap(),
            folder: Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("soak-{seed}")),
        }
    }
}

#[test]
fn five_servers_keep_their_promises_through_real_faults() {
    let Some(ip) = env::var_os(INSIDE) else {
        return run_in_namespaces("five_servers_keep_their_promises_through_real_faults");
    };
    let plan = Plan::from_environment();
    let _ = fs::remove_dir_all(&plan.folder);
    fs::create_dir_all(&plan.folder).unwrap();
    let complaints = run::run(&plan, network::Network::build(ip.into()));
    let shown = complaints[..complaints.len().min(30)].join("\n");
    assert!(complaints.is_empty(), "{shown}\n{} in all; see {:?}", complaints.len(), plan.folder);
}

/// There it needs no root and can reach no other host, and what it sets up ends with it.
fn run_in_namespaces(test: &str) {
    let mut command = Command::new("setpriv");
    command.args(["--pdeathsig", "KILL", "unshare", "--map-root-user", "--mount", "--net"]);
    command.arg(env::current_exe().unwrap()).args(["--exact", test, "--nocapture"]);
    let status = command.env(INSIDE, support::tool("ip")).status().expect("util-linux is needed");
    assert!(status.success(), "the run has failed: {status}");
}

#[track_caller]
fn execute(command: &mut Command) {
    let output = command.output().unwrap_or_else(|error| panic!("{command:?}: {error}"));
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
}
