//! The life of a client that speaks MQTT, from its CONNECT to its will.
//!
//! It logs in, is held back and is closed as any client is. Its packets are carried out in
//! `session::packets`.

mod delivery;
mod store;
mod subscriptions;

use std::mem;
use std::sync::Arc;

use bytes::Bytes;
use midge_shards::SocketId;
use tracing::{debug, error, trace};

use super::admission::admission;
use super::clients::client;
use super::session::permit;
use super::{Client, Clients, Closed, Greeting, Standing};
use crate::auth::exchange::{Admission, Grant};
use crate::mqtt::exchange::{Opening, Publication, Request, Will};
use crate::mqtt::packet::{self, Connect, Frame, Split};
use crate::mqtt::{Device, Fault, Phase, Qos, Reason, Testament, Version, headers, topic};
use crate::protocol::{ClientError, Consumer, Credentials, Flow, Message, Stop, Then};

/// All that a stranger can make us hold. It has room for the largest will, and a JWT.
const CONNECT_BYTES_MAX: usize = 128 * 1024;
/// Scratch room that has grown beyond this is not kept.
const ROOM_KEPT_MAX: usize = 128 * 1024;

pub(super) const QOS_REFUSED: Fault = Fault::new(Reason::QOS_UNSUPPORTED, "QoS 2 is turned off");

/// What a shard's devices share.
#[derive(Default)]
pub struct Depot {
    /// For the store, in its next turn.
    pub(super) requests: Vec<(SocketId, Request)>,
    /// Where a PUBLISH becomes a message.
    pub(super) inbound: Inbound,
    /// Where a message becomes the start of a PUBLISH.
    topic: Vec<u8>,
    properties: Vec<u8>,
    head: Vec<u8>,
    unshelved: Vec<u8>,
}

impl Depot {
    pub(super) fn is_idle(&self) -> bool {
        self.requests.is_empty()
    }
}

#[derive(Default)]
pub(super) struct Inbound {
    pub subject: Vec<u8>,
    pub reply: Vec<u8>,
    pub body: Vec<u8>,
}

pub(super) fn trimmed(room: Vec<u8>) -> Vec<u8> {
    if room.capacity() > ROOM_KEPT_MAX { Vec::new() } else { room }
}

/// Takes a stranger's CONNECT, and stops there.
struct Doorstep(Option<Vec<u8>>);

impl Consumer for Doorstep {
    type Error = Fault;

    fn run(&mut self, input: &mut &[u8]) -> Result<Stop, Fault> {
        match input.first() {
            None => return Ok(Stop::NeedsLineEnd),
            Some(&packet::CONNECT) => {}
            Some(b'G') => return Err(Fault::protocol("MQTT over WebSocket has a port of its own")),
            Some(_) => return Err(Fault::protocol("the first packet must be a CONNECT")),
        }
        Ok(match packet::split(input, CONNECT_BYTES_MAX)? {
            Split::Needs(length) => Stop::NeedsLength(length),
            Split::Whole(Frame { body, .. }, rest) => {
                (self.0, *input) = (Some(body.into()), rest);
                Stop::Paused
            }
        })
    }

    fn take_large(&mut self, unit: &Bytes) -> Result<Flow, Fault> {
        self.run(&mut &unit[..]).map(|_| Flow::Pause)
    }
}

impl Client {
    /// Empty for any other client.
    pub fn mqtt_id(&self) -> &str {
        self.device.as_ref().map_or("", |device| &device.client_id)
    }

    /// For one that is known to have sent an MQTT CONNECT.
    #[inline]
    pub(super) fn device(&mut self) -> &mut Device {
        self.device.as_mut().expect("only a device has MQTT packets, sessions and subscriptions")
    }
}

impl Clients {
    /// The connection can now speak MQTT. Even an open server waits for its CONNECT.
    pub(super) fn open_mqtt(&mut self, socket: SocketId) {
        let client = client(&mut self.slots, socket.slot);
        let patience = self.policy.reception(client.kind).auth_timeout;
        client.standing = Standing::Stranger(self.now + patience);
        (client.connect.verbose, client.connect.pedantic) = (false, false);
        self.touch(socket);
    }

    /// Handles a stranger's input.
    pub(super) fn knock_as_device(
        &mut self,
        socket: SocketId,
        input: &[u8],
    ) -> Result<(), ClientError> {
        let (link, mut doorstep) = (&mut self.client(socket).link, Doorstep(None));
        link.paused = link.reader.feed(input, &mut doorstep)? == Flow::Pause;
        doorstep.0.map_or(Ok(()), |body| self.connect_device(socket, &body))
    }

