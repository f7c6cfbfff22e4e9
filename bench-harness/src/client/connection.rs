//! One non-blocking connection: its buffers, its handshake and the lines between messages.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustix::event::{PollFd, PollFlags, poll};
use serde_json::{Value, json};

use super::{Nothing, Verify};
use crate::interrupt::{self, PATIENCE};

/// The input buffer grows from the one to the other while reads fill it, so that thousands of
/// quiet connections stay cheap and a busy one makes few system calls.
const INPUT_BYTES_MIN: usize = 1024;
const INPUT_BYTES_MAX: usize = 256 * 1024;

/// So that Ctrl-C is noticed.
const WAIT_MAX: Duration = Duration::from_secs(1);

/// A non-blocking socket, or a layer over one. A read that does not fill its buffer must leave
/// nothing behind that polling the socket would miss.
pub trait Stream: Read + Write + AsFd + Send {
    /// Whether it has taken bytes that the socket has not. Any write, even of nothing, moves them.
    fn holds_output(&self) -> bool {
        false
    }
}

impl Stream for TcpStream {}

/// How a workload connects.
pub type Dial = fn(SocketAddr) -> Result<Connection>;

pub struct Connection {
    stream: Box<dyn Stream>,
    input: Vec<u8>,
    /// How much of `input` holds the start of a frame.
    held: usize,
    /// Output that the socket has not taken yet.
    backlog: Vec<u8>,
    greeted: bool,
    pings_unanswered: u64,
}

impl Connection {
    /// Over plain TCP, with no credentials.
    pub fn plain(address: SocketAddr) -> Result<Self> {
        Self::with_credentials(address, &[])
    }

    /// `credentials` are further fields for `CONNECT`: texts, `true` or `false`.
    pub fn with_credentials(address: SocketAddr, credentials: &[(&str, &str)]) -> Result<Self> {
        let socket = TcpStream::connect_timeout(&address, PATIENCE).context("cannot connect")?;
        socket.set_nodelay(true)?;
        socket.set_nonblocking(true)?;
        let mut connection = Self::new(Box::new(socket));
        connection.receive_until("INFO", &mut Nothing, |it, _| it.greeted)?;
        connection.log_in(credentials)
    }

    pub(super) fn log_in(mut self, credentials: &[(&str, &str)]) -> Result<Self> {
        // As the official clients send them.
        let mut options = json!({
            "verbose": false, "pedantic": false, "protocol": 1, "echo": true,
            "headers": true, "no_responders": true, "lang": "rust", "name": "bench-harness",
        });
        for &(field, value) in credentials {
            options[field] = value.parse().map_or(Value::from(value), Value::Bool);
        }
        self.send(format!("CONNECT {options}\r\n").as_bytes())?;
        self.settle(&mut Nothing)?;
        Ok(self)
    }

    pub(super) fn new(stream: Box<dyn Stream>) -> Self {
        let input = vec![0; INPUT_BYTES_MIN];
        Self { stream, input, held: 0, backlog: Vec::new(), greeted: false, pings_unanswered: 0 }
    }

    /// Subscribes to each of "subject \[queue\] sid", and waits until the server has done so.
    pub fn subscribe(&mut self, all: impl IntoIterator<Item = impl AsRef<str>>) -> Result<()> {
        let lines: String = all.into_iter().map(|it| format!("SUB {}\r\n", it.as_ref())).collect();
        self.send(lines.as_bytes())?;
        self.settle(&mut Nothing)
    }

    /// Sends whole frames. What the socket does not take now goes with a later `receive`.
    pub fn send(&mut self, bytes: &[u8]) -> Result<()> {
        let written = if self.is_backlogged() { 0 } else { write(&mut *self.stream, bytes)? };
        self.backlog.extend_from_slice(&bytes[written..]);
        Ok(())
    }

    pub fn is_backlogged(&self) -> bool {
        !self.backlog.is_empty() || self.stream.holds_output()
    }

    pub fn ping(&mut self) -> Result<()> {
        self.pings_unanswered += 1;
        self.send(b"PING\r\n")
    }

    pub fn pings_unanswered(&self) -> u64 {
        self.pings_unanswered
    }

    /// Waits until the server has handled all that was sent, and all it had queued for us is read.
    pub fn settle(&mut self, verifier: &mut impl Verify) -> Result<()> {
        self.ping()?;
        self.receive_until("PONG", verifier, |it, _| it.pings_unanswered == 0)
    }

    pub fn receive_until<V: Verify>(
        &mut self,
        awaited: &str,
        verifier: &mut V,
        done: impl Fn(&Self, &V) -> bool,
    ) -> Result<()> {
        let start = Instant::now();
        while !done(self, verifier) {
            ensure!(start.elapsed() < PATIENCE, "no {awaited} arrived in {PATIENCE:?}");
            if wait(&mut [self.interest()], WAIT_MAX)? {
                self.receive(verifier)?;
            }
        }
        Ok(())
    }

    /// Sleeps until there is work for `receive`, or at most until `deadline`, and says if there is.
    pub fn wait_until(&self, deadline: Instant) -> Result<bool> {
        wait(&mut [self.interest()], WAIT_MAX.min(deadline - Instant::now()))
    }

