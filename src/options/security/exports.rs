//! An entry of an account's `exports`.

use midge_conf::{Data, Position};

use super::{Named, percent, subject};
use crate::accounts::spec::{Access, Export, Kind, Latency, ResponseType, Sampling, Service};
use crate::options::error::Problem;
use crate::options::reader::{Field, Key, key, lower_case_key, set, unless_zero};

pub(super) struct ExportEntry {
    pub export: Export,
    pub importers: Vec<Named>,
    pub latency_position: Option<Position>,
}

#[derive(Default)]
struct Parts {
    subjects: Vec<(Kind, String)>,
    importers: Vec<Named>,
    account_token_position: Option<usize>,
    service: Service,
    /// The keys that only a service may have.
    service_keys: Vec<(&'static str, Position)>,
}

const KEYS: &[Key<Parts>] = &[
    key(&["stream"], |p, f| p.subject(Kind::Stream, f)),
    key(&["service"], |p, f| p.subject(Kind::Service, f)),
    key(&["accounts"], |p, f| {
        p.importers = f.array(|item| Named::read(item))?;
        if f.is_empty_array() {
            f.advise("is empty, which lets every account import this");
        }
        Ok(())
    }),
    key(&["account_token_position"], |p, f| {
        set(&mut p.account_token_position, unless_zero(f.integer_in(0..=i64::MAX)?))
    }),
    key(&["response_type", "response"], |p, f| {
        set(&mut p.service(f)?.response_type, response_type(f)?)
    }),
    key(&["response_threshold", "threshold", "response_max_time", "response_time"], |p, f| {
        set(&mut p.service(f)?.response_threshold, unless_zero(f.duration()?))
    }),
    key(&["latency"], |p, f| set(&mut p.service(f)?.latency, Some(latency(f)?))),
    key(&["allow_trace"], |p, f| match f.expect_bool()? {
        true => set(&mut p.service(f)?.allows_trace, true),
        false => Ok(()),
    }),
];

const LATENCY: &[Key<Latency>] = &[
    lower_case_key(&["subject"], |l, f| set(&mut l.subject, f.string_as(results_subject)?)),
    key(&["sampling"], |l, f| match f.expect_string() {
        Ok(word) if word.trim().eq_ignore_ascii_case("headers") => {
            set(&mut l.sampling, Sampling::Headers)
        }
        _ => set(&mut l.sampling, Sampling::Percent(percent(f, 1)?)),
    }),
];

impl Parts {
    fn subject(&mut self, kind: Kind, field: &Field) -> Result<(), Problem> {
        self.subjects.push((kind, field.string_as(subject)?));
        Ok(())
    }

    fn service(&mut self, field: &Field) -> Result<&mut Service, Problem> {
        if self.service_keys.iter().any(|(key, _)| *key == field.usual_name) {
            return Err(field.invalid("repeats a setting under another name"));
        }
        self.service_keys.push((field.usual_name, field.key_position.clone()));
        Ok(&mut self.service)
    }
}

pub(super) fn read(field: &mut Field) -> Result<ExportEntry, Problem> {
    let mut parts = Parts::default();
    field.whole_block(KEYS, &mut parts)?;
    let Parts { subjects, importers, account_token_position, service, service_keys } = parts;
    let Ok([(kind, subject)]) = <[_; 1]>::try_from(subjects) else {
        return Err(field.invalid("must each have either a stream or a service"));
    };
    if let (Kind::Stream, Some((key, position))) = (kind, service_keys.first()) {
        return Err(Problem::new(position, format!("{key} is for services, and this is a stream")));
    }
    let latency_position = service.latency.as_ref().map(|_| field.value.position.clone());
    let names: Vec<_> = importers.iter().map(|account| account.name.clone()).collect();
    let export = Export {
        subject,
        service: (kind == Kind::Service).then_some(service),
        access: if names.is_empty() { Access::Public } else { Access::Accounts(names) },
        account_token_position,
        revocations: Default::default(),
    };
    Ok(ExportEntry { export, importers, latency_position })
}

fn response_type(field: &Field) -> Result<ResponseType, Problem> {
    match field.expect_string()?.to_ascii_lowercase().as_str() {
        "singleton" | "single" => Ok(ResponseType::Singleton),
        "stream" => Ok(ResponseType::Stream),
        "chunked" | "chunk" => Ok(ResponseType::Chunked),
        _ => Err(field.invalid("must be 'singleton', 'stream' or 'chunked'")),
    }
}

/// A subject alone samples every request.
fn latency(field: &mut Field) -> Result<Latency, Problem> {
    let mut latency = Latency { sampling: Sampling::Percent(100), subject: String::new() };
    match field.value.data {
        Data::String(_) => latency.subject = field.string_as(results_subject)?,
        Data::Map(_) => field.open_block(LATENCY, &mut latency)?,
        _ => return Err(field.wrong_type("a subject or a block")),
    }
    if latency.subject.is_empty() { Err(field.invalid("needs a subject")) } else { Ok(latency) }
}

pub(super) fn results_subject(text: &str) -> Result<String, String> {
    let valid = subject(text)?;
    let is_literal = crate::subject::is_literal(text.as_bytes());
    if is_literal { Ok(valid) } else { Err("cannot have wildcards".into()) }
}
