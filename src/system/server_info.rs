//! The `server` object that every event and system reply starts with.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::identity::{Identity, NATS_VERSION};
use crate::options::Options;

/// In `flags`.
const HAS_JETSTREAM: u64 = 1;

#[derive(Debug, Serialize)]
pub struct ServerInfo<'a> {
    name: &'a str,
    host: &'a str,
    id: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    cluster: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    domain: &'a str,
    ver: &'static str,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    tags: &'a [String],
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    metadata: &'a BTreeMap<String, String>,
    feature_flags: BTreeMap<&'static str, bool>,
    jetstream: bool,
    flags: u64,
    seq: u64,
    time: String,
}

impl<'a> ServerInfo<'a> {
    /// It takes the next number in the server's sequence.
    pub fn new(
        identity: &'a Identity,
        options: &'a Options,
        cluster: &'a str,
        time: jiff::Timestamp,
    ) -> Self {
        Self {
            name: &identity.name,
            host: &identity.host,
            id: &identity.id,
            cluster,
            domain: options.jetstream.as_ref().map_or("", |settings| &settings.domain),
            ver: NATS_VERSION,
            tags: &options.tags,
            metadata: &options.metadata,
            feature_flags: options.feature_flags(),
            jetstream: options.jetstream.is_some(),
            flags: if options.jetstream.is_some() { HAS_JETSTREAM } else { 0 },
            seq: identity.next_sequence(),
            time: time.to_string(),
        }
    }

    pub fn without_jetstream(self) -> Self {
        Self { jetstream: false, flags: self.flags & !HAS_JETSTREAM, ..self }
    }
}
