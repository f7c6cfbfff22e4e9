//! Who may connect and what they may do, as the config file or a JWT describes it.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use crate::accounts::spec::AccountSpec;
use crate::protocol::Secret;
use crate::transport::http::Url;
use crate::transport::tls::TlsOptions;

/// For a resolver. Just under the two seconds that a client has to log in.
pub const FETCH_TIMEOUT: Duration = Duration::from_millis(1900);

/// All that the options say about accounts and logins.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Security {
    /// Those in the config file. `$G` is among them only if it has mappings.
    pub accounts: Vec<AccountSpec>,
    pub system_account: SystemAccount,
    /// Whether there is an `authorization` block, even an empty one.
    pub has_authorization_block: bool,
    /// A login for everyone, into `$G`.
    pub shared_login: Option<SharedLogin>,
    pub users: Vec<User>,
    pub no_auth_user: Option<String>,
    /// `None` is two seconds, or with TLS its timeout and one more.
    pub timeout: Option<Duration>,
    pub callout: Option<Callout>,
    pub operators: Option<Operators>,
    pub leaves: LeafLogins,
    pub proxies: Proxies,
}

/// Those that speak NATS, and vouch for a connection by signing its nonce.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Proxies {
    /// Their public keys.
    pub trusted: Vec<String>,
    /// The single user or token must come through one, and whoever a callout admits.
    pub are_for_shared_login: bool,
    pub are_for_leaves: bool,
}

/// Who may come in by the leaf port. Its own logins shut out all others, JWTs included.
#[derive(Clone, Debug, PartialEq)]
pub enum LeafLogins {
    /// With the account that leaves are bound to if the server asks for no login at all.
    AsClients(Option<String>),
    Single(Box<User>),
    Listed(Vec<User>),
}

impl Default for LeafLogins {
    fn default() -> Self {
        Self::AsClients(None)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum SystemAccount {
    /// The one that the operator's JWT names, or else `$SYS`.
    #[default]
    Default,
    Named(String),
    None,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SharedLogin {
    Token(Secret),
    Password { user: String, password: Secret },
}

#[derive(Clone, Debug, PartialEq)]
pub struct User {
    pub proof: Proof,
    pub account: String,
    /// With `default_permissions` already applied.
    pub permissions: Option<PermissionsSpec>,
    /// Empty allows all.
    pub connection_types: BTreeSet<ConnectionType>,
    pub needs_proxy: bool,
}

impl User {
    pub fn has_password(&self) -> bool {
        matches!(&self.proof, Proof::Password { password, .. } if !password.is_empty())
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Proof {
    /// The password may be a bcrypt hash, or empty. With `verify_and_map` the name is a
    /// certificate's.
    Password {
        user: String,
        password: Secret,
    },
    Nkey(String),
}

/// The port by which a client has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Entrance {
    Client,
    WebSocket,
    Mqtt,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ConnectionType {
    Standard,
    Websocket,
    Leafnode,
    LeafnodeWs,
    Mqtt,
    MqttWs,
    InProcess,
}

impl ConnectionType {
    pub fn named(name: &str) -> Option<Self> {
        Some(match &*name.to_ascii_uppercase() {
            "STANDARD" => Self::Standard,
            "WEBSOCKET" => Self::Websocket,
            "LEAFNODE" => Self::Leafnode,
            "LEAFNODE_WS" => Self::LeafnodeWs,
            "MQTT" => Self::Mqtt,
            "MQTT_WS" => Self::MqttWs,
            "IN_PROCESS" => Self::InProcess,
            _ => return None,
        })
    }

    /// The port for clients that it comes by. A plain leaf has one of its own instead.
    pub fn entrance(self) -> Entrance {
        match self {
            Self::Standard | Self::InProcess | Self::Leafnode => Entrance::Client,
            Self::Websocket | Self::LeafnodeWs | Self::MqttWs => Entrance::WebSocket,
            Self::Mqtt => Entrance::Mqtt,
        }
    }

    #[inline]
    pub fn is_mqtt(self) -> bool {
        matches!(self, Self::Mqtt | Self::MqttWs)
    }

    /// A client's, as events and monitoring spell it.
    pub fn client_type(self) -> &'static str {
        match self {
            Self::Mqtt | Self::MqttWs => "mqtt",
            Self::Websocket => "websocket",
            _ => "nats",
        }
    }

    /// What the log puts before its number.
    pub fn tag(self) -> &'static str {
        match self {
            Self::Standard | Self::InProcess => "cid",
            Self::Websocket => "wid",
            Self::Leafnode => "lid",
            Self::LeafnodeWs => "lid_ws",
            Self::Mqtt => "mid",
            Self::MqttWs => "mid_ws",
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PermissionsSpec {
    pub publish: Rules,
    /// An entry may be a subject, a space and a queue name.
    pub subscribe: Rules,
    pub responses: Option<ResponseRule>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rules {
    /// `None` allows everything, and an empty list nothing.
    pub allow: Option<Vec<String>>,
    pub deny: Vec<String>,
}

/// Lets a user answer the requests that it receives. `None` is no limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ResponseRule {
    pub max_messages: Option<u64>,
    pub expires: Option<Duration>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Callout {
    pub issuer: String,
    pub account: String,
    pub auth_users: Vec<String>,
    pub xkey: Option<String>,
    /// Empty sends the users of every account to the callout.
    pub allowed_accounts: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Operators {
    /// Encoded JWTs.
    pub operators: Vec<String>,
    pub trusted_keys: Vec<String>,
    pub resolver: Option<Resolver>,
    /// For a URL resolver. `None` trusts the system's roots.
    pub resolver_tls: Option<TlsOptions>,
    /// Account keys and their JWTs.
    pub preloads: Vec<(String, String)>,
    /// Empty lets in the users of every account.
    pub pinned_accounts: Vec<String>,
    pub default_sentinel: Option<Secret>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Resolver {
    Memory,
    Url {
        url: Url,
    },
    Full {
        dir: PathBuf,
        limit: Option<usize>,
        timeout: Duration,
        deletes: Deletes,
        /// How often it compares its store with another server's.
        interval: Duration,
    },
    Cache {
        dir: PathBuf,
        limit: Option<usize>,
        timeout: Duration,
        ttl: Option<Duration>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Deletes {
    Refused,
    Rename,
    Remove,
}
