//! The bytes of a cursor and of a part. Parts are journalled, so they must be readable for ever.
//!
//! Both end with a CRC-32C of all before it. A cursor is numbers. A part is steps, each of which is
//! a tag, a length (4 bytes, little-endian) and the fields in the order in which they are declared.

use crate::fields::{Fields, Put, seal, unseal};
use crate::{Change, Lost, StreamSeq, Time};

const START: u8 = 1;
const ASTRAY: u8 = 2;
const CHANGE: u8 = 3;
const ROLL: u8 = 4;
const REPLACE: u8 = 5;
const EXTEND: u8 = 6;
const DELETE: u8 = 7;
const END: u8 = 8;

/// What a laggard has.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Cursor {
    /// Random, so that a source knows a request that is repeated.
    pub nonce: u64,
    /// The last entry that it applied before it began to import.
    pub applied: u64,
    pub last_seq: StreamSeq,
    pub messages: u64,
    pub bookmark: Bookmark,
}

/// How far a laggard is in a source's transfer. It means nothing to any other source.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Bookmark {
    pub transfer: u64,
    /// How many of the transfer's items it has had.
    pub items: u64,
    /// It has been told of the gaps before this.
    pub swept: StreamSeq,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Step<'a> {
    /// Comes first.
    Start {
        /// The last sequence of the state that the part is for.
        after: StreamSeq,
        /// Some of what it removes may have been erased.
        is_erasing: bool,
    },
    /// The cursor was of a state that the source's never was.
    Astray,
    /// A description or an append, to which no limit is applied, or a removal.
    Change(Change<'a>),
    /// The ids of the annexes that stay, in order.
    Roll(Vec<u64>),
    Replace(u64, &'a [u8]),
    Extend(u64, &'a [u8]),
    Delete(u64),
    /// Comes last. Only the last part has a summary.
    End(Bookmark, Option<Summary>),
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Summary {
    pub last_seq: StreamSeq,
    pub last_time: Option<Time>,
    /// The duplicate window starts here.
    pub first_id: StreamSeq,
    pub erased_at: u64,
    pub messages: u64,
    pub bytes: u64,
    pub lost: Lost,
}

impl Cursor {
    pub fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        out.number(self.nonce).number(self.applied).number(self.last_seq.0).number(self.messages);
        self.bookmark.encode(&mut out);
        seal(out)
    }

    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let input = &mut Fields(unseal(bytes)?);
        let cursor = Self {
            nonce: input.number()?,
            applied: input.number()?,
            last_seq: input.seq()?,
            messages: input.number()?,
            bookmark: Bookmark::decode(input)?,
        };
        input.0.is_empty().then_some(cursor)
    }
}

impl Bookmark {
    fn encode(&self, out: &mut Vec<u8>) {
        out.number(self.transfer).number(self.items).number(self.swept.0);
    }

    fn decode(input: &mut Fields) -> Option<Self> {
        Some(Self { transfer: input.number()?, items: input.number()?, swept: input.seq()? })
    }
}

impl<'a> Step<'a> {
    pub fn encode(&self, out: &mut Vec<u8>) {
        let head = out.len();
        out.extend_from_slice(&[0; 5]);
        out[head] = match self {
            Self::Start { after, is_erasing } => {
                out.number(after.0).number((*is_erasing).into());
                START
            }
            Self::Astray => ASTRAY,
            Self::Change(change) => {
                change.encode(out);
                CHANGE
            }
            Self::Roll(ids) => {
                ids.iter().for_each(|id| _ = out.number(*id));
                ROLL
            }
            Self::Replace(id, entry) => {
                out.number(*id).string(entry);
                REPLACE
            }
            Self::Extend(id, entry) => {
                out.number(*id).string(entry);
                EXTEND
            }
            Self::Delete(id) => {
                out.number(*id);
                DELETE
            }
            Self::End(bookmark, summary) => {
                bookmark.encode(out);
                summary.iter().for_each(|summary| summary.encode(out));
                END
            }
        };
        let length = (out.len() - head - 5) as u32;
        out[head + 1..head + 5].copy_from_slice(&length.to_le_bytes());
    }

    /// The first of `steps`, and those after it.
    pub fn decode(steps: &'a [u8]) -> Option<(Self, &'a [u8])> {
        let (&[tag, length @ ..], rest) = steps.split_first_chunk::<5>()?;
        let (fields, rest) = rest.split_at_checked(u32::from_le_bytes(length) as usize)?;
        let input = &mut Fields(fields);
        let step = match tag {
            START => Self::Start { after: input.seq()?, is_erasing: input.number()? > 0 },
            ASTRAY => Self::Astray,
            CHANGE => Self::Change(Change::decode(std::mem::take(&mut input.0)).ok()?),
            ROLL => Self::Roll(input.list(Fields::number).filter(|ids| ids.is_sorted())?),
            REPLACE => Self::Replace(id(input)?, input.string()?),
            EXTEND => Self::Extend(id(input)?, input.string()?),
            DELETE => Self::Delete(id(input)?),
            END => match Bookmark::decode(input)? {
                bookmark if input.0.is_empty() => Self::End(bookmark, None),
                bookmark => Self::End(bookmark, Some(Summary::decode(input)?)),
            },
            _ => return None,
        };
        input.0.is_empty().then_some((step, rest))
    }
}

impl Summary {
    fn encode(&self, out: &mut Vec<u8>) {
        out.number(self.last_seq.0).optional_time(self.last_time).number(self.first_id.0);
        out.number(self.erased_at).number(self.messages).number(self.bytes).lost(&self.lost);
    }

    fn decode(input: &mut Fields) -> Option<Self> {
        let summary = Self {
            last_seq: input.seq().filter(|seq| *seq < StreamSeq::MAX)?,
            last_time: input.optional_time()?,
            first_id: input.seq()?,
            erased_at: input.number()?,
            messages: input.number()?,
            bytes: input.number()?,
            lost: input.lost()?,
        };
        summary.lost.seqs.is_sorted_by(|one, next| one.end() < next.start()).then_some(summary)
    }
}

fn id(input: &mut Fields) -> Option<u64> {
    input.number().filter(|id| *id > 0)
}