    fn connect_device(&mut self, socket: SocketId, body: &[u8]) -> Result<(), ClientError> {
        let qos_max = self.qos_max();
        let client = client(&mut self.slots, socket.slot);
        let (version, spare_id) = (Connect::version(body), client.nonce());
        // One of an unknown version is refused in the older form.
        let device = Device::new(version.map_or(Version::V3, |(version, _)| version));
        let device = client.device.insert(Box::new(device));
        let (version, rest) = version?;
        let connect = Connect::parse(version, rest)?;
        device.adopt(&connect, spare_id)?;
        client.greeting = Greeting::AwaitsPing;
        if self.tracing {
            let Connect { keep_alive, clean_start, .. } = connect;
            trace!(
                "{client} - <<- [CONNECT {version:?} keepAlive={keep_alive} clean={clean_start}]"
            );
        }
        if connect.will.is_some_and(|will| will.qos > qos_max) {
            return Err(QOS_REFUSED.into());
        }
        let credentials = credentials(&connect);
        let is_open = admission(&self.policy, client.kind) == Admission::Open;
        if is_open && credentials == Credentials::default() && client.visit.is_none() {
            client.standing = Standing::Member(Arc::new(Grant::anonymous()));
            return self.finish_connect(socket);
        }
        self.apply(socket, credentials, Standing::Applicant { has_connected: true });
        Ok(())
    }

    /// It has logged in, and stays paused until the store has its session.
    pub(super) fn open_session(&mut self, socket: SocketId) -> Result<(), ClientError> {
        let now = self.now;
        let Client { standing, device: Some(device), link, .. } = self.client(socket) else {
            return Ok(());
        };
        let Some(grant) = standing.grant() else { return Ok(()) };
        link.keepalive.await_activity(now, None);
        let opening = Opening {
            client_id: device.client_id.clone(),
            is_assigned: device.is_assigned,
            grant: grant.clone(),
            clean_start: device.clean_start,
            session_expiry: device.session_expiry,
            receive_max: device.receive_max,
            is_v5: device.version == Version::V5,
        };
        if let Some(will) = self.client(socket).device().will.as_deref() {
            let (mut body, subject_len) = (Vec::new(), will.subject.len().max(will.reply.len()));
            headers::write_body(&will.publish(), i64::from(u32::MAX) * 1000, &mut body);
            self.check_sizes(socket, subject_len, body.len())?;
        }
        self.client(socket).device().phase = Phase::Opening;
        self.depot.requests.push((socket, Request::Open(Box::new(opening))));
        Ok(())
    }

    /// Holds a message to what a NATS client could have sent.
    pub(super) fn check_sizes(
        &mut self,
        socket: SocketId,
        subject_len: usize,
        size: usize,
    ) -> Result<(), ClientError> {
        let limit = client(&mut self.slots, socket.slot).max_payload(self.limits.max_payload);
        if subject_len > self.limits.max_control_line {
            let cause = "a topic is longer than max_control_line";
            return Err(Fault::new(Reason::TOPIC_INVALID, cause).into());
        }
        if size > limit { Err(ClientError::PayloadTooLarge { size, limit }) } else { Ok(()) }
    }

    pub(super) fn qos_max(&self) -> Qos {
        let rejects = self.policy.options.mqtt.as_ref().is_some_and(|it| it.rejects_qos2_publish);
        if rejects { Qos::AtLeastOnce } else { Qos::ExactlyOnce }
    }

    pub(super) fn send_packet(&mut self, socket: SocketId, packet: &[u8]) {
        if self.tracing {
            trace!("{} - ->> [{}]", self.client(socket), packet::name(packet[0]));
        }
        self.queue(socket, packet);
    }

    /// Sends the answers that are due, and the request that was waiting for them.
    pub(super) fn answer_publishes(&mut self, socket: SocketId) {
        while let Some((kind, packet_id, reason)) = self.client(socket).device().ledger.pop() {
            let version = self.client(socket).device().version;
            let (packet, length) = packet::write::ack(version, kind, packet_id, reason);
            self.send_packet(socket, &packet[..length]);
        }
        let Client { link, device: Some(device), .. } = client(&mut self.slots, socket.slot) else {
            return;
        };
        if device.ledger.is_empty() && !link.is_closing() {
            let request = device.awaited.as_mut().and_then(|awaited| awaited.request.take());
            self.depot.requests.extend(request.map(|request| (socket, request)));
        }
    }

