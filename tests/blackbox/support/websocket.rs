//! A WebSocket client whose every frame a test can choose. It shares no code with the server's.

use std::collections::VecDeque;
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpStream};

use flate2::Compression;
use flate2::write::{DeflateDecoder, DeflateEncoder};
use serde_json::{Value, json};

use super::connection::Stream;
use super::tls::{read_info, socket};
use super::{Connection, Server};

/// A frame's first byte is made of these.
pub const FINAL: u8 = 0x80;
pub const DEFLATED: u8 = 0x40;
pub const CONTINUATION: u8 = 0;
pub const TEXT: u8 = 1;
pub const BINARY: u8 = 2;
pub const CLOSE: u8 = 8;
pub const PING: u8 = 9;
pub const PONG: u8 = 10;

pub const OFFER: &str = "Sec-WebSocket-Extensions: permessage-deflate; client_max_window_bits\r\n";
/// The example in RFC 6455, and the answer to it in lower case.
pub const KEY: &str = "dGhlIHNhbXBsZSBub25jZQ==";
const PROOF: &str = "sec-websocket-accept: s3pplmbitxaq9kygzzhzrbk+xoo=\r\n";
const FLUSH_MARK: [u8; 4] = [0, 0, 0xff, 0xff];

/// As a stream, it carries bytes in binary messages, which it compresses if that was agreed.
pub struct WebSocket {
    stream: Box<dyn Stream>,
    pub status: u16,
    /// The answer's status line and headers, in lower case.
    pub head: String,
    unread: VecDeque<u8>,
    /// The compressed message under way.
    packed: Option<Vec<u8>>,
}

/// Each of `headers` ends with its line break.
pub fn request(path: &str, headers: &str) -> String {
    format!(
        "GET {path} HTTP/1.1\r\nHost: example.com:8080\r\nUpgrade: websocket\r\n\
         Connection: Upgrade\r\nSec-WebSocket-Key: {KEY}\r\nSec-WebSocket-Version: 13\r\n{headers}\r\n"
    )
}

/// With a mask.
pub fn frame(first: u8, payload: impl AsRef<[u8]>) -> Vec<u8> {
    let (payload, mask) = (payload.as_ref(), [0x37, 0xfa, 0x21, 0x3d]);
    let mut bytes = match payload.len() {
        length @ ..126 => vec![first, 0x80 | length as u8],
        length @ ..65_536 => [&[first, 0xfe][..], &(length as u16).to_be_bytes()].concat(),
        length => [&[first, 0xff][..], &(length as u64).to_be_bytes()].concat(),
    };
    bytes.extend(mask);
    bytes.extend(payload.iter().zip(mask.iter().cycle()).map(|(byte, key)| byte ^ key));
    bytes
}

pub fn deflate(message: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = DeflateEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(message.as_ref()).and_then(|()| encoder.flush()).unwrap();
    encoder.get_ref().strip_suffix(&FLUSH_MARK).unwrap().into()
}

pub fn inflate(packed: &[u8]) -> Vec<u8> {
    let mut decoder = DeflateDecoder::new(Vec::new());
    decoder.write_all(&[packed, &FLUSH_MARK].concat()).and_then(|()| decoder.flush()).unwrap();
    decoder.get_ref().clone()
}

impl WebSocket {
    /// Sends the request, and reads the head of the answer, whatever it is.
    pub fn ask(mut stream: impl Stream + 'static, request: &str) -> io::Result<Self> {
        stream.write_all(request.as_bytes())?;
        stream.flush()?;
        let mut head = Vec::new();
        while !head.ends_with(b"\r\n\r\n") {
            head.extend(read::<1>(&mut stream)?);
        }
        let head = String::from_utf8(head).unwrap().to_lowercase();
        let status = head.split(' ').nth(1).unwrap().parse().unwrap();
        assert!(status != 101 || head.contains(PROOF), "{head}");
        Ok(Self { stream: Box::new(stream), status, head, unread: VecDeque::new(), packed: None })
    }

    /// Reads INFO, and goes on as a NATS client that has sent no CONNECT.
    #[track_caller]
    pub fn dial(mut self) -> Connection {
        let info = self.info();
        Connection::through(Box::new(self), info)
    }

    #[track_caller]
    pub fn client(self) -> Connection {
        self.dial().connect(json!({}))
    }

    #[track_caller]
    pub fn info(&mut self) -> Value {
        assert_eq!(self.status, 101, "{}", self.head);
        read_info(self).unwrap()
    }

    /// Sends the bytes as they are.
    #[track_caller]
    pub fn send(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        self.stream.write_all(bytes.as_ref()).and_then(|()| self.stream.flush()).unwrap();
        self
    }

