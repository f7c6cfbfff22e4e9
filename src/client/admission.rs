//! How a client comes by its grant, and what happens when that changes.
//!
//! The authority decides. Until it has, the client is paused, and only its CONNECT has been parsed.

use std::sync::Arc;

use midge_shards::SocketId;

use super::clients::client;
use super::events::Happening;
use super::{Client, Clients, Closed, Dispatch, Errand, Greeting, Standing, trace};
use crate::access::spec::ConnectionType;
use crate::auth::exchange::{Admission, Denial, Door, Grant, Login, Peer, Policy, Request};
use crate::identity::PROTOCOL_LEVEL;
use crate::protocol::{ClientError, Credentials, Flow, Handler, Interest, Message, OK, Op, Syntax};

const CLIENT_TYPES: [ConnectionType; 4] = [
    ConnectionType::Standard,
    ConnectionType::Websocket,
    ConnectionType::Mqtt,
    ConnectionType::MqttWs,
];

/// Takes a stranger's CONNECT, and stops there.
struct Doorstep {
    syntax: Syntax,
    connect: Option<Vec<u8>>,
}

impl Handler for Doorstep {
    fn syntax(&self) -> &Syntax {
        &self.syntax
    }

    fn publish(&mut self, _: &Message) -> Flow {
        Flow::Pause
    }

    fn handle(&mut self, op: Op) -> Flow {
        if let Op::Connect(json) = op {
            self.connect = Some(json.into());
        }
        Flow::Pause
    }
}

/// Pins need no login, but a reload can withdraw one only from clients that the authority knows.
pub(super) fn admission(policy: &Policy, kind: ConnectionType) -> Admission {
    let has_pins = policy.options.tls_at(kind.entrance()).is_some_and(|tls| tls.has_pins());
    match policy.reception(kind).admission {
        Admission::Open if has_pins => Admission::Optional,
        admission => admission,
    }
}

impl Clients {
    /// The client has been greeted, and can now speak the protocol.
    pub(super) fn await_login(&mut self, socket: SocketId) {
        let kind = self.client(socket).kind;
        self.client(socket).standing = match admission(&self.policy, kind) {
            Admission::Open => Standing::Member(Arc::new(Grant::anonymous())),
            Admission::Optional | Admission::Required => {
                Standing::Stranger(self.now + self.policy.reception(kind).auth_timeout)
            }
        };
        self.touch(socket);
    }

    /// Handles a stranger's input.
    pub(super) fn knock(&mut self, socket: SocketId, input: &[u8]) -> Result<(), ClientError> {
        let Client { kind, greeting, .. } = *self.client(socket);
        if greeting == Greeting::AwaitsUpgrade {
            self.upgrade(socket, input);
            return Ok(());
        }
        if kind.is_mqtt() {
            return self.knock_as_device(socket, input);
        }
        let syntax = Syntax {
            max_control_line: self.limits.max_control_line,
            max_payload: 0,
            headers: false,
        };
        let admission = admission(&self.policy, kind);
        let link = &mut self.client(socket).link;
        link.paused = false;
        // The first byte settles it, so nothing else that a stranger sends is ever parsed.
        match link.reader.peek(input) {
            None => {}
            Some(b'C' | b'c') => {
                let mut doorstep = Doorstep { syntax, connect: None };
                link.paused = link.reader.read(input, &mut doorstep)? == Flow::Pause;
                if let Some(json) = doorstep.connect {
                    self.connect(socket, &json)?;
                }
            }
            Some(_) if admission == Admission::Required => {
                self.happenings.push((
                    socket,
                    Happening::Refused(String::new(), ClientError::NotLoggedIn.reason()),
                ));
                return Err(ClientError::NotLoggedIn);
            }
            Some(_) => {
                link.reader.hold(input);
                self.apply(
                    socket,
                    Credentials::default(),
                    Standing::Applicant { has_connected: false },
                );
            }
        }
        Ok(())
    }

