//! A frame's bytes: its group, sender, addressee and term, a tag (1), and its body's fields in the
//! order of their declaration.
//!
//! A choice is one byte, a point its index and its term, and a string or a list follows its length
//! (4). An entry is its term, its kind and its data. Only what could have been sent is decoded.

use bytes::{Buf, BufMut, Bytes};

use super::WireError::{self, Malformed};
use super::{Ask, Ballot, Beat, Body, Frame, NOBODY};
use crate::members::Members;
use crate::{Entry, EntryKind, GroupId, Part, Point, ReplicaId};

/// For terms and indexes, so that no sum of them overflows.
const COUNT_MAX: u64 = 1 << 62;
const CURSOR_MAX: usize = 4096;

const APPEND: u8 = 1;
const APPENDED: u8 = 2;
const REJECTED: u8 = 3;
const CANVASS: u8 = 4;
const VOTE: u8 = 5;
const TAKE_OVER: u8 = 6;
const BEAT: u8 = 7;
const ECHO: u8 = 8;
const NUDGE: u8 = 9;
const FAREWELL: u8 = 10;
const OFFER: u8 = 11;
const FETCH: u8 = 12;
const PART: u8 = 13;
const HAIL: u8 = 14;
const SUCCESSOR: u8 = 15;

impl Frame {
    pub fn encode(&self, out: &mut Vec<u8>) {
        let out = &mut Writer(out);
        out.numbers([self.group.0, self.from.0, self.to.0, self.term]);
        match &self.body {
            Body::Append { previous, commit, floor, entries } => {
                out.byte(APPEND).point(*previous).numbers([*commit, *floor]).length(entries.len());
                for entry in entries {
                    out.numbers([entry.point.term]).byte(entry.kind as u8).string(&entry.data);
                }
                out
            }
            Body::Appended { index } => out.byte(APPENDED).numbers([*index]),
            Body::Rejected { index, hint_index, hint_term } => {
                out.byte(REJECTED).numbers([*index, *hint_index, *hint_term])
            }
            Body::Canvass { ballot, last, commit } => {
                out.byte(CANVASS).byte(*ballot as u8).point(*last).point(*commit)
            }
            Body::Vote { is_trial, is_granted, commit } => {
                out.byte(VOTE).byte((*is_trial).into()).byte((*is_granted).into()).point(*commit)
            }
            Body::TakeOver => out.byte(TAKE_OVER),
            Body::Beat(Beat { ask, round, acknowledged, commit, floor }) => {
                out.byte(BEAT).byte(*ask as u8).numbers([*round]);
                out.point(*acknowledged).numbers([*commit, *floor])
            }
            Body::Echo { round, rests_at } => out.byte(ECHO).numbers([*round, *rests_at]),
            Body::Nudge => out.byte(NUDGE),
            Body::Farewell => out.byte(FAREWELL),
            Body::Offer { base } => out.byte(OFFER).point(*base),
            Body::Fetch { number, floor, cursor } => {
                out.byte(FETCH).numbers([*number]).point(*floor).string(cursor)
            }
            Body::Part { number, part: Part { point, members, data } } => {
                out.byte(PART).numbers([*number]).point(*point);
                out.string(members.as_deref().unwrap_or_default()).string(data)
            }
            Body::Hail => out.byte(HAIL),
            Body::Successor { of } => out.byte(SUCCESSOR).numbers([of.0]),
        };
    }

    pub(super) fn decode(input: &mut &[u8]) -> Result<Self, WireError> {
        let mut reader = Reader { input, term: 0 };
        let group = GroupId(reader.number()?);
        let (from, to) = (ReplicaId(reader.number()?), ReplicaId(reader.number()?));
        reader.term = reader.count()?;
        let (body, term) = (reader.body()?, reader.term);
        // `raft` takes a message without a term for one of its own.
        let needs_term =
            !matches!(body, Body::Nudge | Body::Farewell | Body::Hail | Body::Successor { .. });
        check(from != NOBODY && from != to && (to == NOBODY) == (body == Body::Hail))?;
        check(term > 0 || !needs_term)?;
        Ok(Self { group, from, to, term, body })
    }
}

struct Writer<'a>(&'a mut Vec<u8>);

