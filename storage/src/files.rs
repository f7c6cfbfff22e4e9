//! Files that are written once, from start to end, and never changed.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use crate::disk::{Buffer, Disk, File, Open, Pending, SECTOR};
use crate::frame::{Encoder, FileHeader, Framing};
use crate::jobs::yield_now;
use crate::keys::Keyring;
use crate::rare;
use crate::root::MARK;

pub(crate) const EXISTING: Open = Open { create: false, direct: true };
const NEW: Open = Open { create: true, direct: true };

/// One write, and one slice of a job.
const CHUNK_BYTES: usize = 256 << 10;
/// The most of a file that is read after a chunk of nothing but zeroes.
const HOLE_MAX: u64 = 256 << 20;

/// Operations that are under way together, so that their waits overlap.
#[derive(Default)]
pub(crate) struct Overlap(VecDeque<Pending<()>>);

impl Overlap {
    const WIDTH: usize = 8;

    pub async fn add(&mut self, operation: Pending<()>) -> io::Result<()> {
        self.0.push_back(operation);
        match self.0.len() {
            ..Self::WIDTH => Ok(()),
            _ => self.0.pop_front().expect("it is full").await,
        }
    }

    /// Waits for them all, even after one has failed.
    pub async fn finish(&mut self) -> io::Result<()> {
        let mut outcome = Ok(());
        while let Some(operation) = self.0.pop_front() {
            outcome = outcome.and(operation.await);
        }
        outcome
    }
}

/// Writes the same records to one or more new files.
pub(crate) struct Writer {
    files: Vec<Rc<dyn File>>,
    framing: Framing,
    encoder: Encoder,
    chunk: Buffer,
    /// What has been appended in this slice, however small it has become.
    sliced: usize,
    writes: Overlap,
}

impl Writer {
    /// `expected` is a guess at its size.
    pub async fn create(
        disk: &dyn Disk,
        paths: &[PathBuf],
        header: FileHeader,
        keys: &Keyring,
        expected: usize,
    ) -> io::Result<Self> {
        let mut files = Vec::new();
        for path in paths {
            files.push(disk.open(path, NEW).await?);
        }
        let mut chunk = Self::chunk(expected.min(CHUNK_BYTES));
        chunk.extend(&FileHeader { stamp: keys.stamp(header.salt), ..header }.encode());
        let (framing, encoder) = (header.framing(), Encoder::new(keys, header.is_packed));
        Ok(Self { files, framing, encoder, chunk, sliced: 0, writes: Overlap::default() })
    }

    /// Returns where the record lies.
    pub async fn append(&mut self, parts: &[&[u8]]) -> io::Result<Range<u64>> {
        if self.chunk.len() >= CHUNK_BYTES {
            self.write_chunk(Self::chunk(CHUNK_BYTES)).await?;
        }
        if self.sliced >= CHUNK_BYTES {
            self.sliced = 0;
            yield_now().await;
        }
        self.sliced += parts.iter().map(|part| part.len()).sum::<usize>();
        let start = self.encoder.append(self.framing, &mut self.chunk, parts);
        Ok(start..self.framing.base + self.chunk.len() as u64)
    }

    /// The files are durable once `flushes` has finished.
    pub async fn finish(mut self, flushes: &mut Overlap) -> io::Result<()> {
        self.write_chunk(Buffer::default()).await?;
        self.writes.finish().await?;
        for file in self.files {
            flushes.add(file.flush()).await?;
        }
        Ok(())
    }

    /// With room for the record that crosses its end.
    fn chunk(bytes: usize) -> Buffer {
        Buffer::with_capacity(bytes + bytes / 16 + SECTOR)
    }

    async fn write_chunk(&mut self, next: Buffer) -> io::Result<()> {
        self.framing.pad(&mut self.chunk);
        let chunk = Rc::new(std::mem::replace(&mut self.chunk, next));
        for file in &self.files {
            self.writes.add(file.write(self.framing.base, chunk.clone())).await?;
        }
        self.framing.base += chunk.len() as u64;
        Ok(())
    }
}

