//! Takes a link's input from one layer to the next: out of HTTP, through a TLS handshake, and
//! into S2.

use midge_shards::SocketId;
use tracing::{debug, error};

use super::Links;
use crate::links::errand::Errand;
use crate::links::party::Fault;
use crate::links::wire::{Switch, Wire};
use crate::options::links::spec::Kind;
use crate::routing::Router;
use crate::transport::tls::TlsError;
use crate::transport::tls::ocsp::Role;
use crate::transport::{Shaken, Shook};

impl Links {
    /// Hands what the reader holds to the layer that the party has just asked for.
    pub(super) fn finish_switch(&mut self, socket: SocketId, router: &mut Router) {
        let Some((_, mut wire, _)) = self.open(socket) else { return };
        let Some(switch) = wire.connection.switch.take() else { return };
        let rest = wire.connection.link.reader.take_rest();
        match switch {
            Switch::Tls => self.shake(socket, &rest, router),
            Switch::S2 => {
                wire.connection.hold(&rest);
                wire.wake();
            }
        }
    }

    /// Shows the party more of the answer to its HTTP request.
    pub(super) fn read_head(&mut self, socket: SocketId, input: &[u8], router: &mut Router) {
        let link = &mut self.wire(socket.slot).connection.link;
        link.reader.hold(input);
        link.paused = false;
        self.call(socket, router, |party, cx| {
            party.get().head(cx)?;
            let connection = &cx.wire.connection;
            match connection.awaits_head && connection.link.input_ended.is_some() {
                true => Err(Fault::new("Read Error").because("No answer came to an HTTP request")),
                false => Ok(()),
            }
        });
    }

    /// Sends the handshake off with what has arrived, unless it is away already.
    pub(super) fn shake(&mut self, socket: SocketId, input: &[u8], router: &mut Router) {
        let mut wire = self.wire(socket.slot);
        wire.touch();
        wire.connection.link.negotiation().held.extend_from_slice(input);
        let role = match wire.connection.kind {
            Kind::Leaf => Role::Leaf,
            Kind::Route => Role::Route,
            Kind::Gateway => Role::Gateway,
        };
        match wire.connection.link.next_shake(wire.common.shard, role) {
            Ok(shake) => wire.common.errands.extend(shake.map(Errand::Handshake)),
            Err(error) => self.fail_handshake(socket, error, router),
        }
    }

    pub fn handle_shaken(&mut self, shaken: Shaken, router: &mut Router) {
        let socket = shaken.socket;
        let Some((_, mut wire, _)) = self.open(socket) else { return };
        match wire.connection.link.finish_shake(shaken, &mut wire.common.outbox) {
            Err(error) => self.fail_handshake(socket, error, router),
            Ok(None) => self.shake(socket, &[], router),
            Ok(Some(Shook { facts, mut plaintext, held, .. })) => {
                debug!("{wire} - TLS version {}, cipher suite {}", facts.version, facts.cipher);
                wire.connection.tls = Some(Box::new(facts));
                wire.decode(&held, &mut plaintext);
                wire.connection.hold(&plaintext);
                wire.wake();
                self.call(socket, router, |party, cx| party.get().secured(cx));
            }
        }
    }

    pub(super) fn fail_handshake(
        &mut self,
        socket: SocketId,
        cause: TlsError,
        router: &mut Router,
    ) {
        let fault = Fault::new("TLS Handshake Failure");
        self.close(socket, fault.because(format!("TLS handshake error: {cause}")), router);
    }
}

impl Wire<'_> {
    pub(super) fn decode(&mut self, input: &[u8], plaintext: &mut Vec<u8>) {
        let (is_admitted, link) = (self.connection.is_established, &mut self.connection.link);
        // In TLS 1.3, this is how a dialler learns that its certificate was refused.
        if let Err(error) = link.decode(input, plaintext, is_admitted, &mut self.common.outbox) {
            error!("{self} - {error}");
        }
    }
}
