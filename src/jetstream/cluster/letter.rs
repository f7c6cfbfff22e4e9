//! What one server's JetStream tells another's, outside any group's log. Any letter may be lost.

use midge_raft::GroupId;
use serde::{Deserialize, Serialize};

use crate::jetstream::directory::Letter as DirectoryLetter;
use crate::jetstream::groups::{Letter as GroupsLetter, RepairLetter};
use crate::jetstream::memo::DIRECTORY;
use crate::jetstream::residents::Letter as StreamLetter;

/// It travels as JSON, so that a later release can add to it.
#[derive(Serialize, Deserialize)]
pub enum Letter {
    Directory(DirectoryLetter),
    /// It goes by way of the directory, which knows the stream's shard.
    Stream(GroupId, StreamLetter),
    /// For every shard.
    Groups(GroupsLetter),
    Repair(RepairLetter),
}

impl Letter {
    pub(super) fn shard(&self) -> Option<u16> {
        match self {
            Self::Directory(_) | Self::Stream(..) => Some(DIRECTORY.index() as u16),
            Self::Groups(_) => None,
            Self::Repair(letter) => letter.shard(),
        }
    }
}

/// For bytes in a letter: `#[serde(with = "base64")]`.
pub mod base64 {
    use base64::prelude::{BASE64_STANDARD, Engine};
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(bytes: &[u8], out: S) -> Result<S::Ok, S::Error> {
        out.serialize_str(&BASE64_STANDARD.encode(bytes))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<u8>, D::Error> {
        BASE64_STANDARD.decode(String::deserialize(from)?).map_err(D::Error::custom)
    }
}
