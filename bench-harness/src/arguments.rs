//! The command line.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use lexopt::prelude::*;

use crate::tools::WORKSPACE;
use crate::workloads::{self, GROUPS, SERIES, Series, Workload};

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
  --growth       Run the growth series instead: midge alone, at a size and at ten times that
  --scale X      Multiply the sizes of those [default: 1]

Either server may be a midge or a nats-server: compare two builds, or one with itself to see the
machine's noise. A wrong or missing delivery fails the run; a missed goal does not.
";

pub enum Action {
    Help,
    List,
    Run(Arguments),
    Grow(Arguments),
}

pub struct Arguments {
    pub workloads: Vec<&'static Workload>,
    pub series: Vec<&'static Series>,
    pub scale: f64,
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
        series: Vec::new(),
        scale: 1.0,
        rounds: 5,
        duration: Duration::from_secs(1),
        json: None,
        store_dir: Path::new(WORKSPACE).join("target"),
        midge: None,
        peer: None,
        nats: None,
    };
    let (mut names, mut is_growth) = (Vec::new(), false);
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
            Long("growth") => is_growth = true,
            Long("scale") => {
                arguments.scale = parser.value()?.string()?.parse().unwrap_or(f64::NAN);
                ensure!((0.01..=100.0).contains(&arguments.scale), "--scale takes 0.01 to 100");
            }
            Value(name) => names.push(name.string()?),
            _ => return Err(argument.unexpected().into()),
        }
    }
    if is_growth {
        ensure!(arguments.peer.is_none(), "--growth measures one server, so it takes no --peer");
        arguments.series = pick_series(&names)?;
        return Ok(Action::Grow(arguments));
    }
    ensure!(arguments.scale == 1.0, "--scale is for --growth");
    arguments.workloads = pick_workloads(&names)?;
    Ok(Action::Run(arguments))
}

fn pick_workloads(names: &[String]) -> Result<Vec<&'static Workload>> {
    let mut picked = Vec::new();
    for name in names {
        if let Some((_, group)) = GROUPS.iter().find(|it| name == it.0) {
            picked.extend(*group);
        } else {
            let workload = workloads::all().find(|workload| name == workload.name);
            let unknown = || format!("no workload is named {name:?}; see --list");
            picked.push(workload.with_context(unknown)?);
        }
    }
    Ok(if names.is_empty() { workloads::all().collect() } else { picked })
}

fn pick_series(names: &[String]) -> Result<Vec<&'static Series>> {
    let find = |name: &String| {
        let series = SERIES.iter().find(|series| name == series.name);
        series.with_context(|| format!("no series is named {name:?}; see --list"))
    };
    if names.is_empty() { Ok(SERIES.iter().collect()) } else { names.iter().map(find).collect() }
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
            ("--growth queue", "queue"),
            ("--growth --scale 0", "--scale"),
            ("--growth --peer a", "--peer"),
            ("--scale 2", "--growth"),
        ] {
            let error = parsed(line).err().expect(line).to_string();
            assert!(error.contains(named), "{line}: {error}");
        }
    }
}
