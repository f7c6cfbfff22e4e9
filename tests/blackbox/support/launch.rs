//! How a server is to be started.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

use super::{Confinement, Finished, Process, Server, isolated, tool};

const MIDGE: &str = env!("CARGO_BIN_EXE_midge");

const NOBODY: u32 = 65534;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// The release that decides behaviour.
    NatsServer,
    /// With this many shards.
    Midge(usize),
}

/// Holds nats-server and midge, with one shard and with several, to the same expectations.
pub fn on_every_server(config: &str, test: impl Fn(&mut Server)) {
    on_each([Kind::NatsServer, Kind::Midge(1), Kind::Midge(4)], config, test);
}

/// Runs `test` on a new, monitored server of each kind in turn.
pub fn on_each(kinds: impl IntoIterator<Item = Kind>, config: &str, test: impl Fn(&mut Server)) {
    for kind in kinds {
        eprintln!("=== {kind:?}");
        let mut server = Launch::of(kind).config(config).monitored().start();
        test(&mut server);
        assert_eq!(server.process.exit_status(), None, "the server has died");
    }
}

/// A server runs in a folder of its own, so arguments and config files can use relative paths.
pub struct Launch {
    program: PathBuf,
    folder: TempDir,
    args: Vec<String>,
    environment: Vec<(String, String)>,
    confinements: Vec<Confinement>,
    user: Option<u32>,
    log_file: Option<PathBuf>,
}

impl Launch {
    pub fn of(kind: Kind) -> Self {
        match kind {
            Kind::NatsServer => Self::new(tool("nats-server")),
            Kind::Midge(shards) => Self::midge().args(["--shards", &shards.to_string()]),
        }
    }

    /// nats-server 2.15, whose backups and stores differ from those of 2.14.
    pub fn next_nats_server() -> Self {
        Self::new(tool("nats-server-bench"))
    }

    /// midge, left to choose its shards.
    pub fn midge() -> Self {
        Self::new(MIDGE.into())
    }

    pub fn new(program: PathBuf) -> Self {
        Self {
            program,
            folder: TempDir::new().unwrap(),
            args: ["-a", "127.0.0.1", "-p", "-1"].map(String::from).into(),
            environment: Vec::new(),
            confinements: Vec::new(),
            user: None,
            log_file: None,
        }
    }

    pub(super) fn inheriting(self, folder: TempDir) -> Self {
        Self { folder, ..self }
    }

    /// Drops the flags that choose a free loopback port, for a test that gives its own address.
    pub fn without_address(mut self) -> Self {
        self.args.drain(..4);
        self
    }

    pub fn args<'a>(mut self, args: impl IntoIterator<Item = &'a str>) -> Self {
        self.args.extend(args.into_iter().map(String::from));
        self
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.environment.push((name.into(), value.into()));
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn file(self, name: &str, contents: impl AsRef<[u8]>) -> Self {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
        self
    }

    /// Writes `server.conf` and names it with `-c`, unless `text` is empty.
    pub fn config(self, text: &str) -> Self {
        if text.is_empty() {
            return self;
        }
        self.file("server.conf", text).args(["-c", "server.conf"])
    }

    pub fn monitored(self) -> Self {
        self.args(["-m", "-1"])
    }

    /// Says where the log is to be found, when an option sends it to a file.
    pub fn logging_to(mut self, name: &str) -> Self {
        self.log_file = Some(self.path(name));
        self
    }

    pub fn confined(mut self, confinement: Confinement) -> Self {
        self.confinements.push(confinement);
        self
    }

    pub fn through_symlink(mut self, name: &str) -> Self {
        symlink(&self.program, self.path(name)).unwrap();
        self.program = self.path(name);
        self
    }

    /// Under root, runs as `nobody`, from a copy of the program that `nobody` can reach.
    pub fn unprivileged(mut self) -> Self {
        if rustix::process::geteuid().is_root() {
            // Were the copy open in this process, another test's fork could keep it busy at exec.
            let copy = self.path("midge");
            let mut install = Command::new("install");
            assert!(install.arg(&self.program).arg(&copy).status().unwrap().success());
            fs::set_permissions(&self.folder, Permissions::from_mode(0o755)).unwrap();
            (self.program, self.user) = (copy, Some(NOBODY));
        }
        self
    }

    /// Starts it, and waits until it is ready.
    #[track_caller]
    pub fn start(self) -> Server {
        Server::when_ready(self.spawn(), self.folder, self.log_file)
    }

    /// Runs it to its end, which it must reach by itself.
    #[track_caller]
    pub fn run(self) -> Finished {
        self.spawn().wait()
    }

    /// Starts it, for a test that finds the log itself.
    pub fn spawn(&self) -> Process {
        let mut command = isolated(&self.program, self.folder.path());
        command.args(&self.args).envs(self.environment.iter().cloned());
        if let Some(user) = self.user {
            command.uid(user).gid(user);
        }
        for confinement in &self.confinements {
            confinement.clone().apply_to(&mut command);
        }
        Process::spawn(&mut command)
    }
}
