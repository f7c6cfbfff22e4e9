//! Puts a message in a device's output, as a PUBLISH.

use std::mem;

use midge_shards::SocketId;
use tracing::trace;

use super::{Depot, trimmed};
use crate::client::Clients;
use crate::client::clients::client;
use crate::jetstream::is_answerer;
use crate::mqtt::exchange::{Delivered, Delivery};
use crate::mqtt::headers::{self, Marks};
use crate::mqtt::packet::properties::{SUBSCRIPTION_ID, Value, put};
use crate::mqtt::packet::write::{Flags, Head};
use crate::mqtt::{Qos, Terms, Version, topic};
use crate::protocol::{Message, Quoted, SHARED_BODY_MIN};
use crate::routing::{Origin, Subscriber};
use crate::transport::{State, lagging_above};

/// What a stream republishes or answers with has a device's headers, but is queued for no session.
fn is_streams_copy(origin: Origin) -> bool {
    origin.socket == SocketId::NONE || is_answerer(origin.socket)
}

impl Clients {
    /// For a message that the router has matched. It goes at QoS 0, or is left to the store.
    #[inline]
    pub(in crate::client) fn deliver_to_device(
        &mut self,
        to: &Subscriber,
        (socket, terms): (SocketId, Terms),
        message: &Message,
        origin: Origin,
    ) -> bool {
        let client = client(&mut self.slots, socket.slot);
        let is_own = origin == Origin { shard: self.shard, socket };
        // A consumer's deliveries would come under topics that the filter does not match.
        if client.link.state != State::Open
            || !message.shown.is_empty()
            || terms.no_local && is_own
            || terms.starts_with_wildcard && message.subject.starts_with(b"$")
            || (to.is_filtered | client.is_guarded)
                && !client.may_take(to, message, is_own, self.now)
        {
            return false;
        }
        let marks = Marks::of(message);
        if terms.is_stored && marks.qos != Qos::AtMostOnce && !is_streams_copy(origin) {
            return true;
        }
        let flags = Flags { retain: marks.retain && terms.retain_as_published, ..Flags::default() };
        self.frame(socket, message, marks, flags, &[terms.identifier]).is_some()
            && self.send_framed(socket, message, origin)
    }

    pub(super) fn deliver_stored(&mut self, socket: SocketId, delivery: &Delivery) -> Delivered {
        let Delivery { ref message, qos, packet_id, is_duplicate, retain, .. } = *delivery;
        let now = self.wall_clock.as_millisecond();
        let Some(client) = self.get(socket).filter(|it| it.link.state == State::Open) else {
            return Delivered::Gone;
        };
        let Some(grant) = client.standing.grant() else { return Delivered::Gone };
        let (permissions, marks) = (grant.permissions.as_deref(), Marks::of(message));
        // The allow list counts too, as the subscription may be from before a change of rights.
        if permissions.is_some_and(|it| !it.may_subscribe(message.subject, delivery.queue))
            // One that has been sent before must be seen through, however old it is.
            || !is_duplicate && marks.expires.is_some_and(|expires| expires < now)
        {
            return Delivered::Dropped;
        }
        let mut room = mem::take(&mut self.depot.unshelved);
        let message = headers::unshelve(message, &mut room);
        let flags = Flags { qos, packet_id, is_duplicate, retain };
        let origin = Origin { shard: self.shard, socket: SocketId::NONE };
        let outcome = match self.frame(socket, &message, marks, flags, delivery.identifiers) {
            None => Delivered::Dropped,
            Some(()) if self.send_framed(socket, &message, origin) => Delivered::Sent,
            // It is too far behind to take it, and the store must not think that it has.
            Some(()) => {
                self.cut_off_if_open(socket);
                Delivered::Gone
            }
        };
        self.depot.unshelved = trimmed(room);
        outcome
    }

    fn cut_off_if_open(&mut self, socket: SocketId) {
        if !self.client(socket).link.is_closing() {
            self.cut_off(socket);
        }
    }

    /// Makes the packet's head in the depot, unless the device can take no such packet.
    #[inline(always)]
    fn frame(
        &mut self,
        socket: SocketId,
        message: &Message,
        marks: Marks,
        flags: Flags,
        identifiers: &[u32],
    ) -> Option<()> {
        let Depot { topic, properties, head, .. } = &mut self.depot;
        let device = client(&mut self.slots, socket.slot).device();
        topic::from_subject(message.subject, topic)?;
        let is_v5 = device.version == Version::V5;
        if is_v5 {
            properties.clear();
            headers::write_properties(message, marks, self.wall_clock, properties);
            for &identifier in identifiers.iter().filter(|&&identifier| identifier != 0) {
                put(properties, SUBSCRIPTION_ID, Value::Number(identifier));
            }
        }
        let properties = is_v5.then_some(&properties[..]);
        let payload_len = message.body.len() - message.headers_len;
        device.write_head(&Head { topic, flags, properties, payload_len }, head)
    }

    #[inline(always)]
    fn send_framed(&mut self, socket: SocketId, message: &Message, origin: Origin) -> bool {
        let (head, payload) = (&self.depot.head, &message.body[message.headers_len..]);
        let length = head.len() + payload.len();
        let link = &mut client(&mut self.slots, socket.slot).link;
        self.work += length as u64;
        let is_ordinary = length < SHARED_BODY_MIN
            && link.output.pending() + 2 * length <= lagging_above(self.limits.max_pending)
            && !self.tracing;
        if is_ordinary && let Some(room) = link.output.room(&mut self.outbox.pool, length) {
            let (front, back) = room.split_at_mut(head.len());
            front.copy_from_slice(head);
            back.copy_from_slice(payload);
            link.output.commit(length);
            link.list(&mut self.outbox);
        } else if !self.send_framed_with_care(socket, message, origin) {
            return false;
        }
        self.client(socket).received.add(payload.len());
        self.counters.out_msgs += 1;
        self.counters.out_bytes += payload.len() as u64;
        true
    }

    #[inline(never)]
    fn send_framed_with_care(&mut self, socket: SocketId, whole: &Message, origin: Origin) -> bool {
        let head = mem::take(&mut self.depot.head);
        let payload = Message { body: &whole.body[whole.headers_len..], headers_len: 0, ..*whole };
        let is_sent = self.append_with_care(socket, &head, &payload, b"", origin);
        self.depot.head = trimmed(head);
        if !is_sent {
            self.client(socket).device().forget_aliases();
        } else if self.tracing {
            let (topic, size) = (Quoted::from(&self.depot.topic[..]), payload.body.len());
            trace!("{} - ->> [PUBLISH {topic} size={size}]", self.client(socket));
        }
        is_sent
    }
}
