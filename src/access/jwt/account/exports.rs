//! The exports in an account's JWT.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;

use crate::access::jwt::subjects;
use crate::access::jwt::token::{JwtError, ensure};
use crate::accounts::spec::{Access, Export, Kind, Latency, ResponseType, Sampling, Service};

const INFO_LEN_MAX: usize = 8192;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct WrittenExport {
    pub subject: String,
    r#type: String,
    token_req: bool,
    revocations: BTreeMap<String, i64>,
    response_type: String,
    /// In nanoseconds.
    response_threshold: u64,
    service_latency: Option<WrittenLatency>,
    account_token_position: usize,
    allow_trace: bool,
    #[serde(flatten)]
    info: Info,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct WrittenLatency {
    sampling: Value,
    results: String,
}

/// What an account or an export says about itself, for people.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Info {
    description: String,
    info_url: String,
}

pub fn exports(written: &[WrittenExport]) -> Result<Vec<Export>, JwtError> {
    for kind in ["stream", "service"] {
        let alike = written.iter().filter(|export| export.r#type == kind);
        let patterns = Vec::from_iter(alike.map(|export| &*export.subject));
        if let Some(at) = subjects::first_nested(&patterns) {
            let overlap = JwtError::Invalid("it overlaps another".into());
            return Err(overlap.within("export", patterns[at]));
        }
    }
    let spec = |export: &WrittenExport| {
        export.spec().map_err(|error| error.within("export", &export.subject))
    };
    written.iter().map(spec).collect()
}

pub fn kind(name: &str) -> Result<Kind, JwtError> {
    match name {
        "stream" => Ok(Kind::Stream),
        "service" => Ok(Kind::Service),
        _ => Err(JwtError::Invalid("its type is neither stream nor service".into())),
    }
}

impl WrittenExport {
    fn spec(&self) -> Result<Export, JwtError> {
        subjects::check(&self.subject)?;
        self.info.check()?;
        let position = Some(self.account_token_position).filter(|&position| position > 0);
        let on_wildcard = |position| self.subject.split('.').nth(position - 1) == Some("*");
        ensure(position.is_none_or(on_wildcard), "its account_token_position is not at a *")?;
        let service = match kind(&self.r#type)? {
            Kind::Service => Some(self.service()?),
            Kind::Stream => {
                let plain = self.response_type.is_empty()
                    && self.response_threshold == 0
                    && self.service_latency.is_none()
                    && !self.allow_trace;
                ensure(plain, "only a service has responses, latency tracking or allow_trace")?;
                None
            }
        };
        Ok(Export {
            subject: self.subject.clone(),
            service,
            access: if self.token_req { Access::Activation } else { Access::Public },
            account_token_position: position,
            revocations: self.revocations.clone(),
        })
    }

    fn service(&self) -> Result<Service, JwtError> {
        Ok(Service {
            response_type: match &*self.response_type {
                "" | "Singleton" => ResponseType::Singleton,
                "Stream" => ResponseType::Stream,
                "Chunked" => ResponseType::Chunked,
                _ => return Err(JwtError::Invalid("its response_type is unknown".into())),
            },
            response_threshold: (self.response_threshold > 0)
                .then(|| Duration::from_nanos(self.response_threshold)),
            latency: self.service_latency.as_ref().map(WrittenLatency::spec).transpose()?,
            allows_trace: self.allow_trace,
        })
    }
}

impl WrittenLatency {
    fn spec(&self) -> Result<Latency, JwtError> {
        subjects::check(&self.results)?;
        ensure(!subjects::has_wildcards(&self.results), "its latency subject has wildcards")?;
        let sampling = match (&self.sampling, self.sampling.as_u64()) {
            (_, Some(percent @ 1..=100)) => Sampling::Percent(percent as u8),
            (Value::Null, _) | (_, Some(0)) => Sampling::Headers,
            (Value::String(word), _) if word.eq_ignore_ascii_case("headers") => Sampling::Headers,
            _ => return Err(JwtError::Invalid("its sampling is not 1 to 100, or headers".into())),
        };
        Ok(Latency { sampling, subject: self.results.clone() })
    }
}

impl Info {
    pub fn check(&self) -> Result<(), JwtError> {
        let Self { description, info_url } = self;
        let short = description.len().max(info_url.len()) <= INFO_LEN_MAX;
        ensure(short, "its description or info_url is too long")?;
        let whole = |(scheme, rest): (&str, &str)| !scheme.is_empty() && !rest.is_empty();
        let is_url = info_url.is_empty() || info_url.split_once("://").is_some_and(whole);
        ensure(is_url, "its info_url lacks a scheme or a host")
    }
}
