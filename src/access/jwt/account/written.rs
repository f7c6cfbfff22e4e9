//! An account's claims as they are written, and the rules that make them valid.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::Value;

use super::exports::{Info, WrittenExport, exports};
use super::imports::{WrittenImport, imports};
use super::jetstream::{self, WrittenTier};
use super::{Account, AccountClaims, ExternalAuthorization};
use crate::access::jwt::keys::KeyKind;
use crate::access::jwt::subjects;
use crate::access::jwt::terms::{Permissions, Terms, limit};
use crate::access::jwt::token::{Claims, Jwt, JwtError, ensure, typed};
use crate::accounts::spec::{AccountLimits, AccountSpec, Destination, Mapping, Tracing};

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct WrittenAccount {
    imports: Vec<WrittenImport>,
    exports: Vec<WrittenExport>,
    limits: Limits,
    /// Each is a key or a [`Scope`].
    signing_keys: Vec<Value>,
    revocations: BTreeMap<String, i64>,
    default_permissions: Permissions,
    mappings: BTreeMap<String, Vec<WrittenDestination>>,
    authorization: ExternalAuthorization,
    trace: Option<Trace>,
    cluster_traffic: String,
    tags: Vec<String>,
    #[serde(flatten)]
    info: Info,
}

impl Claims for WrittenAccount {
    const TYPE: Option<&str> = Some("account");
    const ISSUERS: &[KeyKind] = &[KeyKind::Operator, KeyKind::Account];
    const SUBJECT: KeyKind = KeyKind::Account;
}

/// One that is left out is zero.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Limits {
    subs: i64,
    payload: i64,
    conn: i64,
    leaf: i64,
    imports: i64,
    exports: i64,
    wildcards: bool,
    disallow_bearer: bool,
    #[serde(flatten)]
    jetstream: WrittenTier,
    tiered_limits: BTreeMap<String, WrittenTier>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Scope {
    kind: String,
    key: String,
    template: Terms,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WrittenDestination {
    subject: String,
    /// Zero is 100.
    weight: u8,
    cluster: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Trace {
    dest: String,
    sampling: u64,
}

impl Jwt<WrittenAccount> {
    /// Some checks take quadratic time, so only a trusted JWT should get this far.
    pub(in crate::access::jwt) fn validate(
        self,
        is_strict: bool,
    ) -> Result<AccountClaims, JwtError> {
        let (name, name_tag) = (self.subject.clone(), self.name.clone());
        self.refine(|written| {
            written.check()?;
            let signers: BTreeMap<_, _> =
                written.signing_keys.into_iter().map(signer).collect::<Result<_, _>>()?;
            let spec = AccountSpec {
                signing_keys: signers.keys().cloned().collect(),
                limits: AccountLimits {
                    max_connections: limit(written.limits.conn),
                    max_leaves: limit(written.limits.leaf),
                    max_subscriptions: limit(written.limits.subs),
                    max_payload: limit(written.limits.payload),
                },
                jetstream: jetstream::limits(
                    &written.limits.jetstream,
                    &written.limits.tiered_limits,
                ),
                exports: exports(&written.exports)?,
                imports: imports(&written.imports, &name)?,
                mappings: written.mappings.into_iter().map(mapping).collect::<Result<_, _>>()?,
                trace: written.trace.map(|Trace { dest, sampling }| Tracing {
                    destination: dest,
                    percent: if sampling == 0 { 100 } else { sampling as u8 },
                }),
                name,
                name_tag,
            };
            Ok(Account {
                spec,
                signers,
                is_strict,
                revocations: written.revocations,
                default_permissions: written.default_permissions.spec(),
                disallows_bearer: written.limits.disallow_bearer,
                authorization: written.authorization,
                tags: written.tags,
            })
        })
    }
}

impl WrittenAccount {
    fn check(&self) -> Result<(), JwtError> {
        let limits = &self.limits;
        let within = |count, most| limit(most).is_none_or(|most| count <= most);
        ensure(within(self.imports.len(), limits.imports), "it has more imports than allowed")?;
        ensure(within(self.exports.len(), limits.exports), "it has more exports than allowed")?;
        // As in nats-server, wildcards are barred only where exports are counted.
        let may_be_wild = limits.wildcards || limit(limits.exports).is_none();
        let is_wild = self.exports.iter().any(|export| subjects::has_wildcards(&export.subject));
        ensure(may_be_wild || !is_wild, "it is not allowed wildcard exports")?;
        ensure(!limits.tiered_limits.contains_key(""), "a JetStream tier has no name")?;
        if let Some(Trace { dest, sampling }) = &self.trace {
            let is_literal = subjects::is_well_formed(dest) && !subjects::has_wildcards(dest);
            ensure(is_literal && *sampling <= 100, "its trace needs a subject and a percentage")?;
        }
        let is_known = matches!(&*self.cluster_traffic, "" | "system" | "owner");
        ensure(is_known, "its cluster_traffic is neither system nor owner")?;
        self.default_permissions.check()?;
        self.authorization.check()?;
        self.info.check()
    }
}

impl ExternalAuthorization {
    fn check(&self) -> Result<(), JwtError> {
        let Self { auth_users, allowed_accounts, xkey } = self;
        let all = |keys: &[String], kind: KeyKind| keys.iter().all(|key| kind.matches(key));
        let is_served = !auth_users.is_empty() || allowed_accounts.is_empty();
        ensure(is_served, "it has allowed_accounts without auth_users")?;
        ensure(all(auth_users, KeyKind::User), "its auth_users are not users' keys")?;
        let are_accounts = *allowed_accounts == ["*"] || all(allowed_accounts, KeyKind::Account);
        ensure(are_accounts, "its allowed_accounts are neither accounts' keys nor * alone")?;
        ensure(xkey.is_empty() || KeyKind::Curve.matches(xkey), "its xkey is not a curve key")
    }
}

fn signer(written: Value) -> Result<(String, Option<Terms>), JwtError> {
    let (key, template) = match written {
        Value::String(key) => (key, None),
        scope => {
            let Scope { kind, key, template } = typed(scope)?;
            ensure(kind == "user_scope", "a signing key has an unknown kind of scope")?;
            (key, Some(template))
        }
    };
    ensure(KeyKind::Account.matches(&key), "a signing key is not an account's key")?;
    Ok((key, template))
}

fn mapping((source, written): (String, Vec<WrittenDestination>)) -> Result<Mapping, JwtError> {
    let mut totals = BTreeMap::<String, u32>::new();
    let destination = |WrittenDestination { subject, weight, cluster }| {
        subjects::check(&subject)?;
        let weight = if weight == 0 { 100 } else { weight };
        let total = totals.entry(cluster.clone()).or_default();
        *total += u32::from(weight);
        ensure(*total <= 100, "its weights add up to more than 100")?;
        Ok(Destination { subject, weight, cluster: Some(cluster).filter(|name| !name.is_empty()) })
    };
    let destinations = subjects::check(&source)
        .and_then(|()| written.into_iter().map(destination).collect())
        .map_err(|error| error.within("mapping", &source))?;
    Ok(Mapping { source, destinations })
}
