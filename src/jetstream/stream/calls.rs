//! The API calls that a stream answers by itself. Each sees all that came before it.
//!
//! One that removes messages is an entry, so it has its place in the log. The others are put off
//! until the entries before them have settled, and their barrier has passed, while later publishes
//! go ahead. How many calls can be waiting is bounded where they enter the server.

use super::Stream;
use super::error::StreamError;
use super::info::InfoRequest;
use super::intake::Request;
use super::life::Phase;
use super::read::GetRequest;
use super::removal::{DeleteRequest, PurgeRequest};
use super::warrant::Round;
use crate::jetstream::api::{ApiError, Call, ConsumerVerb, StreamVerb, Verb};
use crate::jetstream::context::{Context, World};

/// How many calls are answered in one turn.
const SLICE: usize = 64;

/// A call that waits for the pipeline to reach a position.
pub struct Deferred {
    after: usize,
    round: Round,
    pub call: Call,
    /// If that has been decided already.
    refusal: Option<ApiError>,
}

/// Finds what is wrong with a request that has no stream to answer it.
pub fn vet(verb: &StreamVerb, call: &Call, world: &World) -> Result<(), ApiError> {
    match verb {
        StreamVerb::Purge => PurgeRequest::read(call, world).map(drop),
        StreamVerb::MessageDelete => DeleteRequest::read(call, world).map(drop),
        StreamVerb::MessageGet => GetRequest::read(call, world).map(drop),
        StreamVerb::Snapshot => super::backup::Request::read(call, world).map(drop),
        StreamVerb::StepDown => Ok(()),
        _ => call.request::<InfoRequest>(world).map(drop),
    }
}

impl Stream {
    /// Its verb is a `Verb::Stream`.
    pub fn handle_call(&mut self, call: Call, cx: &mut Context) {
        if self.life.phase != Phase::Open && self.facts.post.is_some() {
            return call.retry(&mut cx.world);
        } else if self.life.phase != Phase::Open {
            return call.refuse(&mut cx.world, StreamError::Offline.into());
        }
        let round = self.warrant.want();
        if self.waiting.is_empty() && self.life.is_steady() && self.can_start(&call, round) {
            self.start_call(call, round, cx);
        } else {
            self.waiting.push(Request::Call(Box::new(call), round), []);
        }
    }

    pub(super) fn can_start(&self, call: &Call, round: Round) -> bool {
        match &call.verb {
            Verb::Stream(StreamVerb::Purge | StreamVerb::MessageDelete) => !self.office.is_stalled,
            // Whether a message is wanted is decided when it is proposed. So none may be in flight
            // when a consumer that would have wanted it takes its place in the stream.
            Verb::Stream(StreamVerb::Consumer(ConsumerVerb::Create { .. })) => {
                !self.rules.needs_interest || self.can_serve(round)
            }
            _ => true,
        }
    }

    fn can_serve(&self, round: Round) -> bool {
        self.pipeline.is_empty() && self.calls.is_empty() && self.warrant.covers(round)
    }

    pub(super) fn start_call(&mut self, call: Call, round: Round, cx: &mut Context) {
        match call.verb {
            Verb::Stream(StreamVerb::Purge) => self.purge(call, round, cx),
            Verb::Stream(StreamVerb::MessageDelete) => self.delete_message(call, round, cx),
            Verb::Stream(StreamVerb::StepDown) => self.step_down(call, cx),
            _ if self.can_serve(round) => self.serve(call, cx),
            _ => self.defer(call, round, None),
        }
    }

    /// For a refusal that turns on the stream's state.
    pub(super) fn decline(&mut self, call: Call, round: Round, why: ApiError, world: &mut World) {
        if self.warrant.covers(round) {
            call.refuse(world, why);
        } else {
            self.defer(call, round, Some(why));
        }
    }

    fn defer(&mut self, call: Call, round: Round, refusal: Option<ApiError>) {
        let after = self.pipeline.positions().end;
        self.calls.push_back(Deferred { after, round, call, refusal });
    }

    pub(super) fn has_due_call(&self) -> bool {
        self.calls.front().is_some_and(|call| {
            call.after <= self.pipeline.positions().start && self.warrant.covers(call.round)
        })
    }

    pub(super) fn serve_due_calls(&mut self, cx: &mut Context) {
        for _ in 0..SLICE {
            if !self.has_due_call() {
                break;
            }
            let Deferred { call, refusal, .. } = self.calls.pop_front().expect("it is due");
            match refusal {
                Some(error) => call.refuse(&mut cx.world, error),
                None => self.serve(call, cx),
            }
        }
    }

    fn serve(&mut self, call: Call, cx: &mut Context) {
        match call.verb {
            Verb::Stream(StreamVerb::Info) => self.start_info(call, cx),
            Verb::Stream(StreamVerb::MessageGet) => self.reads.get(call, &self.facts, cx),
            Verb::Stream(StreamVerb::Snapshot) => self.start_backup(call, &mut cx.world),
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
