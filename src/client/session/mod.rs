//! Carries out a member's operations, each within what its grant allows.

use std::mem;
use std::sync::Arc;

use midge_shards::{ShardId, SocketId};

use super::clients::client;
use super::{Client, Dispatch, Greeting, Standing, trace};
use crate::accounts::{Mapped, REPLY_PREFIX};
use crate::auth::exchange::Grant;
use crate::protocol::{
    self, ClientError, Flow, Handler, Interest, Message, OK, Op, PONG, Syntax, headers,
};
use crate::routing::{Origin, Owner, Sid, Subscriber};
use crate::subject::{self, Pattern};
use crate::system::{Traffic, USER_INFO_SUBJECT};
use crate::transport::Pace;

/// The output that one client's input may cause in a turn, before the others get theirs.
const TURN_BYTES: u64 = 2 << 20;
/// More for each socket written to, so that a wide fan-out still makes writes worth their cost.
const TURN_BYTES_PER_SOCKET: u64 = 16 * 1024;

// Servers send these to each other, and trust them.
const RESERVED_SUBJECTS: [&[u8]; 3] = [b"_GR_.", b"$GR.", b"$NRG."];
const RESERVED_REPLIES: [&[u8]; 4] = [REPLY_PREFIX, b"_GR_.", b"$GR.", b"$JS."];
const RESERVED_QUEUE: &[u8] = b"_sys_";

/// What a paused client waits for, if it is the shard's to watch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    NextTurn,
    Credit(ShardId),
}

/// One client at work on some of its input.
struct Session<'a> {
    dispatch: &'a mut Dispatch,
    origin: Origin,
    grant: Arc<Grant>,
    syntax: Syntax,
    /// No trace, `+OK`, pedantry, ration, permission or import: a publish needs only the router.
    is_plain: bool,
    is_active: bool,
    sent: Traffic,
    delivered_bytes_max: u64,
    wait: Option<Wait>,
}

impl Dispatch {
    /// Handles what the client on `socket` has held, then `input`, until they end or it must pause.
    pub fn serve(&mut self, socket: SocketId, input: &[u8]) -> Option<Wait> {
        let (shard, limits) = (self.clients.shard, &self.clients.limits);
        let client = client(&mut self.clients.slots, socket.slot);
        let Standing::Member(grant) = &client.standing else {
            if let Err(error) = self.clients.knock(socket, input) {
                self.clients.fail(socket, &error);
            }
            return None;
        };
        let (grant, mut reader) = (grant.clone(), mem::take(&mut client.link.reader));
        let syntax = Syntax {
            max_control_line: limits.max_control_line,
            max_payload: client.max_payload(limits.max_payload),
            headers: false,
        };
        self.router.outbound.overdrawn = None;
        let mut session = Session {
            origin: Origin { shard, socket },
            grant,
            syntax,
            is_plain: false,
            is_active: false,
            sent: client.sent,
            delivered_bytes_max: self.clients.delivered_bytes + TURN_BYTES,
            wait: None,
            dispatch: self,
        };
        session.refresh();
        let result = reader.read(input, &mut session);

        let Session { is_active, sent, wait, .. } = session;
        let clients = &mut self.clients;
        let Client { link, sent: total, .. } = self::client(&mut clients.slots, socket.slot);
        let before = mem::replace(total, sent);
        clients.counters.in_msgs += sent.msgs - before.msgs;
        clients.counters.in_bytes += sent.bytes - before.bytes;
        if is_active || sent.msgs > before.msgs {
            link.keepalive.saw_activity(clients.now);
        }
        match result {
            _ if link.is_closing() => {}
            Ok(flow) => (link.reader, link.paused) = (reader, flow == Flow::Pause),
            Err(error) => clients.fail(socket, &error),
        }
        wait
    }
}

