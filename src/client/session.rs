//! Carries out a client's operations.

use std::mem;

use midge_shards::{ShardId, SocketId};

use super::{Clients, Greeting, trace};
use crate::accounts::AccountId;
use crate::identity::PROTOCOL_LEVEL;
use crate::protocol::{self, ClientError, Flow, Handler, Message, OK, Op, PONG, Syntax};
use crate::routing::{Origin, Router, Sid};
use crate::subject::{self, Pattern};
use crate::transport::Pace;

/// The output that one client's input may cause in a turn, before the others get theirs.
const TURN_BYTES: u64 = 2 << 20;
/// More for each socket written to, so that a wide fan-out still makes writes worth their cost.
const TURN_BYTES_PER_SOCKET: u64 = 16 * 1024;

// Servers send these to each other, and trust them.
const RESERVED_SUBJECTS: [&[u8]; 2] = [b"_GR_.", b"$NRG."];
const RESERVED_REPLIES: [&[u8]; 3] = [b"_R_.", b"_GR_.", b"$JS.ACK."];
const RESERVED_QUEUE: &[u8] = b"_sys_";

/// What a paused client waits for, if it is the shard's to watch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wait {
    NextTurn,
    Credit(ShardId),
}

/// One client at work on some of its input.
pub struct Session<'a> {
    clients: &'a mut Clients,
    router: &'a mut Router,
    origin: Origin,
    account: AccountId,
    syntax: Syntax,
    /// No trace, `+OK`, pedantry or ration: a publish needs only routing.
    is_plain: bool,
    is_active: bool,
    delivered_bytes_max: u64,
    wait: Option<Wait>,
}

impl<'a> Session<'a> {
    /// Handles what the client on `socket` has held, then `input`, until they end or it must pause.
    pub fn run(
        clients: &'a mut Clients,
        router: &'a mut Router,
        socket: SocketId,
        input: &[u8],
    ) -> Option<Wait> {
        let client = clients.client(socket);
        let (mut reader, account) = (mem::take(&mut client.link.reader), client.account);
        let (max_control_line, max_payload) =
            (clients.limits.max_control_line, clients.limits.max_payload);
        router.outbound.overdrawn = None;
        let mut session = Self {
            origin: Origin { shard: clients.shard, socket },
            account,
            syntax: Syntax { max_control_line, max_payload, headers: false },
            is_plain: false,
            is_active: false,
            delivered_bytes_max: clients.delivered_bytes + TURN_BYTES,
            wait: None,
            clients,
            router,
        };
        session.refresh();
        let result = reader.read(input, &mut session);

        let Self { clients, is_active, wait, .. } = session;
        let now = clients.now;
        let link = &mut clients.client(socket).link;
        if is_active {
            link.keepalive.saw_activity(now);
        }
        match result {
            _ if link.is_closing() => {}
            Ok(flow) => (link.reader, link.paused) = (reader, flow == Flow::Pause),
            Err(error) => clients.fail(socket, &error),
        }
        wait
    }

    fn refresh(&mut self) {
        let tracing = self.clients.tracing;
        let client = self.clients.client(self.origin.socket);
        self.syntax.headers = client.connect.headers;
        let is_fussy = client.connect.verbose || client.connect.pedantic;
        self.is_plain = !tracing && !is_fussy && client.link.pace == Pace::Free;
    }

    fn apply(&mut self, op: Op) -> Result<Flow, ClientError> {
        let socket = self.origin.socket;
        // Its own publishes may have overflowed its output since it was last looked at.
        if self.clients.client(socket).link.is_closing() {
            return Ok(Flow::Pause);
        }
        self.is_active |= op != Op::Pong;
        match op {
            Op::Publish(message) => self.check_and_route(&message)?,
            Op::Subscribe { subject, queue, sid } => self.subscribe(subject, queue, sid)?,
            Op::Unsubscribe { sid, max } => self.unsubscribe(sid, max),
            Op::Connect(json) => return self.connect(json),
            Op::Ping => self.ping(),
            Op::Pong => self.clients.client(socket).link.keepalive.saw_pong(),
            Op::Info(json) => drop(protocol::object("INFO", json)?),
            Op::Ok => {}
            Op::Err(text) => return Err(ClientError::Reported(text.into())),
        }
        Ok(Flow::Continue)
    }

