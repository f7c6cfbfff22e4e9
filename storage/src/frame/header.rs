//! The first bytes of every file.
//!
//! | Offset | Bytes | |
//! |--:|--:|---|
//! | 0 | 8 | `midge\0\r\n` |
//! | 8 | 2 | format version |
//! | 10 | 1 | kind of file |
//! | 11 | 1 | compression: none (0) |
//! | 12 | 4 | key id: not encrypted (0) |
//! | 16 | 8 | salt |
//! | 24 | 16 | nonce |
//! | 40 | 20 | zero |
//! | 60 | 4 | CRC-32C of the above |
//!
//! Every version keeps the magic, the version and the checksum where they are, so that a newer file
//! is never taken for a damaged one.

use super::Framing;

const MAGIC: &[u8; 8] = b"midge\0\r\n";
/// That of the mark of a store that holds logs. Every other file is still of the first.
const VERSION: u16 = 2;
const CHECKSUM_AT: usize = FileHeader::LENGTH - 4;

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
    /// For encryption. With a record's offset, or its position in a journal, it never stands for two
    /// different contents, even after a store is restored from a copy.
    pub nonce: [u8; 16],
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
        let nonce = (u128::from(salt) << 64 | u128::from(opening)).to_le_bytes();
        Self { kind, version: 1, salt, nonce }
    }

    /// A store's mark. Versions that know of no logs refuse a store that holds any.
    pub fn mark(holds_logs: bool, salt: u64) -> Self {
        Self {
            version: if holds_logs { VERSION } else { 1 },
            ..Self::new(FileKind::Store, 0, salt)
        }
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
        bytes[16..24].copy_from_slice(&self.salt.to_le_bytes());
        bytes[24..40].copy_from_slice(&self.nonce);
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
        match u16::from_le_bytes([bytes[8], bytes[9]]) {
            version if version > VERSION => Err(HeaderError::Newer { version }),
            _ if bytes[11..16] != [0; 5] => Err(HeaderError::Unsupported),
            _ if bytes[10] != kind as u8 => Err(HeaderError::Damaged),
            version => Ok(Self {
                kind,
                version,
                salt: u64::from_le_bytes(std::array::from_fn(|index| bytes[16 + index])),
                nonce: std::array::from_fn(|index| bytes[24 + index]),
            }),
        }
    }
}
