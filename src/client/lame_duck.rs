//! Asks clients to move to another server, and closes those that stay.

use super::{Client, Clients, Closed, Greeting};

impl Clients {
    /// Tells one client what lame duck mode tells all. `None` if it is not on this shard.
    pub fn warn_of_lame_duck(&mut self, cid: u64) -> Option<Result<(), &'static str>> {
        let mut open = self.slots.iter().flatten().filter(|client| !client.link.is_closing());
        let client = open.find(|client| client.cid == cid)?;
        if !client.takes_news() {
            return Some(Err(
                "client does not support Lame Duck Mode or is not ready to receive the notification",
            ));
        }
        self.inform(client.link.socket, true);
        Some(Ok(()))
    }

    pub fn dismiss(&mut self, count: usize) {
        for socket in self.sockets().into_iter().take(count) {
            // The news comes by way of another shard, and a short grace period can overtake it.
            if !self.are_warned && self.client(socket).takes_news() {
                self.inform(socket, true);
            }
            self.close(socket, Closed::Shutdown);
        }
    }
}

impl Client {
    /// Whether it takes an INFO at any time.
    pub(super) fn takes_news(&self) -> bool {
        self.greeting == Greeting::Done && self.connect.protocol >= 1
    }
}
