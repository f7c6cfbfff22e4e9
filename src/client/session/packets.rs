//! Carries out a device's packets, by the same checks and at the same pace as any member's.

use std::mem;

use bytes::Bytes;
use tracing::trace;

use super::Session;
use super::publish::is_ordinary;
use crate::accounts::Mapped;
use crate::client::clients::client;
use crate::client::devices::{Inbound, QOS_REFUSED, spare_the_store, trimmed};
use crate::client::{Closed, trace};
use crate::mqtt::exchange::{Publication, Request, Subscription};
use crate::mqtt::packet::{self, Frame, Packet, Publish, SendRetained, Split};
use crate::mqtt::{Awaited, Device, Fault, Qos, Reason, Version, headers, topic};
use crate::protocol::{ClientError, Consumer, Flow, Message, Reader, Stop};

/// A PUBLISH's fixed header, the length of its topic, and its identifier.
const PUBLISH_OVERHEAD_MAX: usize = 5 + 2 + 2;

/// One device at work on some of its input.
struct Packets<'a, 'b> {
    session: &'a mut Session<'b>,
    version: Version,
    packet_size_max: usize,
    room: Inbound,
}

impl Session<'_> {
    #[inline(never)]
    pub(super) fn read_packets(
        &mut self,
        reader: &mut Reader,
        input: &[u8],
    ) -> Result<Flow, ClientError> {
        self.is_active |= !input.is_empty();
        let (version, syntax) = (self.client().device().version, &self.syntax);
        let packet_size_max = match version {
            Version::V3 => syntax.max_payload + syntax.max_control_line + PUBLISH_OVERHEAD_MAX,
            // It is what the CONNACK said.
            Version::V5 => syntax.max_payload,
        };
        let room = mem::take(&mut self.dispatch.clients.depot.inbound);
        let mut packets = Packets { session: self, version, packet_size_max, room };
        let result = reader.feed(input, &mut packets);
        let Packets { room, .. } = packets;
        self.dispatch.clients.depot.inbound = Inbound { body: trimmed(room.body), ..room };
        result
    }
}

impl Consumer for Packets<'_, '_> {
    type Error = ClientError;

    fn run(&mut self, input: &mut &[u8]) -> Result<Stop, ClientError> {
        while !input.is_empty() {
            let frame;
            (frame, *input) = match packet::split(input, self.packet_size_max)? {
                Split::Whole(frame, rest) => (frame, rest),
                Split::Needs(length) => return Ok(Stop::NeedsLength(length)),
            };
            let flow = match self.publish_plainly(frame) {
                Some(()) if self.session.is_clear() => Flow::Continue,
                Some(()) => self.session.pace(),
                None => self.handle(frame)?,
            };
            if flow == Flow::Pause {
                return Ok(Stop::Paused);
            }
        }
        Ok(Stop::NeedsLineEnd)
    }

    fn take_large(&mut self, unit: &Bytes) -> Result<Flow, ClientError> {
        let stop = self.run(&mut &unit[..])?;
        Ok(if matches!(stop, Stop::Paused) { Flow::Pause } else { Flow::Continue })
    }
}

impl Packets<'_, '_> {
    fn device(&mut self) -> &mut Device {
        self.session.client().device()
    }

    fn request(&mut self, request: Request) {
        // Nothing may follow the store's notice of the close.
        if !self.session.client().link.is_closing() {
            let socket = self.session.origin.socket;
            self.session.dispatch.clients.depot.requests.push((socket, request));
        }
    }

    /// The short way, for QoS 0 with no properties. Does nothing with any other packet.
    #[inline(always)]
    fn publish_plainly(&mut self, frame: Frame) -> Option<()> {
        let (Inbound { subject, body, .. }, session) = (&mut self.room, &mut *self.session);
        if !frame.is_plain_publish() || session.is_fussy {
            return None;
        }
        let publish = frame.publish(self.version).ok().filter(|it| it.properties.is_empty())?;
        topic::to_subject(publish.topic, subject).ok()?;
        let headers_len = headers::PLAIN.len();
        if !is_ordinary(&Message { subject, ..Message::default() })
            || topic::is_reserved(subject)
            || subject.len() > session.syntax.max_control_line
            || headers_len + publish.payload.len() > session.syntax.max_payload
        {
            return None;
        }
        body.clear();
        body.extend_from_slice(headers::PLAIN);
        body.extend_from_slice(publish.payload);
        session.publish_ordinary(&Message { subject, body, headers_len, ..Message::default() });
        Some(())
    }

