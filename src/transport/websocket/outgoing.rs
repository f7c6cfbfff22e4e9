//! Puts a link's output into frames as it leaves, all of a turn's at once.

use std::cell::RefCell;
use std::mem;

use midge_shards::{ChunkPool, Output, Parcel};

use super::deflate::deflate;
use super::frame::{Entropy, Header, Mask, Opcode};
use super::{Close, Role, Terms};
use crate::transport::Limits;

/// A peer sees nothing of a message until it has all of it, and may have a limit of its own.
const WRAPPED_MAX: usize = 256 * 1024;
/// The same, for one that is copied.
const COPIED_MAX: usize = 64 * 1024;
/// What is copied for one connection in a turn.
const COPIED_PER_TURN: usize = 256 * 1024;
/// With no context to draw on, less than this gains next to nothing.
const DEFLATED_MIN: usize = 256;
/// A peer that pings and does not read is owed only its last pong.
const PONGS_MAX: usize = 64 * 1024;

thread_local! {
    /// A message, and the same deflated.
    static ROOM: RefCell<[Vec<u8>; 2]> = RefCell::default();
}

pub struct Outgoing {
    /// Whole frames, for TLS or the socket.
    pub wire: Output,
    /// The plain bytes that `wire` stands for. They count as pending until it has all gone, so that
    /// limits and deadlines mean the same with frames as without.
    framed: Option<(Parcel, usize)>,
    compresses: bool,
    masks: Option<Entropy>,
    /// A parcel is wrapped whole, and counts as pending to its last byte. So a long one is copied in
    /// parts instead, or a reader that is catching up would seem not to be.
    wraps_below: usize,
    copied_max: usize,
    /// Whole frames too, which go before the next data.
    pongs: Vec<u8>,
    farewell: Farewell,
}

enum Farewell {
    Undecided,
    Chosen(Close),
    Said,
}

impl Outgoing {
    pub fn new(terms: Terms, limits: &Limits, wire: Output) -> Self {
        Self {
            wire,
            framed: None,
            compresses: terms.compresses,
            masks: if let Role::Client { masks } = terms.role { masks } else { None },
            wraps_below: if terms.compresses { DEFLATED_MIN } else { limits.max_pending / 16 },
            copied_max: limits.max_payload.clamp(DEFLATED_MIN, COPIED_MAX),
            pongs: Vec::new(),
            farewell: Farewell::Undecided,
        }
    }

    pub fn limit_messages(&mut self, max: usize) {
        self.copied_max = max.clamp(DEFLATED_MIN, self.copied_max);
    }

    pub fn close_with(&mut self, close: Close) {
        if matches!(self.farewell, Farewell::Undecided) {
            self.farewell = Farewell::Chosen(close);
        }
    }

    pub fn pong(&mut self, mut payload: Vec<u8>) {
        if self.pongs.len() > PONGS_MAX {
            self.pongs.clear();
        }
        let header = self.seal(Opcode::Pong, &mut payload);
        self.pongs.extend(header.bytes().into_iter().chain(payload));
    }

    pub fn has_output(&self) -> bool {
        self.wire.pending() > 0 || !self.pongs.is_empty()
    }

    /// Fills the wire, if it is empty, with what is owed and the front of `plain`.
    pub fn stage(&mut self, plain: &mut Output, pool: &mut ChunkPool, is_closing: bool) {
        self.settle(plain, pool);
        if self.wire.pending() > 0 {
            return;
        }
        self.wire.append(pool, &mem::take(&mut self.pongs));
        if let Some(mut parcel) = plain.take_parcel(pool) {
            let waiting: usize = parcel.slices().map(<[u8]>::len).sum();
            let length = match self.masks.is_none() && waiting < self.wraps_below {
                true => self.wrap(&mut parcel, pool),
                false => ROOM.with_borrow_mut(|room| self.copy(&parcel, room, pool)),
            };
            self.framed = Some((parcel, length));
        } else if is_closing
            && let Farewell::Chosen(close) = mem::replace(&mut self.farewell, Farewell::Said)
        {
            self.send(Opcode::Close, false, &mut close.payload(), pool);
        }
    }

    /// Lets go of the plain bytes whose frames have gone.
    pub fn settle(&mut self, plain: &mut Output, pool: &mut ChunkPool) {
        if let Some((parcel, length)) = self.framed.take_if(|_| self.wire.pending() == 0) {
            plain.settle(pool, parcel, length);
        }
    }

    /// Puts headers between the parcel's chunks, which are not copied. Returns their length.
    fn wrap(&mut self, parcel: &mut Parcel, pool: &mut ChunkPool) -> usize {
        let mut total = 0;
        while parcel.slices().len() > 0 {
            let (mut count, mut length) = (0, 0);
            for slice in parcel.slices() {
                if count > 0 && length + slice.len() > WRAPPED_MAX {
                    break;
                }
                (count, length) = (count + 1, length + slice.len());
            }
            self.wire.append(pool, &Header::new(Opcode::Binary, length, None).bytes());
            self.wire.adopt(pool, parcel, count);
            total += length;
        }
        total
    }

    /// Copies a turn's share of the parcel, compressed or masked if need be. Returns its length.
    fn copy(&mut self, parcel: &Parcel, room: &mut [Vec<u8>; 2], pool: &mut ChunkPool) -> usize {
        let ([message, packed], max, mut total) = (room, self.copied_max, 0);
        let mut pieces = parcel.slices().flat_map(|slice| slice.chunks(max)).peekable();
        while total < COPIED_PER_TURN && pieces.peek().is_some() {
            message.clear();
            while let Some(piece) = pieces.next_if(|piece| message.len() + piece.len() <= max) {
                message.extend_from_slice(piece);
            }
            total += message.len();
            let is_packed =
                self.compresses && message.len() >= DEFLATED_MIN && deflate(message, packed);
            self.send(Opcode::Binary, is_packed, if is_packed { packed } else { message }, pool);
        }
        total
    }

    fn send(&mut self, opcode: Opcode, is_compressed: bool, data: &mut [u8], pool: &mut ChunkPool) {
        let header = Header { is_compressed, ..self.seal(opcode, data) };
        self.wire.append(pool, &header.bytes());
        self.wire.append(pool, data);
    }

    /// Masks the payload, if this end does, and returns its header.
    fn seal(&mut self, opcode: Opcode, payload: &mut [u8]) -> Header {
        let mask = self.masks.as_mut().map(|entropy| Mask(entropy.draw()));
        if let Some(mut mask) = mask {
            mask.apply(payload);
        }
        Header::new(opcode, payload.len(), mask)
    }
}
