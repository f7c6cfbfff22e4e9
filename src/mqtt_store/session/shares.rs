//! A session's part in shared subscriptions above QoS 0.
//!
//! Each has one consumer, whose members are a queue group. Each member has a message that says so,
//! which lasts as long as its session. Whoever leaves and finds no other deletes the consumer.

use std::collections::BTreeMap;
use std::iter;

use midge_shards::Instant;
use serde_json::Value;

use super::feed::{Terms, Tuning};
use super::interests::consumer_filters;
use super::{RETRY_AFTER, Step};
use crate::mqtt::topic::Filter;
use crate::mqtt_store::answer::{Answer, Failure, NO_CONSUMER, Outcome};
use crate::mqtt_store::calls::{Call, TTL, field};
use crate::mqtt_store::host::{Context, Port, Tap};
use crate::mqtt_store::names::{self, Stream};
use crate::mqtt_store::record::Expiry;
use crate::protocol::Message;

#[derive(Default)]
pub struct Shares {
    by_number: BTreeMap<u32, Share>,
    last_number: u32,
    not_before: Instant,
}

struct Share {
    filter: String,
    name: String,
    /// The session that is the member: ours, or one that a clean start has ended.
    member: String,
    is_wanted: bool,
    stage: Stage,
    is_asking: bool,
    tap: Option<Tap>,
    /// As the consumer was last seen.
    terms: Option<Terms>,
}

/// What is asked next.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Enrol,
    Inspect,
    Create,
    Joined,
    Withdraw,
    Count,
    InspectToDelete,
    Delete,
    /// Another may have joined between the count and the deletion.
    Recount,
    Restore,
    Left,
}

impl Shares {
    pub fn join(&mut self, filter: &str, member: &str) {
        self.find(filter, member, Stage::Enrol).is_wanted = true;
    }

    pub fn leave(&mut self, filter: &str, member: &str) {
        self.find(filter, member, Stage::Withdraw).is_wanted = false;
    }

    fn find(&mut self, filter: &str, member: &str, stage: Stage) -> &mut Share {
        let found =
            self.by_number.iter().find(|(_, it)| it.filter == filter && it.member == member);
        let number = found.map_or(self.last_number + 1, |(&number, _)| number);
        self.last_number = self.last_number.max(number);
        self.by_number.entry(number).or_insert_with(|| Share {
            filter: filter.into(),
            name: names::share(filter),
            member: member.into(),
            is_wanted: false,
            stage,
            is_asking: false,
            tap: None,
            terms: None,
        })
    }

    /// Has each membership written again, with the time that it now has to live.
    pub fn renew(&mut self) {
        let joined = self.by_number.values_mut().filter(|it| it.stage == Stage::Joined);
        joined.for_each(|share| share.stage = Stage::Enrol);
    }

    pub fn count(&self) -> usize {
        self.by_number.len()
    }

    pub fn is_settled(&self) -> bool {
        self.by_number.values().all(|it| it.is_wanted && it.stage == Stage::Joined)
    }

    /// The filter of the subscription whose consumer delivers on `subject`.
    pub fn filter_of(&self, subject: &[u8]) -> Option<&str> {
        let share = self.by_number.values().find(|it| subject.ends_with(it.name.as_bytes()));
        share.map(|share| &share.filter[..])
    }

    pub fn stop_listening(&mut self, cx: &mut Context) {
        self.by_number.values_mut().for_each(|share| cx.hang_up(&mut share.tap));
    }

    /// Returns when to come again.
    pub fn advance(
        &mut self,
        expiry: Expiry,
        is_connected: bool,
        wants_deliveries: bool,
        cx: &mut Context,
    ) -> Instant {
        for (&number, share) in &mut self.by_number {
            if !share.is_wanted || !wants_deliveries {
                cx.hang_up(&mut share.tap);
            } else if share.tap.is_none() {
                share.tap = Some(cx.listen(Port::Share, &names::deliveries(&share.name)));
            }
            if !share.is_asking
                && self.not_before <= cx.at.now
                && let Some(call) = share.next_call(expiry, is_connected, cx)
            {
                share.is_asking = true;
                cx.ask(Step::Share(number), call);
            }
        }
        if cx.at.now < self.not_before { self.not_before } else { Instant::NEVER }
    }

