//! The API calls that a stream answers by itself. Each sees all that came before it.
//!
//! One that removes messages is an entry, so it has its place in the log. The others are put off
//! until the entries before them have settled, while later publishes go ahead. How many calls can
//! be waiting is bounded where they enter the server.

use super::Stream;
use super::error::StreamError;
use super::info::InfoRequest;
use super::intake::Request;
use super::life::Phase;
use super::read::GetRequest;
use super::removal::{DeleteRequest, PurgeRequest};
use crate::jetstream::api::{ApiError, Call, ConsumerVerb, StreamVerb, Verb};
use crate::jetstream::context::{Context, World};

/// How many calls are answered in one turn.
const SLICE: usize = 64;

/// A call that waits for the pipeline to reach a position.
pub struct Deferred {
    after: usize,
    call: Call,
}

/// Finds what is wrong with a request that has no stream to answer it.
pub fn vet(verb: &StreamVerb, call: &Call, world: &World) -> Result<(), ApiError> {
    match verb {
        StreamVerb::Purge => PurgeRequest::read(call, world).map(drop),
        StreamVerb::MessageDelete => DeleteRequest::read(call, world).map(drop),
        StreamVerb::MessageGet => GetRequest::read(call, world).map(drop),
        StreamVerb::StepDown => Ok(()),
        _ => call.request::<InfoRequest>(world).map(drop),
    }
}

impl Stream {
    /// Its verb is a `Verb::Stream`.
    pub fn handle_call(&mut self, call: Call, cx: &mut Context) {
        if self.life.phase != Phase::Open {
            return call.refuse(&mut cx.world, StreamError::Offline.into());
        }
        if self.waiting.is_empty() && self.life.is_steady() && self.can_start(&call) {
            self.start_call(call, cx);
        } else {
            self.waiting.push(Request::Call(Box::new(call)), []);
        }
    }

    /// Whether a message is wanted is decided when it is proposed. So none may be in flight when a
    /// consumer that would have wanted it takes its place in the stream.
    pub(super) fn can_start(&self, call: &Call) -> bool {
        let adds_interest = self.rules.needs_interest
            && matches!(call.verb, Verb::Stream(StreamVerb::Consumer(ConsumerVerb::Create { .. })));
        !adds_interest || self.pipeline.is_empty() && self.calls.is_empty()
    }

    pub(super) fn start_call(&mut self, call: Call, cx: &mut Context) {
        match call.verb {
            Verb::Stream(StreamVerb::Purge) => self.purge(call, cx),
            Verb::Stream(StreamVerb::MessageDelete) => self.delete_message(call, cx),
            _ if self.pipeline.is_empty() && self.calls.is_empty() => self.serve(call, cx),
            _ => self.calls.push_back(Deferred { after: self.pipeline.positions().end, call }),
        }
    }

    pub(super) fn has_due_call(&self) -> bool {
        self.calls.front().is_some_and(|call| call.after <= self.pipeline.positions().start)
    }

    pub(super) fn serve_due_calls(&mut self, cx: &mut Context) {
        let settled = self.pipeline.positions().start;
        for _ in 0..SLICE {
            let Some(due) = self.calls.pop_front_if(|call| call.after <= settled) else { break };
            self.serve(due.call, cx);
        }
    }

    fn serve(&mut self, call: Call, cx: &mut Context) {
        match call.verb {
            Verb::Stream(StreamVerb::Info) => self.start_info(call, cx),
            Verb::Stream(StreamVerb::MessageGet) => self.reads.get(call, &self.facts, cx),
            _ => self.consumers.handle_call(call, &self.facts, cx),
        }
    }

    pub(super) fn refuse_calls(&mut self, error: &StreamError, world: &mut World) {
        self.reads.end(error, &self.facts, world);
        let listings = self.listings.drain(..).map(|listing| listing.call);
        for call in listings.chain(self.calls.drain(..).map(|it| it.call)) {
            call.refuse(world, error.clone().into());
        }
    }
}
