//! The sizes and times that connections are held to.

use std::time::Duration;

/// What one client, and all of them together, may ask of the server.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Limits {
    pub max_payload: usize,
    pub max_control_line: usize,
    /// Zero admits nobody.
    pub max_connections: usize,
    pub max_subscriptions: Option<usize>,
    pub max_sub_tokens: Option<usize>,
    /// How many closed connections monitoring remembers.
    pub max_closed_clients: usize,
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
pub enum WriteTimeout {
    Close,
    /// It stays for as long as it reads something within each deadline.
    Retry,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_payload: 1 << 20,
            max_control_line: 4096,
            max_connections: 65_536,
            max_subscriptions: None,
            max_sub_tokens: None,
            max_closed_clients: 10_000,
            max_pending: 64 << 20,
            write_deadline: Duration::from_secs(10),
            write_timeout: WriteTimeout::Close,
            ping_interval: Duration::from_secs(120),
            ping_max: 2,
            stall_fast_producers: true,
        }
    }
}
