//! Admits each call, and sees that it gets to whoever answers it.

use super::Standalone;
use super::changes::{Asker, Intent};
use crate::jetstream::api::{ApiError, Call, Verb};
use crate::jetstream::context::World;
use crate::jetstream::directory::premises::{CALL_COST, TURN_COST};
use crate::jetstream::directory::rules::vet;
use crate::jetstream::memo::{Memo, Order};

/// Each holds up to a page of infos. The shards answer within a turn, so a wait for room is short.
const LISTINGS_MAX: usize = 8;

impl Standalone {
    /// Queues the call, or refuses it. Only an account with JetStream gets a place.
    pub(super) fn admit(&mut self, call: Box<Call>, world: &mut World) {
        let tenant = world.policy.accounts.get(call.account).and_then(|account| {
            let limits = account.jetstream.as_ref()?;
            let tenant = self.tenant(&account.name, Some(call.account));
            if !self.tenants[tenant].is_enabled {
                self.tenants[tenant].follow(Some(limits));
            }
            Some(tenant)
        });
        let tally = tenant.map(|tenant| self.tenants[tenant].tally.clone());
        let Some(call) = self.premises.admit(call, tally, world) else { return };
        match &call.verb {
            Verb::AccountPurge(account) => self.purge(&account.clone(), call, world),
            _ => self.queue.push_back((tenant.expect("it was admitted"), call)),
        }
    }

    /// Whether [`Standalone::work`] has a call to take.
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
                let info = self.tenants[tenant].info(limits, world.domain);
                call.answer(world, Ok(info));
            }
            Verb::StreamNames => self.names(tenant, call, world),
            Verb::StreamList => self.list(tenant, call, world),
            _ => match self.underway(tenant, &call.stream) {
                Some(underway) => underway.waiting.push_back(Asker::Call(call)),
                None => self.handle_named(tenant, call, world),
            },
        }
    }

    /// A call about one stream, on whose name no change is under way.
    pub(super) fn handle_named(&mut self, tenant: usize, call: Box<Call>, world: &mut World) {
        match (&call.verb, self.tenants[tenant].names.get(&call.stream)) {
            (Verb::StreamCreate | Verb::StreamRestore, _) => self.create(tenant, call, world),
            // A delete cancels a restore.
            (Verb::StreamUpdate | Verb::Stream(_), Some(id)) if !self.entries[id].exists() => {
                call.refuse(world, ApiError::STREAM_NOT_FOUND);
            }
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
