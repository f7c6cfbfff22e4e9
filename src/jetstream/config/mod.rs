//! The configurations of streams and consumers: their defaults, and what may be asked or changed.
//!
//! Their JSON is also what the store keeps, so no field or word in it may ever be renamed.

mod clash;
mod consumer;
mod metadata;
mod stream;
#[cfg(test)]
mod tests;

pub use consumer::{
    AckPolicy, ConsumerConfig, DeliverPolicy, PriorityPolicy, ReplayPolicy, check_group_name,
};
pub use metadata::check_level;
pub use stream::{
    Discard, PersistMode, Placement, REPLICAS_MAX, Retention, StorageKind, StreamConfig,
};
pub use stream::{External, Source, SubjectTransform, short_hash};

/// The level of the JetStream API, which is nats-server 2.14's. Clients gate features on it.
pub const API_LEVEL: u32 = 4;

const NAME_LEN_MAX: usize = 255;
const DESCRIPTION_LEN_MAX: usize = 4 * 1024;

fn is_valid_subject(subject: &str) -> bool {
    crate::subject::check_pattern(subject).is_ok()
}

fn ensure<E>(holds: bool, error: E) -> Result<(), E> {
    if holds { Ok(()) } else { Err(error) }
}

/// The name of the first of these that holds.
fn first<const N: usize>(cases: [(&'static str, bool); N]) -> Option<&'static str> {
    cases.into_iter().find_map(|(name, holds)| holds.then_some(name))
}
