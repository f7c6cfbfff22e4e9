//! Reads a backup as its bytes come, in steps, holding one S2 block and one entry at most.

use super::Item;
use super::cursor::Cursor;
use super::flaw::Flaw;
use super::records::{self, Records};
use super::tar::Tar;
use crate::jetstream::totals::{Claim, Total};
use crate::transport::s2::{self, Chunk};

/// What a step counts for beside its bytes.
const STEP_COST: usize = 64;
/// For all readers together, as a few bytes of S2 can make one hold a large entry.
pub const HELD_MAX: usize = 1 << 30;
/// A pipe that has held more gives the memory back.
const PIPE_KEPT: usize = 2 << 20;

pub struct Reader {
    packed: Pipe,
    plain: Pipe,
    room: Vec<u8>,
    has_begun: bool,
    form: Form,
    body_max: usize,
    claim: Claim,
}

enum Form {
    Unknown,
    Records(Records),
    Tar(Box<Tar>),
}

#[derive(Default)]
struct Pipe {
    bytes: Vec<u8>,
    read: usize,
}

impl Pipe {
    fn push(&mut self, more: &[u8]) {
        self.compact();
        self.bytes.extend_from_slice(more);
    }

    fn compact(&mut self) {
        if self.read > 0 && self.read >= self.unread().len() {
            self.bytes.drain(..std::mem::take(&mut self.read));
            self.bytes.shrink_to(PIPE_KEPT.max(2 * self.bytes.len()));
        }
    }

    fn unread(&self) -> &[u8] {
        &self.bytes[self.read..]
    }
}

impl Reader {
    /// `body_max` bounds a message's headers and payload. `held` counts the bytes of all readers.
    pub fn new(body_max: usize, held: &Total) -> Self {
        let (packed, plain, room) = Default::default();
        let claim = held.empty_claim();
        Self { packed, plain, room, has_begun: false, form: Form::Unknown, body_max, claim }
    }

    pub fn feed(&mut self, bytes: &[u8]) -> Result<(), Flaw> {
        self.packed.push(bytes);
        self.claim_memory()
    }

    /// What has been fed, and not yet unpacked.
    pub fn backlog(&self) -> usize {
        self.packed.unread().len()
    }

    /// Whether messages that it has given may yet turn out to have been removed.
    pub fn may_remove(&self) -> bool {
        matches!(self.form, Form::Tar(_))
    }

    /// Gives `take` an item at most. Returns about how many bytes that took, or `None` if it has to
    /// be fed first.
    pub fn step(
        &mut self,
        take: impl FnOnce(Item) -> Result<(), Flaw>,
    ) -> Result<Option<usize>, Flaw> {
        let mut input = Cursor(self.plain.unread());
        let cost = match self.form.read(&mut input, self.body_max) {
            Ok(item) => {
                let length = self.plain.unread().len() - input.0.len();
                item.map_or(Ok(()), take)?;
                self.plain.read += length;
                Some(STEP_COST + length)
            }
            Err(Flaw::Truncated) => self.unpack()?,
            Err(flaw) => return Err(flaw),
        };
        self.claim_memory().map(|()| cost)
    }

    /// No more will come, and no step is left.
    pub fn finish(&self) -> Result<(), Flaw> {
        let has_ended = match &self.form {
            Form::Unknown => false,
            Form::Records(records) => records.has_ended(),
            Form::Tar(tar) => tar.has_ended(),
        };
        if has_ended && self.backlog() == 0 { Ok(()) } else { Err(Flaw::Truncated) }
    }

    fn unpack(&mut self) -> Result<Option<usize>, Flaw> {
        self.plain.compact();
        self.packed.compact();
        let packed = self.packed.unread();
        // Snappy's mark, which S2 takes too, differs from the fifth byte on.
        if !self.has_begun && packed.iter().zip(&s2::STREAM_MARK[..4]).any(|(a, b)| a != b) {
            return Err(Flaw::Foreign);
        }
        let Chunk::Whole(plain, length) = s2::unpack(packed, s2::BLOCK_MAX, &mut self.room)? else {
            return Ok(None);
        };
        let cost = STEP_COST + plain.len();
        self.plain.push(plain);
        self.packed.read += length;
        self.has_begun = true;
        Ok(Some(cost))
    }

    fn claim_memory(&mut self) -> Result<(), Flaw> {
        let buffers = [&self.packed.bytes, &self.plain.bytes, &self.room].map(Vec::capacity);
        let parsed = if let Form::Tar(tar) = &self.form { tar.held() } else { 0 };
        let held = buffers.iter().sum::<usize>() + parsed;
        self.claim.shrink_to(held);
        if self.claim.grow_to(held, HELD_MAX) { Ok(()) } else { Err(Flaw::Crowded) }
    }
}

impl Form {
    /// Changes nothing if it finds `input` truncated.
    fn read<'a>(
        &mut self,
        input: &mut Cursor<'a>,
        body_max: usize,
    ) -> Result<Option<Item<'a>>, Flaw> {
        match self {
            Self::Records(records) => records.read(input, body_max),
            Self::Tar(tar) => tar.read(input, body_max),
            Self::Unknown => {
                let mut rest = *input;
                *self = if rest.take(records::MAGIC.len())? == records::MAGIC {
                    *input = rest;
                    Self::Records(Records::default())
                } else {
                    Self::Tar(Box::default())
                };
                Ok(None)
            }
        }
    }
}
