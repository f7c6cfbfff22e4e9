//! Reads a store as recovery would, and then every block of it, and changes nothing.

use std::io::{self, ErrorKind};
use std::ops::RangeInclusive;
use std::path::Path;

use roaring::RoaringTreemap;

use super::StreamImage;
use super::directory::{self, read_header};
use super::found::{Assembled, Found};
use crate::blocks::{Shelf, within};
use crate::disk::Disk;
use crate::frame::{FileKind, Former};
use crate::keys::{KeyError, Keyring};
use crate::{Encryption, Lost, Root, StreamSeq, Tuning, files};

const WINDOW_BYTES: usize = 1 << 20;

pub struct Checked {
    pub streams: Vec<CheckedStream>,
    /// What is wrong with its files, a sentence each.
    pub damage: Vec<String>,
}

pub struct CheckedStream {
    pub image: StreamImage,
    /// What its files are named by.
    pub asset: u64,
    /// What it has lost before, or would find lost at a start.
    pub lost: Vec<RangeInclusive<StreamSeq>>,
    /// The messages that it has, and that its blocks do not give.
    pub unreadable: Vec<RangeInclusive<StreamSeq>>,
}

/// An error says why the store cannot be checked.
pub async fn check(
    disk: &dyn Disk,
    path: &Path,
    encryption: Option<Encryption>,
) -> io::Result<Checked> {
    let (lock, mark) = directory::claim(disk, path).await?;
    let refusal = |error: KeyError| files::at(path, error.into());
    let keys = Keyring::for_store(mark.as_ref(), encryption).map_err(refusal)?;
    // Some of its indexes may be for blocks that have been replaced.
    if mark.is_some_and(|mark| mark.former != Former::default()) {
        return Err(refusal(KeyError::Unfinished));
    }
    let found = Found::read(disk, path, &keys, mark.map(|mark| mark.version)).await?;
    if mark.is_none() && !found.is_used() {
        return Err(files::at(path, io::Error::new(ErrorKind::NotFound, "it holds no store")));
    }
    let root = Root::new(path, Tuning::default(), found.opening(), keys, lock);
    let Assembled { streams, orphans, mut damage, .. } = found.assemble(disk, &root).await?;
    if !orphans.is_empty() {
        damage.push(format!("The journal has {} entries of unknown streams", orphans.len()));
    }
    let mut checked = Vec::new();
    for (asset, mut stream) in streams {
        let mut unreadable = Lost::default();
        for seq in read_blocks(disk, &root, &mut stream.files.messages, &mut damage).await? {
            unreadable.add(StreamSeq(seq)..=StreamSeq(seq), 0);
        }
        read_blocks(disk, &root, &mut stream.files.ids, &mut damage).await?;
        let (lost, unreadable) = (stream.lost.seqs.clone(), unreadable.seqs);
        checked.push(CheckedStream { image: StreamImage(stream), asset, lost, unreadable });
    }
    Ok(Checked { streams: checked, damage })
}

/// Returns the live sequences that cannot be read.
async fn read_blocks(
    disk: &dyn Disk,
    root: &Root,
    shelf: &mut Shelf,
    damage: &mut Vec<String>,
) -> io::Result<RoaringTreemap> {
    let mut unreadable = RoaringTreemap::new();
    // On a full disk, one that has nothing live is removed before a checkpoint says so.
    for block in shelf.blocks.iter_mut().filter(|block| !block.live.is_empty()) {
        let path = root.block(block.file.id.name);
        let file = files::open(disk, &path).await?;
        let mut is_sound = read_header(disk, &path, FileKind::Block).await?.is_some();
        let mut next = 0;
        while next < block.file.extents.len() {
            let window = block.file.window(next, WINDOW_BYTES);
            next = window.end;
            let runs = block.file.read(disk, root, file.as_deref(), window.clone()).await?;
            for (place, _) in window.zip(runs).filter(|(_, run)| run.is_none()) {
                unreadable.extend(within(block.live.seqs(), block.file.seqs(place)));
                is_sound = false;
            }
        }
        if !is_sound {
            let fault = if file.is_some() { "damaged" } else { "missing" };
            damage.push(format!("{} is {fault}", path.display()));
        }
    }
    Ok(unreadable)
}
