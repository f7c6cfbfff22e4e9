//! Replicated JetStream, on clusters of real servers.

mod metadata;
mod peers;
