//! The entries that the server itself keeps in a stream's or a consumer's metadata.

use std::collections::BTreeMap;

use super::API_LEVEL;
use crate::identity::NATS_VERSION;

pub type Metadata = BTreeMap<String, String>;

/// Of all keys and values together.
pub const LEN_MAX: usize = 128 * 1024;

const REQUIRED_LEVEL: &str = "_nats.req.level";
const SERVER_LEVEL: &str = "_nats.level";
const SERVER_VERSION: &str = "_nats.ver";

/// Makes it what is stored. Clients send back what they were shown, the server's entries included.
pub fn settle(metadata: &mut Metadata, required_level: u32) {
    metadata.remove(SERVER_LEVEL);
    metadata.remove(SERVER_VERSION);
    metadata.insert(REQUIRED_LEVEL.into(), required_level.to_string());
}

pub fn show(metadata: &mut Metadata) {
    metadata.insert(SERVER_LEVEL.into(), API_LEVEL.to_string());
    metadata.insert(SERVER_VERSION.into(), NATS_VERSION.into());
}

pub fn fits(metadata: &Metadata) -> bool {
    metadata.iter().map(|(key, value)| key.len() + value.len()).sum::<usize>() <= LEN_MAX
}
