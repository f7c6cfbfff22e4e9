//! `/healthz`: the server is healthy when every shard answers, and JetStream has no trouble.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::http::{Request, Response, Status};
use super::jetstream::enabled_accounts;
use super::json::is_zero;
use super::{Current, Failure, Observer};
use crate::auth::exchange::Policy;
use crate::jetstream::report::{Depth, Query, Report, Trouble};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct HealthzOptions {
    /// Each of these three leaves out the checks on the store and the streams.
    pub js_enabled: bool,
    pub js_enabled_only: bool,
    pub js_server_only: bool,
    pub js_meta_only: bool,
    pub account: String,
    pub stream: String,
    pub consumer: String,
    pub details: bool,
}

#[derive(Serialize)]
pub struct Health {
    pub status: &'static str,
    /// Left out over HTTP, which has its own place for it.
    #[serde(skip_serializing_if = "is_zero")]
    pub status_code: u16,
    #[serde(skip_serializing_if = "is_zero")]
    pub error: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub errors: Vec<Ailment>,
}

/// What is to be checked, where the request names it.
#[derive(Default, Serialize)]
struct Subject {
    #[serde(skip_serializing_if = "Option::is_none")]
    account: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    stream: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    consumer: Option<String>,
}

#[derive(Serialize)]
pub struct Ailment {
    #[serde(rename = "type")]
    kind: &'static str,
    #[serde(flatten)]
    subject: Subject,
    error: String,
}

impl Observer {
    pub fn healthz(&self, options: &HealthzOptions) -> Health {
        self.examine(options).unwrap_or_else(|failure| Health::silent(&failure, options.details))
    }

    fn examine(&self, options: &HealthzOptions) -> Result<Health, Failure> {
        let HealthzOptions { account, stream, consumer, details, .. } = options;
        for (parent, child, is_orphan) in [
            ("account", "stream", account.is_empty() && !stream.is_empty()),
            ("stream", "consumer", stream.is_empty() && !consumer.is_empty()),
        ] {
            if is_orphan {
                let reason = format!("{parent:?} must not be empty when checking {child} health");
                return Ok(Health::ill(
                    400,
                    "error",
                    vec![general("BAD_REQUEST", reason)],
                    *details,
                ));
            }
        }
        self.survey()?;
        let Current { policy, identity, .. } = self.current();
        if identity.addresses.is_withdrawn {
            let ailment = general("CONNECTION", "the server is in lame duck mode".into());
            return Ok(Health::ill(500, "error", vec![ailment], *details));
        }
        let is_narrow = options.js_enabled || options.js_enabled_only || options.js_server_only;
        if policy.options.jetstream.is_some() && !is_narrow {
            let [account, stream, consumer] =
                [account, stream, consumer].map(|name| (!name.is_empty()).then(|| name.clone()));
            let subject = Subject { account, stream, consumer };
            let report = self.inspect(subject.query())?;
            // It narrows the checks only in a cluster, and probes send it regardless.
            let skips_streams = options.js_meta_only && report.metadata.is_some();
            let troubles =
                report.troubles.iter().filter(|it| it.stream.is_none() || !skips_streams);
            let ailments: Vec<_> = troubles.filter_map(|it| subject.hit_by(it)).collect();
            if !ailments.is_empty() {
                return Ok(Health::ill(503, "unavailable", ailments, *details));
            } else if let Some(gap) = subject.missing(&policy, &report).filter(|_| !skips_streams) {
                return Ok(Health::ill(404, "unavailable", vec![gap], *details));
            }
        }
        Ok(Health { status: "ok", status_code: 200, error: String::new(), errors: Vec::new() })
    }
}

pub(super) fn respond(server: &Observer, request: &Request) -> Result<Response, Failure> {
    let options = HealthzOptions {
        js_enabled: request.switch("js-enabled")?,
        js_enabled_only: request.switch("js-enabled-only")?,
        js_server_only: request.switch("js-server-only")?,
        js_meta_only: request.switch("js-meta-only")?,
        account: request.text("account"),
        stream: request.text("stream"),
        consumer: request.text("consumer"),
        details: request.switch("details")?,
    };
    Ok(server.healthz(&options).into_response())
}

/// What any page gives when a shard is silent.
pub(super) fn unavailable() -> Response {
    Health::silent(&Failure::Unavailable, false).into_response()
}

impl Health {
    /// Without `details`, only the first is told, under `status`.
    fn ill(
        status_code: u16,
        status: &'static str,
        mut errors: Vec<Ailment>,
        details: bool,
    ) -> Self {
        match details {
            true => Self { status: "error", status_code, error: String::new(), errors },
            false => {
                Self { status, status_code, error: errors.remove(0).error, errors: Vec::new() }
            }
        }
    }

    fn silent(failure: &Failure, details: bool) -> Self {
        Self::ill(503, "error", vec![general("CONNECTION", failure.to_string())], details)
    }

    fn into_response(self) -> Response {
        let status = match self.status_code {
            200 => Status::Ok,
            400 => Status::BadRequest,
            404 => Status::NotFound,
            500 => Status::InternalError,
            _ => Status::Unavailable,
        };
        Response::json(status, &Self { status_code: 0, ..self })
    }
}

fn general(kind: &'static str, error: String) -> Ailment {
    Ailment { kind, subject: Subject::default(), error }
}

impl Subject {
    fn query(&self) -> Query {
        let depth = match (&self.stream, &self.consumer) {
            (_, Some(_)) => Depth::Consumers,
            (Some(_), None) => Depth::Names,
            (None, None) => Depth::Totals,
        };
        let accounts = Some(Arc::new(BTreeSet::from_iter(self.account.clone())));
        Query { depth, accounts, stream: self.stream.clone(), ..Query::default() }
    }

    /// Trouble with the whole store concerns every stream.
    fn hit_by(&self, trouble: &Trouble) -> Option<Ailment> {
        let Some((account, stream)) = &trouble.stream else {
            return Some(general("JETSTREAM", trouble.sentence.clone()));
        };
        let is_asked = |asked: &Option<String>, name| asked.as_ref().is_none_or(|it| it == name);
        (is_asked(&self.account, account) && is_asked(&self.stream, stream)).then(|| {
            let (account, stream) = (Some(account.clone()), Some(stream.clone()));
            let subject = Self { account, stream, consumer: None };
            Ailment { kind: "STREAM", subject, error: trouble.sentence.clone() }
        })
    }

    /// The first of those named that is not there.
    fn missing(mut self, policy: &Policy, report: &Report) -> Option<Ailment> {
        let account = self.account.as_ref()?;
        if !enabled_accounts(policy).any(|it| it.name == *account) {
            let error = format!("JetStream account {account:?} not found");
            (self.stream, self.consumer) = (None, None);
            return Some(Ailment { kind: "ACCOUNT", subject: self, error });
        }
        let stream = self.stream.as_ref()?;
        let Some(found) = report.streams.first() else {
            let error = format!("JetStream stream {stream:?} not found on account {account:?}");
            self.consumer = None;
            return Some(Ailment { kind: "STREAM", subject: self, error });
        };
        let consumer = self.consumer.as_ref()?;
        if found.consumers.iter().any(|info| info.name == *consumer) {
            return None;
        }
        let error = format!(
            "JetStream consumer {consumer:?} not found for stream {stream:?} on account {account:?}"
        );
        Some(Ailment { kind: "CONSUMER", subject: self, error })
    }
}
