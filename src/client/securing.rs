//! Takes a client from its first byte to TLS, or to doing without.
//!
//! A handshake's signatures take as long as thousands of messages, so each step of one goes to a
//! helper thread, and the shard only carries its bytes.

use std::mem;

use midge_shards::{Instant, SocketId};
use tracing::{debug, error};

use super::clients::client;
use super::{Clients, Closed, Errand};
use crate::auth::exchange::Peer;
use crate::transport::tls::{self, Handshake, HandshakeFirst, Progress, TlsError};
use crate::transport::{Layer, Negotiation, Secured, Stage, WriteClock};

/// The first byte of a TLS handshake record.
const HANDSHAKE_RECORD: u8 = 0x16;

/// One step of a handshake, for a helper thread.
pub struct Shake {
    pub peer: Peer,
    /// After this, nobody waits for the result.
    pub deadline: Instant,
    handshake: Handshake,
    input: Vec<u8>,
}

pub struct Shaken {
    socket: SocketId,
    result: Result<Progress, TlsError>,
    output: Vec<u8>,
}

impl Shake {
    pub fn run(self) -> Shaken {
        let mut output = Vec::new();
        let result = self.handshake.advance(&self.input, &mut output);
        Shaken { socket: self.peer.socket, result, output }
    }
}

impl Clients {
    /// Starts a new client on its way, by what the options say of TLS.
    pub(super) fn open_link(&mut self, socket: SocketId) {
        let policy = self.policy.clone();
        let Some(tls) = &policy.options.tls else {
            self.send_info(socket);
            return self.await_login(socket);
        };
        let (stage, patience) = match tls.handshake_first {
            HandshakeFirst::Fallback(delay) => (Stage::Inviting, delay),
            HandshakeFirst::Always | HandshakeFirst::No => (Stage::Shaking, tls.timeout),
        };
        let negotiation = Negotiation {
            stage,
            deadline: self.now + patience,
            handshake: Some(Handshake::accept(tls)),
            held: Vec::new(),
            has_greeted: false,
        };
        self.client(socket).link.layer = Layer::Negotiating(Box::new(negotiation));
        self.touch(socket);
        if matches!(tls.handshake_first, HandshakeFirst::No) {
            self.greet_in_the_clear(socket);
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
        match &mut self.client(socket).link.layer {
            Layer::Negotiating(negotiation) => negotiation,
            _ => unreachable!("the caller has just seen it negotiating"),
        }
    }

    fn do_without(&mut self, socket: SocketId) {
        self.client(socket).link.layer = Layer::Plain;
        self.await_login(socket);
    }

    pub(super) fn miss_negotiation_deadline(&mut self, socket: SocketId) {
        match self.negotiation(socket).stage {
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
        match self.client(socket).link.layer {
            Layer::Plain => input,
            Layer::Negotiating(_) => self.negotiate(socket, input),
            Layer::Secured(_) => {
                scratch.clear();
                self.decrypt(socket, input, scratch);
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
        let (peer, has_ended) =
            (Peer { shard: self.shard, socket }, self.client(socket).link.input_ended.is_some());
        let Negotiation { handshake, held, deadline, .. } = self.negotiation(socket);
        if let Some(handshake) = handshake.take_if(|_| !held.is_empty()) {
            let shake = Shake { peer, deadline: *deadline, handshake, input: mem::take(held) };
            self.errands.push(Errand::Handshake(shake));
        } else if handshake.is_some() && has_ended {
            debug!(
                "{} - TLS handshake error: the client closed the connection",
                self.client(socket)
            );
            self.close(socket, Closed::HandshakeFailed);
        }
    }

    pub fn handle_shaken(&mut self, Shaken { socket, result, output }: Shaken) {
        if self.get(socket).is_none_or(|client| client.link.is_closing()) {
            return;
        }
        let link = &mut client(&mut self.slots, socket.slot).link;
        link.output.append(&mut self.outbox.pool, &output);
        link.list(&mut self.outbox);
        match result {
            Err(error) => self.fail_handshake(socket, error),
            Ok(Progress::Pending(handshake)) => {
                self.negotiation(socket).handshake = Some(handshake);
                self.shake(socket);
            }
            Ok(Progress::Done { session, facts, mut plaintext }) => {
                let Negotiation { held, has_greeted, .. } = self.negotiation(socket);
                let (held, has_greeted) = (mem::take(held), *has_greeted);
                let client = self.client(socket);
                debug!("{client} - TLS version {}, cipher suite {}", facts.version, facts.cipher);
                client.tls = Some(Box::new(facts));
                let link = &mut client.link;
                link.layer =
                    Layer::Secured(Box::new(Secured::new(session, mem::take(&mut link.output))));
                link.write_clock = WriteClock::IDLE;
                if !has_greeted {
                    self.send_info(socket);
                }
                self.await_login(socket);
                self.decrypt(socket, &held, &mut plaintext);
                let link = &mut self.client(socket).link;
                link.reader.hold(&plaintext);
                link.paused = !link.is_closing();
                self.resumed.push(socket);
            }
        }
    }

    fn decrypt(&mut self, socket: SocketId, input: &[u8], plaintext: &mut Vec<u8>) {
        let client = client(&mut self.slots, socket.slot);
        let link = &mut client.link;
        let Layer::Secured(secured) = &mut link.layer else { return };
        if link.input_ended.is_some() && input.is_empty() {
            return;
        }
        let result = secured.session.decrypt(input, plaintext);
        if secured.session.wants_write() {
            link.list(&mut self.outbox);
        }
        // What was decrypted before the end, or the fault, is genuine and still counts.
        match result {
            Ok(tls::Flow::Open) => {}
            Ok(tls::Flow::Closed) => link.input_ended = Some(true),
            Err(error) => {
                link.input_ended = Some(false);
                debug!("{client} - TLS error: {error}");
            }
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
