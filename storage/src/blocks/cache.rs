//! The runs that have been read or written lately, and the reads that are under way.
//!
//! O_DIRECT bypasses the page cache, so this is the only one. Runs leave it only as a poll starts,
//! or with their blocks: a reader that is told of one finds it until the next.

use std::collections::VecDeque;
use std::io;
use std::ops::{Range, RangeInclusive};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use hashbrown::{HashMap, HashSet};

use super::{BlockFile, Built, Run, Shelf};
use crate::disk::{Disk, File};
use crate::jobs::Jobs;
use crate::root::BlockName;
use crate::{Root, StreamKey, files};

const READS_MAX: usize = 16;
/// How far ahead of a reader it reads.
const WINDOW_BYTES: usize = 384 << 10;
/// What one read brings is checked and copied in one turn.
const READ_BYTES: usize = 64 << 10;
/// As many readers can each be seen to read in order.
const TRAIL: usize = 64;
/// After a failure that is no damage, such as a want of descriptors or a disk that is away.
const PAUSE: Duration = Duration::from_millis(250);

/// A block's number, and a run's place in it.
type Key = (u64, usize);

struct Request {
    stream: StreamKey,
    block: Arc<BlockFile>,
    runs: Range<usize>,
}

type Answer = (Request, io::Result<(Option<Rc<dyn File>>, Vec<Option<Arc<Run>>>)>);

/// A read has ended.
pub(crate) struct Fetched {
    pub stream: StreamKey,
    pub block: Arc<BlockFile>,
    pub damaged: Vec<RangeInclusive<u64>>,
}

pub(crate) struct Cache {
    disk: Rc<dyn Disk>,
    root: Root,
    capacity: usize,
    bytes: usize,
    /// What has been written since a reader last went from one run to another.
    unheeded: usize,
    runs: HashMap<Key, Arc<Run>>,
    /// The oldest go first. Sparing those that have been used would evict what was read ahead.
    ages: VecDeque<Key>,
    /// The run that was read last, and its stream's asset id.
    current: Option<(u64, Arc<Run>)>,
    /// The runs that readers have entered lately.
    trail: VecDeque<Key>,
    requested: HashSet<Key>,
    waiting: VecDeque<Request>,
    reads: Jobs<Answer>,
    reads_count: usize,
    paused_until: Option<Duration>,
    /// The one used last is at the back.
    descriptors: VecDeque<(u64, Rc<dyn File>)>,
    descriptors_max: usize,
}

impl Cache {
    pub fn new(disk: Rc<dyn Disk>, root: Root, capacity: usize) -> Self {
        Self {
            descriptors_max: root.tuning().descriptors,
            disk,
            root,
            capacity,
            bytes: 0,
            unheeded: 0,
            runs: HashMap::new(),
            ages: VecDeque::new(),
            current: None,
            trail: VecDeque::new(),
            requested: HashSet::new(),
            waiting: VecDeque::new(),
            reads: Jobs::default(),
            reads_count: 0,
            paused_until: None,
            descriptors: VecDeque::new(),
        }
    }

    /// It keeps no block open, so it need not be told of those that go.
    pub fn without_descriptors(disk: Rc<dyn Disk>, root: Root, capacity: usize) -> Self {
        Self { descriptors_max: 0, ..Self::new(disk, root, capacity) }
    }

    /// The run that holds `seq`, which must be live in one of the shelf's blocks. `None` if it has
    /// to be read first.
    #[inline]
    pub fn find(&mut self, stream: StreamKey, asset: u64, shelf: &Shelf, seq: u64) -> Option<&Run> {
        let holds = |(owner, run): &(u64, Arc<Run>)| {
            *owner == asset && run.first() <= seq && seq <= run.last()
        };
        if !self.current.as_ref().is_some_and(holds) {
            self.current = Some((asset, self.enter(stream, shelf, seq)?));
        }
        self.current.as_ref().map(|(_, run)| &**run)
    }

    fn enter(&mut self, stream: StreamKey, shelf: &Shelf, seq: u64) -> Option<Arc<Run>> {
        self.unheeded = 0;
        let place = shelf.block_of(seq)?;
        let block = &shelf.blocks[place].file;
        let run = block.run_of(seq)?;
        let key = (block.id.name.number, run);
        let before = match run.checked_sub(1) {
            Some(run) => Some((key.0, run)),
            None => place.checked_sub(1).map(|place| {
                let block = &shelf.blocks[place].file;
                (block.id.name.number, block.extents.len().saturating_sub(1))
            }),
        };
        if !self.trail.contains(&key) {
            if before.is_some_and(|before| self.trail.contains(&before)) {
                self.read_ahead(stream, shelf, place, run);
            }
            self.trail.truncate(TRAIL - 1);
            self.trail.push_front(key);
        }
        if let Some(run) = self.runs.get(&key) {
            return Some(run.clone());
        }
        if !self.requested.contains(&key) {
            self.request(Request { stream, block: block.clone(), runs: run..run + 1 });
        }
        None
    }

