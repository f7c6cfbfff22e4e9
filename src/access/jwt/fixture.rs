//! Tokens for unit tests, signed at a fixed time.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use nkeys::KeyPair;
use serde_json::{Value, json};

use super::token::{self, JwtError};
use super::{AccountClaims, Trust};
use crate::access::spec::Operators;

/// When they are issued: 2030-03-17T17:46:40Z.
pub const START: i64 = 1_900_000_000;

pub fn after(seconds: i64) -> SystemTime {
    UNIX_EPOCH + Duration::from_secs((START + seconds) as u64)
}

pub fn issue(signer: &KeyPair, kind: &str, subject: &KeyPair, claims: Value) -> String {
    issue_at(after(0), signer, kind, subject, claims)
}

/// An account has no limits unless `claims` has some.
pub fn issue_at(
    now: SystemTime,
    signer: &KeyPair,
    kind: &str,
    subject: &KeyPair,
    mut claims: Value,
) -> String {
    claims["sub"] = subject.public_key().into();
    claims["nats"]["type"] = kind.into();
    for name in ["subs", "payload", "conn", "leaf", "imports", "exports"] {
        if kind == "account" && claims["nats"]["limits"][name].is_null() {
            claims["nats"]["limits"][name] = json!(-1);
        }
    }
    token::encode(claims, signer, now)
}

pub fn trust_in(operator: &KeyPair, claims: Value) -> Trust {
    let operators = vec![issue(operator, "operator", operator, claims)];
    Trust::new(&Operators { operators, ..Operators::default() }).unwrap()
}

/// The account of `key`, as an operator of its own signs it.
pub fn account_at(
    now: SystemTime,
    key: &KeyPair,
    claims: Value,
) -> Result<AccountClaims, JwtError> {
    let operator = KeyPair::new_operator();
    trust_in(&operator, json!({})).account(&issue_at(now, &operator, "account", key, claims))
}
