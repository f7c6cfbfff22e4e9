//! The binary as it is shipped, and the Debian package.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::support::{Launch, Process, assert_contains, isolated};

const MIDGE: &str = env!("CARGO_BIN_EXE_midge");

#[track_caller]
fn run(command: &mut Command) -> String {
    Process::spawn(command).wait().expect_success().output
}

#[test]
fn the_binary_needs_only_the_c_library() {
    let loaded = run(Command::new(MIDGE).env("LD_TRACE_LOADED_OBJECTS", "1"));
    assert_contains(&loaded, "libc.so");
    for library in loaded.lines().map(str::trim) {
        let parts = ["libc.so", "libm.so", "linux-vdso.so"];
        let is_libc =
            parts.iter().any(|it| library.starts_with(it)) || library.contains("ld-linux");
        assert!(is_libc, "{library}");
    }
}

/// It takes `root` for the whole machine. The package's scripts then leave the real one alone.
fn dpkg(root: &Path) -> Command {
    let mut command = isolated("dpkg", root);
    command.env("PATH", "/usr/sbin:/usr/bin:/sbin:/bin").arg(format!("--root={}", root.display()));
    command.args(["--log=dpkg.log", "--force-script-chrootless", "--force-not-root"]);
    command
}

#[test]
fn the_package_installs_serves_keeps_its_config_and_goes() {
    let folder = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let mut build =
        isolated(concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/build-deb"), folder.path());
    build.env("DPKG_DEB_COMPRESSOR_TYPE", "none").args(["--binary", MIDGE, "--output", "."]);
    let package = Process::spawn(&mut build).wait().expect_success().stdout;
    let package = folder.path().join(package.trim_end());

    // A machine that has a recent C library, and nothing else.
    let root = folder.path().join("root");
    fs::create_dir_all(root.join("var/lib/dpkg")).unwrap();
    let architecture = run(dpkg(&root).arg("--print-architecture"));
    let libc = format!(
        "Package: libc6\nStatus: install ok installed\nVersion: 2.999\nArchitecture: {architecture}\
         Maintainer: none\nDescription: libc\n"
    );
    fs::write(root.join("var/lib/dpkg/status"), libc).unwrap();
    run(dpkg(&root).arg("--install").arg(&package));
    let status = run(dpkg(&root).args(["--status", "midge"]));
    assert_contains(&status, "Status: install ok installed");
    assert_contains(&status, &format!("Version: {}", env!("CARGO_PKG_VERSION")));
    assert_contains(&status, "Depends: libc6 (>= 2.");

    // What the unit runs, but on a free port, and with its store where the test is.
    let unit = fs::read_to_string(root.join("lib/systemd/system/midge.service")).unwrap();
    let line = unit.lines().find_map(|line| line.strip_prefix("ExecStart=")).unwrap();
    let words: Vec<_> = line
        .split(' ')
        .map(|word| match word.strip_prefix('/') {
            Some(path) => root.join(path).display().to_string(),
            None => word.into(),
        })
        .collect();
    let launch = Launch::new(words[0].clone().into()).args(words[1..].iter().map(String::as_str));
    let mut server = launch.args(["-m", "-1", "-sd", "store", "--shards", "1"]).start();
    server.expect_serving();
    super::ask(&server, "$JS.API.STREAM.CREATE.S", serde_json::json!({"name": "S"}));
    assert!(server.path("store/jetstream").is_dir());
    assert_contains(&unit, "KillSignal=SIGUSR2");
    server.expect_count("connections", 0);
    server.process.signal(libc::SIGUSR2);
    server.process.wait().expect_success();

    let config = root.join("etc/midge/midge.conf");
    fs::write(&config, "port: 1").unwrap();
    run(dpkg(&root).args(["--remove", "midge"]));
    assert!(!Path::new(&words[0]).exists());
    assert_eq!(fs::read_to_string(&config).unwrap(), "port: 1");
    run(dpkg(&root).args(["--purge", "midge"]));
    assert!(!config.exists());
}
