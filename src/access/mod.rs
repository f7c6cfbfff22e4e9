//! Who may connect and what they may do: as the config file and JWTs say it, and as it is checked.

pub mod jwt;
mod permissions;
pub mod spec;

pub use permissions::{Entry as PermissionEntry, Permissions, ResponseGrants};
