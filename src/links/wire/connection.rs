//! The state of one wire, and what the wires of a shard share.

use std::collections::BTreeSet;
use std::fmt;
use std::net::SocketAddr;

use jiff::Timestamp;
use midge_shards::{Instant, ShardId, SocketId};

use super::Wire;
use super::backlog::Backlog;
use super::compression::Codec;
use super::flush::Flush;
use super::pulse::Pulse;
use super::strays::Strays;
use crate::accounts::AccountId;
use crate::auth::exchange::TlsFacts;
use crate::links::errand::Errand;
use crate::links::exchange::{Arrival, Opening, Purpose, Tally};
use crate::links::party::Fault;
use crate::options::Limits;
use crate::options::links::spec::{Kind, Patience};
use crate::protocol::link::{Dialect, Syntax};
use crate::protocol::{Reader, Traffic};
use crate::routing::Origin;
use crate::transport::s2::{self, Packer};
use crate::transport::{Layer, Link, Outbox, Wait};

/// A peer's lines hold an account, an origin and queues besides what a client's did.
const LINE_IN_CONTROL_LINES: usize = 16;
/// The most that a chunk may hold for, or from, a peer that anyone could be.
const STRANGERS_CHUNK_MAX: usize = 128 * 1024;

pub struct Connection {
    /// Its output is what has left the backlog, and its reader holds lines.
    pub link: Link,
    pub kind: Kind,
    pub cid: u64,
    pub address: SocketAddr,
    pub was_dialled: bool,
    pub started: Timestamp,
    pub tls: Option<Box<TlsFacts>>,
    pub(super) nonce: [u8; 11],
    pub(super) label: String,
    pub peer_name: Box<str>,
    /// The level of the protocol that it speaks.
    pub(super) peer_level: i64,
    pub patience: Patience,
    pub pulse: Pulse,
    /// The party's.
    pub alarm: Instant,

    pub dialect: Dialect,
    pub is_established: bool,
    /// We dialled it, or it has logged in.
    pub is_trusted: bool,
    /// It has asked the authority for a login, which must hear of its end.
    pub has_applied: bool,
    pub awaits_verdict: bool,
    /// Its party has [paused](Wire::pause) it.
    pub is_stopped: bool,

    pub codec: Option<Codec>,
    /// The stream's mark waits for its first chunk: nats-server would take it for plain input if it
    /// came right behind the INFO that starts compression.
    pub(super) owes_mark: bool,
    /// Input that has yet to be unpacked.
    pub chunks: Reader,
    /// What the input that the link's reader still holds has turned out to be.
    pub switch: Option<Switch>,
    pub has_heard: bool,
    /// Its input is the answer to an HTTP request.
    pub awaits_head: bool,
    /// Its user's, which holds for its input beside the server's.
    pub(super) payload_max: usize,
    /// The peer's `max_payload`, or the most that there is if it has not said.
    pub(super) announced_payload_max: usize,
    pub(super) last_account: Option<AccountId>,
    pub(super) strays: Strays,
    pub inbound: Traffic,

    pub(super) takes_headers: bool,
    pub(super) backlog: Backlog,
    pub(super) flush: Flush,
    /// The publishers that are held back until it catches up.
    pub(super) holding: BTreeSet<Origin>,
    pub outbound: Traffic,
    /// When a message or interest last went either way.
    pub last_used: Instant,
}

#[derive(Clone, Copy)]
pub enum Switch {
    Tls,
    S2,
}

pub struct Common {
    pub shard: ShardId,
    pub now: Instant,
    pub limits: Limits,
    pub tracing: bool,
    pub outbox: Outbox,
    pub packer: Packer,
    pub errands: Vec<Errand>,
    /// Links whose input is held, in the order that they paused. Those that wait for time, a
    /// subscriber, their party or a verdict are not here.
    pub waiting: Vec<(SocketId, Wait)>,
    /// Links that must close, found so where neither their party nor the router could be told.
    pub doomed: Vec<(SocketId, Fault)>,
    /// As in [`Clients`](crate::client::Clients), which takes them over.
    pub holds: Vec<(Origin, usize)>,
    pub releases: Vec<Origin>,
    /// By kind. Their counts are left at zero.
    pub tallies: [Tally; 3],
}

