//! The source's side: makes the part that follows a cursor.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::rc::Rc;
use std::time::Duration;

use slab::Slab;

use super::format::{Bookmark, Cursor, Step, Summary};
use super::transfer::{Item, Transfer};
use crate::blocks::{Cache, Fetched};
use crate::disk::Disk;
use crate::fields::seal;
use crate::log::{Export, Health};
use crate::store::Stream;
use crate::{Append, Change, Read, Rollup, Root, Storage, Stored, StreamKey, StreamSeq, rare};

const CACHE_BYTES: usize = 16 << 20;
/// What is kept for peers goes once it has been unused for between once and twice this long.
const LINGER: Duration = Duration::from_secs(10);
/// Of one removal, which the laggard decodes whole.
const RANGES_MAX: usize = 256;
/// What a range or a void item counts for in a part's size, as it costs more time than bytes.
const ITEM_BYTES: usize = 16;

/// What a shard holds for the peers that read from it.
pub(crate) struct Exports {
    /// Its own, so that a copy of a whole stream evicts nothing that clients are reading.
    cache: Cache,
    is_used: bool,
    /// Those that may have transfers.
    sources: BTreeSet<StreamKey>,
    due: Option<Duration>,
}

impl Exports {
    pub fn new(disk: Rc<dyn Disk>, root: Root) -> Self {
        let cache = Cache::without_descriptors(disk, root, CACHE_BYTES);
        Self { cache, is_used: false, sources: BTreeSet::new(), due: None }
    }

    pub fn cache(&mut self) -> &mut Cache {
        self.is_used = true;
        &mut self.cache
    }

    pub fn poll(&mut self, now: Duration, streams: &mut Slab<Stream>) -> Vec<Fetched> {
        if !self.is_used && self.due.is_none() {
            return Vec::new();
        }
        if *self.due.get_or_insert(now + LINGER) <= now {
            self.sources.retain(|key| {
                let Some(stream) = streams.get_mut(key.0 as usize) else { return false };
                stream.snapshots.transfers.age();
                !stream.snapshots.transfers.is_empty()
            });
            let is_used = std::mem::take(&mut self.is_used) || self.cache.is_reading();
            let is_over = !is_used && self.sources.is_empty();
            self.due = (!is_over).then_some(now + LINGER);
            if is_over {
                self.cache.clear();
            }
        }
        self.cache.poll(now, |key, block| Stream::has_block(streams, key, block))
    }

    pub fn deadline(&self) -> Option<Duration> {
        let due = self.due.or(self.is_used.then_some(Duration::ZERO));
        due.into_iter().chain(self.cache.deadline()).min()
    }
}

impl Storage {
    /// The part after `cursor`, which a peer made. It is of about `bytes` at most, but for a message
    /// or an annex's entry that is larger.
    pub fn export(&mut self, key: StreamKey, cursor: &[u8], bytes: usize) -> Export {
        let (cursor, is_applied) = (Cursor::decode(cursor), self.is_applied(key));
        let stream = &mut self.streams[key.0 as usize];
        let is_fit = stream.health() == Some(Health::Sound) && !stream.is_importing();
        let Some(cursor) = cursor.filter(|_| is_fit) else {
            return Export::Refused;
        };
        if !is_applied {
            return Export::Pending;
        }
        let index = stream.state.index();
        let shared = index.messages() - index.count_from(cursor.last_seq.next());
        if cursor.last_seq > index.last_seq() || cursor.messages < shared {
            rare!("a laggard has a state that its source never had");
            let mut part = Vec::new();
            Step::Astray.encode(&mut part);
            return Export::Part(seal(part));
        }
        self.exports.sources.insert(key);
        let cache = self.exports.cache();
        let mut transfers = std::mem::take(&mut stream.snapshots.transfers);
        let annexes = stream.shared_annexes().map(|(id, annex)| (id, annex.entries.len()));
        let begin = || {
            let mut transfer = Transfer::new(self.random.u64(1..), &cursor, annexes);
            if cursor.messages == shared {
                transfer.erased_at = stream.erased_at();
            }
            transfer
        };
        let (transfer, mut bookmark) = transfers.resume(&cursor, begin);
        if cursor.messages == shared {
            bookmark.swept = StreamSeq::MAX;
        }
        let (out, ranges, last_seq) = (Vec::new(), Vec::new(), cursor.last_seq);
        let draft = Draft { stream, out, ranges, bytes, charged: 0, bookmark, last_seq };
        let export = draft.write(key, &cursor, transfer, cache);
        stream.snapshots.transfers = transfers;
        export
    }
}

/// A part that is being made.
struct Draft<'a> {
    stream: &'a Stream,
    out: Vec<u8>,
    /// Removals that are not yet in `out`.
    ranges: Vec<RangeInclusive<StreamSeq>>,
    bytes: usize,
    /// Zero while it has nothing that would get the laggard further.
    charged: usize,
    /// Both as the laggard will have them.
    bookmark: Bookmark,
    last_seq: StreamSeq,
}

