//! A subject's bytes, in place if they are few, and comparisons that are too short for `memcmp`.

use std::cmp::Ordering;
use std::ops::Deref;

const SHORT_MAX: usize = 30;

pub enum Name {
    Short { len: u8, bytes: [u8; SHORT_MAX] },
    Long(Box<[u8]>),
}

impl Name {
    #[inline]
    pub fn new(name: &[u8]) -> Self {
        let mut bytes = [0; SHORT_MAX];
        let Some(room) = bytes.get_mut(..name.len()) else { return Self::Long(name.into()) };
        room.copy_from_slice(name);
        Self::Short { len: name.len() as u8, bytes }
    }
}

impl Default for Name {
    fn default() -> Self {
        Self::new(&[])
    }
}

impl Deref for Name {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        match self {
            Self::Short { len, bytes } => &bytes[..usize::from(*len)],
            Self::Long(bytes) => bytes,
        }
    }
}

#[inline]
pub fn shared_len(one: &[u8], other: &[u8]) -> usize {
    let mut shared = 0;
    while let (Some(one), Some(other)) =
        (one[shared..].first_chunk(), other[shared..].first_chunk())
    {
        match u64::from_le_bytes(*one) ^ u64::from_le_bytes(*other) {
            0 => shared += 8,
            difference => return shared + difference.trailing_zeros() as usize / 8,
        }
    }
    shared
        + one[shared..].iter().zip(&other[shared..]).take_while(|(one, other)| one == other).count()
}

#[inline]
pub fn compare(one: &[u8], other: &[u8]) -> Ordering {
    let shared = shared_len(one, other);
    one.get(shared).cmp(&other.get(shared))
}

/// What follows `prefix` in `name`, or else on which side of it `name` is.
#[inline]
pub fn strip<'a>(name: &'a [u8], prefix: &[u8]) -> Result<&'a [u8], Ordering> {
    let shared = shared_len(name, prefix);
    match prefix.get(shared) {
        None => Ok(&name[shared..]),
        other => Err(name.get(shared).cmp(&other)),
    }
}

pub fn count_dots(name: &[u8]) -> usize {
    name.iter().filter(|byte| **byte == b'.').count()
}
