//! Takes a client from its first byte to TLS, or to doing without.

use midge_shards::SocketId;
use tracing::{debug, error};

use super::clients::client;
use super::{Clients, Closed, Errand, Greeting, Standing};
use crate::access::spec::Entrance;
use crate::protocol::ClientError;
use crate::transport::tls::ocsp::Role;
use crate::transport::tls::{Handshake, HandshakeFirst, TlsError};
use crate::transport::{Layer, Negotiation, Shaken, Shook, Stage};

/// The first byte of a TLS handshake record.
const HANDSHAKE_RECORD: u8 = 0x16;

impl Clients {
    /// Starts a new client on its way, by what the options say of TLS.
    pub(super) fn open_link(&mut self, socket: SocketId) {
        let policy = self.policy.clone();
        let entrance = self.client(socket).kind.entrance();
        if let (Entrance::WebSocket, Some(settings)) = (entrance, &policy.options.websocket) {
            self.client(socket).standing = Standing::Stranger(self.now + settings.patience());
            self.touch(socket);
        }
        let is_proxied = entrance == Entrance::Client && policy.options.proxy_protocol;
        let Some(tls) = policy.options.tls_at(entrance) else {
            return if is_proxied { self.await_proxy_header(socket) } else { self.begin(socket) };
        };
        let first = match entrance {
            Entrance::Client => tls.handshake_first,
            Entrance::WebSocket | Entrance::Mqtt => HandshakeFirst::Always,
        };
        let (stage, patience) = match first {
            HandshakeFirst::Fallback(delay) => (Stage::Inviting, delay),
            HandshakeFirst::Always | HandshakeFirst::No => (Stage::Shaking, tls.timeout),
        };
        let negotiation = Negotiation {
            stage,
            deadline: self.now + patience,
            handshake: Some(Handshake::accept(tls)),
            held: Vec::new(),
            has_greeted: false,
            awaits_proxy_header: is_proxied,
        };
        self.client(socket).link.layer = Layer::Negotiating(Box::new(negotiation));
        self.touch(socket);
        if first == HandshakeFirst::No {
            self.greet_in_the_clear(socket);
        }
    }

    /// A layer is in place. If it is the last, the client's own protocol starts.
    pub(super) fn begin(&mut self, socket: SocketId) {
        let client = self.client(socket);
        let (is_mqtt, has_seat) = (client.kind.is_mqtt(), client.seat.is_some());
        if client.greeting == Greeting::AwaitsUpgrade {
            return;
        }
        if !is_mqtt {
            self.send_info(socket);
        }
        match (has_seat, is_mqtt) {
            (false, _) => self.fail(socket, &ClientError::TooManyConnections),
            (true, true) => self.open_mqtt(socket),
            (true, false) => self.await_login(socket),
        }
    }

    fn greet_in_the_clear(&mut self, socket: SocketId) {
        self.send_info(socket);
        let is_optional = self.policy.options.allow_non_tls;
        self.enter(socket, if is_optional { Stage::Sniffing } else { Stage::Shaking })
            .has_greeted = true;
    }

    fn enter(&mut self, socket: SocketId, stage: Stage) -> &mut Negotiation {
        let timeout = self.policy.options.tls.as_ref().map(|tls| tls.timeout);
        let deadline = self.now + timeout.unwrap_or_default();
        self.touch(socket);
        let negotiation = self.negotiation(socket);
        (negotiation.stage, negotiation.deadline) = (stage, deadline);
        negotiation
    }

    fn negotiation(&mut self, socket: SocketId) -> &mut Negotiation {
        self.client(socket).link.negotiation()
    }

    fn do_without(&mut self, socket: SocketId) {
        self.client(socket).link.layer = Layer::Plain;
        self.await_login(socket);
    }

    pub(super) fn miss_negotiation_deadline(&mut self, socket: SocketId) {
        let Negotiation { stage, awaits_proxy_header, ref held, .. } = *self.negotiation(socket);
        match stage {
            Stage::Sniffing if awaits_proxy_header && !held.is_empty() => {
                self.refuse_proxy_header(socket, "timeout")
            }
            Stage::Inviting => self.greet_in_the_clear(socket),
            Stage::Sniffing => self.do_without(socket),
            Stage::Shaking => self.fail_handshake(socket, TlsError::TimedOut),
        }
    }

