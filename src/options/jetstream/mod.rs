//! The `jetstream` block, and the settings elsewhere that end up beside it.

pub(super) mod account;
pub(super) mod cluster;
mod encryption;
pub(super) mod reload;
pub(crate) mod settings;

use std::collections::BTreeMap;
use std::path::PathBuf;

use midge_conf::{Data, Position};

use self::encryption::KeysDraft;
use self::settings::{BatchLimits, ServerLimits, Settings};
use super::Options;
use super::draft::Draft;
use super::error::{Problem, Report};
use super::foreign::{idle_if, refused};
use super::limits::if_positive;
use super::reader::{Field, Key, key, name, set, unless_zero};

/// Of the top level.
pub(super) const KEYS: &[Key<Draft>] = &[
    key(&["jetstream"], |d, f| match f.value.data {
        Data::Map(_) => {
            d.jetstream.is_enabled = true;
            f.block(BLOCK, &mut d.jetstream)
        }
        _ => set(&mut d.jetstream.is_enabled, is_enabled(f)?),
    }),
    key(&["store_dir", "storedir"], |d, f| store_dir(&mut d.jetstream, f)),
];

const BLOCK: &[Key<JetStreamDraft>] = &[
    key(&["enabled", "enable"], |j, f| set(&mut j.is_enabled, f.expect_bool()?)),
    key(&["store_dir", "storedir", "store"], store_dir),
    key(&["max_memory_store", "max_mem_store", "max_mem"], |j, f| {
        set(&mut j.settings.max_memory, size(f)?.try_into().ok())
    }),
    key(&["max_file_store", "max_file"], |j, f| {
        set(&mut j.settings.max_file, size(f)?.try_into().ok())
    }),
    key(&["sync_interval", "sync"], |j, f| match f.expect_string() {
        Ok(word) if word.eq_ignore_ascii_case("always") => set(&mut j.settings.sync_interval, None),
        _ => set(&mut j.settings.sync_interval, unless_zero(f.duration_or_seconds()?)),
    }),
    key(&["domain"], |j, f| set(&mut j.settings.domain, f.string_as(domain)?)),
    key(&["strict"], |j, f| set(&mut j.settings.limits.is_strict, f.expect_bool()?)),
    key(&["limits"], |j, f| f.block(LIMITS, &mut j.settings.limits)),
    key(&["max_buffered_msgs"], |j, f| {
        or_default(j, f.expect_integer()?, |limits| &mut limits.max_buffered_messages)
    }),
    key(&["max_buffered_size"], |j, f| {
        or_default(j, size(f)?, |limits| &mut limits.max_buffered_bytes)
    }),
    key(&["request_queue_limit"], |j, f| {
        or_default(j, f.expect_integer()?, |limits| &mut limits.max_queued_requests)
    }),
    key(&["unique_tag"], |j, f| {
        set(&mut j.settings.cluster.unique_tag, f.expect_string()?.trim().to_lowercase())
    }),
    key(&["extension_hint"], |j, f| set(&mut j.will_extend, f.string_as(extension_hint)?)),
    key(&["max_outstanding_catchup"], |j, f| match size(f)? {
        ..0 => Err(f.invalid("cannot be negative")),
        bytes => set(&mut j.settings.cluster.max_outstanding_catchup, if_positive(bytes)),
    }),
    key(&["key", "ek", "encryption_key"], |j, f| j.keys.read_key(f)),
    key(&["prev_key", "prev_ek", "prev_encryption_key"], |j, f| j.keys.read_previous(f)),
    key(&["cipher"], |j, f| j.keys.read_cipher(f)),
    key(&["tpm"], |_, f| Err(refused(f, "nats-server has it only on Windows; give key instead"))),
    key(&["max_concurrent_io"], |_, f| {
        f.integer_in::<u32>(4..=8192)?;
        idle_if(
            true,
            f,
            "it bounds the threads that Go blocks on the disk, and midge uses io_uring",
        )
    }),
    key(&["info_queue_limit"], |_, f| {
        idle_if(f.expect_integer()? > 0, f, "all requests share the queue of request_queue_limit")
    }),
    key(&["meta_compact"], |_, f| idle_if(f.integer_in::<u64>(0..=i64::MAX)? > 0, f, NO_SNAPSHOTS)),
    key(&["meta_compact_size"], |_, f| idle_if(size(f)? > 0, f, NO_SNAPSHOTS)),
    key(&["meta_compact_sync"], |_, f| idle_if(f.expect_bool()?, f, NO_SNAPSHOTS)),
];

const NO_SNAPSHOTS: &str = "midge keeps the metadata in a stream, which needs no periodic snapshot";

const LIMITS: &[Key<ServerLimits>] = &[
    key(&["max_ack_pending"], |l, f| set(&mut l.max_ack_pending, count(f)?)),
    key(&["max_request_batch"], |l, f| set(&mut l.max_request_batch, count(f)?)),
    key(&["duplicate_window"], |l, f| set(&mut l.max_duplicate_window, unless_zero(f.duration()?))),
    key(&["max_ha_assets"], |l, f| set(&mut l.max_ha_assets, count(f)?)),
    key(&["default_max_consumers"], |l, f| set(&mut l.default_max_consumers, count(f)?)),
    key(&["batch"], |l, f| f.block(BATCH, &mut l.batch)),
];

const BATCH: &[Key<BatchLimits>] = &[
    key(&["max_inflight_per_stream"], |b, f| {
        set(&mut b.max_open_per_stream, if_positive(f.expect_integer()?))
    }),
    key(&["max_inflight_total"], |b, f| set(&mut b.max_open, if_positive(f.expect_integer()?))),
    key(&["max_msgs"], |b, f| set(&mut b.max_messages, if_positive(f.expect_integer()?))),
    key(&["timeout"], |b, f| set(&mut b.timeout, unless_zero(f.duration()?))),
];

