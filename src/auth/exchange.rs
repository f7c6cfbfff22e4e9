//! What the shards and the authority say to each other.
//!
//! The authority decides who is let in and with what rights, and keeps deciding for as long as the
//! connection lasts. A shard only enforces what it was last told.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use crate::access::Permissions;
use crate::access::spec::ConnectionType;
pub use crate::accounts::Letter;
use crate::accounts::allowance::AccountLimits;
use crate::accounts::spec::AccountSpec;
use crate::accounts::{AccountId, Accounts, GLOBAL_NAME, Ledger};
use crate::options::Options;
use crate::protocol::{Credentials, Secret};
use crate::system::{ClientEnd, Figures};
pub use crate::transport::tls::TlsFacts;
use midge_shards::{ShardId, SocketId};

/// A connection, anywhere in the server.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Peer {
    pub shard: ShardId,
    pub socket: SocketId,
}

/// What only the authority knows of an account.
pub struct Dossier {
    pub spec: AccountSpec,
    /// For each of its imports, whether it works.
    pub imports_work: Vec<bool>,
    pub updated: jiff::Timestamp,
    /// An account's JWT is public.
    pub jwt: Option<String>,
}

/// From a shard, or from the threads of the system account.
#[derive(Debug)]
pub enum Request {
    /// Answered by one [`Order::Answer`]. It replaces any earlier login of the same peer.
    Login(Box<Login>),
    /// The peer has closed, perhaps while waiting for its answer.
    Logout(Peer),
    /// The logout of a link, with what the event of its end tells.
    Farewell(Peer, Box<ClientEnd>),
    /// The cluster's name, and the ids of the servers that routes lead to, when either changes.
    Cluster { name: String, neighbours: Vec<String> },
    /// A message on one of [`Policy::listens`].
    Message(Letter),
    /// A peer has named an account that the policy lacks. A resolver may have it.
    Load(String),
    /// Somebody in the system account would like one soon.
    Heartbeat,
    /// What the authority has canvassed for.
    Figures(Box<Figures>),
}

/// What a connection has come to, which decides whose credentials it must show.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Door {
    Client,
    Leaf,
    /// Their grants say nothing but that they may stay.
    Route,
    Gateway,
    /// A leaf link that this server dialled. It shows nothing, and is granted this local account.
    Remote(String),
}

#[derive(Clone, Debug)]
pub struct Login {
    pub peer: Peer,
    pub cid: u64,
    pub address: SocketAddr,
    pub door: Door,
    pub kind: ConnectionType,
    /// All empty if it spoke before any CONNECT.
    pub credentials: Credentials,
    /// The one in its INFO.
    pub nonce: Option<String>,
    pub name: String,
    pub lang: String,
    pub version: String,
    pub protocol: i64,
    /// An MQTT client's identifier, or empty.
    pub mqtt_id: String,
    pub tls: Option<TlsFacts>,
}

/// To a shard.
#[derive(Debug)]
pub enum Order {
    /// Goes to every shard, before any answer that depends on it.
    Policy(Arc<Policy>),
    Answer(SocketId, Result<Arc<Grant>, Denial>),
    /// A later change for a connection that was let in. Its account stays the same.
    Revise(SocketId, Result<Arc<Grant>, Denial>),
    /// Goes to shard 0.
    Publish(Letter),
}

/// The configuration in force.
#[derive(Debug)]
pub struct Policy {
    pub options: Arc<Options>,
    pub accounts: Arc<Accounts>,
    pub admission: Admission,
    /// What INFO says. Some clients send their credentials only if it is set, so it can be set
    /// while admission is optional.
    pub auth_required: bool,
    pub sends_nonce: bool,
    pub auth_timeout: Duration,
    /// The same for clients of these kinds, which may have logins of their own.
    pub websocket: Reception,
    pub mqtt: Reception,
    pub mqtt_ws: Reception,
    /// The public curve key that INFO shows.
    pub xkey: String,
    /// The name that events give, which a cluster with none configured can change. Or empty.
    pub cluster: String,
    /// What shard 0 subscribes to for the authority and the system account's service. Neither hears
    /// the server's own messages.
    pub listens: Vec<Listen>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Listen {
    pub account: AccountId,
    pub pattern: String,
    pub queue: Option<&'static str>,
}

impl Policy {
    /// No accounts, and no logins.
    pub fn open(options: Arc<Options>) -> Self {
        let jetstream = Some(AccountLimits::unlimited());
        let global = AccountSpec { name: GLOBAL_NAME.into(), jetstream, ..AccountSpec::default() };
        let mut ledger = Ledger::new(None);
        ledger.insert(global.served_by(options.jetstream.as_ref().map(|it| &*it.domain)));
        Self {
            options,
            accounts: ledger.snapshot(0).0,
            admission: Admission::Open,
            auth_required: false,
            sends_nonce: false,
            auth_timeout: Reception::OPEN.auth_timeout,
            websocket: Reception::OPEN,
            mqtt: Reception::OPEN,
            mqtt_ws: Reception::OPEN,
            xkey: String::new(),
            cluster: String::new(),
            listens: Vec::new(),
        }
    }

