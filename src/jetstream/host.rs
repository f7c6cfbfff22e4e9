//! The rest of a shard, as JetStream sees it.

use midge_shards::{ShardId, SocketId};

use super::Memo;
use crate::accounts::AccountId;
use crate::auth::exchange::Peer;
use crate::protocol::Message;

/// Starts every request to the API.
pub const API_PREFIX: &[u8] = b"$JS.API.";
/// Where each such request is reported, with its client.
pub const AUDIT_SUBJECT: &[u8] = b"$JS.EVENT.ADVISORY.API";

/// Where in a shard's JetStream a message or a signal is to go.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Inlet {
    /// The number in the stream's key.
    pub stream: u32,
    /// Below [`Inlet::CONSUMERS`] the stream's to interpret, and from there on its consumers'.
    pub part: u32,
}

impl Inlet {
    pub const CONSUMERS: u32 = 16;
    /// No socket has a slot this high.
    const FIRST_SLOT: u32 = 1 << 31;

    /// Names it as a publisher, which a subscriber that lags can hold back like any other.
    #[inline]
    pub fn as_socket(self) -> SocketId {
        SocketId { slot: Self::FIRST_SLOT + self.stream, generation: self.part }
    }

    #[inline]
    pub fn of(socket: SocketId) -> Option<Self> {
        let stream = socket.slot.checked_sub(Self::FIRST_SLOT).filter(|_| socket != SocketId::NONE);
        stream.map(|stream| Self { stream, part: socket.generation })
    }
}

/// One of JetStream's subscriptions.
#[derive(Debug)]
pub struct Tap(pub u32);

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

/// Subjects and patterns must be valid, and hold no whitespace.
pub trait Host {
    fn shard(&self) -> ShardId;
    fn server_name(&self) -> &str;
    /// What it gets is put in the [`Inbox`](super::Inbox), even what JetStream publishes itself.
    fn subscribe(&mut self, account: AccountId, pattern: &[u8], to: Inlet) -> Tap;
    fn unsubscribe(&mut self, tap: Tap);
    /// Publishes for the server, through the account's exports. Returns whether anyone wanted it.
    fn publish(&mut self, account: AccountId, message: &Message) -> bool;
    /// The same, for a sender that can wait: it hears if a subscriber lags.
    fn deliver(&mut self, from: Inlet, account: AccountId, message: &Message) -> bool;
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
}
