//! WebSocket over a non-blocking socket. Each write is one masked message, as in the official clients.

use std::io::{self, BufRead, BufReader, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::os::fd::{AsFd, BorrowedFd};

use anyhow::{Context, Result, ensure};

use super::Connection;
use super::connection::Stream;
use crate::interrupt::PATIENCE;

const REQUEST: &str = "GET / HTTP/1.1\r\nHost: localhost\r\nUpgrade: websocket\r\n\
    Connection: Upgrade\r\nSec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n\
    Sec-WebSocket-Version: 13\r\n\r\n";
/// The first byte of a frame that holds a whole binary message.
const BINARY: u8 = 0x82;
const MASKED: u8 = 0x80;
/// Any costs a server the same to take off.
const MASK: [u8; 4] = [0x37, 0xfa, 0x21, 0x3d];
const READ_BYTES: usize = 256 * 1024;

struct WebSocket {
    socket: BufReader<TcpStream>,
    /// As much of the next frame's header as has come.
    header: Vec<u8>,
    /// What is still to come of the current frame's payload.
    left: usize,
    /// The frame on its way out, and how much of it has gone.
    frame: Vec<u8>,
    sent: usize,
}

impl Connection {
    /// With no TLS and no compression.
    pub fn websocket(address: SocketAddr) -> Result<Self> {
        let socket = TcpStream::connect_timeout(&address, PATIENCE).context("cannot connect")?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(PATIENCE))?;
        (&socket).write_all(REQUEST.as_bytes())?;
        let (mut socket, mut head) = (BufReader::with_capacity(READ_BYTES, socket), String::new());
        while !head.ends_with("\r\n\r\n") {
            ensure!(socket.read_line(&mut head)? > 0, "the server closed the connection");
        }
        ensure!(head.starts_with("HTTP/1.1 101 "), "the server refused the upgrade: {head}");
        socket.get_ref().set_nonblocking(true)?;
        let stream = WebSocket { socket, header: Vec::new(), left: 0, frame: Vec::new(), sent: 0 };
        // INFO is read on the way to the first PONG.
        Self::new(Box::new(stream)).log_in(&[])
    }
}

/// The length of the payload, if this is the whole header.
fn payload_length(header: &[u8]) -> io::Result<Option<usize>> {
    Ok(match *header {
        [first, ..] if first != BINARY => return Err(io::Error::other("a frame is not data")),
        [_, length @ ..=125] => Some(length.into()),
        [_, 126, high, low] => Some(u16::from_be_bytes([high, low]).into()),
        [_, 127, ref long @ ..] => long.try_into().ok().map(|it| u64::from_be_bytes(it) as usize),
        _ => None,
    })
}

impl Read for WebSocket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut filled = 0;
        while filled < buffer.len() {
            let input = match self.socket.fill_buf() {
                Ok([]) => break,
                Err(error) if error.kind() == ErrorKind::WouldBlock && filled > 0 => break,
                input => input?,
            };
            let mut taken = 1;
            if self.left == 0 {
                self.header.push(input[0]);
                if let Some(length) = payload_length(&self.header)? {
                    self.left = length;
                    self.header.clear();
                }
            } else {
                taken = self.left.min(input.len()).min(buffer.len() - filled);
                buffer[filled..][..taken].copy_from_slice(&input[..taken]);
                (filled, self.left) = (filled + taken, self.left - taken);
            }
            self.socket.consume(taken);
        }
        Ok(filled)
    }
}

impl Write for WebSocket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.flush()?;
        if bytes.is_empty() {
            return Ok(0);
        }
        self.frame = match bytes.len() {
            length @ ..126 => vec![BINARY, MASKED | length as u8],
            length @ ..65_536 => {
                [&[BINARY, MASKED | 126][..], &(length as u16).to_be_bytes()].concat()
            }
            length => [&[BINARY, MASKED | 127][..], &(length as u64).to_be_bytes()].concat(),
        };
        self.frame.extend(MASK);
        let start = self.frame.len();
        self.frame.extend_from_slice(bytes);
        let (words, tail) = self.frame[start..].as_chunks_mut();
        for word in words {
            *word = (u32::from_ne_bytes(*word) ^ u32::from_ne_bytes(MASK)).to_ne_bytes();
        }
        tail.iter_mut().zip(MASK).for_each(|(byte, key)| *byte ^= key);
        self.sent = 0;
        match self.flush() {
            Err(error) if error.kind() != ErrorKind::WouldBlock => Err(error),
            _ => Ok(bytes.len()),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        while self.holds_output() {
            self.sent += self.socket.get_mut().write(&self.frame[self.sent..])?;
        }
        Ok(())
    }
}

impl AsFd for WebSocket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.get_ref().as_fd()
    }
}

impl Stream for WebSocket {
    fn holds_output(&self) -> bool {
        self.sent < self.frame.len()
    }
}
