//! Closes a connection at an operator's word.

use super::{Closed, Dispatch};

impl Dispatch {
    /// Closes the client or the leaf with this id, and returns whether this shard had it.
    pub fn kick(&mut self, cid: u64) -> bool {
        let mut clients = self.clients.slots.iter().flatten();
        let client = clients.find(|client| client.cid == cid && !client.link.is_closing());
        let Some(socket) = client.map(|client| client.link.socket) else {
            return self.clients.links.kick(cid, &mut self.router);
        };
        self.clients.close(socket, Closed::Kicked);
        true
    }
}
