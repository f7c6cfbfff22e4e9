//! WebSocket (RFC 6455) as a layer that any link can wear, between its bytes and TLS or the socket.
//!
//! What it carries is a stream of bytes. The bounds of frames and messages mean nothing to it, so
//! no message is ever gathered: each piece is passed on as it arrives.

mod close;
mod deflate;
mod dial;
mod frame;
mod http;
mod incoming;
mod origin;
mod outgoing;
#[cfg(test)]
mod tests;
mod upgrade;

use midge_shards::Output;

pub use close::Close;
pub use dial::{Offer, tunnel_answer, tunnel_request};
pub use frame::Entropy;
use incoming::{Ending, Incoming};
pub use origin::Origin;
use outgoing::Outgoing;
pub use upgrade::{CookieNames, Endpoint, Refusal, Settings, Upgrade, Visit};

use crate::transport::Limits;

/// What the two ends have agreed on.
pub struct Terms {
    pub role: Role,
    /// By permessage-deflate, with no context kept from one message to the next.
    pub compresses: bool,
    pub takes_text: bool,
}

pub enum Role {
    Server { requires_masks: bool },
    Client { masks: Option<Entropy> },
}

pub struct Framing {
    incoming: Incoming,
    pub(super) outgoing: Outgoing,
    has_failed: bool,
}

/// Whether the peer may send more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Open,
    /// It has sent a close frame.
    Closed,
}

impl Framing {
    /// `wire` is the link's output so far, which must go out as it is.
    pub fn new(terms: Terms, limits: &Limits, wire: Output) -> Self {
        let incoming = Incoming::new(&terms, limits.max_pending);
        Self { incoming, outgoing: Outgoing::new(terms, limits, wire), has_failed: false }
    }

    /// Appends what the frames in `input` hold to `payload`, even if a later one is bad.
    ///
    /// Inflation stops once `room` bytes have come of it, and leaves the layer behind.
    pub fn unframe(
        &mut self,
        input: &[u8],
        payload: &mut Vec<u8>,
        room: usize,
    ) -> Result<Flow, Close> {
        match self.incoming.decode(input, payload, room, &mut self.outgoing) {
            Ok(()) => Ok(Flow::Open),
            Err(Ending::Closed(echo)) => {
                self.close_with(echo);
                Ok(Flow::Closed)
            }
            Err(Ending::Fault(close)) => {
                self.has_failed = true;
                self.close_with(close.clone());
                Err(close)
            }
        }
    }

    /// Whether it has input left to inflate, for a call to [`Framing::unframe`] that brings none.
    #[inline]
    pub fn is_behind(&self) -> bool {
        self.incoming.is_behind()
    }

    /// Bytes that have arrived and not been unframed.
    pub fn backlog(&self) -> usize {
        self.incoming.backlog()
    }

    /// The peer has broken the protocol, and the socket is still good for saying so.
    pub fn has_failed(&self) -> bool {
        self.has_failed
    }

    /// Chooses the close frame that follows the last of the output, unless one has been chosen.
    pub fn close_with(&mut self, close: Close) {
        self.outgoing.close_with(close);
    }

    /// nats-server refuses a message that inflates to more than its `max_payload`.
    pub fn limit_messages(&mut self, max: usize) {
        self.outgoing.limit_messages(max);
    }
}
