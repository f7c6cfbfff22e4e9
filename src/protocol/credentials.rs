//! What a connection offers as proof of who it is.

use std::fmt;

use subtle::ConstantTimeEq;

/// Empty fields were not given.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Credentials {
    pub user: String,
    pub password: Secret,
    pub token: Secret,
    pub nkey: String,
    /// The nonce, signed.
    pub signature: Secret,
    /// A bearer JWT is as good as a password.
    pub jwt: Secret,
    /// The nonce, signed by a proxy that it comes through.
    pub proxy_signature: Secret,
}

/// Text that no log or reply may show. It compares in constant time.
#[derive(Clone, Default, Eq)]
pub struct Secret(String);

impl Secret {
    pub fn expose(&self) -> &str {
        &self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl From<String> for Secret {
    fn from(text: String) -> Self {
        Self(text)
    }
}

impl PartialEq for Secret {
    fn eq(&self, other: &Self) -> bool {
        self.0.as_bytes().ct_eq(other.0.as_bytes()).into()
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("[REDACTED]")
    }
}