    #[inline(never)]
    fn handle(&mut self, frame: Frame) -> Result<Flow, ClientError> {
        // Its own publishes may have overflowed its output since it was last looked at.
        if self.session.client().link.is_closing() {
            return Ok(Flow::Pause);
        }
        let packet = frame.parse(self.version)?;
        let (clients, socket) = (&mut self.session.dispatch.clients, self.session.origin.socket);
        if clients.tracing {
            let client = client(&mut clients.slots, socket.slot);
            trace!("{client} - <<- [{packet}]");
            if let Packet::Publish(Publish { payload: body, .. }) = packet {
                let message = Message { body, ..Message::default() };
                trace::payload(client, &message, &clients.policy.options.log);
            }
        }
        match packet {
            Packet::Publish(publish) => self.publish(&publish)?,
            Packet::Ack { kind, packet_id, reason } => self.acknowledge(kind, packet_id, reason),
            Packet::Subscribe { packet_id, subscriptions } => {
                self.subscribe(packet_id, subscriptions);
            }
            Packet::Unsubscribe { packet_id, filters } => self.unsubscribe(packet_id, &filters),
            Packet::Ping => clients.send_packet(socket, &[packet::PINGRESP, 0]),
            Packet::Disconnect { reason, session_expiry } => {
                self.disconnect(reason, session_expiry)?;
            }
        }
        let flow = self.session.pace();
        Ok(if self.device().is_waiting() { Flow::Pause } else { flow })
    }

    fn publish(&mut self, publish: &Publish) -> Result<(), ClientError> {
        let (Inbound { subject, reply, body }, session) = (&mut self.room, &mut *self.session);
        let (clients, socket) = (&mut session.dispatch.clients, session.origin.socket);
        if publish.qos > clients.qos_max() {
            return Err(QOS_REFUSED.into());
        }
        clients.client(socket).device().resolve(publish, subject)?;
        topic::to_reply(publish.properties, reply)?;
        let headers_len = headers::write_body(publish, clients.wall_clock.as_millisecond(), body);
        clients.check_sizes(socket, subject.len().max(reply.len()), body.len())?;
        let message = Message { subject, reply, body, headers_len, ..Message::default() };
        let (outcome, bytes) = (session.route_publish(&message, publish), body.len());

        let Publish { qos, packet_id, .. } = *publish;
        let answer = match qos {
            Qos::AtMostOnce => None,
            Qos::AtLeastOnce => Some((packet::PUBACK, packet_id)),
            Qos::ExactlyOnce => Some((packet::PUBREC, packet_id)),
        };
        let reason = match outcome {
            Ok(Some(publication)) => {
                let ticket = self.device().ledger.open(answer, bytes);
                self.request(Request::Publish { ticket, packet_id, publication });
                return Ok(());
            }
            Ok(None) => Reason::SUCCESS,
            Err(error) => {
                self.session.dispatch.clients.fail(socket, &error);
                Reason::NOT_AUTHORIZED
            }
        };
        if answer.is_some() {
            let ledger = &mut self.device().ledger;
            let ticket = ledger.open(answer, 0);
            ledger.settle(ticket, reason);
            self.session.dispatch.clients.answer_publishes(socket);
        }
        Ok(())
    }

    fn acknowledge(&mut self, kind: u8, packet_id: u16, reason: Reason) {
        let request = match kind {
            packet::PUBREL => {
                let ticket = self.device().ledger.open(Some((packet::PUBCOMP, packet_id)), 0);
                Request::Release { ticket, packet_id }
            }
            packet::PUBREC if !reason.is_failure() => Request::Received(packet_id),
            packet::PUBCOMP => Request::Completed(packet_id),
            _ => Request::Acknowledged(packet_id),
        };
        self.request(request);
    }

