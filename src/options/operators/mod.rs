//! Operator mode: whom to trust, and where the accounts' JWTs come from.

mod resolver;
#[cfg(test)]
mod tests;

use std::path::Path;

use midge_conf::{Position, Sources};

use super::System;
use super::draft::Draft;
use super::error::{Problem, Report};
use super::reader::{Field, Key, key, set};
use super::tls::read_dialling;
use crate::access::jwt::{self, KeyKind, OperatorClaims, Stamp, UserClaims};
use crate::access::spec::{Operators, Resolver, Security, SystemAccount};
use crate::accounts::SYSTEM_NAME;
use crate::protocol::Secret;
use crate::transport::http::Url;

#[rustfmt::skip]
const OPERATOR: &[&str] =
    &["operator", "operators", "root", "roots", "root_operator", "root_operators"];

pub(super) const KEYS: &[Key<Draft>] = &[
    key(OPERATOR, |d, f| {
        d.operators.root = Some(f.key_position.clone());
        set(&mut d.operators.claims, f.items(operator))
    }),
    key(&["trusted", "trusted_keys"], |d, f| {
        d.operators.root = Some(f.key_position.clone());
        let keys = f.items(|item| public_key(item, KeyKind::Operator, "operators"));
        set(&mut d.operators.options.trusted_keys, keys)
    }),
    key(&["resolver", "account_resolver", "accounts_resolver"], |d, f| {
        set(&mut d.operators.dependent(f).resolver, Some(resolver::read(f)?))
    }),
    key(&["resolver_tls"], |d, f| {
        set(&mut d.operators.dependent(f).resolver_tls, Some(read_dialling(f)?))
    }),
    key(&["resolver_preload"], |d, f| set(&mut d.operators.dependent(f).preloads, preloads(f)?)),
    key(&["resolver_pinned_accounts"], |d, f| {
        let keys = f.items(|item| public_key(item, KeyKind::Account, "accounts"));
        set(&mut d.operators.dependent(f).pinned_accounts, keys)
    }),
    key(&["default_sentinel"], |d, f| match f.expect_string()? {
        "" => Ok(()),
        text => set(&mut d.operators.dependent(f).default_sentinel, Some(sentinel(f, text)?)),
    }),
];

#[derive(Default)]
pub(super) struct OperatorsDraft {
    options: Operators,
    claims: Vec<OperatorClaims>,
    /// Where `operator` or `trusted` stands.
    root: Option<Position>,
    /// The keys that mean nothing without one of those.
    dependents: Vec<(&'static str, Position)>,
}

impl OperatorsDraft {
    fn dependent(&mut self, field: &Field) -> &mut Operators {
        self.dependents.push((field.name, field.key_position.clone()));
        &mut self.options
    }

    /// Completes `security`, which must hold all else that the file and the flags say.
    pub fn settle(mut self, security: &mut Security, report: &mut Report) {
        let Some(root) = self.root.take() else {
            // Such a file looks secured, and would let everyone in.
            for (name, position) in &self.dependents {
                report.bar_start(Problem::new(position, format!("{name} requires an operator")));
            }
            return;
        };
        if !matches!(security.system_account, SystemAccount::Named(_))
            && let Some(key) = self.claims.first().and_then(OperatorClaims::system_account)
        {
            security.system_account = SystemAccount::Named(key.into());
        }
        if let (None, [operator]) = (&self.options.resolver, &self.claims[..])
            && let Some(base) = operator.account_server_url()
        {
            let url = Url::parse(&format!("{}/accounts", base.trim_end_matches('/')));
            self.options.resolver = url.ok().map(|url| Resolver::Url { url });
        }
        // A setting that was refused is missing here, and would be blamed a second time.
        if !report.has_errors() {
            let conflicts = self.conflicts(security);
            conflicts.for_each(|message| report.bar_start(Problem::new(&root, message)));
        }
        if security.shared_login.is_some() {
            report.warn(Problem::new(&root, "with operators, no token or password lets anyone in"));
        }
        if let SystemAccount::Named(key) = &security.system_account
            && !self.options.pinned_accounts.is_empty()
        {
            self.options.pinned_accounts.push(key.clone());
        }
        let operators = self.claims.iter().map(|claims| claims.text.expose().into()).collect();
        security.operators = Some(Operators { operators, ..self.options });
    }

