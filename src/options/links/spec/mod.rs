//! What the options say about links.

mod url;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

pub use self::url::Url;
use crate::access::spec::PermissionsSpec;
use crate::options::{Listen, WriteTimeout};
use crate::protocol::Secret;
use crate::transport::tls::TlsOptions;

pub const LEAF_PORT: u16 = 7422;
pub const ROUTE_PORT: u16 = 6222;
pub const GATEWAY_PORT: u16 = 7222;

#[derive(Clone, Debug, PartialEq)]
pub struct LinkOptions {
    /// The cluster's or the gateway's. A server with no routes may have one too.
    pub cluster_name: Option<String>,
    pub cluster: Option<Cluster>,
    pub gateway: Option<Gateways>,
    pub leaves: Leaves,
    /// Every how many failures to dial one is logged as an error, before and after a first success.
    pub connect_error_reports: u32,
    pub reconnect_error_reports: u32,
    /// By account: the domain that its JetStream calls go to, if this server has none for it.
    pub default_js_domain: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Leaf,
    Route,
    Gateway,
}

/// Where other servers are accepted. Who is let in is the authority's to say.
#[derive(Clone, Debug, PartialEq)]
pub struct Port {
    pub listen: Listen,
    /// Port 0 stands for the one listened on.
    pub advertise: Option<Listen>,
    pub tls: Option<TlsOptions>,
    /// A peer's certificate must name the host of one of the configured URLs.
    pub checks_known_urls: bool,
    pub auth_timeout: Duration,
}

/// What a peer is held to. Each has its default filled in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Patience {
    pub ping_interval: Duration,
    pub ping_max: u32,
    pub write_deadline: Duration,
    pub write_timeout: WriteTimeout,
}

/// For a peer that was learned of. One that is configured is dialled for ever.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Retries {
    pub count: u32,
    pub backs_off: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Cluster {
    /// `None` makes one up, which yields to its peers'.
    pub name: Option<String>,
    pub port: Port,
    /// What peers must show, and what is shown to those that were learned of.
    pub login: Option<(String, Secret)>,
    pub routes: Vec<Url>,
    /// Clients are told where the other servers are.
    pub advertises: bool,
    pub retries: Retries,
    /// `publish` is what it imports, and `subscribe` what it exports.
    pub permissions: Option<PermissionsSpec>,
    /// `None` has one connection for everything.
    pub pool_size: Option<u32>,
    /// The bytes in a row, from one shard, that take a lane. `None` has no lanes.
    pub lanes: Option<usize>,
    /// Those with a connection of their own. The system account is not among them unless named.
    pub pinned_accounts: Vec<String>,
    pub compression: Compression,
    pub patience: Patience,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Gateways {
    pub name: String,
    pub port: Port,
    pub login: Option<(String, Secret)>,
    /// Never our own.
    pub remotes: Vec<RemoteGateway>,
    pub rejects_unknown: bool,
    pub retries: Retries,
    pub patience: Patience,
}

#[derive(Clone, Debug, PartialEq)]
pub struct RemoteGateway {
    pub name: String,
    pub urls: Vec<Url>,
    /// `None` uses the port's.
    pub tls: Option<TlsOptions>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Leaves {
    pub port: Option<Port>,
    /// Leaves are told where the cluster's other servers accept them.
    pub advertises: bool,
    pub min_version: Option<[u32; 3]>,
    pub compression: Compression,
    /// No leaf hears of another's interest.
    pub isolates: bool,
    pub remotes: Vec<Remote>,
    pub reconnect: Duration,
    pub patience: Patience,
}

/// A leaf link that this server makes.
#[derive(Clone, Debug, PartialEq)]
pub struct Remote {
    pub urls: Vec<Url>,
    pub shuffles: bool,
    pub learns_urls: bool,
    /// The local one.
    pub account: String,
    /// A creds file, which is read again for each attempt.
    pub credentials: Option<PathBuf>,
    pub nkey_seed: Option<Secret>,
    pub tls: Option<TlsOptions>,
    /// This end is the hub, though it dials.
    pub is_hub: bool,
    pub deny_imports: Vec<String>,
    pub deny_exports: Vec<String>,
    pub compression: Compression,
    pub dial_timeout: Duration,
    pub first_info_timeout: Duration,
    pub isolates: bool,
    pub requests_isolation: bool,
    /// Once it has been out of reach for this long, its account's leaders move to other servers.
    pub migrates_after: Option<Duration>,
    pub is_disabled: bool,
    /// What it asks for, if its URLs are WebSocket's.
    pub ws_compression: bool,
    pub ws_no_masking: bool,
    pub proxy: Option<Proxy>,
}

/// An HTTP proxy, which is asked for a tunnel.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Proxy {
    pub host: String,
    pub port: u16,
    pub login: Option<(String, Secret)>,
    /// For the connection, and again for the answer. `None` is the remote's `dial_timeout`.
    pub timeout: Option<Duration>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Compression {
    #[default]
    Off,
    /// At the peer's level, if it wants any.
    Accept,
    Fixed(Level),
    /// The longest round trip for each [`Level`] in turn. Zero skips one.
    Auto(Vec<Duration>),
}

impl Remote {
    /// Whether two entries, of one file or of two, stand for one link.
    pub fn is_same(&self, other: &Self) -> bool {
        (&self.urls, &self.account, &self.credentials, &self.nkey_seed)
            == (&other.urls, &other.account, &other.credentials, &other.nkey_seed)
    }
}

impl Compression {
    /// Whether a link is compressed whose peer gives this mode in its INFO.
    pub fn is_used_with(&self, theirs: &str) -> bool {
        !matches!(
            (self, theirs),
            (Self::Off, _) | (_, "" | "off" | "not supported") | (Self::Accept, "accept")
        )
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    Uncompressed,
    Fast,
    Better,
    Best,
}

impl LinkOptions {
    pub fn port(&self, kind: Kind) -> Option<&Port> {
        match kind {
            Kind::Leaf => self.leaves.port.as_ref(),
            Kind::Route => self.cluster.as_ref().map(|cluster| &cluster.port),
            Kind::Gateway => self.gateway.as_ref().map(|gateway| &gateway.port),
        }
    }

    /// Whether this attempt to dial, counted from 1, is logged without `debug`.
    pub fn reports(&self, attempt: u32, was_linked: bool) -> bool {
        let every =
            if was_linked { self.reconnect_error_reports } else { self.connect_error_reports };
        attempt == 1 || attempt.is_multiple_of(every)
    }
}

impl Default for LinkOptions {
    fn default() -> Self {
        Self {
            cluster_name: None,
            cluster: None,
            gateway: None,
            leaves: Leaves::default(),
            connect_error_reports: 3600,
            reconnect_error_reports: 1,
            default_js_domain: BTreeMap::new(),
        }
    }
}

impl Default for Leaves {
    fn default() -> Self {
        Self {
            port: None,
            advertises: true,
            min_version: None,
            compression: Compression::Auto([10, 50, 100].map(Duration::from_millis).into()),
            isolates: false,
            remotes: Vec::new(),
            reconnect: Duration::from_secs(1),
            patience: Patience {
                ping_interval: Duration::from_secs(120),
                ping_max: 2,
                write_deadline: Duration::from_secs(10),
                write_timeout: WriteTimeout::Retry,
            },
        }
    }
}
