//! Where account JWTs are kept and fetched. Every call here blocks, so no shard may make one.

mod directory;
mod http;
#[cfg(test)]
mod tests;

pub use directory::{Directory, StoreError};
pub use http::AccountServer;
