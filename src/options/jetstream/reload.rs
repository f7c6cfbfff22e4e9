//! What a reload may not change of JetStream's settings.

use crate::options::jetstream::settings::{Keys, Settings};

/// Names each such change.
pub(in crate::options) fn refused(
    old: Option<&Settings>,
    new: Option<&Settings>,
) -> Vec<&'static str> {
    let (old, new) = match (old, new) {
        (Some(old), Some(new)) => (old, new),
        (None, None) => return Vec::new(),
        // The store is opened and recovered before the shards start.
        _ => return vec!["jetstream"],
    };
    // Every field is named, so that a new one cannot be left undecided.
    let Settings {
        store_dir,
        max_memory,
        max_file,
        domain,
        sync_interval,
        pins,
        cluster,
        keys,
        limits: _,
    } = old;
    // Streams hold reservations against these, and the machine is measured only at the start.
    let may_follow =
        |old: Option<u64>, new: Option<u64>| old.is_some() == new.is_some() && old <= new;
    let in_use = |keys: &Option<Keys>| keys.as_ref().map(|it| (it.key.clone(), it.cipher));
    let fixed = [
        ("jetstream store_dir", *store_dir != new.store_dir),
        (
            "jetstream max_memory_store (it can only be raised)",
            !may_follow(*max_memory, new.max_memory),
        ),
        ("jetstream max_file_store (it can only be raised)", !may_follow(*max_file, new.max_file)),
        // It is in the reply subject of each message that awaits an ack.
        ("jetstream domain", *domain != new.domain),
        // It decides how the journals are opened.
        ("jetstream sync_interval", *sync_interval != new.sync_interval),
        // The store is converted as it is opened. From then on `prev_key` does not matter.
        ("jetstream key or cipher", in_use(keys) != in_use(&new.keys)),
        // They decide which metadata group the store belongs to.
        (
            "jetstream extension_hint, or a remote of the system account",
            (cluster.is_on, cluster.may_extend) != (new.cluster.is_on, new.cluster.may_extend),
        ),
        // A stream does not move while it runs.
        ("shards streams", *pins != new.pins),
    ];
    fixed.iter().filter(|it| it.1).map(|(name, _)| *name).collect()
}
