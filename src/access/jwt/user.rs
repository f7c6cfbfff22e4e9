//! A user's JWT, and the rights that it leads to.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::time::SystemTime;

use serde::Deserialize;
use serde_json::{Map, Value};

use super::keys::KeyKind;
use super::template::TemplateError;
use super::terms::{Terms, UNLIMITED, limit};
use super::token::{Claims, Jwt, JwtError, ensure};
use crate::access::spec::{ConnectionType, PermissionsSpec};

pub type UserClaims = Jwt<User>;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct User {
    #[serde(flatten)]
    pub(super) terms: Terms,
    issuer_account: String,
    pub(super) tags: Vec<String>,
}

impl Claims for User {
    const TYPE: Option<&str> = Some("user");
    const ISSUERS: &[KeyKind] = &[KeyKind::Account];
    const SUBJECT: KeyKind = KeyKind::User;

    fn upgrade(fields: &mut Map<String, Value>) {
        for name in ["subs", "payload"] {
            fields.entry(name).or_insert(UNLIMITED.into());
        }
    }
}

/// What a user may do. The caller has yet to check the nonce and the type of the connection.
#[derive(Clone, Debug, PartialEq)]
pub struct Rights {
    pub permissions: Option<PermissionsSpec>,
    /// Empty allows all.
    pub connection_types: BTreeSet<ConnectionType>,
    /// The lower of the user's and the account's. Zero allows none.
    pub max_payload: Option<usize>,
    pub max_subscriptions: Option<usize>,
    /// It need not sign the nonce.
    pub is_bearer: bool,
    pub needs_proxy: bool,
    /// When the user's JWT expires or its time window closes. The account has an expiry of its own.
    pub valid_until: Option<SystemTime>,
    pub name: String,
    pub tags: Vec<String>,
    /// The key that signed the user's JWT.
    pub issuer_key: String,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("the user's JWT has expired")]
    UserExpired,
    #[error("the user's JWT is not valid yet")]
    UserNotYetValid,
    #[error("the account's JWT has expired")]
    AccountExpired,
    #[error("the account's JWT is not valid yet")]
    AccountNotYetValid,
    #[error("the user has been revoked")]
    Revoked,
    #[error("the user's JWT is not signed by one of the account's keys")]
    UnknownIssuer,
    #[error("the operator requires users to be signed by a signing key")]
    SigningKeyRequired,
    #[error("a user of a scoped signing key may have no permissions or limits of its own")]
    NotBlank,
    #[error("the signing key's template {0}")]
    Template(#[from] TemplateError),
    #[error("the account does not allow bearer tokens")]
    BearerDisallowed,
    #[error("the user may use no known type of connection")]
    NoConnectionType,
    #[error("the user may not connect from this address")]
    Source,
    #[error("the user may not be connected at this time of day")]
    OutsideWindows,
    #[error(transparent)]
    Invalid(#[from] JwtError),
}

impl UserClaims {
    pub fn decode(text: &str) -> Result<Self, JwtError> {
        let user = Self::open(text)?;
        user.claims.terms.check()?;
        let named = user.issuer_account().is_none_or(|account| KeyKind::Account.matches(account));
        ensure(named, "its issuer_account is not an account's key")?;
        Ok(user)
    }

    /// The account that it claims to be in.
    pub fn account(&self) -> &str {
        self.issuer_account().unwrap_or(&self.issuer)
    }

    pub fn issuer_account(&self) -> Option<&str> {
        Some(&*self.claims.issuer_account).filter(|account| !account.is_empty())
    }

    pub fn tags(&self) -> &[String] {
        &self.claims.tags
    }

    /// Whether it is a bearer token, or leaves that to a scoped signing key.
    pub fn may_be_bearer(&self) -> bool {
        let terms = &self.claims.terms;
        terms.bearer_token || (self.issuer_account().is_some() && terms.are_blank())
    }

    /// Judges a user that an auth callout issued where there are no account JWTs. The caller
    /// checks its issuer, subject and audience.
    pub fn admit_alone(&self, address: IpAddr, now: SystemTime) -> Result<Rights, Refusal> {
        self.rights(&self.claims.terms, UNLIMITED, address, now)
    }

    /// Applies `terms`, which are its own or its scope's. `absent` stands for a limit they omit.
    pub(super) fn rights(
        &self,
        terms: &Terms,
        absent: i64,
        address: IpAddr,
        now: SystemTime,
    ) -> Result<Rights, Refusal> {
        self.check_times(now).map_err(|error| match error {
            JwtError::Expired => Refusal::UserExpired,
            _ => Refusal::UserNotYetValid,
        })?;
        let networks = terms.networks()?;
        if !networks.is_empty() && !networks.iter().any(|network| network.contains(address)) {
            return Err(Refusal::Source);
        }
        let close =
            terms.schedule()?.map(|times| times.open_until(now).ok_or(Refusal::OutsideWindows));
        Ok(Rights {
            permissions: terms.permissions.spec(),
            connection_types: terms.connection_types().ok_or(Refusal::NoConnectionType)?,
            max_payload: limit(terms.payload.unwrap_or(absent)),
            max_subscriptions: limit(terms.subs.unwrap_or(absent)),
            is_bearer: terms.bearer_token,
            needs_proxy: terms.proxy_required,
            valid_until: lowest(self.expiry(), close.transpose()?),
            name: self.name.clone(),
            tags: self.claims.tags.clone(),
            issuer_key: self.issuer.clone(),
        })
    }
}

/// `None` is no bound.
pub(super) fn lowest<T: Ord>(one: Option<T>, other: Option<T>) -> Option<T> {
    one.into_iter().chain(other).min()
}
