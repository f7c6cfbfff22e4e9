//! A checkpoint's two files. Each record starts with its ordinal, so either can fill the other's gaps.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;

use super::Record;
use crate::Root;
use crate::disk::Disk;
use crate::files::{self, Overlap, Writer};
use crate::frame::{Decoder, FileHeader, FileKind, HeaderError};
use crate::jobs::yield_now;
use crate::keys::{KeyError, Keyring};
use crate::root::{CHECKPOINTS, draft};

/// A shard reads the base for an erase, while it serves.
const SLICE_BYTES: u64 = 512 << 10;

pub(crate) struct Contents {
    pub records: Vec<Vec<u8>>,
    /// Whether each copy has every record.
    pub is_sound: [bool; 2],
    /// Whether the two have them between them.
    pub is_whole: bool,
    /// For each of `records`, whether the one that was written after it is there.
    pub has_next: Vec<bool>,
}

pub(crate) async fn read(
    disk: &dyn Disk,
    paths: &[PathBuf; 2],
    keys: &Keyring,
) -> io::Result<Contents> {
    let mut records = BTreeMap::new();
    let mut counts = [0; 2];
    for (path, count) in paths.iter().zip(&mut counts) {
        let bytes = files::read_whole(disk, path).await?;
        let framing = match FileHeader::decode(&bytes, FileKind::Checkpoint) {
            Ok(header) => header.framing(),
            Err(HeaderError::Damaged) => continue,
            Err(error) => {
                return Err(files::at(path, io::Error::new(io::ErrorKind::Unsupported, error)));
            }
        };
        let mut decoder = Decoder::new(keys, framing);
        for record in framing.records(&bytes, FileHeader::LENGTH as u64).flatten() {
            // Its checksum holds, so this is no accident, and to go on would give up what it says.
            let unauthentic = || files::at(path, KeyError::Unauthentic.into());
            let record = decoder.decode(record).ok_or_else(unauthentic)?;
            if let Some((ordinal, record)) = record.bytes.split_first_chunk() {
                records.entry(u32::from_le_bytes(*ordinal)).or_insert_with(|| record.to_vec());
                *count += 1;
            }
            if record.offset / SLICE_BYTES != record.end / SLICE_BYTES {
                yield_now().await;
            }
        }
    }
    let end = records.last_key_value().filter(|(_, record)| **record == Record::End.encode());
    let total = end.map(|(ordinal, _)| *ordinal as usize + 1);
    Ok(Contents {
        is_sound: counts.map(|count| Some(count) == total),
        is_whole: Some(records.len()) == total,
        has_next: records.keys().map(|it| records.contains_key(&it.wrapping_add(1))).collect(),
        records: records.into_values().collect(),
    })
}

/// Writes both copies under names that recovery passes over, and waits for `flushes`.
pub(super) async fn write_drafts(
    disk: &dyn Disk,
    paths: &[PathBuf; 2],
    header: FileHeader,
    keys: &Keyring,
    records: &[Vec<u8>],
    flushes: &mut Overlap,
) -> io::Result<()> {
    let drafts = paths.each_ref().map(|path| draft(path));
    let expected = records.iter().map(Vec::len).sum();
    let mut writer = Writer::create(disk, &drafts, header, keys, expected).await?;
    for (ordinal, record) in (0u32..).zip(records) {
        writer.append(&[&ordinal.to_le_bytes(), record]).await?;
    }
    writer.finish(flushes).await?;
    // A copy that a crash leaves unnamed is then known by its draft, and not taken for damage.
    flushes.add(disk.flush_directory(paths[0].parent().expect("it is in a directory"))).await?;
    flushes.finish().await
}

/// Once either copy has its name, the checkpoint counts.
pub(super) async fn publish(disk: &dyn Disk, root: &Root, paths: &[PathBuf; 2]) -> io::Result<()> {
    for path in paths {
        disk.rename(&draft(path), path).await?;
    }
    disk.flush_directory(&root.directory(CHECKPOINTS)).await
}
