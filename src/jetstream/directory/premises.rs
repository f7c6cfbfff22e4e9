//! What belongs to the server as a whole, in a cluster or not: its shards, its room and its door.

use std::sync::Arc;

use super::placement::Placement;
use crate::accounts::AccountId;
use crate::jetstream::alerts::Alert;
use crate::jetstream::api::{ApiError, Call, Operation, Tally, Ticket, Verb};
use crate::jetstream::books::{Books, ByKind};
use crate::jetstream::context::World;
use crate::jetstream::meter::Meter;
use crate::jetstream::report::{Query, Report, ServerReport, Usage};
use crate::jetstream::share::Capacity;
use crate::jetstream::totals::Totals;
use crate::options::jetstream::settings::Settings;

const NEEDS_CLUSTER: ApiError =
    ApiError::fixed(503, 10010, "JetStream clustering support required");
const OVERLOADED: ApiError = ApiError::fixed(
    503,
    10008,
    "JetStream system temporarily unavailable: too many API requests are waiting",
);
const NOT_SYSTEM: ApiError =
    ApiError::fixed(400, 10003, "only the system account may purge an account");
const NOT_OPERATOR: ApiError =
    ApiError::fixed(400, 10003, "only the system account may ask for that");

/// What the calls of one turn may cost, where a name that a page looks at costs 1.
pub const TURN_COST: usize = 16 * 1024;
pub const CALL_COST: usize = 32;

pub struct Premises {
    pub placement: Placement,
    pub meters: ByKind<Arc<Meter>>,
    totals: Totals,
    tally: Arc<Tally>,
    /// What was found at the start, and belongs to no stream.
    pub damage: Vec<String>,
}

/// Refuses a call because too many wait.
pub fn turn_away(call: Call, world: &mut World) {
    call.refuse(world, OVERLOADED);
    Alert::RefusedCall.raise(world);
}

impl Premises {
    pub fn new(shards: usize, capacity: Capacity, damage: Vec<String>) -> Self {
        let (placement, meters) = (Placement::new(shards), ByKind::unlimited());
        let (totals, tally) = Default::default();
        let premises = Self { placement, meters, totals, tally, damage };
        premises.meters.memory.set_limit(Some(capacity.memory));
        premises.meters.file.set_limit(Some(capacity.file));
        premises
    }

    /// No reload can unset a limit. One that is not set stays as it is, since it may have risen.
    pub fn follow(&mut self, settings: &Settings) {
        let ByKind { memory, file } = &self.meters;
        memory.set_limit(settings.max_memory.or(Some(memory.limit())));
        file.set_limit(settings.max_file.or(Some(file.limit())));
    }

    pub fn books(&self, account: &str, id: Option<AccountId>) -> Books {
        Books::new(account, id, self.meters.clone(), self.totals.clone())
    }

    /// Gives the call back if it may go on. `tally` is its account's, if that has JetStream.
    pub fn admit(
        &self,
        mut call: Box<Call>,
        tally: Option<Arc<Tally>>,
        world: &mut World,
    ) -> Option<Box<Call>> {
        let accounts = &world.policy.accounts;
        let (is_system, is_enabled) = (accounts.system() == Some(call.account), tally.is_some());
        let is_own = |name: &str| accounts.get(call.account).is_some_and(|it| it.name == name);
        let is_for_operators = match &call.verb {
            Verb::Operation(Operation::Move(account) | Operation::CancelMove(account)) => {
                is_system || !is_own(account)
            }
            Verb::Operation(operation) => *operation != Operation::RemovePeer,
            verb => matches!(verb, Verb::AccountPurge(_)),
        };
        // They take a place among those that wait, and count for no account.
        let tally = tally.or_else(|| (is_system && world.cluster.is_on()).then(Arc::default));
        call.ticket = tally.map(|tally| Ticket::new(tally, self.tally.clone(), call.weight()));
        let error = match &call.verb {
            Verb::AccountPurge(_) if !is_system => NOT_SYSTEM,
            Verb::AccountPurge(_) if !world.cluster.is_on() => return Some(call),
            verb if is_system && !is_enabled && !is_for_operators && *verb != Verb::AccountInfo => {
                call.refuse_as_system(world, ApiError::NOT_ENABLED);
                return None;
            }
            verb if verb.needs_cluster() && !world.cluster.is_on() => NEEDS_CLUSTER,
            _ if is_for_operators && !is_system => NOT_OPERATOR,
            _ if call.needs_higher_level => ApiError::NEEDS_LEVEL,
            _ if !is_enabled && !is_for_operators => ApiError::NOT_ENABLED,
            _ if self.tally.is_over(world.limits.max_queued_requests) => {
                turn_away(*call, world);
                return None;
            }
            _ => return Some(call),
        };
        call.refuse(world, error);
        None
    }

    /// `usage` is that of an account, if it has had a stream or made a call.
    pub fn report(
        &self,
        reserved: ByKind<u128>,
        usage: impl Fn(&str) -> Option<Usage>,
        query: &Query,
        report: &mut Report,
    ) {
        let named = query.accounts.iter().flat_map(|names| names.iter());
        report.server = Some(ServerReport {
            limits: ByKind::from_fn(|kind| self.meters[kind].limit()),
            reserved: ByKind::from_fn(|kind| reserved[kind].try_into().unwrap_or(u64::MAX)),
            usage: Usage { bytes: self.meters.used(), api: self.tally.stats() },
            accounts: named.filter_map(|name| Some((name.clone(), usage(name)?))).collect(),
        });
    }
}
