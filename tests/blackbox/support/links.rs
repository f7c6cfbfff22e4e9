//! Servers that are linked to each other.

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::{fmt, fs};

use serde_json::Value;
use socket2::{Domain, Socket, Type};

use super::{Connection, Kind, Launch, Message, Server, eventually, get, poll};

/// One that accepts a link, and one that dials it. The first pair proves the test itself.
pub const PAIRS: [[Kind; 2]; 4] = [
    [Kind::NatsServer, Kind::NatsServer],
    [Kind::Midge(3), Kind::NatsServer],
    [Kind::NatsServer, Kind::Midge(3)],
    [Kind::Midge(1), Kind::Midge(4)],
];

pub fn on_every_pair(test: impl Fn(Kind, Kind)) {
    on_pairs(&PAIRS, test);
}

/// Without stock servers at both ends, for what midge does differently or what takes long.
pub fn on_our_pairs(test: impl Fn(Kind, Kind)) {
    on_pairs(&PAIRS[1..], test);
}

fn on_pairs(pairs: &[[Kind; 2]], test: impl Fn(Kind, Kind)) {
    for &[acceptor, dialler] in pairs {
        eprintln!("=== {acceptor:?} dialled by {dialler:?}");
        test(acceptor, dialler);
    }
}

/// A monitored server.
#[track_caller]
pub fn start(kind: Kind, config: &str) -> Server {
    Launch::of(kind).config(config).monitored().start()
}

/// A loopback port for one server after another. Nobody else is given it while this lasts, and
/// it refuses connections while no server listens. It displays as `host:port`.
pub struct Port {
    pub address: SocketAddr,
    _bound: Socket,
}

impl Port {
    pub fn reserve() -> Self {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        socket.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, 0)).into()).unwrap();
        // Only now, or the kernel could have chosen one that is reserved already.
        socket.set_reuse_address(true).unwrap();
        Self { address: socket.local_addr().unwrap().as_socket().unwrap(), _bound: socket }
    }
}

impl fmt::Display for Port {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.address.fmt(out)
    }
}

/// Waits until `writer`'s server knows what `reader` has subscribed to, and all that `writer` has
/// published has come. Returns those messages. Both need the right to use `_probe.>`.
#[track_caller]
pub fn arrivals(writer: &mut Connection, reader: &mut Connection) -> Vec<Message> {
    static PROBES: AtomicUsize = AtomicUsize::new(0);
    let probe = format!("_probe.{}", PROBES.fetch_add(1, Ordering::Relaxed));
    // nats-server may send the last probe before it has freed that sid, and ignores a SUB for one in use.
    reader.send(format!("SUB {probe} {probe}\r\nUNSUB {probe} 1\r\n"));
    let mut messages = Vec::new();
    eventually("a probe to cross", || {
        writer.publish(&probe, "");
        messages.extend(reader.messages());
        messages.iter().any(|message| message.subject == probe && message.sid == probe)
    });
    messages.retain(|message| !message.subject.starts_with("_probe."));
    messages
}

/// The subjects of [`arrivals`].
#[track_caller]
pub fn arrived(writer: &mut Connection, reader: &mut Connection) -> Vec<String> {
    arrivals(writer, reader).into_iter().map(|message| message.subject).collect()
}

/// [`arrivals`], where there are none.
#[track_caller]
pub fn settle(writer: &mut Connection, reader: &mut Connection) {
    assert_eq!(arrived(writer, reader), [""; 0]);
}

impl Server {
    #[track_caller]
    pub fn monitor(&self, path: &str) -> Value {
        get(self.monitor_address(), path).json()
    }

    /// Waits for a monitoring page to satisfy `holds`, and returns it.
    #[track_caller]
    pub fn expect_page(&self, path: &str, holds: impl Fn(&Value) -> bool) -> Value {
        let mut last = Value::Null;
        poll(&format!("a change in {path}"), || {
            let page = self.monitor(path);
            let mut timeless = page.clone();
            timeless["now"].take();
            if std::mem::replace(&mut last, timeless) != last {
                eprintln!("{path} is {page:.600}", page = page.to_string());
            }
            holds(&page).then_some(page)
        })
    }

    #[track_caller]
    pub fn expect_leaves(&self, count: usize) -> Value {
        self.expect_page("/leafz", |page| page["leafnodes"] == count)
    }

    /// Connections, of which a peer has four by default.
    #[track_caller]
    pub fn expect_routes(&self, count: usize) -> Value {
        self.expect_page("/routez", |page| page["num_routes"] == count)
    }

    /// The other clusters that it has dialled.
    #[track_caller]
    pub fn expect_gateways(&self, count: usize) -> Value {
        let dialled = |page: &Value| page["outbound_gateways"].as_object().map_or(0, |it| it.len());
        self.expect_page("/gatewayz", |page| dialled(page) == count)
    }

    /// Ends it with `signal`, and starts a server of this kind on the same config file.
    #[track_caller]
    pub fn replace(self, signal: i32, kind: Kind) -> Server {
        let config = fs::read_to_string(self.path("server.conf")).unwrap();
        self.end(signal, kind).config(&config).monitored().start()
    }
}
