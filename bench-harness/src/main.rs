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
mod rig;
mod server;
mod statistics;
mod stores;
mod tools;
mod workloads;

use std::fmt::Display;
use std::fs;
use std::process::ExitCode;

use anyhow::{Context, Result};
use serde::Serialize;

use crate::arguments::{Action, Arguments};
use crate::machine::{Cpus, Machine};
use crate::report::{Growth, GrowthReport, Outcome, Report, Versions};
use crate::rig::Rig;
use crate::stores::Stores;
use crate::tools::Tools;
use crate::workloads::{GROUPS, SERIES, Workload};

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
            println!("with --growth");
            SERIES.iter().for_each(|it| println!("  {:20}{}", it.name, it.title));
        }
        Action::Run(arguments) => show(&benchmark(&arguments)?, &arguments)?,
        Action::Grow(arguments) => show(&grow(&arguments)?, &arguments)?,
    }
    Ok(())
}

fn show(report: &(impl Display + Serialize), arguments: &Arguments) -> Result<()> {
    print!("{report}");
    let Some(path) = &arguments.json else { return Ok(()) };
    fs::write(path, serde_json::to_string_pretty(report)? + "\n")
        .with_context(|| format!("cannot write {}", path.display()))
}

fn prepare() -> Result<Machine> {
    interrupt::watch()?;
    machine::raise_descriptor_limit()?;
    Machine::describe(Cpus::choose()?)
}

fn benchmark(arguments: &Arguments) -> Result<Report> {
    let machine = prepare()?;
    let uses_cli = arguments.workloads.iter().any(|it| it.measure.uses_cli());
    let uses_disk = arguments.workloads.iter().any(|it| it.setup.jetstream);
    let stores = uses_disk.then(|| Stores::under(&arguments.store_dir)).transpose()?;
    let tools = Tools::gather(arguments, uses_cli)?;

    let nats = tools.nats.as_ref().map(|nats| nats.path.as_path());
    let rig =
        Rig { cpus: machine.cpus, stores: stores.as_ref(), duration: arguments.duration, nats };
    let measure = |workload: &Workload, program| {
        rig.run(program, &workload.setup, |trial| workload.measure.run(trial))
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

/// Runs each series on one server alone, at its usual size and at ten times that.
fn grow(arguments: &Arguments) -> Result<GrowthReport> {
    let machine = prepare()?;
    let (program, stores) = (Tools::midge(arguments)?, Stores::under(&arguments.store_dir)?);
    let duration = arguments.duration;
    let rig = Rig { cpus: machine.cpus, stores: Some(&stores), duration, nats: None };
    let mut rows = Vec::new();
    for (index, series) in arguments.series.iter().enumerate() {
        eprintln!("[{}/{}] {}", index + 1, arguments.series.len(), series.name);
        let usual = (series.usual as f64 * arguments.scale).ceil() as u64;
        let mut sides = [(usual, Vec::new()), (10 * usual, Vec::new())];
        for _ in 0..arguments.rounds {
            for (size, rounds) in &mut sides {
                let costs = rig.run(&program, &series.setup, |trial| (series.load)(trial, *size));
                rounds.push(costs.with_context(|| format!("{} at {size}", series.name))?);
            }
        }
        rows.extend(Growth::of(series, usual, &sides[0].1, &sides[1].1));
    }
    Ok(GrowthReport { machine, measured: program.version, rounds: arguments.rounds, rows })
}
