//! How entries are written in the journal, and whom each is for when it comes back.
//!
//! After the journal's own head, an entry is a tag and then:
//!
//! | Tag | | |
//! |--:|---|---|
//! | 0 | filler | zeroes |
//! | 1, 2 | a change to a `File` or a `Deferred` stream | the [`Change`] |
//! | 3 | an annex's replacement | its stream's asset id (8 bytes, little-endian), and the entry |
//! | 4 | its extension | the entry |
//! | 5 | its deletion | |
//! | 6 | a change to a replica's log | the [`Step`] |

use std::collections::VecDeque;

use super::{AnnexKey, Durability, Kind, Step, StreamKey};
use crate::Change;
use crate::disk::Buffer;
use crate::fields::Sink;
use crate::frame::PAGE;
use crate::journal::{Head, Journal};

const FILLER: u8 = 0;
const FILE_CHANGE: u8 = 1;
const DEFERRED_CHANGE: u8 = 2;
const REPLACE: u8 = 3;
const EXTEND: u8 = 4;
const DELETE: u8 = 5;
const STEP: u8 = 6;

#[derive(Clone, Copy)]
pub(crate) enum Journalled<'a> {
    Filler,
    Change(Durability, &'a [u8]),
    Replace { stream: u64, entry: &'a [u8] },
    Extend(&'a [u8]),
    Delete,
    Step(&'a [u8]),
}

impl<'a> Journalled<'a> {
    #[inline]
    pub fn decode(bytes: &'a [u8]) -> Option<Self> {
        let (&tag, rest) = bytes.split_first()?;
        Some(match tag {
            FILLER => Self::Filler,
            FILE_CHANGE => Self::Change(Durability::File, rest),
            DEFERRED_CHANGE => Self::Change(Durability::Deferred, rest),
            REPLACE => {
                let (stream, entry) = rest.split_first_chunk()?;
                Self::Replace { stream: u64::from_le_bytes(*stream), entry }
            }
            EXTEND => Self::Extend(rest),
            DELETE => Self::Delete,
            STEP => Self::Step(rest),
            _ => return None,
        })
    }

    /// What its proposer gave.
    #[inline]
    pub fn bytes(self) -> &'a [u8] {
        match self {
            Self::Change(_, bytes) | Self::Replace { entry: bytes, .. } | Self::Extend(bytes) => {
                bytes
            }
            Self::Filler | Self::Delete | Self::Step(_) => &[],
        }
    }

    #[inline]
    pub(super) fn encode_change(durability: Durability, change: &Change, out: &mut impl Sink) {
        out.put(&[if durability == Durability::Deferred { DEFERRED_CHANGE } else { FILE_CHANGE }]);
        change.encode(out);
    }

    pub(super) fn encode_step(step: &Step, applied: u64, out: &mut impl Sink) {
        out.put(&[STEP]);
        step.encode(applied, out);
    }

    pub(super) fn encode_annex(kind: Kind, stream: u64, entry: &[u8], out: &mut impl Sink) {
        match kind {
            Kind::Replace => {
                out.put(&[REPLACE]);
                out.put(&stream.to_le_bytes());
            }
            Kind::Extend => out.put(&[EXTEND]),
            _ => out.put(&[DELETE]),
        }
        out.put(entry);
    }
}

impl Sink for Buffer {
    #[inline]
    fn put(&mut self, bytes: &[u8]) {
        self.extend(bytes);
    }
}

#[derive(Clone, Copy)]
pub(super) enum Ticket {
    /// To be applied, unless the stream with this asset id has gone.
    Awaited { stream: StreamKey, asset: u64, kind: Kind, annex: AnnexKey },
    /// It was applied without waiting.
    Deferred,
    /// Filler, or a second copy.
    Spare,
}

/// One for each entry that the journal has not given back, in its order.
#[derive(Default)]
pub(super) struct Tickets {
    open: VecDeque<Ticket>,
    resolved: u64,
    echoes: Vec<(Head, Vec<u8>)>,
}

impl Tickets {
    pub fn is_empty(&self) -> bool {
        self.open.is_empty()
    }

    pub fn resolved(&self) -> u64 {
        self.resolved
    }

    pub fn issued(&self) -> u64 {
        self.resolved + self.open.len() as u64
    }

    #[inline]
    pub fn issue(&mut self, ticket: Ticket) {
        self.open.push_back(ticket);
    }

    #[inline]
    pub fn resolve(&mut self) -> Ticket {
        self.resolved += 1;
        self.open.pop_front().expect("the journal gives back what it was given")
    }

    /// Everything that is open has failed. A second copy would bring an entry back.
    pub fn fail(&mut self) -> VecDeque<Ticket> {
        self.echoes.clear();
        self.resolved = self.issued();
        std::mem::take(&mut self.open)
    }

    /// For an entry without which all later ones of its asset would mean nothing.
    pub fn repeat(&mut self, head: Head, write: impl FnOnce(&mut Vec<u8>)) {
        write(&mut self.echoes.push_mut((head, Vec::new())).1);
    }

    /// For an asset that is being deleted. A second copy after that could bring it back.
    pub fn hush(&mut self, asset: u64) {
        self.echoes.retain(|(head, _)| head.asset != asset);
    }

    /// Appends the second copies, a page after the first.
    pub fn echo(&mut self, journal: &mut Journal) {
        if self.echoes.is_empty() {
            return;
        }
        journal.append(Head::default(), &[&[FILLER; PAGE]]);
        self.open.push_back(Ticket::Spare);
        for (head, bytes) in self.echoes.drain(..) {
            journal.append(head, &[&bytes]);
            self.open.push_back(Ticket::Spare);
        }
    }
}
