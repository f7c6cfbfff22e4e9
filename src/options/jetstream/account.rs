//! An account's `jetstream`.

use std::collections::BTreeMap;

use midge_conf::{Data, Position};

use super::{count, is_enabled};
use crate::accounts::allowance::{AccountLimits, Tier};
use crate::options::Options;
use crate::options::error::{Problem, Report};
use crate::options::foreign::refused;
use crate::options::reader::{Field, Key, key, set};

const KEYS: &[Key<Tier>] = &[
    key(&["max_memory", "max_mem", "memory", "mem"], |t, f| set(&mut t.max_memory, bytes(f)?)),
    key(&["max_file", "max_store", "max_disk", "store", "disk"], |t, f| {
        set(&mut t.max_file, bytes(f)?)
    }),
    key(&["max_streams", "streams"], |t, f| set(&mut t.max_streams, count(f)?)),
    key(&["max_consumers", "consumers"], |t, f| set(&mut t.max_consumers, count(f)?)),
    key(&["max_ack_pending"], |t, f| set(&mut t.max_ack_pending, count(f)?)),
    key(&["max_bytes_required", "max_stream_bytes", "max_bytes"], |t, f| {
        set(&mut t.requires_max_bytes, f.expect_bool()?)
    }),
    key(&["memory_max_stream_bytes", "mem_max_stream_bytes"], |t, f| {
        set(&mut t.max_memory_stream_bytes, count(f)?)
    }),
    key(&["disk_max_stream_bytes", "store_max_stream_bytes"], |t, f| {
        set(&mut t.max_file_stream_bytes, count(f)?)
    }),
    key(&["cluster_traffic"], |_, f| match f.expect_string()? {
        "" | "system" => Ok(()),
        "owner" => {
            Err(refused(f, "the replicas of all accounts share batches, in the system account"))
        }
        _ => Err(f.invalid("must be 'system' or 'owner'")),
    }),
];

pub(in crate::options) fn read(field: &mut Field) -> Result<Option<AccountLimits>, Problem> {
    let mut tier = Tier::default();
    match field.value.data {
        Data::Map(_) => field.block(KEYS, &mut tier)?,
        _ if is_enabled(field)? => {}
        _ => return Ok(None),
    }
    Ok(Some(AccountLimits::Shared(tier)))
}

/// Unlike the counts, zero means zero.
fn bytes(field: &Field) -> Result<Option<u64>, Problem> {
    Ok(field.expect_integer()?.try_into().ok())
}

/// Accounts may not be promised more than the server may use. A limit that is left to the
/// machine does not count, or a disk that has filled would keep the server from starting.
pub(in crate::options) fn check_room(
    askers: &[(String, Position)],
    options: &Options,
    report: &mut Report,
) {
    // In a cluster, an account's limits are on all the servers together.
    let Some(settings) = options.jetstream.as_ref().filter(|it| !it.cluster.is_on) else { return };
    let positions: BTreeMap<_, _> = askers.iter().map(|(name, at)| (name, at)).collect();
    let tiers = options.security.accounts.iter().filter_map(|account| {
        Some((*positions.get(&account.name)?, account.jetstream.as_ref()?.tier(1)?))
    });
    let mut check = |kind, key, limit: Option<u64>, share: fn(&Tier) -> Option<u64>| {
        let mut promised = 0;
        let first_over = tiers.clone().find(|(_, tier)| {
            promised += u128::from(share(tier).unwrap_or(0));
            limit.is_some_and(|limit| promised > limit.into())
        });
        let Some((position, _)) = first_over else { return };
        let message = format!(
            "insufficient {kind} resources available: with this account, the limits of all \
             come to {promised} bytes, which is more than {key}"
        );
        report.bar_start(Problem::new(position, message));
    };
    check("memory", "max_memory_store", settings.max_memory, |tier| tier.max_memory);
    check("storage", "max_file_store", settings.max_file, |tier| tier.max_file);
}
