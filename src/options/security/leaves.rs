//! The `authorization` block of `leafnodes`.

use std::collections::{BTreeSet, HashSet};
use std::time::Duration;

use midge_conf::Position;

use super::authorization::timeout;
use super::{Named, defines, public_key};
use crate::access::jwt::KeyKind;
use crate::access::spec::{LeafLogins, Proof, Security, SystemAccount, User};
use crate::accounts::{GLOBAL_NAME, SYSTEM_NAME};
use crate::options::draft::Draft;
use crate::options::error::{Problem, Report};
use crate::options::reader::{Field, Key, key, set, unless_zero};
use crate::protocol::Secret;

/// What can be checked only against the whole file.
#[derive(Default)]
pub(super) struct Pending {
    position: Option<Position>,
    accounts: Vec<Named>,
}

#[derive(Default)]
struct Block {
    single: Entry,
    nkey: Option<String>,
    users: Vec<Entry>,
    timeout: Option<Duration>,
    needs_proxy: bool,
}

#[derive(Default)]
struct Entry {
    name: String,
    password: Secret,
    account: Option<Named>,
    needs_proxy: bool,
}

const KEYS: &[Key<Block>] = &[
    key(&["user", "username"], |b, f| set(&mut b.single.name, f.expect_string()?.into())),
    key(&["password", "pass"], |b, f| set(&mut b.single.password, f.secret()?)),
    key(&["account"], |b, f| set(&mut b.single.account, Named::read(f)?.unless_empty())),
    key(&["nkey"], |b, f| set(&mut b.nkey, Some(public_key(f, 'U', "nkey for a user")?))),
    key(&["users"], |b, f| set(&mut b.users, users(f)?)),
    key(&["timeout"], |b, f| set(&mut b.timeout, unless_zero(timeout(f)?))),
    key(&["proxy_required"], |b, f| set(&mut b.needs_proxy, f.expect_bool()?)),
];

const USER_KEYS: &[Key<Entry>] = &[
    key(&["user", "username"], |u, f| set(&mut u.name, f.expect_string()?.into())),
    key(&["password", "pass"], |u, f| set(&mut u.password, f.secret()?)),
    key(&["account"], |u, f| set(&mut u.account, Named::read(f)?.unless_empty())),
    key(&["proxy_required"], |u, f| set(&mut u.needs_proxy, f.expect_bool()?)),
];

/// Returns the block's timeout, which is the port's to keep.
pub(in crate::options) fn read(
    draft: &mut Draft,
    field: &mut Field,
) -> Result<Option<Duration>, Problem> {
    let mut block = Block::default();
    field.whole_block(KEYS, &mut block)?;
    let Block { single, nkey, users, timeout, needs_proxy } = block;
    draft.options.security.proxies.are_for_leaves = needs_proxy;
    let pending = &mut draft.security.leaves;
    if pending.position.replace(field.key_position.clone()).is_some() {
        return Err(field.invalid("is given twice"));
    }
    let entries = users.iter().chain([&single]);
    pending.accounts.extend(entries.filter_map(|entry| entry.account.clone()));
    if single.name.is_empty() && !single.password.is_empty() {
        field.advise("has a password without a user, which is no login");
    }
    draft.options.security.leaves = match (single.name.is_empty(), nkey, users.is_empty()) {
        (false, _, false) => Err("can not have a single user/pass and a users array"),
        (_, Some(_), false) => Err("can not have a single nkey and a users array"),
        // nats-server would let every leaf in.
        (true, None, true) if !single.password.is_empty() => Err("has a password without a user"),
        (false, nkey, true) => {
            if nkey.is_some() {
                field.advise("has an nkey that lets nobody in, since it has a user");
            }
            Ok(LeafLogins::Single(single.into_user().into()))
        }
        (true, Some(key), true) => {
            Ok(LeafLogins::Single(User { proof: Proof::Nkey(key), ..single.into_user() }.into()))
        }
        (true, None, false) => {
            if single.account.is_some() {
                field.advise("has an account that binds no leaf: each of its users names its own");
            }
            Ok(LeafLogins::Listed(users.into_iter().map(Entry::into_user).collect()))
        }
        (true, None, true) => Ok(LeafLogins::AsClients(single.account.map(|it| it.name))),
    }
    .map_err(|complaint| field.invalid(complaint))?;
    Ok(timeout)
}

fn users(field: &mut Field) -> Result<Vec<Entry>, Problem> {
    let mut names = HashSet::new();
    field.array(|item| {
        let mut user = Entry::default();
        item.whole_block(USER_KEYS, &mut user)?;
        if user.name.is_empty() {
            Err(item.invalid("must each have a user"))
        } else if !names.insert(user.name.clone()) {
            Err(item.invalid("has a duplicate user"))
        } else {
            Ok(user)
        }
    })
}

impl Entry {
    fn into_user(self) -> User {
        User {
            proof: Proof::Password { user: self.name, password: self.password },
            account: self.account.map_or(GLOBAL_NAME.into(), |account| account.name),
            permissions: None,
            connection_types: BTreeSet::new(),
            needs_proxy: self.needs_proxy,
        }
    }
}

impl Pending {
    pub fn check(&self, security: &Security, report: &mut Report) {
        let has_operators = security.operators.is_some();
        for Named { name, position } in &self.accounts {
            let is_built_in = name == GLOBAL_NAME
                || name == SYSTEM_NAME && security.system_account == SystemAccount::Default;
            let message = if has_operators && !KeyKind::Account.matches(name) {
                "operator mode and non account nkeys are incompatible".into()
            } else if !has_operators && !is_built_in && !defines(security, name) {
                format!("cannot find local account {name:?} specified in leafnode authorization")
            } else {
                continue;
            };
            report.bar_start(Problem::new(position, message));
        }
        let problem = |message| Problem::new(self.position.as_ref(), message);
        let has_logins =
            has_operators || security.shared_login.is_some() || !security.users.is_empty();
        match security.leaves {
            LeafLogins::Listed(_) if has_operators => report.bar_start(problem("operator mode does not allow specifying users in leafnode config")),
            LeafLogins::AsClients(Some(_)) if has_logins => report.advise(problem(
                "this account binds no leaf: leaves log in as clients do, into their users' accounts",
            )),
            _ => {}
        }
    }
}
