//! `midge import`: makes a store from that of a nats-server that has stopped.

#[cfg(any(test, fuzzing))]
#[path = "../../../tests/fuzz/harness/inside/import.rs"]
pub mod fuzz;
mod keys;
mod progress;
mod source;
mod stream;
mod target;

use std::error::Error;
use std::ffi::OsString;
use std::fmt::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use self::keys::Keys;
use self::progress::{Progress, count};
use self::source::Source;
use self::stream::Import;
use self::target::Target;
use crate::options::Options;

type Result<T, E = Box<dyn Error>> = std::result::Result<T, E>;

struct Arguments {
    config: Option<OsString>,
    skips_damage: bool,
    source: PathBuf,
    target: PathBuf,
}

pub fn run(program: &str, args: Vec<OsString>) -> ExitCode {
    let usage = format!("Usage: {program} import [-c CONFIG] [--skip-damage] SRC DST");
    if args.iter().any(|arg| ["-h", "--help", "-help"].iter().any(|help| arg == help)) {
        return super::print(&usage);
    }
    match Arguments::parse(args).map(import) {
        Some(Ok(summary)) => super::print(&summary),
        Some(Err(error)) => super::fail(program, format_args!("nothing is imported: {error}")),
        None => super::fail(program, usage),
    }
}

impl Arguments {
    fn parse(args: Vec<OsString>) -> Option<Self> {
        let (mut args, mut paths) = (args.into_iter(), Vec::new());
        let (mut config, mut skips_damage) = (None, false);
        while let Some(arg) = args.next() {
            let flag = arg.to_str().filter(|it| it.starts_with('-'));
            let flag = flag.map(|flag| flag.trim_start_matches('-'));
            match flag.map(|flag| flag.split_once('=').ok_or(flag)) {
                Some(Err("c" | "config")) => config = Some(args.next()?),
                Some(Ok(("c" | "config", file))) => config = Some(file.into()),
                Some(Err("skip-damage")) => skips_damage = true,
                Some(_) => return None,
                None => paths.push(PathBuf::from(arg)),
            }
        }
        let [source, target] = paths.try_into().ok()?;
        Some(Self { config, skips_damage, source, target })
    }
}

/// Returns the summary.
fn import(Arguments { config, skips_damage, source, target }: Arguments) -> Result<String> {
    let options = config.map(|file| Options::from_args(["-js".into(), "-c".into(), file]));
    let settings = options.transpose()?.and_then(|options| options.jetstream).unwrap_or_default();
    let (keys, source) = (Keys::of(&settings), Source::survey(&source)?);
    let mut target = Target::begin(&target, &source.places, &settings)?;
    let mut progress = Progress::new(source.bytes());

    let (mut summary, mut totals) = (String::new(), [0; 3]);
    for folder in &source.streams {
        let title = format!("{} > {}", folder.account, folder.name).escape_debug().to_string();
        progress.start(&title);
        let import = Import { folder, keys: &keys, skips_damage, notes: Vec::new() };
        let report = import.run(&mut target, &mut progress);
        let report = report.map_err(|error| format!("stream '{title}': {error}"))?;
        writeln!(summary, "{title}: {report}")?;
        let figures = [report.messages, report.bytes, report.consumers as u64];
        totals.iter_mut().zip(figures).for_each(|(total, figure)| *total += figure);
    }
    source.check_unchanged()?;
    let path = target.finish()?;

    let [messages, bytes, consumers] = totals;
    let (streams, messages) =
        (count(source.streams.len() as u64, "stream"), count(messages, "message"));
    let (bytes, consumers) = (count(bytes, "byte"), count(consumers, "consumer"));
    let (path, took) = (path.display(), progress.elapsed());
    write!(
        summary,
        "Imported {streams}, {messages}, {bytes} and {consumers} into {path} in {took:.1?}"
    )?;
    Ok(summary)
}
