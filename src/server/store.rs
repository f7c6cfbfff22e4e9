//! Opens JetStream's store before any shard starts, and divides it among them.

use std::fs;
use std::path::Path;
use std::rc::Rc;

use midge_storage::disk::Blocking;
use midge_storage::jobs::block_on;
use midge_storage::{Encryption, Key, Recovered, Tuning, recover_with, refuse_nats_servers};
use tracing::{error, info, warn};

use super::{StartError, entropy, room};
use crate::auth::exchange::Policy;
use crate::jetstream::{self, Capacity};
use crate::options::jetstream::settings::{Keys, Settings};
use crate::protocol::Secret;
use crate::shard::Allotment;

/// For blocks that have been read, on all shards together. Each has at least its minimum.
const CACHE_BYTES: usize = 64 << 20;
const CACHE_BYTES_MIN: usize = 16 << 20;

/// One allotment for each shard.
pub fn open(
    policy: &Policy,
    settings: &Settings,
    shards: usize,
) -> Result<Vec<Allotment>, StartError> {
    if let Some((name, shard)) = settings.pins.iter().find(|&(_, &shard)| shard >= shards) {
        let last = shards - 1;
        return Err(StartError(format!(
            "stream {name:?} is pinned to shard {shard}, but the last shard is {last}"
        )));
    }
    let links = &policy.options.links;
    let has_routes = links.cluster.as_ref().is_some_and(|it| !it.routes.is_empty());
    // They tell how many servers must meet before there can be a first leader.
    if settings.cluster.is_on
        && !(has_routes || links.gateway.is_some() || settings.cluster.may_extend)
    {
        return Err(StartError(
            "JetStream cluster requires configured routes or solicited leafnode for the system \
             account"
                .into(),
        ));
    }
    info!("Starting JetStream");
    let (directory, seed) = (&settings.store_dir, || u64::from_le_bytes(entropy()));
    // A new store would hide that the `store_dir` is nats-server's own `jetstream`.
    if let Some(parent) = directory.parent().filter(|_| !directory.exists()) {
        block_on(refuse_nats_servers(&Blocking, parent))
            .map_err(|error| StartError(format!("Can't start JetStream: {error}")))?;
    }
    let (disk, encryption) = (Rc::new(Blocking), settings.encryption());
    let Recovered { root, streams, damage, is_buffered } =
        block_on(recover_with(disk, directory, seed(), Tuning::default(), encryption)).map_err(
            |error| StartError(format!("Can't start JetStream in {directory:?}: {error}")),
        )?;
    damage.iter().for_each(|sentence| error!("{sentence}"));
    jetstream::check_store(settings, &streams)
        .map_err(|why| StartError(format!("Can't start JetStream in {directory:?}: {why}")))?;

    let stored: u64 = streams.iter().map(|stream| stream.index().bytes()).sum();
    let capacity =
        Capacity { memory: memory() / 4 * 3, file: room::default_limit(directory, stored) };
    info!("  Max Memory:      {}", size(settings.max_memory.unwrap_or(capacity.memory)));
    info!("  Max Storage:     {}", size(settings.max_file.unwrap_or(capacity.file)));
    info!("  Store Directory: {directory:?}");
    if !settings.domain.is_empty() {
        info!("  Domain:          {}", settings.domain);
    }
    if let Some(keys) = &settings.keys {
        info!("  Encryption:      {}", keys.cipher);
    }
    if let Some(interval) = settings.sync_interval {
        warn!("With sync_interval set, a power cut can lose the last {interval:?} of writes");
    }
    if is_buffered {
        warn!("The store's filesystem has no O_DIRECT, so its files go through the page cache");
    }

    let settings = midge_storage::Settings {
        sync_interval: settings.sync_interval,
        cache_bytes: (CACHE_BYTES / shards).max(CACHE_BYTES_MIN),
    };
    let shares = jetstream::share_out(policy, shards, streams, capacity, damage).into_iter();
    let allot = |share| Allotment {
        root: root.clone(),
        settings: settings.clone(),
        share,
        seeds: [seed(), seed()],
    };
    Ok(shares.map(allot).collect())
}

impl Settings {
    /// For one opening of the store.
    pub fn encryption(&self) -> Option<Encryption> {
        let Keys { key, previous, cipher } = self.keys.as_ref()?;
        let derive = |secret: &Secret| Key::new(secret.expose().as_bytes());
        let (key, previous) = (derive(key), previous.as_ref().map(derive));
        Some(Encryption { key, previous, cipher: *cipher, entropy: entropy() })
    }
}

/// The machine's, or what its cgroups allow if that is less.
fn memory() -> u64 {
    let machine = rustix::system::sysinfo();
    let total = machine.totalram * u64::from(machine.mem_unit);
    let cgroups = fs::read_to_string("/proc/self/cgroup").unwrap_or_default();
    let own = cgroups.lines().find_map(|line| line.strip_prefix("0::/")).unwrap_or_default();
    let limit = |cgroup: &Path| {
        let file = Path::new("/sys/fs/cgroup").join(cgroup).join("memory.max");
        fs::read_to_string(file).ok()?.trim().parse().ok()
    };
    Path::new(own).ancestors().filter_map(limit).fold(total, u64::min)
}

/// As nats-server logs sizes.
fn size(bytes: u64) -> String {
    match bytes.max(1).ilog2() / 10 {
        0 => format!("{bytes} B"),
        power => {
            let unit = ["KB", "MB", "GB", "TB", "PB", "EB"][power as usize - 1];
            format!("{:.2} {unit}", bytes as f64 / (1u64 << (10 * power)) as f64)
        }
    }
}
