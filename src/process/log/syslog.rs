//! Lines for a syslog daemon, in the two forms that nats-server sends.

use std::io::{self, ErrorKind, Write};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream, ToSocketAddrs, UdpSocket};
use std::os::unix::net::{UnixDatagram, UnixStream};
use std::path::Path;
use std::time::{Duration, Instant};
use std::{fs, process};

use jiff::tz::TimeZone;
use socket2::Socket;

use super::line::{Line, Tag, escape};
use crate::options::SyslogAddress;

const LOCAL_SOCKET: &str = "/dev/log";
const DAEMON_FACILITY: u8 = 3 << 3;
/// For a connection or a write, and between attempts to reach a daemon that has gone.
const PATIENCE: Duration = Duration::from_secs(2);
/// It fits a UDP datagram.
const MESSAGE_BYTES_MAX: usize = 65_000;

pub struct Syslog {
    /// `None` is this machine's daemon.
    address: Option<SyslogAddress>,
    socket: Option<Socket>,
    connect_after: Instant,
    /// What stands between the time and the text.
    origin: String,
    zone: TimeZone,
}

impl Syslog {
    pub fn open(address: Option<SyslogAddress>, zone: TimeZone) -> io::Result<Self> {
        let mut origin = format!("{}[{}]", crate::process::program_name(), process::id());
        if is_networked(&address) {
            let host = fs::read_to_string("/proc/sys/kernel/hostname");
            origin = format!("{} {origin}", host.as_deref().map_or("localhost", str::trim));
        }
        let socket = connect(&address).map_err(|error| {
            let place = address.as_ref().map_or(LOCAL_SOCKET.into(), ToString::to_string);
            io::Error::new(error.kind(), format!("error connecting to syslog at {place}: {error}"))
        })?;
        Ok(Self { address, socket: Some(socket), connect_after: Instant::now(), origin, zone })
    }

    pub fn send(&mut self, line: &Line) -> io::Result<()> {
        let message = self.message(line);
        if self.socket.as_mut().is_some_and(|it| it.write_all(message.as_bytes()).is_ok()) {
            return Ok(());
        }
        // The daemon may have been restarted.
        self.socket = None;
        if Instant::now() < self.connect_after {
            return Err(ErrorKind::NotConnected.into());
        }
        let sent = connect(&self.address)
            .and_then(|mut socket| socket.write_all(message.as_bytes()).map(|()| socket));
        self.socket = Some(sent.inspect_err(|_| self.connect_after = Instant::now() + PATIENCE)?);
        Ok(())
    }

    fn message(&self, line: &Line) -> String {
        let severity = match line.tag {
            Tag::Fatal => 2,
            Tag::Error => 3,
            Tag::Warning => 4,
            Tag::Info | Tag::Trace => 5,
            Tag::Debug => 7,
        };
        // nats-server names no facility to a remote daemon, and operators' filters count on that.
        let priority = severity + if self.address.is_none() { DAEMON_FACILITY } else { 0 };
        let form = if is_networked(&self.address) { "%FT%T%:z" } else { "%b %e %T" };
        let time = line.time.to_zoned_datetime(self.zone.clone());
        let mut message = format!("<{priority}>{} {}: ", time.strftime(form), self.origin);
        escape(&line.text, &mut message);
        message.truncate(message.floor_char_boundary(MESSAGE_BYTES_MAX));
        message + "\n"
    }
}

fn is_networked(address: &Option<SyslogAddress>) -> bool {
    matches!(address, Some(SyslogAddress::Udp(_) | SyslogAddress::Tcp(_)))
}

fn connect(address: &Option<SyslogAddress>) -> io::Result<Socket> {
    let socket = match address {
        None => connect_unix(LOCAL_SOCKET.as_ref()),
        Some(SyslogAddress::Unix(path)) => connect_unix(path),
        Some(SyslogAddress::Udp(host)) => connect_any(host, connect_udp),
        Some(SyslogAddress::Tcp(host)) => {
            connect_any(host, |to| Ok(TcpStream::connect_timeout(&to, PATIENCE)?.into()))
        }
    }?;
    socket.set_write_timeout(Some(PATIENCE))?;
    Ok(socket)
}

/// Daemons differ in the kind of socket that they listen on.
fn connect_unix(path: &Path) -> io::Result<Socket> {
    let datagrams = UnixDatagram::unbound()?;
    match datagrams.connect(path) {
        Err(error) if error.raw_os_error() == Some(libc::EPROTOTYPE) => {
            Ok(UnixStream::connect(path)?.into())
        }
        connected => connected.map(|()| datagrams.into()),
    }
}

fn connect_udp(to: SocketAddr) -> io::Result<Socket> {
    let socket = match to {
        SocketAddr::V4(_) => UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)),
        SocketAddr::V6(_) => UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0)),
    }?;
    socket.connect(to)?;
    Ok(socket.into())
}

fn connect_any(host: &str, connect: fn(SocketAddr) -> io::Result<Socket>) -> io::Result<Socket> {
    let none = Err(io::Error::other("the name has no address"));
    host.to_socket_addrs()?.fold(none, |outcome, to| outcome.or_else(|_| connect(to)))
}
