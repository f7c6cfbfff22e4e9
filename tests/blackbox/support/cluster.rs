//! Servers that share JetStream over routes.
//!
//! ```ignore
//! let mut cluster = Cluster::start(3, "");
//! cluster.kill(0);
//! cluster[1].client();
//! cluster.restart(0);
//! ```

use std::fs;
use std::ops::{Index, IndexMut};
use std::path::PathBuf;

use super::links::Port;
use super::{Kind, Launch, Server, eventually, get};

/// The name of the cluster. Its servers are `s0`, `s1` and so on.
pub const NAME: &str = "C";

pub struct Cluster {
    members: Vec<Member>,
}

struct Member {
    kind: Kind,
    config: String,
    /// For routes, and for clients.
    ports: [Port; 2],
    state: Option<State>,
}

enum State {
    Up(Server),
    Down(Launch),
}

impl Cluster {
    /// Returns when it is healthy. The servers have 1, 2, 3, 1 and 2 shards.
    #[track_caller]
    pub fn start(size: usize, config: &str) -> Self {
        let kinds: Vec<_> = (0..size).map(|at| Kind::Midge(at % 3 + 1)).collect();
        Self::of(&kinds, |_| config.into())
    }

    /// `config` adds to each one's. A `jetstream` block in it needs `store_dir: store`.
    #[track_caller]
    pub fn of(kinds: &[Kind], config: impl Fn(usize) -> String) -> Self {
        let mut cluster = Self::stopped(kinds, config);
        (0..kinds.len()).for_each(|at| cluster.restart(at));
        cluster.expect_healthy();
        cluster
    }

    /// With none of them started.
    pub fn stopped(kinds: &[Kind], config: impl Fn(usize) -> String) -> Self {
        let ports: Vec<_> = kinds.iter().map(|_| [(); 2].map(|()| Port::reserve())).collect();
        let urls: Vec<_> = ports.iter().map(|[route, _]| format!("'nats://{route}'")).collect();
        let members = kinds.iter().zip(ports).enumerate().map(|(at, (&kind, ports))| {
            let (own, routes, [route, client]) = (config(at), urls.join(", "), &ports);
            let has_block = own.lines().any(|line| line.trim_start().starts_with("jetstream {"));
            let jetstream = if has_block { "" } else { "jetstream { store_dir: store }" };
            let config = format!(
                "server_name: s{at}\nlisten: {client}\n{jetstream}\n\
                 cluster {{ name: {NAME}, listen: {route}, routes: [{routes}] }}\n{own}"
            );
            Member { kind, config, ports, state: Some(State::Down(Launch::of(kind))) }
        });
        Self { members: members.collect() }
    }

    pub fn size(&self) -> usize {
        self.members.len()
    }

    /// The place of the server with this name.
    #[track_caller]
    pub fn place(name: &str) -> usize {
        name.strip_prefix('s').and_then(|at| at.parse().ok()).expect("a server's name")
    }

    /// Those that have not been ended.
    pub fn running(&self) -> impl Iterator<Item = &Server> {
        self.members.iter().filter_map(|member| match &member.state {
            Some(State::Up(server)) => Some(server),
            _ => None,
        })
    }

    /// Where clients connect. A server keeps its own over restarts.
    pub fn urls(&self) -> Vec<String> {
        self.members.iter().map(|member| format!("nats://{}", member.ports[1])).collect()
    }

    /// Waits until `/healthz` is well on all that run.
    #[track_caller]
    pub fn expect_healthy(&self) {
        for server in self.running() {
            let mut last = String::new();
            eventually("a healthy server", || {
                let health = get(server.monitor_address(), "/healthz");
                if std::mem::replace(&mut last, health.body) != last {
                    eprintln!("{} is {last}", server.address);
                }
                health.status == 200
            });
        }
    }

    #[track_caller]
    pub fn kill(&mut self, at: usize) {
        self.end(at, libc::SIGKILL);
    }

    #[track_caller]
    pub fn stop(&mut self, at: usize) {
        self.end(at, libc::SIGTERM);
    }

    #[track_caller]
    pub fn freeze(&mut self, at: usize) {
        self[at].process.signal(libc::SIGSTOP);
    }

    #[track_caller]
    pub fn thaw(&mut self, at: usize) {
        self[at].process.signal(libc::SIGCONT);
    }

    /// Starts one that is not running, and does not wait for it to catch up.
    #[track_caller]
    pub fn restart(&mut self, at: usize) {
        let Member { config, state, .. } = &mut self.members[at];
        let Some(State::Down(launch)) = state.take() else { panic!("s{at} is running") };
        *state = Some(State::Up(launch.without_address().config(config).monitored().start()));
    }

    /// For its next start after it has next been ended.
    pub fn change_kind(&mut self, at: usize, kind: Kind) {
        self.members[at].kind = kind;
    }

    /// Its `jetstream` directory.
    pub fn store(&self, at: usize) -> PathBuf {
        match self.members[at].state.as_ref().expect("it is up or down") {
            State::Up(server) => server.path("store/jetstream"),
            State::Down(launch) => launch.path("store/jetstream"),
        }
    }

    /// Kills it, and empties its disk.
    #[track_caller]
    pub fn wipe(&mut self, at: usize) {
        self.kill(at);
        fs::remove_dir_all(self.store(at)).unwrap();
    }

    #[track_caller]
    fn end(&mut self, at: usize, signal: i32) {
        let Member { kind, state, .. } = &mut self.members[at];
        let Some(State::Up(server)) = state.take() else { panic!("s{at} is not running") };
        *state = Some(State::Down(server.end(signal, *kind)));
    }
}

impl Index<usize> for Cluster {
    type Output = Server;

    #[track_caller]
    fn index(&self, at: usize) -> &Server {
        match &self.members[at].state {
            Some(State::Up(server)) => server,
            _ => panic!("s{at} is not running"),
        }
    }
}

impl IndexMut<usize> for Cluster {
    #[track_caller]
    fn index_mut(&mut self, at: usize) -> &mut Server {
        match &mut self.members[at].state {
            Some(State::Up(server)) => server,
            _ => panic!("s{at} is not running"),
        }
    }
}