    /// Handles a CONNECT, the first or a later one. Returns whether the client can go straight on.
    pub(super) fn connect(&mut self, socket: SocketId, json: &[u8]) -> Result<Flow, ClientError> {
        self.flush_burst();
        let client = client(&mut self.slots, socket.slot);
        let mut credentials =
            client.credentials.take().map_or_else(Credentials::default, |earlier| *earlier);
        client.connect.update(json, &mut credentials)?;
        client.credentials =
            (credentials != Credentials::default()).then(|| Box::new(credentials.clone()));
        if self.tracing {
            trace::connect(client);
        }
        client.connect.headers &= self.policy.options.headers;
        if client.connect.chooses_account {
            return Err(ClientError::AccountChosen);
        }
        let is_repeated = client.greeting != Greeting::AwaitsConnect;
        if !is_repeated {
            client.greeting = Greeting::AwaitsPing;
            client.link.keepalive.saw_answer(self.now);
        }
        let is_anonymous = admission(&self.policy, client.kind) == Admission::Open
            && client.credentials.is_none()
            && client.visit.as_ref().is_none_or(|it| it.cookies == Credentials::default())
            && !client.has_applied
            && client.standing.grant().is_some();
        // A later login starts afresh, as it may be somebody else's.
        let starts_afresh = (is_repeated || !is_anonymous) && !client.subscriptions.is_empty();
        if starts_afresh {
            self.withdraw(socket);
        }
        if !is_anonymous {
            self.apply(socket, credentials, Standing::Applicant { has_connected: true });
            return Ok(Flow::Pause);
        }
        self.finish_connect(socket)?;
        Ok(if starts_afresh { Flow::Pause } else { Flow::Continue })
    }

    pub(super) fn apply(
        &mut self,
        socket: SocketId,
        mut credentials: Credentials,
        meanwhile: Standing,
    ) {
        let client = client(&mut self.slots, socket.slot);
        if meanwhile.grant().is_none() {
            self.figures.leave(client);
        }
        client.visit.iter().for_each(|visit| visit.complete(&mut credentials));
        (client.standing, client.has_applied, client.link.paused) = (meanwhile, true, true);
        client.responses = None;
        let login = Login {
            peer: Peer { shard: self.shard, socket },
            cid: client.cid,
            address: client.address,
            door: Door::Client,
            kind: client.kind,
            credentials,
            // A nonce that the client was never shown is as good as none: nobody has signed it.
            nonce: self.policy.sends_nonce.then(|| client.nonce()),
            name: client.connect.name.clone(),
            lang: client.connect.lang.clone(),
            version: client.connect.version.clone(),
            protocol: client.connect.protocol,
            mqtt_id: client.mqtt_id().into(),
            tls: client.tls.as_deref().cloned(),
        };
        self.errands.push(Errand::Authority(Request::Login(Box::new(login))));
        self.touch(socket);
    }

    /// What follows a CONNECT once its credentials have passed.
    pub(super) fn finish_connect(&mut self, socket: SocketId) -> Result<(), ClientError> {
        self.happenings.push((socket, Happening::Connected));
        let client = client(&mut self.slots, socket.slot);
        if client.device.is_some() {
            return self.open_session(socket);
        }
        if !(0..=PROTOCOL_LEVEL.into()).contains(&client.connect.protocol) {
            return Err(ClientError::BadProtocolLevel);
        }
        if client.connect.no_responders && !client.connect.headers {
            return Err(ClientError::NoRespondersWithoutHeaders);
        }
        let limits =
            if client.link.framing.is_some() { &self.websocket_limits } else { &self.limits };
        client.link.keepalive.connected(self.now, limits, client.cid);
        client.link.list(&mut self.outbox);
        if client.connect.verbose {
            self.send(socket, OK);
        }
        Ok(())
    }

    fn deny(&mut self, socket: SocketId, denial: Denial) {
        let error = match denial {
            Denial::Violation(user) => {
                self.happenings
                    .push((socket, Happening::Refused(user, ClientError::Unauthorized.reason())));
                ClientError::Unauthorized
            }
            Denial::Proxy(user, fault) => {
                self.happenings.push((socket, Happening::Refused(user, fault.reason())));
                ClientError::Unproxied(fault.reason())
            }
            Denial::AccountFull => ClientError::AccountFull,
            Denial::TimedOut => ClientError::LoginTimeout,
            Denial::UserExpired => ClientError::UserExpired,
            Denial::AccountExpired => ClientError::AccountExpired,
            Denial::Revoked => ClientError::Revoked,
        };
        self.fail(socket, &error);
    }

