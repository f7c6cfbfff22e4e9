//! `msgs/index.db`, which alone knows of the messages that a stream's limits have removed.
//!
//! It has a head with the stream's totals, a list of subjects, a list of blocks, the checksum of the
//! last block's last record, and a checksum of its own. It is written only now and then.

use std::ops::RangeInclusive;
use std::{iter, mem, vec};

use highway::{HighwayHash, HighwayHasher};
use midge_storage::{StreamSeq, Time};

use super::{Blocks, Checksum, DOCUMENT_MAX, checksum, hasher};
use crate::jetstream::archive::Item;
use crate::jetstream::archive::cursor::Cursor;
use crate::jetstream::archive::flaw::{Flaw, require, within};

const MAGIC: u8 = 11;
const VERSIONS: RangeInclusive<u8> = 1..=4;
/// Of a set of sequences, which is a list of bitmaps.
const SET_MAGIC: u8 = 22;

/// The subjects, which may be millions, are passed over as they come.
pub struct IndexReader {
    hasher: HighwayHasher,
    /// Before the checksum.
    left: u64,
    head: Option<Head>,
    rest: Vec<u8>,
    sum: Vec<u8>,
}

struct Head {
    version: u8,
    is_empty: bool,
    last: (StreamSeq, Option<Time>),
    subjects_left: u64,
}

pub struct Index {
    /// The numbers of those that had messages.
    blocks: Vec<u32>,
    is_empty: bool,
    last: (StreamSeq, Option<Time>),
    gaps: Vec<Gap>,
    tip: (u32, Checksum),
}

enum Gap {
    Run(RangeInclusive<u64>),
    /// The set bits, counted from a sequence.
    Bits(u64, u64),
}

/// What an index adds to the blocks.
#[derive(Default)]
pub struct Removals {
    last: Option<(StreamSeq, Option<Time>)>,
    gaps: vec::IntoIter<Gap>,
    bits: (u64, u64),
}

impl IndexReader {
    pub fn new(stream: &str, length: u64) -> Self {
        let left = length.saturating_sub(size_of::<Checksum>() as u64);
        Self { hasher: hasher(stream), left, head: None, rest: Vec::new(), sum: Vec::new() }
    }

    /// Takes some of `input`, which ends no later than the file.
    pub fn read(&mut self, input: &mut Cursor) -> Result<(), Flaw> {
        if self.left == 0 {
            self.sum.extend(input.take_some(u64::MAX)?);
            return Ok(());
        }
        let given = &input.0[..input.0.len().min(self.left.try_into().unwrap_or(usize::MAX))];
        let mut part = Cursor(given);
        match &mut self.head {
            None => self.head = Some(Head::read(&mut part)?),
            Some(head) if head.subjects_left > 0 => head.pass_subject(&mut part)?,
            Some(_) => {
                within("its list of blocks", self.left, 2 * DOCUMENT_MAX)?;
                self.rest.extend(part.take_some(self.left)?);
            }
        }
        let taken = input.take(given.len() - part.0.len())?;
        self.hasher.append(taken);
        self.left -= taken.len() as u64;
        Ok(())
    }

    pub fn held(&self) -> usize {
        self.rest.capacity()
    }

    /// For a whole file that is at hand.
    pub fn read_all(stream: &str, file: &[u8]) -> Result<Index, Flaw> {
        let (mut reader, mut input) = (Self::new(stream, file.len() as u64), Cursor(file));
        while !input.0.is_empty() {
            reader.read(&mut input)?;
        }
        reader.finish()
    }

    /// The same, for one that was decrypted, and so has no checksum.
    pub fn read_plain(stream: &str, contents: &[u8]) -> Result<Index, Flaw> {
        let mut hasher = hasher(stream);
        hasher.append(contents);
        Self::read_all(stream, &[contents, &checksum(hasher)].concat())
    }

    pub fn finish(self) -> Result<Index, Flaw> {
        require(checksum(self.hasher) == *self.sum, "it does not match its checksum")?;
        let Head { version, is_empty, last, .. } = self.head.ok_or(Flaw::Truncated)?;
        let (mut input, mut gaps, mut next) = (Cursor(&self.rest), Vec::new(), 1);
        let mut blocks = Vec::new();
        for _ in 0..input.number()? {
            let [number, bytes, first, _, block_last, _, deleted] = numbers(&mut input)?;
            blocks.extend((bytes > 0).then_some(number as u32));
            // Later versions count the messages with a TTL, and then the schedules.
            (1..version.min(3)).try_for_each(|_| input.number().map(drop))?;
            if first > next {
                gaps.push(Gap::Run(next..=first - 1));
            }
            next = next.max(first).max(block_last.saturating_add(1));
            if deleted > 0 {
                read_set(&mut input, &mut gaps)?;
            }
        }
        gaps.push(Gap::Run(next..=last.0.0));
        Ok(Index { is_empty, last, gaps, blocks, tip: (input.number()? as u32, input.array()?) })
    }
}

