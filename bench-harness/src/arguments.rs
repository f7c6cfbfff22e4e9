//! The command line.

use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use lexopt::prelude::*;

use crate::tools::WORKSPACE;
use crate::workloads::{self, GROUPS, SERIES, SWEEPS, Series, Sweep, Workload};

const SHARDS_MAX: usize = 256;

pub const USAGE: &str = "\
Runs midge and nats-server side by side, and prints the results as Markdown.

Usage: cargo run --release -p bench-harness -- [OPTIONS] [WORKLOAD | GROUP]...

Runs every workload unless some are named.

  --list         List the workloads, by group
  --rounds N     Measurements of each server for each workload [default: 5]
  --seconds S    Length of a measurement, after its warm-up [default: 1]
  --json FILE    Also write the results, with every round's, as JSON
  --chart FILE   Also draw each workload's headline ratio, as SVG
  --draw FILE... Measure nothing, and draw the --chart from these files of --json
  --store-dir D  Keep JetStream's stores under D, which must be on a disk [default: target]
  --midge PATH   Measure this binary [default: a release build of this tree]
  --peer PATH    Compare with this binary [default: the pinned nats-server]
  --nats PATH    Run `nats bench` from this binary [default: the pinned CLI]
  --growth       Run the growth series instead: midge alone, at a size and at ten times that
  --scale X      Multiply the sizes of those [default: 1]
  --shards LIST  Run the sweep instead: both servers on each of so many CPUs, such as 1,2,4,8

Either server may be a midge or a nats-server: compare two builds, or one with itself to see the
machine's noise. A wrong or missing delivery fails the run; a missed goal does not.
";

pub enum Action {
    Help,
    List,
    Draw { runs: Vec<PathBuf>, chart: PathBuf },
    Run(Arguments),
    Sweep(Arguments),
    Grow(Arguments),
}

pub struct Arguments {
    pub workloads: Vec<&'static Workload>,
    pub series: Vec<&'static Series>,
    pub sweeps: Vec<&'static Sweep>,
    pub shards: Vec<usize>,
    pub scale: f64,
    pub rounds: usize,
    pub duration: Duration,
    pub json: Option<PathBuf>,
    pub chart: Option<PathBuf>,
    pub store_dir: PathBuf,
    pub midge: Option<PathBuf>,
    pub peer: Option<PathBuf>,
    pub nats: Option<PathBuf>,
}

pub fn parse(mut parser: lexopt::Parser) -> Result<Action> {
    let mut arguments = Arguments {
        workloads: Vec::new(),
        series: Vec::new(),
        sweeps: Vec::new(),
        shards: Vec::new(),
        scale: 1.0,
        rounds: 5,
        duration: Duration::from_secs(1),
        json: None,
        chart: None,
        store_dir: Path::new(WORKSPACE).join("target"),
        midge: None,
        peer: None,
        nats: None,
    };
    let (mut names, mut is_growth) = (Vec::new(), false);
    let (mut given, mut runs) = (Vec::new(), Vec::new());
    while let Some(argument) = parser.next()? {
        if let Long(option) = argument {
            given.push(option.to_owned());
        }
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
            Long("chart") => arguments.chart = Some(parser.value()?.into()),
            Long("draw") => runs.extend(parser.values()?.map(PathBuf::from)),
            Long("store-dir") => arguments.store_dir = parser.value()?.into(),
            Long("midge") => arguments.midge = Some(parser.value()?.into()),
            Long("peer") => arguments.peer = Some(parser.value()?.into()),
            Long("nats") => arguments.nats = Some(parser.value()?.into()),
            Long("growth") => is_growth = true,
            Long("scale") => {
                arguments.scale = parser.value()?.string()?.parse().unwrap_or(f64::NAN);
                ensure!((0.01..=100.0).contains(&arguments.scale), "--scale takes 0.01 to 100");
            }
            Long("shards") => arguments.shards = shard_counts(&parser.value()?.string()?)?,
            Value(name) => names.push(name.string()?),
            _ => return Err(argument.unexpected().into()),
        }
    }
    if !runs.is_empty() {
        let other = given.iter().find(|&it| it != "draw" && it != "chart");
        if let Some(other) = other.map(|it| format!("--{it}")).or(names.pop()) {
            bail!("--draw measures nothing, so it takes no {other}");
        }
        return Ok(Action::Draw { runs, chart: arguments.chart.context("--draw needs --chart")? });
    }
    let refuse = |mode: &str, options: &[&str]| {
        let clash = given.iter().find(|it| options.contains(&it.as_str()));
        clash.map_or(Ok(()), |option| Err(anyhow!("{mode} takes no --{option}")))
    };
    if is_growth {
        refuse("--growth", &["shards", "chart"])?;
        ensure!(arguments.peer.is_none(), "--growth measures one server, so it takes no --peer");
        arguments.series = pick_series(&names)?;
        return Ok(Action::Grow(arguments));
    }
    ensure!(arguments.scale == 1.0, "--scale is for --growth");
    if !arguments.shards.is_empty() {
        refuse("--shards", &["store-dir", "nats"])?;
        arguments.sweeps = pick_sweeps(&names)?;
        return Ok(Action::Sweep(arguments));
    }
    arguments.workloads = pick_workloads(&names)?;
    Ok(Action::Run(arguments))
}

fn shard_counts(list: &str) -> Result<Vec<usize>> {
    let count = |it: &str| it.parse().ok().filter(|count| (1..=SHARDS_MAX).contains(count));
    let counts = list.split(',').map(count).collect::<Option<_>>();
    counts.with_context(|| format!("--shards takes counts of 1 to {SHARDS_MAX}, such as 1,2,4"))
}

fn pick_sweeps(names: &[String]) -> Result<Vec<&'static Sweep>> {
    let find = |name: &String| {
        let sweep = SWEEPS.iter().find(|sweep| name == sweep.name);
        sweep.with_context(|| format!("no shape of --shards is named {name:?}; see --list"))
    };
    if names.is_empty() { Ok(SWEEPS.iter().collect()) } else { names.iter().map(find).collect() }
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
    fn a_sweep_keeps_its_counts_in_the_order_given() {
        let Ok(Action::Sweep(all)) = parsed("--shards 4,1,16") else { panic!("not a sweep") };
        assert_eq!((all.shards, all.sweeps.len()), (vec![4, 1, 16], SWEEPS.len()));
        let Ok(Action::Sweep(one)) = parsed("fan-in --shards 2") else { panic!("not a sweep") };
        assert_eq!(one.sweeps.iter().map(|it| it.name).collect::<Vec<_>>(), ["fan-in"]);
    }

    #[test]
    fn several_runs_make_one_chart() {
        let Ok(Action::Draw { runs, chart }) = parsed("--draw a b --chart c --draw d") else {
            panic!("not a drawing")
        };
        assert_eq!((runs, chart), (["a", "b", "d"].map(PathBuf::from).into(), "c".into()));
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
            ("--draw a", "--chart"),
            ("--draw a --chart b --rounds 2", "--rounds"),
            ("queue --draw a --chart b", "queue"),
            ("--growth --chart a", "--chart"),
            ("--shards 0", "--shards"),
            ("--shards 1,,2", "--shards"),
            ("--shards 257", "--shards"),
            ("--shards 1 queue", "queue"),
            ("--shards 1 --growth", "--shards"),
            ("--shards 1 --store-dir a", "--store-dir"),
        ] {
            let error = parsed(line).err().expect(line).to_string();
            assert!(error.contains(named), "{line}: {error}");
        }
    }
}