impl Session<'_> {
    #[inline]
    fn client(&mut self) -> &mut Client {
        self.dispatch.clients.client(self.origin.socket)
    }

    fn refresh(&mut self) {
        let client = self.client();
        let is_fussy =
            client.connect.verbose || client.connect.pedantic || client.link.pace != Pace::Free;
        self.syntax.headers = client.connect.headers;
        self.is_plain = !is_fussy
            && !self.dispatch.clients.tracing
            && self.grant.permissions.is_none()
            && self.dispatch.is_plain(self.grant.account);
    }

    fn apply(&mut self, op: Op) -> Result<Flow, ClientError> {
        // Its own publishes may have overflowed its output since it was last looked at.
        if self.client().link.is_closing() {
            return Ok(Flow::Pause);
        }
        self.is_active |= !matches!(op, Op::Pong);
        match op {
            Op::Publish(message) => self.check_and_publish(&message)?,
            Op::Subscribe { subject, queue, sid } => self.subscribe(subject, queue, sid)?,
            Op::Unsubscribe { sid, max } => self.unsubscribe(sid, max),
            Op::Connect(json) => {
                let flow = self.dispatch.clients.connect(self.origin.socket, json);
                self.dispatch.announce();
                return flow;
            }
            Op::Ping => self.ping(),
            Op::Pong => {
                let now = self.dispatch.clients.now;
                self.client().link.keepalive.saw_pong(now);
            }
            Op::Info(json) => drop(protocol::object("INFO", json)?),
            Op::Ok => {}
            Op::Err(text) => return Err(ClientError::Reported(text.into())),
        }
        Ok(Flow::Continue)
    }

    fn ping(&mut self) {
        self.dispatch.clients.send(self.origin.socket, PONG);
        let client = self.client();
        if client.greeting == Greeting::AwaitsPing {
            client.greeting = Greeting::Done;
            if client.connect.protocol >= 1 {
                self.dispatch.clients.send_info(self.origin.socket);
            }
        }
    }

    fn subscribe(
        &mut self,
        subject: &[u8],
        queue: Option<&[u8]>,
        sid: &[u8],
    ) -> Result<(), ClientError> {
        let Dispatch { clients, router, .. } = self.dispatch;
        let permissions = self.grant.permissions.as_deref();
        if queue == Some(RESERVED_QUEUE)
            || permissions.is_some_and(|may| !may.may_subscribe(subject, queue))
        {
            return Err(ClientError::SubscribeDenied(Interest::new(subject, queue)));
        }
        if clients.limits.max_sub_tokens.is_some_and(|max| subject::tokens(subject).count() > max) {
            return Err(ClientError::TooManyTokens(subject.into()));
        }
        let limits = [clients.limits.max_subscriptions, self.grant.max_subscriptions];
        let subscriptions = &mut clients.client(self.origin.socket).subscriptions;
        if limits.into_iter().flatten().any(|max| subscriptions.len() >= max) {
            return Err(ClientError::TooManySubscriptions);
        }
        // A sid that is taken keeps its first subscription, and is no error.
        if let indexmap::map::Entry::Vacant(place) = subscriptions.entry(Sid::from_slice(sid)) {
            let pattern = Pattern::parse(subject)
                .ok_or_else(|| ClientError::InvalidSubject(subject.into()))?;
            let subscriber = Subscriber {
                owner: Owner::Client(self.origin.socket),
                sid: place.key().clone(),
                account: self.grant.account,
                queue: queue.map(Box::from),
                is_filtered: permissions.is_some_and(|may| may.filters(subject, queue)),
            };
            place.insert(router.subscribe(subscriber, pattern));
        }
        self.acknowledge();
        Ok(())
    }

    fn unsubscribe(&mut self, sid: &[u8], max: u64) {
        let Dispatch { clients, router, .. } = self.dispatch;
        let subscriptions = &mut clients.client(self.origin.socket).subscriptions;
        if let Some((place, _, &id)) = subscriptions.get_full(sid)
            && !router.limit(id, max)
        {
            subscriptions.swap_remove_index(place);
            router.unsubscribe(id);
        }
        self.acknowledge();
    }

    fn check_and_publish(&mut self, message: &Message) -> Result<(), ClientError> {
        self.sent.add(message.body.len());
        // nats-server complains, and routes it all the same.
        if self.client().connect.pedantic && !subject::is_literal(message.subject) {
            let error = ClientError::InvalidPublishSubject(message.subject.into());
            self.dispatch.clients.fail(self.origin.socket, &error);
        }
        let mut room = mem::take(&mut self.dispatch.subject_room);
        let result = match self.dispatch.map(self.grant.account, message.subject, &mut room) {
            Mapped::To(subject) => self.publish_mapped(&Message { subject, ..*message }, false),
            Mapped::Lost => self.publish_mapped(message, true),
        };
        self.dispatch.subject_room = room;
        result
    }

    fn publish_mapped(&mut self, message: &Message, is_lost: bool) -> Result<(), ClientError> {
        if starts_with_any(message.subject, &RESERVED_SUBJECTS)
            || !self.may_publish(message.subject)
        {
            return Err(ClientError::PublishDenied(message.subject.into()));
        }
        if starts_with_any(message.reply, &RESERVED_REPLIES) {
            return Err(ClientError::ReplyDenied(message.reply.into()));
        }
        self.acknowledge();

        // Only the server may say who is asking.
        let mut room = Vec::new();
        let honest = headers::without(message, headers::REQUEST_INFO, &mut room);
        let message = honest.as_ref().unwrap_or(message);
        let mut wanted =
            !is_lost && self.dispatch.publish(self.origin, self.grant.account, message);
        wanted |= message.subject == USER_INFO_SUBJECT
            && self.dispatch.tell_user_info(&self.grant, message.reply);
        if !wanted && !message.reply.is_empty() {
            self.report_no_responders(message);
        }
        let (now, max_pending) =
            (self.dispatch.clients.now, self.dispatch.clients.limits.max_pending);
        self.client().link.pace.spend(message.frame_len_max(b""), now, max_pending);
        Ok(())
    }

    fn may_publish(&mut self, subject: &[u8]) -> bool {
        let Some(permissions) = &self.grant.permissions else { return true };
        let now = self.dispatch.clients.now;
        let responses = &mut self.dispatch.clients.client(self.origin.socket).responses;
        permissions.may_publish(subject)
            || responses
                .as_mut()
                .is_some_and(|responses| responses.spend(permissions, subject, now))
    }

    #[inline(never)]
    fn report_no_responders(&mut self, request: &Message) {
        let (Dispatch { clients, router, .. }, socket) = (&mut *self.dispatch, self.origin.socket);
        if clients.client(socket).connect.no_responders
            && let Some(own) = router.find_own(socket, self.grant.account, request.reply)
        {
            let body = &[b"NATS/1.0 503\r\nNats-Subject: ", request.subject, b"\r\n\r\n"].concat();
            let status = Message {
                subject: request.reply,
                body,
                headers_len: body.len(),
                ..Message::default()
            };
            clients.deliver_with_care(socket, &own.sid, &status, self.origin);
        }
    }

    fn acknowledge(&mut self) {
        if self.client().connect.verbose {
            self.dispatch.clients.send(self.origin.socket, OK);
        }
    }

    /// Whether nothing that could make the client wait has happened.
    #[inline(always)]
    fn is_clear(&self) -> bool {
        let Dispatch { clients, router, .. } = &*self.dispatch;
        clients.holds.is_empty()
            && router.outbound.overdrawn.is_none()
            && clients.delivered_bytes <= self.delivered_bytes_max
    }

    /// Decides, after an operation, whether the next one has to wait.
    #[inline(never)]
    fn pace(&mut self) -> Flow {
        let clients = &mut self.dispatch.clients;
        // Besides this client, only the server can have published since the list was last emptied.
        while let Some((origin, bytes)) = clients.holds.pop() {
            clients.hold(origin.socket, bytes);
        }
        let allowance = TURN_BYTES_PER_SOCKET * clients.outbox.listed.len() as u64;
        let has_had_its_turn = clients.delivered_bytes > self.delivered_bytes_max + allowance;
        self.refresh();
        let link = &self.client().link;
        if link.is_closing() || link.pace.is_held() {
            return Flow::Pause;
        }
        self.wait = match self.dispatch.router.outbound.overdrawn {
            Some(shard) => Some(Wait::Credit(shard)),
            None => has_had_its_turn.then_some(Wait::NextTurn),
        };
        if self.wait.is_some() { Flow::Pause } else { Flow::Continue }
    }
}

