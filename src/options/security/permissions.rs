//! A user's `permissions`, or the `default_permissions` of several.

use std::time::Duration;

use midge_conf::Data;

use super::subject;
use crate::access::PermissionEntry;
use crate::access::spec::{PermissionsSpec, ResponseRule, Rules};
use crate::options::error::Problem;
use crate::options::reader::{Field, Key, key, set, unless_zero};
use crate::protocol::duration;

const ONE_RESPONSE: ResponseRule =
    ResponseRule { max_messages: Some(1), expires: Some(Duration::from_secs(120)) };

const KEYS: &[Key<PermissionsSpec>] = &[
    key(&["publish", "pub", "import"], |p, f| set(&mut p.publish, rules(f, subject)?)),
    key(&["subscribe", "sub", "export"], |p, f| {
        set(&mut p.subscribe, rules(f, subject_and_queue)?)
    }),
    key(&["allow_responses", "publish_allow_responses"], |p, f| {
        set(&mut p.responses, responses(f)?)
    }),
];

type Check = fn(&str) -> Result<String, String>;

const RULES: &[Key<(Rules, Check)>] = &[
    key(&["allow"], |(rules, check), f| set(&mut rules.allow, allow(f, *check))),
    key(&["deny"], |(rules, check), f| set(&mut rules.deny, f.items(|it| it.string_as(*check)))),
];

/// In both, zero is the default and less than zero is no limit.
const RESPONSES: &[Key<ResponseRule>] = &[
    key(&["max", "max_msgs", "max_messages", "max_responses"], |r, f| {
        match f.expect_integer()? {
            0 => Ok(()),
            max => set(&mut r.max_messages, max.try_into().ok()),
        }
    }),
    key(&["expires", "expiration", "ttl"], |r, f| {
        let negated = f.expect_string().ok().and_then(|text| text.strip_prefix('-'));
        if negated.is_some_and(|text| duration::parse(text).is_ok_and(|it| !it.is_zero())) {
            return set(&mut r.expires, None);
        }
        set(&mut r.expires, unless_zero(f.duration()?).or(ONE_RESPONSE.expires))
    }),
];

pub(in crate::options) fn read(field: &mut Field) -> Result<PermissionsSpec, Problem> {
    let mut permissions = PermissionsSpec::default();
    field.block(KEYS, &mut permissions)?;
    Ok(permissions)
}

/// A block with `allow` and `deny`, or just what to allow.
fn rules(field: &mut Field, check: Check) -> Result<Rules, Problem> {
    if !matches!(field.value.data, Data::Map(_)) {
        return Ok(Rules { allow: allow(field, check), deny: Vec::new() });
    }
    let mut target = (Rules::default(), check);
    field.block(RULES, &mut target)?;
    Ok(target.0)
}

/// To nats-server an empty list is no list, and files rely on that.
fn allow(field: &mut Field, check: Check) -> Option<Vec<String>> {
    if field.is_empty_array() {
        field.advise(r#"is empty, which restricts nothing; to allow nothing, deny ">""#);
    }
    unless_zero(field.items(|item| item.string_as(check)))
}

fn subject_and_queue(text: &str) -> Result<String, String> {
    match PermissionEntry::parse(text) {
        Some(entry) if entry.queue.is_some() => Ok(text.into()),
        _ => subject(text).map_err(|complaint| complaint + ", nor a subject and a queue"),
    }
}

fn responses(field: &mut Field) -> Result<Option<ResponseRule>, Problem> {
    let mut rule = ONE_RESPONSE;
    match field.value.data {
        Data::Bool(on) => Ok(on.then_some(rule)),
        Data::Map(_) => field.block(RESPONSES, &mut rule).map(|()| Some(rule)),
        _ => Err(field.wrong_type("true, false or a block")),
    }
}
