//! What one message between servers holds. Whatever is longer than a link may carry goes in pieces.
//!
//! The head is the kind, the sender's server and shard, the length of the whole and the offset of
//! this piece, in little-endian order. A frame of an unknown kind is ignored.

use std::collections::BTreeMap;

use bytes::{Buf, BufMut, Bytes};
use midge_raft::ServerId;

pub const HEAD_LEN: usize = 1 + 8 + 2 + 4 + 4;
/// Room for the largest message that a client can publish, even in base64 within JSON.
const WHOLE_LEN_MAX: usize = 128 << 20;
const PARTIALS_LEN_MAX: usize = 4 * WHOLE_LEN_MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Hello = 1,
    Batch = 2,
    /// A batch of parts of snapshots, which wants a receipt.
    Part = 3,
    Receipt = 4,
    Letter = 5,
    /// For the shard that has relayed a call.
    Homeward = 6,
    /// Follows a [burst](super::pacing), and wants an echo.
    Probe = 7,
    Echo = 8,
}

#[derive(Debug, PartialEq)]
pub struct Frame<Data = Bytes> {
    pub kind: Kind,
    pub from: ServerId,
    pub shard: u16,
    pub whole_len: usize,
    pub offset: usize,
    pub data: Data,
}

impl Frame<&[u8]> {
    pub fn encode(&self, out: &mut Vec<u8>) {
        out.put_u8(self.kind as u8);
        out.put_u64_le(self.from.0);
        out.put_u16_le(self.shard);
        out.put_u32_le(self.whole_len as u32);
        out.put_u32_le(self.offset as u32);
        out.put_slice(self.data);
    }
}

impl Frame {
    pub fn decode(mut data: Bytes) -> Option<Self> {
        use Kind::{Batch, Echo, Hello, Homeward, Letter, Part, Probe, Receipt};
        let number = data.try_get_u8().ok()?;
        let mut kinds = [Hello, Batch, Part, Receipt, Letter, Homeward, Probe, Echo].into_iter();
        let kind = kinds.find(|&kind| kind as u8 == number)?;
        let (from, shard) = (ServerId(data.try_get_u64_le().ok()?), data.try_get_u16_le().ok()?);
        let whole_len = data.try_get_u32_le().ok()? as usize;
        let offset = data.try_get_u32_le().ok()? as usize;
        let fits = whole_len <= WHOLE_LEN_MAX && offset + data.len() <= whole_len;
        fits.then_some(Self { kind, from, shard, whole_len, offset, data })
    }
}

/// A shard begins no whole before it has ended the last of that kind, and links keep the pieces in
/// order. So there is one unfinished for each sender and kind, and a gap spoils it.
#[derive(Default)]
pub struct Partials {
    /// Each with the length that it is to have.
    begun: BTreeMap<(ServerId, u16, Kind), (usize, Vec<u8>)>,
    bytes: usize,
}

impl Partials {
    /// Returns the whole, once `piece` is its last. Only a known sender may leave anything here.
    pub fn complete(&mut self, piece: Frame, is_known: bool) -> Option<Frame> {
        if piece.data.len() == piece.whole_len {
            return Some(piece);
        }
        let sender = (piece.from, piece.shard, piece.kind);
        let begun = self.begun.remove(&sender).inspect(|(_, start)| self.bytes -= start.len());
        let mut data = match begun {
            Some((len, start)) if (len, start.len()) == (piece.whole_len, piece.offset) => start,
            _ if piece.offset == 0 && is_known => Vec::new(),
            _ => return None,
        };
        data.extend_from_slice(&piece.data);
        if data.len() == piece.whole_len {
            return Some(Frame { data: data.into(), offset: 0, ..piece });
        }
        if self.bytes + data.len() > PARTIALS_LEN_MAX {
            // Most will never be finished, and the others are sent again.
            *self = Self::default();
        }
        self.bytes += data.len();
        self.begun.insert(sender, (piece.whole_len, data));
        None
    }

    pub fn forget(&mut self, server: ServerId) {
        let gone = self.begun.extract_if(.., |&(from, ..), _| from == server);
        self.bytes -= gone.map(|(_, (_, start))| start.len()).sum::<usize>();
    }
}
