//! Takes a link's input from one layer to the next: into a TLS handshake, out of it, and into S2.

use midge_shards::SocketId;
use tracing::{debug, error};

use super::Links;
use crate::errand::Errand;
use crate::links::party::Fault;
use crate::links::wire::{Switch, Wire};
use crate::routing::Router;
use crate::transport::tls::TlsError;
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

    /// Sends the handshake off with what has arrived, unless it is away already.
    pub(super) fn shake(&mut self, socket: SocketId, input: &[u8], router: &mut Router) {
        let mut wire = self.wire(socket.slot);
        wire.touch();
        wire.connection.link.negotiation().held.extend_from_slice(input);
        match wire.connection.link.next_shake(wire.common.shard) {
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
                wire.decrypt(&held, &mut plaintext);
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
    pub(super) fn decrypt(&mut self, input: &[u8], plaintext: &mut Vec<u8>) {
        // In TLS 1.3, this is how a dialler learns that its certificate was refused.
        if let Err(error) = self.connection.link.decrypt(input, plaintext, &mut self.common.outbox)
        {
            error!("{self} - TLS error: {error}");
        }
    }
}
