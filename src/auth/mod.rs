//! The one way in, and the one check of what a connection may do.

pub mod exchange;
mod permissions;
pub mod spec;

pub use permissions::Permissions;
