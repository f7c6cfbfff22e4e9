//! `STREAM.PURGE` and `STREAM.MSG.DELETE`.

use std::borrow::Cow;

use midge_storage::{Change, Failure, StreamSeq};
use serde::Deserialize;
use serde_json::json;

use super::Stream;
use super::error::StreamError;
use super::pipeline::Step;
use super::warrant::Round;
use crate::jetstream::api::{ApiError, Call};
use crate::jetstream::context::{Context, World};
use crate::subject::Pattern;

const EVERYTHING: &str = ">";

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct PurgeRequest {
    filter: String,
    seq: u64,
    keep: u64,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct DeleteRequest {
    seq: u64,
    no_erase: bool,
}

/// One in flight.
pub struct Purge {
    pub call: Call,
    request: PurgeRequest,
}

/// One in flight.
pub struct Deletion {
    pub call: Call,
    seq: StreamSeq,
}

impl PurgeRequest {
    pub fn read(call: &Call, world: &World) -> Result<Self, ApiError> {
        let mut request: Self = call.request(world)?.unwrap_or_default();
        if request.filter.is_empty() {
            request.filter = EVERYTHING.into();
        }
        if request.seq > 0 && request.keep > 0 { Err(ApiError::BAD_REQUEST) } else { Ok(request) }
    }
}

impl DeleteRequest {
    pub fn read(call: &Call, world: &World) -> Result<Self, ApiError> {
        call.request(world)?.ok_or(ApiError::BAD_REQUEST)
    }
}

impl Stream {
    pub(super) fn purge(&mut self, call: Call, round: Round, cx: &mut Context) {
        let request = match self.read_purge(&call, &cx.world) {
            Ok(request) => request,
            Err(error) => return self.decline(call, round, error, &mut cx.world),
        };
        let (filter, seq, keep) = (request.filter.clone(), StreamSeq(request.seq), request.keep);
        if Pattern::parse(filter.as_bytes()).is_none() {
            return answer_purge(call, 0, &mut cx.world);
        }
        if filter == EVERYTHING {
            // A purge beyond the end is how a stream is made to go on from a later sequence. The
            // skip goes first, so that the purge's answer stands for both.
            self.skip_to(seq.previous(), cx);
        }
        let next = self.overlay.last(cx.storage.index(self.facts.key)).0.next();
        let below = if seq == StreamSeq::ZERO { next } else { seq.min(next) };
        let step = Step::Purge(Box::new(Purge { call, request }));
        self.propose(&Change::Purge { filter: filter.as_bytes(), below, keep }, step, cx);
    }

    fn read_purge(&self, call: &Call, world: &World) -> Result<PurgeRequest, ApiError> {
        let (request, config) = (PurgeRequest::read(call, world)?, self.config());
        if config.sealed {
            Err(StreamError::Sealed.into())
        } else if config.deny_purge {
            Err(StreamError::PurgeDenied.into())
        } else {
            Ok(request)
        }
    }

    pub(super) fn purge_settled(
        &mut self,
        Purge { call, request }: Purge,
        outcome: Result<u64, Failure>,
        world: &mut World,
    ) {
        match outcome {
            Ok(purged) => {
                self.consumers.purged(request.filter.as_bytes());
                self.was_emptied |= request.filter == EVERYTHING && request.seq + request.keep == 0;
                answer_purge(call, purged, world);
            }
            Err(failure) => call.refuse(world, StreamError::PurgeFailed(failure).into()),
        }
    }

    pub(super) fn delete_message(&mut self, call: Call, round: Round, cx: &mut Context) {
        let request = match self.read_delete(&call, cx) {
            Ok(request) => request,
            Err(error) => return self.decline(call, round, error, &mut cx.world),
        };
        let seq = StreamSeq(request.seq);
        let change = match request.no_erase {
            true => Change::Remove(Cow::Owned(vec![seq..=seq])),
            false => Change::Erase(seq),
        };
        self.propose(&change, Step::Delete(Box::new(Deletion { call, seq })), cx);
    }

    fn read_delete(&self, call: &Call, cx: &Context) -> Result<DeleteRequest, ApiError> {
        let request = DeleteRequest::read(call, &cx.world)?;
        let (seq, index) = (StreamSeq(request.seq), cx.storage.index(self.facts.key));
        let (last, _) = self.overlay.last(index);
        let is_in_flight = seq > index.last_seq() && seq <= last;
        let error = if self.config().sealed {
            StreamError::Sealed
        } else if self.config().deny_delete {
            StreamError::DeleteDenied
        } else if is_in_flight || index.contains(seq) {
            return Ok(request);
        } else if self.rules.uses_disk() && seq > last {
            // nats-server words these differently for files, and clients show its words.
            StreamError::AfterLast
        } else if self.rules.uses_disk() && seq < index.first_seq() {
            StreamError::BeforeFirst
        } else {
            StreamError::SeqNotFound(seq)
        };
        Err(error.into())
    }
}

fn answer_purge(call: Call, purged: u64, world: &mut World) {
    call.answer(world, Ok(json!({ "success": true, "purged": purged })));
}

impl Deletion {
    pub fn settled(self, outcome: Result<u64, Failure>, world: &mut World) {
        let call = self.call;
        match outcome {
            Ok(0) => call.refuse(world, StreamError::SeqNotFound(self.seq).into()),
            Ok(_) => call.answer(world, Ok(json!({ "success": true }))),
            Err(failure) => call.refuse(world, StreamError::DeleteFailed(failure).into()),
        }
    }
}