    pub fn reception(&self, kind: ConnectionType) -> Reception {
        let Self { admission, auth_required, auth_timeout, .. } = *self;
        match kind {
            ConnectionType::Websocket => self.websocket,
            ConnectionType::Mqtt => self.mqtt,
            ConnectionType::MqttWs => self.mqtt_ws,
            _ => Reception { admission, auth_required, auth_timeout },
        }
    }
}

/// What is asked of one kind of client.
#[derive(Clone, Copy, Debug)]
pub struct Reception {
    pub admission: Admission,
    pub auth_required: bool,
    pub auth_timeout: Duration,
}

impl Reception {
    const OPEN: Self = Self {
        admission: Admission::Open,
        auth_required: false,
        auth_timeout: Duration::from_secs(2),
    };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Admission {
    /// Everyone gets `$G`, and the authority need not be asked.
    Open,
    /// A connection that speaks without a CONNECT is logged in with no credentials.
    Optional,
    /// CONNECT must come first.
    Required,
}

/// What a connection may do.
#[derive(Debug)]
pub struct Grant {
    pub account: AccountId,
    /// A user name or public key. Never a token.
    pub user: String,
    /// Owns a device's sessions in place of `user`, if a callout has not vouched for that name.
    pub pseudonym: Secret,
    /// How the log names the user, such as `User "ann"` or `JWT User "UD..."`.
    pub label: String,
    pub permissions: Option<Arc<Permissions>>,
    /// The lower of the user's and the account's. The shard applies the server's.
    pub max_payload: Option<usize>,
    pub max_subscriptions: Option<usize>,
    /// For `$SYS.REQ.USER.INFO`. The authority enforces it.
    pub expires: Option<SystemTime>,
    /// What events show of a JWT user. A bearer's JWT is left out.
    pub jwt: Secret,
    pub issuer_key: String,
    pub name_tag: String,
    pub tags: Vec<String>,
    /// The key of the trusted proxy that it came through, or empty.
    pub proxy: String,
}

impl Grant {
    /// What everyone gets on an open server.
    pub fn anonymous() -> Self {
        Self {
            account: AccountId::GLOBAL,
            user: String::new(),
            pseudonym: Secret::default(),
            label: String::new(),
            permissions: None,
            max_payload: None,
            max_subscriptions: None,
            expires: None,
            jwt: Secret::default(),
            issuer_key: String::new(),
            name_tag: String::new(),
            tags: Vec::new(),
            proxy: String::new(),
        }
    }

    /// Whose MQTT sessions it may open.
    pub fn session_owner(&self) -> &str {
        if self.pseudonym.is_empty() { &self.user } else { self.pseudonym.expose() }
    }
}

/// Why a connection is refused or ended. The authority has logged the cause.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Denial {
    /// `Authorization Violation`. Holds the user that it claimed to be, for the event.
    Violation(String),
    /// `maximum account active connections exceeded`.
    AccountFull,
    /// `Authentication Timeout`: no worker was free for its check in time.
    TimedOut,
    /// `User Authentication Expired`.
    UserExpired,
    /// `Account Authentication Expired`.
    AccountExpired,
    /// `User Authentication Revoked`.
    Revoked,
    /// Like `Violation`, but for what events and monitoring say.
    Proxy(String, ProxyFault),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProxyFault {
    NotTrusted,
    Required,
}

impl ProxyFault {
    pub fn reason(self) -> &'static str {
        match self {
            Self::NotTrusted => "Proxy Not Trusted",
            Self::Required => "Proxy Required",
        }
    }
}
