//! The entries that the server itself keeps in a stream's or a consumer's metadata.

use std::collections::BTreeMap;

use super::API_LEVEL;
use crate::identity::NATS_VERSION;
use crate::jetstream::api::ApiError;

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

/// For a configuration that another server has stored, and that may mean more than it shows here.
pub fn check_level(metadata: &Metadata) -> Result<(), ApiError> {
    match metadata.get(REQUIRED_LEVEL).and_then(|level| level.parse::<u32>().ok()) {
        Some(level) if level > API_LEVEL => {
            let why = format!("it requires API level {level}, and midge has level {API_LEVEL}");
            Err(ApiError { description: why.into(), ..ApiError::NEEDS_LEVEL })
        }
        _ => Ok(()),
    }
}

pub fn show(metadata: &mut Metadata) {
    metadata.insert(SERVER_LEVEL.into(), API_LEVEL.to_string());
    metadata.insert(SERVER_VERSION.into(), NATS_VERSION.into());
}

pub fn fits(metadata: &Metadata) -> bool {
    metadata.iter().map(|(key, value)| key.len() + value.len()).sum::<usize>() <= LEN_MAX
}
