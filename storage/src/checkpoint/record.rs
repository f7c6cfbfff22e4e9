//! What a checkpoint says. It is stored, so what is written here must be readable for ever.
//!
//! A record is a tag and its fields, in the order in which they are declared here. A list comes
//! last, and runs to the record's end.

use roaring::RoaringTreemap;

use crate::blocks::BlockId;
use crate::fields::{Fields, Put};
use crate::journal::{JournalId, Position};
use crate::log::{Entry, Health, Point, ReplicaId};
use crate::root::BlockName;
use crate::store::Log;
use crate::{Lost, StreamSeq, Time};

/// Written before the `applied` of a stream and of an annex, and passed over when read.
const UNUSED: u64 = 0;

/// How much of what came before it a checkpoint takes the place of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Scope {
    /// Nothing: it adds to its shard's chain.
    Changes = 0,
    /// Its shard's chain, which starts again with it.
    Chain = 1,
    /// Every checkpoint and journal. Recovery writes it.
    Base = 2,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ShelfKind {
    Messages = 0,
    Ids = 1,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Start {
    pub scope: Scope,
    pub journal: JournalId,
    /// The journal's entries before this are in the chain.
    pub cut: Position,
    /// The number of the checkpoint that it adds to, or zero.
    pub previous: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Head<'a> {
    /// What earlier checkpoints say of the stream is void.
    pub is_whole: bool,
    pub is_deferred: bool,
    /// The index of the last entry that was applied.
    pub applied: u64,
    pub last_seq: StreamSeq,
    pub last_time: Option<Time>,
    /// An encoded [`Change::Describe`](crate::Change::Describe), or nothing if it has had none.
    pub describe: &'a [u8],
    pub lost: Lost,
}

/// Each but the first three starts with its stream's asset id.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Record<'a> {
    Start(Start),
    End,
    /// Stands where a record was erased.
    Blank,
    /// Comes before the stream's other records.
    Stream(u64, Head<'a>),
    Deleted(u64),
    /// With nothing live, the block is no longer the stream's.
    Block {
        id: BlockId,
        shelf: ShelfKind,
        live: RoaringTreemap,
    },
    /// All that is live outside the blocks, and a run of what no earlier record has of that.
    Inline {
        asset: u64,
        shelf: ShelfKind,
        live: RoaringTreemap,
        run: &'a [u8],
    },
    /// Entries that follow the first `kept`. With none of either, the annex is deleted.
    Annex {
        asset: u64,
        annex: u64,
        applied: u64,
        kept: u64,
        entries: Vec<&'a [u8]>,
    },
    /// A block that nothing explains, and that is never to be taken for a leftover.
    Spared(BlockName),
    /// Follows the `Stream` of one that has a log.
    Replica {
        asset: u64,
        /// Without its entries.
        log: Box<Log>,
        /// How many entries it has.
        unapplied: u64,
        /// Messages of which a file may still hold a copy.
        erased: Vec<u64>,
    },
    /// That log's. They hold messages, so they are a record of their own, which can be erased.
    Entries(u64, Vec<Entry>),
}

impl<'a> Record<'a> {
    pub fn encode(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        let out = &mut bytes;
        match self {
            Self::Start(Start { scope, journal, cut, previous }) => {
                out.number(1).number(*scope as u64).number(journal.opening).number(journal.writer);
                out.number(cut.0).number(*previous);
            }
            Self::End => _ = out.number(2),
            Self::Blank => _ = out.number(3),
            Self::Stream(asset, head) => {
                out.number(4).number(*asset);
                out.number(head.is_whole.into()).number(head.is_deferred.into());
                out.number(UNUSED).number(head.applied).number(head.last_seq.0);
                out.optional_time(head.last_time).string(head.describe).lost(&head.lost);
            }
            Self::Deleted(asset) => _ = out.number(5).number(*asset),
            Self::Block { shelf, id: BlockId { name, first, salt }, live } => {
                out.number(6).number(name.asset).number(name.number).number(name.last);
                out.number(*first).number(*salt).number(*shelf as u64).seqs(live);
            }
            Self::Inline { asset, shelf, live, run } => {
                out.number(7).number(*asset).number(*shelf as u64).seqs(live).string(run);
            }
            Self::Annex { asset, annex, applied, kept, entries } => {
                out.number(8).number(*asset).number(*annex);
                out.number(UNUSED).number(*applied).number(*kept);
                entries.iter().for_each(|entry| _ = out.string(entry));
            }
            Self::Spared(name) => {
                out.number(9).number(name.asset).number(name.number).number(name.last);
            }
            Self::Replica { asset, log, unapplied, erased } => {
                out.number(10).number(*asset).number(log.id.0).string(&log.label).hard(log.hard);
                out.point(log.applied).string(&log.members);
                out.point(log.importing.unwrap_or_default()).number(log.health as u64);
                out.number(log.doubt).number(log.erased_at).number(*unapplied);
                erased.iter().for_each(|seq| _ = out.number(*seq));
            }
            Self::Entries(asset, entries) => {
                out.number(11).number(*asset);
                entries.iter().for_each(|entry| _ = out.entry(entry));
            }
        }
        bytes
    }

    pub fn decode(bytes: &'a [u8]) -> Option<Self> {
        let input = &mut Fields(bytes);
        let record = match input.number()? {
            1 => Self::Start(Start {
                scope: input.one_of([Scope::Changes, Scope::Chain, Scope::Base])?,
                journal: JournalId { opening: input.number()?, writer: input.number()? },
                cut: Position(input.number()?),
                previous: input.number()?,
            }),
            2 => Self::End,
            3 => Self::Blank,
            4 => Self::Stream(
                input.number()?,
                Head {
                    is_whole: input.flag()?,
                    is_deferred: input.flag()?,
                    applied: after_unused(input)?,
                    last_seq: input.seq()?,
                    last_time: input.optional_time()?,
                    describe: input.string()?,
                    lost: input.lost()?,
                },
            ),
            5 => Self::Deleted(input.number()?),
            6 => Self::Block {
                id: BlockId { name: name(input)?, first: input.number()?, salt: input.number()? },
                shelf: shelf(input)?,
                live: input.seqs()?,
            },
            7 => Self::Inline {
                asset: input.number()?,
                shelf: shelf(input)?,
                live: input.seqs()?,
                run: input.string()?,
            },
            8 => Self::Annex {
                asset: input.number()?,
                annex: input.number()?,
                applied: after_unused(input)?,
                kept: input.number()?,
                entries: input.list(Fields::string)?,
            },
            9 => Self::Spared(name(input)?),
            10 => Self::Replica {
                asset: input.number()?,
                log: Box::new(log(input)?),
                unapplied: input.number()?,
                erased: input.list(Fields::number)?,
            },
            11 => Self::Entries(input.number()?, input.list(Fields::entry)?),
            _ => return None,
        };
        (input.0.is_empty() && record.makes_sense()).then_some(record)
    }

    fn makes_sense(&self) -> bool {
        let Self::Block { id, live, .. } = self else { return true };
        let seqs = id.first..=id.name.last;
        !seqs.is_empty() && live.min().into_iter().chain(live.max()).all(|seq| seqs.contains(&seq))
    }
}

fn after_unused(input: &mut Fields) -> Option<u64> {
    input.number()?;
    input.number()
}

fn log(input: &mut Fields) -> Option<Log> {
    Some(Log {
        id: ReplicaId(input.number()?),
        label: input.bytes()?,
        hard: input.hard()?,
        applied: input.point()?,
        members: input.bytes()?,
        entries: Default::default(),
        importing: Some(input.point()?).filter(|point| *point != Point::default()),
        health: input.one_of([Health::Sound, Health::Forgetful, Health::Broken])?,
        doubt: input.number()?,
        erased_at: input.number()?,
    })
}

fn shelf(input: &mut Fields) -> Option<ShelfKind> {
    input.one_of([ShelfKind::Messages, ShelfKind::Ids])
}

fn name(input: &mut Fields) -> Option<BlockName> {
    Some(BlockName { asset: input.number()?, number: input.number()?, last: input.number()? })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_could_have_been_written_is_decoded() {
        let block = |first, last, live: &[u64]| {
            let id = BlockId { name: BlockName { asset: 1, number: 2, last }, first, salt: 3 };
            Record::Block { shelf: ShelfKind::Messages, id, live: live.iter().collect() }.encode()
        };
        assert!(Record::decode(&block(5, 9, &[5, 9])).is_some());
        let longer = [block(5, 9, &[5]), vec![0]].concat();
        for bytes in [longer, block(9, 5, &[]), block(5, 9, &[4]), block(5, 9, &[10])] {
            assert_eq!(Record::decode(&bytes), None);
        }
    }
}
