//! Accounts, each a subject space of its own, and what they let each other see.

pub mod spec;

/// Stays the same for an account's name for as long as the server runs, and is never reused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AccountId(u32);

impl AccountId {
    /// Where clients land when no accounts are configured.
    pub const GLOBAL: Self = Self(0);

    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

pub const GLOBAL_NAME: &str = "$G";
/// The system account, unless another is named.
pub const SYSTEM_NAME: &str = "$SYS";

/// All accounts at one moment, linked to each other.
#[derive(Debug, Default)]
pub struct Accounts {}
