//! Who this server says it is.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// The nats-server release whose behaviour midge matches. Clients gate features on it.
pub const NATS_VERSION: &str = "2.14.10";
pub const MIDGE_VERSION: &str = env!("CARGO_PKG_VERSION");
/// Clients insist on a `go` field, and some print it.
pub const GO_VERSION: &str = "none";
/// Clients at this level accept an INFO at any time.
pub const PROTOCOL_LEVEL: u8 = 1;

#[derive(Clone, Debug)]
pub struct Identity {
    /// A server NKey, new at each start.
    pub id: String,
    pub name: String,
    /// Where clients are told to connect.
    pub host: String,
    pub port: u16,
    pub addresses: Addresses,
    /// Numbers the server's events, whichever thread makes them.
    pub sequence: Arc<AtomicU64>,
}

/// What other servers are told, as `host:port`, of where this one accepts each kind of connection.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Addresses {
    /// One for each interface, if it listens on all and advertises none.
    pub clients: Vec<String>,
    /// The same, for the WebSocket port.
    pub websockets: Vec<String>,
    /// Those that were bound, or 0.
    pub websocket_port: u16,
    pub mqtt_port: u16,
    pub leaves: Option<String>,
    pub gateways: Option<String>,
    /// The host may be unspecified, and a peer then takes the one that it sees.
    pub routes: Option<(String, u16)>,
    /// The server is in lame duck mode.
    pub is_withdrawn: bool,
}

impl Addresses {
    pub fn withdraw(&mut self) {
        self.clients.clear();
        self.websockets.clear();
        self.is_withdrawn = true;
    }
}

impl Identity {
    pub fn next_sequence(&self) -> u64 {
        self.sequence.fetch_add(1, Ordering::Relaxed) + 1
    }
}

/// With an IPv6 host in brackets.
pub fn host_and_port(host: &str, port: u16) -> String {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}
