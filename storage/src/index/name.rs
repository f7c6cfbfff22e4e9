//! A subject's bytes, in place if they are few.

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
    one.iter().zip(other).take_while(|(one, other)| one == other).count()
}
