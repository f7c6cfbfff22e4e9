//! Admits each call, and sees that it gets to whoever answers it.

use super::Directory;
use super::changes::{Asker, Intent};
use super::usage::AccountInfo;
use crate::jetstream::api::{ApiError, Call, StreamVerb, Ticket, Verb};
use crate::jetstream::context::World;
use crate::jetstream::memo::{Memo, Order};
use crate::jetstream::{consumer, stream};

const NEEDS_CLUSTER: ApiError =
    ApiError::fixed(503, 10010, "JetStream clustering support required");
pub const OVERLOADED: ApiError = ApiError::fixed(
    503,
    10008,
    "JetStream system temporarily unavailable: too many API requests are waiting",
);
const NOT_SYSTEM: ApiError =
    ApiError::fixed(400, 10003, "only the system account may purge an account");

/// What the calls of one turn may cost, where a name that a page looks at costs 1.
const TURN_COST: usize = 16 * 1024;
const CALL_COST: usize = 32;
/// Each holds up to a page of infos. The shards answer within a turn, so a wait for room is short.
const LISTINGS_MAX: usize = 8;

impl Directory {
    /// Queues the call, or refuses it. Only an account with JetStream gets a place.
    pub(super) fn admit(&mut self, mut call: Box<Call>, world: &mut World) {
        let accounts = &world.policy.accounts;
        let is_system = accounts.system() == Some(call.account);
        let tenant = accounts.get(call.account).and_then(|account| {
            let limits = account.jetstream.as_ref()?;
            let tenant = self.tenant(&account.name, Some(call.account));
            if !self.tenants[tenant].is_enabled {
                self.tenants[tenant].follow(Some(limits));
            }
            let tally = self.tenants[tenant].tally.clone();
            call.ticket = Some(Ticket::new(tally, self.tally.clone(), call.weight()));
            Some(tenant)
        });
        match (&call.verb, tenant) {
            (Verb::AccountPurge(account), _) if is_system => {
                self.purge(&account.clone(), call, world);
            }
            (Verb::AccountPurge(_), _) => call.refuse(world, NOT_SYSTEM),
            (verb, None) if is_system && *verb != Verb::AccountInfo => {
                call.refuse_as_system(world, ApiError::NOT_ENABLED);
            }
            (verb, _) if verb.needs_cluster() => call.refuse(world, NEEDS_CLUSTER),
            _ if call.needs_higher_level => call.refuse(world, ApiError::NEEDS_LEVEL),
            (_, None) => call.refuse(world, ApiError::NOT_ENABLED),
            _ if self.tally.is_over(world.limits.max_queued_requests) => {
                call.refuse(world, OVERLOADED);
            }
            (_, Some(tenant)) => self.queue.push_back((tenant, call)),
        }
    }

    /// Whether [`Directory::work`] has a call to take.
    #[inline]
    pub fn has_work(&self) -> bool {
        let can_start =
            |call: &Call| call.verb != Verb::StreamList || self.listings.len() < LISTINGS_MAX;
        self.queue.front().is_some_and(|(_, call)| can_start(call))
    }

    /// Takes one turn's share of the queue.
    #[inline]
    pub fn work(&mut self, world: &mut World) {
        let mut cost = 0;
        while cost < TURN_COST && self.has_work() {
            let (tenant, call) = self.queue.pop_front().expect("there is work");
            cost += match call.verb {
                Verb::StreamNames | Verb::StreamList => {
                    CALL_COST + self.tenants[tenant].names.len()
                }
                _ => CALL_COST + call.body.len() / 8,
            };
            self.handle(tenant, call, world);
        }
    }

    fn handle(&mut self, tenant: usize, call: Box<Call>, world: &mut World) {
        let account = world.policy.accounts.get(call.account);
        let Some(limits) = account.and_then(|account| account.jetstream.as_ref()) else {
            return call.refuse(world, ApiError::NOT_ENABLED);
        };
        match call.verb {
            Verb::AccountInfo => {
                let info = AccountInfo::new(&self.tenants[tenant], limits, world.domain);
                call.answer(world, Ok(info));
            }
            Verb::StreamNames => self.names(tenant, call, world),
            Verb::StreamList => self.list(tenant, call, world),
            Verb::Unbuilt(feature) => call.refuse(world, feature.into()),
            _ => match self.underway(tenant, &call.stream) {
                Some(underway) => underway.waiting.push_back(Asker::Call(call)),
                None => self.handle_named(tenant, call, world),
            },
        }
    }

    /// A call about one stream, on whose name no change is under way.
    pub(super) fn handle_named(&mut self, tenant: usize, call: Box<Call>, world: &mut World) {
        match (&call.verb, self.tenants[tenant].names.get(&call.stream)) {
            (Verb::StreamCreate, _) => self.create(tenant, call, world),
            (Verb::StreamUpdate, _) => self.update(tenant, call, world),
            (_, None) => {
                let error = vet(&call, world).err().unwrap_or(ApiError::STREAM_NOT_FOUND);
                call.refuse(world, error);
            }
            (Verb::StreamDelete, Some(&id)) => match vet(&call, world) {
                Err(error) => call.refuse(world, error),
                Ok(()) => self.begin(id, Asker::Call(call), Intent::Delete, world),
            },
            (_, Some(&id)) => {
                let shard = self.entries[&id].shard;
                world.host.send(shard, Memo::ToResidents(Order::Forward(id, call)));
            }
        }
    }
}

/// Finds what is wrong with a request whether or not its stream is there.
fn vet(call: &Call, world: &World) -> Result<(), ApiError> {
    match &call.verb {
        Verb::Stream(StreamVerb::Consumer(verb)) => consumer::vet(verb, call, world),
        Verb::Stream(verb) => stream::vet(verb, call, world),
        _ => call.expect_empty(),
    }
}