    fn connect(&mut self, json: &[u8]) -> Result<Flow, ClientError> {
        let Clients { slots, options, limits, now, tracing, .. } = &mut *self.clients;
        let client = super::clients::client(slots, self.origin.socket.slot);
        client.connect.update(json)?;
        if *tracing {
            trace::connect(client);
        }
        let connect = &mut client.connect;
        connect.headers &= options.headers;
        if connect.chooses_account {
            return Err(ClientError::AccountChosen);
        }
        if !(0..=PROTOCOL_LEVEL.into()).contains(&connect.protocol) {
            return Err(ClientError::BadProtocolLevel);
        }
        if connect.no_responders && !connect.headers {
            return Err(ClientError::NoRespondersWithoutHeaders);
        }
        client.link.keepalive.connected(*now, limits, client.cid);
        let is_repeated = client.greeting != Greeting::AwaitsConnect;
        if !is_repeated {
            client.greeting = Greeting::AwaitsPing;
        }
        // A second CONNECT starts afresh, as it may be somebody else's.
        let starts_afresh = is_repeated && !client.subscriptions.is_empty();
        self.clients.touch(self.origin.socket);
        self.acknowledge();
        if starts_afresh {
            self.clients.withdraw(self.origin.socket);
            return Ok(Flow::Pause);
        }
        Ok(Flow::Continue)
    }

    fn ping(&mut self) {
        let socket = self.origin.socket;
        self.clients.send(socket, PONG);
        let client = self.clients.client(socket);
        if client.greeting == Greeting::AwaitsPing {
            client.greeting = Greeting::Done;
            if client.connect.protocol >= 1 {
                self.clients.send_info(socket);
            }
        }
    }

    fn subscribe(
        &mut self,
        subject: &[u8],
        queue: Option<&[u8]>,
        sid: &[u8],
    ) -> Result<(), ClientError> {
        let socket = self.origin.socket;
        let limits = &self.clients.limits;
        let (max_tokens, max_subscriptions) = (limits.max_sub_tokens, limits.max_subscriptions);
        if queue == Some(RESERVED_QUEUE) {
            let (subject, queue) = (subject.into(), RESERVED_QUEUE.into());
            return Err(ClientError::QueueDenied { subject, queue });
        }
        if max_tokens.is_some_and(|max| subject::tokens(subject).count() > max) {
            return Err(ClientError::TooManyTokens(subject.into()));
        }
        let subscriptions = &mut self.clients.client(socket).subscriptions;
        if max_subscriptions.is_some_and(|max| subscriptions.len() >= max) {
            return Err(ClientError::TooManySubscriptions);
        }
        // A sid that is taken keeps its first subscription, and is no error.
        if let indexmap::map::Entry::Vacant(place) = subscriptions.entry(Sid::from_slice(sid)) {
            let pattern = Pattern::parse(subject)
                .ok_or_else(|| ClientError::InvalidSubject(subject.into()))?;
            place.insert(self.router.subscribe(socket, sid, self.account, pattern, queue));
        }
        self.acknowledge();
        Ok(())
    }

    fn unsubscribe(&mut self, sid: &[u8], max: u64) {
        let subscriptions = &mut self.clients.client(self.origin.socket).subscriptions;
        if let Some((place, _, &id)) = subscriptions.get_full(sid)
            && !self.router.limit(id, max)
        {
            subscriptions.swap_remove_index(place);
            self.router.unsubscribe(id);
        }
        self.acknowledge();
    }