    pub(super) fn adopt_policy(&mut self, policy: Arc<Policy>) {
        self.limits = policy.options.limits.clone();
        self.websocket_limits = policy.options.websocket_limits();
        let has_shut = |kind: &ConnectionType| {
            admission(&self.policy, *kind) == Admission::Open
                && admission(&policy, *kind) != Admission::Open
        };
        let shut: Vec<_> = CLIENT_TYPES.into_iter().filter(has_shut).collect();
        self.policy = policy;
        if shut.is_empty() {
            return;
        }
        for socket in self.sockets() {
            let client = client(&mut self.slots, socket.slot);
            let Standing::Member(grant) = &client.standing else { continue };
            let has_certificate = client.tls.as_ref().is_some_and(|tls| !tls.chain.is_empty());
            if client.has_applied || !shut.contains(&client.kind) {
                // The authority has its credentials and will say, or nothing has changed for it.
            } else if admission(&self.policy, client.kind) == Admission::Required
                && !has_certificate
            {
                self.deny(socket, Denial::Violation(String::new()));
            } else {
                let meanwhile = Standing::Reviewed(grant.clone());
                self.apply(socket, Credentials::default(), meanwhile);
            }
        }
    }
}

impl Dispatch {
    /// The authority's answer to a login.
    pub fn answer(&mut self, socket: SocketId, answer: Result<Arc<Grant>, Denial>) {
        let Some(client) = self.clients.get(socket).filter(|client| !client.link.is_closing())
        else {
            return;
        };
        let (has_connected, account) = match &client.standing {
            Standing::Applicant { has_connected } => (Some(*has_connected), None),
            Standing::Reviewed(grant) => (None, Some(grant.account)),
            Standing::Stranger(_) | Standing::Member(_) => return,
        };
        match answer {
            Err(denial) => return self.clients.deny(socket, denial),
            Ok(grant) if account.is_some_and(|account| account != grant.account) => {
                return self.clients.deny(socket, Denial::Violation(grant.user.clone()));
            }
            Ok(grant) => self.enforce(socket, grant),
        }
        self.clients.resumed.push(socket);
        match has_connected {
            Some(true) => {
                if let Err(error) = self.clients.finish_connect(socket) {
                    self.clients.fail(socket, &error);
                }
            }
            Some(false) => self.clients.happenings.push((socket, Happening::Connected)),
            None => {}
        }
    }

    /// A later word from the authority. One that crosses a new login is about the old one.
    pub fn revise(&mut self, socket: SocketId, revision: Result<Arc<Grant>, Denial>) {
        let client = self.clients.get(socket).filter(|client| !client.link.is_closing());
        if client.is_some_and(|client| matches!(client.standing, Standing::Member(_))) {
            match revision {
                Ok(grant) => self.enforce(socket, grant),
                Err(denial) => self.clients.deny(socket, denial),
            }
        }
    }

    /// Puts a grant in force, and ends the subscriptions that it does not allow.
    fn enforce(&mut self, socket: SocketId, grant: Arc<Grant>) {
        self.clients.touch(socket);
        let client = client(&mut self.clients.slots, socket.slot);
        self.clients.figures.join(client, grant.account);
        let permissions = grant.permissions.as_deref();
        let grants_responses =
            permissions.is_some_and(|permissions| permissions.grants_responses());
        client.standing = Standing::Member(grant.clone());
        client.is_guarded = client.withdrawing || grants_responses;
        client.responses.take_if(|_| !grants_responses);
        if client.withdrawing {
            return;
        }
        let mut revoked = Vec::new();
        client.subscriptions.retain(|sid, &mut id| {
            let (subscriber, pattern) = self.router.subscription(id);
            let (pattern, queue) = (pattern.as_bytes(), subscriber.queue.as_deref());
            let is_allowed =
                permissions.is_none_or(|permissions| permissions.may_subscribe(pattern, queue));
            subscriber.is_filtered =
                permissions.is_some_and(|permissions| permissions.filters(pattern, queue));
            if !is_allowed {
                revoked.push(ClientError::SubscriptionRevoked(
                    Interest::new(pattern, queue),
                    sid[..].into(),
                ));
                self.router.unsubscribe(id);
            }
            is_allowed
        });
        let has_too_many =
            grant.max_subscriptions.is_some_and(|max| client.subscriptions.len() > max);
        revoked.iter().for_each(|error| self.clients.fail(socket, error));
        if has_too_many {
            let error = ClientError::TooManySubscriptions;
            self.clients.fail(socket, &error);
            self.clients.close(socket, Closed::AtFault(error.reason()));
        }
    }
}
