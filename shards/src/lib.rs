//! Cores, and what runs on them. Knows no NATS.

pub mod cpus;
pub mod diagnosis;
