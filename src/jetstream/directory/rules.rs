//! The checks of a stream that are the same in a cluster and outside one.

use crate::accounts::allowance::{AccountLimits, Tier};
use crate::jetstream::api::{ApiError, Call, StreamVerb, Verb};
use crate::jetstream::archive::read_restore;
use crate::jetstream::config::{StorageKind, StreamConfig};
use crate::jetstream::context::World;
use crate::jetstream::{consumer, stream};
use crate::subject::PatternTree;

const NO_TIER: ApiError =
    ApiError::fixed(400, 10120, "no JetStream default or applicable tiered limit present");
pub const TOO_MANY_STREAMS: ApiError =
    ApiError::fixed(400, 10027, "maximum number of streams reached");
const TOO_MANY_CONSUMERS: ApiError = ApiError::fixed(400, 10026, "maximum consumers limit reached");
const NEEDS_MAX_BYTES: ApiError =
    ApiError::fixed(400, 10113, "account requires a stream config to have max bytes set");
const TOO_LARGE: ApiError =
    ApiError::fixed(400, 10122, "stream max bytes exceeds account limit max stream bytes");
const NAME_TAKEN: ApiError =
    ApiError::fixed(400, 10130, "stream name already in use, cannot restore");
const NAME_IN_USE: ApiError =
    ApiError::fixed(400, 10058, "stream name already in use with a different configuration");
const NAME_IS_PATH: ApiError =
    ApiError::fixed(400, 10128, "Stream name can not contain path separators");
const TOO_MANY_WILDCARDS: ApiError = ApiError::fixed(
    500,
    10052,
    "too many subjects have wildcards where the account's streams have many different tokens",
);

/// For one configuration's subjects, since the shard does nothing else meanwhile. Each wildcard
/// takes a step for every token that it could stand for.
const SEARCH_STEPS_MAX: usize = 2 << 20;

/// Reads a create or a restore. Returns the configuration, which has yet to be settled, and whether
/// the request is pedantic.
pub fn read_create(call: &Call, world: &World) -> Result<(StreamConfig, bool), ApiError> {
    let (config, is_pedantic, bytes) = match call.verb {
        Verb::StreamRestore => read_restore(call, world).map(|it| (it.0, false, Some(it.1))),
        _ => StreamConfig::read(&call.body, world.limits.is_strict).map(|it| (it.0, it.1, None)),
    }?;
    if config.name != call.stream {
        return Err(ApiError::NAME_MISMATCH);
    } else if config.name.contains(['/', '\\']) {
        return Err(NAME_IS_PATH);
    }
    if let Some(bytes) = bytes {
        // What is in use is counted as the archive comes.
        let limit = tier(call, config.num_replicas.max(1), world)?.max_bytes(config.storage);
        if limit.is_some_and(|limit| bytes > limit) {
            return Err(no_room(config.storage));
        }
    } else {
        config.check_create()?;
    }
    Ok((config, is_pedantic))
}

/// Whether a create or a restore may have a name that is taken, by a stream that `is_same`.
pub fn check_name(call: &Call, is_same: bool) -> Result<(), ApiError> {
    match call.verb {
        Verb::StreamRestore => Err(NAME_TAKEN),
        _ if is_same => Ok(()),
        _ => Err(NAME_IN_USE),
    }
}

/// The configuration, settled but for what depends on the old one. `find` knows the account's streams.
pub fn read_update<'a>(
    call: &Call,
    find: impl Fn(&str) -> Option<&'a StreamConfig>,
    world: &World,
) -> Result<StreamConfig, ApiError> {
    let (config, is_pedantic) = StreamConfig::read(&call.body, world.limits.is_strict)?;
    let config = config.settle(is_pedantic, world.limits)?.settle_origins(is_pedantic, find)?;
    if let Ok(tier) = tier(call, config.num_replicas, world) {
        check_size(tier, &config)?;
    }
    if config.name == call.stream { Ok(config) } else { Err(ApiError::NAME_MISMATCH) }
}

/// Finds what is wrong with a request whether or not its stream is there.
pub fn vet(call: &Call, world: &World) -> Result<(), ApiError> {
    match &call.verb {
        Verb::Stream(StreamVerb::Consumer(verb)) => consumer::vet(verb, call, world),
        Verb::Stream(verb) => stream::vet(verb, call, world),
        _ => call.expect_empty(),
    }
}

pub fn limits<'a>(call: &Call, world: &World<'a>) -> Result<&'a AccountLimits, ApiError> {
    let limits = world.policy.accounts.get(call.account).and_then(|it| it.jetstream.as_ref());
    limits.ok_or(ApiError::NOT_ENABLED)
}

pub fn tier<'a>(call: &Call, replicas: i64, world: &World<'a>) -> Result<&'a Tier, ApiError> {
    limits(call, world)?.tier(replicas).ok_or(NO_TIER)
}

/// The room that a stream sets aside.
pub fn reservation(config: &StreamConfig) -> u128 {
    config.max_bytes.max(0) as u128
}

pub fn no_room(kind: StorageKind) -> ApiError {
    match kind {
        StorageKind::Memory => {
            ApiError::fixed(500, 10028, "insufficient memory resources available")
        }
        StorageKind::File => {
            ApiError::fixed(500, 10047, "insufficient storage resources available")
        }
    }
}

pub fn check_size(tier: &Tier, config: &StreamConfig) -> Result<(), ApiError> {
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

pub fn check_consumers(tier: &Tier, config: &StreamConfig) -> Result<(), ApiError> {
    let is_over = tier.max_consumers.is_some_and(|max| config.max_consumers.max(0) as u64 > max);
    if is_over { Err(TOO_MANY_CONSUMERS) } else { Ok(()) }
}

/// Whether the subjects meet those of no stream but `own`.
pub fn check_subjects<'a, Id: Copy + Eq>(
    taken: &PatternTree<Id>,
    config: &StreamConfig,
    own: Option<Id>,
    name: impl FnOnce(Id) -> &'a str,
) -> Result<(), ApiError> {
    let mut steps = config.subjects.iter().flat_map(|it| taken.search(it.as_bytes()));
    let other = steps.by_ref().take(SEARCH_STEPS_MAX).flatten().find(|&&id| Some(id) != own);
    match other {
        Some(&other) => {
            let description = format!("subjects overlap with an existing stream: {}", name(other));
            Err(ApiError::new(400, 10065, description))
        }
        None if steps.next().is_some() => Err(TOO_MANY_WILDCARDS),
        None => Ok(()),
    }
}
