//! A block's file, whose records are runs, and its index, which describes them without the bodies.
//!
//! An index has a record for each run, and then an empty one. A record is the run's start and end
//! in the block, and for each message: how far its sequence and its time are from those before it
//! in the run, the lengths of its headers and its body, and its subject. If the length of its
//! headers is marked as in a run, how far its deadline is from its time follows.

use std::borrow::Cow;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use super::Run;
use super::run::{HAS_DEADLINE, length_of, marked_headers_len};
use crate::disk::{Disk, File, SECTOR};
use crate::fields::{Fields, Put};
use crate::files::read_sectors;
use crate::frame::{Decoder, FileHeader, FileKind, Framing};
use crate::keys::Keyring;
use crate::root::BlockName;
use crate::{Durability, Root, StreamSeq, Time};

/// What a checkpoint knows a block by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct BlockId {
    pub name: BlockName,
    /// No sequence in it is lower.
    pub first: u64,
    /// Kept here too, so that damage to the file's header costs nothing.
    pub salt: u64,
}

impl BlockId {
    pub fn header(&self, kind: FileKind, opening: u64) -> FileHeader {
        FileHeader::new(kind, opening, self.framing(kind).salt)
    }

    pub fn framing(&self, kind: FileKind) -> Framing {
        Framing { salt: if kind == FileKind::Index { !self.salt } else { self.salt }, base: 0 }
    }
}

/// Where a run lies.
#[derive(Clone, Copy)]
pub(crate) struct Extent {
    pub first: u64,
    pub start: u32,
    pub end: u32,
    /// Of the run in memory, which is more than it takes of the block if it is compressed.
    pub length: u32,
    seqs: SeqDigest,
}

/// Stands for a run's sequences, as its index has them.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct SeqDigest(u32);

impl SeqDigest {
    fn of(run: &Run) -> Self {
        run.messages().fold(Self::default(), |digest, message| digest.and(message.seq.0))
    }

    fn and(self, seq: u64) -> Self {
        Self(((seq ^ u64::from(self.0) << 24).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32) as u32)
    }
}

impl Extent {
    pub fn of(run: &Run, place: Range<u64>) -> Self {
        let (start, end, length) = (place.start as u32, place.end as u32, run.bytes().len() as u32);
        Self { first: run.first(), start, end, length, seqs: SeqDigest::of(run) }
    }

    /// From `bytes` of its block. `None` if it is damaged. So is one that differs from its index,
    /// or a reader would ask for ever for a message that is neither there nor lost.
    pub fn run(&self, framing: Framing, bytes: &[u8], decoder: &mut Decoder) -> Option<Run> {
        let record = framing.record_at(bytes, self.start.into())?;
        let bytes = decoder.decode_within(record, self.length as usize)?.bytes.into_owned();
        Run::parse(bytes).filter(|run| SeqDigest::of(run) == self.seqs)
    }
}

pub(crate) struct BlockFile {
    pub id: BlockId,
    pub extents: Box<[Extent]>,
    /// Of all the messages that were written to it.
    pub bytes: u64,
}

impl BlockFile {
    pub fn run_of(&self, seq: u64) -> Option<usize> {
        self.extents.partition_point(|extent| extent.first <= seq).checked_sub(1)
    }

    /// Those that a run may hold.
    pub fn seqs(&self, run: usize) -> std::ops::RangeInclusive<u64> {
        let next = self.extents.get(run + 1);
        self.extents[run].first..=next.map_or(self.id.name.last, |next| next.first - 1)
    }

    /// As many runs from `run` on as come to `bytes` in memory, and at least that one.
    pub fn window(&self, run: usize, bytes: usize) -> Range<usize> {
        let mut total = 0;
        let fitting = self.extents[run..].iter().take_while(|extent| {
            total += extent.length as usize;
            total <= bytes
        });
        run..run + fitting.count().max(1)
    }

    /// Gives `None` for a run that is damaged, or whose `file` is missing.
    pub async fn read(
        &self,
        disk: &dyn Disk,
        root: &Root,
        file: Option<&dyn File>,
        runs: Range<usize>,
    ) -> io::Result<Vec<Option<Arc<Run>>>> {
        let Some(file) = file else { return Ok(vec![None; runs.len()]) };
        let extents = &self.extents[runs];
        let start = u64::from(extents[0].start) / SECTOR as u64 * SECTOR as u64;
        let end = u64::from(extents[extents.len() - 1].end).next_multiple_of(SECTOR as u64);
        let (bytes, _) = read_sectors(disk, &root.block(self.id.name), file, start..end).await?;
        let framing = Framing { salt: self.id.salt, base: start };
        let mut decoder = Decoder::new(root.keys(), framing);
        Ok(extents.iter().map(|it| it.run(framing, &bytes, &mut decoder).map(Arc::new)).collect())
    }
}

