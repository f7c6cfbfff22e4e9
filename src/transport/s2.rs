//! S2 streams, as links speak them: chunks with a checksum each, stored or packed.
//!
//! No chunk depends on another, so one [`Packer`] serves all of a shard's links, and an idle link
//! keeps nothing.

use crc_fast::CrcAlgorithm;
use midge_shards::{ChunkPool, Output};

pub const STREAM_MARK: &[u8] = b"\xff\x06\x00\x00S2sTwO";
/// The most that the format lets a chunk hold.
pub const BLOCK_MAX: usize = 4 << 20;
/// A peer can use none of a chunk until it has all of it, so ours are far smaller.
const BLOCK: usize = 64 * 1024;
/// Below this there is nothing to gain by packing.
const PACKED_MIN: usize = 64;
/// The best level clears megabytes of tables for each block, which a short one does not repay.
const BEST_MIN: usize = 4096;

const PACKED: u8 = 0x00;
const STORED: u8 = 0x01;
const MARK: u8 = 0xff;
const HEADER_LEN: usize = 4;
const CHECKSUM_LEN: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effort {
    None,
    Fast,
    Better,
    Best,
}

#[derive(Default)]
pub struct Packer {
    encoder: minlz::Encoder,
    block: Vec<u8>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Chunk<'a> {
    /// What a chunk holds, which may be nothing, and its length in the input.
    Whole(&'a [u8], usize),
    NeedsLength(usize),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum S2Error {
    #[error("a chunk of {size} bytes is over the limit of {limit}")]
    TooLarge { size: usize, limit: usize },
    #[error("a chunk is of the unknown type {0:#04x}")]
    UnknownType(u8),
    #[error("a chunk is corrupt")]
    Corrupt,
    #[error("a chunk does not match its checksum")]
    Checksum,
}

impl Packer {
    /// Moves the first `count` bytes of `plain` to `wire`, as chunks.
    pub fn pack(
        &mut self,
        effort: Effort,
        plain: &mut Output,
        mut count: usize,
        wire: &mut Output,
        pool: &mut ChunkPool,
    ) {
        while count > 0 {
            if effort == Effort::None || count < PACKED_MIN {
                // Each piece makes a chunk of its own, so that none has to be copied.
                let piece = plain.front();
                let length = piece.len().min(count).min(BLOCK);
                wire.append(pool, &header(STORED, length, &piece[..length]));
                plain.pass(length, wire, pool);
                count -= length;
            } else {
                self.gather(plain, count.min(BLOCK), pool);
                self.pack_block(effort, wire, pool);
                count -= self.block.len();
            }
        }
    }

    /// Adds one chunk to `out`, unless `block` is empty. It must be within [`BLOCK_MAX`].
    pub fn pack_plain(&mut self, block: &[u8], out: &mut Vec<u8>) {
        if !block.is_empty() {
            let packed = self.encoder.encode(block);
            let (kind, data) =
                if packed.len() < block.len() { (PACKED, &packed[..]) } else { (STORED, block) };
            out.extend(header(kind, data.len(), block));
            out.extend_from_slice(data);
        }
    }

    fn gather(&mut self, plain: &mut Output, length: usize, pool: &mut ChunkPool) {
        self.block.clear();
        while self.block.len() < length {
            let piece = plain.front();
            let taken = piece.len().min(length - self.block.len());
            self.block.extend_from_slice(&piece[..taken]);
            plain.drop_front(taken, pool);
        }
    }

    fn pack_block(&mut self, effort: Effort, wire: &mut Output, pool: &mut ChunkPool) {
        let Self { encoder, block } = self;
        let packed = match effort {
            Effort::Best if block.len() >= BEST_MIN => encoder.encode_best(block),
            Effort::Best | Effort::Better => encoder.encode_better(block),
            Effort::Fast | Effort::None => encoder.encode(block),
        };
        let (kind, data) =
            if packed.len() < block.len() { (PACKED, &packed) } else { (STORED, &*block) };
        wire.append(pool, &header(kind, data.len(), block));
        wire.append(pool, data);
    }
}

/// Adds a whole stream to `out`, within what Snappy's own readers take.
pub fn pack_as_snappy(plain: &[u8], out: &mut Vec<u8>) {
    out.extend_from_slice(b"\xff\x06\x00\x00sNaPpY");
    let mut encoder = minlz::Encoder::default();
    for block in plain.chunks(BLOCK) {
        let packed = encoder.encode_snappy(block);
        out.extend(header(PACKED, packed.len(), block));
        out.extend(packed);
    }
}

/// Reads the first chunk of `input`, which may hold `limit` bytes. Lengths are checked before
/// anything is waited for or inflated.
pub fn unpack<'a>(
    input: &'a [u8],
    limit: usize,
    room: &'a mut Vec<u8>,
) -> Result<Chunk<'a>, S2Error> {
    let Some((&[kind, low, middle, high], rest)) = input.split_first_chunk() else {
        return Ok(Chunk::NeedsLength(HEADER_LEN));
    };
    if (0x02..0x80).contains(&kind) {
        return Err(S2Error::UnknownType(kind));
    }
    let within = |size| if size <= limit { Ok(()) } else { Err(S2Error::TooLarge { size, limit }) };
    let length = u32::from_le_bytes([low, middle, high, 0]) as usize;
    within(length.saturating_sub(CHECKSUM_LEN))?;
    let Some(body) = rest.get(..length) else { return Ok(Chunk::NeedsLength(HEADER_LEN + length)) };
    let plain = match (kind, body.split_first_chunk()) {
        (STORED, Some((sum, stored))) => checked(stored, sum)?,
        (PACKED, Some((sum, packed))) => {
            let (size, _) = minlz::decode_len(packed).map_err(|_| S2Error::Corrupt)?;
            within(size)?;
            room.resize(room.len().max(size), 0);
            minlz::decode_into(&mut room[..size], packed).map_err(|_| S2Error::Corrupt)?;
            checked(&room[..size], sum)?
        }
        (STORED | PACKED, None) => return Err(S2Error::Corrupt),
        (MARK, _) if !matches!(body, b"S2sTwO" | b"sNaPpY") => return Err(S2Error::Corrupt),
        // The mark again, padding, or an index.
        _ => &[],
    };
    Ok(Chunk::Whole(plain, HEADER_LEN + length))
}

