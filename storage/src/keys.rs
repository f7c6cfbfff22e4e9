//! The keys of an encrypted store. None is ever stored: all are derived from the operator's.
//!
//! Each file and each commit is written under a key of its own, named by an id that its records
//! carry. The ids count up from a number that is drawn afresh each time the store is opened.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::{fmt, io};

use aws_lc_rs::aead::{self, LessSafeKey};
use aws_lc_rs::hkdf::{HKDF_SHA256, Prk, Salt};

use crate::frame::{FileHeader, Former, Stamp};

pub(crate) type WriteId = [u8; 16];

/// The numbers are stored.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Cipher {
    #[default]
    ChaChaPoly = 1,
    Aes = 2,
}

impl Cipher {
    pub(crate) fn numbered(number: u8) -> Option<Self> {
        [Self::ChaChaPoly, Self::Aes].into_iter().find(|cipher| *cipher as u8 == number)
    }
}

impl fmt::Display for Cipher {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(match self {
            Self::ChaChaPoly => "ChaCha20-Poly1305",
            Self::Aes => "AES-GCM",
        })
    }
}

/// An operator's key.
#[derive(Clone)]
pub struct Key(Arc<Prk>);

impl Key {
    pub fn new(secret: &[u8]) -> Self {
        Self(Arc::new(Salt::new(HKDF_SHA256, b"midge store").extract(secret)))
    }

    /// Tells a wrong key from damage. It is salted, so it does not show which stores share a key.
    fn id(&self, salt: u64) -> u32 {
        let (info, mut bytes) = ([&b"id"[..], &salt.to_le_bytes()], [0; 32]);
        let expanded = self.0.expand(&info, HKDF_SHA256).and_then(|id| id.fill(&mut bytes));
        expanded.expect("HKDF gives as much as its hash");
        u32::from_le_bytes(bytes.as_chunks().0[0]).max(1)
    }

    pub(crate) fn for_write(&self, cipher: Cipher, id: &WriteId) -> LessSafeKey {
        let algorithm = match cipher {
            Cipher::ChaChaPoly => &aead::CHACHA20_POLY1305,
            Cipher::Aes => &aead::AES_256_GCM,
        };
        let info = [&b"write"[..], &[cipher as u8], id];
        LessSafeKey::new(self.0.expand(&info, algorithm).expect("HKDF gives 32 bytes").into())
    }
}

/// How a store is to be encrypted, for one opening of it.
pub struct Encryption {
    pub key: Key,
    /// What is under this one is put under `key`.
    pub previous: Option<Key>,
    pub cipher: Cipher,
    /// Random, and never used for another opening of any store.
    pub entropy: [u8; 16],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum KeyError {
    #[error("it is encrypted, and no key is configured")]
    Missing,
    #[error("it is encrypted with another key: neither `key` nor `prev_key` is the right one")]
    Wrong,
    #[error(
        "a change of its encryption was interrupted: start the server with the `key`, `prev_key` \
         and `cipher` that it had then, to finish that"
    )]
    Unfinished,
    #[error("it has a record that was altered, or is under a key that is not configured")]
    Unauthentic,
}

impl From<KeyError> for io::Error {
    fn from(error: KeyError) -> Self {
        Self::new(io::ErrorKind::PermissionDenied, error)
    }
}

/// What a store is written under, and what may be read in it. By default nothing is encrypted.
#[derive(Clone, Default)]
pub struct Keyring {
    current: Option<Arc<Current>>,
    /// While a store is converted: what some of its files may still be under.
    former: Option<Key>,
    was_plain: bool,
}

struct Current {
    key: Key,
    cipher: Cipher,
    first_write: u128,
    writes: AtomicU64,
}

impl Keyring {
    /// For the store that has this mark. One that has lost it may be under anything.
    pub(crate) fn for_store(
        mark: Option<&FileHeader>,
        encryption: Option<Encryption>,
    ) -> Result<Self, KeyError> {
        let stamp = mark.and_then(|mark| mark.stamp);
        let Some(Encryption { key, previous, cipher, entropy }) = encryption else {
            return stamp.map_or(Ok(Self::default()), |_| Err(KeyError::Missing));
        };
        let (former, was_plain) = match mark.zip(stamp) {
            None => (previous.filter(|_| mark.is_none()), true),
            Some((mark, stamp)) => {
                let find = |id| previous.iter().chain([&key]).find(|it| it.id(mark.salt) == id);
                let own = find(stamp.key).ok_or(KeyError::Wrong)?;
                let is_wanted = stamp == Stamp { key: key.id(mark.salt), cipher };
                match mark.former {
                    Former { key: None, is_plain: false } => {
                        ((!is_wanted).then(|| own.clone()), false)
                    }
                    Former { key: former, is_plain } if is_wanted => {
                        let former = former.map(|id| find(id).ok_or(KeyError::Unfinished));
                        (former.transpose()?.cloned(), is_plain)
                    }
                    _ => return Err(KeyError::Unfinished),
                }
            }
        };
        let (first_write, writes) = (u128::from_le_bytes(entropy), AtomicU64::new(0));
        let current = Some(Arc::new(Current { key, cipher, first_write, writes }));
        Ok(Self { current, former, was_plain })
    }

    pub(crate) fn is_encrypting(&self) -> bool {
        self.current.is_some()
    }

    /// Some of the store may not be as it is to be written.
    pub(crate) fn is_converting(&self) -> bool {
        self.former.is_some() || self.was_plain
    }

    /// As it is once the store is converted.
    pub(crate) fn converted(&self) -> Self {
        Self { current: self.current.clone(), ..Self::default() }
    }

    pub(crate) fn admits_plain(&self) -> bool {
        self.current.is_none() || self.was_plain
    }

    /// Those that a record may be under.
    pub(crate) fn keys(&self) -> impl Iterator<Item = &Key> {
        self.current.iter().map(|current| &current.key).chain(&self.former)
    }

    /// Fails if the file with this header is under none of them.
    pub(crate) fn admit(&self, header: &FileHeader) -> Result<(), KeyError> {
        match header.stamp {
            Some(_) if self.current.is_none() => Err(KeyError::Missing),
            Some(stamp) if self.keys().all(|key| key.id(header.salt) != stamp.key) => {
                Err(KeyError::Wrong)
            }
            _ => Ok(()),
        }
    }

    /// For the header of a file that is written now.
    pub(crate) fn stamp(&self, salt: u64) -> Option<Stamp> {
        self.current.as_ref().map(|it| Stamp { key: it.key.id(salt), cipher: it.cipher })
    }

    /// The store's mark, which names every key that the store needs.
    pub(crate) fn mark(&self, format: u16, salt: u64) -> FileHeader {
        let key = self.former.as_ref().map(|key| key.id(salt));
        let former = Former { key, is_plain: self.was_plain };
        FileHeader { stamp: self.stamp(salt), former, ..FileHeader::mark(format, salt) }
    }

    /// A key that nothing has been written under, if the store is encrypted.
    #[inline]
    pub(crate) fn next_write(&self) -> Option<(Cipher, WriteId, LessSafeKey)> {
        let Current { key, cipher, first_write, writes } = self.current.as_deref()?;
        let id = first_write.wrapping_add(writes.fetch_add(1, Relaxed).into()).to_le_bytes();
        Some((*cipher, id, key.for_write(*cipher, &id)))
    }
}
