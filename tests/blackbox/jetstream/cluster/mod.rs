//! Replicated JetStream, on clusters of real servers.

mod peers;