    /// Returns what `input` holds for the protocol, which may be nothing yet.
    #[inline]
    pub fn unwrap<'a>(
        &mut self,
        socket: SocketId,
        input: &'a [u8],
        scratch: &'a mut Vec<u8>,
    ) -> &'a [u8] {
        let link = &self.client(socket).link;
        match &link.layer {
            Layer::Plain if link.framing.is_none() => input,
            Layer::Negotiating(it) if it.awaits_proxy_header => {
                let Some(rest) = self.take_proxy_header(socket, input) else { return &[] };
                *scratch = rest;
                if self.negotiation(socket).handshake.is_some() {
                    return self.negotiate(socket, scratch);
                }
                self.do_without(socket);
                scratch
            }
            Layer::Negotiating(_) => self.negotiate(socket, input),
            Layer::Plain | Layer::Secured(_) => {
                scratch.clear();
                self.decode(socket, input, scratch);
                scratch
            }
        }
    }

    fn negotiate<'a>(&mut self, socket: SocketId, input: &'a [u8]) -> &'a [u8] {
        match (self.negotiation(socket).stage, input.first()) {
            (Stage::Shaking, _) | (_, None) => {}
            (Stage::Inviting, _) | (Stage::Sniffing, Some(&HANDSHAKE_RECORD)) => {
                self.enter(socket, Stage::Shaking);
            }
            (Stage::Sniffing, _) => {
                self.do_without(socket);
                return input;
            }
        }
        self.negotiation(socket).held.extend_from_slice(input);
        self.shake(socket);
        &[]
    }

    /// Sends the handshake off with what has arrived, unless it is away already.
    fn shake(&mut self, socket: SocketId) {
        self.touch(socket);
        match client(&mut self.slots, socket.slot).link.next_shake(self.shard, Role::Client) {
            Ok(shake) => self.errands.extend(shake.map(Errand::Handshake)),
            Err(_) => {
                let client = self.client(socket);
                debug!("{client} - TLS handshake error: the client closed the connection");
                self.close(socket, Closed::HandshakeFailed);
            }
        }
    }

    pub fn handle_shaken(&mut self, shaken: Shaken) {
        let socket = shaken.socket;
        if self.get(socket).is_none_or(|client| client.link.is_closing()) {
            return;
        }
        match client(&mut self.slots, socket.slot).link.finish_shake(shaken, &mut self.outbox) {
            Err(error) => self.fail_handshake(socket, error),
            Ok(None) => self.shake(socket),
            Ok(Some(Shook { facts, mut plaintext, held, has_greeted })) => {
                let client = self.client(socket);
                debug!("{client} - TLS version {}, cipher suite {}", facts.version, facts.cipher);
                (client.tls, client.is_tls_first) = (Some(Box::new(facts)), !has_greeted);
                if has_greeted {
                    self.await_login(socket)
                } else {
                    self.begin(socket)
                }
                self.decode(socket, &held, &mut plaintext);
                let link = &mut self.client(socket).link;
                link.reader.hold(&plaintext);
                link.paused = !link.is_closing();
                self.resumed.push(socket);
            }
        }
    }

    fn decode(&mut self, socket: SocketId, input: &[u8], plaintext: &mut Vec<u8>) {
        let client = client(&mut self.slots, socket.slot);
        let is_admitted = client.standing.grant().is_some();
        if let Err(error) = client.link.decode(input, plaintext, is_admitted, &mut self.outbox) {
            debug!("{client} - {error}");
        }
    }

    fn fail_handshake(&mut self, socket: SocketId, cause: TlsError) {
        let client = self.client(socket);
        match cause {
            // What load balancers' probes do all day.
            TlsError::NotTls | TlsError::TimedOut => {
                debug!("{client} - TLS handshake error: {cause}")
            }
            _ => error!("{client} - TLS handshake error: {cause}"),
        }
        self.close(socket, Closed::HandshakeFailed);
    }
}
