//! Whether a stream may be created or changed. The order of the checks is nats-server's.

use super::Standalone;
use super::tenant::Tenant;
use crate::accounts::allowance::Tier;
use crate::jetstream::api::{ApiError, Call};
use crate::jetstream::config::StreamConfig;
use crate::jetstream::context::World;
use crate::jetstream::directory::rules::{
    self, TOO_MANY_STREAMS, check_size, no_room, reservation, tier,
};
use crate::jetstream::memo::StreamId;

const REPLICATED: ApiError =
    ApiError::fixed(500, 10074, "replicas > 1 not supported in non-clustered mode");

impl Standalone {
    /// The settled configuration. If the name is taken, it is that of the stream that has it.
    pub(super) fn check_create(
        &self,
        tenant: &Tenant,
        call: &Call,
        world: &World,
    ) -> Result<StreamConfig, ApiError> {
        let (config, is_pedantic) = rules::read_create(call, world)?;
        let tier = tier(call, config.num_replicas, world)?;
        let old = self.config_of(tenant, &config.name);
        let others = tenant.names.len() as u64 - u64::from(old.is_some());
        if tier.max_streams.is_some_and(|max| others >= max) {
            return Err(TOO_MANY_STREAMS);
        }
        self.check_room(tenant, tier, &config, old, reservation(&config))?;

        let config = config.settle(is_pedantic, world.limits)?;
        let config = config.settle_origins(is_pedantic, |name| self.config_of(tenant, name))?;
        check_size(tier, &config)?;
        if config.num_replicas > 1 {
            return Err(REPLICATED);
        }
        if let Some(old) = old {
            let exists = self.entries[&tenant.names[&config.name]].exists();
            return rules::check_name(call, exists && *old == config).map(|()| config);
        }
        // One without a limit reserves nothing, but is of no use if everything is reserved.
        self.check_room(tenant, tier, &config, None, reservation(&config).max(1))?;
        self.check_subjects(tenant, &config, None)?;
        Ok(config)
    }

    pub(super) fn check_update(
        &self,
        tenant: &Tenant,
        call: &Call,
        world: &World,
    ) -> Result<(StreamId, StreamConfig), ApiError> {
        let config = rules::read_update(call, |name| self.config_of(tenant, name), world)?;
        let id = *tenant.names.get(&config.name).ok_or(ApiError::STREAM_NOT_FOUND)?;
        let old = &self.entries[&id].config;
        let config = config.settle_update(old)?;
        if config.num_replicas > 1 {
            return Err(REPLICATED);
        }
        let tier = tier(call, config.num_replicas, world)?;
        self.check_room(tenant, tier, &config, Some(old), reservation(&config))?;
        self.check_subjects(tenant, &config, Some(id))?;
        Ok((id, config))
    }

    fn config_of(&self, tenant: &Tenant, name: &str) -> Option<&StreamConfig> {
        tenant.names.get(name).map(|id| &self.entries[id].config)
    }

    /// Whether `wanted` bytes can be reserved in place of what `old` has.
    fn check_room(
        &self,
        tenant: &Tenant,
        tier: &Tier,
        config: &StreamConfig,
        old: Option<&StreamConfig>,
        wanted: u128,
    ) -> Result<(), ApiError> {
        rules::check_consumers(tier, config)?;
        let kind = config.storage;
        let own = old.filter(|old| old.storage == kind).map(reservation);
        // A stream may always keep or shrink its reservation, even under a limit that was lowered.
        if own.is_some_and(|own| wanted <= own) {
            return Ok(());
        }
        let more = wanted - own.unwrap_or(0);
        let fits = |reserved: u128, limit: u64| reserved + more <= limit.into();
        if tier.max_bytes(kind).is_none_or(|limit| fits(tenant.reserved[kind], limit))
            && fits(self.reserved(kind), self.premises.meters[kind].limit())
        {
            return Ok(());
        }
        Err(no_room(kind))
    }

    fn check_subjects(
        &self,
        tenant: &Tenant,
        config: &StreamConfig,
        own: Option<StreamId>,
    ) -> Result<(), ApiError> {
        rules::check_subjects(&tenant.subjects, config, own, |id| &self.entries[&id].config.name)
    }
}
