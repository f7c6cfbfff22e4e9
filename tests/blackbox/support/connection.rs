//! A raw client connection, whose methods chain so that a test reads as a transcript.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpStream};
use std::time::Duration;

use serde_json::{Value, json};
use socket2::{Domain, SockRef, Socket, Type};

use super::{KIB, Message, PATIENCE};

/// A socket, or a layer over one.
pub trait Stream: Read + Write + Send {
    fn socket(&self) -> &TcpStream;
}

impl Stream for TcpStream {
    fn socket(&self) -> &TcpStream {
        self
    }
}

pub struct Connection {
    stream: BufReader<Box<dyn Stream>>,
    /// What the server opened with.
    pub info: Value,
    /// A server may ping at any time, so pings are passed over unless they are the subject.
    hears_pings: bool,
}

impl Connection {
    #[track_caller]
    pub fn open(address: SocketAddr) -> Self {
        Self::over(TcpStream::connect(address).unwrap())
    }

    #[track_caller]
    pub fn open_narrow(address: SocketAddr) -> Self {
        let socket = Socket::new(Domain::for_address(address), Type::STREAM, None).unwrap();
        // Any less, and loopback's large segments would make TCP crawl.
        socket.set_recv_buffer_size(128 * KIB).unwrap();
        socket.connect(&address.into()).unwrap();
        Self::over(socket.into())
    }

    #[track_caller]
    fn over(stream: TcpStream) -> Self {
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        stream.set_write_timeout(Some(PATIENCE)).unwrap();
        let mut connection = Self::through(Box::new(stream), Value::Null);
        connection.info = connection.expect_info();
        connection
    }

    /// For a stream from which `info` has been read.
    pub fn through(stream: Box<dyn Stream>, info: Value) -> Self {
        Self { stream: BufReader::new(stream), info, hears_pings: false }
    }

    /// Sends CONNECT as libraries do (quiet, with headers and no-responders), but for `options`.
    #[track_caller]
    pub fn connect(mut self, options: Value) -> Self {
        let mut all =
            json!({"verbose": false, "pedantic": false, "headers": true, "no_responders": true});
        all.as_object_mut().unwrap().extend(options.as_object().unwrap().clone());
        self.send(format!("CONNECT {all}\r\n"));
        if all["verbose"] == true {
            self.expect("+OK\r\n");
        }
        self.sync();
        self
    }

    pub fn hearing_pings(mut self) -> Self {
        self.hears_pings = true;
        self
    }

    /// How long a read waits before it fails.
    pub fn with_patience(self, patience: Duration) -> Self {
        self.stream.get_ref().socket().set_read_timeout(Some(patience)).unwrap();
        self
    }

    #[track_caller]
    pub fn send(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.try_send(bytes).expect("the server takes input");
        self
    }

    /// For input that the server may hang up on.
    pub fn try_send(&mut self, bytes: impl AsRef<[u8]>) -> io::Result<()> {
        self.stream.get_mut().write_all(bytes.as_ref())?;
        self.stream.get_mut().flush()
    }

    #[track_caller]
    pub fn publish(&mut self, subject: &str, payload: impl AsRef<[u8]>) -> &mut Self {
        let line = format!("PUB {subject} {}\r\n", payload.as_ref().len());
        self.send([line.as_bytes(), payload.as_ref(), b"\r\n"].concat())
    }

    /// The next operations from the server are exactly these.
    #[track_caller]
    pub fn expect(&mut self, expected: impl AsRef<[u8]>) -> &mut Self {
        let (expected, mut got) = (expected.as_ref(), Vec::new());
        while got.len() < expected.len() && expected.starts_with(&got) {
            match self.frame() {
                Ok(Some(frame)) => got.extend(frame),
                end => panic!("expected {}\n     got {}, then {end:?}", show(expected), show(&got)),
            }
        }
        assert!(got == expected, "expected {}\n     got {}", show(expected), show(&got));
        self
    }

    /// The server has handled all that was sent, and has nothing more to say.
    #[track_caller]
    pub fn sync(&mut self) -> &mut Self {
        self.send("PING\r\n").expect("PONG\r\n")
    }

    #[track_caller]
    pub fn expect_error(&mut self, text: &str) -> &mut Self {
        self.expect(format!("-ERR '{text}'\r\n"))
    }

    #[track_caller]
    pub fn expect_info(&mut self) -> Value {
        let frame = self.next();
        let json = frame.strip_prefix(b"INFO ").filter(|json| json.ends_with(b"\r\n"));
        let json = json.unwrap_or_else(|| panic!("expected INFO, got {}", show(&frame)));
        serde_json::from_slice(json).unwrap()
    }

    /// The server hangs up without another word.
    #[track_caller]
    pub fn expect_close(&mut self) {
        if let Some(frame) = self.frame().expect("the server hangs up") {
            panic!("expected a close, got {}", show(&frame));
        }
    }

    /// The server hangs up, whatever it sends first.
    #[track_caller]
    pub fn expect_close_after_backlog(&mut self) {
        if let Err(error) = io::copy(&mut self.stream, &mut io::sink()) {
            assert_eq!(error.kind(), ErrorKind::ConnectionReset);
        }
    }

    #[track_caller]
    pub fn message(&mut self) -> Message {
        Message::parse(&self.next())
    }

    /// `None` if the server has hung up, or says nothing in time.
    #[track_caller]
    pub fn try_message(&mut self) -> Option<Message> {
        self.frame().ok().flatten().map(|frame| Message::parse(&frame))
    }

    /// Every message that was on its way here.
    #[track_caller]
    pub fn messages(&mut self) -> Vec<Message> {
        self.send("PING\r\n");
        let mut messages = Vec::new();
        loop {
            match &self.next()[..] {
                b"PONG\r\n" => return messages,
                frame => messages.push(Message::parse(frame)),
            }
        }
    }

    /// Sends FIN, and goes on reading.
    pub fn finish_sending(&mut self) -> &mut Self {
        self.stream.get_ref().socket().shutdown(Shutdown::Write).unwrap();
        self
    }

    /// Closes with RST, as a client that crashes may.
    pub fn reset(self) {
        SockRef::from(self.stream.get_ref().socket()).set_linger(Some(Duration::ZERO)).unwrap();
    }

    #[track_caller]
    pub fn next(&mut self) -> Vec<u8> {
        self.frame().expect("the server answers").expect("the connection stays open")
    }

    /// One operation with its payload, or `None` once the server has hung up.
    pub fn frame(&mut self) -> io::Result<Option<Vec<u8>>> {
        let mut frame = Vec::new();
        while frame.is_empty() || (frame == b"PING\r\n" && !self.hears_pings) {
            frame.clear();
            match self.stream.read_until(b'\n', &mut frame) {
                Ok(0) => return Ok(None),
                Err(error) if error.kind() == ErrorKind::ConnectionReset => return Ok(None),
                read => read?,
            };
        }
        if frame.starts_with(b"MSG ") || frame.starts_with(b"HMSG ") {
            let size = frame.trim_ascii_end().rsplit(|&byte| byte == b' ').next().unwrap();
            let size: usize = String::from_utf8_lossy(size).parse().map_err(io::Error::other)?;
            let mut body = vec![0; size + 2];
            self.stream.read_exact(&mut body)?;
            frame.extend_from_slice(&body);
        }
        Ok(Some(frame))
    }
}

fn show(bytes: &[u8]) -> String {
    match bytes.split_at_checked(400) {
        Some((start, rest)) => format!("\"{}\" and {} more", start.escape_ascii(), rest.len()),
        None => format!("\"{}\"", bytes.escape_ascii()),
    }
}
