//! What the operator allows JetStream on this server.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use midge_storage::Cipher;

use crate::protocol::Secret;

/// The `jetstream` block, and the flags.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Settings {
    /// The directory that holds the store, its last `jetstream` included.
    pub store_dir: PathBuf,
    /// `None` leaves it to the machine: three quarters of its memory, or of its free disk.
    pub max_memory: Option<u64>,
    pub max_file: Option<u64>,
    pub domain: String,
    /// `None` flushes before each acknowledgement.
    pub sync_interval: Option<Duration>,
    pub limits: ServerLimits,
    pub cluster: ClusterSettings,
    /// By `NAME` or `ACCOUNT/NAME`, the shard that a stream must live on.
    pub pins: BTreeMap<String, usize>,
    /// `None` leaves the store unencrypted.
    pub keys: Option<Keys>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Keys {
    pub key: Secret,
    pub previous: Option<Secret>,
    pub cipher: Cipher,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ClusterSettings {
    /// The server shares JetStream with others. Otherwise it is standalone, and the rest is unused.
    pub is_on: bool,
    /// It has a leaf link of the system account, by which it joins a hub in the same domain.
    pub may_extend: bool,
    /// No two replicas of a stream go to servers with the same tag that starts with this.
    pub unique_tag: String,
    /// The bytes of snapshots that may be on their way to other servers.
    pub max_outstanding_catchup: Option<usize>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct ServerLimits {
    /// A request with an unknown field is refused.
    pub is_strict: bool,
    pub max_request_batch: Option<u64>,
    pub max_ack_pending: Option<u64>,
    pub max_duplicate_window: Option<Duration>,
    /// What one stream may have waiting, before it refuses more.
    pub max_buffered_messages: usize,
    pub max_buffered_bytes: usize,
    /// API requests that may wait.
    pub max_queued_requests: usize,
    /// The streams and consumers with more than one replica that a server may be given.
    pub max_ha_assets: Option<u64>,
    /// The consumers of a stream for which neither it nor its account has a limit.
    pub default_max_consumers: Option<u64>,
    pub batch: BatchLimits,
}

/// For batch publishing. `None` is the default, which is not the same for atomic and fast batches.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct BatchLimits {
    pub max_open_per_stream: Option<usize>,
    pub max_open: Option<usize>,
    /// Of an atomic batch.
    pub max_messages: Option<usize>,
    /// How long one may go without a message.
    pub timeout: Option<Duration>,
}

impl Default for ServerLimits {
    fn default() -> Self {
        Self {
            is_strict: true,
            max_request_batch: None,
            max_ack_pending: None,
            max_duplicate_window: None,
            // Far above nats-server's. Publishers are held back long before, and one that is held
            // must not be refused as well, however small its messages.
            max_buffered_messages: 16 << 20,
            max_buffered_bytes: 512 << 20,
            max_queued_requests: 10_000,
            max_ha_assets: None,
            default_max_consumers: None,
            batch: BatchLimits::default(),
        }
    }
}
