//! Takes a link's input up through its layers: TLS, and then WebSocket.

use std::cell::RefCell;
use std::mem;

use super::Limits;
use super::tls::TlsError;
use super::websocket::{Close, Flow, Framing, Terms};
use super::{Layer, Link, Outbox, WriteClock};

/// What is inflated for a connection before its parser, and other connections, get their turn.
const INFLATED_PER_TURN: usize = 256 * 1024;
/// The same before its login, since whatever follows that is held until the verdict.
const INFLATED_FOR_STRANGERS: usize = 4 * 1024;

thread_local! {
    /// Any one connection's frames, on their way from one layer to the next.
    static DECRYPTED: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
}

#[derive(Debug, thiserror::Error)]
pub enum Undecodable {
    #[error("TLS error: {0}")]
    Record(#[from] TlsError),
    #[error("WebSocket error: {0}")]
    Frame(#[from] Close),
}

impl Link {
    /// What has been sent so far goes as it is. All else, either way, is in frames.
    pub fn start_framing(&mut self, terms: Terms, limits: &Limits) {
        self.framing = Some(Box::new(Framing::new(terms, limits, mem::take(&mut self.output))));
        self.write_clock = WriteClock::IDLE;
    }

    /// Whether there is input left to inflate, which a call to [`Link::decode`] with none brings out.
    #[inline]
    pub fn is_behind(&self) -> bool {
        self.framing.as_ref().is_some_and(|framing| framing.is_behind())
    }

    /// Appends what `input` holds for the protocol. An error ends the input. What came before it is
    /// genuine, and still counts.
    pub fn decode(
        &mut self,
        input: &[u8],
        plain: &mut Vec<u8>,
        is_admitted: bool,
        outbox: &mut Outbox,
    ) -> Result<(), Undecodable> {
        match (&self.layer, &self.framing) {
            (_, None) => Ok(self.decrypt(input, plain, outbox)?),
            (Layer::Secured(_), Some(_)) => DECRYPTED.with_borrow_mut(|frames| {
                frames.clear();
                let decrypted = self.decrypt(input, frames, outbox);
                self.unframe(frames, plain, is_admitted, outbox)?;
                Ok(decrypted?)
            }),
            (_, Some(_)) => Ok(self.unframe(input, plain, is_admitted, outbox)?),
        }
    }

    /// The same, for input that has been decrypted.
    pub fn unframe(
        &mut self,
        input: &[u8],
        plain: &mut Vec<u8>,
        is_admitted: bool,
        outbox: &mut Outbox,
    ) -> Result<(), Close> {
        let Some(framing) = &mut self.framing else { return Ok(()) };
        let room = match (self.paused, is_admitted) {
            // It keeps its input as it came, and not a thousand times the size.
            (true, _) => 0,
            (false, false) => INFLATED_FOR_STRANGERS,
            (false, true) => INFLATED_PER_TURN,
        };
        let result = framing.unframe(input, plain, room);
        if framing.outgoing.has_output() {
            self.list(outbox);
        }
        if result != Ok(Flow::Open) {
            self.input_ended = Some(result.is_ok());
        }
        result.map(drop)
    }
}
