//! An account's `jetstream`.

use midge_conf::Data;

use super::{count, is_enabled};
use crate::jetstream::limits::{AccountLimits, Tier};
use crate::options::error::Problem;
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