/// Those that can be found in a whole block without its index, and their places.
pub(crate) fn runs(
    id: BlockId,
    block: &[u8],
    keys: &Keyring,
) -> impl Iterator<Item = (Run, Range<u64>)> {
    let framing = id.framing(FileKind::Block);
    let mut decoder = Decoder::new(keys, framing);
    framing.records(block, FileHeader::LENGTH as u64).flatten().filter_map(move |record| {
        let record = decoder.decode(record)?;
        Some((Run::parse(record.bytes.into_owned())?, record.offset..record.end))
    })
}

/// A message without its body.
pub(crate) struct Indexed<'a> {
    pub seq: StreamSeq,
    pub time: Time,
    pub subject: &'a [u8],
    pub size: u64,
    pub deadline: Option<Time>,
}

pub(crate) fn index_record(run: &Run, place: Range<u64>) -> Vec<u8> {
    let mut record = Vec::with_capacity(run.count() * 32);
    record.number(place.start).number(place.end);
    let (mut seq, mut time) = (0, 0);
    for message in run.messages() {
        record.number(message.seq.0 - seq).number(message.time.0.wrapping_sub(time) as u64);
        record.number(marked_headers_len(&message).into()).number(message.body.len() as u64);
        record.string(message.subject);
        if let Some(deadline) = message.deadline {
            record.number(deadline.0.wrapping_sub(message.time.0) as u64);
        }
        (seq, time) = (message.seq.0, message.time.0);
    }
    record
}

/// An index's record, for the same run in another place.
pub(crate) fn moved_record(record: &[u8], place: Range<u64>) -> Vec<u8> {
    let (mut fields, mut moved) = (Fields(record), Vec::new());
    _ = (fields.number(), fields.number());
    moved.number(place.start).number(place.end).extend_from_slice(fields.0);
    moved
}

/// Those of a whole index. `None` unless they are all there.
pub(crate) fn index_records<'a>(
    id: BlockId,
    index: &'a [u8],
    keys: &Keyring,
) -> Option<Vec<Cow<'a, [u8]>>> {
    let framing = id.framing(FileKind::Index);
    let (mut decoder, mut records) = (Decoder::new(keys, framing), Vec::new());
    for record in framing.records(index, FileHeader::LENGTH as u64) {
        match decoder.decode(record.ok()?)?.bytes {
            end if end.is_empty() => return Some(records),
            bytes => records.push(bytes),
        }
    }
    None
}

/// `None` if the record makes no sense, though some messages may have been visited by then.
pub(crate) fn visit_index_record<'a>(
    record: &'a [u8],
    mut visit: impl FnMut(Indexed<'a>),
) -> Option<Extent> {
    let mut fields = Fields(record);
    let short = |fields: &mut Fields| u32::try_from(fields.number()?).ok();
    let (start, end) = (short(&mut fields)?, short(&mut fields)?);
    let (mut first, mut seq, mut time, mut length) = (None, 0u64, 0i64, 0);
    let mut seqs = SeqDigest::default();
    while !fields.0.is_empty() {
        seq = seq.checked_add(fields.number()?).filter(|next| seq < *next && *next < u64::MAX)?;
        time = time.wrapping_add(fields.number()? as i64);
        let (marked, body_len) = (short(&mut fields)?, short(&mut fields)?);
        let (headers_len, subject) = (marked & !HAS_DEADLINE, fields.string()?);
        let deadline = match marked & HAS_DEADLINE {
            0 => None,
            _ => Some(Time(time.wrapping_add(fields.number()? as i64))),
        };
        let size = Durability::File.size(subject.len(), headers_len as usize, body_len as usize);
        length += length_of(subject.len(), body_len as usize, deadline);
        first.get_or_insert(seq);
        seqs = seqs.and(seq);
        visit(Indexed { seq: StreamSeq(seq), time: Time(time), subject, size, deadline });
    }
    let (first, length) = (first?, length.try_into().ok()?);
    (start < end).then_some(Extent { first, start, end, length, seqs })
}
