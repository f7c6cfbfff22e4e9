//! `resolver`: `MEMORY`, `URL(...)`, or a block.

use std::path::PathBuf;
use std::time::Duration;

use midge_conf::Data;

use crate::access::spec::FETCH_TIMEOUT;
use crate::access::spec::{Deletes, Resolver};
use crate::options::error::Problem;
use crate::options::limits::if_positive;
use crate::options::reader::{Field, Key, key, lower_case_key, set, unless_zero};
use crate::transport::http::Url;

const FORMS: &str = r#"must be MEMORY, URL("..."), or a block whose type is full or cache"#;
const SYNC_INTERVAL_DEFAULT: Duration = Duration::from_secs(60);

#[derive(Default)]
struct Block {
    kind: String,
    dir: Option<PathBuf>,
    limit: Option<usize>,
    timeout: Option<Duration>,
    ttl: Option<Duration>,
    interval: Option<Duration>,
    allow_delete: bool,
    hard_delete: Option<bool>,
}

const KEYS: &[Key<Block>] = &[
    lower_case_key(&["type"], |b, f| set(&mut b.kind, f.expect_string()?.to_ascii_lowercase())),
    lower_case_key(&["dir"], |b, f| set(&mut b.dir, f.path()?)),
    key(&["limit"], |b, f| set(&mut b.limit, if_positive(f.expect_integer()?))),
    key(&["timeout"], |b, f| match f.duration()? {
        Duration::ZERO => Err(f.invalid("must be more than zero")),
        timeout => set(&mut b.timeout, Some(timeout)),
    }),
    key(&["ttl"], |b, f| set(&mut b.ttl, unless_zero(f.duration()?))),
    key(&["interval"], |b, f| set(&mut b.interval, unless_zero(f.duration()?))),
    key(&["allow_delete"], |b, f| set(&mut b.allow_delete, f.expect_bool()?)),
    key(&["hard_delete"], |b, f| set(&mut b.hard_delete, Some(f.expect_bool()?))),
];

pub(super) fn read(field: &mut Field) -> Result<Resolver, Problem> {
    let mut block = Block::default();
    match field.value.data {
        Data::String(_) => return field.string_as(from_text),
        Data::Map(_) => field.open_block(KEYS, &mut block)?,
        _ => return Err(field.invalid(FORMS)),
    }
    block.finish().map_err(|complaint| field.invalid(complaint))
}

fn is_memory(word: &str) -> bool {
    word.eq_ignore_ascii_case("mem") || word.eq_ignore_ascii_case("memory")
}

fn from_text(text: &str) -> Result<Resolver, String> {
    match text.trim().strip_suffix(')').and_then(|call| call.split_once('(')) {
        Some((function, argument)) if function.eq_ignore_ascii_case("url") => {
            let url = Url::parse(argument.trim().trim_matches('"'));
            Ok(Resolver::Url { url: url.map_err(|complaint| format!("URL {complaint}"))? })
        }
        None if is_memory(text.trim()) => Ok(Resolver::Memory),
        _ => Err(FORMS.into()),
    }
}

impl Block {
    fn finish(self) -> Result<Resolver, &'static str> {
        let Self { limit, ttl, allow_delete, hard_delete, .. } = self;
        let timeout = self.timeout.unwrap_or(FETCH_TIMEOUT);
        let dir = match self.dir {
            None => Err("needs a dir"),
            Some(dir) if dir.exists() && !dir.is_dir() => Err("has a dir that is no directory"),
            Some(dir) => Ok(dir),
        };
        match &*self.kind {
            "full" if ttl.is_some() => Err("of type full does not accept ttl"),
            "full" => {
                let deletes = match (allow_delete, hard_delete) {
                    (false, None) => Deletes::Refused,
                    (false, Some(_)) => return Err("has hard_delete without allow_delete"),
                    (true, Some(true)) => Deletes::Remove,
                    (true, _) => Deletes::Rename,
                };
                let interval = self.interval.unwrap_or(SYNC_INTERVAL_DEFAULT);
                Ok(Resolver::Full { dir: dir?, limit, timeout, deletes, interval })
            }
            "cache" if self.interval.is_some() || allow_delete || hard_delete.is_some() => {
                Err("of type cache does not accept interval, allow_delete or hard_delete")
            }
            "cache" => Ok(Resolver::Cache { dir: dir?, limit, timeout, ttl }),
            kind if is_memory(kind) => Ok(Resolver::Memory),
            _ => Err(FORMS),
        }
    }
}