    /// Reads and checks what has arrived, then writes what it can of the backlog.
    pub fn receive(&mut self, verifier: &mut impl Verify) -> Result<()> {
        loop {
            let filled = match self.stream.read(&mut self.input[self.held..]) {
                Ok(0) => bail!("the server closed the connection"),
                Ok(count) => self.held + count,
                Err(error) if error.kind() == ErrorKind::WouldBlock => break,
                Err(error) => return Err(error).context("cannot read from the server"),
            };
            let used = self.handle(filled, verifier)?;
            self.input.copy_within(used..filled, 0);
            self.held = filled - used;
            if filled < self.input.len() {
                break;
            }
            ensure!(self.held < INPUT_BYTES_MAX, "the server sent a line with no end");
            self.input.resize(INPUT_BYTES_MAX.min(2 * filled), 0);
        }
        if self.is_backlogged() {
            let written = write(&mut *self.stream, &self.backlog)?;
            self.backlog.drain(..written);
        }
        Ok(())
    }

    /// Returns how much of the first `filled` bytes of input were whole frames.
    fn handle(&mut self, filled: usize, verifier: &mut impl Verify) -> Result<usize> {
        let mut used = 0;
        loop {
            let rest = &self.input[used..filled];
            if rest.first() == Some(&b'M') {
                match verifier.verify(rest)? {
                    0 => return Ok(used),
                    count => used += count,
                }
                continue;
            }
            let Some(end) = memchr::memchr(b'\n', rest) else { return Ok(used) };
            match &rest[..=end] {
                b"PING\r\n" => self.backlog.extend_from_slice(b"PONG\r\n"),
                b"PONG\r\n" if self.pings_unanswered > 0 => self.pings_unanswered -= 1,
                // Another may follow at any time, and does after the first PONG.
                line if line.starts_with(b"INFO ") => self.greeted = true,
                line => bail!("the server sent \"{}\"", line.trim_ascii_end().escape_ascii()),
            }
            used += end + 1;
        }
    }

    fn interest(&self) -> PollFd<'_> {
        let output = if self.is_backlogged() { PollFlags::OUT } else { PollFlags::empty() };
        PollFd::new(self, PollFlags::IN | output)
    }
}

impl AsFd for Connection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.stream.as_fd()
    }
}

fn write(stream: &mut dyn Stream, bytes: &[u8]) -> Result<usize> {
    match stream.write(bytes) {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(0),
        result => result.context("cannot write to the server"),
    }
}

/// Sleeps until one of a few connections has work for `receive`, or for a second at most, and says
/// which have.
pub fn wait_any<'a>(connections: impl Iterator<Item = &'a Connection>) -> Result<Vec<bool>> {
    let mut interests: Vec<_> = connections.map(Connection::interest).collect();
    wait(&mut interests, WAIT_MAX)?;
    Ok(interests.iter().map(|it| !it.revents().is_empty()).collect())
}

fn wait(interests: &mut [PollFd], limit: Duration) -> Result<bool> {
    interrupt::check()?;
    let ready = poll(interests, Some(&limit.try_into()?));
    Ok(ready.map_err(io::Error::from)? > 0)
}

#[cfg(test)]
mod tests {
    use std::os::unix::net::UnixStream;

    use super::*;
    use crate::client::{Frames, InOrder};

    impl Stream for UnixStream {}

    fn pair() -> (Connection, UnixStream) {
        let (client, server) = UnixStream::pair().unwrap();
        client.set_nonblocking(true).unwrap();
        (Connection::new(Box::new(client)), server)
    }

    #[test]
    fn input_may_be_split_anywhere_and_pings_are_answered() {
        let mut frames = Frames::new("MSG a 1", 16);
        let mut input = frames.one(0).to_vec();
        input.extend(b"PING\r\nINFO {}\r\n");
        input.extend(frames.numbered(2, 1..));
        for split in 0..input.len() {
            let (mut connection, mut server) = pair();
            let mut subscriber = InOrder::new(Frames::new("MSG a 1", 16));
            for part in [&input[..split], &input[split..]] {
                server.write_all(part).unwrap();
                connection.receive(&mut subscriber).unwrap();
            }
            drop(connection);
            assert_eq!(subscriber.received(), 3);
            assert_eq!(io::read_to_string(server).unwrap(), "PONG\r\n");
        }
    }

    #[test]
    fn anything_unexpected_is_an_error() {
        for (input, expected) in [
            ("-ERR 'Slow Consumer'\r\n", "Slow Consumer"),
            ("PONG\r\n", "PONG"),
            ("HMSG a 1 16 16\r\n", "HMSG"),
            ("MSG a 1 0\r\n\r\n", "none was due"),
            ("", "closed"),
        ] {
            let (mut connection, mut server) = pair();
            server.write_all(input.as_bytes()).unwrap();
            drop(server);
            let error = connection.receive(&mut Nothing).unwrap_err().to_string();
            assert!(error.contains(expected), "{input:?}: {error}");
        }
    }
}
