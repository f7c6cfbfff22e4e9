//! Takes any link through a TLS handshake, and decrypts what follows.
//!
//! A handshake's signatures take as long as thousands of messages, so each step of one goes to a
//! helper thread, and the shard only carries its bytes.

use std::mem;
use std::sync::Arc;

use midge_shards::{Instant, ShardId, SocketId};

use super::tls::ocsp::{Inquiry, Ocsp, Role};
use super::tls::{Flow, Handshake, Progress, TlsError, TlsFacts};
use super::{Layer, Link, Negotiation, Outbox, Secured, WriteClock};

/// One step of a handshake, for a helper thread.
pub struct Shake {
    pub shard: ShardId,
    /// After this, nobody waits for the result.
    pub deadline: Instant,
    socket: SocketId,
    role: Role,
    handshake: Handshake,
    input: Vec<u8>,
}

pub struct Shaken {
    pub socket: SocketId,
    result: Result<Progress, TlsError>,
    output: Vec<u8>,
}

/// A handshake that has ended well.
pub struct Shook {
    pub facts: TlsFacts,
    /// What came right behind it, and then what has yet to be decrypted.
    pub plaintext: Vec<u8>,
    pub held: Vec<u8>,
    pub has_greeted: bool,
}

impl Shake {
    /// With an inquiry, the result must wait for that.
    pub fn run(mut self, ocsp: &Arc<Ocsp>) -> (Shaken, Option<Inquiry>) {
        let (check, mut output) = (self.handshake.heed(ocsp, self.role), Vec::new());
        let result = self.handshake.advance(&self.input, &mut output);
        let inquiry = match &result {
            Ok(Progress::Done { facts, .. }) => check.map(|check| check.apply_to(&facts.chain)),
            _ => None,
        };
        (Shaken { socket: self.socket, result, output }, inquiry)
    }
}

impl Shaken {
    /// Fails a handshake that had ended well. Its last step is not sent.
    pub fn overturn(&mut self, error: TlsError) {
        (self.result, self.output) = (Err(error), Vec::new());
    }
}

impl Link {
    pub fn negotiation(&mut self) -> &mut Negotiation {
        match &mut self.layer {
            Layer::Negotiating(negotiation) => negotiation,
            _ => unreachable!("the caller has just seen it negotiating"),
        }
    }

    /// The handshake's next step, unless it is away already or waits for the peer.
    pub fn next_shake(&mut self, shard: ShardId, role: Role) -> Result<Option<Shake>, TlsError> {
        let (socket, has_ended) = (self.socket, self.input_ended.is_some());
        let Negotiation { handshake, held, deadline, .. } = self.negotiation();
        match handshake.take_if(|it| !held.is_empty() || it.speaks_next()) {
            Some(handshake) => {
                let (deadline, input) = (*deadline, mem::take(held));
                Ok(Some(Shake { shard, deadline, socket, role, handshake, input }))
            }
            None if handshake.is_some() && has_ended => Err(TlsError::Abandoned),
            None => Ok(None),
        }
    }

    /// Takes a step back from its thread. `None` if there are more to come.
    pub fn finish_shake(
        &mut self,
        Shaken { result, output, .. }: Shaken,
        outbox: &mut Outbox,
    ) -> Result<Option<Shook>, TlsError> {
        self.output.append(&mut outbox.pool, &output);
        self.list(outbox);
        match result? {
            Progress::Pending(handshake) => {
                self.negotiation().handshake = Some(handshake);
                Ok(None)
            }
            Progress::Done { session, facts, plaintext } => {
                let Negotiation { held, has_greeted, .. } = self.negotiation();
                let (held, has_greeted) = (mem::take(held), *has_greeted);
                let secured = Secured::new(session, mem::take(&mut self.output));
                self.layer = Layer::Secured(Box::new(secured));
                self.write_clock = WriteClock::IDLE;
                Ok(Some(Shook { facts, plaintext, held, has_greeted }))
            }
        }
    }

    /// An error ends the input. What was decrypted before it is genuine, and still counts.
    pub(super) fn decrypt(
        &mut self,
        input: &[u8],
        plaintext: &mut Vec<u8>,
        outbox: &mut Outbox,
    ) -> Result<(), TlsError> {
        let Layer::Secured(secured) = &mut self.layer else { return Ok(()) };
        if self.input_ended.is_some() && input.is_empty() {
            return Ok(());
        }
        let result = secured.session.decrypt(input, plaintext);
        if secured.session.wants_write() {
            self.list(outbox);
        }
        if result != Ok(Flow::Open) {
            self.input_ended = Some(result.is_ok());
        }
        result.map(drop)
    }
}
