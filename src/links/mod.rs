//! Links to other servers: leaves, routes and gateways.
//!
//! Each kind has a [`party::Party`] for one connection, on whichever shard that is, and a registry
//! in the [`topology`] for what the whole server must agree on.

pub mod errand;
pub mod exchange;
mod forms;
pub mod gateway;
mod holdings;
pub mod leaf;
mod local;
mod party;
pub mod report;
pub mod route;
mod topology;
mod wire;

pub use local::{Host, Links, resume, take_input};
pub use party::{Course, Inbound};
