//! Accounts, each a subject space of its own, and what they let each other see.
//!
//! The [`Ledger`] links accounts as their sources describe them into [`Accounts`] snapshots. Each
//! shard's switch reads one to take messages across the borders.

pub mod allowance;
mod ledger;
mod letter;
mod mapping;
mod names;
mod pages;
pub mod snapshot;
pub mod spec;
mod stream_import;
#[cfg(test)]
pub mod testing;

use std::time::Duration;

pub use ledger::{Ledger, check};
pub use letter::Letter;
pub use mapping::{Mapped, check_mapping};
pub use snapshot::{Account, Accounts};
pub use stream_import::StreamImport;

/// Stays the same for an account's name for as long as the server runs, and is never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AccountId(u32);

impl AccountId {
    /// Where clients land when no accounts are configured.
    pub const GLOBAL: Self = Self(0);
    /// A subject space for what switches tell each other. It has no name and no [`Account`], so no
    /// client can read or write there.
    pub const SWITCHES: Self = Self(1);

    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

pub const GLOBAL_NAME: &str = "$G";
/// Owns the stored streams that cannot be served, so that they can be purged. It never exists.
pub const STRAY_NAME: &str = "$STRAY";
/// The system account, unless another is named.
pub const SYSTEM_NAME: &str = "$SYS";
/// How long the way back stays open for the answers of every server to a system request.
pub const SYSTEM_RESPONSE_THRESHOLD: Duration = Duration::from_secs(30);
/// Starts the subjects on which imported services reply.
pub const REPLY_PREFIX: &[u8] = b"_R_.";
/// How many service imports a request may pass through.
pub const CHAIN_MAX: usize = 32;
