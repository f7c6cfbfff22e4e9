//! An account's JWT, and the check of a user against it.

mod exports;
mod imports;
mod jetstream;
mod written;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::SystemTime;

use serde::Deserialize;

pub(super) use self::written::WrittenAccount;
use super::template::{Party, Template};
use super::terms::{Terms, UNLIMITED};
use super::token::{Jwt, JwtError};
use super::user::{Refusal, Rights, UserClaims, lowest};
use crate::access::spec::PermissionsSpec;
use crate::accounts::spec::AccountSpec;

/// Only [`Trust`](super::Trust) makes one, so a trusted operator has signed it.
pub type AccountClaims = Jwt<Account>;

#[derive(Clone, Debug, Default)]
pub struct Account {
    spec: AccountSpec,
    /// The signing keys, each with its scope if it has one.
    signers: BTreeMap<String, Option<Terms>>,
    /// The account's own key may not sign users.
    is_strict: bool,
    /// In Unix seconds, by user or `*`: JWTs issued up to then are void.
    revocations: BTreeMap<String, i64>,
    default_permissions: Option<PermissionsSpec>,
    disallows_bearer: bool,
    authorization: ExternalAuthorization,
    tags: Vec<String>,
}

impl Account {
    pub(super) fn bare(key: &str) -> Self {
        Self { spec: AccountSpec { name: key.into(), ..AccountSpec::default() }, ..Self::default() }
    }
}

/// An account's auth callout.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
pub struct ExternalAuthorization {
    /// The keys of the users that answer it, and so are not sent to it.
    pub auth_users: Vec<String>,
    /// Where it may place users besides its own account: keys, or `*` alone.
    pub allowed_accounts: Vec<String>,
    /// Empty if requests are not encrypted.
    pub xkey: String,
}

/// What an account's JWT says of itself, whoever signed it.
pub struct Stamp {
    pub subject: String,
    pub issued_at: i64,
    pub expiry: Option<SystemTime>,
}

impl Stamp {
    pub fn of_account(text: &str) -> Result<Self, JwtError> {
        let jwt = Jwt::<WrittenAccount>::open(text)?;
        Ok(Self { expiry: jwt.expiry(), issued_at: jwt.issued_at, subject: jwt.subject })
    }
}

impl AccountClaims {
    pub fn spec(&self) -> AccountSpec {
        self.claims.spec.clone()
    }

    pub fn external_authorization(&self) -> Option<&ExternalAuthorization> {
        Some(&self.claims.authorization).filter(|callout| !callout.auth_users.is_empty())
    }

    /// Whether `key` may sign in the account's name.
    pub fn has_signer(&self, key: &str) -> bool {
        key == self.subject || self.claims.signers.contains_key(key)
    }

    /// Judges the JWT that a client presents.
    pub fn admit(
        &self,
        user: &UserClaims,
        address: IpAddr,
        now: SystemTime,
    ) -> Result<Rights, Refusal> {
        let rights = self.rights(user, 0, address, now)?;
        if rights.is_bearer && self.claims.disallows_bearer {
            return Err(Refusal::BearerDisallowed);
        }
        Ok(rights)
    }

    /// Judges the JWT that an auth callout answers with. No client holds it, so it is no bearer
    /// token, and callout services leave out the limits that they do not mean to set.
    pub fn admit_from_callout(
        &self,
        user: &UserClaims,
        address: IpAddr,
        now: SystemTime,
    ) -> Result<Rights, Refusal> {
        self.rights(user, UNLIMITED, address, now)
    }

    fn rights(
        &self,
        user: &UserClaims,
        absent_limit: i64,
        address: IpAddr,
        now: SystemTime,
    ) -> Result<Rights, Refusal> {
        let scope = self.scope_of(user)?;
        self.check_times(now).map_err(|error| match error {
            JwtError::Expired => Refusal::AccountExpired,
            _ => Refusal::AccountNotYetValid,
        })?;
        let revoked_at = |key: &str| self.claims.revocations.get(key).copied();
        if revoked_at(&user.subject).max(revoked_at("*")) >= Some(user.issued_at) {
            return Err(Refusal::Revoked);
        }
        let rights = match scope {
            None => user.rights(&user.claims.terms, absent_limit, address, now)?,
            Some(terms) => self.scoped_rights(user, terms, address, now)?,
        };
        let limits = self.claims.spec.limits;
        Ok(Rights {
            permissions: rights.permissions.or_else(|| self.claims.default_permissions.clone()),
            max_payload: lowest(rights.max_payload, limits.max_payload),
            max_subscriptions: lowest(rights.max_subscriptions, limits.max_subscriptions),
            ..rights
        })
    }

    /// Fails unless the account signed `user`.
    fn scope_of(&self, user: &UserClaims) -> Result<Option<&Terms>, Refusal> {
        if user.account() != self.subject {
            Err(Refusal::UnknownIssuer)
        } else if user.issuer == self.subject && !self.claims.is_strict {
            Ok(None)
        } else if let Some(scope) = self.claims.signers.get(&user.issuer) {
            Ok(scope.as_ref())
        } else if user.issuer == self.subject {
            Err(Refusal::SigningKeyRequired)
        } else {
            Err(Refusal::UnknownIssuer)
        }
    }

    fn scoped_rights(
        &self,
        user: &UserClaims,
        scope: &Terms,
        address: IpAddr,
        now: SystemTime,
    ) -> Result<Rights, Refusal> {
        if !user.claims.terms.are_blank() {
            return Err(Refusal::NotBlank);
        }
        let template = Template {
            user: Party { name: &user.name, key: &user.subject, tags: &user.claims.tags },
            account: Party { name: &self.name, key: &self.subject, tags: &self.claims.tags },
        };
        let rights = user.rights(scope, UNLIMITED, address, now)?;
        let permissions = rights.permissions.map(|spec| template.fill(spec)).transpose()?;
        Ok(Rights { permissions, ..rights })
    }
}
