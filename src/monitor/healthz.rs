//! `/healthz`: the server is healthy when every shard answers, and JetStream has no trouble.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde::Serialize;
use serde_json::json;

use super::Site;
use super::http::{Request, Response, Status};
use super::jetstream::enabled_accounts;
use crate::auth::exchange::Policy;
use crate::jetstream::report::{Depth, Query, Report, Trouble};

/// Each leaves out the checks on the store and the streams.
const NARROWING_SWITCHES: [&str; 3] = ["js-enabled", "js-enabled-only", "js-server-only"];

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
struct Failure {
    #[serde(rename = "type")]
    kind: &'static str,
    #[serde(flatten)]
    subject: Subject,
    error: String,
}

pub fn respond(request: &Request, policy: &Policy, site: &Site, shards_answered: bool) -> Response {
    let (is_narrow, skips_streams, details) = match switches(request) {
        Ok(switches) => switches,
        Err(reason) => return Response::text(Status::BadRequest, &reason),
    };
    for (parent, child) in [("account", "stream"), ("stream", "consumer")] {
        if request.parameter(child).is_some() && request.parameter(parent).is_none() {
            let reason = format!("{parent:?} must not be empty when checking {child} health");
            return fail(Status::BadRequest, "error", &[general("BAD_REQUEST", reason)], details);
        }
    }
    if !shards_answered {
        return unavailable(details);
    }
    if policy.options.jetstream.is_some() && !is_narrow {
        let [account, stream, consumer] =
            ["account", "stream", "consumer"].map(|name| request.parameter(name).map(String::from));
        let subject = Subject { account, stream, consumer };
        let Some(report) = (site.inspect)(subject.query()) else { return unavailable(details) };
        // It narrows the checks only in a cluster, and probes send it regardless.
        let skips_streams = skips_streams && report.metadata.is_some();
        let troubles = report.troubles.iter().filter(|it| it.stream.is_none() || !skips_streams);
        let failures: Vec<_> = troubles.filter_map(|it| subject.hit_by(it)).collect();
        if !failures.is_empty() {
            return fail(Status::Unavailable, "unavailable", &failures, details);
        } else if let Some(failure) = subject.missing(policy, &report).filter(|_| !skips_streams) {
            return fail(Status::NotFound, "unavailable", &[failure], details);
        }
    }
    Response::json(Status::Ok, &json!({ "status": "ok" }))
}

pub fn unavailable(details: bool) -> Response {
    let failure = general("CONNECTION", "a shard did not answer in time".into());
    fail(Status::Unavailable, "error", &[failure], details)
}

/// Whether JetStream's checks are left out, whether the streams' are, and whether details are wanted.
fn switches(request: &Request) -> Result<(bool, bool, bool), String> {
    let mut is_narrow = false;
    for name in NARROWING_SWITCHES {
        is_narrow |= request.switch(name)?;
    }
    Ok((is_narrow, request.switch("js-meta-only")?, request.switch("details")?))
}

fn general(kind: &'static str, error: String) -> Failure {
    Failure { kind, subject: Subject::default(), error }
}

/// Without `details`, only the first is told, under `word`.
fn fail(status: Status, word: &str, failures: &[Failure], details: bool) -> Response {
    let body = if details {
        json!({ "status": "error", "errors": failures })
    } else {
        json!({ "status": word, "error": failures[0].error })
    };
    Response::json(status, &body)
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
    fn hit_by(&self, trouble: &Trouble) -> Option<Failure> {
        let Some((account, stream)) = &trouble.stream else {
            return Some(general("JETSTREAM", trouble.sentence.clone()));
        };
        let is_asked = |asked: &Option<String>, name| asked.as_ref().is_none_or(|it| it == name);
        (is_asked(&self.account, account) && is_asked(&self.stream, stream)).then(|| {
            let (account, stream) = (Some(account.clone()), Some(stream.clone()));
            let subject = Self { account, stream, consumer: None };
            Failure { kind: "STREAM", subject, error: trouble.sentence.clone() }
        })
    }

    /// The first of those named that is not there.
    fn missing(mut self, policy: &Policy, report: &Report) -> Option<Failure> {
        let account = self.account.as_ref()?;
        if !enabled_accounts(policy).any(|it| it.name == *account) {
            let error = format!("JetStream account {account:?} not found");
            (self.stream, self.consumer) = (None, None);
            return Some(Failure { kind: "ACCOUNT", subject: self, error });
        }
        let stream = self.stream.as_ref()?;
        let Some(found) = report.streams.first() else {
            let error = format!("JetStream stream {stream:?} not found on account {account:?}");
            self.consumer = None;
            return Some(Failure { kind: "STREAM", subject: self, error });
        };
        let consumer = self.consumer.as_ref()?;
        if found.consumers.iter().any(|info| info.name == *consumer) {
            return None;
        }
        let error = format!(
            "JetStream consumer {consumer:?} not found for stream {stream:?} on account {account:?}"
        );
        Some(Failure { kind: "CONSUMER", subject: self, error })
    }
}
