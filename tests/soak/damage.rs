//! Flips bits in a store's files.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use fastrand::Rng;

use crate::cluster::Verdict;

const SECTOR: usize = 4096;

/// A folder of a store, and the endings of the files there that hold something.
type Kind = (&'static str, &'static [&'static str]);

pub const JOURNAL: Kind = ("journal", &["segment"]);
pub const CHECKPOINTS: Kind = ("checkpoints", &["a", "b"]);
pub const BLOCKS: Kind = ("blocks", &["block", "index"]);

pub fn has_blocks(store: &Path) -> Verdict {
    if files(store, BLOCKS).is_empty() { Err(format!("{store:?} has no block")) } else { Ok(()) }
}

/// Harms the newest file or two, which are the likeliest to be needed, and a few others. Returns the
/// places. A server that runs may remove a file meanwhile.
pub fn harm(store: &Path, kind: Kind, random: &mut Rng) -> Vec<String> {
    let (mut files, folder) = (files(store, kind), kind.0);
    files.sort_by_cached_key(|path| path.metadata().and_then(|it| it.modified()).ok());
    let mut chosen = files.split_off(files.len().saturating_sub(random.usize(1..=2)));
    chosen.extend(random.choose_multiple(files, 3));

    let mut places = Vec::new();
    for path in chosen {
        let Ok(file) = File::options().read(true).write(true).open(&path) else { continue };
        // Most of a segment has been released, so it takes more to hit what has not.
        let most = if folder == JOURNAL.0 { 24 } else { 3 };
        let offsets = (0..random.usize(1..=most)).filter_map(|_| flip_a_bit(&file, random));
        let name = path.file_name().unwrap().display();
        places.extend(offsets.map(|offset| format!("{folder}/{name} at {offset}")));
    }
    places
}

fn files(store: &Path, (folder, endings): Kind) -> Vec<PathBuf> {
    let entries = fs::read_dir(store.join(folder)).into_iter().flatten().flatten();
    let mut files: Vec<PathBuf> = entries.map(|entry| entry.path()).collect();
    files.retain(|path| endings.iter().any(|ending| path.extension() == Some(ending.as_ref())));
    files
}

/// In a byte that is not zero, as padding is.
fn flip_a_bit(file: &File, random: &mut Rng) -> Option<u64> {
    let sectors = file.metadata().unwrap().len() / SECTOR as u64;
    (0..sectors.min(16)).find_map(|_| {
        let (start, mut sector) = (random.u64(..sectors) * SECTOR as u64, [0; SECTOR]);
        file.read_exact_at(&mut sector, start).ok()?;
        let at = random.choice(Vec::from_iter((0..SECTOR).filter(|&at| sector[at] != 0)))?;
        let offset = start + at as u64;
        file.write_all_at(&[sector[at] ^ (1 << random.u8(..8))], offset).unwrap();
        Some(offset)
    })
}
