//! JetStream on one shard: the streams that live there, with their consumers.
//!
//! It sees the rest of the server only as a [`Host`], and the disk only as a [`Storage`].

#![allow(unused)] // SEAM

mod api;
mod config;
mod consumer;
mod context;
mod host;
mod inbox;
pub mod limits;
mod meter;
mod stream;

use std::sync::Arc;

use midge_shards::{Instant, ShardId};
use midge_storage::{Storage, StreamImage, Time};

use crate::accounts::AccountId;
use crate::auth::exchange::Policy;
use crate::protocol::{ClientInfo, Message};
pub use api::is_call;
pub use config::{API_LEVEL, is_valid_name};
pub use host::{API_PREFIX, AUDIT_SUBJECT, Host, Inlet, Signal, Tap, Want, Watch};
pub use inbox::Inbox;

/// What one shard's JetStream tells another's. Those from one shard to another arrive in order,
/// each after the messages that were routed there before it.
pub enum Memo {
    Call(Box<api::Call>),
}

impl Memo {
    /// The bytes that it keeps alive.
    pub fn weight(&self) -> usize {
        todo!()
    }

    /// An API request, for the shard that it names. [`is_call`] has accepted its subject.
    pub fn call(
        account: AccountId,
        message: &Message,
        client: Option<ClientInfo>,
    ) -> (ShardId, Self) {
        todo!()
    }
}

/// What one shard starts with. It can be sent to that shard's thread.
pub struct Share {}

/// The server's limits where the settings name none.
#[derive(Clone, Copy, Debug)]
pub struct Capacity {
    pub memory: u64,
    pub file: u64,
}

/// Divides what was recovered among the shards.
pub fn share_out(
    policy: &Policy,
    shards: usize,
    streams: Vec<StreamImage>,
    capacity: Capacity,
    damage: Vec<String>,
) -> Vec<Share> {
    (0..shards).map(|_| Share {}).collect()
}

/// One shard's part of what monitoring shows.
#[derive(Clone, Debug, Default)]
pub struct Report {}

/// The moment of a turn.
#[derive(Clone, Copy)]
pub struct Clock {
    pub now: Instant,
    pub time: Time,
}

pub struct JetStream {}

impl JetStream {
    pub fn new(storage: Storage, share: Share, seed: u64) -> Self {
        Self {}
    }

    /// Handles what has come, applies what is committed, delivers, and starts the next commit.
    ///
    /// `inbox` is left empty. A `policy` that is not the last turn's is put in force first.
    pub fn turn(
        &mut self,
        clock: Clock,
        policy: &Arc<Policy>,
        inbox: &mut Inbox,
        host: &mut dyn Host,
    ) {
        todo!()
    }

    /// When a turn is next needed, if nothing comes. `has_room` is as [`Host::has_room`] will be.
    pub fn deadline(&self, has_room: bool) -> Instant {
        todo!()
    }

    /// Starts a clean stop: what has come is committed and answered, and then the store is closed.
    pub fn stop(&mut self) {
        todo!()
    }

    pub fn has_stopped(&self) -> bool {
        todo!()
    }
}
