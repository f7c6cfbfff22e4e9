//! Public NKeys, and the signatures that they check.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use nkeys::{KeyPair, KeyPairType};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KeyKind {
    Operator,
    Account,
    User,
    Server,
    Curve,
}

impl KeyKind {
    /// Whether `text` is a public key of this kind, and so holds only capitals and digits.
    pub fn matches(self, text: &str) -> bool {
        let kind = match self {
            Self::Operator => KeyPairType::Operator,
            Self::Account => KeyPairType::Account,
            Self::User => KeyPairType::User,
            Self::Server => KeyPairType::Server,
            Self::Curve => KeyPairType::Curve,
        };
        nkeys::from_public_key(text).is_ok_and(|(prefix, _)| KeyPairType::from(prefix) == kind)
    }
}

pub(super) fn verify(public_key: &str, message: &[u8], signature: &[u8]) -> bool {
    KeyPair::from_public_key(public_key).is_ok_and(|key| key.verify(message, signature).is_ok())
}

/// Whether a client holds the seed of `public_key`. Clients use either base64 alphabet.
pub fn verify_nonce(public_key: &str, nonce: &str, signature: &str) -> bool {
    let signature = URL_SAFE_NO_PAD.decode(signature).or_else(|_| STANDARD.decode(signature));
    // A signature of nothing would be good for every connection.
    !nonce.is_empty()
        && signature.is_ok_and(|signature| verify(public_key, nonce.as_bytes(), &signature))
}
