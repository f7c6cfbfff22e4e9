//! Whether a stream may be created or changed. The order of the checks is nats-server's.

use super::Directory;
use super::tenant::{Tenant, reservation};
use crate::jetstream::api::{ApiError, Call};
use crate::jetstream::config::{StorageKind, StreamConfig};
use crate::jetstream::context::World;
use crate::jetstream::limits::Tier;
use crate::jetstream::memo::StreamId;

const NO_TIER: ApiError =
    ApiError::fixed(400, 10120, "no JetStream default or applicable tiered limit present");
const TOO_MANY_STREAMS: ApiError = ApiError::fixed(400, 10027, "maximum number of streams reached");
const TOO_MANY_CONSUMERS: ApiError = ApiError::fixed(400, 10026, "maximum consumers limit reached");
const NO_MEMORY: ApiError = ApiError::fixed(500, 10028, "insufficient memory resources available");
const NO_STORAGE: ApiError =
    ApiError::fixed(500, 10047, "insufficient storage resources available");
const NEEDS_MAX_BYTES: ApiError =
    ApiError::fixed(400, 10113, "account requires a stream config to have max bytes set");
const TOO_LARGE: ApiError =
    ApiError::fixed(400, 10122, "stream max bytes exceeds account limit max stream bytes");
const NAME_IN_USE: ApiError =
    ApiError::fixed(400, 10058, "stream name already in use with a different configuration");
const NAME_IS_PATH: ApiError =
    ApiError::fixed(400, 10128, "Stream name can not contain path separators");
const REPLICATED: ApiError =
    ApiError::fixed(500, 10074, "replicas > 1 not supported in non-clustered mode");
const TOO_MANY_WILDCARDS: ApiError = ApiError::fixed(
    500,
    10052,
    "too many subjects have wildcards where the account's streams have many different tokens",
);

/// For one configuration's subjects, since the shard does nothing else meanwhile. Each wildcard
/// takes a step for every token that it could stand for.
const SEARCH_STEPS_MAX: usize = 2 << 20;

impl Directory {
    /// The settled configuration. If the name is taken, it is that of the stream that has it.
    pub(super) fn check_create(
        &self,
        tenant: &Tenant,
        call: &Call,
        world: &World,
    ) -> Result<StreamConfig, ApiError> {
        let (config, is_pedantic) = StreamConfig::read(&call.body, world.limits.is_strict)?;
        if config.name != call.stream {
            return Err(ApiError::NAME_MISMATCH);
        } else if config.name.contains(['/', '\\']) {
            return Err(NAME_IS_PATH);
        }
        config.check_create()?;
        let tier = tier(call, config.num_replicas, world)?;
        let old = tenant.names.get(&config.name).map(|id| &self.entries[id].config);
        let others = tenant.names.len() as u64 - u64::from(old.is_some());
        if tier.max_streams.is_some_and(|max| others >= max) {
            return Err(TOO_MANY_STREAMS);
        }
        self.check_room(tenant, tier, &config, old, reservation(&config))?;

        let config = config.settle(is_pedantic, world.limits)?;
        check_size(tier, &config)?;
        if config.num_replicas > 1 {
            return Err(REPLICATED);
        }
        if let Some(old) = old {
            return if *old == config { Ok(config) } else { Err(NAME_IN_USE) };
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
        let (config, is_pedantic) = StreamConfig::read(&call.body, world.limits.is_strict)?;
        let config = config.settle(is_pedantic, world.limits)?;
        let tier = tier(call, config.num_replicas, world);
        if let Ok(tier) = tier {
            check_size(tier, &config)?;
        }
        if config.name != call.stream {
            return Err(ApiError::NAME_MISMATCH);
        }
        let id = *tenant.names.get(&config.name).ok_or(ApiError::STREAM_NOT_FOUND)?;
        let old = &self.entries[&id].config;
        let config = config.settle_update(old)?;
        if config.num_replicas > 1 {
            return Err(REPLICATED);
        }
        self.check_room(tenant, tier?, &config, Some(old), reservation(&config))?;
        self.check_subjects(tenant, &config, Some(id))?;
        Ok((id, config))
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
        if tier.max_consumers.is_some_and(|max| config.max_consumers.max(0) as u64 > max) {
            return Err(TOO_MANY_CONSUMERS);
        }
        let kind = config.storage;
        let own = old.filter(|old| old.storage == kind).map(reservation);
        // A stream may always keep or shrink its reservation, even under a limit that was lowered.
        if own.is_some_and(|own| wanted <= own) {
            return Ok(());
        }
        let more = wanted - own.unwrap_or(0);
        let fits = |reserved: u128, limit: u64| reserved + more <= limit.into();
        if tier.max_bytes(kind).is_none_or(|limit| fits(tenant.reserved[kind], limit))
            && fits(self.reserved(kind), self.meters[kind].limit())
        {
            return Ok(());
        }
        Err(if kind == StorageKind::Memory { NO_MEMORY } else { NO_STORAGE })
    }

    fn check_subjects(
        &self,
        tenant: &Tenant,
        config: &StreamConfig,
        own: Option<StreamId>,
    ) -> Result<(), ApiError> {
        let mut steps = config.subjects.iter().flat_map(|it| tenant.subjects.search(it));
        let other = steps.by_ref().take(SEARCH_STEPS_MAX).flatten().find(|&&id| Some(id) != own);
        match other {
            Some(other) => {
                let other = &self.entries[other].config.name;
                let description = format!("subjects overlap with an existing stream: {other}");
                Err(ApiError::new(400, 10065, description))
            }
            None if steps.next().is_some() => Err(TOO_MANY_WILDCARDS),
            None => Ok(()),
        }
    }
}

fn tier<'a>(call: &Call, replicas: i64, world: &World<'a>) -> Result<&'a Tier, ApiError> {
    let limits = world.policy.accounts.get(call.account).and_then(|it| it.jetstream.as_ref());
    limits.ok_or(ApiError::NOT_ENABLED)?.tier(replicas).ok_or(NO_TIER)
}

fn check_size(tier: &Tier, config: &StreamConfig) -> Result<(), ApiError> {
    let limit = match config.storage {
        StorageKind::Memory => tier.max_memory_stream_bytes,
        StorageKind::File => tier.max_file_stream_bytes,
    };
    match reservation(config) {
        0 if tier.requires_max_bytes => Err(NEEDS_MAX_BYTES),
        bytes if limit.is_some_and(|limit| bytes > limit.into()) => Err(TOO_LARGE),
        _ => Ok(()),
    }
}
