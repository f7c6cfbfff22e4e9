//! The one way in, and the one check of what a connection may do.

mod authority;
pub mod exchange;
pub mod jwt;
mod permissions;
pub mod resolver;
pub mod spec;

#[cfg(any(test, fuzzing))]
pub use authority::fuzz;
pub use authority::{Authority, is_bcrypt};
pub use permissions::{Entry as PermissionEntry, Permissions, ResponseGrants};
