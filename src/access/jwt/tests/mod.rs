mod accounts;
mod tokens;
mod users;

use nkeys::KeyPair;
use serde_json::{Value, json};

use super::fixture::*;
use super::token::JwtError;
use super::*;

fn account_with(key: &KeyPair, nats: Value) -> Result<AccountClaims, JwtError> {
    account_at(after(0), key, json!({"name": "acme", "nats": nats}))
}

#[track_caller]
fn assert_refused<T>(outcome: Result<T, JwtError>, words: &str) {
    let message = outcome.err().unwrap_or_else(|| panic!("accepted: {words}")).to_string();
    assert!(message.contains(words), "{words:?} is not in {message:?}");
}
