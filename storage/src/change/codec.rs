//! An entry's bytes. They are stored, so what is written here must be readable for ever.
//!
//! An entry is a tag and its fields. Whoever holds it knows its length, so the last field has none.
//! A number is an unsigned LEB128 in its shortest form, a time is 8 bytes, little-endian, and a
//! string is a number and that many bytes. A field in brackets is there if its flag is set.
//!
//! | Tag | Entry | Fields |
//! |--:|---|---|
//! | 1 | Describe | flags, first_seq, window, \[messages\], \[bytes\], \[per subject\], \[age\], description |
//! | 2 | Append | flags, seq, time, subject, \[headers_len\], \[id\], \[deadline\], body |
//! | 3 | Remove | the first and last of each range |
//! | 4 | Erase | seq |
//! | 5 | Purge | below, keep, filter |
//! | 6 | Expire | time |
//! | 7 | Delete | |
//!
//! Flags are a number, and a duration is two: seconds and nanoseconds. A tag or flag that is not
//! known is an error, so a later version can add either and never be misread.

use std::time::Duration;

use super::{Append, Change, Limits, Rollup};
use crate::fields::Put;
use crate::{StreamSeq, Time};

const DESCRIBE: u8 = 1;
const APPEND: u8 = 2;
const REMOVE: u8 = 3;
const ERASE: u8 = 4;
const PURGE: u8 = 5;
const EXPIRE: u8 = 6;
const DELETE: u8 = 7;

const HAS_MAX_MESSAGES: u64 = 1;
const HAS_MAX_BYTES: u64 = 1 << 1;
const HAS_MAX_PER_SUBJECT: u64 = 1 << 2;
const HAS_MAX_AGE: u64 = 1 << 3;
const IS_COMPRESSED: u64 = 1 << 4;
const DESCRIBE_FLAGS: u64 = (1 << 5) - 1;

const HAS_HEADERS: u64 = 1;
const HAS_ID: u64 = 1 << 1;
const ROLLS_UP_SUBJECT: u64 = 1 << 2;
const ROLLS_UP_ALL: u64 = 1 << 3;
const IS_UNWANTED: u64 = 1 << 4;
const HAS_DEADLINE: u64 = 1 << 5;
const APPEND_FLAGS: u64 = (1 << 6) - 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum DecodeError {
    #[error("the entry is of a kind, or has a flag, that this version does not know")]
    Unknown,
    #[error("the entry is malformed")]
    Malformed,
}

use DecodeError::{Malformed, Unknown};

impl<'a> Change<'a> {
    #[inline]
    pub(crate) fn encode(&self, out: &mut impl Put) {
        match self {
            Self::Describe { description, limits, first_seq } => {
                out.raw(&[DESCRIBE]).number(
                    flag(limits.max_messages.is_some(), HAS_MAX_MESSAGES)
                        | flag(limits.max_bytes.is_some(), HAS_MAX_BYTES)
                        | flag(limits.max_per_subject.is_some(), HAS_MAX_PER_SUBJECT)
                        | flag(limits.max_age.is_some(), HAS_MAX_AGE)
                        | flag(limits.is_compressed, IS_COMPRESSED),
                );
                out.number(first_seq.0).duration(limits.duplicate_window);
                let counts = [limits.max_messages, limits.max_bytes, limits.max_per_subject];
                for count in counts.into_iter().flatten() {
                    out.number(count);
                }
                if let Some(age) = limits.max_age {
                    out.duration(age);
                }
                out.raw(description);
            }
            Self::Append(append) => {
                out.raw(&[APPEND]).number(
                    flag(append.headers_len > 0, HAS_HEADERS)
                        | flag(!append.id.is_empty(), HAS_ID)
                        | flag(append.rollup == Rollup::Subject, ROLLS_UP_SUBJECT)
                        | flag(append.rollup == Rollup::All, ROLLS_UP_ALL)
                        | flag(append.is_unwanted, IS_UNWANTED)
                        | flag(append.deadline.is_some(), HAS_DEADLINE),
                );
                out.number(append.seq.0).time(append.time).string(append.subject);
                if append.headers_len > 0 {
                    out.number(append.headers_len as u64);
                }
                if !append.id.is_empty() {
                    out.string(append.id);
                }
                if let Some(deadline) = append.deadline {
                    out.time(deadline);
                }
                out.raw(append.body);
            }
            Self::Remove(ranges) => {
                out.raw(&[REMOVE]);
                for range in ranges.iter() {
                    out.number(range.start().0).number(range.end().0);
                }
            }
            Self::Erase(seq) => _ = out.raw(&[ERASE]).number(seq.0),
            Self::Purge { filter, below, keep } => {
                out.raw(&[PURGE]).number(below.0).number(*keep).raw(filter);
            }
            Self::Expire(time) => _ = out.raw(&[EXPIRE]).time(*time),
            Self::Delete => _ = out.raw(&[DELETE]),
        }
    }

