//! The command line.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use lexopt::prelude::*;

use crate::tools::WORKSPACE;
use crate::workloads::{self, GROUPS, Workload};

pub const USAGE: &str = "\
Runs midge and nats-server side by side, and prints the results as Markdown.

Usage: cargo run --release -p bench-harness -- [OPTIONS] [WORKLOAD | GROUP]...

Runs every workload unless some are named.

  --list         List the workloads, by group
  --rounds N     Measurements of each server for each workload [default: 5]
  --seconds S    Length of a measurement, after its warm-up [default: 1]
  --json FILE    Also write the results, with every round's, as JSON
  --store-dir D  Keep JetStream's stores under D, which must be on a disk [default: target]
  --midge PATH   Measure this binary [default: a release build of this tree]
  --peer PATH    Compare with this binary [default: the pinned nats-server]
  --nats PATH    Run `nats bench` from this binary [default: the pinned CLI]

Either server may be a midge or a nats-server: compare two builds, or one with itself to see the
machine's noise. A wrong or missing delivery fails the run; a missed goal does not.
";

pub enum Action {
    Help,
    List,
    Run(Arguments),
}

pub struct Arguments {
    pub workloads: Vec<&'static Workload>,
    pub rounds: usize,
    pub duration: Duration,
    pub json: Option<PathBuf>,
    pub store_dir: PathBuf,
    pub midge: Option<PathBuf>,
    pub peer: Option<PathBuf>,
    pub nats: Option<PathBuf>,
}

pub fn parse(mut parser: lexopt::Parser) -> Result<Action> {
    let mut arguments = Arguments {
        workloads: Vec::new(),
        rounds: 5,
        duration: Duration::from_secs(1),
        json: None,
        store_dir: Path::new(WORKSPACE).join("target"),
        midge: None,
        peer: None,
        nats: None,
    };
    while let Some(argument) = parser.next()? {
        match argument {
            Short('h') | Long("help") => return Ok(Action::Help),
            Long("list") => return Ok(Action::List),
            Long("rounds") => {
                let rounds = parser.value()?.string()?.parse::<NonZeroUsize>().ok();
                arguments.rounds = rounds.context("--rounds takes a whole number above 0")?.get();
            }
            Long("seconds") => {
                let seconds = parser.value()?.string()?.parse().unwrap_or(f64::NAN);
                ensure!((0.01..=60.0).contains(&seconds), "--seconds takes 0.01 to 60");
                arguments.duration = Duration::from_secs_f64(seconds);
            }
            Long("json") => arguments.json = Some(parser.value()?.into()),
            Long("store-dir") => arguments.store_dir = parser.value()?.into(),
            Long("midge") => arguments.midge = Some(parser.value()?.into()),
            Long("peer") => arguments.peer = Some(parser.value()?.into()),
            Long("nats") => arguments.nats = Some(parser.value()?.into()),
            Value(name) if let Some((_, group)) = GROUPS.iter().find(|it| name == it.0) => {
                arguments.workloads.extend(*group);
            }
            Value(name) => {
                let workload = workloads::all().find(|workload| name == workload.name);
                let unknown = || format!("no workload is named {name:?}; see --list");
                arguments.workloads.push(workload.with_context(unknown)?);
            }
            _ => return Err(argument.unexpected().into()),
        }
    }
    if arguments.workloads.is_empty() {
        arguments.workloads.extend(workloads::all());
    }
    Ok(Action::Run(arguments))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(line: &str) -> Result<Action> {
        parse(lexopt::Parser::from_args(line.split_whitespace()))
    }

    #[test]
    fn named_workloads_replace_the_full_list() {
        let names = |line| match parsed(line) {
            Ok(Action::Run(it)) => it.workloads.iter().map(|it| it.name).collect::<Vec<_>>(),
            _ => panic!("{line:?} is not a run"),
        };
        assert_eq!(names("").len(), workloads::all().count());
        assert_eq!(names("jetstream-smaller"), ["js-subjects-1m", "js-consumers-900"]);
        assert_eq!(names("queue --rounds 3 publish"), ["queue", "publish"]);
    }

    #[test]
    fn bad_arguments_are_named() {
        for (line, named) in [
            ("--rounds 0", "--rounds"),
            ("--seconds -1", "--seconds"),
            ("--seconds soon", "--seconds"),
            ("--json", "--json"),
            ("--fast", "--fast"),
            ("quue", "quue"),
        ] {
            let error = parsed(line).err().expect(line).to_string();
            assert!(error.contains(named), "{line}: {error}");
        }
    }
}