    /// Returns the filter of a subscription that JetStream has refused, and why.
    pub fn handle_outcome(
        &mut self,
        number: u32,
        outcome: Outcome,
        now: Instant,
    ) -> Result<Option<(String, Failure)>, Failure> {
        let Some(share) = self.by_number.get_mut(&number) else { return Ok(None) };
        share.is_asking = false;
        match outcome {
            Ok(answer) => share.proceed(&answer),
            Err(failure) if failure.is(NO_CONSUMER) => share.proceed(&Answer::default()),
            Err(failure) if failure.is_passing() => {
                self.not_before = now + RETRY_AFTER;
                return Err(failure);
            }
            Err(failure) if share.is_wanted => {
                (share.is_wanted, share.stage) = (false, Stage::Withdraw);
                return Ok(Some((share.filter.clone(), failure)));
            }
            Err(_) => share.stage = Stage::Left,
        }
        if share.stage == Stage::Left && !share.is_wanted && share.tap.is_none() {
            self.by_number.remove(&number);
        }
        Ok(None)
    }
}

impl Share {
    fn next_call(&mut self, expiry: Expiry, is_connected: bool, cx: &Context) -> Option<Call> {
        let names = &cx.site.names;
        // Members that are away count on it too, so nobody shortens its life.
        let mut tuning = Tuning::new(expiry, true, cx.at.options);
        if let Some(old) = &self.terms {
            tuning.keeping =
                tuning.keeping.zip(old.tuning.keeping).map(|(ours, its)| ours.max(its));
        }
        if self.stage == Stage::Create && self.terms.as_ref().is_some_and(|it| it.tuning == tuning)
        {
            self.stage = Stage::Joined;
        }
        self.stage = match (self.stage, self.is_wanted) {
            (Stage::Joined, false) => Stage::Withdraw,
            (Stage::Left, true) => Stage::Enrol,
            (stage, _) => stage,
        };
        let membership = || names.member(&self.name, &self.member);
        Some(match self.stage {
            Stage::Joined | Stage::Left => return None,
            Stage::Enrol => {
                let ttl = expiry.ttl(is_connected);
                let message = Message { body: self.filter.as_bytes(), ..Message::default() };
                Call::write(Stream::Sessions, membership(), &[field(TTL, &ttl)], &message)
            }
            Stage::Inspect | Stage::InspectToDelete => {
                names.on_consumer("INFO", &self.name, &Value::Null)
            }
            Stage::Create | Stage::Restore => {
                let filters = consumer_filters(iter::once(&Filter::parse(&self.filter).ok()?));
                Terms::new(filters, tuning, self.terms.as_ref(), cx).call(&self.name, true, cx)
            }
            Stage::Withdraw => names.purge(&membership()),
            Stage::Count | Stage::Recount => {
                names.get_last(Stream::Sessions, &names.member(&self.name, "*"))
            }
            Stage::Delete => names.on_consumer("DELETE", &self.name, &Value::Null),
        })
    }

    fn proceed(&mut self, answer: &Answer) {
        if matches!(self.stage, Stage::Inspect | Stage::InspectToDelete) {
            self.terms = answer.config.is_object().then(|| Terms::read(&answer.config));
        }
        let has_members = answer.message.is_some();
        self.stage = match self.stage {
            Stage::Enrol => Stage::Inspect,
            Stage::Inspect => Stage::Create,
            Stage::Create | Stage::Joined => Stage::Joined,
            Stage::Withdraw => Stage::Count,
            Stage::Count if !has_members => Stage::InspectToDelete,
            Stage::InspectToDelete => Stage::Delete,
            Stage::Delete => Stage::Recount,
            Stage::Recount if has_members => Stage::Restore,
            Stage::Count | Stage::Recount | Stage::Restore | Stage::Left => Stage::Left,
        };
    }
}
