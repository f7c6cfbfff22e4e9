//! Who a stream is.

use midge_storage::StreamKey;
use serde::{Deserialize, Serialize};

use crate::accounts::AccountId;
use crate::jetstream::api::Moment;
use crate::jetstream::config::StreamConfig;

/// What storage keeps as a stream's description.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Charter {
    /// By name, as ids last only while the server runs.
    pub account: String,
    pub created: Moment,
    pub config: StreamConfig,
}

impl Charter {
    pub fn encode(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("it is plain data")
    }

    pub fn decode(description: &[u8]) -> serde_json::Result<Self> {
        serde_json::from_slice(description)
    }
}

/// What a stream's consumers know of it.
pub struct Facts {
    pub key: StreamKey,
    pub account: AccountId,
    /// As committed.
    pub charter: Charter,
}