impl Handler for Session<'_> {
    #[inline(always)]
    fn syntax(&self) -> &Syntax {
        &self.syntax
    }

    #[inline(always)]
    fn publish(&mut self, message: &Message) -> Flow {
        if !self.is_plain
            || message.headers_len != 0
            || means_more(message.subject)
            || starts_with_any(message.reply, &RESERVED_REPLIES)
        {
            return self.handle(Op::Publish(*message));
        }
        self.sent.add(message.body.len());
        let Dispatch { clients, router, .. } = self.dispatch;
        if !router.publish(self.origin, self.grant.account, message, clients)
            && !message.reply.is_empty()
        {
            self.report_no_responders(message);
        }
        if self.is_clear() { Flow::Continue } else { self.pace() }
    }

    #[inline(never)]
    fn handle(&mut self, op: Op) -> Flow {
        let clients = &mut self.dispatch.clients;
        if clients.tracing {
            trace::inbound(
                client(&mut clients.slots, self.origin.socket.slot),
                &op,
                &clients.policy.options.log,
            );
        }
        match self.apply(op) {
            Ok(Flow::Continue) => {}
            Ok(Flow::Pause) => return Flow::Pause,
            Err(error) => self.dispatch.clients.fail(self.origin.socket, &error),
        }
        self.pace()
    }
}

/// Whether the server itself may have something to do with a publish to `subject`.
#[inline(always)]
fn means_more(subject: &[u8]) -> bool {
    starts_with_any(subject, &[REPLY_PREFIX, b"$SYS."])
        || starts_with_any(subject, &RESERVED_SUBJECTS)
}

#[inline(always)]
fn starts_with_any(subject: &[u8], prefixes: &[&[u8]]) -> bool {
    matches!(subject.first(), Some(b'_' | b'$'))
        && prefixes.iter().any(|prefix| subject.starts_with(prefix))
}
