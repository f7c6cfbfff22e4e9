//! Makes connections to other servers, so that no shard waits for a name, a file or a network.
//!
//! One thread has every connect in flight at once. What can only block is a [`Chore`].

mod chores;
#[cfg(test)]
mod tests;

use std::io;
use std::net::{IpAddr, SocketAddr, TcpStream};
use std::path::PathBuf;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, Sender};
use mio::{Events, Interest, Poll, Token, Waker};
use slab::Slab;

use self::chores::{Chore, Chores, Finding, Perform};
use crate::protocol::Secret;

const WAKER: Token = Token(usize::MAX);
/// Time for a resolver to give up on its first server and ask the next.
const CHORE_PATIENCE: Duration = Duration::from_secs(15);
/// Of one name, in one dial. The next dial draws others.
const ADDRESSES_MAX: usize = 8;

pub struct Call {
    pub host: String,
    pub port: u16,
    /// For each address.
    pub timeout: Duration,
    pub credentials: Option<PathBuf>,
    /// Tried only if the name has no others.
    pub own_addresses: Vec<SocketAddr>,
    /// Runs on the dialler's thread, unless that stops first.
    pub then: Box<dyn FnOnce(Result<Connected, String>) + Send>,
}

pub struct Connected {
    pub stream: TcpStream,
    pub address: SocketAddr,
    pub credentials: Option<Secret>,
}

/// Dropping it abandons every call.
pub struct Dialler {
    line: Line,
    thread: Option<JoinHandle<()>>,
}

/// The way to reach the dialler. The queue is bounded by the peers, which each have a dial or a
/// few in flight.
#[derive(Clone)]
pub struct Line {
    news: Sender<News>,
    waker: Arc<Waker>,
}

enum News {
    Call(Call),
    Done(Chore, Result<Finding, String>),
    Stop,
}

impl Dialler {
    pub fn start() -> io::Result<Self> {
        Self::start_with(Chore::perform, CHORE_PATIENCE)
    }

    fn start_with(perform: Perform, patience: Duration) -> io::Result<Self> {
        let poll = Poll::new()?;
        let (news, inbox) = crossbeam_channel::unbounded();
        let line = Line { news, waker: Arc::new(Waker::new(poll.registry(), WAKER)?) };
        let chores = Chores::new(perform, line.clone());
        let board = Board { poll, attempts: Slab::new(), chores, patience };
        let thread = thread::Builder::new().name("dialler".into()).spawn(move || board.run(&inbox));
        Ok(Self { line, thread: Some(thread?) })
    }

    pub fn line(&self) -> Line {
        self.line.clone()
    }
}

