//! An account as its source describes it, be that the config file or a JWT.
//!
//! Accounts name each other here, and nothing has been checked against the other party yet.

use std::collections::BTreeMap;
use std::time::Duration;

/// What follows `$JS.<domain>.API.`, and the prefix that it gets in its place.
const DOMAIN_SUBJECTS: [(&str, &[&str]); 2] = [
    (
        "$JS.API.",
        &["INFO", "STREAM.>", "CONSUMER.>", "DIRECT.>", "META.>", "SERVER.>", "ACCOUNT.>"],
    ),
    ("", &["$KV.>", "$OBJ.>"]),
];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct AccountSpec {
    /// The name in the config file, or the public key.
    pub name: String,
    /// The name that a JWT gives it. Otherwise empty.
    pub name_tag: String,
    /// The keys besides its own that may sign its activations.
    pub signing_keys: Vec<String>,
    pub limits: AccountLimits,
    /// `None` if it may not use JetStream.
    pub jetstream: Option<crate::accounts::allowance::AccountLimits>,
    pub exports: Vec<Export>,
    pub imports: Vec<Import>,
    pub mappings: Vec<Mapping>,
    pub trace: Option<Tracing>,
}

/// Traces the messages whose `traceparent` says that they are sampled.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tracing {
    pub destination: String,
    pub percent: u8,
}

impl AccountSpec {
    /// The name that its JWT gives it, or else its own.
    pub fn shown_name(&self) -> &str {
        if self.name_tag.is_empty() { &self.name } else { &self.name_tag }
    }

    /// The account as it is on a server whose JetStream has this domain, or that has none for it.
    pub fn served_by(mut self, domain: Option<&str>) -> Self {
        match domain {
            None => self.jetstream = None,
            Some("") => {}
            // Even without JetStream of its own, so that it is told so.
            Some(domain) => {
                domain_subjects(domain).for_each(|(outside, inside)| self.map(outside, inside));
            }
        }
        self
    }

    /// Sends its JetStream calls to another domain, unless it has JetStream here.
    pub fn defaulting_to(mut self, domain: Option<&String>) -> Self {
        if let Some(domain) = domain.filter(|it| !it.is_empty() && self.jetstream.is_none()) {
            domain_subjects(domain).for_each(|(there, here)| self.map(here, there));
        }
        self
    }

    /// A mapping of its own for the same subject stays.
    fn map(&mut self, source: String, subject: String) {
        if self.mappings.iter().all(|mapping| mapping.source != source) {
            let destinations = vec![Destination { subject, weight: 100, cluster: None }];
            self.mappings.push(Mapping { source, destinations });
        }
    }
}

/// Each pattern by which a domain is reached from outside, with what it is called inside.
fn domain_subjects(domain: &str) -> impl Iterator<Item = (String, String)> {
    DOMAIN_SUBJECTS.iter().flat_map(move |(prefix, endings)| {
        endings.iter().map(move |end| (format!("$JS.{domain}.API.{end}"), format!("{prefix}{end}")))
    })
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct AccountLimits {
    /// Of clients. It and the next count those of all linked servers.
    pub max_connections: Option<usize>,
    pub max_leaves: Option<usize>,
    /// For each connection.
    pub max_subscriptions: Option<usize>,
    pub max_payload: Option<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Stream,
    Service,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Export {
    pub subject: String,
    /// `None` for a stream.
    pub service: Option<Service>,
    pub access: Access,
    /// The token, counted from 1, in which an importer must name itself.
    pub account_token_position: Option<usize>,
    /// In Unix seconds, by account or `*`: activations issued up to then are void.
    pub revocations: BTreeMap<String, i64>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Access {
    Public,
    Accounts(Vec<String>),
    /// For importers that hold an [`Activation`].
    Activation,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Service {
    pub response_type: ResponseType,
    /// How long a reply may take. `None` is two minutes.
    pub response_threshold: Option<Duration>,
    pub latency: Option<Latency>,
    /// A request's trace may show what becomes of it in the exporter's account.
    pub allows_trace: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum ResponseType {
    #[default]
    Singleton,
    Stream,
    Chunked,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Latency {
    pub sampling: Sampling,
    pub subject: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sampling {
    Percent(u8),
    /// When the request's tracing headers ask for it.
    Headers,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Import {
    pub kind: Kind,
    /// The exporter.
    pub account: String,
    /// In the exporter's subject space.
    pub subject: String,
    pub local: LocalSubject,
    /// Tells a service who is asking, and not just from which account.
    pub share: bool,
    /// For a stream: a message's trace may show the importer's subscribers.
    pub allows_trace: bool,
    pub activation: Option<Activation>,
}

/// What the importer calls an imported subject.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LocalSubject {
    Same,
    Prefixed(String),
    /// Its wildcards stand for the exporter's in order, unless `$1` and the like say otherwise.
    Renamed(String),
}

/// An activation token, whose signature has been checked and nothing else.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Activation {
    /// The account that it was issued for, and the key that signed it.
    pub exporter: String,
    pub signer: String,
    pub importer: String,
    pub kind: Kind,
    pub subject: String,
    /// In Unix seconds.
    pub issued_at: i64,
    pub expires: Option<i64>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Mapping {
    pub source: String,
    pub destinations: Vec<Destination>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Destination {
    /// May hold transform functions.
    pub subject: String,
    /// In percent.
    pub weight: u8,
    /// Applies only on servers of this cluster.
    pub cluster: Option<String>,
}
