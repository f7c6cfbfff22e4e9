//! The server as a program: its command line, log, files, signals and exit status.

mod arguments;
mod check;
mod control;
mod doctor;
mod files;
mod heap;
mod import;
mod log;
mod ports_file;
mod reload;
mod serve;
mod signals;
mod systemd;

use std::env;
use std::fmt::Display;
use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

#[cfg(any(test, fuzzing))]
pub use self::import::fuzz;
use crate::identity::{MIDGE_VERSION, NATS_VERSION};
use crate::options::{self, Invocation, Verdict};

/// Runs the `midge` program, with this process's arguments.
///
/// It takes over the process's signals, panic hook and `tracing` subscriber, so call it from
/// `main`, before any thread is started.
pub fn run() -> ExitCode {
    let (program, mut args) = (program_name(), env::args_os().skip(1).peekable());
    if args.next_if(|word| word == "check").is_some() {
        return check::run(&program, args.collect());
    } else if args.next_if(|word| word == "import").is_some() {
        return import::run(&program, args.collect());
    } else if args.next_if(|word| word == "doctor").is_some() {
        return doctor::run(&program, args.collect());
    }
    match options::invocation(args) {
        Ok(Invocation::Serve(options)) => serve::serve(&program, *options),
        Ok(Invocation::Check(verdict)) => check(&program, verdict),
        Ok(Invocation::Signal(order)) => match control::send(&program, &order) {
            Ok(()) => ExitCode::SUCCESS,
            Err(error) => fail(&program, error),
        },
        Ok(Invocation::Help) => print(options::usage(&program).trim_end()),
        Ok(Invocation::TlsHelp) => print(options::TLS_HELP),
        Ok(Invocation::Version) => print(&version(&program)),
        Err(error) => fail(&program, error),
    }
}

/// The name that it was run as.
fn program_name() -> String {
    let run_as = env::args_os().next().unwrap_or_default();
    Path::new(&run_as).file_name().unwrap_or("midge".as_ref()).to_string_lossy().into()
}

/// Launchers that run `nats-server` read the version of NATS from this line.
fn version(program: &str) -> String {
    if program.starts_with("nats-server") {
        format!("nats-server: v{NATS_VERSION}")
    } else {
        format!("midge: v{MIDGE_VERSION} (NATS {NATS_VERSION})")
    }
}

fn check(program: &str, Verdict { file, digest, warnings, bars_to_start }: Verdict) -> ExitCode {
    for bar in bars_to_start {
        tell(program, format_args!("a server would not start with these settings: {bar}"));
    }
    warnings.iter().for_each(|warning| tell(program, warning));
    // As with nats-server, what a start would only warn of fails the check.
    if !warnings.is_empty() {
        return ExitCode::FAILURE;
    }
    tell(program, format_args!("configuration file {} is valid ({digest})", file.display()));
    ExitCode::SUCCESS
}

// `println!` and `eprintln!` panic on a closed pipe.
fn print(text: &str) -> ExitCode {
    writeln!(io::stdout(), "{text}").map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn tell(program: &str, message: impl Display) {
    let _ = writeln!(io::stderr(), "{program}: {message}");
}

fn fail(program: &str, error: impl Display) -> ExitCode {
    tell(program, error);
    ExitCode::FAILURE
}
