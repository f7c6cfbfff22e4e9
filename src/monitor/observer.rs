//! The way to look at a running server from any thread but a shard's.
//!
//! Each page is a method of [`Observer`], in the page's own file. Here is what they share: asking
//! the shards, in slices where the answer is long.

use std::collections::{BTreeMap, VecDeque};
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant, SystemTime};

use crossbeam_channel::Receiver;
use jiff::Timestamp;

use super::page::Reel;
use super::usage::{Meter, Usage};
use crate::auth::exchange::{Dossier, Policy};
use crate::client::Dispatch;
use crate::client::report::ShardReport;
use crate::identity::Identity;
use crate::jetstream::report::{Query, Report};
use crate::transport::tls::ocsp::Ocsp;

/// How long a shard has to answer, before the server counts as unhealthy.
pub const PATIENCE: Duration = Duration::from_secs(5);
/// Once one has not, questions fail at once for this long. Or each that had queued up meanwhile
/// would take its own five seconds.
const RESPITE: Duration = Duration::from_millis(250);

/// Runs on a shard, between two turns.
pub type Visit = Box<dyn FnOnce(&mut Dispatch) + Send>;

/// The server that is observed.
#[expect(clippy::type_complexity, reason = "each is plainer here than under a name")]
pub struct Site {
    pub current: Box<dyn Fn() -> Current + Send + Sync>,
    /// Asks every shard for its report, and waits briefly. `None` if one did not answer in time.
    pub survey: Box<dyn Fn() -> Option<Vec<ShardReport>> + Send + Sync>,
    /// The same for JetStream, if the server has it.
    pub inspect: Box<dyn Fn(Query) -> Option<Report> + Send + Sync>,
    pub shards: usize,
    /// Hands a visit to the shard with that number, and does not wait.
    pub visit: Box<dyn Fn(usize, Visit) + Send + Sync>,
    /// Asks the authority about the account with that name.
    pub dossier: Box<dyn Fn(&str) -> Receiver<Option<Dossier>> + Send + Sync>,
    /// The queues between threads, each with its name and length.
    pub queues: Box<dyn Fn() -> Vec<(String, usize)> + Send + Sync>,
    /// By [`Kind`](crate::options::links::spec::Kind). Zero where there is no listener.
    pub link_ports: [u16; 3],
    pub monitor: Option<SocketAddr>,
}

/// What a reload may change.
#[derive(Clone)]
pub struct Current {
    pub policy: Arc<Policy>,
    pub identity: Arc<Identity>,
    /// When the configuration was read.
    pub loaded: SystemTime,
    pub ocsp: Arc<Ocsp>,
}

/// Why there is no page.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("{0}")]
    BadRequest(String),
    #[error("{0}")]
    NotFound(String),
    /// The request is for another server to answer.
    #[error("filtered: {0}")]
    Skipped(String),
    #[error("a shard did not answer in time")]
    Unavailable,
}

/// Its methods wait for the shards, so neither they nor the authority may call one.
#[derive(Clone)]
pub struct Observer(Arc<Shared>);

struct Shared {
    site: Site,
    start: Timestamp,
    started: Instant,
    meter: Mutex<Meter>,
    requests: Mutex<BTreeMap<&'static str, u64>>,
    respite_until: Mutex<Instant>,
    reel: Mutex<Reel>,
}

impl Observer {
    pub fn new(site: Site) -> Self {
        let (start, started) = (Timestamp::now(), Instant::now());
        let (meter, requests) = (Mutex::new(Meter::new()), Mutex::default());
        Self(Arc::new(Shared {
            site,
            start,
            started,
            meter,
            requests,
            respite_until: started.into(),
            reel: Mutex::default(),
        }))
    }

    pub fn current(&self) -> Current {
        (self.0.site.current)()
    }

    pub fn start(&self) -> Timestamp {
        self.0.start
    }

