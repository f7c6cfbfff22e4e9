//! A stream's configuration, as it is on the wire. Once settled, -1 stands for no limit.

mod error;
mod lineage;
mod parts;
mod publishing;
mod settle;
mod source;
mod subjects;
mod update;

use serde::{Deserialize, Serialize};

pub use self::parts::{
    Compression, ConsumerLimits, Discard, PersistMode, Placement, Republish, Retention,
    StorageKind, SubjectTransform,
};
pub use self::settle::REPLICAS_MAX;
pub use self::source::{External, Source, short_hash};
use super::metadata::{self, Metadata};
use crate::jetstream::api::{ApiError, Nanos, decode_beside, is_default};

/// The fields are in nats-server's order.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct StreamConfig {
    pub name: String,
    #[serde(skip_serializing_if = "is_default")]
    pub description: String,
    #[serde(skip_serializing_if = "is_default")]
    pub subjects: Vec<String>,
    pub retention: Retention,
    pub max_consumers: i64,
    pub max_msgs: i64,
    pub max_bytes: i64,
    pub max_age: Nanos,
    pub max_msgs_per_subject: i64,
    #[serde(skip_serializing_if = "is_default")]
    pub max_msg_size: i32,
    pub discard: Discard,
    pub storage: StorageKind,
    pub num_replicas: i64,
    #[serde(skip_serializing_if = "is_default")]
    pub no_ack: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub duplicate_window: Nanos,
    #[serde(skip_serializing_if = "is_default")]
    pub placement: Option<Placement>,
    #[serde(skip_serializing_if = "is_default")]
    pub mirror: Option<Source>,
    #[serde(skip_serializing_if = "is_default")]
    pub sources: Vec<Source>,
    pub compression: Compression,
    #[serde(skip_serializing_if = "is_default")]
    pub first_seq: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub subject_transform: Option<SubjectTransform>,
    #[serde(skip_serializing_if = "is_default")]
    pub republish: Option<Republish>,
    pub allow_direct: bool,
    pub mirror_direct: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub discard_new_per_subject: bool,
    pub sealed: bool,
    pub deny_delete: bool,
    pub deny_purge: bool,
    pub allow_rollup_hdrs: bool,
    pub consumer_limits: ConsumerLimits,
    pub allow_msg_ttl: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub subject_delete_marker_ttl: Nanos,
    #[serde(skip_serializing_if = "is_default")]
    pub allow_msg_counter: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub allow_atomic: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub allow_msg_schedules: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub persist_mode: PersistMode,
    #[serde(skip_serializing_if = "is_default")]
    pub allow_batched: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub metadata: Metadata,
}

impl StreamConfig {
    /// Reads the body of a create or an update. Also returns whether it is pedantic.
    pub fn read(body: &[u8], is_strict: bool) -> Result<(Self, bool), ApiError> {
        decode_beside(body, is_strict, "pedantic")
    }

    /// As replies show it, with this server's version in its metadata.
    pub fn shown(&self) -> Self {
        let mut shown = self.clone();
        metadata::show(&mut shown.metadata);
        shown
    }

    /// Those that messages are removed for. A stream that discards new messages keeps the old ones
    /// even when an update leaves it over its size.
    pub fn discarding_limits(&self) -> midge_storage::Limits {
        match self.discard {
            Discard::Old => self.limits(),
            Discard::New => {
                midge_storage::Limits { max_messages: None, max_bytes: None, ..self.limits() }
            }
        }
    }

    pub fn limits(&self) -> midge_storage::Limits {
        let limit = |number: i64| u64::try_from(number).ok().filter(|number| *number > 0);
        midge_storage::Limits {
            max_messages: limit(self.max_msgs),
            max_bytes: limit(self.max_bytes),
            max_per_subject: limit(self.max_msgs_per_subject),
            max_age: self.max_age.positive(),
            duplicate_window: self.duplicate_window.positive().unwrap_or_default(),
            is_compressed: self.compression == Compression::S2,
        }
    }
}
