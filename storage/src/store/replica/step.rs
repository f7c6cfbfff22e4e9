//! A change to a replica's log, as the journal has it. It must be readable for ever.
//!
//! It is the index that had been applied by then, a tag, and fields as in [`crate::fields`]:
//!
//! | Tag | Step | Fields |
//! |--:|---|---|
//! | 0 | Open | whether it is deferred, id, start, label |
//! | 1 | Write | term, vote or zero, commit, and for each entry its index, term, kind and data |
//! | 2 | Import | index, term, whether it is the last, members, data |
//! | 3 | Discard | |

use bytes::Bytes;

use crate::Durability;
use crate::fields::{Fields, Put};
use crate::log::{Part, ReplicaId, Write};

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Step {
    Open { durability: Durability, id: ReplicaId, label: Bytes, start: LogStart },
    Write(Write),
    Import(Part),
    Discard,
}

/// What a new log starts from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum LogStart {
    /// What the last had applied, if there was one.
    Keep = 0,
    /// A stream that had none.
    Adopt = 1,
    /// All that the last had.
    Salvage = 2,
}

impl Step {
    pub fn encode(&self, applied: u64, out: &mut impl Put) {
        out.number(applied);
        match self {
            Self::Open { durability, id, label, start } => {
                out.number(0).number((*durability == Durability::Deferred).into());
                out.number(id.0).number(*start as u64).string(label);
            }
            Self::Write(Write { hard, entries }) => {
                out.number(1).hard(*hard);
                entries.iter().for_each(|entry| _ = out.entry(entry));
            }
            Self::Import(Part { point, members, data }) => {
                out.number(2).point(*point).number(members.is_some().into());
                out.string(members.as_deref().unwrap_or_default()).string(data);
            }
            Self::Discard => _ = out.number(3),
        }
    }

    /// With the index that had been applied.
    pub fn decode(bytes: &[u8]) -> Option<(u64, Self)> {
        let input = &mut Fields(bytes);
        let applied = input.number()?;
        let step = match input.number()? {
            0 => Self::Open {
                durability: input.one_of([Durability::File, Durability::Deferred])?,
                id: ReplicaId(input.number()?),
                start: input.one_of([LogStart::Keep, LogStart::Adopt, LogStart::Salvage])?,
                label: input.bytes()?,
            },
            1 => Self::Write(Write { hard: input.hard()?, entries: input.list(Fields::entry)? }),
            2 => Self::Import(Part {
                point: input.point()?,
                members: input.flag()?.then_some(input.bytes()?),
                data: input.bytes()?,
            }),
            3 => Self::Discard,
            _ => return None,
        };
        input.0.is_empty().then_some((applied, step))
    }

    /// Its owner does not make it again, should it fail.
    pub fn is_retried(&self) -> bool {
        matches!(self, Self::Open { .. } | Self::Discard)
    }
}
