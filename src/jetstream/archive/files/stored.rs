//! What nats-server's files have in its store, and not in a backup.

use highway::HighwayHash;
use midge_storage::Stored;

use super::{CONFIG, Checksum, checksum, hasher};
use crate::jetstream::api::{ApiError, decode_beside};
use crate::jetstream::archive::cursor::Cursor;
use crate::jetstream::archive::flaw::{Flaw, require, within};
use crate::jetstream::config::{StreamConfig, check_level};
use crate::jetstream::stream::{Charter, Directives};
use crate::options::jetstream::settings::ServerLimits;
use crate::transport::s2::{self, Chunk};

/// With S2, the one algorithm.
const COMPRESSED: &[u8] = b"cmp\x01";

/// For a stream of one replica. Also returns how many it had.
pub fn charter(account: &str, name: &str, config: &[u8]) -> Result<(Charter, i64), Flaw> {
    let read = || -> Result<_, ApiError> {
        let (config, created): (StreamConfig, _) = decode_beside(config, true, "Created")?;
        check_level(&config.metadata)?;
        let replicas = config.num_replicas;
        let config = StreamConfig { num_replicas: 1, ..config };
        let config = config.settle(false, &ServerLimits::default())?;
        Ok((Charter::new(account, created, config), replicas))
    };
    let (charter, replicas) = read().map_err(|error| Flaw::in_entry(CONFIG, error.description))?;
    require(charter.config.name == name, "its configuration is that of another stream")?;
    Ok((charter, replicas))
}

/// `sum` is the `meta.sum` beside the stream's `config`.
pub fn has_sum(stream: &str, config: &[u8], sum: &[u8]) -> bool {
    let mut hasher = hasher(stream);
    hasher.append(config);
    format!("{:016x}", u64::from_be_bytes(checksum(hasher))).as_bytes() == sum
}

pub fn without_checksum(file: &[u8]) -> &[u8] {
    &file[..file.len().saturating_sub(size_of::<Checksum>())]
}

/// A compressed block has a mark, its length, and then all of it in S2 but its last checksum.
pub fn inflate(block: Vec<u8>, limit: usize) -> Result<Vec<u8>, Flaw> {
    let Some(mut input) = without_checksum(&block).strip_prefix(COMPRESSED).map(Cursor) else {
        return Ok(block);
    };
    // A record's length can look like the mark.
    let Some(length) = input.number().ok().filter(|_| input.0.starts_with(s2::STREAM_MARK)) else {
        return Ok(block);
    };
    let (length, mut plain, mut room) = (within("it", length, limit)?, Vec::new(), Vec::new());
    while !input.0.is_empty() && plain.len() < length {
        let Chunk::Whole(more, taken) = s2::unpack(input.0, s2::BLOCK_MAX, &mut room)? else {
            return Err(Flaw::Truncated);
        };
        plain.extend_from_slice(more);
        input.take(taken)?;
    }
    plain.extend_from_slice(&block[without_checksum(&block).len()..]);
    require(plain.len() == length, "it is not as long as it says")?;
    Ok(plain)
}

/// Whether more of its atomic batch is to follow a message.
pub fn is_amid_batch(message: &Stored) -> bool {
    let directives = Directives::of_stored(message);
    !directives.batch_id.is_empty() && directives.batch_commit.is_empty()
}