/// Also returns the offsets of bad sectors. They come back as zeroes, which no checksum accepts.
///
/// What is given up here is gone for good. So it is an error, and no damage, unless the disk blames
/// the sector twice and can read the store's mark in between.
pub(crate) async fn read_sectors(
    disk: &dyn Disk,
    path: &Path,
    file: &dyn File,
    range: Range<u64>,
) -> io::Result<(Buffer, Vec<u64>)> {
    let length = (range.end - range.start) as usize;
    if let Ok(bytes) = file.read(range.start, Buffer::zeroed(length)).await {
        return Ok((bytes, Vec::new()));
    }
    let (mut bytes, mut bad) = (Buffer::with_capacity(length), Vec::new());
    for offset in range.step_by(SECTOR) {
        let read = || file.read(offset, Buffer::zeroed(SECTOR));
        let sector = match read().await {
            Err(_) => {
                read_mark(disk, path).await.map_err(|error| at(path, error))?;
                read().await
            }
            sector => sector,
        };
        match sector {
            Ok(sector) => bytes.extend(&sector),
            Err(error) if is_bad_sector(&error) => {
                rare!("a bad sector is given up");
                bytes.resize(bytes.len() + SECTOR);
                bad.push(offset);
            }
            Err(error) => return Err(at(path, error)),
        }
    }
    Ok((bytes, bad))
}

/// Of the store that has `path` in one of its directories.
async fn read_mark(disk: &dyn Disk, path: &Path) -> io::Result<()> {
    let Some(store) = path.ancestors().nth(2) else { return Ok(()) };
    let Some(mark) = open(disk, &store.join(MARK)).await? else { return Ok(()) };
    mark.read(0, Buffer::zeroed(SECTOR)).await.map(drop)
}

/// What Linux says of a medium's error, and of a filesystem's own failed checks.
pub(crate) fn is_bad_sector(error: &io::Error) -> bool {
    use libc::{EBADMSG, EILSEQ, EIO, ENODATA, EUCLEAN};
    matches!(error.raw_os_error(), Some(EIO | ENODATA | EILSEQ | EBADMSG | EUCLEAN))
}

/// `None` if there is no such file.
pub(crate) async fn open(disk: &dyn Disk, path: &Path) -> io::Result<Option<Rc<dyn File>>> {
    match disk.open(path, EXISTING).await {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        result => result.map(Some).map_err(|error| at(path, error)),
    }
}

/// Empty if there is no such file.
pub(crate) async fn read_whole(disk: &dyn Disk, path: &Path) -> io::Result<Buffer> {
    let Some(file) = open(disk, path).await? else { return Ok(Buffer::default()) };
    let size = file.size().await?.next_multiple_of(SECTOR as u64);
    let mut bytes = Buffer::default();
    for start in (0..size).step_by(CHUNK_BYTES) {
        let end = size.min(start + CHUNK_BYTES as u64);
        let (chunk, bad) = read_sectors(disk, path, &*file, start..end).await?;
        if size <= CHUNK_BYTES as u64 {
            return Ok(chunk);
        }
        // Every page of ours starts with a fragment. A file that has been made vast must not fill
        // the memory, and one with a hole in it is read on.
        let is_blank = bad.is_empty() && chunk.iter().all(|byte| *byte == 0);
        if is_blank && size - start > HOLE_MAX {
            break;
        }
        bytes.extend(&chunk);
    }
    Ok(bytes)
}

/// Those that are gone already are passed over.
pub(crate) async fn remove_all(
    disk: &dyn Disk,
    paths: impl IntoIterator<Item = PathBuf>,
) -> io::Result<()> {
    let mut removals = Overlap::default();
    let mut outcome = Ok(());
    for path in paths {
        let removal = disk.remove(&path);
        let removal = Box::pin(async move {
            match removal.await {
                Err(error) if error.kind() != io::ErrorKind::NotFound => Err(at(&path, error)),
                _ => Ok(()),
            }
        });
        outcome = outcome.and(removals.add(removal).await);
    }
    outcome.and(removals.finish().await)
}

/// Takes up space, or else leaves no file.
pub(crate) async fn fill(disk: &dyn Disk, path: PathBuf, bytes: usize) -> io::Result<()> {
    let zeroes = Rc::new(Buffer::zeroed(bytes.min(CHUNK_BYTES).next_multiple_of(SECTOR)));
    let outcome = async {
        let file = disk.open(&path, NEW).await?;
        for offset in (0..bytes).step_by(CHUNK_BYTES) {
            file.write(offset as u64, zeroes.clone()).await?;
        }
        Ok(())
    };
    let outcome = outcome.await;
    if outcome.is_err() {
        remove_all(disk, [path]).await?;
    }
    outcome
}

pub(crate) fn is_full(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}

pub(crate) fn at(path: &Path, error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}
