//! Operators, the roots of trust.

use std::collections::BTreeMap;
use std::time::SystemTime;

use serde::Deserialize;

use super::account::{Account, AccountClaims, WrittenAccount};
use super::keys::KeyKind;
use super::token::{Claims, Jwt, JwtError, ensure};
use crate::access::spec::Operators;
use crate::identity::NATS_VERSION;
use crate::protocol::Secret;

pub type OperatorClaims = Jwt<Operator>;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Operator {
    signing_keys: Vec<String>,
    account_server_url: String,
    system_account: String,
    assert_server_version: String,
    strict_signing_key_usage: bool,
}

impl Claims for Operator {
    const TYPE: Option<&str> = Some("operator");
    const ISSUERS: &[KeyKind] = &[KeyKind::Operator];
    const SUBJECT: KeyKind = KeyKind::Operator;
}

impl OperatorClaims {
    pub fn decode(text: &str) -> Result<Self, JwtError> {
        let operator = Self::open(text)?;
        let Operator { signing_keys, assert_server_version: least, .. } = &operator.claims;
        let can_sign = signing_keys.iter().all(|key| KeyKind::Operator.matches(key));
        ensure(can_sign, "a signing key is not an operator's key")?;
        let is_account = operator.system_account().is_none_or(|key| KeyKind::Account.matches(key));
        ensure(is_account, "its system_account is not an account's key")?;
        if !least.is_empty() {
            ensure(version(least).is_some(), "its assert_server_version is not of the form 1.2.3")?;
            let complaint = format!("it needs server version {least}, and this is {NATS_VERSION}");
            ensure(version(least) <= version(NATS_VERSION), &complaint)?;
        }
        Ok(operator)
    }

    pub fn system_account(&self) -> Option<&str> {
        Some(&*self.claims.system_account).filter(|key| !key.is_empty())
    }

    pub fn account_server_url(&self) -> Option<&str> {
        Some(&*self.claims.account_server_url).filter(|url| !url.is_empty())
    }
}

fn version(text: &str) -> Option<[u32; 3]> {
    let numbers: Option<Vec<u32>> = text.split('.').map(|number| number.parse().ok()).collect();
    numbers?.try_into().ok()
}

/// The keys that may sign accounts. The config is what trusts them, so they outlast their JWTs.
#[derive(Clone, Debug)]
pub struct Trust {
    operators: Vec<OperatorClaims>,
    signers: BTreeMap<String, Signer>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Signer {
    /// Its accounts must sign users with signing keys.
    is_strict: bool,
    may_delete: bool,
}

impl Trust {
    pub fn new(options: &Operators) -> Result<Self, JwtError> {
        let operators = options.operators.iter().map(|text| OperatorClaims::decode(text));
        let operators: Vec<_> = operators.collect::<Result<_, _>>()?;
        let bare = options.trusted_keys.iter().map(|key| (key.clone(), Signer::default()));
        let mut signers = BTreeMap::from_iter(bare);
        for (position, operator) in operators.iter().enumerate() {
            let is_strict = operator.claims.strict_signing_key_usage;
            // A delete names no operator, so with several one could delete another's accounts.
            let signer = Signer { is_strict, may_delete: position == 0 };
            let own_key = (!is_strict).then_some(&operator.subject);
            for key in operator.claims.signing_keys.iter().chain(own_key) {
                signers.entry(key.clone()).or_insert(signer);
            }
        }
        Ok(Self { operators, signers })
    }

    pub fn operators(&self) -> &[OperatorClaims] {
        &self.operators
    }

    /// The account's own times are not checked, since an expired JWT still replaces an older one.
    pub fn account(&self, text: &str) -> Result<AccountClaims, JwtError> {
        let account = Jwt::<WrittenAccount>::open(text)?;
        let signer = self.signer(&account.issuer)?;
        account.validate(signer.is_strict)
    }

    /// An account without limits or signing keys, for a system account whose JWT has yet to be
    /// pushed by one of its own users. It has no text, and any JWT is newer.
    pub fn stand_in(&self, key: &str) -> Option<AccountClaims> {
        let [operator] = &self.operators[..] else { return None };
        (!operator.claims.strict_signing_key_usage).then(|| Jwt {
            id: String::new(),
            issuer: operator.subject.clone(),
            subject: key.into(),
            audience: String::new(),
            name: String::new(),
            issued_at: i64::MIN,
            expires: None,
            not_before: None,
            text: Secret::default(),
            claims: Account::bare(key),
        })
    }

    /// The accounts that `request` asks to delete, if its signer may do that.
    pub fn deletions<'a>(
        &self,
        request: &'a DeleteRequest,
        now: SystemTime,
    ) -> Result<&'a [String], JwtError> {
        ensure(request.subject == request.issuer, "it is not self signed")?;
        if !self.signer(&request.issuer)?.may_delete {
            return Err(JwtError::Untrusted);
        }
        request.check_times(now)?;
        let accounts = request.claims.accounts.as_deref();
        accounts
            .filter(|keys| keys.iter().all(|key| KeyKind::Account.matches(key)))
            .ok_or_else(|| JwtError::Invalid("it has no list of accounts' keys".into()))
    }

    fn signer(&self, key: &str) -> Result<Signer, JwtError> {
        self.signers.get(key).copied().ok_or(JwtError::Untrusted)
    }
}

/// What `$SYS.REQ.CLAIMS.DELETE` takes. [`Trust::deletions`] reads it.
pub type DeleteRequest = Jwt<Deletions>;

#[derive(Clone, Debug, Deserialize)]
pub struct Deletions {
    accounts: Option<Vec<String>>,
}

impl Claims for Deletions {
    const TYPE: Option<&str> = None;
    const ISSUERS: &[KeyKind] = &[KeyKind::Operator];
    const SUBJECT: KeyKind = KeyKind::Operator;
}

impl DeleteRequest {
    pub fn decode(text: &str) -> Result<Self, JwtError> {
        Self::open(text)
    }
}
