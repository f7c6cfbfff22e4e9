//! A shard's devices, as its store of sessions sees them.

use std::mem;

use midge_shards::SocketId;
use tracing::{debug, error};

use super::trimmed;
use crate::accounts::{AccountId, Mapped};
use crate::client::clients::client;
use crate::client::{Closed, Dispatch};
use crate::jetstream::{MQTT_STORE, Want};
use crate::mqtt::exchange::{Delivered, Delivery, Devices, Request, Subscription, Ticket};
use crate::mqtt::packet::{PUBREL, write};
use crate::mqtt::{Awaited, Device, Phase, Reason, Version, headers};
use crate::mqtt_store::{Host, MEMBERS, Port, Store, Tap, Turn};
use crate::protocol::Message;
use crate::routing::{Origin, Owner, Sid, Subscriber};
use crate::subject::Pattern;

/// The store waits while a device has this much unsent, or half of `max_pending` if that is less.
const STORED_PENDING_MAX: usize = 1 << 20;
/// Publishes for a device that has gone. Unlike the server's own messages, these are queued.
const DEPARTED: SocketId = SocketId { generation: u32::MAX, ..SocketId::NONE };

impl Dispatch {
    /// Gives the store a turn, if it has anything to do.
    #[inline]
    pub fn serve_sessions(&mut self, store: &mut Store) {
        let (requests, clients) = (self.take_requests(), &mut self.clients);
        if !requests.is_empty() || store.deadline(&clients.for_sessions) <= clients.now {
            let turn = Turn {
                requests,
                inbox: mem::take(&mut clients.for_sessions),
                policy: clients.policy.clone(),
                identity: clients.identity.clone(),
                now: clients.now,
                time: clients.wall_clock,
            };
            store.turn(turn, self);
        }
    }

    fn open_device(&mut self, socket: SocketId) -> Option<&mut Device> {
        self.clients.get(socket).filter(|client| !client.link.is_closing())?.device.as_deref_mut()
    }

    /// As in nats-server, the mappings in force at the start decide a will's subject.
    fn map_will(&mut self, socket: SocketId) {
        let client = self.clients.client(socket);
        let account = client.standing.grant().map(|grant| grant.account);
        let Some((mut will, account)) = client.device().will.take().zip(account) else { return };
        if let Mapped::To(subject) = self.map(account, &will.subject, &mut Vec::new()) {
            will.subject = subject.into();
            self.clients.client(socket).device().will = Some(will);
        }
    }
}

impl Host for Dispatch {
    fn subscribe(&mut self, to: SocketId, port: Port, account: AccountId, pattern: &str) -> Tap {
        let subscriber = Subscriber {
            owner: Owner::Sessions(to),
            sid: Sid::from_slice(&[port as u8]),
            account,
            queue: (port == Port::Share).then(|| MEMBERS.as_bytes().into()),
            is_filtered: false,
        };
        Tap(Pattern::parse(pattern.as_bytes()).map(|it| self.router.subscribe(subscriber, it)))
    }

    fn unsubscribe(&mut self, Tap(id): Tap) {
        id.into_iter().for_each(|id| self.router.unsubscribe(id));
    }

    fn publish(&mut self, account: AccountId, message: &Message) -> bool {
        let origin = Origin { socket: MQTT_STORE, ..self.own_origin() };
        // Domains are mappings. What we store has been mapped once already.
        if message.subject.starts_with(b"$JS.") {
            self.map_and_publish(origin, account, message)
        } else {
            Dispatch::publish(self, origin, account, message)
        }
    }

    fn is_heard(&mut self, account: AccountId, subject: &str) -> bool {
        self.router.has_interest(account, subject.as_bytes(), Want::Plain)
    }

    fn random(&mut self) -> u64 {
        self.random.u64(..)
    }
}

impl Devices for Dispatch {
    fn take_requests(&mut self) -> Vec<(SocketId, Request)> {
        mem::take(&mut self.clients.depot.requests)
    }

