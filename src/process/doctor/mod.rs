//! `midge doctor`: whether this machine suits a server with these flags, and how to share it out.

mod machine;
mod store;
mod topology;

use std::ffi::OsString;
use std::fmt;
use std::process::ExitCode;

use self::topology::Topology;
use crate::options::Options;

/// A check that fails ends it with 1.
const NOT_CHECKED: u8 = 2;

struct Finding {
    grade: Grade,
    topic: &'static str,
    text: String,
}

#[derive(Clone, Copy, PartialEq)]
enum Grade {
    Ok,
    /// A server would run, but not at its best.
    Warning,
    Failure,
}

pub fn run(program: &str, args: Vec<OsString>) -> ExitCode {
    if args.iter().any(|arg| ["-h", "--help", "-help"].iter().any(|help| arg == help)) {
        return super::print(&format!("Usage: {program} doctor [the server's options]"));
    }
    let options = match Options::from_args(&args) {
        Ok(options) => options,
        Err(error) => {
            super::tell(program, error);
            return ExitCode::from(NOT_CHECKED);
        }
    };
    // As a server would, which then says itself if it cannot.
    let _ = super::serve::raise_descriptor_limit();
    let mut findings = vec![
        machine::kernel(),
        machine::io_uring(&options.shards),
        machine::open_files(options.limits.max_connections),
        machine::locked_memory(),
    ];
    findings.extend([machine::backlog(), machine::clock()].into_iter().flatten());
    let topology = Topology::read();
    match &topology {
        Ok(topology) => findings.extend(topology.findings()),
        Err(error) => findings.push(Finding::new(Grade::Failure, "CPUs", error)),
    }
    // `-sd` alone is taken to ask about that directory.
    let with_jetstream = || Options::from_args(["-js".into()].iter().chain(&args)).ok()?.jetstream;
    if let Some(settings) = options.jetstream.or_else(with_jetstream) {
        findings.extend(store::examine(&settings.store_dir));
    }

    let mut lines: Vec<_> = findings.iter().map(Finding::to_string).collect();
    lines.extend(topology.map(|topology| format!("\n{}", topology.proposal())));
    let printed = super::print(&lines.join("\n"));
    if findings.iter().any(|it| it.grade == Grade::Failure) { ExitCode::FAILURE } else { printed }
}

impl Finding {
    fn new(grade: Grade, topic: &'static str, text: impl ToString) -> Self {
        Self { grade, topic, text: text.to_string() }
    }

    fn ok(topic: &'static str, text: impl ToString) -> Self {
        Self::new(Grade::Ok, topic, text)
    }

    fn warn_if(self, applies: bool, advice: impl fmt::Display) -> Self {
        match applies {
            true => Self::new(Grade::Warning, self.topic, format!("{}; {advice}", self.text)),
            false => self,
        }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let grade = match self.grade {
            Grade::Ok => "ok",
            Grade::Warning => "warn",
            Grade::Failure => "FAIL",
        };
        write!(out, "{grade:5} {:14} {}", self.topic, self.text)
    }
}

/// A file of `/proc` or `/sys`, which a sandbox may hide.
fn setting(path: &str) -> Option<String> {
    std::fs::read_to_string(path).ok().map(|text| text.trim().into())
}
