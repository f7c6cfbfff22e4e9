//! Admits each call, and sees that it gets to whoever answers it.

use super::Directory;
use super::changes::{Asker, Intent};
use super::usage::AccountInfo;
use crate::jetstream::api::{ApiError, Call, ConsumerVerb, StreamVerb, Ticket, Verb};
use crate::jetstream::context::World;
use crate::jetstream::memo::{Memo, Order};

const NEEDS_CLUSTER: ApiError =
    ApiError::fixed(503, 10010, "JetStream clustering support required");
const NEEDS_LEVEL: ApiError = ApiError::fixed(412, 10185, "JetStream minimum api level required");
pub const OVERLOADED: ApiError = ApiError::fixed(
    503,
    10008,
    "JetStream system temporarily unavailable: too many API requests are waiting",
);
const NOT_SYSTEM: ApiError =
    ApiError::fixed(400, 10003, "only the system account may purge an account");

impl Directory {
    pub(super) fn handle_call(&mut self, mut call: Box<Call>, world: &mut World) {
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
            Some((tenant, limits))
        });
        let (tenant, limits) = match (&call.verb, tenant) {
            (Verb::AccountPurge(account), _) if is_system => {
                return self.purge(&account.clone(), call, world);
            }
            (Verb::AccountPurge(_), _) => return call.refuse(world, NOT_SYSTEM),
            (verb, None) if is_system && *verb != Verb::AccountInfo => {
                return call.refuse_as_system(world, ApiError::NOT_ENABLED);
            }
            (Verb::Clustered(_), _) => return call.refuse(world, NEEDS_CLUSTER),
            _ if call.needs_higher_level => return call.refuse(world, NEEDS_LEVEL),
            (_, None) => return call.refuse(world, ApiError::NOT_ENABLED),
            (_, Some(tenant)) => tenant,
        };
        if self.tally.is_over(world.limits.max_queued_requests) {
            return call.refuse(world, OVERLOADED);
        }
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
                let error = fault(&call).unwrap_or(ApiError::STREAM_NOT_FOUND);
                call.refuse(world, error);
            }
            (Verb::StreamDelete, Some(&id)) => match fault(&call) {
                Some(error) => call.refuse(world, error),
                None => self.begin(id, Asker::Call(call), Intent::Delete, world),
            },
            (_, Some(&id)) => {
                let shard = self.entries[&id].shard;
                world.host.send(shard, Memo::ToResidents(Order::Forward(id, call)));
            }
        }
    }
}

/// What is wrong with a request, whether or not its stream is there.
fn fault(call: &Call) -> Option<ApiError> {
    match &call.verb {
        Verb::Stream(StreamVerb::MessageGet | StreamVerb::MessageDelete) => {
            call.is_empty().then_some(ApiError::BAD_REQUEST)
        }
        Verb::StreamDelete
        | Verb::Stream(StreamVerb::Consumer(ConsumerVerb::Info(_) | ConsumerVerb::Delete(_))) => {
            (!call.is_empty()).then_some(ApiError::NOT_EMPTY)
        }
        _ => None,
    }
}
