//! Scripts that drive a page in headless Chromium.

use std::path::Path;

use super::{isolated, tool};

/// Runs a script of `tests/clients/browser`, which must succeed, and returns what it printed.
pub fn browse(script: &str, args: &[&str]) -> String {
    let home = tempfile::tempdir().unwrap();
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/clients/browser");
    let mut node = isolated("node", home.path());
    node.env("NODE_PATH", tool("chromium")).arg(folder.join(script)).args(args);
    let output = node.output().expect("node runs");
    let printed = String::from_utf8_lossy(&output.stdout).into_owned();
    assert!(output.status.success(), "{printed}{}", String::from_utf8_lossy(&output.stderr));
    printed
}
