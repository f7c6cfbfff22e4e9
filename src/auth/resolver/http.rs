//! The URL resolver's client: one GET on a connection of its own, bounded in time and size.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::sync::Arc;
use std::time::{Duration, Instant};

use httparse::Status;
use rustls::pki_types::ServerName;
use rustls::{ClientConfig, ClientConnection, StreamOwned};

use super::Url;
use crate::auth::jwt::{KeyKind, SIZE_MAX};
use crate::auth::spec::{Operators, Resolver};
use crate::transport::tls::client_config;

/// Just under the two seconds that a client has to log in.
pub const FETCH_TIMEOUT: Duration = Duration::from_millis(1900);
const RESPONSE_SIZE_MAX: usize = SIZE_MAX + (64 << 10);
const HEADERS_MAX: usize = 100;

#[derive(Clone, Debug)]
pub struct AccountServer {
    url: Url,
    tls: Option<Arc<ClientConfig>>,
}

#[derive(Debug, thiserror::Error)]
#[error("could not fetch from {server}: {cause}")]
pub struct FetchError {
    server: String,
    cause: io::Error,
}

impl AccountServer {
    /// `None` unless the resolver is a URL. Fetches nothing yet.
    pub fn of(options: &Operators) -> Option<Self> {
        let Some(Resolver::Url { url }) = &options.resolver else { return None };
        let tls = || client_config(&options.resolver_tls.clone().unwrap_or_default());
        Some(Self { url: url.clone(), tls: url.is_https.then(tls) })
    }

    /// Asks for the URL itself, to learn at start whether anyone answers.
    pub fn probe(&self) -> Result<(), FetchError> {
        self.get("").map(drop)
    }

    /// The answer's text, which nothing has checked yet.
    pub fn fetch(&self, key: &str) -> Result<String, FetchError> {
        if !KeyKind::Account.matches(key) {
            return Err(self.failure(io::Error::other("not an account's public key")));
        }
        let body = self.get(key)?;
        Ok(String::from_utf8_lossy(body.trim_ascii()).into_owned())
    }

    fn failure(&self, cause: io::Error) -> FetchError {
        let timed_out = cause.kind() == ErrorKind::WouldBlock;
        let cause = if timed_out { ErrorKind::TimedOut.into() } else { cause };
        FetchError { server: self.url.to_string(), cause }
    }

    fn get(&self, key: &str) -> Result<Vec<u8>, FetchError> {
        let Url { authority, host, path, login, .. } = &self.url;
        let path = path.expose();
        let login =
            login.as_ref().map(|login| format!("Authorization: Basic {}\r\n", login.expose()));
        let request = format!(
            "GET {path}{key} HTTP/1.1\r\nHost: {authority}\r\n{}Connection: close\r\n\r\n",
            login.unwrap_or_default()
        );
        let answer = self.connect().and_then(|socket| match &self.tls {
            None => exchange(socket, &request),
            Some(config) => {
                let name = ServerName::try_from(host.clone()).map_err(io::Error::other)?;
                let session =
                    ClientConnection::new(config.clone(), name).map_err(io::Error::other)?;
                exchange(StreamOwned::new(session, socket), &request)
            }
        });
        answer.map_err(|cause| self.failure(cause))
    }

    fn connect(&self) -> io::Result<Timed> {
        let deadline = Instant::now() + FETCH_TIMEOUT;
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

fn exchange(mut stream: impl Read + Write, request: &str) -> io::Result<Vec<u8>> {
    stream.write_all(request.as_bytes())?;
    stream.flush()?;
    let (mut response, mut buffer) = (Vec::new(), [0; 16 << 10]);
    loop {
        let count = match stream.read(&mut buffer) {
            // Many servers close without a TLS alert. A JWT that is cut short fails its signature.
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => 0,
            Err(error) if error.kind() == ErrorKind::Interrupted => continue,
            count => count?,
        };
        response.extend_from_slice(&buffer[..count]);
        if response.len() > RESPONSE_SIZE_MAX {
            return Err(io::Error::other("the answer is too large for a JWT"));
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