impl Writer<'_> {
    fn byte(&mut self, byte: u8) -> &mut Self {
        self.0.push(byte);
        self
    }

    fn numbers<const COUNT: usize>(&mut self, numbers: [u64; COUNT]) -> &mut Self {
        self.0.extend_from_slice(numbers.map(u64::to_le_bytes).as_flattened());
        self
    }

    fn point(&mut self, point: Point) -> &mut Self {
        self.numbers([point.index, point.term])
    }

    fn length(&mut self, length: usize) -> &mut Self {
        self.0.put_u32_le(length.try_into().expect("nothing is that long"));
        self
    }

    fn string(&mut self, bytes: &[u8]) -> &mut Self {
        self.length(bytes.len()).0.extend_from_slice(bytes);
        self
    }
}

struct Reader<'a, 'b> {
    input: &'a mut &'b [u8],
    /// The frame's. It can know of no entry from a later one.
    term: u64,
}

impl Reader<'_, '_> {
    fn body(&mut self) -> Result<Body, WireError> {
        Ok(match self.input.try_get_u8()? {
            APPEND => self.append()?,
            APPENDED => Body::Appended { index: self.count()? },
            REJECTED => Body::Rejected {
                index: self.count()?,
                hint_index: self.count()?,
                hint_term: self.count()?,
            },
            CANVASS => Body::Canvass {
                ballot: self.choice([Ballot::Trial, Ballot::Real, Ballot::Handover])?,
                last: self.point()?,
                commit: self.point()?,
            },
            VOTE => Body::Vote {
                is_trial: self.choice([false, true])?,
                is_granted: self.choice([false, true])?,
                commit: self.point()?,
            },
            TAKE_OVER => Body::TakeOver,
            BEAT => Body::Beat(Beat {
                ask: self.choice([Ask::Nothing, Ask::Echo, Ask::Rest])?,
                round: self.number()?,
                acknowledged: self.point()?,
                commit: self.count()?,
                floor: self.count()?,
            }),
            ECHO => Body::Echo { round: self.number()?, rests_at: self.count()? },
            NUDGE => Body::Nudge,
            FAREWELL => Body::Farewell,
            OFFER => Body::Offer { base: self.point()? },
            FETCH => {
                let (number, floor, cursor) = (self.number()?, self.point()?, self.string()?);
                check(cursor.len() <= CURSOR_MAX)?;
                Body::Fetch { number, floor, cursor }
            }
            PART => Body::Part { number: self.number()?, part: self.part()? },
            HAIL => Body::Hail,
            SUCCESSOR => Body::Successor { of: ReplicaId(self.number()?) },
            _ => return Err(Malformed),
        })
    }

    fn append(&mut self) -> Result<Body, WireError> {
        let (previous, commit, floor) = (self.point()?, self.count()?, self.count()?);
        let (mut entries, mut last) = (Vec::new(), previous);
        for _ in 0..self.input.try_get_u32_le()? {
            let point = Point { index: last.index + 1, term: self.count()? };
            let (kind, data) =
                (self.choice([EntryKind::Data, EntryKind::Members])?, self.string()?);
            check((last.term.max(1)..=self.term).contains(&point.term))?;
            check(kind == EntryKind::Data || Members::decode(&data).is_some())?;
            entries.push(Entry { point, kind, data });
            last = point;
        }
        Ok(Body::Append { previous, commit, floor, entries })
    }

    fn part(&mut self) -> Result<Part, WireError> {
        let (point, members) = (self.point()?, Some(self.string()?).filter(|it| !it.is_empty()));
        check(point.index > 0 && members.as_ref().is_none_or(|it| Members::decode(it).is_some()))?;
        Ok(Part { point, members, data: self.string()? })
    }

    fn number(&mut self) -> Result<u64, WireError> {
        Ok(self.input.try_get_u64_le()?)
    }

    fn count(&mut self) -> Result<u64, WireError> {
        Some(self.number()?).filter(|count| *count < COUNT_MAX).ok_or(Malformed)
    }

    /// `raft` gives zero as the term of any entry that it lacks, which must never seem to match.
    fn point(&mut self) -> Result<Point, WireError> {
        let point = Point { index: self.count()?, term: self.count()? };
        check((point.index == 0) == (point.term == 0) && point.term <= self.term)?;
        Ok(point)
    }

    fn choice<T: Copy, const COUNT: usize>(&mut self, values: [T; COUNT]) -> Result<T, WireError> {
        values.get(usize::from(self.input.try_get_u8()?)).copied().ok_or(Malformed)
    }

    /// A copy, so that an entry that is kept does not keep its whole batch.
    fn string(&mut self) -> Result<Bytes, WireError> {
        let length = self.input.try_get_u32_le()? as usize;
        self.input.split_off(..length).map(Bytes::copy_from_slice).ok_or(Malformed)
    }
}

fn check(is_sound: bool) -> Result<(), WireError> {
    if is_sound { Ok(()) } else { Err(Malformed) }
}
