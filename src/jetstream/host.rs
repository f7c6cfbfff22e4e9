//! The rest of a shard, as JetStream sees it.

use midge_shards::{ShardId, SocketId};

use super::stream::part;
use super::{Memo, Verdict};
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
/// Publishes the answers that no subscriber can hold back.
pub const ANSWERER: SocketId = SocketId { generation: 1, ..SocketId::NONE };
/// Publishes the calls by which a stream looks after its consumers at its origins.
pub const REQUESTER: SocketId = SocketId { generation: 2, ..SocketId::NONE };
/// Publishes what MQTT's sessions store, and their calls, on subjects that no client chooses.
pub const MQTT_STORE: SocketId = SocketId { generation: 3, ..SocketId::NONE };
/// Bits of a publisher's slot. No socket has a slot this high, and no stream a key.
const SERVER: u32 = 1 << 31;
const ANSWER: u32 = 1 << 30;

/// Where in a shard's JetStream a message or a signal is to go.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Inlet {
    /// The number in the stream's key.
    pub stream: u32,
    /// Below [`Inlet::CONSUMERS`] the stream's to interpret, from there on its consumers', and from
    /// [`Inlet::ORIGINS`] on its mirror's or its sources'.
    pub part: u32,
}

impl Inlet {
    pub const CONSUMERS: u32 = 16;
    /// Each origin has two: for its deliveries, and then for its API's answers.
    pub const ORIGINS: u32 = 1 << 31;
    /// In place of a stream, for what other servers send.
    pub const CLUSTER: u32 = ANSWER - 2;
    /// The same, for what the directory subscribes to.
    pub const DIRECTORY: u32 = ANSWER - 3;

    /// Those that a stream has for its origins' deliveries.
    pub fn origins(stream: u32) -> impl Iterator<Item = Self> {
        (Self::ORIGINS..u32::MAX).step_by(2).map(move |part| Self { stream, part })
    }

    #[inline]
    pub fn for_deliveries(self) -> Self {
        Self { part: self.part & !1, ..self }
    }

    pub fn for_answers(self) -> Self {
        Self { part: self.part | 1, ..self }
    }

    /// If a stream stores what comes here: where it only says what it would do with a message,
    /// whose publisher's generation is a ticket.
    pub fn for_verdicts(self) -> Option<Self> {
        (self.part == part::PUBLISH && self.stream < Self::DIRECTORY)
            .then_some(Self { part: part::VERDICT, ..self })
    }

    /// Whether it is the inbox of a [request](Host::request). Nothing that comes there is stored.
    #[inline]
    pub fn takes_answers(self) -> bool {
        self.part >= Self::ORIGINS && self.part & 1 == 1
    }

    /// Names it as a publisher, which a subscriber that lags can hold back like any other.
    #[inline]
    pub fn as_socket(self, is_answer: bool) -> SocketId {
        let kind = if is_answer { SERVER | ANSWER } else { SERVER };
        SocketId { slot: kind | self.stream, generation: self.part }
    }

    #[inline]
    pub fn of(socket: SocketId) -> Option<Self> {
        let stream = socket.slot & !(SERVER | ANSWER);
        (socket.slot & SERVER != 0 && socket.slot != SocketId::NONE.slot)
            .then_some(Self { stream, part: socket.generation })
    }
}

/// Whether a publisher is the server itself.
#[inline]
fn is_server(publisher: SocketId) -> bool {
    publisher.slot & SERVER != 0
}

/// Whether a publisher is JetStream, writing to the reply subject of a request.
#[inline]
pub fn is_answerer(publisher: SocketId) -> bool {
    publisher == ANSWERER || Inlet::of(publisher).is_some() && publisher.slot & ANSWER != 0
}

/// Whether the API takes a call from a publisher. The server publishes to subjects that clients
/// chose, and might not use, so from itself it takes only what mirrors, sources and MQTT need.
#[inline]
pub fn may_call(publisher: SocketId, subject: &[u8]) -> bool {
    !is_server(publisher)
        || publisher == MQTT_STORE
        || publisher == REQUESTER && subject.starts_with(b"$JS.API.CONSUMER.")
}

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
