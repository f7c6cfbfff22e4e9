//! The servers' processes, and what their monitoring ports say.

use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};
use std::{fs, thread};

use serde_json::Value;

use crate::Plan;
use crate::disk::Disk;
use crate::network::{address, command_on};
use crate::support::{PATIENCE, Process, get};

pub const SERVERS: usize = 5;
/// It is not restarted until the load has ended, so that nothing hides a leak.
pub const STEADY: usize = 0;
const SHARDS: [usize; SERVERS] = [3, 1, 2, 1, 2];

const TICK: Duration = Duration::from_millis(200);

/// An error says which promise was broken.
pub type Verdict<T = ()> = Result<T, String>;

pub struct Cluster {
    pub servers: Vec<Server>,
}

pub struct Server {
    pub number: usize,
    pub disk: Disk,
    pub process: Option<Process>,
    binary: PathBuf,
    config: PathBuf,
}

impl Cluster {
    pub fn start(plan: &Plan) -> Self {
        let mut servers: Vec<_> = (0..SERVERS).map(|number| Server::new(number, plan)).collect();
        servers.iter_mut().for_each(Server::start);
        Self { servers }
    }

    /// Lets time pass, in which no server may end by itself and full disks stay full.
    pub fn pass(&mut self, time: Duration) -> Verdict {
        let end = Instant::now() + time;
        while let Some(left) = end.checked_duration_since(Instant::now()) {
            thread::sleep(left.min(TICK));
            for server in &mut self.servers {
                server.expect_no_exit()?;
                server.disk.top_up();
            }
        }
        Ok(())
    }

    /// Fails with the last complaint, if they do not cease.
    pub fn until(&mut self, mut holds: impl FnMut(&Self) -> Verdict) -> Verdict {
        let start = Instant::now();
        while let Err(complaint) = holds(self) {
            if start.elapsed() > PATIENCE {
                return Err(format!("after {PATIENCE:?}, {complaint}"));
            }
            self.pass(TICK)?;
        }
        Ok(())
    }

    pub fn is_healthy(&self) -> Verdict {
        self.servers.iter().try_for_each(|server| server.page("/healthz?details=true").map(drop))
    }
}

impl Server {
    fn new(number: usize, plan: &Plan) -> Self {
        let config = plan.folder.join(format!("s{number}.conf"));
        let disk = Disk::mount(config.with_extension(""));
        let routes = Vec::from_iter((0..SERVERS).map(|it| format!("nats://{}:6222", address(it))));
        let (host, shards, log) = (address(number), SHARDS[number], config.with_extension("log"));
        // With these pings a long partition ends the routes, and a short one only stalls them. The
        // list of closed connections is short so that it is full, and flat, early in the run.
        let text = format!(
            "server_name: s{number}\nlisten: {host}:4222\nhttp: {host}:8222\nlog_file: {log:?}\n\
             max_closed_clients: 50\nshards {{ count: {shards}, pin: false }}\n\
             jetstream {{ store_dir: {:?} }}\n\
             cluster {{ name: soak, listen: {host}:6222, routes: {routes:?}, ping_interval: '4s' }}\n",
            disk.path
        );
        fs::write(&config, text).unwrap();
        Self { number, disk, process: None, binary: plan.binary.clone(), config }
    }

    pub fn start(&mut self) {
        let mut command = command_on(self.number, &self.binary);
        self.process = Some(Process::spawn(command.arg("-c").arg(&self.config)));
    }

    /// One that is down ignores it.
    pub fn signal(&mut self, signal: libc::c_int) -> Verdict {
        self.expect_no_exit()?;
        self.process.iter_mut().for_each(|process| process.signal(signal));
        Ok(())
    }

    pub fn kill(&mut self) -> Verdict {
        self.signal(libc::SIGKILL)?;
        self.reap(None)
    }

    pub fn stop(&mut self) -> Verdict {
        self.signal(libc::SIGCONT)?;
        // One that has only just been started has no handler yet.
        self.await_monitor()?;
        self.signal(libc::SIGTERM)?;
        self.reap(Some(0))
    }

    pub fn store(&self) -> PathBuf {
        self.disk.path.join("jetstream")
    }

    pub fn log(&self) -> String {
        fs::read_to_string(self.config.with_extension("log")).unwrap_or_default()
    }

    pub fn page(&self, path: &str) -> Verdict<Value> {
        let number = self.number;
        TcpStream::connect(self.monitor()).map_err(|error| format!("s{number}: {error}"))?;
        let page = get(self.monitor(), path);
        if page.status == 200 { Ok(page.json()) } else { Err(format!("s{number}: {}", page.body)) }
    }

    /// Does the operator's part after damage, by removing the files that the log says are kept though
    /// no stream is known to own them. Returns how many there were.
    pub fn remove_strays(&self) -> usize {
        let log = self.log();
        let named = log.lines().filter_map(|line| {
            let block = line.strip_suffix(", so it is left alone");
            let block = block.and_then(|it| it.split_once("No checkpoint accounts for "));
            Some(Path::new(block.or(line.split_once("unknown streams are kept in "))?.1))
        });
        let files = named.flat_map(|path| [path.into(), path.with_extension("index")]);
        files.filter(|path| fs::remove_file(path).is_ok()).count()
    }

    /// It must be down.
    pub fn has_a_sound_store(&self) -> Verdict {
        let check =
            Process::spawn(Command::new(&self.binary).arg("check").arg(self.store())).wait();
        let complaint = || format!("the store of s{} is not sound: {}", self.number, check.output);
        check.status.success().then_some(()).ok_or_else(complaint)
    }

    fn monitor(&self) -> SocketAddr {
        (address(self.number), 8222).into()
    }

    fn await_monitor(&mut self) -> Verdict {
        let start = Instant::now();
        while self.page("/varz").is_err() && start.elapsed() < PATIENCE {
            self.expect_no_exit()?;
            thread::sleep(TICK);
        }
        Ok(())
    }

    fn expect_no_exit(&mut self) -> Verdict {
        let Some(process) = &mut self.process else { return Ok(()) };
        let Some(status) = process.exit_status() else { return Ok(()) };
        Err(format!("s{} has ended by itself, with {status}: {}", self.number, process.stderr()))
    }

    fn reap(&mut self, code: Option<i32>) -> Verdict {
        let end = self.process.take().expect("it was running").wait();
        if end.status.code() != code || end.output.contains("panicked") {
            return Err(format!("s{} has ended with {}: {}", self.number, end.status, end.output));
        }
        Ok(())
    }
}
