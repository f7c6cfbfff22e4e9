//! The configurations of streams and consumers: their defaults, and what may be asked or changed.

mod consumer;
mod stream;

pub use consumer::{AckPolicy, ConsumerConfig, DeliverPolicy, ReplayPolicy};
pub use stream::{Discard, PersistMode, Retention, StorageKind, StreamConfig};
