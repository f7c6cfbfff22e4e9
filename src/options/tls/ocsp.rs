//! `ocsp` and `ocsp_cache`, and a `tls` block's `ocsp_peer`.

use std::time::Duration;

use midge_conf::Data;

use crate::options::draft::Draft;
use crate::options::error::Problem;
use crate::options::reader::{Field, Key, key, lower_case_key, set, unless_zero};
use crate::transport::http::Url;
use crate::transport::tls::ocsp::{CacheSettings, Mode, PeerRules, Settings};

const SAVE_INTERVAL_MIN: Duration = Duration::from_secs(1);

const STAPLING: &[Key<Settings>] = &[
    lower_case_key(&["mode"], |s, f| set(&mut s.mode, mode(f)?)),
    lower_case_key(&["url"], |s, f| set(&mut s.responders, vec![url(f)?])),
    lower_case_key(&["urls"], |s, f| set(&mut s.responders, f.items(url))),
];

/// With whether it is on.
const CACHE: &[Key<(CacheSettings, bool)>] = &[
    key(&["type"], |c, f| match &*f.expect_string()?.to_ascii_lowercase() {
        kind @ ("local" | "none") => set(&mut c.1, kind == "local"),
        _ => Err(f.invalid("must be 'local' or 'none'")),
    }),
    key(&["local_store"], |c, f| {
        set(&mut c.0.folder, f.path()?.unwrap_or(CacheSettings::default().folder))
    }),
    key(&["preserve_revoked"], |c, f| set(&mut c.0.preserves_revoked, f.expect_bool()?)),
    key(&["save_interval"], |c, f| {
        set(&mut c.0.save_interval, f.seconds()?.max(SAVE_INTERVAL_MIN))
    }),
];

const PEER: &[Key<(PeerRules, bool)>] = &[
    key(&["verify"], |p, f| set(&mut p.1, f.expect_bool()?)),
    key(&["ca_timeout"], |p, f| {
        set(&mut p.0.timeout, unless_zero(f.seconds()?).unwrap_or(PeerRules::DEFAULT.timeout))
    }),
    key(&["allowed_clockskew"], |p, f| set(&mut p.0.clock_skew, f.seconds()?)),
    key(&["cache_ttl_when_next_update_unset"], |p, f| set(&mut p.0.lifetime, f.seconds()?)),
    key(&["warn_only"], |p, f| set(&mut p.0.only_warns, f.expect_bool()?)),
    key(&["unknown_is_good"], |p, f| set(&mut p.0.allows_unknown, f.expect_bool()?)),
    key(&["allow_when_ca_unreachable"], |p, f| set(&mut p.0.allows_unreachable, f.expect_bool()?)),
];

pub(super) fn read_stapling(draft: &mut Draft, field: &mut Field) -> Result<(), Problem> {
    let settings = &mut draft.options.ocsp;
    match field.value.data {
        Data::Bool(is_on) => set(&mut settings.mode, if is_on { Mode::Auto } else { Mode::Never }),
        _ => field.block(STAPLING, settings),
    }
}

pub(super) fn read_cache(draft: &mut Draft, field: &mut Field) -> Result<(), Problem> {
    set(
        &mut draft.options.ocsp.cache,
        switch_or_block(CACHE, (CacheSettings::default(), true), field)?,
    )
}

pub(super) fn read_peer(field: &mut Field) -> Result<Option<PeerRules>, Problem> {
    switch_or_block(PEER, (PeerRules::DEFAULT, false), field)
}

fn switch_or_block<T>(
    keys: &[Key<(T, bool)>],
    mut settings: (T, bool),
    field: &mut Field,
) -> Result<Option<T>, Problem> {
    match field.value.data {
        Data::Bool(is_on) => settings.1 = is_on,
        _ => field.block(keys, &mut settings)?,
    }
    Ok(settings.1.then_some(settings.0))
}

fn mode(field: &Field) -> Result<Mode, Problem> {
    match &*field.expect_string()?.to_ascii_lowercase() {
        "auto" => Ok(Mode::Auto),
        "must" => Ok(Mode::Must),
        "always" => Ok(Mode::Always),
        "never" => Ok(Mode::Never),
        _ => Err(field.invalid("must be 'auto', 'must', 'always' or 'never'")),
    }
}

fn url(field: &mut Field) -> Result<Url, Problem> {
    field.string_as(|text| Url::parse(text).map_err(String::from))
}