    /// The next data is exactly this, however it is framed.
    #[track_caller]
    pub fn expect(&mut self, expected: impl AsRef<[u8]>) -> &mut Self {
        let mut got = vec![0; expected.as_ref().len()];
        self.read_exact(&mut got).unwrap();
        assert_eq!(got.escape_ascii().to_string(), expected.as_ref().escape_ascii().to_string());
        self
    }

    /// The payload of the next control frame, which must be of this kind. Data is kept for later.
    #[track_caller]
    pub fn control(&mut self, opcode: u8) -> Vec<u8> {
        loop {
            if let Some((first, payload)) = self.advance().expect("a control frame") {
                assert_eq!(first, FINAL | opcode, "{}", payload.escape_ascii());
                return payload;
            }
        }
    }

    /// A close frame with this code is the server's last word. Returns its reason.
    #[track_caller]
    pub fn expect_close(&mut self, code: u16) -> String {
        let payload = self.control(CLOSE);
        let reason = String::from_utf8_lossy(&payload[2..]).into_owned();
        assert_eq!(u16::from_be_bytes([payload[0], payload[1]]), code, "{reason}");
        self.expect_end();
        reason
    }

    /// The same, but it may hang up first. After a fault, nats-server's close races its last words.
    #[track_caller]
    pub fn expect_close_if_any(&mut self, code: u16) {
        loop {
            match self.advance() {
                Ok(None) => {}
                Ok(Some((_, payload))) => assert_eq!(payload[..2], code.to_be_bytes()),
                Err(error) => return assert_ne!(error.kind(), io::ErrorKind::WouldBlock),
            }
        }
    }

    #[track_caller]
    pub fn expect_end(&mut self) {
        let error = self.frame().expect_err("the server hangs up");
        assert_ne!(error.kind(), io::ErrorKind::WouldBlock, "the server does not hang up");
    }

    /// Its first byte and its payload.
    pub fn frame(&mut self) -> io::Result<(u8, Vec<u8>)> {
        let [first, second] = read(&mut self.stream)?;
        let length = match second {
            ..126 => second.into(),
            126 => u16::from_be_bytes(read(&mut self.stream)?).into(),
            127 => u64::from_be_bytes(read(&mut self.stream)?) as usize,
            _ => panic!("a server must not mask"),
        };
        let mut payload = vec![0; length];
        self.stream.read_exact(&mut payload)?;
        Ok((first, payload))
    }

    /// Reads a frame, and returns it unless it is data.
    fn advance(&mut self) -> io::Result<Option<(u8, Vec<u8>)>> {
        let (first, payload) = self.frame()?;
        if first & CLOSE != 0 {
            return Ok(Some((first, payload)));
        }
        if first & DEFLATED != 0 {
            assert!(self.compresses());
            self.packed = Some(Vec::new());
        }
        match &mut self.packed {
            Some(packed) => packed.extend(payload),
            None => self.unread.extend(payload),
        }
        if let Some(packed) = self.packed.take_if(|_| first & FINAL != 0) {
            self.unread.extend(inflate(&packed));
        }
        Ok(None)
    }

    pub fn compresses(&self) -> bool {
        self.head.contains("permessage-deflate")
    }
}

fn read<const N: usize>(stream: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    stream.read_exact(&mut bytes).map(|()| bytes)
}

impl Read for WebSocket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.unread.is_empty() {
            if self.advance()?.is_some_and(|(first, _)| first == FINAL | CLOSE) {
                return Ok(0);
            }
        }
        self.unread.read(buffer)
    }
}

impl Write for WebSocket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.stream.write_all(&match self.compresses() {
            true => frame(FINAL | DEFLATED | BINARY, deflate(bytes)),
            false => frame(FINAL | BINARY, bytes),
        })?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.stream.flush()
    }
}

impl Stream for WebSocket {
    fn socket(&self) -> &TcpStream {
        self.stream.socket()
    }
}

impl Server {
    /// As the log gives it, with its scheme.
    #[track_caller]
    pub fn websocket_url(&self) -> String {
        let line = self.expect_log("Listening for websocket clients on ");
        line.rsplit(' ').next().unwrap().into()
    }

    #[track_caller]
    pub fn websocket_address(&self) -> SocketAddr {
        self.websocket_url().split_once("://").unwrap().1.parse().unwrap()
    }

    /// Asks for an upgrade, with no TLS.
    #[track_caller]
    pub fn websocket(&self, path: &str, headers: &str) -> WebSocket {
        WebSocket::ask(socket(self.websocket_address()), &request(path, headers)).unwrap()
    }
}