impl Drop for Dialler {
    fn drop(&mut self) {
        self.line.send(News::Stop);
        // A panic there has been reported already.
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

impl Line {
    pub fn dial(&self, call: Call) {
        self.send(News::Call(call));
    }

    fn send(&self, news: News) {
        if self.news.send(news).is_ok() {
            self.waker.wake().expect("an eventfd can always be written to");
        }
    }
}

/// The calls in progress.
struct Board {
    poll: Poll,
    attempts: Slab<Attempt>,
    chores: Chores,
    patience: Duration,
}

struct Attempt {
    call: Call,
    credentials: Option<Secret>,
    untried: Vec<SocketAddr>,
    stage: Stage,
    /// Of the stage.
    deadline: Instant,
}

enum Stage {
    New,
    Awaiting(Chore),
    Connecting(mio::net::TcpStream, SocketAddr),
}

impl Board {
    fn run(mut self, inbox: &Receiver<News>) {
        let mut events = Events::with_capacity(256);
        loop {
            let deadline = self.attempts.iter().map(|(_, attempt)| attempt.deadline).min();
            let timeout = deadline.map(|it| it.saturating_duration_since(Instant::now()));
            if let Err(error) = self.poll.poll(&mut events, timeout) {
                assert_eq!(error.kind(), io::ErrorKind::Interrupted, "the dialler cannot poll");
                continue;
            }
            events.iter().for_each(|event| self.check(event.token().0));
            for news in inbox.try_iter() {
                match news {
                    News::Call(call) => self.begin(call),
                    News::Done(chore, finding) => self.resume(&chore, &finding),
                    News::Stop => return,
                }
            }
            self.expire();
            self.chores.start(self.attempts.iter().filter_map(|(_, attempt)| attempt.chore()));
        }
    }

    fn begin(&mut self, call: Call) {
        let file = call.credentials.clone();
        let (stage, deadline) = (Stage::New, Instant::now());
        let attempt = Attempt { call, credentials: None, untried: Vec::new(), stage, deadline };
        let key = self.attempts.insert(attempt);
        match file {
            Some(path) => self.await_chore(key, Chore::Read(path)),
            None => self.look_up(key),
        }
    }

    fn await_chore(&mut self, key: usize, chore: Chore) {
        let attempt = &mut self.attempts[key];
        attempt.stage = Stage::Awaiting(chore);
        attempt.deadline = Instant::now() + self.patience;
    }

    fn look_up(&mut self, key: usize) {
        let host = &self.attempts[key].call.host;
        match host.parse::<IpAddr>() {
            Ok(ip) => self.connect(key, &[(ip, 0).into()]),
            Err(_) => self.await_chore(key, Chore::LookUp(host.clone())),
        }
    }

    fn resume(&mut self, chore: &Chore, finding: &Result<Finding, String>) {
        self.chores.end(chore);
        for key in self.keys_where(|attempt| attempt.chore() == Some(chore)) {
            match finding {
                Ok(Finding::Addresses(addresses)) => self.connect(key, addresses),
                Ok(Finding::Text(text)) => {
                    self.attempts[key].credentials = Some(text.clone());
                    self.look_up(key);
                }
                Err(cause) => self.fail(key, format!("{chore}: {cause}")),
            }
        }
    }

    fn connect(&mut self, key: usize, addresses: &[SocketAddr]) {
        let Attempt { call, untried, .. } = &mut self.attempts[key];
        *untried = addresses.to_vec();
        untried.iter_mut().for_each(|address| address.set_port(call.port));
        let is_foreign = |address: &SocketAddr| !call.own_addresses.contains(address);
        if untried.iter().any(is_foreign) {
            untried.retain(is_foreign);
        }
        // So that those who dial one name spread over its servers.
        fastrand::shuffle(untried);
        untried.truncate(ADDRESSES_MAX);
        self.try_next(key, "the name has no address".into());
    }

    /// Fails with the last cause if no address is left.
    fn try_next(&mut self, key: usize, mut cause: String) {
        let attempt = &mut self.attempts[key];
        while let Some(address) = attempt.untried.pop() {
            let started = mio::net::TcpStream::connect(address).and_then(|mut stream| {
                self.poll.registry().register(&mut stream, Token(key), Interest::WRITABLE)?;
                Ok(stream)
            });
            match started {
                Ok(stream) => {
                    attempt.stage = Stage::Connecting(stream, address);
                    attempt.deadline = Instant::now() + attempt.call.timeout;
                    return;
                }
                Err(error) => cause = format!("dial tcp {address}: {error}"),
            }
        }
        self.fail(key, cause);
    }

    fn check(&mut self, key: usize) {
        let Some(Attempt { stage: Stage::Connecting(stream, address), .. }) =
            self.attempts.get(key)
        else {
            return;
        };
        if let Ok(Some(error)) | Err(error) = stream.take_error() {
            let cause = format!("dial tcp {address}: {error}");
            return self.try_next(key, cause);
        }
        match (stream.peer_addr(), stream.local_addr()) {
            // TCP lets a socket meet itself, at a local port where nobody listens.
            (Ok(peer), Ok(local)) if peer == local => {
                let cause = format!("dial tcp {address}: Connection refused");
                self.try_next(key, cause);
            }
            (Ok(_), _) => self.succeed(key),
            (Err(_), _) => {}
        }
    }

    fn succeed(&mut self, key: usize) {
        let Attempt { call, credentials, stage, .. } = self.attempts.remove(key);
        let Stage::Connecting(mut stream, address) = stage else {
            unreachable!("it has connected")
        };
        let handed_over = self.poll.registry().deregister(&mut stream).and_then(|()| {
            // As an accepted socket is.
            let stream = TcpStream::from(stream);
            stream.set_nonblocking(false)?;
            stream.set_nodelay(true)?;
            Ok(Connected { stream, address, credentials })
        });
        (call.then)(handed_over.map_err(|error| format!("dial tcp {address}: {error}")));
    }

    fn expire(&mut self) {
        let now = Instant::now();
        for key in self.keys_where(|attempt| attempt.deadline <= now) {
            match &self.attempts[key].stage {
                Stage::Awaiting(chore) => self.fail(key, format!("{chore}: timed out")),
                Stage::Connecting(_, address) => {
                    self.try_next(key, format!("dial tcp {address}: i/o timeout"));
                }
                Stage::New => unreachable!("it is given a stage at once"),
            }
        }
    }

    fn fail(&mut self, key: usize, cause: String) {
        (self.attempts.remove(key).call.then)(Err(cause));
    }

    fn keys_where(&self, holds: impl Fn(&Attempt) -> bool) -> Vec<usize> {
        self.attempts.iter().filter(|(_, attempt)| holds(attempt)).map(|(key, _)| key).collect()
    }
}

impl Attempt {
    fn chore(&self) -> Option<&Chore> {
        match &self.stage {
            Stage::Awaiting(chore) => Some(chore),
            _ => None,
        }
    }
}
