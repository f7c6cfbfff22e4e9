//! The monitoring port's sockets.
//!
//! In a turn, each ready socket gets one read, one answer and one write, and is then armed again.
//! So no client can keep the thread from the others.

use std::cmp::Reverse;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::net::Shutdown;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use mio::net::{TcpListener, TcpStream};
use mio::{Events, Interest, Poll, Token, Waker};
use slab::Slab;

use super::http::{Need, Session};
use super::wire::Wire;
use super::{Observer, routes};

const LISTENER: Token = Token(usize::MAX - 1);
const STOP: Token = Token(usize::MAX - 2);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// How long a client may hold a descriptor that another is waiting for.
const GRACE: Duration = Duration::from_secs(1);
/// Many kernels let no shard have the CPU until a write is over.
const WRITE_MAX: usize = 128 << 10;

#[derive(Clone, Copy)]
pub struct Bounds {
    /// At the limit, a newcomer replaces the connection that has gone longest without an answer.
    pub connections: usize,
    /// How long a client has to send a whole request and take the whole answer.
    pub patience: Duration,
    /// Of answers that wait for their clients, besides the latest. One can list a million subjects.
    pub unread_bytes: usize,
}

impl Default for Bounds {
    fn default() -> Self {
        Self { connections: 256, patience: Duration::from_secs(30), unread_bytes: 256 << 20 }
    }
}

pub struct Port {
    poll: Poll,
    listener: TcpListener,
    server: Observer,
    bounds: Bounds,
    connections: Slab<Connection>,
    /// Given up when descriptors run out, which is just when an operator wants to look.
    spare: Option<File>,
    /// When to try `accept` again, after a failure.
    resume: Option<Instant>,
    failing: bool,
}

impl Port {
    /// Returns the port, and the waker that stops it.
    pub fn new(
        listener: std::net::TcpListener,
        server: Observer,
        bounds: Bounds,
    ) -> io::Result<(Self, Waker)> {
        listener.set_nonblocking(true)?;
        let mut listener = TcpListener::from_std(listener);
        let poll = Poll::new()?;
        poll.registry().register(&mut listener, LISTENER, Interest::READABLE)?;
        let stop = Waker::new(poll.registry(), STOP)?;
        let (connections, spare) = (Slab::new(), spare());
        let (resume, failing) = (None, false);
        Ok((Self { poll, listener, server, bounds, connections, spare, resume, failing }, stop))
    }

    pub fn serve(mut self) {
        let mut events = Events::with_capacity(self.bounds.connections + 2);
        loop {
            let expiry = self.oldest().map(|(_, since)| since + self.bounds.patience);
            let next = expiry.into_iter().chain(self.resume).min();
            let timeout = next.map(|next| next.saturating_duration_since(Instant::now()));
            match self.poll.poll(&mut events, timeout) {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                result => result.expect("the epoll descriptor is ours, and open"),
            }
            if events.iter().any(|event| event.token() == STOP) {
                return;
            }
            self.turn(&events, Instant::now());
        }
    }

    fn turn(&mut self, events: &Events, now: Instant) {
        for Token(key) in events.iter().map(|event| event.token()) {
            let Some(connection) = self.connections.get_mut(key) else { continue };
            if connection.step(&self.server, &self.poll).is_err() {
                self.connections.remove(key);
            } else if connection.need() == Need::Send {
                self.make_room_for(key);
            }
        }
        self.connections.retain(|_, connection| now < connection.since + self.bounds.patience);

        if self.spare.is_none() {
            self.spare = spare();
        }
        if self.resume.take_if(|resume| *resume <= now).is_some() {
            self.arm_listener();
        } else if self.resume.is_none() && events.iter().any(|event| event.token() == LISTENER) {
            self.accept(now);
        }
    }

    /// Closes those that have left their answers unread for longest, while the others' weigh too much.
    fn make_room_for(&mut self, key: usize) {
        let held = |(other, it): (usize, &Connection)| {
            (other != key && it.wire.held() > 0).then(|| (Reverse(it.since), other, it.wire.held()))
        };
        let mut others: Vec<_> = self.connections.iter().filter_map(held).collect();
        others.sort_unstable();
        let mut total = 0;
        for (_, other, bytes) in others {
            total += bytes;
            if total > self.bounds.unread_bytes {
                self.connections.remove(other);
            }
        }
    }

