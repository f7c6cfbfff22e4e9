//! Answers the `CONSUMER` calls of the API.

use serde::Serialize;

use super::Standalone;
use crate::jetstream::api::{ApiError, Call, ConsumerVerb};
use crate::jetstream::config::Retention;
use crate::jetstream::consumer::calls::{Page, verb_of};
use crate::jetstream::consumer::error::ConsumerError;
use crate::jetstream::consumer::key::Key;
use crate::jetstream::consumer::member::{Consumer, ConsumerInfo};
use crate::jetstream::consumer::order::Order;
use crate::jetstream::consumer::retention::{Reach, Sweep};
use crate::jetstream::consumer::roster::Member;
use crate::jetstream::context::Context;
use crate::jetstream::stream::Facts;

impl Standalone {
    pub fn handle_call(&mut self, call: Call, stream: &Facts, cx: &mut Context) {
        let verb = verb_of(&call);
        self.catch_up(stream, cx);
        if let ConsumerVerb::Info(name) = verb
            && let Some(key) = self.crew.roster.named(name)
        {
            // The pulls and messages that came before the call are to show in its answer.
            self.crew.visit(key, stream, cx);
            self.delete_ended(stream, cx);
        }
        match verb {
            ConsumerVerb::Create { .. } => match self.create(&call, stream, cx) {
                Ok(key) => {
                    let consumer = self.crew.wake(key);
                    // A mirror asks again when it has missed something.
                    let info = consumer.config().sourcing.then(|| consumer.reset(None, stream, cx));
                    consumer.confirm(call, info);
                }
                Err(error) => call.refuse(&mut cx.world, error),
            },
            ConsumerVerb::Info(name) => match self.find(name, &call) {
                Ok(key) => self.crew.wake(key).show(call, stream, cx),
                Err(error) => call.refuse(&mut cx.world, error),
            },
            ConsumerVerb::Delete(name) => match self.find(name, &call) {
                Ok(key) => self.delete(key, Some(call), stream, cx),
                Err(error) => call.refuse(&mut cx.world, error),
            },
            ConsumerVerb::Pause(name) | ConsumerVerb::Reset(name) | ConsumerVerb::Unpin(name) => {
                match self.steer(name, &call, stream, cx) {
                    Ok((key, info)) => self.crew.wake(key).confirm(call, info),
                    Err(error) => call.refuse(&mut cx.world, error),
                }
            }
            ConsumerVerb::Names => self.list(call, cx, |it, _| it.config().name.clone()),
            ConsumerVerb::List => self.list(call, cx, |it, cx| it.info(stream, cx)),
            ConsumerVerb::StepDown(_) => ConsumerError::NotClustered.refuse(call, &mut cx.world),
        }
    }

    pub fn infos(
        &mut self,
        from: u64,
        most: usize,
        stream: &Facts,
        cx: &mut Context,
    ) -> (Vec<ConsumerInfo>, Option<u64>) {
        self.catch_up(stream, cx);
        let keys: Vec<_> = self.crew.roster.keys_from(Key(from as usize)).take(most + 1).collect();
        let infos = keys.iter().take(most).map(|&key| self.crew.wake(key).info(stream, cx));
        (infos.collect(), keys.get(most).map(|next| next.0 as u64))
    }

    /// Carries out an order. Returns the consumer, and for a reset the info to answer with.
    fn steer(
        &mut self,
        name: &str,
        call: &Call,
        stream: &Facts,
        cx: &mut Context,
    ) -> Result<(Key, Option<ConsumerInfo>), ApiError> {
        let order = Order::read(call, &cx.world)?.expect("the caller has matched the verb");
        let key = self.crew.roster.named(name).ok_or(ConsumerError::NotFound)?;
        let consumer = &mut self.crew.roster[key];
        order.check(consumer.config(), cx.storage.index(stream.key))?;
        match order {
            Order::Pause(until) => {
                let mut config = consumer.config().clone();
                config.set_pause(Some(until));
                consumer.update(config, stream, &mut cx.world);
            }
            Order::Unpin(group) => consumer.unpin(&group, stream, &mut cx.world),
            Order::Reset(seq) => {
                let (filter, from) = (consumer.filter().clone(), consumer.first_needed());
                let info = consumer.reset(seq, stream, cx);
                // It has let go only of what it needed before its new start.
                let start = consumer.first_undelivered();
                if stream.charter.config.retention != Retention::Limits && from < start {
                    let (before, whole) = (Some(start), Sweep::whole(Reach::Consumed));
                    self.retainer.sweep(Sweep { filter, from, before, ..whole });
                }
                return Ok((key, Some(info)));
            }
        }
        Ok((key, None))
    }

    /// For a call that takes no request.
    fn find(&self, name: &str, call: &Call) -> Result<Key, ApiError> {
        call.expect_empty()?;
        Ok(self.crew.roster.named(name).ok_or(ConsumerError::NotFound)?)
    }

    fn list<T: Serialize>(
        &mut self,
        call: Call,
        cx: &mut Context,
        mut show: impl FnMut(&mut Consumer, &mut Context) -> T,
    ) {
        let page = Page::of(self.crew.roster.listed(), &call, &cx.world);
        let page = page.map(|page| page.filter_map(|key| Some(show(self.crew.wake(key), cx))));
        call.answer(&mut cx.world, page);
    }
}
