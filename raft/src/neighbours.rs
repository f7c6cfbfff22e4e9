//! The shards of other servers that have been heard of late. One word from a shard stands for the
//! heartbeats of all its quiet groups.

use std::collections::BTreeMap;

use crate::limits::SILENCE;
use crate::wire::Sender;
use crate::{ServerId, WireError};

const SHARDS_MAX: usize = 1 << 16;

#[derive(Default)]
pub(crate) struct Neighbours(BTreeMap<(ServerId, u16), Heard>);

struct Heard {
    run: u64,
    tick: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum News {
    None,
    Arrived,
    /// It has forgotten who leads, and may have other groups now.
    Restarted,
}

impl Neighbours {
    pub fn hear(&mut self, from: Sender, tick: u64) -> Result<News, WireError> {
        let key = (from.server, from.shard);
        if self.0.len() >= SHARDS_MAX && !self.0.contains_key(&key) {
            return Err(WireError::TooManySenders);
        }
        Ok(match self.0.insert(key, Heard { run: from.run, tick }) {
            None => News::Arrived,
            Some(before) if before.run != from.run => News::Restarted,
            Some(_) => News::None,
        })
    }

    pub fn has_server(&self, server: ServerId) -> bool {
        self.0.range((server, 0)..=(server, u16::MAX)).next().is_some()
    }

    pub fn take_silent(&mut self, tick: u64) -> Vec<(ServerId, u16)> {
        self.0.extract_if(.., |_, heard| tick - heard.tick >= SILENCE).map(|(key, _)| key).collect()
    }

    pub fn forget(&mut self, server: ServerId) {
        self.0.retain(|(other, _), _| *other != server);
    }
}
