//! The default limit on file storage, which is a share of what the disk has free at the start.
//!
//! A server that starts on a full disk would have no room for as long as it ran, whatever the
//! operator then removed. So one that starts with little looks at the disk again.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use crate::jetstream::Meter;

const LITTLE: u64 = 1 << 30;
const INTERVAL: Duration = Duration::from_secs(1);

/// What is stored counts as free, or the limit would fall with each restart.
pub fn default_limit(directory: &Path, stored: u64) -> u64 {
    free_space(directory).saturating_add(stored) / 4 * 3
}

/// If the meter has little room, raises its limit from now on to what a restart would give.
pub fn follow_disk(meter: &Arc<Meter>, directory: PathBuf) -> io::Result<()> {
    if meter.room() >= LITTLE {
        return Ok(());
    }
    let meter = Arc::downgrade(meter);
    let follow = move || {
        while let Some(meter) = meter.upgrade() {
            meter.set_limit(Some(meter.limit().max(default_limit(&directory, meter.used()))));
            thread::sleep(INTERVAL);
        }
    };
    thread::Builder::new().name("disk room".into()).spawn(follow).map(drop)
}

/// A filesystem that does not say is taken to have a terabyte, as nats-server takes it.
fn free_space(directory: &Path) -> u64 {
    let facts = rustix::fs::statvfs(directory).ok().filter(|facts| facts.f_blocks > 0);
    facts.map_or(1 << 40, |facts| facts.f_bavail.saturating_mul(facts.f_frsize))
}
