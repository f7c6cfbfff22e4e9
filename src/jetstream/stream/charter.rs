//! Who a stream is.

use midge_raft::ServerId;
use midge_storage::{Storage, StreamKey};
use serde::{Deserialize, Serialize};

use crate::accounts::AccountId;
use crate::jetstream::Inlet;
use crate::jetstream::api::{Moment, is_default};
use crate::jetstream::archive::Invitation;
use crate::jetstream::config::StreamConfig;
use crate::jetstream::groups::{GroupId, Seat};
use crate::subject::{Pattern, is_valid_name};

/// What storage keeps as a stream's description.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Charter {
    /// By name, as ids last only while the server runs.
    pub account: String,
    pub created: Moment,
    pub config: StreamConfig,
    /// Rises with each change that a cluster's metadata commits.
    #[serde(default, skip_serializing_if = "is_default")]
    pub revision: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restore: Option<Box<Invitation>>,
}

impl Charter {
    /// For a stream that has had no revision, and is not being restored.
    pub fn new(account: &str, created: Moment, config: StreamConfig) -> Self {
        Self { account: account.into(), created, config, revision: 0, restore: None }
    }

    /// What logs and reports call the stream.
    pub fn title(&self) -> String {
        format!("{} > {}", self.account, self.config.name)
    }

    /// Keeps out the releases that would open such a stream as a plain one.
    pub fn mark_store(&self, storage: &mut Storage) {
        let config = &self.config;
        let has_duties =
            config.allow_msg_counter || config.allow_msg_schedules || config.has_markers();
        if has_duties || config.has_origins() {
            storage.raise_format();
        }
    }

    pub fn encode(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("it is plain data")
    }

    pub fn decode(description: &[u8]) -> serde_json::Result<Self> {
        serde_json::from_slice(description)
    }

    pub fn read(description: &[u8]) -> Result<Self, String> {
        let charter = Self::decode(description).map_err(|error| error.to_string())?;
        charter.check().map(|()| charter)
    }

    /// Checks only what routing relies on. What a release once accepted must open in every later one.
    pub fn check(&self) -> Result<(), String> {
        let is_bad = |subject: &&String| {
            Pattern::parse(subject.as_bytes()).is_none()
                || subject.contains([' ', '\t', '\r', '\n'])
        };
        match self.config.subjects.iter().find(is_bad) {
            Some(subject) => Err(format!("{subject:?} is not a subject")),
            None if !is_valid_name(&self.config.name) => Err("its name is not valid".into()),
            None => Ok(()),
        }
    }
}

/// What a stream's consumers know of it.
pub struct Facts {
    pub key: StreamKey,
    pub account: AccountId,
    /// As committed.
    pub charter: Charter,
    /// `None` on a standalone server.
    pub post: Option<Post>,
    /// A standalone server leads all its streams.
    pub is_leading: bool,
}

/// Where a replica stands in its cluster.
pub struct Post {
    pub group: GroupId,
    /// `None` after a restart, until the metadata has been applied.
    pub seat: Option<Seat>,
    pub leader: Option<ServerId>,
}

impl Facts {
    pub fn seat(&self) -> Option<&Seat> {
        self.post.as_ref()?.seat.as_ref()
    }

    #[inline]
    pub fn inlet(&self, part: u32) -> Inlet {
        Inlet { stream: self.key.0, part }
    }

    pub fn standalone(key: StreamKey, account: AccountId, charter: Charter) -> Self {
        Self { key, account, charter, post: None, is_leading: true }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_charter_must_be_fit_for_routing() {
        for (name, subject, is_fit) in
            [("S", "a.>", true), ("S", ">.a", false), ("S", "a b", false), ("S.>", "a", false)]
        {
            let config = json!({"name": name, "subjects": [subject]});
            let charter =
                json!({"account": "A", "created": "2026-01-01T00:00:00Z", "config": config});
            assert_eq!(Charter::read(charter.to_string().as_bytes()).is_ok(), is_fit, "{charter}");
        }
        assert!(Charter::read(b"{").is_err());
    }
}
