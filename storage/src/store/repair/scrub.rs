//! Reads the blocks and indexes of logged streams, slowly, to find damage while peers still have good
//! copies. It goes past the cache, and sets no timer between two passes but that of the next.

use std::io;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use slab::Slab;

use crate::blocks::{self, BlockFile, Spoilt};
use crate::disk::Disk;
use crate::jobs::Job;
use crate::store::Stream;
use crate::{Root, Storage, StreamKey, files};

const WINDOW_BYTES: usize = 256 << 10;

#[derive(Clone, Copy, Debug)]
pub struct Pace {
    /// Before the first pass.
    pub delay: Duration,
    /// After each read, which is of 256 KiB at most or of one message, and of its index if it is
    /// a block's first.
    pub pause: Duration,
    /// From the end of one pass to the start of the next.
    pub rest: Duration,
}

impl Default for Pace {
    fn default() -> Self {
        let (delay, pause) = (Duration::from_secs(5), Duration::from_millis(50));
        Self { delay, pause, rest: Duration::from_secs(12 * 3600) }
    }
}

pub(super) struct Scrub {
    disk: Rc<dyn Disk>,
    root: Root,
    pace: Pace,
    due: Duration,
    place: Place,
    read: Option<(StreamKey, Job<'static, io::Result<Option<Spoilt>>>)>,
}

/// By sequence, since blocks come and go during a pass.
#[derive(Default)]
struct Place {
    /// Twice a stream's key, and one more for its ids.
    shelf: usize,
    seq: u64,
}

impl Storage {
    /// `now` is as for [`Storage::poll`].
    pub fn start_scrub(&mut self, now: Duration, pace: Pace) {
        let (disk, root, due) = (self.disk.clone(), self.root.clone(), now + pace.delay);
        self.repairs.scrub =
            Some(Scrub { disk, root, pace, due, place: Place::default(), read: None });
    }
}

impl Scrub {
    pub fn deadline(&self) -> Option<Duration> {
        match &self.read {
            Some((_, read)) => read.has_work().then_some(Duration::ZERO),
            None => Some(self.due),
        }
    }

    pub fn poll(&mut self, now: Duration, streams: &Slab<Stream>) -> Option<(StreamKey, Spoilt)> {
        if self.read.is_none() && self.due <= now {
            self.read = self.next_read(streams);
            self.due = now + self.pace.rest;
        }
        let outcome = self.read.as_mut()?.1.poll()?;
        let (key, _) = self.read.take()?;
        self.due = now + self.pace.pause;
        // A failure that is no damage is for a reader to try again, and for the next pass.
        outcome.ok()?.map(|spoilt| (key, spoilt))
    }

    /// `None` at the end of a pass.
    fn next_read(
        &mut self,
        streams: &Slab<Stream>,
    ) -> Option<(StreamKey, Job<'static, io::Result<Option<Spoilt>>>)> {
        let Place { shelf, mut seq } = std::mem::take(&mut self.place);
        let (shelf, seq, block) = (shelf..2 * streams.capacity()).find_map(|shelf| {
            let seq = std::mem::take(&mut seq);
            let files = &streams.get(shelf / 2).filter(|stream| stream.replica.is_some())?.files;
            let blocks = &[&files.messages, &files.ids][shelf % 2].blocks;
            let rest = &blocks[blocks.partition_point(|block| block.file.id.name.last < seq)..];
            let block =
                rest.iter().find(|it| !it.live.is_empty() && !it.file.extents.is_empty())?;
            Some((shelf, seq, block.file.clone()))
        })?;
        let runs = block.window(block.run_of(seq).unwrap_or(0), WINDOW_BYTES);
        self.place = Place { shelf, seq: block.seqs(runs.end - 1).end().saturating_add(1) };
        let read = check(self.disk.clone(), self.root.clone(), block, runs);
        Some((StreamKey(shelf as u32 / 2), Job::new(read)))
    }
}

async fn check(
    disk: Rc<dyn Disk>,
    root: Root,
    block: Arc<BlockFile>,
    places: std::ops::Range<usize>,
) -> io::Result<Option<Spoilt>> {
    let file = files::open(&*disk, &root.block(block.id.name)).await?;
    let runs = block.read(&*disk, &root, file.as_deref(), places.clone()).await?;
    let damaged = places.clone().zip(runs).filter(|(_, run)| run.is_none());
    let seqs: Vec<_> = damaged.map(|(place, _)| block.seqs(place)).collect();
    let mut is_damaged = !seqs.is_empty();
    if !is_damaged && places.start == 0 {
        let index = files::read_whole(&*disk, &root.index(block.id.name)).await?;
        is_damaged = blocks::index_records(block.id, &index, root.keys()).is_none();
    }
    Ok(is_damaged.then_some(Spoilt { block: block.id, seqs }))
}
