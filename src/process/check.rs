//! `midge check`: verifies a store that no server has open.

use std::error::Error;
use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use midge_storage::disk::ReadOnly;
use midge_storage::jobs::block_on;

use crate::jetstream::Findings;
use crate::options::Options;

/// Damage ends it with 1.
const NOT_CHECKED: u8 = 2;

pub fn run(program: &str, args: Vec<OsString>) -> ExitCode {
    let usage = format!("Usage: {program} check [-c CONFIG] DIR");
    if args.iter().any(|arg| ["-h", "--help", "-help"].iter().any(|help| arg == help)) {
        return super::print(&usage);
    }
    let findings = match parse(args) {
        Some((config, directory)) => check(config, directory),
        None => Err(usage.into()),
    };
    match findings {
        Ok(findings) => {
            let printed = super::print(&findings.to_string());
            if findings.is_sound() { printed } else { ExitCode::FAILURE }
        }
        Err(error) => {
            super::tell(program, error);
            ExitCode::from(NOT_CHECKED)
        }
    }
}

/// The config file and the directory.
fn parse(args: Vec<OsString>) -> Option<(Option<OsString>, PathBuf)> {
    let (mut args, mut config, mut directory) = (args.into_iter(), None, None);
    while let Some(arg) = args.next() {
        let flag =
            arg.to_str().filter(|it| it.starts_with('-')).map(|it| it.trim_start_matches('-'));
        match flag.map(|flag| flag.split_once('=').ok_or(flag)) {
            Some(Err("c" | "config")) => config = Some(args.next()?),
            Some(Ok(("c" | "config", file))) => config = Some(file.into()),
            None if directory.is_none() => directory = Some(arg.into()),
            _ => return None,
        }
    }
    Some((config, directory?))
}

/// `directory` is a `store_dir`, or the `jetstream` in one.
fn check(config: Option<OsString>, directory: PathBuf) -> Result<Findings, Box<dyn Error>> {
    let options = config.map(|file| Options::from_args(["-js".into(), "-c".into(), file]));
    let settings = options.transpose()?.and_then(|options| options.jetstream);
    let inner = directory.join("jetstream");
    let path = if inner.is_dir() { inner } else { directory };
    let encryption = settings.and_then(|settings| settings.encryption());
    let checked = block_on(midge_storage::check(&ReadOnly, &path, encryption));
    Ok(Findings::of(checked.map_err(|error| format!("Can't check the store: {error}"))?))
}
