//! How routing names the parts of a shard's JetStream: as subscribers, and as publishers.
//!
//! A publisher is known by a [`SocketId`], so the server's own take slots that no socket has.

use midge_shards::SocketId;

use super::stream::part;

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

    /// Whether it is the inbox of a [request](super::Host::request). Nothing that comes there is
    /// stored.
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
