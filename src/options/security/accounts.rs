//! The `accounts` block.

use std::collections::HashSet;

use midge_conf::{Data, Position};

use super::exports::{ExportEntry, results_subject};
use super::imports::ImportEntry;
use super::users::Users;
use super::{exports, imports, mappings, percent, permissions, public_key};
use crate::accounts::spec::{AccountLimits, AccountSpec, Tracing};
use crate::accounts::{GLOBAL_NAME, STRAY_NAME};
use crate::options::draft::Draft;
use crate::options::error::Problem;
use crate::options::jetstream;
use crate::options::reader::{Field, Key, key, name, set};

#[derive(Default)]
struct Account {
    spec: AccountSpec,
    users: Users,
    exports: Vec<ExportEntry>,
    imports: Vec<ImportEntry>,
    /// Where it asks for JetStream.
    jetstream_position: Option<Position>,
}

const KEYS: &[Key<Account>] = &[
    key(&["users"], |a, f| a.users.read(f)),
    key(&["default_permissions"], |a, f| a.users.set_default(permissions::read(f)?, f)),
    key(&["exports"], |a, f| set(&mut a.exports, f.array(exports::read)?)),
    key(&["imports"], |a, f| set(&mut a.imports, imports::read_all(f)?)),
    key(&["mappings", "maps"], |a, f| mappings::read(&mut a.spec.mappings, f)),
    key(&["limits"], |a, f| f.block(LIMITS, &mut a.spec.limits)),
    // It names the account to its operator, and takes no part in any decision.
    key(&["nkey"], |_, f| public_key(f, 'A', "nkey for an account").map(drop)),
    key(&["jetstream"], |a, f| {
        a.spec.jetstream = jetstream::account::read(f)?;
        set(&mut a.jetstream_position, a.spec.jetstream.as_ref().map(|_| f.key_position.clone()))
    }),
    key(&["msg_trace", "trace_dest"], |a, f| set(&mut a.spec.trace, tracing(f)?)),
];

const LIMITS: &[Key<AccountLimits>] = &[
    key(&["max_connections", "max_conn"], |l, f| set(&mut l.max_connections, limit(f)?)),
    key(&["max_subscriptions", "max_subs"], |l, f| set(&mut l.max_subscriptions, limit(f)?)),
    key(&["max_payload", "max_pay"], |l, f| set(&mut l.max_payload, limit(f)?)),
    key(&["max_leafnodes", "max_leafs"], |l, f| set(&mut l.max_leaves, limit(f)?)),
];

const TRACING: &[Key<Tracing>] = &[
    key(&["dest"], |t, f| set(&mut t.destination, f.string_as(results_subject)?)),
    key(&["sampling"], |t, f| set(&mut t.percent, percent(f, 1)?)),
];

/// A subject alone traces all that is sampled.
fn tracing(field: &mut Field) -> Result<Option<Tracing>, Problem> {
    let mut tracing = Tracing { destination: String::new(), percent: 100 };
    match &field.value.data {
        Data::Map(block) if block.is_empty() => return Ok(None),
        Data::String(_) => tracing.destination = field.string_as(results_subject)?,
        Data::Map(_) => field.whole_block(TRACING, &mut tracing)?,
        _ => return Err(field.wrong_type("a subject or a block")),
    }
    if tracing.destination.is_empty() {
        field.warn("has no dest, so nothing is traced");
        return Ok(None);
    }
    Ok(Some(tracing))
}

/// Unlike the server's limits, zero means zero. -1 is no limit.
fn limit(field: &Field) -> Result<Option<usize>, Problem> {
    Ok(usize::try_from(field.integer_in::<i64>(-1..=i32::MAX.into())?).ok())
}

/// A block of accounts, or an array of bare names.
pub(super) fn read(draft: &mut Draft, field: &mut Field) -> Result<(), Problem> {
    draft.security.accounts_position = Some(field.key_position.clone());
    let mut names: HashSet<_> =
        draft.options.security.accounts.iter().map(|it| it.name.clone()).collect();
    let mut start = |text: &str, position: &Position| {
        let complaint = match name(text) {
            Err(complaint) => format!("an account's name {complaint}"),
            Ok(None) => "an account's name cannot be empty".into(),
            Ok(_) if [GLOBAL_NAME, STRAY_NAME].contains(&text) => {
                format!("{text:?} is a Reserved Account")
            }
            Ok(_) if !names.insert(text.into()) => format!("Duplicate Account Entry: {text}"),
            Ok(_) => return Ok(AccountSpec { name: text.into(), ..Default::default() }),
        };
        Err(Problem::new(position, complaint))
    };
    if matches!(field.value.data, Data::Array(_)) {
        let named = field.items(|item| start(item.expect_string()?, &item.value.position));
        draft.options.security.accounts.extend(named);
        return Ok(());
    }
    for (name, entry) in field.expect_map()?.iter().filter(|(_, entry)| !entry.used_as_variable) {
        field.part(&entry.value, |part| {
            let mut account = Account { spec: start(name, &entry.key_position)?, ..<_>::default() };
            part.block(KEYS, &mut account).map_err(|_| part.wrong_type("made of blocks"))?;
            add(account, draft, part);
            Ok(())
        });
    }
    Ok(())
}

fn add(account: Account, draft: &mut Draft, field: &mut Field) {
    let Account { mut spec, users, exports, imports, jetstream_position } = account;
    draft.jetstream.accounts.extend(jetstream_position.map(|it| (spec.name.clone(), it)));
    users.add_to(&spec.name, draft, field);
    let pending = &mut draft.security;
    for ExportEntry { export, importers, latency_position } in exports {
        spec.exports.push(export);
        pending.account_references.extend(importers);
        pending.latency_position = latency_position.or(pending.latency_position.take());
    }
    for ImportEntry { import, exporter } in imports {
        spec.imports.push(import);
        pending.account_references.push(exporter);
    }
    draft.options.security.accounts.push(spec);
}

/// The top-level `mappings`, which are those of the global account.
pub(super) fn read_global_mappings(draft: &mut Draft, field: &mut Field) -> Result<(), Problem> {
    let accounts = &mut draft.options.security.accounts;
    let index = accounts.iter().position(|it| it.name == GLOBAL_NAME).unwrap_or_else(|| {
        accounts.push(AccountSpec { name: GLOBAL_NAME.into(), ..Default::default() });
        accounts.len() - 1
    });
    mappings::read(&mut accounts[index].mappings, field)
}
