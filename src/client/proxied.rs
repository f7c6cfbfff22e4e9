//! Takes the PROXY header that may come before anything else of a client's, TLS included.

use std::mem;
use std::net::SocketAddr;
use std::time::Duration;

use midge_shards::SocketId;
use tracing::warn;

use super::{Clients, Closed};
use crate::transport::{Layer, Negotiation, ProxyHeader, Stage};

/// On a port without TLS, whose timeout would apply otherwise.
const HEADER_TIMEOUT: Duration = Duration::from_secs(5);

impl Clients {
    /// For a port without TLS. A client that comes directly speaks only once it is greeted.
    pub(super) fn await_proxy_header(&mut self, socket: SocketId) {
        self.client(socket).link.layer = Layer::Negotiating(Box::new(Negotiation {
            stage: Stage::Sniffing,
            deadline: self.now + HEADER_TIMEOUT,
            handshake: None,
            held: Vec::new(),
            has_greeted: true,
            awaits_proxy_header: true,
        }));
        self.send_info(socket);
    }

    /// Returns what follows the header, once that is whole or turns out to be absent.
    pub(super) fn take_proxy_header(&mut self, socket: SocketId, input: &[u8]) -> Option<Vec<u8>> {
        let client = self.client(socket);
        let has_ended = client.link.input_ended.is_some();
        let negotiation = client.link.negotiation();
        negotiation.held.extend_from_slice(input);
        let (source, length) = match ProxyHeader::parse(&negotiation.held) {
            Ok(ProxyHeader::Whole { source, length }) => (source, length),
            Ok(ProxyHeader::Absent) => (None, 0),
            Ok(ProxyHeader::Incomplete) => {
                if has_ended {
                    self.close(socket, Closed::ByClient);
                }
                return None;
            }
            Err(cause) => {
                self.refuse_proxy_header(socket, cause);
                return None;
            }
        };
        negotiation.awaits_proxy_header = false;
        let rest = mem::take(&mut negotiation.held).split_off(length);
        if let Some(source) = source {
            client.address = SocketAddr::new(source.ip().to_canonical(), source.port());
        }
        Some(rest)
    }

    pub(super) fn refuse_proxy_header(&mut self, socket: SocketId, cause: &str) {
        warn!("Error reading PROXY protocol header from {}: {cause}", self.client(socket).address);
        self.close(socket, Closed::AtFault("Protocol Violation"));
    }
}