    fn check_and_route(&mut self, message: &Message) -> Result<(), ClientError> {
        let (socket, now) = (self.origin.socket, self.clients.now);
        self.count(message);
        // nats-server complains, and routes it all the same.
        if self.clients.client(socket).connect.pedantic && !subject::is_literal(message.subject) {
            self.clients.fail(socket, &ClientError::InvalidPublishSubject(message.subject.into()));
        }
        if is_reserved(message.subject, &RESERVED_SUBJECTS) {
            return Err(ClientError::PublishDenied(message.subject.into()));
        }
        if is_reserved(message.reply, &RESERVED_REPLIES) {
            return Err(ClientError::ReplyDenied(message.reply.into()));
        }
        self.acknowledge();
        self.route(message);
        self.clients.client(socket).link.pace.spend(message.frame_len_max(b""), now);
        Ok(())
    }

    #[inline(always)]
    fn count(&mut self, message: &Message) {
        self.clients.counters.in_msgs += 1;
        self.clients.counters.in_bytes += message.body.len() as u64;
    }

    #[inline(always)]
    fn route(&mut self, message: &Message) {
        let wanted = self.router.publish(self.origin, self.account, message, self.clients);
        if !wanted && !message.reply.is_empty() {
            self.report_no_responders(message);
        }
    }

    #[inline(never)]
    fn report_no_responders(&mut self, request: &Message) {
        let socket = self.origin.socket;
        if self.clients.client(socket).connect.no_responders
            && let Some(sid) = self.router.find_own(socket, self.account, request.reply)
        {
            let body = &[b"NATS/1.0 503\r\nNats-Subject: ", request.subject, b"\r\n\r\n"].concat();
            let status = Message {
                subject: request.reply,
                body,
                headers_len: body.len(),
                ..Message::default()
            };
            self.clients.deliver_with_care(socket, sid, &status, self.origin);
        }
    }

    fn acknowledge(&mut self) {
        if self.clients.client(self.origin.socket).connect.verbose {
            self.clients.send(self.origin.socket, OK);
        }
    }

    /// Decides, after an operation, whether the next one has to wait.
    #[inline(never)]
    fn pace(&mut self) -> Flow {
        let socket = self.origin.socket;
        if !self.clients.holds.is_empty() {
            // Only this client has published since the shard last emptied the list.
            self.clients.holds.clear();
            self.clients.hold(socket);
        }
        self.refresh();
        let allowance = TURN_BYTES_PER_SOCKET * self.clients.outbox.listed.len() as u64;
        let has_had_its_turn = self.clients.delivered_bytes > self.delivered_bytes_max + allowance;
        let link = &self.clients.client(socket).link;
        if link.is_closing() || link.pace.is_held() {
            return Flow::Pause;
        }
        self.wait = match self.router.outbound.overdrawn {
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
            || is_reserved(message.subject, &RESERVED_SUBJECTS)
            || is_reserved(message.reply, &RESERVED_REPLIES)
        {
            return self.handle(Op::Publish(*message));
        }
        self.is_active = true;
        self.count(message);
        self.route(message);
        let is_clear = self.clients.holds.is_empty()
            && self.router.outbound.overdrawn.is_none()
            && self.clients.delivered_bytes <= self.delivered_bytes_max;
        if is_clear { Flow::Continue } else { self.pace() }
    }

    #[inline(never)]
    fn handle(&mut self, op: Op) -> Flow {
        if self.clients.tracing {
            let client = super::clients::client(&mut self.clients.slots, self.origin.socket.slot);
            trace::inbound(client, &op, &self.clients.options.log);
        }
        match self.apply(op) {
            Ok(Flow::Continue) => {}
            Ok(Flow::Pause) => return Flow::Pause,
            Err(error) => self.clients.fail(self.origin.socket, &error),
        }
        self.pace()
    }
}

#[inline(always)]
fn is_reserved(subject: &[u8], prefixes: &[&[u8]]) -> bool {
    matches!(subject.first(), Some(b'_' | b'$'))
        && prefixes.iter().any(|prefix| subject.len() > prefix.len() && subject.starts_with(prefix))
}