impl Connection {
    pub fn new(
        link: Link,
        tls: Option<Box<TlsFacts>>,
        arrival: &Arrival,
        started: Timestamp,
        common: &Common,
    ) -> Self {
        let Common { now, ref limits, .. } = *common;
        let (kind, was_dialled) = match arrival.opening {
            Opening::Accepted(kind) => (kind, false),
            Opening::Dialled(Purpose::Leaf(_), _) => (Kind::Leaf, true),
            Opening::Dialled(Purpose::Route(_), _) => (Kind::Route, true),
            Opening::Dialled(Purpose::Gateway(_), _) => (Kind::Gateway, true),
        };
        let Limits { ping_interval, ping_max, write_deadline, write_timeout, .. } = *limits;
        Self {
            link,
            kind,
            cid: arrival.cid,
            address: arrival.address,
            was_dialled,
            started,
            tls,
            nonce: arrival.nonce,
            label: String::new(),
            peer_name: Box::default(),
            peer_level: 0,
            patience: Patience { ping_interval, ping_max, write_deadline, write_timeout },
            pulse: Pulse::default(),
            alarm: Instant::NEVER,
            dialect: match kind {
                Kind::Leaf => Dialect::Leaf,
                Kind::Route => {
                    Dialect::Route { names_account: true, names_origin_in_withdrawal: false }
                }
                Kind::Gateway => Dialect::Gateway,
            },
            is_established: false,
            is_trusted: was_dialled,
            has_applied: false,
            awaits_verdict: false,
            is_stopped: false,
            codec: None,
            owes_mark: false,
            chunks: Reader::default(),
            switch: None,
            has_heard: false,
            awaits_head: false,
            payload_max: usize::MAX,
            announced_payload_max: usize::MAX,
            last_account: None,
            strays: Strays::default(),
            inbound: Traffic::default(),
            takes_headers: true,
            backlog: Backlog::default(),
            flush: Flush::default(),
            holding: BTreeSet::new(),
            outbound: Traffic::default(),
            last_used: now,
        }
    }

    pub fn can_trace(&self) -> bool {
        self.takes_headers && self.peer_level >= crate::trace::PROTOCOL_LEVEL
    }

    pub fn syntax(&self, limits: &Limits) -> Syntax {
        let payload_max = match self.kind {
            Kind::Leaf => limits.max_payload,
            // Their clients have been held to a limit, which may be higher than ours.
            Kind::Route | Kind::Gateway => limits.max_pending,
        };
        Syntax {
            dialect: self.dialect,
            is_established: self.is_established,
            line_max: line_max(limits),
            payload_max: payload_max.min(self.payload_max),
        }
    }

    pub fn chunk_max(&self) -> usize {
        if self.is_trusted { s2::BLOCK_MAX } else { STRANGERS_CHUNK_MAX }
    }

    /// Whether nothing of its own keeps its input waiting.
    #[inline]
    pub fn may_parse(&self) -> bool {
        let link = &self.link;
        !(self.is_stopped | self.awaits_verdict | link.pace.is_held() | link.is_closing())
            && !matches!(link.layer, Layer::Negotiating(_))
    }

    /// Keeps input for later, once it is decrypted.
    pub fn hold(&mut self, input: &[u8]) {
        let reader = if self.codec.is_some() { &mut self.chunks } else { &mut self.link.reader };
        reader.hold(input);
        self.link.paused = true;
    }

    pub fn compression(&self) -> &'static str {
        self.codec.as_ref().map_or("off", |codec| codec.level.name())
    }

    /// When it next needs looking at, if its socket stays quiet.
    pub fn deadline(&self) -> Instant {
        let link = &self.link;
        let own = match &link.linger {
            Some(linger) => linger.deadline(),
            None if link.is_closing() => Instant::NEVER,
            None => {
                let waits = link.layer.deadline().min(link.pace.deadline());
                self.alarm.min(self.pulse.deadline()).min(waits)
            }
        };
        own.min(self.output_deadline())
    }
}

pub(super) fn line_max(limits: &Limits) -> usize {
    limits.max_control_line * LINE_IN_CONTROL_LINES
}

impl Wire<'_> {
    /// Has its held input looked at again.
    pub(in crate::links) fn wake(&mut self) {
        if self.connection.link.paused {
            self.common.waiting.push((self.connection.link.socket, Wait::NextTurn));
        }
    }
}

/// How the log names a link.
impl fmt::Display for Connection {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let tag = match self.kind {
            Kind::Leaf if self.link.framing.is_some() => "lid_ws",
            Kind::Leaf => "lid",
            Kind::Route => "rid",
            Kind::Gateway => "gid",
        };
        write!(out, "{} - {tag}:{}", self.address, self.cid)?;
        if self.label.is_empty() { Ok(()) } else { write!(out, " - {}", self.label) }
    }
}

impl Common {
    pub fn new(shard: ShardId, limits: Limits) -> Self {
        Self {
            shard,
            now: Instant::ZERO,
            limits,
            tracing: false,
            outbox: Outbox::default(),
            packer: Packer::default(),
            errands: Vec::new(),
            waiting: Vec::new(),
            doomed: Vec::new(),
            holds: Vec::new(),
            releases: Vec::new(),
            tallies: Default::default(),
        }
    }
}