    pub fn uptime(&self) -> Duration {
        self.0.started.elapsed()
    }

    pub fn usage(&self) -> Usage {
        lock(&self.0.meter).read()
    }

    /// Each shard's report, in order.
    pub fn survey(&self) -> Result<Vec<ShardReport>, Failure> {
        self.wait(&self.0.site.survey)
    }

    /// Empty if the server has no JetStream.
    pub fn inspect(&self, query: Query) -> Result<Report, Failure> {
        match self.current().policy.options.jetstream {
            Some(_) => self.wait(|| (self.0.site.inspect)(query)),
            None => Ok(Report::default()),
        }
    }

    /// What `look` finds on each shard, in order. It holds the shard up, so it must be short.
    pub fn gather<T: Send + 'static>(
        &self,
        look: impl Fn(&mut Dispatch) -> T + Send + Sync + 'static,
    ) -> Result<Vec<T>, Failure> {
        let mut found = Vec::new();
        self.sweep(move |dispatch, _| (look(dispatch), None), |one| found.push(one))?;
        Ok(found)
    }

    /// Reads all shards side by side, a slice in a turn. `read` is given where to start, at first
    /// zero, and also returns where the next slice starts, if there is one.
    pub fn sweep<T: Send + 'static>(
        &self,
        read: impl Fn(&mut Dispatch, usize) -> (T, Option<usize>) + Send + Sync + 'static,
        mut take: impl FnMut(T),
    ) -> Result<(), Failure> {
        let read = Arc::new(read);
        let ask = |shard, from| {
            let read = read.clone();
            (shard, self.send(shard, move |dispatch| read(dispatch, from)))
        };
        let mut awaited: VecDeque<_> = (0..self.0.site.shards).map(|shard| ask(shard, 0)).collect();
        while let Some((shard, answer)) = awaited.pop_front() {
            let (slice, next) = self.receive(&answer)?;
            awaited.extend(next.map(|from| ask(shard, from)));
            take(slice);
        }
        Ok(())
    }

    /// What `look` finds on one shard.
    pub(super) fn visit<T: Send + 'static>(
        &self,
        shard: usize,
        look: impl FnOnce(&mut Dispatch) -> T + Send + 'static,
    ) -> Result<T, Failure> {
        self.receive(&self.send(shard, look))
    }

    pub(super) fn receive<T>(&self, answer: &Receiver<T>) -> Result<T, Failure> {
        self.wait(|| answer.recv_timeout(PATIENCE).ok())
    }

    pub(super) fn site(&self) -> &Site {
        &self.0.site
    }

    /// How often each path has been asked for over HTTP.
    pub(super) fn requests(&self) -> MutexGuard<'_, BTreeMap<&'static str, u64>> {
        lock(&self.0.requests)
    }

    pub(super) fn reel(&self) -> MutexGuard<'_, Reel> {
        lock(&self.0.reel)
    }

    fn send<T: Send + 'static>(
        &self,
        shard: usize,
        look: impl FnOnce(&mut Dispatch) -> T + Send + 'static,
    ) -> Receiver<T> {
        let (asker, answer) = crossbeam_channel::bounded(1);
        // The asker may have given up.
        (self.0.site.visit)(shard, Box::new(move |dispatch| _ = asker.send(look(dispatch))));
        answer
    }

    fn wait<T>(&self, answer: impl FnOnce() -> Option<T>) -> Result<T, Failure> {
        if Instant::now() < *lock(&self.0.respite_until) {
            return Err(Failure::Unavailable);
        }
        let answer = answer();
        if answer.is_none() {
            *lock(&self.0.respite_until) = Instant::now() + RESPITE;
        }
        answer.ok_or(Failure::Unavailable)
    }
}

/// A parameter that cannot be read.
impl From<String> for Failure {
    fn from(reason: String) -> Self {
        Self::BadRequest(reason)
    }
}

fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().expect("a panic ends the process")
}
