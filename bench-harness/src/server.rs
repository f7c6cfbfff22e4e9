//! A fresh server on loopback, and what its monitoring port says.

use std::fs;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use rustix::thread::CpuSet;
use serde_json::Value;
use tempfile::TempDir;

use crate::client::CERTIFICATE;
use crate::interrupt::{self, PATIENCE};
use crate::machine;
use crate::process::Process;
use crate::workloads::Setup;

const CONFIG_FILE: &str = "server.conf";
const HEALTH_PAUSE: Duration = Duration::from_millis(100);

pub struct Program {
    pub path: PathBuf,
    pub version: String,
}

impl Program {
    pub fn identify(path: PathBuf) -> Result<Self> {
        let output = Process::isolated(Command::new(&path).arg("--version"))?.finish(PATIENCE)?;
        Ok(Self { path, version: output.lines().next().unwrap_or_default().replace(": ", " ") })
    }

    fn has_shards(&self) -> bool {
        !self.version.starts_with("nats-server")
    }
}

pub struct Server {
    pub process: Process,
    pub address: SocketAddr,
    monitor: SocketAddr,
    /// Where it accepts links.
    link: Option<SocketAddr>,
    /// `None` for nats-server.
    shards: Option<usize>,
    store: Option<PathBuf>,
    directory: TempDir,
}

impl Server {
    /// Leaves the calling thread confined to `cpus`. Both servers size their thread pools by the
    /// mask that they start with. With an address that it `dials`, it is the second of two.
    pub fn start(
        program: &Program,
        setup: &Setup,
        store: Option<&Path>,
        dials: Option<SocketAddr>,
        more_config: &str,
        cpus: &CpuSet,
    ) -> Result<Self> {
        let directory = TempDir::new()?;
        let mut command = Command::new(&program.path);
        command.args(["-a", "127.0.0.1", "-p", "-1", "-m", "-1"]);
        command.arg("--ports_file_dir").arg(directory.path());
        if setup.tls {
            let path = directory.path().join("server.pem");
            fs::write(&path, CERTIFICATE.cert.pem() + &CERTIFICATE.signing_key.serialize_pem())?;
            command.arg("--tlscert").arg(&path).arg("--tlskey").arg(&path);
        }
        if let Some(store) = store {
            command.args(["-js", "-sd"]).arg(store);
        }
        let mut config = format!("{}\n{more_config}", setup.config);
        let mut link = None;
        if let Some(ends) = &setup.link {
            let (end, address) = match ends.dials.zip(dials) {
                Some(dialler) => dialler,
                None => (ends.accepts, *link.insert(free_address()?)),
            };
            let lanes = if setup.lanes && program.has_shards() { ", lanes: true" } else { "" };
            let end = end.replace("LINK", &address.to_string()).replace(", LANES", lanes);
            config = format!("{config}\n{end}");
        }
        let shards = program.has_shards().then_some(setup.shards);
        if let Some(shards) = shards {
            command.args(["--shards", &shards.to_string()]);
            config = format!("{config}\n{}", setup.midge_config);
        } else {
            config = format!("{config}\n{}", setup.peer_config);
        }
        if !config.trim().is_empty() {
            let path = directory.path().join(CONFIG_FILE);
            fs::write(&path, config)?;
            command.arg("-c").arg(path);
        }

        machine::confine(cpus)?;
        let mut process = Process::isolated(&mut command)?;
        // It may have a large store to recover.
        let ports = interrupt::retry(12 * PATIENCE, || match process.exit_status()? {
            Some(status) => bail!("the server stopped ({status}){}", process.last_words()),
            None => Ok(read_ports(directory.path())),
        })?;
        let (address, monitor) = ports
            .with_context(|| format!("the server announced no ports{}", process.last_words()))?;
        Ok(Self {
            process,
            address,
            monitor,
            link,
            shards,
            store: store.map(Path::to_owned),
            directory,
        })
    }

    /// Starts the server that links to this one, if the setup has one.
    pub fn start_dialler(
        &self,
        program: &Program,
        setup: &Setup,
        cpus: &CpuSet,
    ) -> Result<Option<Self>> {
        let dials = setup.link.as_ref().and_then(|link| link.dials);
        dials.map(|_| Self::start(program, setup, None, self.link, "", cpus)).transpose()
    }

    /// Replaces `old` in its config file, and has it read that again. It does not wait for that.
    pub fn reload(&self, old: &str, new: &str) -> Result<()> {
        let path = self.directory.path().join(CONFIG_FILE);
        fs::write(&path, fs::read_to_string(&path)?.replacen(old, new, 1))?;
        self.process.hang_up()
    }

    pub fn link_address(&self) -> Result<SocketAddr> {
        self.link.context("the server accepts no links")
    }

    pub fn store(&self) -> Result<&Path> {
        self.store.as_deref().context("the server has no store")
    }

    /// Adds the end of the server's log, which often has the cause.
    pub fn explain(&self, error: Error) -> Error {
        anyhow!("{error:#}\nThe server's log ends:{}", self.process.last_words())
    }

    pub fn await_health(&self) -> Result<()> {
        let mut health = Ok(Value::Null);
        interrupt::retry(30 * PATIENCE, || {
            health = self.get("/healthz");
            // A check can cost a server much, if it has many streams.
            health
                .as_ref()
                .map_or_else(|_| interrupt::sleep(HEALTH_PAUSE).map(|()| None), |_| Ok(Some(())))
        })?;
        health.map(drop)
    }

