//! The permissions and limits that a user's JWT carries, or that a scoped key sets for it.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::Deserialize;

use super::network::Network;
use super::subjects;
use super::token::{JwtError, ensure};
use super::windows::{Schedule, Window};
use crate::access::spec::{ConnectionType, PermissionsSpec, ResponseRule, Rules};

pub const UNLIMITED: i64 = -1;

const RESPONSE_TIME_DEFAULT: Duration = Duration::from_secs(120);

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Terms {
    #[serde(flatten)]
    pub permissions: Permissions,
    src: Networks,
    times: Vec<Window>,
    times_location: String,
    /// What an absent limit means depends on where the terms stand.
    pub subs: Option<i64>,
    pub payload: Option<i64>,
    data: Option<i64>,
    pub bearer_token: bool,
    pub proxy_required: bool,
    allowed_connection_types: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Permissions {
    r#pub: Lists,
    sub: Lists,
    resp: Option<Responses>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Lists {
    allow: Vec<String>,
    deny: Vec<String>,
}

/// Zero asks for the default, and less for no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Responses {
    max: i64,
    /// In nanoseconds.
    ttl: i64,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(untagged)]
enum Networks {
    List(Vec<String>),
    /// Version 1 separates them with commas.
    Text(String),
}

impl Default for Networks {
    fn default() -> Self {
        Self::List(Vec::new())
    }
}

impl Terms {
    pub fn check(&self) -> Result<(), JwtError> {
        self.permissions.check()?;
        self.networks()?;
        self.schedule().map(drop)
    }

    /// Whether they say nothing at all. Even a limit of "unlimited" says something.
    pub fn are_blank(&self) -> bool {
        let Self { subs, payload, data, .. } = *self;
        [subs, payload, data].into_iter().flatten().all(|limit| limit == 0)
            && *self == Self { subs, payload, data, ..Self::default() }
    }

    /// Empty allows all.
    pub fn networks(&self) -> Result<Vec<Network>, JwtError> {
        let networks: Option<_> = match &self.src {
            Networks::List(list) => list.iter().map(|text| Network::parse(text)).collect(),
            Networks::Text(text) => {
                let items = text.split(',').map(str::trim).filter(|item| !item.is_empty());
                items.map(Network::parse).collect()
            }
        };
        networks.ok_or_else(|| JwtError::Invalid("a source network is not in CIDR form".into()))
    }

    /// `None` allows all times.
    pub fn schedule(&self) -> Result<Option<Schedule>, JwtError> {
        (!self.times.is_empty())
            .then(|| Schedule::new(&self.times, &self.times_location))
            .transpose()
    }

    /// Empty allows all, so a list of nothing but unknown types is `None`.
    pub fn connection_types(&self) -> Option<BTreeSet<ConnectionType>> {
        let named = &self.allowed_connection_types;
        let known =
            BTreeSet::from_iter(named.iter().filter_map(|name| ConnectionType::named(name)));
        (named.is_empty() || !known.is_empty()).then_some(known)
    }
}

impl Permissions {
    pub fn check(&self) -> Result<(), JwtError> {
        let fit = |lists: &Lists, takes_queue| {
            lists.allow.iter().chain(&lists.deny).all(|entry| is_entry(entry, takes_queue))
        };
        ensure(fit(&self.r#pub, false), "a publish permission is not a subject")?;
        ensure(fit(&self.sub, true), "a subscribe permission is not a subject and a queue")
    }

    /// `None` if they restrict nothing.
    pub fn spec(&self) -> Option<PermissionsSpec> {
        let rules = |Lists { allow, deny }: Lists, closed: bool| Rules {
            allow: (closed || !allow.is_empty()).then_some(allow),
            deny,
        };
        (*self != Self::default()).then(|| PermissionsSpec {
            // Leave to respond ends the leave to publish anywhere.
            publish: rules(self.r#pub.clone(), self.resp.is_some()),
            subscribe: rules(self.sub.clone(), false),
            responses: self.resp.map(|Responses { max, ttl }| ResponseRule {
                max_messages: u64::try_from(max).ok().map(|max| max.max(1)),
                expires: match ttl {
                    0 => Some(RESPONSE_TIME_DEFAULT),
                    _ => u64::try_from(ttl).ok().map(Duration::from_nanos),
                },
            }),
        })
    }
}

pub fn is_entry(entry: &str, takes_queue: bool) -> bool {
    entry.splitn(if takes_queue { 2 } else { 1 }, ' ').all(subjects::is_well_formed)
}

/// In a JWT, zero is a limit like any other.
pub fn limit(number: i64) -> Option<usize> {
    (number != UNLIMITED).then(|| usize::try_from(number).unwrap_or(0))
}
