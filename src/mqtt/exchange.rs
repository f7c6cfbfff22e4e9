//! What a shard's MQTT connections and its store of sessions say to each other.
//!
//! A connection speaks the protocol, applies mappings and permissions, and serves QoS 0. The store
//! has all that outlives a connection. Messages pass between them in the form that is
//! [shelved](super::headers::shelve), which has no reply subject and no header that a stream obeys.

use std::sync::Arc;

use midge_shards::SocketId;
use serde::{Deserialize, Serialize};

use super::packet::Publish;
use super::{Qos, Reason, headers};
use crate::accounts::AccountId;
use crate::auth::exchange::{Grant, Letter};
use crate::protocol::Message;

/// From a connection, in the order of its packets. `Open` is its first, and `Close` its last.
#[derive(Debug)]
pub enum Request {
    /// Answered by [`Devices::accept`] or [`Devices::dismiss`]. Only `Close` can come meanwhile.
    Open(Box<Opening>),
    /// A PUBLISH that is retained, or above QoS 0. Answered by [`Devices::settle`].
    Publish {
        ticket: Ticket,
        packet_id: u16,
        publication: Publication,
    },
    /// PUBREL. Answered by [`Devices::settle`].
    Release {
        ticket: Ticket,
        packet_id: u16,
    },
    /// Those of a SUBSCRIBE that were allowed, each with whether it is owed the retained messages.
    /// They are live at QoS 0 already. Answered by [`Devices::confirm`].
    Subscribe(Vec<(Subscription, bool)>),
    /// The filters that were subscribed to, and are no longer: by an UNSUBSCRIBE, or by a change of
    /// permissions. Only the former is answered, by [`Devices::confirm`].
    Unsubscribe {
        filters: Vec<String>,
        is_awaited: bool,
    },
    /// PUBACK, or a PUBREC that refuses the message.
    Acknowledged(u16),
    /// PUBREC. Answered by [`Devices::release`].
    Received(u16),
    /// PUBCOMP.
    Completed(u16),
    Close {
        will: Option<Box<Will>>,
        session_expiry: Option<u32>,
    },
}

#[derive(Debug)]
pub struct Opening {
    /// Any UTF-8 without control characters. One has been made up if the client gave none.
    pub client_id: String,
    pub is_assigned: bool,
    pub grant: Arc<Grant>,
    pub clean_start: bool,
    /// In seconds. `u32::MAX` is for ever, as a 3.1.1 session is that is not clean.
    pub session_expiry: u32,
    /// How many deliveries it takes unacknowledged.
    pub receive_max: u16,
    /// MQTT 5 forbids sending a message again on the same connection.
    pub is_v5: bool,
}

/// Names one of a connection's requests. They may be settled in any order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket(pub u32);

/// A message that its publisher may publish, under the subject that mappings have given it.
#[derive(Clone, Debug)]
pub struct Publication {
    pub letter: Letter,
    pub qos: Qos,
    pub retain: bool,
    /// An empty retained message clears its topic.
    pub is_empty: bool,
    /// If not, as at QoS 2 and for a will, it is for the store to [route](Devices::route) it.
    pub is_routed: bool,
}

impl Publication {
    pub fn new(account: AccountId, message: &Message, publish: &Publish, is_routed: bool) -> Self {
        let mut body = Vec::new();
        let headers_len = headers::shelve(message, &mut body).headers_len;
        let letter = Letter { headers_len, ..Letter::plain(account, message.subject, body) };
        let Publish { qos, retain, payload, .. } = *publish;
        Self { letter, qos, retain, is_empty: payload.is_empty(), is_routed }
    }
}

#[derive(Clone, Debug)]
pub struct Will {
    pub publication: Publication,
    /// In seconds, and no longer than the session lasts.
    pub delay: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Subscription {
    /// As the client wrote it, with any `$share/group/`. [`super::topic::Filter`] parses it.
    pub filter: String,
    pub qos: Qos,
    pub no_local: bool,
    pub retain_as_published: bool,
    /// Zero if there is none.
    pub identifier: u32,
}

/// A stored message on its way to a client.
#[derive(Clone, Copy, Debug)]
pub struct Delivery<'a> {
    /// Under the subject that it was published to. Its reply subject is ignored.
    pub message: Message<'a>,
    pub qos: Qos,
    /// Ignored at QoS 0.
    pub packet_id: u16,
    pub is_duplicate: bool,
    pub retain: bool,
    /// Those of the subscriptions that it is for. Zeros are left out.
    pub identifiers: &'a [u32],
    /// The group, for a shared subscription.
    pub queue: Option<&'a [u8]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Delivered {
    Sent,
    /// It is denied to the client, too large for it, or has expired. It counts as acknowledged.
    Dropped,
    /// The connection is closing.
    Gone,
}

/// A shard's MQTT connections. A call about one that has gone does nothing.
pub trait Devices {
    /// The requests since the last call.
    fn take_requests(&mut self) -> Vec<(SocketId, Request)>;
    /// Sends CONNACK, and makes the session's subscriptions live at QoS 0. Those that are no longer
    /// allowed come back in a [`Request::Unsubscribe`].
    fn accept(&mut self, socket: SocketId, session_present: bool, subscriptions: &[Subscription]);
    /// Closes it, with a CONNACK or a DISCONNECT. `cause` is for the log. `Close` still follows.
    fn dismiss(&mut self, socket: SocketId, reason: Reason, cause: &str);
    /// Sends PUBACK, PUBREC or PUBCOMP, after those that are due before it. A failure closes a 3.1.1
    /// connection, but for [`Reason::PACKET_ID_NOT_FOUND`].
    fn settle(&mut self, socket: SocketId, ticket: Ticket, reason: Reason);
    /// Sends SUBACK or UNSUBACK. `failures` has the places in the request of those that failed.
    fn confirm(&mut self, socket: SocketId, failures: &[(usize, Reason)]);
    fn deliver(&mut self, socket: SocketId, delivery: &Delivery) -> Delivered;
    /// Sends PUBREL.
    fn release(&mut self, socket: SocketId, packet_id: u16, reason: Reason);
    /// Whether its output is short enough for more deliveries.
    fn has_room(&mut self, socket: SocketId) -> bool;
    /// Takes a shelved message to NATS subscribers, and to MQTT's at QoS 0. `publisher` may be gone.
    fn route(&mut self, publisher: SocketId, account: AccountId, message: &Message);
}
