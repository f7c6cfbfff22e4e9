//! Client connections: how they get in, what they ask for, what they are sent, and how they end.

mod admission;
mod answers;
mod burst;
mod clients;
mod deadlines;
mod delivery;
mod devices;
mod dispatch;
mod ending;
mod events;
mod figures;
mod glance;
mod greeting;
mod history;
mod kick;
mod lame_duck;
mod linking;
mod proxied;
pub mod report;
mod seat;
mod securing;
mod session;
mod trace;
mod traced;
mod unheard;
mod upgrade;
mod wiring;

use std::collections::BTreeSet;
use std::fmt;
use std::net::SocketAddr;
use std::sync::Arc;

use indexmap::IndexMap;
use jiff::Timestamp;
use midge_shards::Instant;

use crate::access::ResponseGrants;
use crate::access::spec::ConnectionType;
use crate::auth::exchange::{Grant, TlsFacts};
pub use crate::links::errand::Errand;
use crate::mqtt::Device;
use crate::protocol::{Connect, Credentials, Quoted, Traffic};
use crate::routing::{Origin, Sid, SubscriptionId};
use crate::transport::Link;
use crate::transport::websocket::Visit;
pub use clients::{Arrival, Clients};
pub use dispatch::Dispatch;
pub use ending::Closed;
pub use seat::{Seat, Seating};
pub use unheard::UnheardReport;

pub struct Client {
    pub link: Link,
    standing: Standing,
    pub kind: ConnectionType,
    /// Deliveries need a second look: it may answer them, or it is not the user it was.
    is_guarded: bool,
    connect: Connect,
    received: Traffic,
    sent: Traffic,
    activity: figures::Activity,
    /// Unique in the server, where a socket's id is unique only in its shard.
    cid: u64,
    address: SocketAddr,
    started: Timestamp,
    seat: Option<Seat>,
    /// What a login by key must sign.
    nonce: [u8; 11],
    /// What its CONNECTs have offered, as a later one changes only the fields that it names.
    credentials: Option<Box<Credentials>>,
    tls: Option<Box<TlsFacts>>,
    is_tls_first: bool,
    /// What its upgrade to WebSocket said of it, if anything.
    visit: Option<Box<Visit>>,
    /// From its CONNECT on, if it speaks MQTT.
    device: Option<Box<Device>>,
    /// The authority has had a login from it, and must be told when it leaves.
    has_applied: bool,
    greeting: Greeting,
    /// Ordered by use rather than by hash, so that a seed replays.
    subscriptions: IndexMap<Sid, SubscriptionId, ahash::RandomState>,
    /// All its subscriptions are on their way out.
    withdrawing: bool,
    responses: Option<Box<ResponseGrants>>,
    /// The publishers that are held back until this client catches up.
    holding: BTreeSet<Origin>,
}

/// Only a member has an account, so only a member has a way to publish or subscribe.
enum Standing {
    /// It has until then to log in. The time starts when it has been greeted.
    Stranger(Instant),
    /// The authority is deciding on its CONNECT, or on its having sent none.
    Applicant {
        has_connected: bool,
    },
    /// It came in while the server was open, and the authority is deciding whether it may stay.
    Reviewed(Arc<Grant>),
    Member(Arc<Grant>),
}

impl Standing {
    #[inline]
    fn grant(&self) -> Option<&Arc<Grant>> {
        match self {
            Self::Member(grant) | Self::Reviewed(grant) => Some(grant),
            Self::Stranger(_) | Self::Applicant { .. } => None,
        }
    }
}

/// How far a client has come through CONNECT, PING, PONG and the INFO that ends them.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Greeting {
    /// It has come to the WebSocket port, and may turn out to be no client at all.
    AwaitsUpgrade,
    AwaitsConnect,
    AwaitsPing,
    Done,
}

impl Client {
    /// Whether it is paused, and nothing of its own keeps it so.
    pub fn can_resume(&self) -> bool {
        let is_waiting =
            matches!(self.standing, Standing::Applicant { .. } | Standing::Reviewed(_))
                || self.device.as_ref().is_some_and(|device| device.is_waiting());
        self.link.paused && !self.link.pace.is_held() && !self.withdrawing && !is_waiting
    }

    /// When it next needs looking at, if its socket stays quiet.
    fn deadline(&self) -> Instant {
        let link = &self.link;
        let own = match self.standing {
            _ if link.is_closing() => {
                link.linger.as_ref().map_or(Instant::NEVER, |linger| linger.deadline())
            }
            Standing::Member(_) => link.keepalive.deadline().min(link.pace.deadline()),
            Standing::Stranger(deadline) => deadline,
            Standing::Applicant { .. } | Standing::Reviewed(_) => Instant::NEVER,
        };
        let negotiation = if link.is_closing() { Instant::NEVER } else { link.layer.deadline() };
        own.min(negotiation).min(link.write_clock.deadline())
    }
}

/// How the log names a client.
impl fmt::Display for Client {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(address) = self.visit.as_ref().and_then(|visit| visit.forwarded_for) {
            write!(out, "{address}/")?;
        }
        write!(out, "{} - {}:{}", self.address, self.kind.tag(), self.cid)?;
        let Connect { version, lang, name, .. } = &self.connect;
        let version = if version.is_empty() { String::new() } else { format!("v{version}") };
        let parts: Vec<&str> =
            [&*version, lang, name].into_iter().filter(|part| !part.is_empty()).collect();
        if !parts.is_empty() {
            write!(out, " - {}", Quoted::from(parts.join(":").as_bytes()))?;
        }
        if let Some(device) = &self.device {
            write!(out, " - {}", Quoted::from(device.client_id.as_bytes()))?;
        }
        match self.standing.grant() {
            Some(grant) if !grant.label.is_empty() => write!(out, " - {}", grant.label),
            _ => Ok(()),
        }
    }
}
