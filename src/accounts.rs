//! Accounts, each a subject space of its own.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
