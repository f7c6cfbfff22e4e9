//! The `remotes` of the `leafnodes` block.

use std::env;
use std::path::PathBuf;
use std::time::Duration;

use midge_conf::Data;
use nkeys::{KeyPair, KeyPairType};

use super::{compression, proxy, urls_by};
use crate::accounts::GLOBAL_NAME;
use crate::options::error::Problem;
use crate::options::links::spec::{Compression, LEAF_PORT, Remote, Url};
use crate::options::reader::{Field, Key, key, name, set, unless_zero};
use crate::options::security::subject;
use crate::options::tls::{Block, Side};
use crate::protocol::Secret;

const FIRST_INFO_TIMEOUT: Duration = Duration::from_secs(1);

const KEYS: &[Key<Remote>] = &[
    key(&["urls", "url"], |r, f| {
        r.urls.extend(urls_by(f, |text| Url::parse_any(text, LEAF_PORT)));
        Ok(())
    }),
    key(&["no_randomize", "dont_randomize"], |r, f| set(&mut r.shuffles, !f.expect_bool()?)),
    key(&["ignore_discovered_servers"], |r, f| set(&mut r.learns_urls, !f.expect_bool()?)),
    key(&["account", "local"], |r, f| {
        set(&mut r.account, f.string_as(name)?.unwrap_or_else(|| GLOBAL_NAME.into()))
    }),
    key(&["credentials", "creds"], |r, f| {
        set(&mut r.credentials, f.string_as(|text| path(text, |name| env::var(name).ok()))?)
    }),
    key(&["nkey", "seed"], |r, f| set(&mut r.nkey_seed, Some(f.string_as(user_seed)?))),
    key(&["tls"], |r, f| set(&mut r.tls, Some(Block::read(f, Side::Spoke)?.load()?))),
    key(&["hub"], |r, f| set(&mut r.is_hub, f.expect_bool()?)),
    key(&["deny_imports", "deny_import"], |r, f| {
        set(&mut r.deny_imports, f.items(|item| item.string_as(subject)))
    }),
    key(&["deny_exports", "deny_export"], |r, f| {
        set(&mut r.deny_exports, f.items(|item| item.string_as(subject)))
    }),
    key(&["compression"], |r, f| {
        let mode = compression::read(f, compression::automatic())?;
        set(&mut r.compression, mode.unwrap_or_else(compression::automatic))
    }),
    key(&["dial_timeout"], |r, f| set(&mut r.dial_timeout, f.duration_or_seconds()?)),
    key(&["first_info_timeout"], |r, f| {
        let timeout = unless_zero(f.duration_or_seconds()?);
        set(&mut r.first_info_timeout, timeout.unwrap_or(FIRST_INFO_TIMEOUT))
    }),
    key(&["isolate_leafnode_interest", "isolate"], |r, f| set(&mut r.isolates, f.expect_bool()?)),
    key(&["jetstream_cluster_migrate", "js_cluster_migrate"], migration),
    key(&["request_isolation"], |r, f| set(&mut r.requests_isolation, f.expect_bool()?)),
    key(&["disabled"], |r, f| set(&mut r.is_disabled, f.expect_bool()?)),
    key(
        &["ws_compression", "ws_compress", "websocket_compression", "websocket_compress"],
        |r, f| set(&mut r.ws_compression, f.expect_bool()?),
    ),
    key(&["ws_no_masking", "websocket_no_masking"], |r, f| {
        set(&mut r.ws_no_masking, f.expect_bool()?)
    }),
    key(&["proxy"], |r, f| set(&mut r.proxy, proxy::read(f)?)),
];

