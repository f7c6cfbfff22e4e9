//! The fields of entries, records and steps: LEB128 numbers, and bytes that follow their length.

use std::time::Duration;

use bytes::Bytes;
use roaring::RoaringTreemap;

use crate::log::{Entry, EntryKind, HardState, Point, ReplicaId};
use crate::{Lost, StreamSeq, Time};

/// Takes encoded bytes, a piece at a time.
pub(crate) trait Sink {
    fn put(&mut self, bytes: &[u8]);
}

impl Sink for Vec<u8> {
    #[inline]
    fn put(&mut self, bytes: &[u8]) {
        self.extend_from_slice(bytes);
    }
}

pub(crate) trait Put: Sink {
    /// Without their length.
    #[inline]
    fn raw(&mut self, bytes: &[u8]) -> &mut Self {
        self.put(bytes);
        self
    }

    #[inline]
    fn number(&mut self, mut number: u64) -> &mut Self {
        while number >= 0x80 {
            self.put(&[number as u8 | 0x80]);
            number >>= 7;
        }
        self.raw(&[number as u8])
    }

    #[inline]
    fn string(&mut self, bytes: &[u8]) -> &mut Self {
        self.number(bytes.len() as u64).raw(bytes)
    }

    /// In 8 bytes, little-endian.
    #[inline]
    fn time(&mut self, time: Time) -> &mut Self {
        self.raw(&time.0.to_le_bytes())
    }

    fn duration(&mut self, duration: Duration) -> &mut Self {
        self.number(duration.as_secs()).number(duration.subsec_nanos().into())
    }

    /// Two numbers: whether there is one, and the time or zero.
    fn optional_time(&mut self, time: Option<Time>) -> &mut Self {
        self.number(time.is_some().into()).number(time.unwrap_or_default().0 as u64)
    }

    /// Its bytes, and then the first and last of each range. Nothing can follow it.
    fn lost(&mut self, lost: &Lost) {
        self.number(lost.bytes);
        for range in &lost.seqs {
            self.number(range.start().0).number(range.end().0);
        }
    }

    /// In Roaring's portable format.
    fn seqs(&mut self, seqs: &RoaringTreemap) -> &mut Self {
        let mut bytes = Vec::with_capacity(seqs.serialized_size());
        seqs.serialize_into(&mut bytes).expect("a vector takes any write");
        self.string(&bytes)
    }

    fn point(&mut self, point: Point) -> &mut Self {
        self.number(point.index).number(point.term)
    }

    fn hard(&mut self, hard: HardState) -> &mut Self {
        self.number(hard.term).number(hard.vote.map_or(0, |id| id.0)).number(hard.commit)
    }

    fn entry(&mut self, entry: &Entry) -> &mut Self {
        self.point(entry.point)
            .number((entry.kind == EntryKind::Members).into())
            .string(&entry.data)
    }
}

impl<S: Sink> Put for S {}

/// Adds a CRC-32C, to bytes that will cross the network.
pub(crate) fn seal(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.extend(crc_fast::crc32_iscsi(&bytes).to_le_bytes());
    bytes
}

pub(crate) fn unseal(sealed: &[u8]) -> Option<&[u8]> {
    let (bytes, checksum) = sealed.split_last_chunk()?;
    (crc_fast::crc32_iscsi(bytes) == u32::from_le_bytes(*checksum)).then_some(bytes)
}

pub(crate) struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    #[inline]
    pub fn number(&mut self) -> Option<u64> {
        let mut number = 0;
        for shift in (0..64).step_by(7) {
            let byte = *self.0.split_off_first()?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(number);
            }
        }
        None
    }

    #[inline]
    pub fn string(&mut self) -> Option<&'a [u8]> {
        let length = self.number()?.try_into().ok()?;
        self.0.split_off(..length)
    }

    pub fn seqs(&mut self) -> Option<RoaringTreemap> {
        RoaringTreemap::deserialize_from(self.string()?).ok()
    }

    /// A copy of a string.
    pub fn bytes(&mut self) -> Option<Bytes> {
        self.string().map(Bytes::copy_from_slice)
    }

    pub fn one_of<T: Copy, const N: usize>(&mut self, values: [T; N]) -> Option<T> {
        values.get(usize::try_from(self.number()?).ok()?).copied()
    }

    pub fn flag(&mut self) -> Option<bool> {
        self.one_of([false, true])
    }

    pub fn seq(&mut self) -> Option<StreamSeq> {
        self.number().map(StreamSeq)
    }

    pub fn optional_time(&mut self) -> Option<Option<Time>> {
        let (is_some, time) = (self.flag()?, self.number()?);
        Some(is_some.then_some(Time(time as i64)))
    }

    pub fn lost(&mut self) -> Option<Lost> {
        let range =
            |input: &mut Self| Some(input.seq()?..=input.seq()?).filter(|it| !it.is_empty());
        Some(Lost { bytes: self.number()?, seqs: self.list(range)? })
    }

    pub fn point(&mut self) -> Option<Point> {
        Some(Point { index: self.number()?, term: self.number()? })
    }

    pub fn hard(&mut self) -> Option<HardState> {
        let (term, vote, commit) = (self.number()?, self.number()?, self.number()?);
        Some(HardState { term, vote: (vote != 0).then_some(ReplicaId(vote)), commit })
    }

    pub fn entry(&mut self) -> Option<Entry> {
        let (point, kind) = (self.point()?, self.one_of([EntryKind::Data, EntryKind::Members])?);
        Some(Entry { point, kind, data: self.bytes()? })
    }

    /// Takes items to the end of the record.
    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        std::iter::from_fn(|| (!self.0.is_empty()).then(|| item(self))).collect()
    }
}
