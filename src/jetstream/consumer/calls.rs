//! The `CONSUMER` calls of the API.

use serde::{Deserialize, Serialize};

use super::Consumers;
use super::create::{Address, Request};
use super::error::ConsumerError;
use super::key::Key;
use super::member::ConsumerInfo;
use crate::jetstream::api::{ApiError, Call, ConsumerVerb, StreamVerb, Verb};
use crate::jetstream::context::{Context, World};
use crate::jetstream::stream::Facts;

const NAMES_PER_PAGE: usize = 1024;
const INFOS_PER_PAGE: usize = 256;

#[derive(Default, Deserialize)]
#[serde(default)]
struct PageRequest {
    offset: i64,
}

#[derive(Serialize)]
struct Page<T> {
    total: usize,
    offset: usize,
    limit: usize,
    consumers: Vec<T>,
}

/// Finds what is wrong with a request that has no stream to answer it.
pub fn vet(verb: &ConsumerVerb, call: &Call, world: &World) -> Result<(), ApiError> {
    match verb {
        ConsumerVerb::Create { name, filter, is_old_durable } => {
            let (name, filter) = (name.as_deref(), filter.as_deref());
            let address = Address { name, filter, is_old_durable: *is_old_durable };
            Request::read(&call.body, &call.stream, address, world).map(drop)
        }
        ConsumerVerb::Names | ConsumerVerb::List => call.request::<PageRequest>(world).map(drop),
        ConsumerVerb::Info(_) | ConsumerVerb::Delete(_) => call.expect_empty(),
        ConsumerVerb::StepDown(_) => Ok(()),
    }
}

impl Consumers {
    /// Its verb is a `StreamVerb::Consumer`. All that the stream had before it has been applied.
    pub fn handle_call(&mut self, call: Call, stream: &Facts, cx: &mut Context) {
        let Verb::Stream(StreamVerb::Consumer(verb)) = &call.verb else {
            unreachable!("the stream answers its own calls");
        };
        self.catch_up(stream, cx);
        if let ConsumerVerb::Info(name) = verb
            && let Some(key) = self.roster.named(name)
        {
            // The pulls and messages that came before the call are to show in its answer.
            self.visit(key, stream, cx);
        }
        match verb {
            ConsumerVerb::Create { name, filter, is_old_durable } => {
                let (name, filter) = (name.as_deref(), filter.as_deref());
                let address = Address { name, filter, is_old_durable: *is_old_durable };
                match self.create(address, &call.body, stream, cx) {
                    Ok(key) => self.wake(key).confirm(call),
                    Err(error) => call.refuse(&mut cx.world, error),
                }
            }
            ConsumerVerb::Info(name) => match self.find(name, &call) {
                Ok(key) => self.wake(key).show(call, stream, cx),
                Err(error) => call.refuse(&mut cx.world, error),
            },
            ConsumerVerb::Delete(name) => match self.find(name, &call) {
                Ok(key) => self.delete(key, Some(call), stream, cx),
                Err(error) => call.refuse(&mut cx.world, error),
            },
            ConsumerVerb::StepDown(_) => call.refuse(&mut cx.world, ApiError::UNAVAILABLE),
            ConsumerVerb::Names => self.list(call, NAMES_PER_PAGE, cx, |consumers, key, _| {
                consumers.roster[key].config().name.clone()
            }),
            ConsumerVerb::List => self.list(call, INFOS_PER_PAGE, cx, |consumers, key, cx| {
                consumers.wake(key).info(stream, cx)
            }),
        }
    }

    /// By name.
    pub fn infos(&mut self, stream: &Facts, cx: &mut Context) -> Vec<ConsumerInfo> {
        self.catch_up(stream, cx);
        let keys: Vec<_> = self.roster.by_name().collect();
        keys.into_iter().map(|key| self.wake(key).info(stream, cx)).collect()
    }

    /// For a call that takes no request.
    fn find(&self, name: &str, call: &Call) -> Result<Key, ApiError> {
        call.expect_empty()?;
        Ok(self.roster.named(name).ok_or(ConsumerError::NotFound)?)
    }

    fn list<T: Serialize>(
        &mut self,
        call: Call,
        limit: usize,
        cx: &mut Context,
        mut show: impl FnMut(&mut Self, Key, &mut Context) -> T,
    ) {
        let asked = match call.request::<PageRequest>(&cx.world) {
            Ok(request) => request.unwrap_or_default().offset,
            Err(error) => return call.refuse(&mut cx.world, error),
        };
        let total = self.roster.len();
        let offset = usize::try_from(asked).unwrap_or(0).min(total);
        let keys: Vec<_> = self.roster.by_name().skip(offset).take(limit).collect();
        let consumers = keys.into_iter().map(|key| show(self, key, cx)).collect();
        call.answer(&mut cx.world, Ok(Page { total, offset, limit, consumers }));
    }
}