    fn accept(&mut self, now: Instant) {
        let mut accepted = self.listener.accept();
        if let Err(error) = &accepted
            && matches!(error.raw_os_error(), Some(libc::EMFILE | libc::ENFILE))
            && (self.spare.take().is_some() || self.evict(now, GRACE))
        {
            accepted = self.listener.accept();
        }
        match accepted.and_then(|(stream, _)| self.admit(stream, now)) {
            Ok(()) => self.failing = false,
            Err(error) if is_transient(&error) || error.kind() == ErrorKind::ConnectionAborted => {}
            Err(error) => {
                if !std::mem::replace(&mut self.failing, true) {
                    tracing::error!("Cannot accept a monitoring connection: {error}");
                }
                self.resume = Some(now + ACCEPT_PAUSE);
                return;
            }
        }
        self.arm_listener();
    }

    fn admit(&mut self, mut stream: TcpStream, now: Instant) -> io::Result<()> {
        if self.connections.len() >= self.bounds.connections {
            self.evict(now, Duration::ZERO);
        }
        let slot = self.connections.vacant_entry();
        let token = Token(slot.key());
        stream.set_nodelay(true)?;
        self.poll.registry().register(&mut stream, token, Interest::READABLE)?;
        let wire = Wire::new(routes::handshake(&self.server));
        slot.insert(Connection { stream, token, session: Session::default(), wire, since: now });
        Ok(())
    }

    /// Closes the connection that has waited longest, if it has waited `grace`.
    fn evict(&mut self, now: Instant, grace: Duration) -> bool {
        let oldest = self.oldest().filter(|&(_, since)| now.duration_since(since) >= grace);
        oldest.map(|(key, _)| self.connections.remove(key)).is_some()
    }

    fn oldest(&self) -> Option<(usize, Instant)> {
        let waits = self.connections.iter().map(|(key, connection)| (key, connection.since));
        waits.min_by_key(|&(_, since)| since)
    }

    /// Brings another event if a client is waiting already.
    fn arm_listener(&mut self) {
        let armed =
            self.poll.registry().reregister(&mut self.listener, LISTENER, Interest::READABLE);
        if armed.is_err() {
            self.resume = Some(Instant::now() + ACCEPT_PAUSE);
        }
    }
}

struct Connection {
    stream: TcpStream,
    token: Token,
    session: Session,
    wire: Wire,
    /// The last whole answer, or else the accept. Bytes that trickle in or out do not move it.
    since: Instant,
}

impl Connection {
    /// An error closes the connection.
    fn step(&mut self, server: &Observer, poll: &Poll) -> io::Result<()> {
        self.read()?;
        if self.need() == Need::Answer {
            self.session.answer(Timestamp::now(), |request| routes::respond(server, request));
        }
        self.write()?;
        self.arm(poll)
    }

    /// Nothing is read or answered while there is something to send.
    fn need(&self) -> Need {
        match self.session.need() {
            _ if !self.wire.output().is_empty() => Need::Send,
            _ if self.wire.has_failed() => Need::Close,
            need => need,
        }
    }

    fn read(&mut self) -> io::Result<()> {
        let mut buffer = [0; 4096];
        let room = match self.need() {
            Need::Input(room) => room.min(buffer.len()),
            // Closing with input unread would reset the connection, and could lose the answer.
            Need::Close => buffer.len(),
            Need::Answer | Need::Send => return Ok(()),
        };
        match self.stream.read(&mut buffer[..room]) {
            Ok(0) => return Err(ErrorKind::UnexpectedEof.into()),
            Ok(_) if self.need() == Need::Close => {}
            Ok(count) => {
                if let Err(error) = self.wire.receive(&buffer[..count], &mut self.session) {
                    let peer = self.stream.peer_addr()?;
                    tracing::debug!("monitoring: TLS error from {peer}: {error}");
                }
            }
            Err(error) if is_transient(&error) => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    fn write(&mut self) -> io::Result<()> {
        self.wire.take_answer(&mut self.session);
        if let output @ [_, ..] = self.wire.output() {
            match self.stream.write(&output[..output.len().min(WRITE_MAX)]) {
                Ok(count) if self.wire.sent(count) => self.since = Instant::now(),
                Ok(_) => {}
                Err(error) if is_transient(&error) => {}
                Err(error) => return Err(error),
            }
        }
        if self.need() == Need::Close {
            self.stream.shutdown(Shutdown::Write)?;
        }
        Ok(())
    }

    fn arm(&mut self, poll: &Poll) -> io::Result<()> {
        let interest = match self.need() {
            Need::Input(_) | Need::Close => Interest::READABLE,
            Need::Answer | Need::Send => Interest::WRITABLE,
        };
        poll.registry().reregister(&mut self.stream, self.token, interest)
    }
}

fn spare() -> Option<File> {
    File::open("/dev/null").ok()
}

fn is_transient(error: &io::Error) -> bool {
    matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted)
}