impl Head {
    fn read(input: &mut Cursor) -> Result<Self, Flaw> {
        let [magic, version] = input.array()?;
        require(magic == MAGIC && VERSIONS.contains(&version), "it is of an unknown version")?;
        let [messages, _bytes, _first, _first_time, last] = numbers(input)?;
        let time = Some(Time(input.signed()?)).filter(|time| time.0 != 0);
        let (is_empty, last) = (messages == 0, (StreamSeq(last), time));
        Ok(Self { version, is_empty, last, subjects_left: input.number()? })
    }

    fn pass_subject(&mut self, input: &mut Cursor) -> Result<(), Flaw> {
        let length = within("a subject", input.number()?, u16::MAX.into())?;
        if length > 0 {
            input.take(length)?;
            let [messages, _first_block] = numbers(input)?;
            if messages > 1 || self.version >= 4 {
                input.number()?;
            }
        }
        self.subjects_left -= 1;
        Ok(())
    }
}

fn numbers<const N: usize>(input: &mut Cursor) -> Result<[u64; N], Flaw> {
    let mut numbers = [0; N];
    for number in &mut numbers {
        *number = input.number()?;
    }
    Ok(numbers)
}

fn read_set(input: &mut Cursor, gaps: &mut Vec<Gap>) -> Result<(), Flaw> {
    require(input.array()? == [SET_MAGIC, 2], "a set of sequences is of an unknown version")?;
    let (bitmaps, _size) = (u32::from_le_bytes(input.array()?), input.take(4)?);
    for _ in 0..bitmaps {
        let base = u64::from_le_bytes(input.array()?);
        for first in iter::successors(Some(base), |it| Some(it.saturating_add(64))).take(32) {
            let bits = u64::from_le_bytes(input.array()?);
            gaps.extend((bits != 0).then_some(Gap::Bits(first, bits)));
        }
        let _height = input.take(2)?;
    }
    Ok(())
}

impl Index {
    /// This and the next two are for when all `blocks` have been read. A higher last sequence is no
    /// proof, as one can be spent without a record.
    pub fn is_ahead_of(&self, blocks: &Blocks) -> bool {
        !self.is_empty && self.last.0 > blocks.reached && self.tip != blocks.tip
    }

    /// The blocks that should have had messages. An index that is behind them cannot tell.
    pub fn expected(&self, blocks: &Blocks) -> &[u32] {
        if self.tip == blocks.tip { &self.blocks } else { &[] }
    }

    /// An index that is behind them is right as far as it goes. One that is ahead, as in the backup
    /// of a busy stream, may have dropped a message for a successor that the blocks lack.
    pub fn removals(self, blocks: &Blocks) -> Removals {
        let gaps = if self.is_ahead_of(blocks) { Vec::new() } else { self.gaps };
        Removals { last: Some(self.last), gaps: gaps.into_iter(), bits: (0, 0) }
    }
}

impl Removals {
    pub fn held(&self) -> usize {
        self.gaps.len() * size_of::<Gap>()
    }
}

impl Iterator for Removals {
    type Item = Item<'static>;

    fn next(&mut self) -> Option<Self::Item> {
        let removed = |first, last| Some(Item::Removed(StreamSeq(first)..=StreamSeq(last)));
        if self.bits.1 == 0 {
            match self.gaps.next() {
                // That frees the gaps' room too.
                None => return mem::take(self).last.map(|(seq, time)| Item::Reached(seq, time)),
                Some(Gap::Run(run)) => return removed(*run.start(), *run.end()),
                Some(Gap::Bits(base, bits)) => self.bits = (base, bits),
            }
        }
        let (base, bits) = self.bits;
        let start = bits.trailing_zeros();
        let end = start + (bits >> start).trailing_ones();
        self.bits.1 &= u64::MAX.unbounded_shl(end);
        removed(base.saturating_add(start.into()), base.saturating_add((end - 1).into()))
    }
}