    fn accept(&mut self, socket: SocketId, session_present: bool, subscriptions: &[Subscription]) {
        if self.open_device(socket).is_none_or(|device| device.phase != Phase::Opening) {
            return;
        }
        let (qos_max, clients) = (self.clients.qos_max(), &mut self.clients);
        let client = client(&mut clients.slots, socket.slot);
        debug!("{client} - Client connected");
        let max_payload = client.max_payload(clients.limits.max_payload);
        let device = client.device();
        device.phase = Phase::Connected;
        let (packet, patience) =
            (device.welcome(session_present, max_payload, qos_max), device.patience);
        client.link.keepalive.saw_activity(clients.now);
        client.link.keepalive.await_activity(clients.now, patience);
        clients.resumed.push(socket);
        self.map_will(socket);
        self.clients.send_packet(socket, &packet);

        let refused = subscriptions.iter().filter(|it| self.subscribe_device(socket, it).is_err());
        let filters = Vec::from_iter(refused.map(|subscription| subscription.filter.clone()));
        if !filters.is_empty() && self.open_device(socket).is_some() {
            let request = Request::Unsubscribe { filters, is_awaited: false };
            self.clients.depot.requests.push((socket, request));
        }
    }

    fn dismiss(&mut self, socket: SocketId, reason: Reason, cause: &str) {
        if self.open_device(socket).is_none() {
            return;
        }
        let (client, is_replaced) =
            (self.clients.client(socket), reason == Reason::SESSION_TAKEN_OVER);
        match is_replaced {
            true => debug!("{client} - {cause}"),
            false => error!("{client} - {cause}"),
        }
        self.clients.say_farewell(socket, reason, "");
        let why = if is_replaced { "Duplicate Client ID" } else { "MQTT Session Failure" };
        self.clients.close(socket, Closed::AtFault(why));
    }

    fn settle(&mut self, socket: SocketId, ticket: Ticket, reason: Reason) {
        let Some(device) = self.open_device(socket) else { return };
        // An acknowledgement is all that 3.1.1 could send, and it would be a lie.
        let is_failure = reason.is_failure() && reason != Reason::PACKET_ID_NOT_FOUND;
        if is_failure && device.version == Version::V3 {
            return self.dismiss(socket, reason, "A message could not be stored");
        }
        let was_waiting = device.is_waiting();
        device.ledger.settle(ticket, reason);
        self.clients.answer_publishes(socket);
        if was_waiting && !self.clients.client(socket).device().is_waiting() {
            self.clients.resumed.push(socket);
        }
    }

    fn confirm(&mut self, socket: SocketId, failures: &[(usize, Reason)]) {
        let Some(device) = self.open_device(socket) else { return };
        let (version, Some(awaited)) = (device.version, device.awaited.take()) else { return };
        let Awaited { kind, packet_id, mut reasons, changes, .. } = *awaited;
        for &(failed, reason) in failures {
            let Some((place, filter, replaced)) = changes.get(failed) else {
                // The filter is no longer live, so only a new connection can set that right.
                return self.dismiss(socket, reason, "A subscription could not be ended");
            };
            reasons[*place] = reason;
            match *replaced {
                Some(terms) => _ = self.set_terms(socket, filter, terms),
                None => _ = self.unsubscribe_device(socket, filter),
            }
        }
        self.clients.send_packet(socket, &write::confirmation(version, kind, packet_id, &reasons));
        self.clients.resumed.push(socket);
    }

    fn deliver(&mut self, socket: SocketId, delivery: &Delivery) -> Delivered {
        self.clients.flush_burst();
        self.clients.deliver_stored(socket, delivery)
    }

    fn release(&mut self, socket: SocketId, packet_id: u16, reason: Reason) {
        if let Some(device) = self.open_device(socket) {
            let (packet, length) = write::ack(device.version, PUBREL, packet_id, reason);
            self.clients.send_packet(socket, &packet[..length]);
        }
    }

    fn has_room(&mut self, socket: SocketId) -> bool {
        let limit = STORED_PENDING_MAX.min(self.clients.limits.max_pending / 2);
        self.clients.get(socket).is_some_and(|client| client.link.output.pending() < limit)
    }

    fn route(&mut self, publisher: SocketId, account: AccountId, message: &Message) {
        let mut room = mem::take(&mut self.clients.depot.unshelved);
        let message = headers::unshelve(message, &mut room);
        // Its slot may be another client's by now, whom a service must not take for the sender.
        let is_here = self.clients.get(publisher).is_some();
        let socket = if is_here { publisher } else { DEPARTED };
        let origin = Origin { shard: self.clients.shard, socket };
        if !(is_here && self.answer_across(origin, account, &message)) {
            self.publish(origin, account, &message);
        }
        self.clients.depot.unshelved = trimmed(room);
    }
}
