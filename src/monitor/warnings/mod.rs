//! `/warnz`: the failures that would otherwise be silent.
//!
//! Judging is a function of one [`Picture`], so all who ask get the same answer, however often.

mod cluster;
mod kind;
mod server;
mod streams;

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Serialize;

use super::http::{Request, Response};
use super::picture::Picture;
use super::{Failure, Observer};
use kind::Kind;

/// How long a consumer may stand still, or hold a message back. It is the usual `ack_wait`.
pub const DEFAULT_GRACE: Duration = Duration::from_secs(30);
/// Of each kind. The rest are only counted.
const LISTED_MAX: usize = 20;

#[derive(Serialize)]
pub struct Verdict {
    /// For every kind.
    pub counts: BTreeMap<&'static str, usize>,
    /// The gravest kinds first.
    warnings: Vec<Warning>,
}

#[derive(Serialize)]
struct Warning {
    kind: &'static str,
    summary: String,
    advice: &'static str,
    #[serde(flatten)]
    about: About,
}

/// What a summary names, for programs.
#[derive(Default, Serialize)]
struct About {
    #[serde(skip_serializing_if = "Option::is_none")]
    account: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    stream: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    consumer: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    cid: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    shard: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    peer: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    subjects: Vec<Subject>,
}

#[derive(PartialEq, Serialize)]
struct Subject {
    account: String,
    subject: String,
}

/// A summary, and what it is about.
type Finding = (String, About);

#[derive(Serialize)]
struct Warnz<'a> {
    server_id: &'a str,
    now: String,
    #[serde(flatten)]
    verdict: Verdict,
}

pub fn respond(observer: &Observer, request: &Request) -> Result<Response, Failure> {
    let (grace, picture) = (grace(request)?, Picture::take(observer)?);
    Ok(Response::indented_json(&Warnz {
        server_id: &picture.current.identity.id,
        now: picture.now.to_string(),
        verdict: judge(&picture, grace),
    }))
}

pub fn grace(request: &Request) -> Result<Duration, Failure> {
    Ok(request.count("grace")?.map_or(DEFAULT_GRACE, Duration::from_secs))
}

pub fn judge(picture: &Picture, grace: Duration) -> Verdict {
    let mut verdict = Verdict { counts: BTreeMap::new(), warnings: Vec::new() };
    for (Kind { name, advice }, findings) in [
        (kind::UNHEALTHY, streams::troubles(picture)),
        (kind::PEER_OFFLINE, cluster::offline_peers(picture)),
        (kind::LINK_MISSING, cluster::missing_links(picture)),
        (kind::FREQUENT_ELECTIONS, cluster::frequent_elections(picture)),
        (kind::DESCRIPTORS_LOW, server::low_descriptors(picture.descriptors)),
        (kind::NEAR_MAX_PENDING, server::laggards(picture)),
        (kind::CONSUMER_STALLED, streams::stalled_consumers(picture, grace)),
        (kind::STREAM_WITHOUT_CONSUMERS, streams::without_consumers(picture)),
        (kind::STREAM_HELD_BACK, streams::held_back(picture, grace)),
        (kind::HOT_SHARD, server::hot_shards(&picture.shards)),
        (kind::NO_INTEREST, server::no_interest(picture)),
    ] {
        verdict.counts.insert(name, findings.len());
        let warn = |(summary, about)| Warning { kind: name, summary, advice, about };
        verdict.warnings.extend(findings.into_iter().take(LISTED_MAX).map(warn));
    }
    verdict
}

/// `1 message`, `12,000 messages`.
fn counted(count: u64, noun: &str) -> String {
    let digits = count.to_string();
    let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
    format!("{} {noun}{}", Vec::from_iter(groups).join(","), if count == 1 { "" } else { "s" })
}

/// `1h0m5s`.
fn spelled(duration: Duration) -> String {
    super::varz::uptime(duration)
}
