//! Puts a message in a subscriber's output, and deals with subscribers that fall behind.

use midge_shards::{Instant, SocketId};
use tracing::info;

use super::clients::client;
use super::{Client, Clients, Closed, Errand, trace};
use crate::auth::exchange::{Letter, Request};
use crate::jetstream::is_answerer;
use crate::protocol::{Message, SHARED_BODY_MIN, Stencil};
use crate::routing::{Crowd, Far, Origin, Owner, Recipients, Subscriber};
use crate::subject::is_mapped;
use crate::system;
use crate::transport::{State, lagging_above};

impl Recipients for Clients {
    #[inline(always)]
    fn deliver(&mut self, to: &Subscriber, message: &Message, origin: Origin) -> bool {
        if is_mapped(message.subject) | is_mapped(message.reply) {
            return self.deliver_mapped(to, message, origin);
        }
        self.deliver_as_is(to, message, origin)
    }

    #[inline(always)]
    fn deliver_to_all<'a>(
        &mut self,
        crowd: Crowd,
        subscribers: impl Iterator<Item = Option<&'a Subscriber>>,
        message: &Message,
    ) -> bool {
        let joined = self.join_burst(crowd, subscribers, message);
        if !joined {
            self.flush_burst();
        }
        joined
    }

    #[inline(always)]
    fn try_deliver(&mut self, to: &Subscriber, stencil: &Stencil) -> bool {
        let Owner::Client(owner) = to.owner else { return false };
        let (client, sid) = (client(&mut self.slots, owner.slot), &to.sid[..]);
        let (link, length) = (&mut client.link, stencil.frame_len(sid));
        let is_ordinary = (link.state == State::Open)
            & client.connect.echo
            & (client.connect.headers | !stencil.has_headers)
            & !(to.is_filtered | client.is_guarded | self.tracing)
            && link.output.pending() + 2 * length <= lagging_above(self.limits.max_pending);
        if is_ordinary && let Some(room) = link.output.room(&mut self.outbox.pool, length) {
            stencil.write_frame(sid, room);
            link.output.commit(length);
            link.list(&mut self.outbox);
            client.received.add(stencil.body_len);
            self.counters.out_msgs += 1;
            self.counters.out_bytes += stencil.body_len as u64;
            self.work += length as u64;
            return true;
        }
        false
    }

    #[inline(always)]
    fn far(&mut self) -> &mut impl Far {
        self
    }

    fn spent(&mut self, subscriber: &Subscriber) {
        if let Owner::Client(socket) = subscriber.owner {
            self.client(socket).subscriptions.swap_remove(&subscriber.sid);
        }
    }
}

impl Client {
    /// Holds the real subject against the deny rules, whatever pattern or import it came by.
    pub(super) fn may_take(
        &mut self,
        to: &Subscriber,
        message: &Message,
        is_own: bool,
        now: Instant,
    ) -> bool {
        // Subscriptions on their way out were made under an earlier login.
        let Some(grant) = self.standing.grant().filter(|_| !self.withdrawing) else { return false };
        let Some(permissions) = &grant.permissions else { return true };
        let may_receive = |subject| permissions.may_receive(subject, to.queue.as_deref());
        let may = (!to.is_filtered || may_receive(message.subject))
            && (message.shown.is_empty() || may_receive(message.shown));
        // Or it could ask itself, and so publish wherever it liked.
        if may && !is_own && !message.reply.is_empty() && permissions.grants_responses() {
            self.responses.get_or_insert_default().note(permissions, message.reply, now);
        }
        may
    }
}

impl Clients {
    #[inline(always)]
    pub(super) fn deliver_as_is(
        &mut self,
        to: &Subscriber,
        message: &Message,
        origin: Origin,
    ) -> bool {
        self.flush_burst();
        let Owner::Client(owner) = to.owner else {
            return self.deliver_within(to, message, origin);
        };
        let (client, sid) = (client(&mut self.slots, owner.slot), &to.sid[..]);
        let is_own = || origin == Origin { shard: self.shard, socket: owner };
        let length = message.frame_len_max(sid);
        self.work += length as u64;
        if client.link.state != State::Open
            || !client.connect.echo && is_own()
            || (to.is_filtered | client.is_guarded | !message.shown.is_empty())
                && !client.may_take(to, message, is_own(), self.now)
        {
            return false;
        }
        // As in nats-server, the server's total counts headers that were stripped.
        let counted = message.body.len() as u64;
        let stripped;
        let mut message = message;
        if message.headers_len != 0 && !client.connect.headers {
            stripped = message.without_headers();
            message = &stripped;
        }
        let link = &mut client.link;
        let is_ordinary = length < SHARED_BODY_MIN
            && link.output.pending() + 2 * length <= lagging_above(self.limits.max_pending)
            && !self.tracing;
        if is_ordinary && let Some(room) = link.output.room(&mut self.outbox.pool, length) {
            let written = message.write_frame(sid, room);
            link.output.commit(written);
            link.list(&mut self.outbox);
            client.received.add(message.body.len());
        } else if self.deliver_with_care(owner, sid, message, origin) {
            self.client(owner).received.add(message.body.len());
        } else {
            return false;
        }
        self.counters.out_msgs += 1;
        self.counters.out_bytes += counted;
        true
    }