fn checked<'a>(plain: &'a [u8], sum: &[u8; CHECKSUM_LEN]) -> Result<&'a [u8], S2Error> {
    if checksum(plain) == *sum { Ok(plain) } else { Err(S2Error::Checksum) }
}

fn header(kind: u8, data_len: usize, plain: &[u8]) -> [u8; HEADER_LEN + CHECKSUM_LEN] {
    let [low, middle, high, _] = ((CHECKSUM_LEN + data_len) as u32).to_le_bytes();
    let [a, b, c, d] = checksum(plain);
    [kind, low, middle, high, a, b, c, d]
}

/// CRC-32C, masked as in Snappy's framing.
fn checksum(plain: &[u8]) -> [u8; CHECKSUM_LEN] {
    let crc = crc_fast::checksum(CrcAlgorithm::Crc32Iscsi, plain) as u32;
    crc.rotate_right(15).wrapping_add(0xa282_ead8).to_le_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;

    const EFFORTS: [Effort; 4] = [Effort::None, Effort::Fast, Effort::Better, Effort::Best];

    fn packed(packer: &mut Packer, effort: Effort, bytes: &[u8]) -> Vec<u8> {
        let (mut plain, mut wire, mut pool) = <(Output, Output, ChunkPool)>::default();
        bytes.chunks(700).for_each(|piece| plain.append(&mut pool, piece));
        packer.pack(effort, &mut plain, bytes.len(), &mut wire, &mut pool);
        assert_eq!(plain.pending(), 0);
        let parcel = wire.take_parcel(&mut pool).unwrap();
        parcel.slices().collect::<Vec<_>>().concat()
    }

    fn unpacked(mut input: &[u8], limit: usize) -> Result<Vec<u8>, S2Error> {
        let (mut all, mut room) = (Vec::new(), Vec::new());
        while let Chunk::Whole(plain, length) = unpack(input, limit, &mut room)? {
            all.extend_from_slice(plain);
            input = &input[length..];
        }
        Ok(all)
    }

    /// Noise, runs, and repeats from near and far.
    fn text(random: &mut fastrand::Rng, length: usize) -> Vec<u8> {
        let (mut text, alphabet) = (vec![0], random.u8(1..));
        while text.len() < length {
            let longest = 1 << random.u32(1..13);
            let (count, back) = (random.usize(1..=longest), random.usize(1..=text.len()));
            match random.u8(..3) {
                0 => text.extend((0..count).map(|_| random.u8(..=alphabet))),
                1 => (0..count).for_each(|_| text.push(text[text.len() - back.min(longest)])),
                _ => (0..count).for_each(|_| text.push(text[text.len() - back])),
            }
        }
        text.truncate(length);
        text
    }

    #[test]
    fn whatever_is_packed_comes_back() {
        let (mut random, mut packer) = (fastrand::Rng::with_seed(1), Packer::default());
        for round in 0..200 {
            let longest = 1 << random.u32(4..18);
            let length = random.usize(1..longest);
            let text = text(&mut random, length);
            let wire = packed(&mut packer, EFFORTS[round % 4], &text);
            assert!(unpacked(&wire, BLOCK) == Ok(text), "round {round}");
        }
    }

    #[test]
    fn each_effort_packs_tighter_than_the_last() {
        let mut random = fastrand::Rng::with_seed(2);
        let line =
            |_| format!("LMSG site.{}.heat 4\r\n{}\r\n", random.u8(..), random.u16(1000..2000));
        let text: String = (0..1000).map(line).collect();
        let sizes = EFFORTS.map(|it| packed(&mut Packer::default(), it, text.as_bytes()).len());
        assert!(sizes.is_sorted_by(|looser, tighter| looser > tighter), "{sizes:?}");
    }

    #[test]
    fn damage_is_never_passed_on() {
        let (mut random, mut packer) = (fastrand::Rng::with_seed(3), Packer::default());
        for round in 0..2000 {
            let text = text(&mut random, 600);
            let mut wire = packed(&mut packer, EFFORTS[round % 2], &text);
            let place = random.usize(..wire.len());
            wire[place] ^= random.u8(1..);
            let result = unpacked(&wire, BLOCK).unwrap_or_default();
            assert!(result.is_empty() || result == text, "round {round}");
        }
    }

    #[test]
    fn lengths_are_checked_before_anything_is_waited_for_or_inflated() {
        let too_large = |size| Err(S2Error::TooLarge { size, limit: 1000 });
        assert_eq!(unpacked(b"\x01\x04\x00\x01", 1000), too_large(65_536));
        let bomb = packed(&mut Packer::default(), Effort::Fast, &[0; 1001]);
        assert!(bomb.len() < 40);
        assert_eq!(unpacked(&bomb, 1000), too_large(1001));
    }

    #[test]
    fn marks_and_padding_are_skipped_and_other_types_refused() {
        let chunk = packed(&mut Packer::default(), Effort::None, b"PING\r\n");
        let stream = [STREAM_MARK, b"\xfe\x02\x00\x00..\x80\x00\x00\x00", &chunk, STREAM_MARK];
        assert_eq!(unpacked(&stream.concat(), 1000).unwrap(), b"PING\r\n");
        assert_eq!(unpacked(b"PING\r\n", 1000), Err(S2Error::UnknownType(b'P')));
    }
}
