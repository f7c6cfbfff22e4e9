//! The `authorization` block, and the flags that stand for parts of it.

use std::time::Duration;

use midge_conf::Position;

use super::callout::{self, CalloutEntry};
use super::permissions;
use super::users::Users;
use crate::access::spec::{Security, SharedLogin};
use crate::accounts::GLOBAL_NAME;
use crate::options::draft::Draft;
use crate::options::error::{Problem, Report};
use crate::options::reader::{Field, Key, key, set, unless_zero};
use crate::protocol::Secret;

const ADVISED_TIMEOUT_MAX: Duration = Duration::from_secs(60);
const PASSWORD_BESIDE_USERS: &str =
    "a password without a user is no login: the users have their own";

/// The one login that all clients share. Empty fields are not set.
#[derive(Default)]
pub(in crate::options) struct Login {
    pub user: String,
    pub password: Secret,
    pub token: Secret,
    /// Of the block, if it has a user or a token.
    position: Option<Position>,
}

#[derive(Default)]
struct Block {
    login: Login,
    users: Users,
    timeout: Option<Duration>,
    callout: Option<CalloutEntry>,
    proxy_position: Option<Position>,
}

const KEYS: &[Key<Block>] = &[
    key(&["user", "username"], |b, f| set(&mut b.login.user, f.expect_string()?.into())),
    key(&["password", "pass"], |b, f| set(&mut b.login.password, f.secret()?)),
    key(&["token"], |b, f| set(&mut b.login.token, f.secret()?)),
    key(&["users"], |b, f| {
        if f.is_empty_array() {
            f.advise("is empty, which asks nobody to log in");
        }
        b.users.read(f)
    }),
    key(&["default_permissions", "default_permission", "permissions"], |b, f| {
        b.users.set_default(permissions::read(f)?, f)
    }),
    key(&["timeout"], |b, f| set(&mut b.timeout, unless_zero(timeout(f)?))),
    key(&["auth_callout", "auth_hook"], |b, f| set(&mut b.callout, Some(callout::read(f)?))),
    key(&["proxy_required"], |b, f| {
        set(&mut b.proxy_position, f.expect_bool()?.then(|| f.key_position.clone()))
    }),
];

pub(super) fn read(draft: &mut Draft, field: &mut Field) -> Result<(), Problem> {
    let mut block = Block::default();
    field.block(KEYS, &mut block)?;
    let Block { mut login, users, timeout, callout, proxy_position } = block;
    let security = &mut draft.options.security;
    // The key can stand twice, in different case. The second must not undo the first's login.
    if std::mem::replace(&mut security.has_authorization_block, true) {
        return Err(field.invalid("is given twice"));
    }
    security.timeout = timeout;
    security.proxies.are_for_shared_login = proxy_position.is_some();
    draft.security.proxy_position = proxy_position;
    if let Some(CalloutEntry { callout, allowed_accounts }) = callout {
        security.callout = Some(callout);
        draft.security.account_references.extend(allowed_accounts);
    }
    let has_password = !login.user.is_empty() || !login.password.is_empty();
    if has_password && !login.token.is_empty() {
        return Err(field.invalid("cannot have a user/pass and token"));
    }
    login.position = (has_password || !login.token.is_empty()).then(|| field.key_position.clone());
    draft.security.login = login;
    draft.security.users_position = users.position.clone().or(draft.security.users_position.take());
    users.add_to(GLOBAL_NAME, draft, field);
    Ok(())
}

impl Login {
    /// Flags may add what the file could not. Then users go before a token, and that before a
    /// password, as in nats-server.
    pub(super) fn settle(
        &self,
        users_position: Option<&Position>,
        security: &mut Security,
        report: &mut Report,
    ) -> Option<SharedLogin> {
        let problem = |message| Problem::new(self.position.as_ref(), message);
        let Self { user, password, token, .. } = self;
        if user.is_empty() && token.is_empty() {
            let is_guarded = self.position.is_some() && !security.users.is_empty();
            match (password.is_empty(), is_guarded) {
                (true, _) => {}
                // Such as a variable named `PASS`, which the users refer to.
                (false, true) => report.advise(problem(PASSWORD_BESIDE_USERS)),
                // nats-server would let everyone in.
                (false, false) => report.error(problem("a password needs a user")),
            }
            None
        } else if self.position.is_some() && users_position.is_some() {
            report.error(problem("cannot have a single user/pass or token, and a users array"));
            None
        } else if !security.users.is_empty() {
            report.advise(problem("--user and --auth let nobody in, since the file lists users"));
            // Whoever gave the flag expects no anonymous access.
            security.has_authorization_block = true;
            None
        } else if token.is_empty() {
            Some(SharedLogin::Password { user: user.clone(), password: password.clone() })
        } else {
            if !user.is_empty() {
                report.advise(problem("the single user cannot log in, since there is a token"));
            }
            Some(SharedLogin::Token(token.clone()))
        }
    }
}

/// Seconds, or a duration.
pub(in crate::options) fn timeout(field: &mut Field) -> Result<Duration, Problem> {
    let timeout = field.seconds()?;
    if let Some(doubt) = doubt_timeout(timeout) {
        field.warn(doubt);
    }
    Ok(timeout)
}

/// What to say of one that is probably a slip.
pub(in crate::options) fn doubt_timeout(timeout: Duration) -> Option<String> {
    (timeout > ADVISED_TIMEOUT_MAX).then(|| {
        format!("of {timeout:?} is high, consider keeping it under 60 seconds; write '1m', not 1m")
    })
}
