//! An account's `imports`.

use std::collections::HashSet;

use super::{Named, subject};
use crate::accounts::spec::{Import, Kind, LocalSubject};
use crate::options::error::Problem;
use crate::options::reader::{Field, Key, key, set, unless_zero};

pub(super) struct ImportEntry {
    pub import: Import,
    pub exporter: Named,
}

#[derive(Default)]
struct Parts {
    sources: Vec<(Kind, Named, String)>,
    prefix: Option<String>,
    to: Option<String>,
    share: bool,
    allows_trace: Option<bool>,
}

#[derive(Default)]
struct Source {
    account: Option<Named>,
    subject: Option<String>,
}

const KEYS: &[Key<Parts>] = &[
    key(&["stream"], |p, f| p.source(Kind::Stream, f)),
    key(&["service"], |p, f| p.source(Kind::Service, f)),
    key(&["prefix"], |p, f| set(&mut p.prefix, unless_zero(f.expect_string()?.into()))),
    key(&["to"], |p, f| set(&mut p.to, unless_zero(f.expect_string()?.into()))),
    key(&["share"], |p, f| set(&mut p.share, f.expect_bool()?)),
    key(&["allow_trace"], |p, f| set(&mut p.allows_trace, Some(f.expect_bool()?))),
];

const SOURCE: &[Key<Source>] = &[
    key(&["account"], |s, f| set(&mut s.account, Named::read(f)?.unless_empty())),
    key(&["subject"], |s, f| set(&mut s.subject, Some(f.string_as(subject)?))),
];

impl Parts {
    fn source(&mut self, kind: Kind, field: &mut Field) -> Result<(), Problem> {
        let mut source = Source::default();
        field.whole_block(SOURCE, &mut source)?;
        let (account, subject) = (source.account.zip(source.subject))
            .ok_or_else(|| field.invalid("needs an account and a subject"))?;
        self.sources.push((kind, account, subject));
        Ok(())
    }
}

pub(super) fn read_all(field: &mut Field) -> Result<Vec<ImportEntry>, Problem> {
    let mut services = HashSet::new();
    field.array(|item| {
        let entry = read(item)?;
        let Import { kind, account, subject, local, .. } = &entry.import;
        let local = if let LocalSubject::Renamed(to) = local { to } else { subject };
        if *kind == Kind::Service && !services.insert((account.clone(), local.clone())) {
            let message = format!("Duplicate service import subject {local:?} for {account:?}");
            return Err(Problem::new(&item.value.position, message));
        }
        Ok(entry)
    })
}

fn read(field: &mut Field) -> Result<ImportEntry, Problem> {
    let mut parts = Parts::default();
    field.whole_block(KEYS, &mut parts)?;
    let Parts { sources, mut prefix, to, share, allows_trace } = parts;
    let Ok([(kind, exporter, subject)]) = <[_; 1]>::try_from(sources) else {
        return Err(field.invalid("must each have either a stream or a service"));
    };
    match kind {
        Kind::Service if allows_trace == Some(true) => {
            return Err(
                field.invalid("of services take no allow_trace: it is for the exporter to say")
            );
        }
        Kind::Service if prefix.take().is_some() => field.advise("of services take no prefix"),
        Kind::Stream if share => field.advise("of streams have nothing to share"),
        _ => {}
    }
    let local = match (prefix, to) {
        (Some(_), Some(_)) => return Err(field.invalid("cannot have both a 'prefix' and a 'to'")),
        (Some(prefix), None) => LocalSubject::Prefixed(prefix),
        (None, Some(to)) => LocalSubject::Renamed(to),
        (None, None) => LocalSubject::Same,
    };
    let (account, share) = (exporter.name.clone(), share && kind == Kind::Service);
    let allows_trace = allows_trace.unwrap_or_default();
    let import = Import { kind, account, subject, local, share, allows_trace, activation: None };
    Ok(ImportEntry { import, exporter })
}
