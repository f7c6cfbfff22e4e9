//! The data types that packets are made of.

use crate::mqtt::Fault;

const CUT_SHORT: Fault = Fault::malformed("a field runs past the end of its packet");
/// The largest number that a variable byte integer holds.
pub const VARIABLE_MAX: usize = (1 << 28) - 1;

/// What is left of a packet.
#[derive(Clone, Copy)]
pub struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    #[inline]
    fn array<const N: usize>(&mut self) -> Result<[u8; N], Fault> {
        let (first, rest) = self.0.split_first_chunk().ok_or(CUT_SHORT)?;
        self.0 = rest;
        Ok(*first)
    }

    #[inline]
    pub fn take(&mut self, length: usize) -> Result<&'a [u8], Fault> {
        self.0.split_off(..length).ok_or(CUT_SHORT)
    }

    #[inline]
    pub fn byte(&mut self) -> Result<u8, Fault> {
        self.array().map(u8::from_be_bytes)
    }

    #[inline]
    pub fn short(&mut self) -> Result<u16, Fault> {
        self.array().map(u16::from_be_bytes)
    }

    pub fn long(&mut self) -> Result<u32, Fault> {
        self.array().map(u32::from_be_bytes)
    }

    #[inline]
    pub fn variable(&mut self) -> Result<u32, Fault> {
        let (number, length) = variable(self.0)?.ok_or(CUT_SHORT)?;
        if length != variable_len(number as usize) {
            return Err(Fault::malformed("an integer is longer than it need be"));
        }
        self.0 = &self.0[length..];
        Ok(number)
    }

    #[inline]
    pub fn bytes(&mut self) -> Result<&'a [u8], Fault> {
        let length = self.short()?;
        self.take(length.into())
    }

    pub fn text(&mut self) -> Result<&'a str, Fault> {
        text(self.bytes()?)
    }

    #[inline]
    pub fn packet_id(&mut self) -> Result<u16, Fault> {
        match self.short()? {
            0 => Err(Fault::protocol("a packet identifier cannot be 0")),
            id => Ok(id),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn end(self) -> Result<(), Fault> {
        self.is_empty().then_some(()).ok_or(Fault::malformed("a packet is longer than its fields"))
    }
}

pub fn text(bytes: &[u8]) -> Result<&str, Fault> {
    let text = str::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
    text.ok_or(Fault::malformed("a string is not UTF-8, or holds a null character"))
}

/// The integer that `input` starts with and its length, unless it is cut short.
#[inline]
pub fn variable(input: &[u8]) -> Result<Option<(u32, usize)>, Fault> {
    let mut number = 0;
    for place in 0..4 {
        let Some(&byte) = input.get(place) else { return Ok(None) };
        number |= u32::from(byte & 0x7f) << (7 * place);
        if byte < 0x80 {
            return Ok(Some((number, place + 1)));
        }
    }
    Err(Fault::malformed("an integer is longer than four bytes"))
}

#[inline]
pub fn variable_len(number: usize) -> usize {
    match number {
        0..0x80 => 1,
        0x80..0x4000 => 2,
        0x4000..0x20_0000 => 3,
        _ => 4,
    }
}

#[inline]
pub fn put_variable(out: &mut Vec<u8>, mut number: usize) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

/// `bytes` must be no longer than 65,535.
#[inline]
pub fn put_bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    out.extend_from_slice(&(bytes.len() as u16).to_be_bytes());
    out.extend_from_slice(bytes);
}
