//! The HTTP that comes before a dialled link's own protocol: with a proxy, or to upgrade.

use tracing::error;

use super::Wire;
use crate::transport::websocket::{Entropy, Terms};

impl Wire<'_> {
    /// Sends a request. Until [`Wire::end_head`], input is the answer, and is not parsed.
    pub fn request(&mut self, request: &str) {
        self.connection.awaits_head = true;
        self.queue(request.as_bytes());
    }

    /// All that has come of the answer.
    pub fn head(&self) -> &[u8] {
        self.connection.link.reader.held()
    }

    /// The answer was this long. With `terms`, all that follows it is in frames, either way.
    pub fn end_head(&mut self, length: usize, terms: Option<Terms>) {
        self.connection.awaits_head = false;
        let mut rest = self.connection.link.reader.take_rest().split_off(length);
        if let Some(terms) = terms {
            self.stage(usize::MAX);
            let (link, frames) = (&mut self.connection.link, std::mem::take(&mut rest));
            link.start_framing(terms, &self.common.limits);
            if let Err(fault) = link.unframe(&frames, &mut rest, false, &mut self.common.outbox) {
                error!("{self} - WebSocket error: {fault}");
            }
        }
        self.connection.hold(&rest);
        self.wake();
    }

    pub fn is_websocket(&self) -> bool {
        self.connection.link.framing.is_some()
    }

    /// Keeps each WebSocket message that is compressed within what the peer will inflate.
    pub fn limit_messages(&mut self, max: usize) {
        self.connection.link.framing.iter_mut().for_each(|framing| framing.limit_messages(max));
    }

    /// Only for a link that was dialled, which shows its nonce to nobody.
    pub fn entropy(&self) -> Entropy {
        Entropy::new(self.connection.nonce)
    }
}