    /// What [`Clients::fail`] comes to for a device.
    pub(super) fn fail_device(&mut self, socket: SocketId, error: &ClientError) {
        let (reason, explanation) = match error {
            ClientError::Mqtt { code, cause } => (Reason(*code), *cause),
            ClientError::PayloadTooLarge { .. } => (Reason::PACKET_TOO_LARGE, error.reason()),
            ClientError::Stale => (Reason::KEEP_ALIVE_TIMEOUT, ""),
            ClientError::LoginTimeout => (Reason::SERVER_BUSY, error.reason()),
            ClientError::UserExpired | ClientError::AccountExpired => {
                (Reason::CONNECT_TIME_OVER, error.reason())
            }
            ClientError::AccountFull | ClientError::TooManyConnections => {
                (Reason::QUOTA_EXCEEDED, error.reason())
            }
            // MQTT has no other way to say that a subscription has ended.
            ClientError::SubscriptionRevoked(..) => (Reason::NOT_AUTHORIZED, ""),
            // A SUBACK or a PUBACK tells of it, or else the caller closes the connection.
            _ if error.wire().1 == Then::Continue => return,
            _ => (Reason::NOT_AUTHORIZED, ""),
        };
        self.say_farewell(socket, reason, explanation);
        self.close(socket, Closed::AtFault(error.reason()));
    }

    pub(super) fn say_farewell(&mut self, socket: SocketId, reason: Reason, explanation: &str) {
        let device = self.client(socket).device.as_ref();
        if let Some(packet) = device.and_then(|device| device.farewell(reason, explanation)) {
            self.send_packet(socket, &packet);
        }
    }

    /// Tells the store, once, that a device has gone.
    pub(super) fn close_device(&mut self, socket: SocketId, why: Closed) {
        match why {
            Closed::Shutdown => self.say_farewell(socket, Reason::SHUTTING_DOWN, ""),
            Closed::Kicked => self.say_farewell(socket, Reason::ADMINISTRATIVE_ACTION, ""),
            _ => {}
        }
        let client = client(&mut self.slots, socket.slot);
        let device = client.device.as_deref_mut().filter(|it| it.phase != Phase::LoggingIn);
        let Some(device) = device.filter(|_| !client.link.is_closing()) else { return };
        let (session_expiry, was_connected) =
            (device.session_expiry, device.phase == Phase::Connected);
        let testament = mem::take(&mut device.will).filter(|_| was_connected);
        let now = self.wall_clock.as_millisecond();
        let will = testament.zip(client.standing.grant()).and_then(|(testament, grant)| {
            let will = will(&testament, grant, session_expiry, now);
            will.inspect_err(|error| error!("{client} - Will not published: {error}")).ok()
        });
        if will.is_some() {
            debug!("{client} - Publishing its will");
        }
        let request = Request::Close { will, session_expiry: Some(session_expiry) };
        self.depot.requests.push((socket, request));
    }
}

/// The password stands for a token as well, and for a JWT if it looks like one.
fn credentials(&Connect { user, password, .. }: &Connect) -> Credentials {
    let is_jwt = password.starts_with("eyJ") && password.split('.').count() == 3;
    Credentials {
        user: user.into(),
        password: password.to_owned().into(),
        token: password.to_owned().into(),
        jwt: if is_jwt { password } else { "" }.to_owned().into(),
        ..Credentials::default()
    }
}

/// The store's subjects are closed to a device, whatever its permissions.
pub(super) fn spare_the_store(message: &Message) -> Result<(), ClientError> {
    if topic::is_reserved(message.subject) {
        Err(ClientError::PublishDenied(message.subject.into()))
    } else if topic::is_reserved(message.reply) {
        Err(ClientError::ReplyDenied(message.reply.into()))
    } else {
        Ok(())
    }
}

fn will(
    testament: &Testament,
    grant: &Grant,
    session_expiry: u32,
    now: i64,
) -> Result<Box<Will>, ClientError> {
    let (publish, delay) = (testament.publish(), testament.delay.min(session_expiry));
    let (Testament { subject, reply, .. }, mut body) = (testament, Vec::new());
    let headers_len = headers::write_body(&publish, now + i64::from(delay) * 1000, &mut body);
    let message = Message { subject, reply, body: &body, headers_len, ..Message::default() };
    let permissions = grant.permissions.as_deref();
    spare_the_store(&message)?;
    permit(&message, permissions, permissions.is_none_or(|it| it.may_publish(subject)))?;
    let publication = Publication::new(grant.account, &message, &publish, false);
    Ok(Box::new(Will { publication, delay }))
}
