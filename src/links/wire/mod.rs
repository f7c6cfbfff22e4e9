//! A connection to another server, whatever its kind: TLS, compression, pings, deadlines and pace.

mod backlog;
mod compression;
mod connection;
mod flush;
mod http;
mod output;
mod pulse;
mod strays;
pub mod trace;

use std::fmt;
use std::net::SocketAddr;
use std::sync::LazyLock;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use midge_shards::Instant;

use crate::access::spec::ConnectionType;
use crate::auth::exchange::{Door, Login, Peer, Request, TlsFacts};
use crate::links::errand::Errand;
use crate::options::links::spec::{Compression, Patience};
use crate::protocol::Credentials;
use crate::protocol::link::Dialect;
use crate::transport::tls::{Handshake, HandshakeFirst, TlsOptions};
use crate::transport::{Layer, Negotiation, Stage};
use compression::Codec;
pub use connection::{Common, Connection, Switch};
pub use pulse::Beat;

/// One connection, with what the shard's links share for writing. It displays as the log names it.
pub struct Wire<'a> {
    pub(super) connection: &'a mut Connection,
    pub(super) common: &'a mut Common,
}

impl Wire<'_> {
    #[inline]
    pub fn peer(&self) -> Peer {
        Peer { shard: self.common.shard, socket: self.connection.link.socket }
    }

    pub fn cid(&self) -> u64 {
        self.connection.cid
    }

    pub fn address(&self) -> SocketAddr {
        self.connection.address
    }

    /// Unpredictable, for a login by key to sign.
    pub fn nonce(&self) -> String {
        URL_SAFE_NO_PAD.encode(self.connection.nonce)
    }

    pub fn tls(&self) -> Option<&TlsFacts> {
        self.connection.tls.as_deref()
    }

    /// Zero until it has been measured.
    pub fn round_trip(&self) -> Duration {
        self.connection.pulse.round_trip()
    }

    /// What the log adds to its address and number.
    pub fn set_label(&mut self, label: String) {
        self.connection.label = label.replace(char::is_control, "?");
    }

    /// The server at its other end, and its level of the protocol.
    pub fn set_peer(&mut self, name: &str, level: i64) {
        (self.connection.peer_name, self.connection.peer_level) = (name.into(), level);
    }

    pub fn set_dialect(&mut self, dialect: Dialect) {
        self.connection.dialect = dialect;
    }

    /// Whether the peer takes headers. They are stripped for one that does not.
    pub fn set_headers(&mut self, takes_headers: bool) {
        self.connection.takes_headers = takes_headers;
    }

    /// Holds the peer to less than the server allows.
    pub fn limit_payload(&mut self, max: Option<usize>) {
        self.connection.payload_max = max.unwrap_or(usize::MAX);
    }

    pub fn note_payload_max(&mut self, announced: i64) {
        if let Ok(max @ 1..) = announced.try_into() {
            self.connection.announced_payload_max = max;
        }
    }

    /// The most that a leaf may take. A lower limit than ours does not count, since a peer that is
    /// no midge can raise that without a word.
    #[inline]
    pub fn peer_payload_max(&self) -> usize {
        self.common.limits.max_payload.max(self.connection.announced_payload_max)
    }

    pub fn set_patience(&mut self, patience: Patience) {
        if std::mem::replace(&mut self.connection.patience, patience) != patience {
            self.connection.pulse.hasten(self.common.now + patience.ping_interval);
            self.touch();
        }
    }

    /// Replaces the alarm. `Instant::NEVER` cancels it.
    pub fn set_alarm(&mut self, at: Instant) {
        self.connection.alarm = at;
        self.touch();
    }

    /// Leaves an earlier one as it is.
    pub fn set_alarm_by(&mut self, at: Instant) {
        self.set_alarm(self.connection.alarm.min(at));
    }

    /// What has been sent goes in the clear, and the input after the current line is a handshake.
    /// So does an INFO that is sent before the peer's first byte, to invite it. All else waits.
    pub fn accept_tls(&mut self, options: &TlsOptions) {
        let uninvited = match options.handshake_first {
            HandshakeFirst::Fallback(delay) => delay,
            HandshakeFirst::Always | HandshakeFirst::No => Duration::ZERO,
        };
        self.start_tls(Handshake::accept(options), uninvited.saturating_add(options.timeout));
    }

    /// The same, as the client. `None` trusts the system's roots.
    pub fn dial_tls(&mut self, options: Option<&TlsOptions>, server_name: &str) {
        static BY_SYSTEM_ROOTS: LazyLock<TlsOptions> = LazyLock::new(TlsOptions::default);
        let options = options.unwrap_or_else(|| &BY_SYSTEM_ROOTS);
        self.start_tls(Handshake::dial(options, server_name), options.timeout);
    }

    fn start_tls(&mut self, handshake: Handshake, timeout: Duration) {
        if !matches!(self.connection.link.layer, Layer::Plain) {
            return;
        }
        self.stage(usize::MAX);
        self.connection.link.layer = Layer::Negotiating(Box::new(Negotiation {
            stage: Stage::Shaking,
            deadline: self.common.now + timeout,
            handshake: Some(handshake),
            held: Vec::new(),
            has_greeted: false,
            awaits_proxy_header: false,
        }));
        self.connection.switch = Some(Switch::Tls);
        self.touch();
    }

    /// Whether any input has come.
    pub fn has_heard(&self) -> bool {
        self.connection.has_heard
    }

    /// If the two modes call for it, all output from now on and all input after the current line
    /// is S2. Returns whether that is so. `theirs` is as in the peer's INFO, and empty if absent.
    ///
    /// On a link that is compressed already, it only changes the level.
    pub fn compress(&mut self, ours: &Compression, theirs: &str) -> Result<bool, String> {
        let (agreed, round_trip) = (ours.agree_with(theirs)?, self.round_trip());
        if self.connection.codec.is_none() {
            if agreed.is_none() {
                return Ok(false);
            }
            self.stage(usize::MAX);
            self.connection.owes_mark = true;
            self.connection.switch = Some(Switch::S2);
            self.touch();
        }
        self.connection.codec = Some(Codec::new(agreed.unwrap_or_default(), round_trip));
        Ok(true)
    }

    /// The mode in force, as INFO and monitoring spell it.
    pub fn compression(&self) -> &'static str {
        self.connection.compression()
    }

    /// What the connection itself shows of its peer, for the party to add to.
    pub fn bare_login(&self, door: Door, kind: ConnectionType) -> Login {
        Login {
            peer: self.peer(),
            cid: self.cid(),
            address: self.address(),
            door,
            kind,
            credentials: Credentials::default(),
            nonce: None,
            name: String::new(),
            lang: String::new(),
            version: String::new(),
            protocol: 0,
            mqtt_id: String::new(),
            tls: self.tls().cloned(),
        }
    }

    /// Asks the authority, and pauses until its verdict.
    pub fn log_in(&mut self, login: Login) {
        (self.connection.has_applied, self.connection.awaits_verdict) = (true, true);
        self.common.errands.push(Errand::Authority(Request::Login(Box::new(login))));
    }

    /// Nothing after the current line is parsed until [`Wire::resume`].
    pub fn pause(&mut self) {
        self.connection.is_stopped = true;
    }

    pub fn resume(&mut self) {
        self.connection.is_stopped = false;
        self.wake();
    }

    /// Starts the pings. Before this, interest and messages from the peer are a fault.
    pub(in crate::links) fn establish(&mut self) {
        let connection = &mut *self.connection;
        (connection.is_established, connection.is_trusted) = (true, true);
        connection.pulse.start(self.common.now, &connection.patience, connection.cid);
        self.touch();
    }

    /// Has the socket, and the timer, brought into line with it at the end of the turn.
    #[inline]
    pub(super) fn touch(&mut self) {
        self.connection.link.list(&mut self.common.outbox);
    }
}

impl fmt::Display for Wire<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.connection.fmt(out)
    }
}
