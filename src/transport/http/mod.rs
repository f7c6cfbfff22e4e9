//! A blocking HTTP client for small signed documents: one call on a connection of its own, bounded
//! in time and size. It follows no redirect.

#[cfg(any(test, fuzzing))]
#[path = "../../../tests/fuzz/harness/inside/http.rs"]
pub mod fuzz;
mod url;

use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::time::{Duration, Instant};

use httparse::Status;
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ClientConnection, StreamOwned};

pub use url::Url;

const HEAD_BYTES_MAX: usize = 64 << 10;
const HEADERS_MAX: usize = 100;

/// An answer that will not do is an error of the kind `Other`.
pub struct Call<'a> {
    pub url: &'a Url,
    /// For an `https` URL.
    pub tls: Option<&'a Arc<ClientConfig>>,
    pub deadline: Instant,
    pub bytes_max: usize,
}

impl Call<'_> {
    /// `name` goes after the URL's path.
    pub fn get(&self, name: &str) -> io::Result<Vec<u8>> {
        self.send(&format!("GET {}{name}", self.url.path.expose()), "", &[])
    }

    pub fn post(&self, content_type: &str, body: &[u8]) -> io::Result<Vec<u8>> {
        let path = self.url.path.expose().trim_matches('/');
        let headers = format!("Content-Type: {content_type}\r\nContent-Length: {}\r\n", body.len());
        self.send(&format!("POST /{path}"), &headers, body)
    }

    fn send(&self, target: &str, headers: &str, body: &[u8]) -> io::Result<Vec<u8>> {
        let Url { authority, host, login, .. } = self.url;
        let login =
            login.as_ref().map(|login| format!("Authorization: Basic {}\r\n", login.expose()));
        let head = format!(
            "{target} HTTP/1.1\r\nHost: {authority}\r\n{}{headers}Connection: close\r\n\r\n",
            login.unwrap_or_default()
        );
        let request = &[head.as_bytes(), body].concat();
        let answer = self.connect().and_then(|socket| match self.tls {
            None => exchange(socket, request, self.bytes_max),
            Some(config) => {
                let name = ServerName::try_from(host.clone()).map_err(io::Error::other)?;
                let session =
                    ClientConnection::new(config.clone(), name).map_err(io::Error::other)?;
                exchange(StreamOwned::new(session, socket), request, self.bytes_max)
            }
        });
        match answer {
            Err(error) if error.kind() == ErrorKind::WouldBlock => Err(ErrorKind::TimedOut.into()),
            Ok(body) if body.len() > self.bytes_max => Err(too_large()),
            answer => answer,
        }
    }

    fn connect(&self) -> io::Result<Timed> {
        let deadline = self.deadline;
        let addresses = Vec::from_iter((&*self.url.host, self.url.port).to_socket_addrs()?);
        let mut last_error = io::Error::other("the host has no address");
        for (tried, address) in addresses.iter().enumerate() {
            // One silent address must not use up the time of the rest.
            let share = time_left(deadline)? / (addresses.len() - tried) as u32;
            match TcpStream::connect_timeout(address, share) {
                Ok(socket) => return Ok(Timed { socket, deadline }),
                Err(error) => last_error = error,
            }
        }
        Err(last_error)
    }
}

fn exchange(
    mut stream: impl Read + Write,
    request: &[u8],
    bytes_max: usize,
) -> io::Result<Vec<u8>> {
    stream.write_all(request)?;
    stream.flush()?;
    let (mut response, mut buffer) = (Vec::new(), [0; 16 << 10]);
    loop {
        let count = match stream.read(&mut buffer) {
            // Many servers close without a TLS alert. What is cut short fails its signature.
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => 0,
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            count => count?,
        };
        response.extend_from_slice(&buffer[..count]);
        if response.len() > bytes_max + HEAD_BYTES_MAX {
            return Err(too_large());
        }
        match body(&response, count == 0)? {
            Some(body) => return Ok(body),
            None if count == 0 => return Err(io::Error::other("the answer is cut short")),
            None => {}
        }
    }
}

/// `None` while more is to come.
fn body(response: &[u8], has_ended: bool) -> io::Result<Option<Vec<u8>>> {
    let mut headers = [httparse::EMPTY_HEADER; HEADERS_MAX];
    let mut head = httparse::Response::new(&mut headers);
    let Status::Complete(head_len) = head.parse(response).map_err(|_| not_http())? else {
        return Ok(None);
    };
    if let Some(status) = head.code.filter(|&status| status != 200) {
        return Err(io::Error::other(format!("the answer has status {status}")));
    }
    let header = |name| head.headers.iter().find(|header| header.name.eq_ignore_ascii_case(name));
    let rest = &response[head_len..];
    if header("transfer-encoding").is_some() {
        unchunked(rest)
    } else if let Some(length) = header("content-length") {
        let length = String::from_utf8_lossy(length.value).parse().map_err(|_| not_http())?;
        Ok(rest.get(..length).map(Vec::from))
    } else {
        Ok(has_ended.then(|| rest.into()))
    }
}

fn unchunked(mut rest: &[u8]) -> io::Result<Option<Vec<u8>>> {
    let mut body = Vec::new();
    while let Status::Complete((start, size)) =
        httparse::parse_chunk_size(rest).map_err(|_| not_http())?
    {
        if size == 0 {
            return Ok(Some(body));
        }
        let size = usize::try_from(size).map_err(|_| not_http())?;
        let Some((chunk, [_, _, after @ ..])) = rest[start..].split_at_checked(size) else { break };
        body.extend_from_slice(chunk);
        rest = after;
    }
    Ok(None)
}

fn too_large() -> io::Error {
    io::Error::other("the answer is too large")
}

fn not_http() -> io::Error {
    io::Error::other("the answer is not HTTP")
}

/// A socket with one deadline for all its calls, so that a trickle of bytes cannot hold it.
struct Timed {
    socket: TcpStream,
    deadline: Instant,
}

fn time_left(deadline: Instant) -> io::Result<Duration> {
    let left = deadline.saturating_duration_since(Instant::now());
    if left.is_zero() { Err(ErrorKind::TimedOut.into()) } else { Ok(left) }
}

impl Read for Timed {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.socket.set_read_timeout(Some(time_left(self.deadline)?))?;
        self.socket.read(buffer)
    }
}

impl Write for Timed {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.socket.set_write_timeout(Some(time_left(self.deadline)?))?;
        self.socket.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.socket.flush()
    }
}
