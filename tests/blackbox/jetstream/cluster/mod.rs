//! Replicated JetStream, on clusters of real servers.

mod faults;
mod metadata;
mod obstructed;
mod peers;
mod repair;
mod streams;
