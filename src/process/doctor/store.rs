//! How long the store's disk takes to make a write durable. Each acknowledgement waits for that.

use std::hash::{BuildHasher, RandomState};
use std::os::unix::fs::FileExt;
use std::path::{self, Path};
use std::time::{Duration, Instant};
use std::{fs, io};

use midge_storage::disk::{Buffer, Descriptor, Open, SECTOR};

use super::{Finding, Grade};

const SAMPLES_MAX: usize = 256;
const TRIAL: Duration = Duration::from_secs(2);
const SLOW: Duration = Duration::from_millis(5);

/// The store may be in use, or may not exist yet. Nothing is left behind.
pub fn examine(store: &Path) -> Vec<Finding> {
    let store = path::absolute(store).unwrap_or(store.into());
    let directory = store.ancestors().find(|it| it.exists()).unwrap_or(&store);
    let trial = scratch(directory).and_then(|it| Ok((it.is_direct, flushes(&it.file)?)));
    let (is_direct, times) = match trial {
        Ok(trial) => trial,
        Err(error) => {
            let text = format!("cannot write in {}: {error}", directory.display());
            return vec![Finding::new(Grade::Failure, "store", text)];
        }
    };
    let (count, median, worst) = (times.len(), times[times.len() / 2], times[times.len() - 1]);
    let flush = format!("median {median:.1?} and worst {worst:.1?}, of {count} writes of 4 KiB");
    vec![
        Finding::ok("store", format!("{} is writable", directory.display())).warn_if(
            !is_direct,
            "its filesystem has no O_DIRECT, and may be in memory: choose ext4 or XFS",
        ),
        Finding::ok("flush", flush).warn_if(
            median > SLOW,
            "every acknowledgement waits that long: publish several at a time, or use a faster disk",
        ),
    ]
}

fn scratch(directory: &Path) -> io::Result<Descriptor> {
    // Whoever could guess the name could lay a link there, and have any file overwritten.
    let path = directory.join(format!(".doctor-{:x}", RandomState::new().hash_one(directory)));
    let descriptor = Descriptor::open(&path, Open { create: true, direct: true })?;
    fs::remove_file(path)?;
    Ok(descriptor)
}

/// In rising order. Like the journal's, the writes go to room that has been filled before, so that
/// a flush has no metadata to save.
fn flushes(file: &fs::File) -> io::Result<Vec<Duration>> {
    file.write_all_at(&Buffer::zeroed(SAMPLES_MAX * SECTOR), 0)?;
    file.sync_all()?;
    let (mut sector, mut times, end) = (Buffer::zeroed(SECTOR), Vec::new(), Instant::now() + TRIAL);
    while times.is_empty() || times.len() < SAMPLES_MAX && Instant::now() < end {
        // Some disks take a short cut for zeroes.
        fastrand::fill(&mut sector);
        let start = Instant::now();
        file.write_all_at(&sector, (times.len() * SECTOR) as u64)?;
        file.sync_data()?;
        times.push(start.elapsed());
    }
    times.sort_unstable();
    Ok(times)
}