    fn subscribe(&mut self, packet_id: u16, subscriptions: Vec<(Subscription, SendRetained)>) {
        let (dispatch, socket) = (&mut *self.session.dispatch, self.session.origin.socket);
        let options = dispatch.clients.policy.options.mqtt.as_ref();
        let downgrades = options.is_some_and(|it| it.downgrades_qos2_subscribe);
        let (mut reasons, mut changes, mut allowed) = (Vec::new(), Vec::new(), Vec::new());
        for (place, (mut subscription, send_retained)) in subscriptions.into_iter().enumerate() {
            // A message that passes from one member to another cannot arrive exactly once.
            let is_shared = subscription.filter.starts_with(topic::SHARED);
            if downgrades || is_shared {
                subscription.qos = subscription.qos.min(Qos::AtLeastOnce);
            }
            match dispatch.subscribe_device(socket, &subscription) {
                Err(reason) => reasons.push(reason),
                Ok(replaced) => {
                    let is_owed = match send_retained {
                        SendRetained::Always => true,
                        SendRetained::IfNew => replaced.is_none(),
                        SendRetained::Never => false,
                    };
                    reasons.push(Reason(subscription.qos as u8));
                    changes.push((place, subscription.filter.clone(), replaced));
                    allowed.push((subscription, is_owed && !is_shared));
                }
            }
        }
        let request = (!allowed.is_empty()).then_some(Request::Subscribe(allowed));
        self.confirm(Awaited { kind: packet::SUBACK, packet_id, reasons, changes, request });
    }

    fn unsubscribe(&mut self, packet_id: u16, named: &[&str]) {
        let (dispatch, socket) = (&mut *self.session.dispatch, self.session.origin.socket);
        let (mut reasons, mut filters) = (Vec::new(), Vec::new());
        for &filter in named {
            let had = dispatch.unsubscribe_device(socket, filter);
            reasons.push(if had { Reason::SUCCESS } else { Reason::NO_SUBSCRIPTION });
            filters.extend(had.then(|| filter.to_owned()));
        }
        let request =
            (!filters.is_empty()).then_some(Request::Unsubscribe { filters, is_awaited: true });
        let changes = Vec::new();
        self.confirm(Awaited { kind: packet::UNSUBACK, packet_id, reasons, changes, request });
    }

    /// Answers at once if the store has nothing to do.
    fn confirm(&mut self, awaited: Awaited) {
        let (clients, socket) = (&mut self.session.dispatch.clients, self.session.origin.socket);
        if awaited.request.is_some() {
            clients.client(socket).device().awaited = Some(Box::new(awaited));
            return clients.answer_publishes(socket);
        }
        let Awaited { kind, packet_id, reasons, .. } = awaited;
        let packet = packet::write::confirmation(self.version, kind, packet_id, &reasons);
        clients.send_packet(socket, &packet);
    }

    fn disconnect(&mut self, reason: Reason, session_expiry: Option<u32>) -> Result<(), Fault> {
        let device = self.device();
        if device.session_expiry == 0 && session_expiry.is_some_and(|seconds| seconds > 0) {
            return Err(Fault::protocol(
                "DISCONNECT cannot prolong a session that was not to last",
            ));
        }
        device.session_expiry = session_expiry.unwrap_or(device.session_expiry);
        device.will.take_if(|_| reason == Reason::SUCCESS);
        self.session.dispatch.clients.close(self.session.origin.socket, Closed::ByClient);
        Ok(())
    }
}

impl Session<'_> {
    /// Maps, checks and routes a message. Returns what is left for the store to do.
    fn route_publish(
        &mut self,
        message: &Message,
        publish: &Publish,
    ) -> Result<Option<Publication>, ClientError> {
        self.sent.add(message.body.len());
        self.spend_ration(message);
        let (account, mut room) = (self.grant.account, Vec::new());
        let Mapped::To(subject) = self.dispatch.map(account, message.subject, &mut room) else {
            return self.check_publish(message).map(|()| None);
        };
        let message = &Message { subject, ..*message };
        spare_the_store(message)?;
        self.check_publish(message)?;
        // At QoS 2 only the store can tell a message from its repetition.
        let is_routed = publish.qos != Qos::ExactlyOnce;
        let is_stored = publish.qos != Qos::AtMostOnce || publish.retain;
        if is_routed && !self.route_checked(message, false) && !is_stored {
            self.dispatch.clients.note_unheard(account, message.subject);
        }
        Ok(is_stored.then(|| Publication::new(account, message, publish, is_routed)))
    }
}
