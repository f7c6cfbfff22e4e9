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
use super::run::{HAS_DEADLINE, marked_headers_len};
use crate::disk::{Disk, File, SECTOR};
use crate::fields::{Fields, Put};
use crate::files::read_sectors;
use crate::frame::{FileHeader, FileKind, Framing};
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

    /// As many runs from `run` on as lie within `bytes`, and at least that one.
    pub fn window(&self, run: usize, bytes: usize) -> Range<usize> {
        let start = self.extents[run].start;
        let rest = &self.extents[run + 1..];
        run..run + 1 + rest.partition_point(|extent| (extent.end - start) as usize <= bytes)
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
        let parse = |extent: &Extent| {
            let record = framing.record_at(&bytes, extent.start.into())?;
            Run::parse(record.bytes.into_owned()).map(Arc::new)
        };
        Ok(extents.iter().map(parse).collect())
    }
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

/// Those of a whole index. `None` unless they are all there.
pub(crate) fn index_records(id: BlockId, index: &[u8]) -> Option<Vec<Cow<'_, [u8]>>> {
    let mut records = Vec::new();
    for record in id.framing(FileKind::Index).records(index, FileHeader::LENGTH as u64) {
        match record.ok()?.bytes {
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
    let (mut first, mut seq, mut time) = (None, 0u64, 0i64);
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
        first.get_or_insert(seq);
        visit(Indexed { seq: StreamSeq(seq), time: Time(time), subject, size, deadline });
    }
    (start < end).then_some(Extent { first: first?, start, end })
}
