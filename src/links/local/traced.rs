//! What a message's trace asks about a link.

use midge_shards::SocketId;

use super::Links;
use crate::options::links::spec::Kind;
use crate::trace::{self, Party};

impl Links {
    /// With whether the server at its other end traces messages.
    pub fn party(&self, link: SocketId) -> Option<(Party, bool)> {
        let connection = self.connection(link)?;
        let kind = match connection.kind {
            Kind::Leaf => trace::Kind::Leaf,
            Kind::Route => trace::Kind::Route,
            Kind::Gateway => trace::Kind::Gateway,
        };
        let party = Party { kind, cid: connection.cid, name: connection.peer_name.to_string() };
        Some((party, connection.can_trace()))
    }

    /// Whether its peer may have this server publish to `subject`.
    pub fn may_name(&mut self, link: SocketId, subject: &[u8]) -> bool {
        self.open(link).is_some_and(|(party, ..)| party.get().may_name(subject))
    }
}
