//! The origin of a mirror, or one of a stream's sources.

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::subjects::or_all;
use super::{StreamConfig, SubjectTransform};
use crate::jetstream::api::{Moment, is_default};

pub(super) const API: &str = "$JS.API";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Source {
    pub name: String,
    #[serde(skip_serializing_if = "is_default")]
    pub opt_start_seq: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub opt_start_time: Option<Moment>,
    #[serde(skip_serializing_if = "is_default")]
    pub filter_subject: String,
    #[serde(skip_serializing_if = "is_default")]
    pub subject_transforms: Vec<SubjectTransform>,
    #[serde(skip_serializing_if = "is_default")]
    pub external: Option<External>,
    #[serde(skip_serializing_if = "is_default")]
    pub consumer: Option<SourceConsumer>,
}

/// The prefixes by which another account's or another domain's JetStream is reached.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct External {
    pub api: String,
    pub deliver: String,
}

/// A durable consumer that the user has made at the origin.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SourceConsumer {
    #[serde(skip_serializing_if = "is_default")]
    pub name: String,
    #[serde(skip_serializing_if = "is_default")]
    pub deliver_subject: String,
}

impl StreamConfig {
    #[inline]
    pub fn has_origins(&self) -> bool {
        self.mirror.is_some() || !self.sources.is_empty()
    }

    /// Its mirror, or its sources.
    pub fn origins(&self) -> impl Iterator<Item = &Source> {
        self.mirror.iter().chain(&self.sources)
    }
}

impl Source {
    /// What stands for `$JS.API` in calls to the origin.
    pub fn api(&self) -> &str {
        self.external.as_ref().map(|it| &*it.api).filter(|api| !api.is_empty()).unwrap_or(API)
    }

    /// The patterns that it takes. There is at least one.
    pub fn filters(&self) -> Vec<&str> {
        match &self.subject_transforms[..] {
            [] => vec![or_all(&self.filter_subject)],
            transforms => transforms.iter().map(|it| or_all(&it.src)).collect(),
        }
    }

    /// What tells it from a stream's other sources, as `Nats-Stream-Source` spells it: the origin,
    /// the filters and the destinations, with a space between them. Positions are kept by it.
    pub fn identity(&self) -> String {
        let external = self.external.as_ref().map(|it| format!(":{}", short_hash(&it.api)));
        let consumer = self.consumer.as_ref().map(|it| format!(":C={}", short_hash(&it.name)));
        let destinations: Vec<_> =
            self.subject_transforms.iter().map(|it| or_all(&it.dest)).collect();
        format!(
            "{}{}{} {} {}",
            self.name,
            external.unwrap_or_default(),
            consumer.unwrap_or_default(),
            self.filters().join("\x0c"),
            or_all(&destinations.join("\x0c")),
        )
    }
}

/// The one in nats-server's headers and consumer names, which a stream that moves here must keep.
pub fn short_hash(text: &str) -> String {
    const DIGITS: &[u8] = b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";
    let digit = |byte: &u8| char::from(DIGITS[usize::from(*byte) % DIGITS.len()]);
    Sha256::digest(text)[..8].iter().map(digit).collect()
}
