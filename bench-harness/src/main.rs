//! Runs midge and nats-server side by side, and reports each result as a ratio between them.
//!
//! Every measurement gets a fresh server. The two take turns, so that whatever else the machine is
//! doing weighs on both alike.

mod arguments;
mod chart;
mod client;
mod division;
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
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use serde::Serialize;

use crate::arguments::{Action, Arguments};
use crate::chart::Chart;
use crate::division::Topology;
use crate::machine::{Cpus, Machine};
use crate::report::{Growth, GrowthReport, Outcome, Report, Step, SweepReport, Versions};
use crate::rig::Rig;
use crate::server::Program;
use crate::stores::Stores;
use crate::tools::Tools;
use crate::workloads::{GROUPS, SERIES, SWEEPS};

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
            println!("with --shards");
            SWEEPS.iter().for_each(|it| println!("  {:20}{}", it.name, it.title));
        }
        Action::Draw { runs, chart } => draw(&runs, &chart)?,
        Action::Run(arguments) => show(&benchmark(&arguments)?, &arguments)?,
        Action::Sweep(arguments) => show(&sweep(&arguments)?, &arguments)?,
        Action::Grow(arguments) => show(&grow(&arguments)?, &arguments)?,
    }
    Ok(())
}

fn show(report: &(impl Display + Serialize), arguments: &Arguments) -> Result<()> {
    print!("{report}");
    let json = serde_json::to_string_pretty(report)? + "\n";
    if let Some(path) = &arguments.json {
        write(path, &json)?;
    }
    let Some(path) = &arguments.chart else { return Ok(()) };
    let mut chart = Chart::default();
    chart.add(&json)?;
    write(path, &chart.to_string())
}

fn draw(runs: &[PathBuf], path: &Path) -> Result<()> {
    let mut chart = Chart::default();
    for run in runs {
        let added = fs::read_to_string(run).map_err(Into::into).and_then(|json| chart.add(&json));
        added.with_context(|| format!("cannot draw {}", run.display()))?;
    }
    write(path, &chart.to_string())
}

fn write(path: &Path, text: &str) -> Result<()> {
    fs::write(path, text).with_context(|| format!("cannot write {}", path.display()))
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

    let mut outcomes = Vec::new();
    for (index, workload) in arguments.workloads.iter().enumerate() {
        eprintln!("[{}/{}] {}", index + 1, arguments.workloads.len(), workload.name);
        let [midge, peer] = take_turns(&tools, arguments.rounds, workload.name, |program| {
            rig.run(program, &workload.setup, |trial| workload.measure.run(trial))
        })?;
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

/// Returns midge's rounds and the peer's.
fn take_turns<T>(
    tools: &Tools,
    rounds: usize,
    name: &str,
    measure: impl Fn(&Program) -> Result<T>,
) -> Result<[Vec<T>; 2]> {
    let mut sides = [(&tools.midge, Vec::new()), (&tools.peer, Vec::new())];
    for round in 0..rounds {
        for turn in 0..2 {
            let (program, samples) = &mut sides[(round + turn) % 2];
            let place = || format!("{name}, round {}, on {}", round + 1, program.version);
            samples.push(measure(program).with_context(place)?);
        }
    }
    Ok(sides.map(|(_, samples)| samples))
}

/// Runs each shape at each count of shards, with that many CPUs for either server.
fn sweep(arguments: &Arguments) -> Result<SweepReport> {
    let (machine, topology) = (prepare()?, Topology::read()?);
    let tools = Tools::gather(arguments, false)?;
    let rig = Rig { cpus: machine.cpus, stores: None, duration: arguments.duration, nats: None };
    let mut workloads = Vec::new();
    for (index, shape) in arguments.sweeps.iter().enumerate() {
        let mut steps = Vec::new();
        for &shards in &arguments.shards {
            let name = format!("{} at {shards}", shape.name);
            eprintln!("[{}/{}] {name}", index + 1, arguments.sweeps.len());
            let (workload, cpus) = (shape.at(shards), topology.divide(shards));
            let masks = (machine::mask_of(&cpus.server), machine::mask_of(&cpus.load));
            let sides = take_turns(&tools, arguments.rounds, &name, |program| {
                rig.run_on(masks, program, &workload.setup, |trial| {
                    trial.server.expect_threads(cpus.server.len())?;
                    Ok((workload.measure.run(trial)?, trial.server.crossed_share()?))
                })
            })?;
            let [(midge, crossed), (peer, _)]: [(Vec<_>, Vec<_>); 2] =
                sides.map(|rounds| rounds.into_iter().unzip());
            let crossed = crossed.into_iter().collect();
            let outcome = Outcome::new(&workload, &midge, &peer);
            steps.push(Step::new(outcome, shards, cpus, crossed, steps.first()));
        }
        workloads.extend(steps);
    }
    Ok(SweepReport {
        machine,
        versions: Versions { midge: tools.midge.version, peer: tools.peer.version, nats: None },
        rounds: arguments.rounds,
        seconds: arguments.duration.as_secs_f64(),
        workloads,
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