    /// For a subscription of the server's own, or a device's.
    #[inline(never)]
    fn deliver_within(&mut self, to: &Subscriber, message: &Message, origin: Origin) -> bool {
        let letter = || Letter::new(to.account, message);
        match to.owner {
            Owner::Device(socket, terms) => {
                return self.deliver_to_device(to, (socket, terms), message, origin);
            }
            Owner::Switch => self.replies.push((origin, letter())),
            Owner::Sessions(socket) => return self.for_sessions.add(socket, to, message, origin),
            Owner::JetStream(inlet) if inlet.takes_answers() => {
                self.inbox.add(inlet, origin, message);
            }
            // Or whoever may read one stream could write to any, by naming it as a reply subject.
            _ if is_answerer(origin.socket) => return false,
            Owner::JetStream(inlet) => self.inbox.add(inlet, origin, message),
            // What it asks of a queue group is for another server to answer.
            _ if origin.socket.slot == SocketId::NONE.slot => return false,
            _ if system::Request::parse(message.subject).is_some() => {
                self.errands.push(Errand::System(letter()));
            }
            _ => self.errands.push(Errand::Authority(Request::Message(letter()))),
        }
        true
    }

    /// For a message that is large, traced, spans two chunks, or finds its subscriber lagging.
    #[inline(never)]
    pub(super) fn deliver_with_care(
        &mut self,
        owner: SocketId,
        sid: &[u8],
        message: &Message,
        origin: Origin,
    ) -> bool {
        self.flush_burst();
        let mut head = smallvec::SmallVec::<[u8; 256]>::from_elem(0, message.head_len_max(sid));
        let head_len = message.write_head(sid, &mut head);
        let head = &head[..head_len];
        let is_sent = self.append_with_care(owner, head, message, b"\r\n", origin);
        if is_sent && self.tracing {
            trace::outbound(self.client(owner), head);
        }
        is_sent
    }

    /// Sends a message's body between `head` and `tail`, if the subscriber is to have it.
    pub(super) fn append_with_care(
        &mut self,
        owner: SocketId,
        head: &[u8],
        message: &Message,
        tail: &[u8],
        origin: Origin,
    ) -> bool {
        let client = client(&mut self.slots, owner.slot);
        let Self { limits, outbox, .. } = self;
        let before = client.link.output.pending();
        let after = before + head.len() + message.body.len() + tail.len();
        let lagging = lagging_above(limits.max_pending);
        if client.link.state != State::Open || before > lagging && !limits.stall_fast_producers {
            return false;
        }
        if after > limits.max_pending {
            self.cut_off(owner);
            return false;
        }
        let has_room_for_another = after + (after - before) <= limits.max_pending;
        if (after > lagging || !has_room_for_another) && limits.stall_fast_producers {
            client.holding.insert(origin);
            if self.holds.last().is_none_or(|(last, _)| *last != origin) {
                self.holds.push((origin, after - before));
            }
        }

        let output = &mut client.link.output;
        output.append(&mut outbox.pool, head);
        match message.shared_body() {
            Some(body) => output.append_shared(&mut outbox.pool, &body),
            None => output.append(&mut outbox.pool, message.body),
        }
        output.append(&mut outbox.pool, tail);
        client.link.list(outbox);
        true
    }

    pub(super) fn cut_off(&mut self, socket: SocketId) {
        let limit = self.limits.max_pending;
        let client = client(&mut self.slots, socket.slot);
        info!("{client} - Slow Consumer Detected: MaxPending of {limit} Exceeded");
        self.figures.count_slow(client);
        self.counters.slow_consumers += 1;
        self.close(socket, Closed::TooMuchPending);
    }
}