    fn conflicts(&self, security: &Security) -> impl Iterator<Item = &'static str> + use<> {
        let Operators { trusted_keys, resolver, preloads, .. } = &self.options;
        let (has_jwts, has_keys) = (!self.claims.is_empty(), !trusted_keys.is_empty());
        let has_directory =
            matches!(resolver, Some(Resolver::Full { .. } | Resolver::Cache { .. }));
        let system = match &security.system_account {
            SystemAccount::Named(name) => Some(name.as_str()),
            _ => None,
        };
        let named = Vec::from_iter(self.claims.iter().filter_map(OperatorClaims::system_account));
        let rules = [
            (!has_jwts && !has_keys, "there must be at least one operator"),
            (has_jwts && has_keys, "conflicting options: operator and trusted"),
            (
                has_jwts && resolver.is_none(),
                "operators require an account resolver to be configured",
            ),
            (!has_jwts && has_directory, "a full or cache resolver requires an operator's JWT"),
            (
                !security.accounts.is_empty(),
                "operators do not allow Accounts to be configured directly",
            ),
            (!security.users.is_empty(), "operators do not allow users to be configured directly"),
            (
                security.callout.is_some(),
                "operators do not allow authorization callouts to be configured directly",
            ),
            (
                system.is_some_and(|key| !named.is_empty() && !named.contains(&key)),
                "system_account in config and operator JWT must be identical",
            ),
            (
                system.is_some_and(|key| key != SYSTEM_NAME && !KeyKind::Account.matches(key)),
                "with operators, system_account must be an account's public key",
            ),
            (
                system.is_none() && has_directory,
                "with a full or cache resolver, the system account needs to be specified in \
                 configuration or the operator jwt",
            ),
            (
                !preloads.is_empty() && matches!(resolver, None | Some(Resolver::Url { .. })),
                "resolver preloads only available for writeable resolver types: memory, full, cache",
            ),
        ];
        rules.into_iter().filter_map(|(is_broken, message)| is_broken.then_some(message))
    }
}

/// The name of a file, or else the JWT itself.
fn operator(field: &mut Field) -> Result<OperatorClaims, Problem> {
    let written = field.expect_string()?;
    let text = match System.file(Path::new(written), jwt::SIZE_MAX + 1) {
        Ok(bytes) => String::from_utf8_lossy(&bytes).into_owned(),
        Err(_) if written.starts_with("eyJ") => written.into(),
        Err(error) => return Err(field.invalid(format!("file cannot be read: {error}"))),
    };
    OperatorClaims::decode(jwt::undecorated(&text))
        .map_err(|error| field.invalid(format!("is refused: {error}")))
}

fn public_key(field: &Field, kind: KeyKind, owners: &str) -> Result<String, Problem> {
    match field.expect_string()? {
        key if kind.matches(key) => Ok(key.into()),
        _ => Err(field.invalid(format!("must be the public keys of {owners}"))),
    }
}

/// Whether an operator vouches for them is found when they are used, as for any other JWT.
fn preloads(field: &mut Field) -> Result<Vec<(String, String)>, Problem> {
    let mut preloads = Vec::new();
    for (key, entry) in field.expect_map()?.iter() {
        field.part(&entry.value, |part| {
            let text = part.expect_string().map_err(|_| part.wrong_type("made of strings"))?;
            let stamp = Stamp::of_account(text)
                .map_err(|error| part.invalid(format!("has an invalid account JWT: {error}")))?;
            if stamp.subject == key {
                preloads.push((key.into(), text.into()));
            } else {
                part.warn("has a JWT under another account's key, which is not loaded");
            }
            Ok(())
        });
    }
    Ok(preloads)
}

fn sentinel(field: &Field, text: &str) -> Result<Secret, Problem> {
    match UserClaims::decode(text) {
        Ok(user) if user.may_be_bearer() => Ok(user.text),
        Ok(_) => Err(field.invalid("must be a bearer token").for_start()),
        Err(error) => Err(field.invalid(format!("is refused: {error}"))),
    }
}
