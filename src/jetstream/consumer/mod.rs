//! A stream's consumers.

use std::ops::RangeInclusive;

use midge_shards::Instant;
use midge_storage::{AnnexKey, Failure, Removal, Stored, StreamSeq};
use serde::Serialize;

use super::Signal;
use super::api::{ApiError, Call};
use super::config::StreamConfig;
use super::context::{Context, World};
use super::stream::Facts;
use crate::protocol::Message;

#[derive(Clone, Debug, Serialize)]
pub struct ConsumerInfo {}

#[derive(Default)]
pub struct Consumers {}

impl Consumers {
    /// Goes on with those in the stream's annexes.
    pub fn resume(stream: &Facts, cx: &mut Context) -> Self {
        Self {}
    }

    /// Withdraws from the host, and answers whoever waits. Storage is left as it is.
    pub fn end(&mut self, stream: &Facts, is_deleted: bool, world: &mut World) {}

    /// Whether they can live with the stream's next configuration.
    pub fn check_stream_update(&self, stream: &Facts, next: &StreamConfig) -> Result<(), ApiError> {
        Ok(())
    }

    /// The stream's configuration has changed, its retention perhaps.
    pub fn stream_updated(&mut self, stream: &Facts, cx: &mut Context) {}

    /// Its verb is a `StreamVerb::Consumer`. All that the stream had before it has been applied.
    pub fn handle_call(&mut self, call: Call, stream: &Facts, cx: &mut Context) {
        call.answer(&mut cx.world, Err::<(), _>(ApiError::fixed(404, 10014, "consumer not found")));
    }

    /// A pull, an ack or an answer to flow control.
    pub fn handle_message(
        &mut self,
        part: u32,
        message: &Message,
        stream: &Facts,
        cx: &mut Context,
    ) {
    }

    pub fn handle_signal(&mut self, part: u32, signal: Signal, stream: &Facts, cx: &mut Context) {}

    /// Whether any would get a message on `subject`, for interest retention.
    pub fn want(&mut self, subject: &[u8]) -> bool {
        false
    }

    pub fn stored(&mut self, message: &Stored) {}

    /// Also for the messages that they gave up themselves.
    pub fn removed(&mut self, removal: Removal) {}

    /// A purge has been applied, and its removals have been reported.
    pub fn purged(&mut self, filter: &[u8], below: StreamSeq) {}

    /// Whether a removal that [`Consumers::run`] asked for has failed, so that it is asked again.
    pub fn removal_failed(&mut self) {}

    pub fn annex_settled(
        &mut self,
        annex: AnnexKey,
        outcome: Result<(), Failure>,
        stream: &Facts,
        world: &mut World,
    ) {
    }

    pub fn readable(&mut self) {}

    /// Does what is due and delivers. Adds to `spent` what retention no longer keeps, for the
    /// stream to propose.
    ///
    /// `has_unacknowledged` says that publishes which expect no ack are still to be committed. A
    /// pull that would end for want of messages waits for those.
    pub fn run(
        &mut self,
        spent: &mut Vec<RangeInclusive<StreamSeq>>,
        has_unacknowledged: bool,
        stream: &Facts,
        cx: &mut Context,
    ) {
    }

    /// Proposes this turn's entries. It follows the stream's removal of what is `spent`, so that an
    /// ack is never confirmed while its message could still come back.
    pub fn write(&mut self, stream: &Facts, cx: &mut Context) {}

    /// Whether none of their entries is under way.
    pub fn are_settled(&self) -> bool {
        true
    }

    pub fn deadline(&self) -> Instant {
        Instant::NEVER
    }

    pub fn await_room(&self) -> bool {
        false
    }

    pub fn count(&self) -> usize {
        0
    }

    /// By name.
    pub fn infos(&mut self, stream: &Facts, cx: &mut Context) -> Vec<ConsumerInfo> {
        Vec::new()
    }
}
