//! The files in which nats-server keeps a stream, whether they come from a tar or from its store.

mod blocks;
mod consumers;
mod index;
mod stored;

use highway::{HighwayHash, HighwayHasher, Key};
use serde::Deserialize;
use sha2::{Digest, Sha256};

use super::flaw::Flaw;
pub use blocks::Blocks;
pub use consumers::consumer;
pub use index::{IndexReader, Removals};
pub use stored::{charter, has_sum, inflate, is_amid_batch, without_checksum};

pub const CONFIG: &str = "meta.inf";
pub const MESSAGES: &str = "msgs";
pub const INDEX: &str = "index.db";
pub const CONSUMERS: &str = "obs";
pub const CONSUMER_STATE: &str = "o.dat";

/// For what has to be read in one piece. As `o.dat`, it holds four million pending acks.
pub const DOCUMENT_MAX: usize = 32 << 20;

type Checksum = [u8; 8];

pub fn block_number(file: &str) -> Option<u32> {
    file.strip_suffix(".blk")?.parse().ok()
}

pub fn stream_name(config: &[u8]) -> Result<String, Flaw> {
    #[derive(Deserialize)]
    struct Named {
        name: String,
    }
    let named = serde_json::from_slice::<Named>(config);
    named.map(|it| it.name).map_err(|_| Flaw::Malformed("it names no stream"))
}

/// Checksums are HighwayHash, keyed by the name of what they cover.
pub(super) fn hasher(name: &str) -> HighwayHasher {
    let digest = Sha256::digest(name);
    let (words, _) = digest.as_chunks();
    HighwayHasher::new(Key(std::array::from_fn(|at| u64::from_le_bytes(words[at]))))
}

pub(super) fn checksum(hasher: HighwayHasher) -> Checksum {
    hasher.finalize64().to_le_bytes()
}
