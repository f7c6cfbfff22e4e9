//! The `users` of an account or of the `authorization` block.

use std::collections::BTreeSet;

use midge_conf::Position;

use super::{permissions, public_key};
use crate::access::spec::{ConnectionType, PermissionsSpec, Proof, User};
use crate::options::draft::Draft;
use crate::options::error::Problem;
use crate::options::reader::{Field, Key, key, set};
use crate::protocol::Secret;

/// One block's users, and the permissions of those that have none of their own.
#[derive(Default)]
pub(super) struct Users {
    /// Where the list stands, if there is one.
    pub position: Option<Position>,
    listed: Vec<(Position, Entry)>,
    default: Option<(Position, PermissionsSpec)>,
}

#[derive(Default)]
struct Entry {
    name: String,
    password: Secret,
    nkey: String,
    permissions: Option<PermissionsSpec>,
    connection_types: BTreeSet<ConnectionType>,
    needs_proxy: bool,
}

const KEYS: &[Key<Entry>] = &[
    key(&["user", "username"], |u, f| set(&mut u.name, f.expect_string()?.into())),
    key(&["password", "pass"], |u, f| set(&mut u.password, f.secret()?)),
    key(&["nkey"], |u, f| match f.expect_string()? {
        "" => Ok(()),
        _ => set(&mut u.nkey, public_key(f, 'U', "nkey for a user")?),
    }),
    key(&["permissions", "permission", "authorization"], |u, f| {
        set(&mut u.permissions, Some(permissions::read(f)?))
    }),
    key(&["allowed_connection_types", "connection_types", "clients"], |u, f| {
        set(&mut u.connection_types, f.items(connection_type).into_iter().collect())
    }),
    key(&["proxy_required"], |u, f| set(&mut u.needs_proxy, f.expect_bool()?)),
];

impl Users {
    pub fn read(&mut self, field: &mut Field) -> Result<(), Problem> {
        self.position = Some(field.key_position.clone());
        let listed = field.array(|item| {
            let mut user = Entry::default();
            item.whole_block(KEYS, &mut user)?;
            let (has_nkey, has_name) = (!user.nkey.is_empty(), !user.name.is_empty());
            if !has_nkey && !has_name {
                Err(item.invalid("must each have a user or an nkey"))
            } else if has_nkey && (has_name || !user.password.is_empty()) {
                Err(item.invalid("with an nkey do not take usernames or passwords"))
            } else {
                Ok((item.value.position.clone(), user))
            }
        })?;
        self.listed.extend(listed);
        Ok(())
    }

    pub fn set_default(&mut self, default: PermissionsSpec, field: &Field) -> Result<(), Problem> {
        set(&mut self.default, Some((field.key_position.clone(), default)))
    }

    pub fn add_to(self, account: &str, draft: &mut Draft, field: &mut Field) {
        if let (Some((position, _)), None) = (&self.default, &self.position) {
            let message = "these permissions apply to nobody: they are for the users of this block";
            field.report().advise(Problem::new(position, message));
        }
        let (pending, default) = (&mut draft.security, self.default.map(|(_, default)| default));
        for (position, user) in self.listed {
            let Entry { name, password, nkey, permissions, connection_types, needs_proxy } = user;
            let (kind, identity, proof) = match nkey.is_empty() {
                true => ("user", name.clone(), Proof::Password { user: name, password }),
                false => ("nkey", nkey.clone(), Proof::Nkey(nkey)),
            };
            if !pending.users.insert(identity) {
                field.report().error(Problem::new(&position, format!("Duplicate {kind} detected")));
            }
            pending.users_position.get_or_insert(position);
            let (account, permissions) = (account.into(), permissions.or_else(|| default.clone()));
            let user = User { proof, account, permissions, connection_types, needs_proxy };
            draft.options.security.users.push(user);
        }
    }
}

fn connection_type(field: &mut Field) -> Result<ConnectionType, Problem> {
    ConnectionType::named(field.expect_string()?).ok_or_else(|| {
        field.invalid(
            "must be STANDARD, WEBSOCKET, LEAFNODE, LEAFNODE_WS, MQTT, MQTT_WS or IN_PROCESS",
        )
    })
}
