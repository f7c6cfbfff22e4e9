//! Finds, builds or installs the programs that a run needs.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;

use crate::arguments::Arguments;
use crate::process::Process;
use crate::server::Program;

pub const WORKSPACE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

pub struct Tools {
    pub midge: Program,
    pub peer: Program,
    pub nats: Option<Program>,
}

impl Tools {
    pub fn gather(arguments: &Arguments, with_cli: bool) -> Result<Self> {
        Ok(Self {
            midge: Self::midge(arguments)?,
            peer: given_or(&arguments.peer, || install("nats-server-bench"))?,
            nats: with_cli.then(|| given_or(&arguments.nats, || install("nats"))).transpose()?,
        })
    }

    pub fn midge(arguments: &Arguments) -> Result<Program> {
        given_or(&arguments.midge, build_midge)
    }
}

fn given_or(given: &Option<PathBuf>, get: fn() -> Result<PathBuf>) -> Result<Program> {
    Program::identify(given.clone().map_or_else(get, Ok)?)
}

fn build_midge() -> Result<PathBuf> {
    let messages = Process::build(
        Command::new(env::var_os("CARGO").unwrap_or("cargo".into()))
            .args(["build", "--release", "--package", "midge", "--bin", "midge"])
            .arg("--message-format=json-render-diagnostics")
            .current_dir(WORKSPACE),
    )?;
    // Only cargo knows where its target directory is.
    let mut messages = messages.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
    messages
        .find_map(|message| message["executable"].as_str().map(PathBuf::from))
        .context("cargo built no midge binary")
}

fn install(tool: &str) -> Result<PathBuf> {
    let workspace = Path::new(WORKSPACE);
    let mut command = Command::new(workspace.join("tests/install"));
    let path = Process::build(command.arg(tool).current_dir(workspace))
        .with_context(|| format!("cannot install {tool}"))?;
    Ok(workspace.join(path.trim()))
}
