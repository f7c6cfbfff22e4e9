//! The requests and answers of the API's `CONSUMER` calls.

use serde::{Deserialize, Serialize};

use super::create::Request;
use super::order::Order;
use crate::jetstream::api::{ApiError, Call, ConsumerVerb, StreamVerb, Verb};
use crate::jetstream::context::World;

const NAMES_PER_PAGE: usize = 1024;
const INFOS_PER_PAGE: usize = 256;

pub const SUCCESS: Success = Success { success: true };

#[derive(Serialize)]
pub struct Success {
    success: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PageRequest {
    offset: i64,
}

#[derive(Serialize)]
pub struct Page<T> {
    total: usize,
    offset: usize,
    limit: usize,
    pub consumers: Vec<T>,
    /// The names of those whose leaders have not answered.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub missing: Vec<String>,
}

impl<T> Page<T> {
    /// The one that a call for names or for a list asks for, of `all`.
    pub fn of(all: Vec<T>, call: &Call, world: &World) -> Result<Self, ApiError> {
        let asked = call.request::<PageRequest>(world)?.unwrap_or_default().offset;
        let (total, is_list) = (all.len(), matches!(verb_of(call), ConsumerVerb::List));
        let offset = usize::try_from(asked).unwrap_or(0).min(total);
        let limit = if is_list { INFOS_PER_PAGE } else { NAMES_PER_PAGE };
        let consumers = all.into_iter().skip(offset).take(limit).collect();
        Ok(Self { total, offset, limit, consumers, missing: Vec::new() })
    }

    pub fn filter_map<U>(self, show: impl FnMut(T) -> Option<U>) -> Page<U> {
        let Self { total, offset, limit, consumers, missing } = self;
        let consumers = consumers.into_iter().filter_map(show).collect();
        Page { total, offset, limit, consumers, missing }
    }
}

/// For a call that is known to be about consumers.
pub fn verb_of(call: &Call) -> &ConsumerVerb {
    match &call.verb {
        Verb::Stream(StreamVerb::Consumer(verb)) => verb,
        _ => unreachable!("the stream answers its own calls"),
    }
}

/// Finds what is wrong with a request that has no stream to answer it.
pub fn vet(verb: &ConsumerVerb, call: &Call, world: &World) -> Result<(), ApiError> {
    match verb {
        ConsumerVerb::Create { .. } => Request::read(call, world).map(drop),
        ConsumerVerb::Names | ConsumerVerb::List => call.request::<PageRequest>(world).map(drop),
        ConsumerVerb::Info(_) | ConsumerVerb::Delete(_) => call.expect_empty(),
        ConsumerVerb::Pause(_) | ConsumerVerb::Reset(_) | ConsumerVerb::Unpin(_) => {
            Order::read(call, world).map(drop)
        }
        ConsumerVerb::StepDown(_) => Ok(()),
    }
}
