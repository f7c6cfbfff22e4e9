//! The keys that say who may connect, into which account, and to do what.
//!
//! Each is read straight into `Security`. What needs the whole file waits in [`Pending`].

mod accounts;
mod authorization;
mod callout;
mod exports;
mod imports;
mod leaves;
mod mappings;
mod permissions;
mod proxies;
#[cfg(test)]
mod tests;
mod users;

use std::collections::HashSet;

use midge_conf::Position;

use self::authorization::Login;
pub(super) use self::authorization::{doubt_timeout, timeout as read_timeout};
pub(super) use self::leaves::read as read_leaf_authorization;
pub(super) use self::permissions::read as read_permissions;
use super::draft::Draft;
use super::error::{Problem, Report};
use super::reader::{Field, Key, key, set};
use crate::access::spec::{Security, SystemAccount};
use crate::accounts::{GLOBAL_NAME, SYSTEM_NAME};
use crate::subject::Pattern;

pub(super) const KEYS: &[Key<Draft>] = &[
    key(&["accounts"], accounts::read),
    key(&["authorization"], authorization::read),
    key(&["mappings", "maps"], accounts::read_global_mappings),
    key(&["proxies"], proxies::read),
    key(&["proxy_protocol"], |d, f| set(&mut d.options.proxy_protocol, f.expect_bool()?)),
    key(&["no_auth_user"], |d, f| {
        let user = Named::read(f)?.unless_empty();
        d.options.security.no_auth_user = user.as_ref().map(|user| user.name.clone());
        set(&mut d.security.no_auth_user, user)
    }),
    key(&["system_account", "system"], |d, f| {
        set(&mut d.security.system_account, Named::read(f)?.unless_empty())
    }),
    key(&["no_system_account", "no_system", "no_sys_acc"], |d, f| {
        set(&mut d.security.no_system_account, f.expect_bool()?)
    }),
];

#[derive(Default)]
pub(super) struct Pending {
    pub login: Login,
    /// The names and keys of all users so far.
    users: HashSet<String>,
    /// Where the first list of users stands.
    users_position: Option<Position>,
    accounts_position: Option<Position>,
    /// Must each be an account in the file.
    account_references: Vec<Named>,
    /// Of an export that tracks latency.
    latency_position: Option<Position>,
    no_auth_user: Option<Named>,
    system_account: Option<Named>,
    no_system_account: bool,
    /// Of the `authorization` block's `proxy_required`.
    proxy_position: Option<Position>,
    leaves: leaves::Pending,
}

/// The name of something that the file defines elsewhere.
#[derive(Clone)]
struct Named {
    name: String,
    position: Position,
}

impl Named {
    fn read(field: &Field) -> Result<Self, Problem> {
        Ok(Self { name: field.expect_string()?.into(), position: field.value.position.clone() })
    }

    fn unless_empty(self) -> Option<Self> {
        (!self.name.is_empty()).then_some(self)
    }
}

impl Pending {
    /// Completes `security`, once the file and the flags are in.
    pub fn settle(&self, security: &mut Security, report: &mut Report) {
        security.shared_login = self.login.settle(self.users_position.as_ref(), security, report);
        security.system_account = match &self.system_account {
            Some(account) => SystemAccount::Named(account.name.clone()),
            // An account of that name is the system account, whatever else the file says.
            None if self.no_system_account && !defines(security, SYSTEM_NAME) => {
                SystemAccount::None
            }
            None => SystemAccount::Default,
        };
    }

    /// Checks that every name stands for something, and that the accounts fit together.
    pub fn check(&self, security: &Security, report: &mut Report) {
        let defined: HashSet<_> = security.accounts.iter().map(|account| &account.name).collect();
        let undefined = |Named { name, position }: &Named| {
            let problem = || Problem::new(position, format!("account {name:?} is not defined"));
            (!defined.contains(name)).then(problem)
        };
        self.account_references.iter().filter_map(undefined).for_each(|it| report.error(it));
        // An entry that was refused is missing here, and would be blamed a second time.
        if !report.fails_check()
            && let Err(why) = crate::accounts::check(&security.accounts)
        {
            report.error(Problem::new(self.accounts_position.as_ref(), why));
        }
        let system = self.system_account.iter().filter(|_| security.operators.is_none());
        system.filter_map(undefined).for_each(|it| report.bar_start(it));
        if let Some(account) = self.system_account.as_ref().filter(|it| it.name == GLOBAL_NAME) {
            let message = format!("{GLOBAL_NAME:?} cannot be the system account");
            report.error(Problem::new(&account.position, message));
        }
        if let (Some(position), SystemAccount::None) =
            (&self.latency_position, &security.system_account)
        {
            report.error(Problem::new(position, "latency tracking needs a system account"));
        }
        if let Some(position) = &self.proxy_position
            && security.shared_login.is_none()
            && security.callout.is_none()
        {
            let message = "proxy_required is for this block's single login: each user has its own";
            report.advise(Problem::new(position, message));
        }
        if let Some(Named { name, position }) = &self.no_auth_user {
            if security.operators.is_some() {
                let message = "no_auth_user not compatible with Trusted Operator";
                report.bar_start(Problem::new(position, message));
            } else if !self.users.contains(name) {
                let message = "no_auth_user not present as user or nkey in authorization block \
                               or account configuration";
                report.bar_start(Problem::new(position, message));
            }
        }
        self.leaves.check(security, report);
        callout::advise(security, &self.users, report);
    }
}

fn defines(security: &Security, account: &str) -> bool {
    security.accounts.iter().any(|it| it.name == account)
}

/// A subject, which may have wildcards.
pub(super) fn subject(text: &str) -> Result<String, String> {
    let is_one_word = !text.contains(|c: char| c.is_ascii_whitespace());
    match Pattern::parse(text.as_bytes()) {
        Some(_) if is_one_word => Ok(text.into()),
        _ => Err("is not a valid subject".into()),
    }
}

/// A public NKey of the kind that starts with `prefix`.
fn public_key(field: &Field, prefix: char, kind: &str) -> Result<String, Problem> {
    let text = field.expect_string()?;
    if text.starts_with(prefix) && nkeys::from_public_key(text).is_ok() {
        Ok(text.into())
    } else {
        Err(field.invalid(format!("is not a valid public {kind}")))
    }
}

/// `50` or `"50%"`.
fn percent(field: &Field, least: u8) -> Result<u8, Problem> {
    let number = match field.expect_string() {
        Ok(text) => text.strip_suffix('%').unwrap_or(text).parse().ok(),
        Err(_) => field.expect_integer().ok(),
    };
    let percent = number.and_then(|number: i64| u8::try_from(number).ok());
    (percent.filter(|percent| (least..=100).contains(percent)))
        .ok_or_else(|| field.invalid(format!("must be a percentage from {least} to 100")))
}
