//! A frame's header, and the mask over its payload.

use sha2::{Digest, Sha256};
use smallvec::SmallVec;

use super::Close;

/// The longest payload of a ping, a pong or a close.
pub const CONTROL_MAX: usize = 125;

const FINAL: u8 = 0x80;
const COMPRESSED: u8 = 0x40;
const RESERVED: u8 = 0x30;
const MASKED: u8 = 0x80;
/// Lengths that stand for one of two bytes, or of eight.
const SHORT_FOLLOWS: u8 = 126;
const LONG_FOLLOWS: u8 = 127;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Opcode {
    Continuation = 0,
    Text = 1,
    Binary = 2,
    Close = 8,
    Ping = 9,
    Pong = 10,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub opcode: Opcode,
    pub is_final: bool,
    pub is_compressed: bool,
    pub mask: Option<Mask>,
    pub length: u64,
}

/// Its first byte is for the next byte of payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mask(pub [u8; 4]);

/// Stretches a secret seed into keys and masks, as the logic has no entropy of its own.
pub struct Entropy {
    seed: [u8; 11],
    drawn: u64,
}

impl Header {
    /// With its own length. `None` until all of it is there.
    #[inline]
    pub fn parse(input: &[u8]) -> Result<Option<(Self, usize)>, Close> {
        let Some((&[first, second], mut rest)) = input.split_first_chunk() else { return Ok(None) };
        let opcode = match first & 0x0f {
            _ if first & RESERVED != 0 => {
                return Err(Close::violation("RSV2 and RSV3 must be clear"));
            }
            0 => Opcode::Continuation,
            1 => Opcode::Text,
            2 => Opcode::Binary,
            8 => Opcode::Close,
            9 => Opcode::Ping,
            10 => Opcode::Pong,
            _ => return Err(Close::violation("unknown opcode")),
        };
        let length = match second & !MASKED {
            SHORT_FOLLOWS => take(&mut rest).map(|bytes| u16::from_be_bytes(bytes).into()),
            LONG_FOLLOWS => take(&mut rest).map(u64::from_be_bytes),
            length => Some(length.into()),
        };
        let Some(length) = length else { return Ok(None) };
        if length >> 63 != 0 {
            return Err(Close::violation("invalid 64-bit payload length"));
        }
        let mask = match second & MASKED {
            0 => None,
            _ if rest.len() < 4 => return Ok(None),
            _ => take(&mut rest).map(Mask),
        };
        let (is_final, is_compressed) = (first & FINAL != 0, first & COMPRESSED != 0);
        Ok(Some((Self { opcode, is_final, is_compressed, mask, length }, input.len() - rest.len())))
    }

    /// Of a whole message, not compressed.
    pub fn new(opcode: Opcode, length: usize, mask: Option<Mask>) -> Self {
        Self { opcode, is_final: true, is_compressed: false, mask, length: length as u64 }
    }

    pub fn bytes(&self) -> SmallVec<[u8; 14]> {
        let flag = |bit, is_set| if is_set { bit } else { 0 };
        let mut bytes = SmallVec::new();
        bytes.push(
            flag(FINAL, self.is_final) | flag(COMPRESSED, self.is_compressed) | self.opcode as u8,
        );
        let masked = flag(MASKED, self.mask.is_some());
        match u16::try_from(self.length) {
            Ok(length) if length < SHORT_FOLLOWS.into() => bytes.push(masked | length as u8),
            Ok(length) => {
                bytes.push(masked | SHORT_FOLLOWS);
                bytes.extend_from_slice(&length.to_be_bytes());
            }
            Err(_) => {
                bytes.push(masked | LONG_FOLLOWS);
                bytes.extend_from_slice(&self.length.to_be_bytes());
            }
        }
        if let Some(Mask(key)) = self.mask {
            bytes.extend_from_slice(&key);
        }
        bytes
    }
}

fn take<const N: usize>(input: &mut &[u8]) -> Option<[u8; N]> {
    let (bytes, rest) = input.split_first_chunk()?;
    *input = rest;
    Some(*bytes)
}

impl Mask {
    /// Masks or unmasks the next bytes of a payload, in words that the compiler widens to vectors.
    #[inline]
    pub fn apply(&mut self, bytes: &mut [u8]) {
        let wide = u64::from(u32::from_ne_bytes(self.0)) * 0x1_0000_0001;
        let (words, tail) = bytes.as_chunks_mut();
        for word in words {
            *word = (u64::from_ne_bytes(*word) ^ wide).to_ne_bytes();
        }
        for (byte, key) in tail.iter_mut().zip(wide.to_ne_bytes()) {
            *byte ^= key;
        }
        self.0 = u32::from_le_bytes(self.0).rotate_right(8 * tail.len() as u32).to_le_bytes();
    }
}

impl Entropy {
    pub fn new(seed: [u8; 11]) -> Self {
        Self { seed, drawn: 0 }
    }

    pub(super) fn draw<const N: usize>(&mut self) -> [u8; N] {
        self.drawn += 1;
        let hash = Sha256::new().chain_update(self.seed).chain_update(self.drawn.to_le_bytes());
        *hash.finalize().first_chunk().expect("nobody asks for more than a hash")
    }
}
