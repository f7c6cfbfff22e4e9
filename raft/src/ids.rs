//! The names of groups and of places.

use std::fmt;

use serde::{Deserialize, Serialize};

/// The same on every server, and never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct GroupId(pub u64);

/// Outlives the server's restarts, and its store.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct ServerId(pub u64);

/// Where a batch is to go.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Address {
    pub server: ServerId,
    /// `None` is all of them. The server may no longer have this one.
    pub shard: Option<u16>,
}

impl fmt::Display for GroupId {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{:016x}", self.0)
    }
}

impl fmt::Display for ServerId {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{:016x}", self.0)
    }
}

impl Address {
    pub(crate) fn all(server: ServerId) -> Self {
        Self { server, shard: None }
    }
}
