//! What befalls a store's files behind its server's back.

use std::path::{Path, PathBuf};

use fastrand::Rng;
use midge_storage::disk::{Disk, SECTOR, Simulated};
use tracing::info;

/// Of any kind that a recovery or a reader can see.
pub fn inflict(disk: &Simulated, random: &mut Rng) {
    match random.u8(..8) {
        0 => harm_every_block(disk, random),
        1 => harm_twins(disk, "blocks", random),
        2 => harm_twins(disk, "checkpoints", random),
        3 => files(disk, "journal").iter().for_each(|path| harm(disk, path, random)),
        _ => {
            for _ in 0..random.u8(1..4) {
                let directory = random.choice(["journal", "blocks", "checkpoints"]).unwrap();
                let path = random.choice(files(disk, directory));
                path.into_iter().for_each(|path| harm(disk, &path, random));
            }
        }
    }
}

pub fn harm_every_block(disk: &Simulated, random: &mut Rng) {
    let mut blocks = files(disk, "blocks");
    blocks.retain(|path| path.extension().is_some_and(|it| it == "block"));
    blocks.iter().for_each(|path| harm(disk, path, random));
}

/// A block and its index, or both copies of a checkpoint.
fn harm_twins(disk: &Simulated, directory: &str, random: &mut Rng) {
    let files = files(disk, directory);
    let Some(one) = random.choice(&files) else { return };
    let twins = files.iter().filter(|path| path.file_stem() == one.file_stem());
    twins.for_each(|path| harm(disk, path, random));
}

fn files(disk: &Simulated, directory: &str) -> Vec<PathBuf> {
    let (mut files, directory) = (disk.files(), Path::new("/store").join(directory));
    files.retain(|path| path.starts_with(&directory));
    let is_mark = |path: &Path| path.extension().is_some_and(|it| it == "made" || it == "released");
    files.retain(|path| !is_mark(path));
    files
}

fn harm(disk: &Simulated, path: &Path, random: &mut Rng) {
    // Most of a segment is zeroes that nobody will read.
    let bytes = disk.bytes(path);
    let sectors = bytes.chunks(SECTOR).enumerate();
    let written = sectors.filter(|(_, sector)| **sector != [0; SECTOR][..sector.len()]);
    let Some((index, sector)) = random.choice(Vec::from_iter(written)) else { return };
    let used = Vec::from_iter((0..sector.len()).filter(|&at| sector[at] != 0));
    let (start, how) = (index * SECTOR, random.u8(..7));
    let at = start + random.choice(used).expect("it is not blank");
    info!("FAULT of kind {how} at {at} of {path:?}");
    match how {
        0 => disk.truncate(path, at as u64),
        1 | 2 => disk.tamper(path, |bytes| bytes[start..start + sector.len()].fill(0)),
        3 => disk.spoil(path, at as u64),
        // Nothing would show that both copies of the newest checkpoint have gone.
        4 if path.starts_with("/store/blocks") => drop(disk.remove(path)),
        _ => disk.flip_bit(path, at as u64, random.u8(..8)),
    }
}
