//! The one authentication path.

use std::sync::Arc;

use midge_shards::ShardId;

use super::exchange::{Order, Policy, Request};
use crate::identity::Identity;
use crate::options::Options;

pub type Orders = Box<dyn Fn(ShardId, Order) + Send>;

/// Dropping it stops its threads.
pub struct Authority {
    desk: Desk,
}

#[derive(Clone, Debug)]
pub struct Desk {}

impl Authority {
    /// Builds the first policy, and starts the threads. `key` is the server's.
    pub fn start(
        _options: Arc<Options>,
        _identity: Arc<Identity>,
        _key: nkeys::KeyPair,
        _orders: Orders,
        _shards: usize,
    ) -> Result<(Self, Arc<Policy>), String> {
        Err("the authority is not built yet".into())
    }

    pub fn desk(&self) -> Desk {
        self.desk.clone()
    }

    /// Changes everything or nothing. Returns when the policy and every revision have been sent.
    pub fn reload(&self, _options: Arc<Options>) -> Result<(), String> {
        Err("the authority is not built yet".into())
    }
}

impl Desk {
    pub fn send(&self, _request: Request) {}
}
