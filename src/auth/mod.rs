//! The one way in: the authority, its resolvers, and what it and the shards say to each other.

mod authority;
pub mod exchange;
pub mod resolver;

#[cfg(any(test, fuzzing))]
pub use authority::fuzz;
pub use authority::{Authority, is_bcrypt};
