//! The rest of a shard, as JetStream sees it.

use midge_shards::ShardId;

use super::{Inlet, Memo, Verdict};
use crate::accounts::AccountId;
use crate::auth::exchange::Peer;
use crate::protocol::Message;

/// Starts every request to the API.
pub const API_PREFIX: &[u8] = b"$JS.API.";
pub const ALL_CALLS: &[u8] = b"$JS.API.>";
/// Where each such request is reported, with its client.
pub const AUDIT_SUBJECT: &[u8] = b"$JS.EVENT.ADVISORY.API";

/// The replicas and the mirrors of a stream share its direct gets.
pub const DIRECT_QUEUE: &[u8] = b"_sys_";

/// One of JetStream's subscriptions.
#[derive(Debug, PartialEq)]
pub struct Tap(pub u32);

impl Tap {
    /// For a pattern that is none, and so hears nothing.
    pub const DEAF: Self = Self(u32::MAX);
}

/// A standing request for [`Signal::InterestChanged`].
#[derive(Debug)]
pub struct Watch(pub u32);

/// A signal may come late, for an inlet that has changed hands, so each is only a hint.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signal {
    /// Interest in a watched subject may have come or gone.
    InterestChanged,
    /// A subscriber that the inlet delivers to is lagging. The release can be lost.
    Hold,
    Release,
}

/// Which subscriptions count as interest. One with wildcards counts only for `Any`, so that an
/// onlooker does not set a push consumer going.
#[derive(Clone, Copy, Debug)]
pub enum Want<'a> {
    Any,
    Plain,
    Queue(&'a [u8]),
}

pub struct Neighbour {
    pub name: String,
    /// It is a midge with JetStream, and so will say hello if it is in our domain.
    pub is_peer: bool,
    /// It is a nats-server with JetStream.
    pub is_stranger: bool,
}

/// Subjects and patterns must be valid, and hold no whitespace.
pub trait Host {
    fn shard(&self) -> ShardId;
    fn server_name(&self) -> &str;
    fn server_id(&self) -> &str {
        self.server_name()
    }
    fn shard_count(&self) -> usize {
        1
    }
    /// What it gets is put in the [`Inbox`](super::Inbox), even what JetStream announces itself.
    fn subscribe(&mut self, account: AccountId, pattern: &[u8], to: Inlet) -> Tap;
    /// The same, as a member of a queue group.
    fn subscribe_in_queue(
        &mut self,
        account: AccountId,
        pattern: &[u8],
        _queue: &[u8],
        to: Inlet,
    ) -> Tap {
        self.subscribe(account, pattern, to)
    }
    fn unsubscribe(&mut self, tap: Tap);
    /// Publishes to the reply subject of a request. Returns whether anyone wanted it.
    ///
    /// The requester chose that subject, and may have no right to publish there. So the message
    /// reaches subscribers only: no stream stores it, and it calls no imported service.
    fn publish(&mut self, account: AccountId, message: &Message) -> bool;
    /// The same, for a sender that can wait: it hears if a subscriber lags.
    fn deliver(&mut self, from: Inlet, account: AccountId, message: &Message) -> bool;
    /// Like [`Host::publish`], to a subject that is fixed or configured, and with no such limit.
    fn announce(&mut self, account: AccountId, message: &Message) -> bool {
        self.publish(account, message)
    }
    /// The same, for a sender that can wait.
    fn push(&mut self, from: Inlet, account: AccountId, message: &Message) -> bool {
        self.deliver(from, account, message)
    }
    /// The same, for a frame to another server, which does not count as a delivery.
    fn carry(&mut self, from: Inlet, account: AccountId, message: &Message) -> bool {
        self.push(from, account, message)
    }
    /// Publishes as a client of the account would, to an API here or elsewhere.
    fn request(&mut self, account: AccountId, message: &Message) -> bool {
        self.announce(account, message)
    }
    /// Whether deliveries may go on in this turn. Replies need not ask.
    fn has_room(&mut self) -> bool;
    /// On any shard, here or in an account that imports the subject.
    fn has_interest(&mut self, account: AccountId, subject: &[u8], want: Want) -> bool;
    fn watch(&mut self, account: AccountId, subject: &[u8], to: Inlet) -> Watch;
    fn unwatch(&mut self, watch: Watch);
    /// Slows a publisher to a trickle, for 10 ms or so unless it is asked again or released.
    /// `bytes` is the size of its message.
    fn hold(&mut self, publisher: Peer, bytes: usize);
    fn release(&mut self, publisher: Peer);
    /// One for this shard itself is in the inbox of the next turn, which follows at once.
    fn send(&mut self, shard: ShardId, memo: Memo);
    /// For a message that came to [`Inlet::for_verdicts`].
    fn note_verdict(&mut self, _ticket: u32, _verdict: Verdict) {}
    /// Asks for an account that the policy lacks. If a resolver has it, a later policy will.
    fn load_account(&mut self, _name: &str) {}
    /// The other servers of this cluster that a route leads to.
    fn neighbours(&self) -> Vec<Neighbour> {
        Vec::new()
    }
    /// Whether a message in the system account from this publisher can only have been made on a
    /// server that has no JetStream.
    fn lacks_jetstream(&self, _publisher: Peer) -> bool {
        false
    }
    /// From now on, routes to the servers with these boots get no share of [`DIRECT_QUEUE`]. They have
    /// fallen silent, which a route takes a minute to find out.
    fn shun(&mut self, _boots: &[u64]) {}
    /// A configured route or gateway that has not been reached, while there is one.
    fn awaited(&self) -> Option<String> {
        None
    }
    /// The [marks](super::account_mark) of the accounts whose leaders should be on other servers,
    /// since a remote with `js_cluster_migrate` is out of reach from this one.
    fn stranded(&self) -> &[u64] {
        &[]
    }
    /// Whether the system account's leaf link has led to a hub that does not share its JetStream.
    fn is_apart_from_hub(&self) -> bool {
        false
    }
}
