//! One stream: it decides what to propose, and answers for what is committed.

use midge_shards::Instant;
use midge_storage::{AnnexKey, Failure, Removal, Storage, Stored, StreamKey, StreamSeq};
use serde::{Deserialize, Serialize};

use super::Signal;
use super::api::{ApiError, Call, Moment};
use super::config::StreamConfig;
use super::consumer::Consumers;
use super::context::{Context, World};
use super::meter::Meters;
use crate::accounts::AccountId;
use crate::auth::exchange::Peer;
use crate::protocol::Message;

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

#[derive(Clone, Debug, Serialize)]
pub struct StreamInfo {
    pub config: StreamConfig,
    pub created: Moment,
    pub state: StreamState,
    pub ts: Moment,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct StreamState {
    pub messages: u64,
    pub bytes: u64,
    pub consumer_count: usize,
}

pub struct Stream {
    pub facts: Facts,
    pub consumers: Consumers,
}

/// Whoever calls any of these calls [`Stream::run`] later in the turn.
impl Stream {
    /// It subscribes, and is announced, once that is committed. If it fails it has ended.
    pub fn create(account: AccountId, charter: Charter, meters: Meters, cx: &mut Context) -> Self {
        todo!()
    }

    /// Goes on with one that storage has, and with its consumers.
    pub fn resume(facts: Facts, meters: Meters, cx: &mut Context) -> Self {
        todo!()
    }

    /// `config` has been settled against the one that will be in force by then.
    pub fn update(&mut self, config: StreamConfig, cx: &mut Context) {
        todo!()
    }

    pub fn delete(&mut self, cx: &mut Context) {
        todo!()
    }

    /// Takes no more input, and ends once all under way is settled. Storage keeps the stream.
    pub fn suspend(&mut self, cx: &mut Context) {
        todo!()
    }

    /// How the next of `create`, `update` and `delete` came out. They end in order.
    pub fn take_outcome(&mut self) -> Option<Result<(), ApiError>> {
        todo!()
    }

    /// It has withdrawn from the host and the meters, and is to be dropped in this turn.
    pub fn has_ended(&self) -> bool {
        todo!()
    }

    /// Its verb is a `Verb::Stream`.
    pub fn handle_call(&mut self, call: Call, cx: &mut Context) {
        todo!()
    }

    pub fn handle_message(&mut self, part: u32, from: Peer, message: &Message, cx: &mut Context) {
        todo!()
    }

    pub fn handle_signal(&mut self, part: u32, signal: Signal, cx: &mut Context) {
        todo!()
    }

    pub fn stored(&mut self, message: &Stored, previous: StreamSeq, world: &mut World) {
        todo!()
    }

    pub fn removed(&mut self, removal: Removal) {
        todo!()
    }

    pub fn settled(&mut self, outcome: Result<u64, Failure>, world: &mut World) {
        todo!()
    }

    pub fn annex_settled(
        &mut self,
        annex: AnnexKey,
        outcome: Result<(), Failure>,
        world: &mut World,
    ) {
        todo!()
    }

    pub fn readable(&mut self) {
        todo!()
    }

    /// Does what is due, after storage has been polled and before it is told to submit.
    pub fn run(&mut self, cx: &mut Context) {
        todo!()
    }

    /// When it must run next, if nothing comes. It is asked after each run.
    pub fn deadline(&self) -> Instant {
        todo!()
    }

    /// It has more to deliver, and is to run as soon as the host has room.
    pub fn awaits_room(&self) -> bool {
        todo!()
    }

    pub fn info(&self, cx: &Context) -> StreamInfo {
        todo!()
    }
}
