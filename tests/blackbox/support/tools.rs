//! The pinned peers and clients.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex, OnceLock};

/// The path that `tests/install` gives for a tool, which it installs if need be.
pub fn tool(name: &'static str) -> PathBuf {
    static KNOWN: Mutex<BTreeMap<&str, Arc<OnceLock<PathBuf>>>> = Mutex::new(BTreeMap::new());
    // A cell for each, so that no test waits for the build of another's tool.
    let path = KNOWN.lock().unwrap().entry(name).or_default().clone();
    path.get_or_init(|| install(name)).clone()
}

fn install(name: &str) -> PathBuf {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/install");
    let output = Command::new(script).arg(name).output().expect("tests/install runs");
    let complaint = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "cannot install {name}: {complaint}");
    String::from_utf8(output.stdout).unwrap().trim_end().into()
}

/// A command that sees nothing of the developer's, such as a `NATS_URL` or a saved context.
pub fn isolated(program: impl AsRef<OsStr>, home: &Path) -> Command {
    let mut command = Command::new(program);
    command.env_clear().env("PATH", std::env::var_os("PATH").unwrap_or_default());
    command.env("HOME", home).env("XDG_CONFIG_HOME", home).current_dir(home);
    // Without it, `nats auth` keeps its keys in the real home, whatever HOME says.
    command.env("XDG_DATA_HOME", home);
    command
}
