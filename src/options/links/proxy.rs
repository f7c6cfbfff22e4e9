//! The `proxy` block of a leaf's remote.

use std::time::Duration;

use crate::options::error::Problem;
use crate::options::links::spec::{Proxy, Url};
use crate::options::reader::{Field, Key, key, set, unless_zero};
use crate::protocol::Secret;

const HTTP_PORT: u16 = 80;

#[derive(Default)]
struct Block {
    url: Option<Url>,
    user: String,
    password: Secret,
    timeout: Option<Duration>,
}

const KEYS: &[Key<Block>] = &[
    key(&["url"], |b, f| set(&mut b.url, f.string_as(url)?)),
    key(&["username"], |b, f| set(&mut b.user, f.expect_string()?.into())),
    key(&["password"], |b, f| set(&mut b.password, f.secret()?)),
    key(&["timeout"], |b, f| set(&mut b.timeout, unless_zero(f.duration_or_seconds()?))),
];

/// `None` if it has no URL.
pub(super) fn read(field: &mut Field) -> Result<Option<Proxy>, Problem> {
    let mut block = Block::default();
    field.whole_block(KEYS, &mut block)?;
    let Block { url, user, password, timeout } = block;
    let Some(Url { host, port, user: url_user, password: url_password, .. }) = url else {
        return Ok(None);
    };
    let login = match (user.is_empty(), password.is_empty()) {
        (true, true) => url_password.map(|password| (url_user.expose().into(), password)),
        (false, false) => Some((user, password)),
        _ => return Err(field.invalid("needs both username and password, or neither")),
    };
    Ok(Some(Proxy { host, port, login, timeout }))
}

fn url(text: &str) -> Result<Option<Url>, String> {
    match text.split_once("://").map(|(scheme, _)| scheme.to_ascii_lowercase()).as_deref() {
        _ if text.is_empty() => Ok(None),
        Some("http") => Url::parse(text, HTTP_PORT).map(Some),
        // nats-server takes `https`, and then sends the password in the clear all the same.
        _ => Err("must start with http://, as a proxy is spoken to in the clear".into()),
    }
}
