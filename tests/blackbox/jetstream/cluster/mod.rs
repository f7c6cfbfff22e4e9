//! Replicated JetStream, on clusters of real servers.

mod faults;
mod metadata;
mod peers;
mod repair;
mod streams;
