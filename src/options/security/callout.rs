//! The `auth_callout` block.

use std::collections::HashSet;

use super::{Named, defines, public_key};
use crate::access::spec::{Callout, Security, SharedLogin};
use crate::accounts::{GLOBAL_NAME, SYSTEM_NAME};
use crate::options::error::{Problem, Report};
use crate::options::reader::{Field, Key, key, set, unless_zero};

pub(super) struct CalloutEntry {
    pub callout: Callout,
    pub allowed_accounts: Vec<Named>,
}

#[derive(Default)]
struct Parts {
    issuer: Option<String>,
    account: Option<String>,
    auth_users: Vec<String>,
    xkey: Option<String>,
    allowed_accounts: Vec<Named>,
}

const KEYS: &[Key<Parts>] = &[
    key(&["issuer"], |p, f| set(&mut p.issuer, Some(public_key(f, 'A', "nkey for an account")?))),
    key(&["account", "acc"], |p, f| set(&mut p.account, unless_zero(f.expect_string()?.into()))),
    key(&["auth_users", "users"], |p, f| {
        set(&mut p.auth_users, f.array(|user| Ok(user.expect_string()?.into()))?)
    }),
    key(&["xkey", "key"], |p, f| set(&mut p.xkey, Some(public_key(f, 'X', "xkey")?))),
    key(&["allowed_accounts"], |p, f| set(&mut p.allowed_accounts, f.array(|it| Named::read(it))?)),
];

pub(super) fn read(field: &mut Field) -> Result<CalloutEntry, Problem> {
    let mut parts = Parts::default();
    field.whole_block(KEYS, &mut parts)?;
    let Parts { issuer, account, auth_users, xkey, allowed_accounts } = parts;
    let callout = Callout {
        issuer: issuer.ok_or_else(|| field.invalid("needs an issuer"))?,
        account: account.unwrap_or_else(|| GLOBAL_NAME.into()),
        auth_users: unless_zero(auth_users).ok_or_else(|| field.invalid("needs auth_users"))?,
        xkey,
        allowed_accounts: allowed_accounts.iter().map(|account| account.name.clone()).collect(),
    };
    Ok(CalloutEntry { callout, allowed_accounts })
}

/// A callout that nobody can answer refuses everyone, which is no reason not to start.
pub(super) fn advise(security: &Security, users: &HashSet<String>, report: &mut Report) {
    let Some(Callout { account, auth_users, .. }) = &security.callout else { return };
    let mut advise = |what, name| {
        report
            .advise(Problem::new(None, format!("Authorization callout {what} {name:?} not valid")));
    };
    if ![GLOBAL_NAME, SYSTEM_NAME].contains(&account.as_str()) && !defines(security, account) {
        advise("account", account);
    }
    let is_shared = |name: &String| matches!(&security.shared_login, Some(SharedLogin::Password { user, .. }) if user == name);
    for user in auth_users.iter().filter(|user| !users.contains(*user) && !is_shared(user)) {
        advise("user", user);
    }
}