    pub fn counter(&self, name: &str) -> Result<u64> {
        self.get("/varz")?[name].as_u64().with_context(|| format!("/varz has no {name}"))
    }

    /// Waits a little, because nats-server may answer a client before it updates its counters.
    pub fn expect_counter(&self, name: &str, expected: u64) -> Result<()> {
        let mut value = 0;
        interrupt::retry(PATIENCE, || {
            value = self.counter(name)?;
            Ok((value == expected).then_some(()))
        })?
        .with_context(|| format!("/varz has {name} at {value}, not {expected}"))
    }

    /// Checks that there are as many shards as were asked for, and that they share the connections
    /// evenly. Two connections on one shard would make a test of two shards meaningless.
    pub fn expect_even_placement(&self, connections: usize) -> Result<()> {
        let Some(shards) = self.shards else { return Ok(()) };
        check_placement(&self.get("/shardz")?, shards, connections)
    }

    /// Checks that nats-server has sized itself by its CPUs, which a CPU quota can prevent.
    pub fn expect_threads(&self, cpus: usize) -> Result<()> {
        if self.shards.is_some() { Ok(()) } else { self.expect_counter("gomaxprocs", cpus as u64) }
    }

    /// The share of all messages so far that went to another shard, if it has shards.
    pub fn crossed_share(&self) -> Result<Option<f64>> {
        let Some(shards) = self.shards else { return Ok(None) };
        let shardz = self.get("/shardz")?;
        let total = |name: &str| {
            let each = (0..shards).map(|shard| shardz["shards"][shard][name].as_f64());
            each.sum::<Option<f64>>().with_context(|| format!("/shardz has no {name}"))
        };
        Ok(Some(total("cross_shard_out")? / total("in_msgs")?))
    }

    fn get(&self, path: &str) -> Result<Value> {
        serde_json::from_str(&self.get_text(path)?).with_context(|| format!("{path} is not JSON"))
    }

    pub fn get_text(&self, path: &str) -> Result<String> {
        let get = || -> Result<String> {
            let mut stream = TcpStream::connect_timeout(&self.monitor, PATIENCE)?;
            stream.set_read_timeout(Some(PATIENCE))?;
            // HTTP/1.0 keeps the body in one piece, ended by the close.
            stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes())?;
            let mut response = String::new();
            stream.read_to_string(&mut response)?;
            let (head, body) = response.split_once("\r\n\r\n").context("the reply is not HTTP")?;
            let status = head.lines().next().unwrap_or_default();
            ensure!(status.split(' ').nth(1) == Some("200"), "{status}");
            Ok(body.to_owned())
        };
        get().with_context(|| format!("cannot get {path}"))
    }
}

/// The config by which each of so many servers, `s0` and so on, joins the others.
pub fn memberships(servers: usize) -> Result<Vec<String>> {
    if servers == 1 {
        return Ok(vec![String::new()]);
    }
    // All are held at once, so that they differ.
    let ports =
        (0..servers).map(|_| TcpListener::bind("127.0.0.1:0")).collect::<Result<Vec<_>, _>>()?;
    let addresses = ports.iter().map(TcpListener::local_addr).collect::<Result<Vec<_>, _>>()?;
    let routes: String = addresses.iter().map(|address| format!("'nats://{address}'\n")).collect();
    let member = |(at, own)| {
        format!("server_name: s{at}\ncluster {{name: C, listen: '{own}', routes: [{routes}]}}")
    };
    Ok(addresses.iter().enumerate().map(member).collect())
}

fn free_address() -> Result<SocketAddr> {
    Ok(TcpListener::bind("127.0.0.1:0")?.local_addr()?)
}

/// The client and monitoring addresses, once the ports file is whole.
fn read_ports(directory: &Path) -> Option<(SocketAddr, SocketAddr)> {
    let mut paths = fs::read_dir(directory).ok()?.flatten().map(|entry| entry.path());
    let path = paths.find(|path| path.extension().is_some_and(|it| it == "ports"))?;
    let ports: Value = serde_json::from_slice(&fs::read(path).ok()?).ok()?;
    let address = |kind: &str| ports[kind][0].as_str()?.split_once("://")?.1.parse().ok();
    // A setup that opens a WebSocket port is there to measure it.
    Some((address("websocket").or(address("nats"))?, address("monitoring")?))
}

fn check_placement(shardz: &Value, shards: usize, connections: usize) -> Result<()> {
    let counts: Vec<usize> = shardz["shards"]
        .as_array()
        .and_then(|all| all.iter().map(|it| Some(it["connections"].as_u64()? as usize)).collect())
        .context("/shardz does not give each shard's connections")?;
    let fair = connections / shards..=connections.div_ceil(shards);
    ensure!(
        counts.len() == shards && counts.iter().all(|count| fair.contains(count)),
        "{connections} connections should spread evenly over {shards} shards, \
         but /shardz has {counts:?}"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn two_connections_must_be_on_two_shards() {
        let accepts = |counts: &[u64]| {
            let shards: Vec<_> = counts.iter().map(|it| json!({ "connections": it })).collect();
            check_placement(&json!({ "shards": shards }), 2, 2).is_ok()
        };
        assert!(accepts(&[1, 1]));
        assert!(!accepts(&[2, 0]));
        assert!(!accepts(&[2]));
        assert!(!accepts(&[1, 1, 0]));
    }
}
