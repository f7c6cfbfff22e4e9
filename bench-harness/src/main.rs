//! Runs midge and nats-server side by side, and reports each result as a ratio between them.
//!
//! Every measurement gets a fresh server. The two take turns, so that whatever else the machine is
//! doing weighs on both alike.

mod arguments;
mod client;
mod interrupt;
mod load;
mod machine;
mod metric;
mod process;
mod report;
mod server;
mod statistics;
mod stores;
mod tools;
mod workloads;

use std::fs;
use std::process::ExitCode;

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::arguments::{Action, Arguments};
use crate::load::Trial;
use crate::machine::{Cpus, Machine};
use crate::metric::Sample;
use crate::report::{Outcome, Report, Versions};
use crate::server::{Program, Server};
use crate::stores::Stores;
use crate::tools::Tools;
use crate::workloads::{GROUPS, Workload};

fn main() -> ExitCode {
    match run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            // Ctrl-C also reaches the children, whose death is then no news.
            eprintln!("bench-harness: {:#}", interrupt::check().err().unwrap_or(error));
            ExitCode::FAILURE
        }
    }
}

fn run() -> Result<()> {
    match arguments::parse(lexopt::Parser::from_env())? {
        Action::Help => print!("{}", arguments::USAGE),
        Action::List => {
            for (group, workloads) in GROUPS {
                println!("{group}");
                workloads.iter().for_each(|it| println!("  {:20}{}", it.name, it.title));
            }
        }
        Action::Run(arguments) => {
            let report = benchmark(&arguments)?;
            print!("{report}");
            if let Some(path) = &arguments.json {
                fs::write(path, serde_json::to_string_pretty(&report)? + "\n")
                    .with_context(|| format!("cannot write {}", path.display()))?;
            }
        }
    }
    Ok(())
}

fn benchmark(arguments: &Arguments) -> Result<Report> {
    interrupt::watch()?;
    machine::raise_descriptor_limit()?;
    let cpus = Cpus::choose()?;
    let machine = Machine::describe(cpus)?;
    let uses_cli = arguments.workloads.iter().any(|it| it.measure.uses_cli());
    let uses_disk = arguments.workloads.iter().any(|it| it.setup.jetstream);
    let stores = uses_disk.then(|| Stores::under(&arguments.store_dir)).transpose()?;
    let tools = Tools::gather(arguments, uses_cli)?;

    let measure = |workload: &Workload, program: &Program| -> Result<Sample> {
        let setup = &workload.setup;
        let (server_cpus, load_cpus) = cpus.divide(setup.shares_cpus());
        let memberships = server::memberships(setup.servers)?;
        let disk = stores.as_ref().filter(|_| setup.jetstream);
        let stores = memberships.iter().map(|_| disk.map(Stores::fresh).transpose());
        let stores = stores.collect::<Result<Vec<_>>>()?;
        let start = |at: usize| {
            let store = stores[at].as_ref().map(TempDir::path);
            let server =
                Server::start(program, setup, store, None, &memberships[at], &server_cpus)?;
            // The programs that the load starts inherit this.
            machine::confine(&load_cpus)?;
            Ok(server)
        };
        let cluster = (0..setup.servers).map(start).collect::<Result<Vec<_>>>()?;
        let server = &cluster[0];
        let far = server.start_dialler(program, setup, &server_cpus)?;
        machine::confine(&load_cpus)?;
        let trial = Trial {
            server,
            cluster: &cluster,
            far: far.as_ref(),
            start_again: &|| start(0),
            dial: setup.dial,
            dial_publisher: setup.dial_publisher.unwrap_or(setup.dial),
            duration: arguments.duration,
            nats: tools.nats.as_ref().map(|nats| nats.path.as_path()),
        };
        workload.measure.run(&trial).map_err(|error| server.explain(error))
    };

    let mut outcomes = Vec::new();
    for (index, workload) in arguments.workloads.iter().enumerate() {
        eprintln!("[{}/{}] {}", index + 1, arguments.workloads.len(), workload.name);
        let mut sides = [(&tools.midge, Vec::new()), (&tools.peer, Vec::new())];
        for round in 0..arguments.rounds {
            for turn in 0..2 {
                let (program, samples) = &mut sides[(round + turn) % 2];
                samples.push(measure(workload, program).with_context(|| {
                    format!("{}, round {}, on {}", workload.name, round + 1, program.version)
                })?);
            }
        }
        let [(_, midge), (_, peer)] = sides;
        outcomes.push(Outcome::new(workload, &midge, &peer));
    }

    Ok(Report {
        machine,
        filesystem: stores.map(|stores| stores.filesystem),
        versions: Versions {
            midge: tools.midge.version,
            peer: tools.peer.version,
            nats: tools.nats.map(|nats| nats.version),
        },
        rounds: arguments.rounds,
        seconds: arguments.duration.as_secs_f64(),
        workloads: outcomes,
    })
}
