//! What the operator asked for: defaults, then the config file, then the flags.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

/// The settings of one server.
#[derive(Clone, Debug)]
pub struct Options {
    pub(crate) server_name: Option<String>,
    pub(crate) listen: Listen,
    /// The address that INFO names in place of `listen`. Port 0 stands for the one listened on.
    pub(crate) client_advertise: Option<Listen>,
    pub(crate) monitor: Option<Listen>,
    /// Empty, or a path that starts with `/` and does not end with one.
    pub(crate) http_base_path: String,
    pub(crate) limits: Limits,
    pub(crate) headers: bool,
    pub(crate) match_cache: bool,
    pub(crate) shards: ShardOptions,
    pub(crate) log: LogOptions,
    pub(crate) pid_file: Option<PathBuf>,
    pub(crate) ports_file_dir: Option<PathBuf>,
    pub(crate) tags: Vec<String>,
    pub(crate) metadata: BTreeMap<String, String>,
    pub(crate) config_file: Option<PathBuf>,
    pub(crate) config_digest: Option<String>,
}

/// A host, not yet resolved, and a port. Port 0 lets the kernel choose.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Listen {
    pub host: String,
    pub port: u16,
}

/// What one client, and all of them together, may ask of the server.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Limits {
    pub max_payload: usize,
    pub max_control_line: usize,
    /// Zero admits nobody.
    pub max_connections: usize,
    pub max_subscriptions: Option<usize>,
    pub max_sub_tokens: Option<usize>,
    pub max_pending: usize,
    pub write_deadline: Duration,
    pub write_timeout: WriteTimeout,
    pub ping_interval: Duration,
    pub ping_max: u32,
    /// Hold a publisher back for a subscriber that lags, instead of dropping what it would get.
    pub stall_fast_producers: bool,
}

/// What becomes of a client that misses `write_deadline`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WriteTimeout {
    Close,
    /// It stays for as long as it reads something within each deadline.
    Retry,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ShardOptions {
    pub count: Option<usize>,
    pub cpus: Option<Vec<usize>>,
    pub pin: bool,
    pub busy_poll: Duration,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct LogOptions {
    pub file: Option<PathBuf>,
    pub time: bool,
    pub time_utc: bool,
    pub debug: bool,
    pub trace: bool,
    /// Trace a message's headers, but not its payload.
    pub trace_headers_only: bool,
    pub max_traced_msg_len: Option<usize>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            server_name: None,
            listen: Listen { host: "0.0.0.0".into(), port: 4222 },
            client_advertise: None,
            monitor: None,
            http_base_path: String::new(),
            limits: Limits::default(),
            headers: true,
            match_cache: true,
            shards: ShardOptions { count: None, cpus: None, pin: true, busy_poll: Duration::ZERO },
            log: LogOptions {
                file: None,
                time: true,
                time_utc: false,
                debug: false,
                trace: false,
                trace_headers_only: false,
                max_traced_msg_len: None,
            },
            pid_file: None,
            ports_file_dir: None,
            tags: Vec::new(),
            metadata: BTreeMap::new(),
            config_file: None,
            config_digest: None,
        }
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_payload: 1 << 20,
            max_control_line: 4096,
            max_connections: 65_536,
            max_subscriptions: None,
            max_sub_tokens: None,
            max_pending: 64 << 20,
            write_deadline: Duration::from_secs(10),
            write_timeout: WriteTimeout::Close,
            ping_interval: Duration::from_secs(120),
            ping_max: 2,
            stall_fast_producers: true,
        }
    }
}
