//! The answers about streams that the directory gives itself: to changes, and pages of names and infos.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::jetstream::api::{ApiError, Call, Verb, is_default};
use crate::jetstream::context::World;
use crate::jetstream::stream::StreamInfo;
use crate::subject::{Pattern, PatternTree};

pub const NAMES_MAX: usize = 1024;
pub const INFOS_MAX: usize = 256;

#[derive(Serialize)]
pub struct Changed<'a> {
    #[serde(flatten)]
    info: Box<StreamInfo>,
    #[serde(skip_serializing_if = "is_default")]
    did_create: bool,
    #[serde(skip_serializing_if = "str::is_empty")]
    domain: &'a str,
}

#[derive(Serialize)]
pub struct Listed<'a> {
    #[serde(flatten)]
    pub info: &'a StreamInfo,
    #[serde(skip_serializing_if = "str::is_empty")]
    pub domain: &'a str,
}

#[derive(Serialize)]
pub struct Page<T> {
    total: usize,
    offset: usize,
    limit: usize,
    pub streams: T,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PageRequest {
    offset: i64,
    subject: String,
}

impl<'a> Changed<'a> {
    pub fn new(info: Box<StreamInfo>, call: &Call, domain: &'a str) -> Self {
        let did_create = call.verb == Verb::StreamCreate;
        // nats-server leaves it out of the answer to a create.
        Self { info, did_create, domain: if did_create { "" } else { domain } }
    }
}

impl<T> Page<T> {
    pub fn of<U>(&self, streams: U) -> Page<U> {
        Page { total: self.total, offset: self.offset, limit: self.limit, streams }
    }
}

impl<Id: Copy + Ord> Page<Vec<Id>> {
    /// The one that `call` asks for, by name.
    pub fn asked<'a>(
        call: &Call,
        limit: usize,
        names: &BTreeMap<String, Id>,
        subjects: &PatternTree<Id>,
        name_if_shown: impl Fn(Id) -> Option<&'a str>,
        world: &World,
    ) -> Result<Self, ApiError> {
        let PageRequest { offset, subject } = call.request(world)?.unwrap_or_default();
        let is_shown = |id: &Id| name_if_shown(*id).is_some();
        let mut streams = Vec::new();
        if subject.is_empty() {
            streams.extend(names.values().copied().filter(is_shown));
        } else if Pattern::parse(subject.as_bytes()).is_some() {
            let meeting: BTreeSet<_> = subjects.meeting(subject.as_bytes()).collect();
            streams.extend(meeting.into_iter().filter(is_shown));
            streams.sort_by_cached_key(|&id| name_if_shown(id));
        }
        let total = streams.len();
        let offset = offset.clamp(0, total as i64) as usize;
        streams.drain(..offset);
        streams.truncate(limit);
        Ok(Self { total, offset, limit, streams })
    }

    /// With nats-server's `null` for none.
    pub fn names<'a>(&self, name: impl Fn(&Id) -> &'a str) -> Page<Option<Vec<&'a str>>> {
        self.of((!self.streams.is_empty()).then(|| self.streams.iter().map(name).collect()))
    }
}
