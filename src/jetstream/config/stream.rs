//! A stream's configuration, as it is on the wire. Once settled, -1 stands for no limit.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::jetstream::api::{ApiError, Nanos};
use crate::jetstream::limits::{ServerLimits, Tier};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct StreamConfig {
    pub name: String,
    pub description: String,
    pub subjects: Vec<String>,
    pub retention: Retention,
    pub max_consumers: i64,
    pub max_msgs: i64,
    pub max_bytes: i64,
    pub max_age: Nanos,
    pub max_msgs_per_subject: i64,
    pub max_msg_size: i32,
    pub discard: Discard,
    pub storage: StorageKind,
    pub num_replicas: i64,
    pub no_ack: bool,
    pub duplicate_window: Nanos,
    pub first_seq: u64,
    pub subject_transform: Option<SubjectTransform>,
    pub republish: Option<Republish>,
    pub allow_direct: bool,
    pub discard_new_per_subject: bool,
    pub sealed: bool,
    pub deny_delete: bool,
    pub deny_purge: bool,
    pub allow_rollup_hdrs: bool,
    pub persist_mode: PersistMode,
    pub metadata: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Retention {
    #[default]
    Limits,
    Interest,
    WorkQueue,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Discard {
    #[default]
    Old,
    New,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum StorageKind {
    #[default]
    File,
    Memory,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PersistMode {
    #[default]
    Default,
    Async,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SubjectTransform {
    pub src: String,
    pub dest: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Republish {
    pub src: String,
    pub dest: String,
    pub headers_only: bool,
}

impl StreamConfig {
    /// Reads the body of a create or an update. Also returns whether it is pedantic.
    pub fn read(body: &[u8], is_strict: bool) -> Result<(Self, bool), ApiError> {
        todo!()
    }

    /// Fills in the defaults, and checks all that does not depend on other streams.
    pub fn settle(self, is_pedantic: bool, server: &ServerLimits) -> Result<Self, ApiError> {
        todo!()
    }

    /// Checks that a settled configuration may replace `old`, and returns what then holds.
    pub fn settle_update(self, old: &Self) -> Result<Self, ApiError> {
        todo!()
    }

    /// As replies show it, with this server's version in its metadata.
    pub fn shown(&self) -> Self {
        todo!()
    }

    pub fn limits(&self) -> midge_storage::Limits {
        todo!()
    }
}
