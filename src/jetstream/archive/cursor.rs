//! Takes fields from the front of some bytes, as Go's `encoding/binary` writes them.

use super::flaw::{Flaw, require};

#[derive(Clone, Copy)]
pub struct Cursor<'a>(pub &'a [u8]);

impl<'a> Cursor<'a> {
    pub fn take(&mut self, length: usize) -> Result<&'a [u8], Flaw> {
        self.0.split_off(..length).ok_or(Flaw::Truncated)
    }

    /// As many as there are, up to `length`, and at least one.
    pub fn take_some(&mut self, length: u64) -> Result<&'a [u8], Flaw> {
        self.take(length.min(self.0.len() as u64).max(1) as usize)
    }

    pub fn array<const N: usize>(&mut self) -> Result<[u8; N], Flaw> {
        Ok(self.take(N)?.try_into().expect("it has that length"))
    }

    pub fn number(&mut self) -> Result<u64, Flaw> {
        let (mut number, mut shift) = (0, 0);
        loop {
            let [byte] = self.array()?;
            require(shift < 63 || byte <= 1, "a number has more than 64 bits")?;
            number |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(number);
            }
            shift += 7;
        }
    }

    /// Its sign is its lowest bit.
    pub fn signed(&mut self) -> Result<i64, Flaw> {
        self.number().map(|number| (number >> 1) as i64 ^ -((number & 1) as i64))
    }
}
