//! For tests, one server's way to the others.

use std::collections::BTreeSet;

use bytes::Bytes;
use midge_shards::ShardId;

use crate::accounts::AccountId;
use crate::auth::exchange::Peer;
use crate::jetstream::memo::DIRECTORY;
use crate::jetstream::{Host, Inlet, Memo, Neighbour, Tap, Want, Watch};
use crate::protocol::Message;

#[derive(Default)]
pub struct Wire {
    pub listens: BTreeSet<Vec<u8>>,
    /// What the servers that are up listen to.
    pub reaches: BTreeSet<Vec<u8>>,
    pub sent: Vec<(Vec<u8>, Bytes)>,
    /// The configured servers, each with whether it is up.
    pub routes: Vec<(String, bool)>,
}

impl Host for Wire {
    fn shard(&self) -> ShardId {
        DIRECTORY
    }

    fn server_name(&self) -> &str {
        ""
    }

    fn subscribe(&mut self, _: AccountId, pattern: &[u8], _: Inlet) -> Tap {
        self.listens.insert(pattern.into());
        Tap(0)
    }

    fn publish(&mut self, _: AccountId, message: &Message) -> bool {
        self.sent.push((message.subject.into(), Bytes::copy_from_slice(message.body)));
        self.reaches.contains(message.subject)
    }

    fn deliver(&mut self, _: Inlet, account: AccountId, message: &Message) -> bool {
        self.publish(account, message)
    }

    fn has_interest(&mut self, _: AccountId, subject: &[u8], _: Want) -> bool {
        self.reaches.contains(subject)
    }

    fn watch(&mut self, _: AccountId, _: &[u8], _: Inlet) -> Watch {
        Watch(0)
    }

    fn has_room(&mut self) -> bool {
        true
    }

    fn awaited(&self) -> Option<String> {
        self.routes.iter().find(|(_, is_up)| !is_up).map(|(name, _)| name.clone())
    }

    fn neighbours(&self) -> Vec<Neighbour> {
        let neighbour = |(name, _): &(String, bool)| Neighbour {
            name: name.clone(),
            is_peer: true,
            is_stranger: false,
        };
        self.routes.iter().filter(|(_, is_up)| *is_up).map(neighbour).collect()
    }

    fn unsubscribe(&mut self, _: Tap) {}
    fn unwatch(&mut self, _: Watch) {}
    fn hold(&mut self, _: Peer, _: usize) {}
    fn release(&mut self, _: Peer) {}
    fn send(&mut self, _: ShardId, _: Memo) {}
}