    /// Accepts only what [`Change::encode`] writes. `bytes` is one whole entry.
    #[inline]
    pub(crate) fn decode(bytes: &'a [u8]) -> Result<Self, DecodeError> {
        let (&tag, fields) = bytes.split_first().ok_or(Malformed)?;
        let mut input = Reader(fields);
        let change = match tag {
            DESCRIBE => input.describe()?,
            APPEND => Self::Append(input.append()?),
            REMOVE => {
                let mut ranges = Vec::new();
                while !input.0.is_empty() {
                    ranges.push(input.seq()?..=input.seq()?);
                }
                Self::Remove(ranges.into())
            }
            ERASE => Self::Erase(input.seq()?),
            PURGE => {
                Self::Purge { below: input.seq()?, keep: input.number()?, filter: input.rest() }
            }
            EXPIRE => Self::Expire(input.time()?),
            DELETE => Self::Delete,
            _ => return Err(Unknown),
        };
        if input.0.is_empty() { Ok(change) } else { Err(Malformed) }
    }
}

#[inline]
fn flag(is_set: bool, flag: u64) -> u64 {
    if is_set { flag } else { 0 }
}

/// Stricter than [`Fields`](crate::fields::Fields): it takes a number only in its shortest form.
struct Reader<'a>(&'a [u8]);

impl<'a> Reader<'a> {
    fn describe(&mut self) -> Result<Change<'a>, DecodeError> {
        let flags = self.flags(DESCRIBE_FLAGS)?;
        let first_seq = self.seq()?;
        let duplicate_window = self.duration()?;
        let mut count = |flag| (flags & flag != 0).then(|| self.number()).transpose();
        let limits = Limits {
            max_messages: count(HAS_MAX_MESSAGES)?,
            max_bytes: count(HAS_MAX_BYTES)?,
            max_per_subject: count(HAS_MAX_PER_SUBJECT)?,
            max_age: (flags & HAS_MAX_AGE != 0).then(|| self.duration()).transpose()?,
            duplicate_window,
            is_compressed: flags & IS_COMPRESSED != 0,
        };
        Ok(Change::Describe { description: self.rest(), limits, first_seq })
    }

    #[inline]
    fn append(&mut self) -> Result<Append<'a>, DecodeError> {
        let flags = self.flags(APPEND_FLAGS)?;
        let has = |flag| flags & flag != 0;
        let (seq, time, subject) = (self.seq()?, self.time()?, self.string()?);
        let headers_len = if has(HAS_HEADERS) { self.length()? } else { 0 };
        let id = if has(HAS_ID) { self.string()? } else { &[] };
        let deadline = has(HAS_DEADLINE).then(|| self.time()).transpose()?;
        let rollup = match (has(ROLLS_UP_SUBJECT), has(ROLLS_UP_ALL)) {
            (false, false) => Rollup::None,
            (true, false) => Rollup::Subject,
            (false, true) => Rollup::All,
            (true, true) => return Err(Malformed),
        };
        let body = self.rest();
        if headers_len > body.len()
            || has(HAS_HEADERS) == (headers_len == 0)
            || has(HAS_ID) == id.is_empty()
        {
            return Err(Malformed);
        }
        Ok(Append {
            seq,
            time,
            subject,
            body,
            headers_len,
            id,
            rollup,
            deadline,
            is_unwanted: has(IS_UNWANTED),
        })
    }

    #[inline]
    fn number(&mut self) -> Result<u64, DecodeError> {
        let mut number = 0;
        for (place, &byte) in self.0.iter().enumerate().take(10) {
            number |= u64::from(byte & 0x7f) << (7 * place);
            if byte < 0x80 {
                let (is_padded, overflows) = (byte == 0 && place > 0, byte > 1 && place == 9);
                self.0 = &self.0[place + 1..];
                return if is_padded || overflows { Err(Malformed) } else { Ok(number) };
            }
        }
        Err(Malformed)
    }

    #[inline]
    fn flags(&mut self, known: u64) -> Result<u64, DecodeError> {
        let flags = self.number()?;
        if flags & !known == 0 { Ok(flags) } else { Err(Unknown) }
    }

    #[inline]
    fn seq(&mut self) -> Result<StreamSeq, DecodeError> {
        self.number().map(StreamSeq)
    }

    #[inline]
    fn length(&mut self) -> Result<usize, DecodeError> {
        self.number()?.try_into().map_err(|_| Malformed)
    }

    #[inline]
    fn string(&mut self) -> Result<&'a [u8], DecodeError> {
        let length = self.length()?;
        self.0.split_off(..length).ok_or(Malformed)
    }

    #[inline]
    fn time(&mut self) -> Result<Time, DecodeError> {
        let (time, rest) = self.0.split_first_chunk().ok_or(Malformed)?;
        self.0 = rest;
        Ok(Time(i64::from_le_bytes(*time)))
    }

    fn duration(&mut self) -> Result<Duration, DecodeError> {
        match (self.number()?, self.number()?) {
            (seconds, nanos @ ..1_000_000_000) => Ok(Duration::new(seconds, nanos as u32)),
            _ => Err(Malformed),
        }
    }

    #[inline]
    fn rest(&mut self) -> &'a [u8] {
        std::mem::take(&mut self.0)
    }
}
