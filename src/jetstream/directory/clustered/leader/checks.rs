//! Whether a stream fits among the others, and in its account's limits across the cluster.

use super::Leader;
use crate::accounts::allowance::AccountLimits;
use crate::jetstream::api::{ApiError, Call};
use crate::jetstream::cluster::server_id;
use crate::jetstream::config::StreamConfig;
use crate::jetstream::context::World;
use crate::jetstream::directory::clustered::catalog::room;
use crate::jetstream::directory::clustered::gauges::Gauges;
use crate::jetstream::directory::clustered::record::StreamRecord;
use crate::jetstream::directory::rules::{self, TOO_MANY_STREAMS, no_room, reservation};
use crate::jetstream::groups::GroupId;

pub const MOVING: ApiError = ApiError::fixed(
    400,
    10124,
    "stream move already in progress: its new replicas have yet to catch up",
);

impl Leader {
    pub(super) fn check_subjects(
        &self,
        account: &str,
        config: &StreamConfig,
        own: Option<GroupId>,
    ) -> Result<(), ApiError> {
        let Some(claims) = self.catalog.claims(account) else { return Ok(()) };
        let name = |group| &*self.catalog.streams[&group].config().name;
        rules::check_subjects(&claims.subjects, config, own, name)
    }

    /// As in nats-server, a tier's limit is on one replica of each of its streams, and an account
    /// without tiers pays for every replica.
    pub(super) fn check_limits(
        &self,
        account: &str,
        call: &Call,
        config: &StreamConfig,
        old: Option<&StreamRecord>,
        world: &World,
    ) -> Result<(), ApiError> {
        let tier = rules::tier(call, config.num_replicas, world)?;
        let is_tiered = matches!(rules::limits(call, world)?, AccountLimits::Tiered(_));
        let is_in_tier = |it: &StreamConfig| !is_tiered || it.num_replicas == config.num_replicas;
        let cost = |it: &StreamConfig| match is_in_tier(it) && it.storage == config.storage {
            true => reservation(it) * if is_tiered { 1 } else { it.num_replicas.max(1) as u128 },
            false => 0,
        };
        let others =
            || self.catalog.of_account(account).filter(|it| it.config().name != config.name);

        if let Some(max) =
            tier.max_streams.filter(|_| !old.is_some_and(|it| is_in_tier(it.config())))
            && others().filter(|it| it.configs().any(is_in_tier)).count() as u64 >= max
        {
            return Err(TOO_MANY_STREAMS);
        }
        rules::check_consumers(tier, config)?;
        // A stream may always keep or shrink its reservation, even under a limit that was lowered.
        let is_more = old.is_none_or(|old| cost(config) > cost(old.config()));
        if let Some(limit) = tier.max_bytes(config.storage).filter(|_| is_more) {
            let reserved: u128 = others().flat_map(|it| it.configs().map(cost).max()).sum();
            // One without a limit reserves nothing, but is of no use if everything is reserved.
            if reserved + cost(config).max(1) > limit.into() {
                return Err(no_room(config.storage));
            }
        }
        Ok(())
    }

    /// Whether the servers that have a stream can set aside more for it.
    pub(super) fn check_growth(
        &self,
        config: &StreamConfig,
        old: &StreamRecord,
        gauges: &Gauges,
    ) -> Result<(), ApiError> {
        let (kind, more) = (config.storage, reservation(config).saturating_sub(room(old)));
        let lacks_room = |server: &String| {
            let reserved = self.catalog.burden(server).reserved[kind];
            let gauge = gauges.servers.get(&server_id(server));
            gauge.is_some_and(|gauge| reserved + more > gauge.limits[kind].into())
        };
        if more > 0 && old.seat.servers.iter().any(lacks_room) {
            Err(no_room(kind))
        } else {
            Ok(())
        }
    }
}
