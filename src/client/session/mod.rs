//! Carries out a member's operations, each within what its grant allows.

mod packets;
mod publish;
mod traced;

use std::mem;
use std::sync::Arc;

use midge_shards::SocketId;

pub(super) use self::publish::permit;
use super::clients::client;
use super::{Client, Clients, Dispatch, Greeting, Standing, trace};
use crate::auth::exchange::Grant;
use crate::protocol::{
    self, ClientError, Flow, Handler, Interest, Message, OK, Op, PONG, Syntax, Traffic,
};
use crate::routing::{Origin, Owner, Sid, Subscriber};
use crate::subject::{self, Pattern};
use crate::transport::{Pace, TURN_BYTES, TURN_BYTES_PER_SOCKET, Wait};

/// Servers use it among themselves.
const RESERVED_QUEUE: &[u8] = b"_sys_";

/// One client at work on some of its input.
struct Session<'a> {
    dispatch: &'a mut Dispatch,
    origin: Origin,
    grant: Arc<Grant>,
    syntax: Syntax,
    /// A trace, `+OK`, pedantry or a ration rules out the short way for a publish.
    is_fussy: bool,
    /// No permission, mapping or import stands between a publish and the router.
    is_direct: bool,
    /// It has lately been sent a request whose answer must be addressed to another cluster.
    may_answer: bool,
    is_active: bool,
    sent: Traffic,
    work_max: u64,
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
        let sent = client.sent;
        let may_answer = self.clients.returns.awaits(socket);
        let is_direct = grant.permissions.is_none() && self.is_plain(grant.account) && !may_answer;
        self.router.outbound.overdrawn = None;
        self.permitted_subject.clear();
        let mut session = Session {
            origin: Origin { shard, socket },
            grant,
            syntax,
            is_fussy: true,
            is_direct,
            may_answer,
            is_active: false,
            sent,
            work_max: self.clients.work + TURN_BYTES,
            wait: None,
            dispatch: self,
        };
        session.refresh();
        let result = match session.client().device {
            None => reader.read(input, &mut session),
            Some(_) => session.read_packets(&mut reader, input),
        };

        let Session { is_active, sent, wait, .. } = session;
        let clients = &mut self.clients;
        let has_published = clients.count_sent(socket, sent);
        let link = &mut self::client(&mut clients.slots, socket.slot).link;
        if is_active || has_published {
            link.keepalive.saw_activity(clients.now);
        }
        match result {
            _ if link.is_closing() => {}
            Ok(flow) => (link.reader, link.paused) = (reader, flow == Flow::Pause),
            Err(error) => clients.fail(socket, &error),
        }
        self::client(&mut clients.slots, socket.slot).note_activity(clients.wall_clock);
        wait
    }
}

impl Clients {
    /// Whether a client may have one more subscription, and such a one.
    pub(super) fn check_subscription(
        &mut self,
        socket: SocketId,
        grant: &Grant,
        subject: &[u8],
        queue: Option<&[u8]>,
    ) -> Result<(), ClientError> {
        if queue == Some(RESERVED_QUEUE)
            || grant.permissions.as_ref().is_some_and(|may| !may.may_subscribe(subject, queue))
        {
            return Err(ClientError::SubscribeDenied(Interest::new(subject, queue)));
        }
        if self.limits.max_sub_tokens.is_some_and(|max| subject::tokens(subject).count() > max) {
            return Err(ClientError::TooManyTokens(subject.into()));
        }
        let count = self.client(socket).subscriptions.len();
        let limits = [self.limits.max_subscriptions, grant.max_subscriptions];
        if limits.into_iter().flatten().any(|max| count >= max) {
            return Err(ClientError::TooManySubscriptions);
        }
        Ok(())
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
        self.is_fussy = is_fussy || self.dispatch.clients.tracing;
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
                // What it has published so far counts for the account that it may now leave.
                self.dispatch.clients.count_sent(self.origin.socket, self.sent);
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
        clients.check_subscription(self.origin.socket, &self.grant, subject, queue)?;
        let subscriptions = &mut clients.client(self.origin.socket).subscriptions;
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
            && clients.work <= self.work_max
    }

    /// Decides, after an operation, whether the next one has to wait.
    #[inline(never)]
    fn pace(&mut self) -> Flow {
        let clients = &mut self.dispatch.clients;
        // Besides this client, only the server can have published since the list was last emptied.
        while let Some((origin, bytes)) = clients.holds.pop() {
            clients.hold(origin.socket, bytes);
        }
        let allowance = TURN_BYTES_PER_SOCKET * clients.sockets_written() as u64;
        let has_had_its_turn = clients.work > self.work_max + allowance;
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
        if self.is_fussy || !publish::is_ordinary(message) {
            return self.handle(Op::Publish(*message));
        }
        self.publish_ordinary(message);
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
