//! A running server.

use std::fs;
use std::net::SocketAddr;
use std::path::PathBuf;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::{Connection, Kind, Launch, Process, eventually, get, poll};

pub struct Server {
    pub process: Process,
    pub address: SocketAddr,
    monitor: Option<SocketAddr>,
    folder: TempDir,
    log_file: Option<PathBuf>,
}

impl Server {
    /// Learns the addresses from the log, as launchers do.
    #[track_caller]
    pub(super) fn when_ready(
        mut process: Process,
        folder: TempDir,
        log_file: Option<PathBuf>,
    ) -> Self {
        let log = poll("the server to be ready", || {
            assert_eq!(process.exit_status(), None, "the server did not start");
            Some(read_log(&process, &log_file)).filter(|log| log.contains("Server is ready"))
        });
        let address_after = |words: &str| {
            let address = log.rsplit_once(words)?.1.lines().next()?;
            Some(address.parse::<SocketAddr>().expect(words))
                .inspect(|address| assert!(address.ip().is_loopback(), "{words}{address}"))
        };
        let address = address_after("Listening for client connections on ").expect("an address");
        let monitor = address_after("Starting http monitor on ");
        Self { process, address, monitor, folder, log_file }
    }

    /// Sends it `signal`, waits for its end, and returns the way to start a server in its folder.
    #[track_caller]
    pub fn end(mut self, signal: i32, next: Kind) -> Launch {
        self.process.signal(signal);
        self.process.wait();
        Launch::of(next).inheriting(self.folder)
    }

    pub fn url(&self) -> String {
        format!("nats://{}", self.address)
    }

    /// A file in the folder that the server runs in.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// A connection that has read INFO and sent nothing.
    #[track_caller]
    pub fn dial(&self) -> Connection {
        Connection::open(self.address)
    }

    /// A client that has connected as libraries do: see [`Connection::connect`].
    #[track_caller]
    pub fn client(&self) -> Connection {
        self.client_with(json!({}))
    }

    #[track_caller]
    pub fn client_with(&self, options: Value) -> Connection {
        self.dial().connect(options)
    }

    /// On a new midge, these land on shards 0, 1, 2 and so on, in rotation.
    #[track_caller]
    pub fn clients<const N: usize>(&self) -> [Connection; N] {
        [(); N].map(|()| self.client())
    }

    /// A client whose socket holds little, so that what it leaves unread piles up in the server.
    #[track_caller]
    pub fn narrow_client(&self) -> Connection {
        Connection::open_narrow(self.address).connect(json!({}))
    }

    pub fn log(&self) -> String {
        read_log(&self.process, &self.log_file)
    }

    /// Waits for a line that holds `words`, and returns it.
    #[track_caller]
    pub fn expect_log(&self, words: &str) -> String {
        poll(&format!("{words:?} in the log"), || {
            let log = self.log();
            let mut whole_lines = log.split_inclusive('\n').filter(|line| line.ends_with('\n'));
            whole_lines.find(|line| line.contains(words)).map(|line| line.trim_end().to_owned())
        })
    }

    #[track_caller]
    pub fn monitor_address(&self) -> SocketAddr {
        self.monitor.expect("the server has a monitoring port")
    }

    #[track_caller]
    pub fn varz(&self) -> Value {
        get(self.monitor_address(), "/varz").json()
    }

    /// Waits for a counter in `/varz` to have a value.
    #[track_caller]
    pub fn expect_count(&self, name: &str, count: usize) {
        let mut last = Value::Null;
        eventually(&format!("{name} to be {count}"), || {
            let now = self.varz()[name].take();
            if now != last {
                eprintln!("{name} is {now}");
                last = now;
            }
            last == count
        });
    }

    /// One field of `/shardz`, for each shard.
    #[track_caller]
    pub fn per_shard<T: serde::de::DeserializeOwned>(&self, name: &str) -> Vec<T> {
        let shardz = get(self.monitor_address(), "/shardz").json();
        let shards = shardz["shards"].as_array().expect("a list of shards");
        let read = |shard: &Value| {
            T::deserialize(&shard[name]).unwrap_or_else(|error| panic!("{name}: {error}: {shard}"))
        };
        shards.iter().map(read).collect()
    }

    /// Checks that new clients can pass a message.
    #[track_caller]
    pub fn expect_serving(&self) {
        let [mut reader, mut writer] = self.clients();
        reader.send("SUB serving 1\r\n").sync();
        writer.send("PUB serving 3\r\nyes\r\n");
        reader.expect("MSG serving 1 3\r\nyes\r\n");
    }
}

fn read_log(process: &Process, file: &Option<PathBuf>) -> String {
    match file {
        Some(file) => fs::read_to_string(file).unwrap_or_default(),
        None => process.stderr(),
    }
}
