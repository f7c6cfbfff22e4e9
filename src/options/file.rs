//! The top level of the config file.

use std::path::Path;
use std::time::Duration;

use indexmap::IndexSet;
use midge_conf::{Map, Position, Sources};
use sha2::{Digest, Sha256};

use super::draft::Draft;
use super::error::{OptionsError, Problem, Report};
use super::reader::{Field, Key, key, name, read_block, set, unless_zero};
use super::{
    LameDuckPeriods, address, foreign, jetstream, limits, links, logging, operators, security,
    shards, tls,
};

/// Fails if the file does not parse. What is wrong with its settings goes to `report`.
pub(super) fn read(
    path: &Path,
    sources: &dyn Sources,
    draft: &mut Draft,
    report: &mut Report,
) -> Result<(), OptionsError> {
    let root = midge_conf::parse(path, sources).map_err(OptionsError::new)?;
    if root.is_empty() {
        let start = Position { file: path.into(), line: 1, column: 1 };
        report.warn(Problem::new(&start, "config has no values or is empty"));
    }
    draft.options.config_file = Some(path.into());
    draft.options.config_digest = Some(digest(&root));
    let tables = [
        SERVER,
        logging::KEYS,
        foreign::KEYS,
        limits::KEYS,
        security::KEYS,
        operators::KEYS,
        tls::KEYS,
        jetstream::KEYS,
        links::KEYS,
        super::websocket::KEYS,
        super::mqtt::KEYS,
    ];
    read_block(&root, &tables, draft, report);
    Ok(())
}

const SERVER: &[Key<Draft>] = &[
    key(&["listen"], |d, f| d.listen.read(f)),
    key(&["host", "net"], |d, f| set(&mut d.listen.host, f.string_as(name)?)),
    key(&["port"], |d, f| set(&mut d.listen.port, f.integer_as(address::port)?)),
    key(&["client_advertise"], |d, f| {
        set(&mut d.options.client_advertise, f.string_as(address::advertised)?)
    }),
    key(&["http"], |d, f| d.monitor.read(f)),
    key(&["http_port", "monitor_port"], |d, f| {
        set(&mut d.monitor.port, f.integer_as(address::port)?)
    }),
    key(&["http_base_path"], |d, f| set(&mut d.options.http_base_path, f.string_as(base_path)?)),
    key(&["server_name"], |d, f| set(&mut d.options.server_name, f.string_as(name)?)),
    key(&["server_tags"], tags),
    key(&["server_metadata"], metadata),
    key(&["pid_file", "pidfile"], |d, f| set(&mut d.options.pid_file, f.path()?)),
    key(&["ports_file_dir"], |d, f| set(&mut d.options.ports_file_dir, f.path()?)),
    key(&["no_header_support"], |d, f| set(&mut d.options.headers, !f.expect_bool()?)),
    key(&["disable_sublist_cache", "no_sublist_cache"], |d, f| {
        set(&mut d.options.match_cache, !f.expect_bool()?)
    }),
    key(&["lame_duck_duration"], lame_duck_duration),
    key(&["lame_duck_grace_period"], |d, f| {
        d.lame_duck_position = Some(f.value.position.clone());
        let grace = unless_zero(f.duration()?).unwrap_or(LameDuckPeriods::DEFAULT.grace);
        set(&mut d.options.lame_duck.grace, grace)
    }),
    key(&["shards"], |d, f| f.block(shards::KEYS, d)),
];

/// Tags are a set, and compare without case.
fn tags(draft: &mut Draft, field: &mut Field) -> Result<(), Problem> {
    let tags = field.items(|tag| Ok(tag.expect_string()?.trim().to_lowercase()));
    let distinct: IndexSet<_> = tags.into_iter().filter(|tag| !tag.is_empty()).collect();
    set(&mut draft.options.tags, distinct.into_iter().collect())
}

fn metadata(draft: &mut Draft, field: &mut Field) -> Result<(), Problem> {
    for (name, entry) in field.expect_map()?.iter() {
        let text = field.part(&entry.value, |part| {
            let text = part.expect_string().map_err(|_| part.wrong_type("made of strings"))?;
            Ok(text.to_owned())
        });
        draft.options.metadata.extend(text.map(|text| (name.to_owned(), text)));
    }
    Ok(())
}

fn lame_duck_duration(draft: &mut Draft, field: &mut Field) -> Result<(), Problem> {
    let duration = field.duration()?;
    if duration < Duration::from_secs(30) {
        return Err(field.invalid("is too short: the minimum is 30 seconds"));
    }
    set(&mut draft.options.lame_duck.duration, duration)
}

fn base_path(text: &str) -> Result<String, String> {
    name(text)?;
    let mut segments = Vec::new();
    for segment in text.split('/') {
        match segment {
            "" | "." => {}
            ".." => _ = segments.pop(),
            _ => segments.push(segment),
        }
    }
    Ok(segments.into_iter().flat_map(|segment| ["/", segment]).collect())
}

/// The digest that nats-server gives the same content.
fn digest(root: &Map) -> String {
    let hash = Sha256::new().chain_update(root.to_json()).chain_update("\n").finalize();
    format!("sha256:{}", hash.iter().map(|byte| format!("{byte:02x}")).collect::<String>())
}
