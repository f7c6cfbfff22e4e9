//! The first bytes of every file.
//!
//! | Offset | Bytes | |
//! |--:|--:|---|
//! | 0 | 8 | `midge\0\r\n` |
//! | 8 | 2 | format version |
//! | 10 | 1 | kind of file |
//! | 11 | 1 | compression: none (0), or S2 (1) |
//! | 12 | 4 | key id, or 0 if it is not encrypted |
//! | 16 | 8 | salt |
//! | 24 | 8 | the opening of the store that wrote it |
//! | 32 | 8 | the salt again |
//! | 40 | 1 | cipher |
//! | 41 | 1 | in a mark: some files may not be encrypted yet (1) |
//! | 42 | 2 | zero |
//! | 44 | 4 | in a mark: the id of a key that some files may still be under, or 0 |
//! | 48 | 12 | zero |
//! | 60 | 4 | CRC-32C of the above |
//!
//! Every version keeps the magic, the version and the checksum where they are, so that a newer file
//! is never taken for a damaged one.

use super::Framing;
use crate::Cipher;

const MAGIC: &[u8; 8] = b"midge\0\r\n";
const VERSION: u16 = format::EXTENDED;
const CHECKSUM_AT: usize = FileHeader::LENGTH - 4;

/// The versions that a store's mark may have. Every other file is of the first.
pub mod format {
    pub const FIRST: u16 = 1;
    pub const LOGS: u16 = 2;
    /// It is encrypted, has compressed blocks, or holds something else that the second lacks.
    pub const EXTENDED: u16 = 3;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileKind {
    /// Describes the store as a whole.
    Store = 1,
    Journal = 2,
    Block = 3,
    Index = 4,
    Checkpoint = 5,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileHeader {
    pub kind: FileKind,
    pub version: u16,
    pub salt: u64,
    pub opening: u64,
    /// Its records are compressed where that shrinks them.
    pub is_packed: bool,
    /// `None` if it is not encrypted.
    pub stamp: Option<Stamp>,
    pub former: Former,
}

/// What a file is encrypted with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stamp {
    /// The key's id, which is never zero.
    pub key: u32,
    pub cipher: Cipher,
}

/// In the mark of a store whose encryption is being changed: how some of its files may still be.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Former {
    pub key: Option<u32>,
    pub is_plain: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum HeaderError {
    #[error("its header is damaged")]
    Damaged,
    /// The store must be left untouched.
    #[error("it was written by a newer midge (format {version}; this one reads up to {VERSION})")]
    Newer { version: u16 },
    /// So must this one.
    #[error("it is compressed or encrypted in a way that this midge cannot read")]
    Unsupported,
}

impl FileHeader {
    /// Records may start right after it.
    pub const LENGTH: usize = 64;

    /// `opening` differs each time the store is opened, and `salt` for each file.
    pub fn new(kind: FileKind, opening: u64, salt: u64) -> Self {
        let (version, former) = (format::FIRST, Former::default());
        Self { kind, version, salt, opening, is_packed: false, stamp: None, former }
    }

    /// A store's mark. Releases that do not know its format refuse the store.
    pub fn mark(format: u16, salt: u64) -> Self {
        Self { version: format, ..Self::new(FileKind::Store, 0, salt) }
    }

    /// For bytes in memory that start with this header.
    pub fn framing(&self) -> Framing {
        Framing { salt: self.salt, base: 0 }
    }

    pub fn encode(&self) -> [u8; Self::LENGTH] {
        let mut bytes = [0; Self::LENGTH];
        bytes[..8].copy_from_slice(MAGIC);
        bytes[8..10].copy_from_slice(&self.version.to_le_bytes());
        bytes[10] = self.kind as u8;
        bytes[11] = self.is_packed.into();
        bytes[16..24].copy_from_slice(&self.salt.to_le_bytes());
        bytes[24..32].copy_from_slice(&self.opening.to_le_bytes());
        bytes[32..40].copy_from_slice(&self.salt.to_le_bytes());
        if let Some(Stamp { key, cipher }) = self.stamp {
            bytes[12..16].copy_from_slice(&key.to_le_bytes());
            bytes[40] = cipher as u8;
        }
        bytes[41] = self.former.is_plain.into();
        bytes[44..48].copy_from_slice(&self.former.key.unwrap_or(0).to_le_bytes());
        let checksum = crc_fast::crc32_iscsi(&bytes[..CHECKSUM_AT]);
        bytes[CHECKSUM_AT..].copy_from_slice(&checksum.to_le_bytes());
        bytes
    }

    /// From the start of a file that should be of this `kind`.
    pub fn decode(bytes: &[u8], kind: FileKind) -> Result<Self, HeaderError> {
        let bytes = bytes.first_chunk::<{ Self::LENGTH }>().ok_or(HeaderError::Damaged)?;
        let (covered, checksum) = bytes.split_at(CHECKSUM_AT);
        if !bytes.starts_with(MAGIC) || checksum != crc_fast::crc32_iscsi(covered).to_le_bytes() {
            return Err(HeaderError::Damaged);
        }
        let long = |at: usize| u64::from_le_bytes(std::array::from_fn(|index| bytes[at + index]));
        let key = |at: usize| Some(long(at) as u32).filter(|id| *id != 0);
        let stamp = key(12).zip(Cipher::numbered(bytes[40]));
        match u16::from_le_bytes([bytes[8], bytes[9]]) {
            version if version > VERSION => Err(HeaderError::Newer { version }),
            _ if bytes[11] > 1 || key(12).is_some() && stamp.is_none() => {
                Err(HeaderError::Unsupported)
            }
            _ if bytes[10] != kind as u8 => Err(HeaderError::Damaged),
            version => Ok(Self {
                kind,
                version,
                salt: long(16),
                opening: long(24),
                is_packed: bytes[11] == 1,
                stamp: stamp.map(|(key, cipher)| Stamp { key, cipher }),
                former: Former { key: key(44), is_plain: bytes[41] != 0 },
            }),
        }
    }
}