    /// Starts a read, from the first run that is lacking within a window of this one.
    fn read_ahead(&mut self, stream: StreamKey, shelf: &Shelf, place: usize, run: usize) {
        let window = WINDOW_BYTES.min(self.capacity / 8);
        let blocks = shelf.blocks[place..].iter().take(2).zip([run, 0]);
        let mut distance = 0;
        for (block, from) in blocks.map(|(block, from)| (&block.file, from)) {
            let is_lacking = |run: &usize| {
                let key = (block.id.name.number, *run);
                !self.runs.contains_key(&key) && !self.requested.contains(&key)
            };
            for run in from..block.extents.len() {
                if distance > window || !self.waiting.is_empty() {
                    return;
                }
                if is_lacking(&run) {
                    let runs = block.window(run, window.min(READ_BYTES));
                    let runs = run..run + runs.take_while(is_lacking).count();
                    return self.request(Request { stream, block: block.clone(), runs });
                }
                distance += block.extents[run].length as usize;
            }
        }
    }

    fn request(&mut self, request: Request) {
        let number = request.block.id.name.number;
        self.requested.extend(request.runs.clone().map(|run| (number, run)));
        self.waiting.push_back(request);
        self.start_reads();
    }

    fn start_reads(&mut self) {
        while self.reads_count < READS_MAX
            && self.paused_until.is_none()
            && let Some(request) = self.waiting.pop_front()
        {
            let name = request.block.id.name;
            let known = self.descriptors.iter().find(|(number, _)| *number == name.number);
            let known = known.map(|(_, file)| file.clone());
            let (disk, root) = (self.disk.clone(), self.root.clone());
            self.reads_count += 1;
            self.reads.spawn(async move {
                let file = match known {
                    Some(file) => Some(file),
                    None => match files::open(&*disk, &root.block(name)).await {
                        Ok(file) => file,
                        Err(error) => return (request, Err(error)),
                    },
                };
                let (block, runs) = (&request.block, request.runs.clone());
                let runs = block.read(&*disk, &root, file.as_deref(), runs).await;
                (request, runs.map(|runs| (file, runs)))
            });
        }
    }

    /// `is_current` says whether a block still belongs to a stream.
    pub fn poll(
        &mut self,
        now: Duration,
        is_current: impl Fn(StreamKey, &BlockFile) -> bool,
    ) -> Vec<Fetched> {
        self.evict();
        self.paused_until.take_if(|until| *until <= now);
        let mut fetched = Vec::new();
        for (request, answer) in self.reads.poll() {
            self.reads_count -= 1;
            let (file, runs) = match answer {
                Ok(answer) => answer,
                Err(error) => {
                    if self.paused_until.replace(now + PAUSE).is_none() {
                        tracing::warn!("A block cannot be read, and will be tried again: {error}");
                    }
                    self.waiting.push_back(request);
                    continue;
                }
            };
            let Request { stream, block, runs: places } = request;
            let (number, is_current) = (block.id.name.number, is_current(stream, &block));
            let mut damaged = Vec::new();
            for (place, run) in places.zip(runs) {
                self.requested.remove(&(number, place));
                match run {
                    _ if !is_current => {}
                    Some(run) => self.insert((number, place), run),
                    None => damaged.push(block.seqs(place)),
                }
            }
            self.close(number);
            if let Some(file) = file.filter(|_| is_current) {
                self.descriptors.push_back((number, file));
                let excess = self.descriptors.len().saturating_sub(self.descriptors_max);
                self.descriptors.drain(..excess);
            }
            fetched.push(Fetched { stream, block, damaged });
        }
        self.start_reads();
        fetched
    }

    pub fn deadline(&self) -> Option<Duration> {
        if self.reads.has_work() { Some(Duration::ZERO) } else { self.paused_until }
    }

    pub fn keep(&mut self, built: Built) {
        for (place, run) in built.runs.into_iter().enumerate() {
            self.unheeded = self.unheeded.saturating_add(run.memory());
            self.insert((built.file.id.name.number, place), run);
        }
    }

    /// A block's space comes back only once it is closed.
    pub fn close(&mut self, block: u64) {
        self.descriptors.retain(|(number, _)| *number != block);
    }

    /// No stream has these blocks any more. Left to grow old, their runs would fill the cache of a
    /// server that stores next to nothing.
    pub fn forget(&mut self, blocks: &[BlockName]) {
        if blocks.is_empty() {
            return;
        }
        let gone = HashSet::<u64>::from_iter(blocks.iter().map(|name| name.number));
        self.descriptors.retain(|(number, _)| !gone.contains(number));
        self.ages.retain(|(number, _)| !gone.contains(number));
        self.current = None;
        for (_, run) in self.runs.extract_if(|(number, _), _| gone.contains(number)) {
            self.bytes -= run.memory();
        }
    }

    pub fn clear(&mut self) {
        (self.runs, self.ages, self.current, self.bytes) = Default::default();
    }

    pub fn is_reading(&self) -> bool {
        !self.requested.is_empty()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    fn insert(&mut self, key: Key, run: Arc<Run>) {
        self.bytes += run.memory();
        match self.runs.insert(key, run) {
            Some(earlier) => self.bytes -= earlier.memory(),
            None => self.ages.push_back(key),
        }
    }

    /// While nobody reads, it keeps only enough of what is written for a reader who is just behind.
    fn evict(&mut self) {
        let unheeded_max = self.capacity / 4;
        let capacity = if self.unheeded > unheeded_max { unheeded_max } else { self.capacity };
        while self.bytes > capacity
            && let Some(key) = self.ages.pop_front()
        {
            self.bytes -= self.runs.remove(&key).map_or(0, |run| run.memory());
        }
    }
}