/// Its `dial_timeout` is zero unless it has its own.
pub(super) fn read(field: &mut Field) -> Result<Remote, Problem> {
    let mut remote = Remote {
        urls: Vec::new(),
        shuffles: true,
        learns_urls: true,
        account: GLOBAL_NAME.into(),
        credentials: None,
        nkey_seed: None,
        tls: None,
        is_hub: false,
        deny_imports: Vec::new(),
        deny_exports: Vec::new(),
        compression: compression::automatic(),
        dial_timeout: Duration::ZERO,
        first_info_timeout: FIRST_INFO_TIMEOUT,
        isolates: false,
        requests_isolation: false,
        migrates_after: None,
        is_disabled: false,
        ws_compression: false,
        ws_no_masking: false,
        proxy: None,
    };
    field.whole_block(KEYS, &mut remote)?;
    let websockets = remote.urls.iter().filter(|url| url.websocket_path.is_some()).count();
    if websockets > 0 {
        let asked = std::mem::take(&mut remote.compression);
        if asked != Compression::Off && asked != compression::automatic() {
            field.advise("over WebSocket use no S2: set ws_compression instead");
        }
    } else if remote.ws_compression || remote.ws_no_masking {
        field.advise("need ws:// or wss:// URLs for ws_compression and ws_no_masking to count");
    }
    if websockets > 0 && websockets < remote.urls.len() {
        Err(field.invalid("cannot have a mix of websocket and non-websocket urls").for_start())
    } else if remote.urls.is_empty() {
        Err(field.invalid("must each have a URL"))
    } else if remote.credentials.is_some() && remote.nkey_seed.is_some() {
        Err(field.invalid("cannot have both credentials and an nkey"))
    } else {
        Ok(remote)
    }
}

fn migration(remote: &mut Remote, field: &mut Field) -> Result<(), Problem> {
    const KEYS: &[Key<Duration>] =
        &[key(&["leader_migrate_delay"], |delay, f| set(delay, f.duration_or_seconds()?))];
    match field.value.data {
        Data::Bool(is_on) => set(&mut remote.migrates_after, is_on.then_some(Duration::ZERO)),
        Data::Map(_) => field.open_block(KEYS, remote.migrates_after.insert(Duration::ZERO)),
        _ => Err(field.wrong_type("true, false or a block")),
    }
}

fn user_seed(text: &str) -> Result<Secret, String> {
    match KeyPair::from_seed(text) {
        Ok(pair) if pair.key_pair_type() == KeyPairType::User => Ok(text.to_owned().into()),
        _ => Err("is not a valid seed for a user".into()),
    }
}

/// Expands `$NAME`, `${NAME}` and a leading `~`. A variable that is not set is empty.
fn path(text: &str, variable: impl Fn(&str) -> Option<String>) -> Result<Option<PathBuf>, String> {
    // It would be logged as the name of a missing file.
    if text.contains("-----BEGIN") {
        return Err("must be the name of a file, not its contents".into());
    }
    let mut parts = text.split('$');
    let mut expanded = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let end = part.find(|c: char| !c.is_ascii_alphanumeric() && c != '_').unwrap_or(part.len());
        let braced = part.strip_prefix('{').and_then(|part| part.split_once('}'));
        let (name, rest) = braced.unwrap_or(part.split_at(end));
        expanded += &if name.is_empty() { "$".into() } else { variable(name).unwrap_or_default() };
        expanded += rest;
    }
    let Some(rest) = expanded.strip_prefix('~') else {
        return Ok(unless_zero(expanded).map(PathBuf::from));
    };
    let home =
        variable("HOME").and_then(unless_zero).ok_or("starts with ~, but HOME is not set")?;
    Ok(Some(PathBuf::from(home).join(rest.trim_start_matches('/'))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_creds_path_is_expanded() {
        let variable = |name: &str| (name != "UNSET").then(|| format!("/{}", name.to_lowercase()));
        for (text, expected) in [
            ("a.creds", "a.creds"),
            ("~/a", "/home/a"),
            ("$KEYS_1/a${B}c$UNSET.$", "/keys_1/a/bc.$"),
        ] {
            assert_eq!(path(text, variable), Ok(Some(expected.into())));
        }
        assert!(path("~/a", |_| None).is_err());
    }
}