#[derive(Default)]
pub(super) struct JetStreamDraft {
    pub is_enabled: bool,
    /// As it was given. The store is a directory within it.
    pub store_dir: Option<PathBuf>,
    settings: Settings,
    keys: KeysDraft,
    /// `extension_hint`.
    pub will_extend: Option<bool>,
    pins: BTreeMap<String, (usize, Position)>,
    /// The accounts that ask for JetStream.
    pub accounts: Vec<(String, Position)>,
}

impl JetStreamDraft {
    /// `options` must hold all else that the file and the flags say.
    pub fn finish(self, options: &Options, report: &mut Report) -> Option<Settings> {
        if !self.is_enabled {
            return None;
        }
        let system = cluster::system_name(options);
        for (_, position) in self.accounts.iter().filter(|(name, _)| Some(&**name) == system) {
            let message = "Not allowed to enable JetStream on the system account";
            report.bar_start(Problem::new(position, message));
        }
        let count = options.shards.count.or(options.shards.cpus.as_ref().map(Vec::len));
        for (stream, (shard, position)) in &self.pins {
            if let Some(count) = count.filter(|count| (1..=*shard).contains(count)) {
                let last = count - 1;
                let message =
                    format!("stream {stream:?} is pinned to shard {shard}, but the last is {last}");
                report.error(Problem::new(position, message));
            }
        }
        let parent = self.store_dir.unwrap_or_else(|| {
            let message = "Temporary storage directory used, data could be lost on system reboot";
            report.advise(Problem::new(None, message));
            std::env::temp_dir().join("nats")
        });
        Some(Settings {
            store_dir: parent.join("jetstream"),
            pins: self.pins.into_iter().map(|(stream, (shard, _))| (stream, shard)).collect(),
            keys: self.keys.finish(report),
            ..self.settings
        })
    }

    /// `shards { streams { ORDERS: 3 } }`.
    pub fn read_pins(&mut self, field: &mut Field) -> Result<(), Problem> {
        for (stream, entry) in field.expect_map()?.iter().filter(|(_, it)| !it.used_as_variable) {
            field.part(&entry.value, |part| {
                // An account's name may hold a slash, and a stream's may not.
                let (account, name) = stream.rsplit_once('/').unwrap_or(("any", stream));
                if account.is_empty() || !crate::subject::is_valid_name(name) {
                    let message = format!("{stream:?} is neither a stream nor ACCOUNT/STREAM");
                    return Err(Problem::new(&entry.key_position, message));
                }
                let shard = part.integer_as(super::shards::number)?;
                self.pins.insert(stream.into(), (shard, part.value.position.clone()));
                Ok(())
            });
        }
        Ok(())
    }
}

/// For a `jetstream` that is not a block.
pub(super) fn is_enabled(field: &Field) -> Result<bool, Problem> {
    match &field.value.data {
        Data::Bool(on) => Ok(*on),
        Data::String(word) => match &*word.to_ascii_lowercase() {
            "enable" | "enabled" => Ok(true),
            "disable" | "disabled" => Ok(false),
            _ => Err(field.invalid("must be 'enabled' or 'disabled'")),
        },
        _ => Err(field.wrong_type("a block, true or false")),
    }
}

/// A limit for which zero or less is none.
pub(super) fn count(field: &Field) -> Result<Option<u64>, Problem> {
    Ok(field.expect_integer()?.try_into().ok().and_then(unless_zero))
}

fn store_dir(draft: &mut JetStreamDraft, field: &mut Field) -> Result<(), Problem> {
    if draft.store_dir.is_some() {
        return Err(Problem::new(field.key_position, "Duplicate 'store_dir' configuration"));
    }
    set(&mut draft.store_dir, field.path()?)
}

/// It becomes a token of subjects.
pub(super) fn domain(text: &str) -> Result<String, String> {
    if text.contains(['.', '*', '>']) {
        return Err("may not contain ., * or >".into());
    }
    Ok(name(text)?.unwrap_or_default())
}

fn extension_hint(text: &str) -> Result<Option<bool>, String> {
    match &*text.to_ascii_lowercase() {
        "will_extend" => Ok(Some(true)),
        "no_extend" => Ok(Some(false)),
        "" => Ok(None),
        _ => Err("must be 'will_extend' or 'no_extend'".into()),
    }
}

/// In quotes, `"1G"` is 2³⁰, though a bare `1G` is 10⁹.
fn size(field: &Field) -> Result<i64, Problem> {
    let text = match &field.value.data {
        Data::Integer(bytes) => return Ok(*bytes),
        Data::String(text) if text.is_empty() => return Ok(0),
        Data::String(text) => text,
        _ => return Err(field.wrong_type("a size")),
    };
    let mut units = [('K', 1 << 10), ('M', 1 << 20), ('G', 1 << 30), ('T', 1 << 40)].into_iter();
    let (number, unit) = units
        .find_map(|(suffix, unit)| Some((text.strip_suffix(suffix)?.parse::<i64>().ok()?, unit)))
        .ok_or_else(|| field.invalid("in quotes must be a whole number and K, M, G or T"))?;
    number.checked_mul(unit).ok_or_else(|| field.invalid("is too large"))
}

/// Sets a limit for which zero or less means the default.
fn or_default(
    draft: &mut JetStreamDraft,
    value: i64,
    limit: fn(&mut ServerLimits) -> &mut usize,
) -> Result<(), Problem> {
    let default = *limit(&mut ServerLimits::default());
    set(limit(&mut draft.settings.limits), if_positive(value).unwrap_or(default))
}