impl Draft<'_> {
    fn write(
        mut self,
        key: StreamKey,
        cursor: &Cursor,
        transfer: &mut Transfer,
        cache: &mut Cache,
    ) -> Export {
        let state = &self.stream.state;
        let is_erasing = self.stream.erased_at() > transfer.erased_at;
        Step::Start { after: cursor.last_seq, is_erasing }.encode(&mut self.out);
        if state.is_described() {
            Step::Change(state.describe()).encode(&mut self.out);
        }
        // Removals go first, so that the laggard never holds much more than the source.
        let is_told = self.gaps(transfer.sweep_end).and_then(|()| self.items(transfer));
        self.flush_ranges();
        let is_last = is_told.and_then(|()| self.messages(key, cache)).is_some();
        if !is_last && self.charged == 0 {
            return Export::Pending;
        }
        transfer.advance(self.bookmark, self.last_seq);
        Step::End(self.bookmark, is_last.then(|| self.summary())).encode(&mut self.out);
        if is_last { Export::Last(seal(self.out)) } else { Export::Part(seal(self.out)) }
    }

    /// This and the next two give `None` if they have more for a later part.
    fn gaps(&mut self, end: StreamSeq) -> Option<()> {
        let (index, from) = (self.stream.state.index(), self.bookmark.swept);
        if from <= end {
            let before = from..=index.first_seq().previous();
            let gaps = [before].into_iter().filter(|gap| !gap.is_empty()).chain(index.gaps(from));
            for gap in gaps.take_while(|gap| *gap.start() <= end) {
                self.room()?;
                self.bookmark.swept = gap.end().next();
                self.remove(gap);
            }
        }
        self.bookmark.swept = StreamSeq::MAX;
        Some(())
    }

    fn items(&mut self, transfer: &Transfer) -> Option<()> {
        let stream = self.stream;
        for item in transfer.items() {
            self.room()?;
            self.bookmark.items += 1;
            match item {
                None => self.charged += ITEM_BYTES,
                Some(Item::Removed(first, last)) => self.remove(first..=last),
                Some(Item::Roll) => {
                    let mut ids: Vec<_> = stream.shared_annexes().map(|(id, _)| id).collect();
                    ids.sort_unstable();
                    self.add(Step::Roll(ids));
                }
                Some(Item::Entry(id, place)) => {
                    self.add(match stream.shared_annex(id).and_then(|it| it.entries.get(place)) {
                        Some(entry) if place == 0 => Step::Replace(id, entry),
                        Some(entry) => Step::Extend(id, entry),
                        None => Step::Delete(id),
                    });
                }
            }
        }
        Some(())
    }

    /// With the ids of the duplicate window, each of which may have outlived its message.
    fn messages(&mut self, key: StreamKey, cache: &mut Cache) -> Option<()> {
        let (stream, from) = (self.stream, self.last_seq.next());
        let mut live = stream.state.index().live(from..=StreamSeq::MAX).peekable();
        let mut ids = stream.state.ids_from(from).peekable();
        while let Some(seq) =
            live.peek().copied().into_iter().chain(ids.peek().map(|id| id.1)).min()
        {
            self.room()?;
            let id = ids.next_if(|id| id.1 == seq).map(|(id, _, time)| (id, time));
            let (id, time) = id.unwrap_or_default();
            let mut append = Append {
                seq,
                time,
                subject: &[],
                body: &[],
                headers_len: 0,
                id,
                rollup: Rollup::None,
                deadline: None,
                is_unwanted: true,
            };
            if live.next_if_eq(&seq).is_some() {
                let Read::Ready(message) = stream.read(key, seq, cache) else { return None };
                let Stored { time, subject, body, headers_len, deadline, .. } = message;
                let is_unwanted = false;
                append =
                    Append { time, subject, body, headers_len, deadline, is_unwanted, ..append };
            }
            self.add(Step::Change(Change::Append(append)));
            self.last_seq = seq;
        }
        Some(())
    }

    fn summary(&self) -> Summary {
        let (state, index) = (&self.stream.state, self.stream.state.index());
        Summary {
            last_seq: index.last_seq(),
            last_time: index.last_time(),
            first_id: state.ids().next().map_or(StreamSeq::MAX, |(_, seq, _)| seq),
            erased_at: self.stream.erased_at(),
            messages: index.messages(),
            bytes: index.bytes(),
            lost: self.stream.lost.clone(),
        }
    }

    /// Every part has room for something.
    fn room(&self) -> Option<()> {
        (self.charged < self.bytes.max(1)).then_some(())
    }

    fn add(&mut self, step: Step) {
        let before = self.out.len();
        step.encode(&mut self.out);
        self.charged += self.out.len() - before;
    }

    fn remove(&mut self, range: RangeInclusive<StreamSeq>) {
        self.ranges.push(range);
        self.charged += ITEM_BYTES;
        if self.ranges.len() == RANGES_MAX {
            self.flush_ranges();
        }
    }

    fn flush_ranges(&mut self) {
        if !self.ranges.is_empty() {
            Step::Change(Change::Remove(self.ranges.as_slice().into())).encode(&mut self.out);
            self.ranges.clear();
        }
    }
}
