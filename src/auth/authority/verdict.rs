//! What judging a login comes to.

use std::sync::{Arc, OnceLock};
use std::time::SystemTime;

use super::callout::Service;
use super::hashes::HashJob;
use crate::access::Permissions;
use crate::access::jwt;
use crate::access::spec::PermissionsSpec;
use crate::accounts::AccountId;
use crate::accounts::spec::AccountLimits;
use crate::auth::exchange::{Denial, Grant, ProxyFault};
use crate::protocol::{Credentials, Quoted, Secret};

pub type Verdict = Result<Terms, Halt>;

/// Why there are no terms, or none yet.
#[derive(Debug)]
pub enum Halt {
    Refuse(Refusal),
    /// The login is judged again, from the top, once this is at hand.
    Await(Need),
}

#[derive(Debug)]
pub enum Need {
    Hash(HashJob),
    /// By its key.
    Account(String),
    Callout(Service),
}

#[derive(Debug)]
pub struct Refusal {
    pub ground: Ground,
    /// For the log. It holds no secret, and quotes what the client chose.
    pub cause: String,
}

/// What a live connection is told. One that was never let in learns only of a full account
/// or a timeout.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ground {
    Violation,
    AccountFull,
    TimedOut,
    UserExpired,
    AccountExpired,
    Revoked,
    Proxy(ProxyFault),
}

impl Ground {
    pub fn because(self, cause: impl ToString) -> Refusal {
        Refusal { ground: self, cause: cause.to_string() }
    }
}

impl Refusal {
    pub fn denial(&self, was_let_in: bool, who: &Who) -> Denial {
        match (self.ground, was_let_in) {
            (Ground::AccountFull, _) => Denial::AccountFull,
            (Ground::TimedOut, _) => Denial::TimedOut,
            (Ground::Proxy(fault), _) => Denial::Proxy(who.name().into(), fault),
            (Ground::Violation, _) | (_, false) => Denial::Violation(who.name().into()),
            (Ground::UserExpired, true) => Denial::UserExpired,
            (Ground::AccountExpired, true) => Denial::AccountExpired,
            (Ground::Revoked, true) => Denial::Revoked,
        }
    }
}

impl From<Refusal> for Halt {
    fn from(refusal: Refusal) -> Self {
        Self::Refuse(refusal)
    }
}

impl From<jwt::Refusal> for Halt {
    fn from(refusal: jwt::Refusal) -> Self {
        let ground = match refusal {
            jwt::Refusal::UserExpired | jwt::Refusal::OutsideWindows => Ground::UserExpired,
            jwt::Refusal::AccountExpired => Ground::AccountExpired,
            jwt::Refusal::Revoked => Ground::Revoked,
            _ => Ground::Violation,
        };
        ground.because(refusal).into()
    }
}

pub fn refuse<T>(cause: impl ToString) -> Result<T, Halt> {
    Err(Ground::Violation.because(cause).into())
}

/// Who a connection is, or says it is.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Who {
    #[default]
    Nobody,
    Token,
    User(String),
    Nkey(String),
    Jwt(String),
}

impl Who {
    pub fn claimed_by(credentials: &Credentials) -> Self {
        if !credentials.nkey.is_empty() {
            // A seed sent by mistake must not reach the log.
            let is_seed = credentials.nkey.starts_with('S');
            Self::Nkey(if is_seed { REDACTED.into() } else { credentials.nkey.clone() })
        } else if !credentials.user.is_empty() {
            Self::User(credentials.user.clone())
        } else if !credentials.token.is_empty() {
            Self::Token
        } else {
            Self::Nobody
        }
    }

    pub fn name(&self) -> &str {
        match self {
            Self::Nobody => "",
            Self::Token => REDACTED,
            Self::User(name) | Self::Nkey(name) | Self::Jwt(name) => name,
        }
    }

    pub fn label(&self) -> String {
        let kind = match self {
            Self::Nobody => return r#"User "N/A""#.into(),
            Self::Token => "Token",
            Self::User(_) => "User",
            Self::Nkey(_) => "Nkey",
            Self::Jwt(_) => "JWT User",
        };
        format!("{kind} {}", quoted(self.name()))
    }
}

const REDACTED: &str = "[REDACTED]";

pub fn quoted(text: &str) -> Quoted {
    text.as_bytes().into()
}

/// A grant in a form that can be compared, so that only a change is sent on.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Terms {
    pub account: String,
    pub who: Who,
    pub pseudonym: Secret,
    pub rights: Option<Arc<Rights>>,
    pub max_payload: Option<usize>,
    pub max_subscriptions: Option<usize>,
    pub expires: Option<SystemTime>,
    pub jwt: Secret,
    pub issuer_key: String,
    pub name_tag: String,
    pub tags: Vec<String>,
    pub proxy: String,
}

impl Terms {
    pub fn new(account: &str, who: Who) -> Self {
        Self { account: account.into(), who, ..Self::default() }
    }

    pub fn within(mut self, limits: AccountLimits) -> Self {
        let lower = |a: Option<usize>, b| a.into_iter().chain(b).min();
        self.max_payload = lower(self.max_payload, limits.max_payload);
        self.max_subscriptions = lower(self.max_subscriptions, limits.max_subscriptions);
        self
    }

    pub fn grant(&self, account: AccountId) -> Arc<Grant> {
        Arc::new(Grant {
            account,
            user: self.who.name().into(),
            pseudonym: self.pseudonym.clone(),
            label: self.who.label(),
            permissions: self.rights.as_deref().map(Rights::compiled),
            max_payload: self.max_payload,
            max_subscriptions: self.max_subscriptions,
            expires: self.expires,
            jwt: self.jwt.clone(),
            issuer_key: self.issuer_key.clone(),
            name_tag: self.name_tag.clone(),
            tags: self.tags.clone(),
            proxy: self.proxy.clone(),
        })
    }
}

/// Permissions, compiled once for all connections that share them, and only if one does.
#[derive(Debug)]
pub struct Rights {
    pub spec: PermissionsSpec,
    compiled: OnceLock<Arc<Permissions>>,
}

impl Rights {
    pub fn new(spec: PermissionsSpec) -> Arc<Self> {
        Arc::new(Self { spec, compiled: OnceLock::new() })
    }

    fn compiled(&self) -> Arc<Permissions> {
        self.compiled.get_or_init(|| Arc::new(Permissions::new(self.spec.clone()))).clone()
    }
}

impl PartialEq for Rights {
    fn eq(&self, other: &Self) -> bool {
        self.spec == other.spec
    }
}
