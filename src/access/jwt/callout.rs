//! The JWTs that the server and an auth callout service exchange.

use std::time::SystemTime;

use nkeys::KeyPair;
use serde::Deserialize;
use serde_json::{Value, json};

use super::keys::KeyKind;
use super::token::{self, Claims, Jwt, JwtError, ensure, unix_seconds};

pub struct AuthorizationRequest<'a> {
    /// The callout's issuer, or in operator mode its account.
    pub subject: &'a str,
    pub expires: SystemTime,
    /// An object with `server_id`, `user_nkey`, `client_info`, `connect_opts` and so on.
    pub fields: Value,
}

impl AuthorizationRequest<'_> {
    pub fn encode(mut self, server: &KeyPair, now: SystemTime) -> String {
        self.fields["type"] = "authorization_request".into();
        let payload = json!({
            "sub": self.subject,
            "aud": "nats-authorization-request",
            "exp": unix_seconds(self.expires),
            "nats": self.fields,
        });
        token::encode(payload, server, now)
    }
}

/// Its subject is the user's key from the request, and its audience the server's.
pub type AuthorizationResponse = Jwt<Verdict>;

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Verdict {
    jwt: String,
    error: String,
    issuer_account: String,
}

impl Claims for Verdict {
    const TYPE: Option<&str> = Some("authorization_response");
    const ISSUERS: &[KeyKind] = &[KeyKind::Account];
    const SUBJECT: KeyKind = KeyKind::User;
}

impl AuthorizationResponse {
    pub fn decode(text: &str, now: SystemTime) -> Result<Self, JwtError> {
        let response = Self::open(text)?;
        let Verdict { jwt, error, issuer_account } = &response.claims;
        ensure(KeyKind::Server.matches(&response.audience), "its audience is not a server's key")?;
        ensure(jwt.is_empty() != error.is_empty(), "it needs either a user's JWT or an error")?;
        let is_account = issuer_account.is_empty() || KeyKind::Account.matches(issuer_account);
        ensure(is_account, "its issuer_account is not an account's key")?;
        response.check_times(now)?;
        Ok(response)
    }

    /// The user's JWT, or the service's reason for giving none.
    pub fn verdict(&self) -> Result<&str, &str> {
        let Verdict { jwt, error, .. } = &self.claims;
        if error.is_empty() { Ok(jwt) } else { Err(error) }
    }
}
