//! One origin's configuration, in the forms that asking for its messages and storing them need.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::ledger::{Position, SourceId};
use crate::jetstream::api::Moment;
use crate::jetstream::config::{Source, short_hash};
use crate::jetstream::stream::Charter;
use crate::jetstream::stream::rules::Mapping;

const HEARTBEAT_NANOS: u64 = 1_000_000_000;
const INACTIVITY_NANOS: u64 = 10_000_000_000;
const ACK_WAIT_NANOS: u64 = 22 * 3600 * 1_000_000_000;

pub struct Terms {
    pub source: Source,
    pub is_mirror: bool,
    pub id: SourceId,
    pub identity: String,
    /// The user's, or the name that we ask for. An origin adds to that unless it makes it durable.
    pub consumer: String,
    pub mappings: Vec<Mapping>,
    /// Tells the origin's operator whose consumer it is.
    metadata: Value,
}

/// Where a new consumer is to begin.
pub enum Start {
    AsConfigured,
    AfterSeq(Position),
    AfterTime(Position),
}

impl Terms {
    /// The names are those that nats-server would choose, so a stream that moves between the two
    /// finds its durable consumers again.
    pub fn of(charter: &Charter, domain: &str) -> Vec<Self> {
        let (config, account) = (&charter.config, &charter.account);
        let is_mirror = config.mirror.is_some();
        let kind = if is_mirror { "mirror" } else { "src" };
        let mut metadata = json!({
            format!("_nats.{kind}.stream"): config.name,
            format!("_nats.{kind}.acc"): account,
        });
        let mut owner = format!("{} {account}", config.name);
        if !domain.is_empty() {
            metadata[format!("_nats.{kind}.domain")] = domain.into();
            owner = format!("{owner} {domain}");
        }
        let owner = short_hash(&owner);
        let mut uses = BTreeMap::<&str, usize>::new();
        config.origins().for_each(|source| *uses.entry(&source.name).or_default() += 1);
        let terms = |source: &Source| {
            let identity = source.identity();
            let consumer = match &source.consumer {
                Some(consumer) => consumer.name.clone(),
                None if is_mirror => format!("JS_MIRROR_{owner}"),
                None if uses[&*source.name] == 1 => format!("JS_SRC_{}", short_hash(&owner)),
                None => format!("JS_SRC_{}", short_hash(&format!("{owner} {identity}"))),
            };
            let transforms = source.subject_transforms.iter();
            Self {
                source: source.clone(),
                is_mirror,
                id: SourceId::of(identity.as_bytes()),
                identity,
                consumer,
                mappings: transforms.filter_map(|it| Mapping::new(&it.src, &it.dest)).collect(),
                metadata: metadata.clone(),
            }
        };
        config.origins().map(terms).collect()
    }

    pub fn is_same(&self, other: &Self) -> bool {
        self.source == other.source && self.consumer == other.consumer
    }

    pub fn role(&self) -> &'static str {
        if self.is_mirror { "mirror" } else { "source" }
    }

    /// The subject of the call that deletes its consumer, unless that is the user's.
    pub fn deletion(&self) -> Option<String> {
        let Self { source, consumer, .. } = self;
        let is_ours = source.consumer.is_none();
        is_ours.then(|| format!("{}.CONSUMER.DELETE.{}.{consumer}", source.api(), source.name))
    }

    /// The subject of the call that sets a consumer called `name` going.
    pub fn call(&self, name: &str) -> String {
        let (api, stream) = (self.source.api(), &self.source.name);
        match self.filters()[..] {
            _ if self.source.consumer.is_some() => format!("{api}.CONSUMER.RESET.{stream}.{name}"),
            // So that permissions and exports can go by the filter.
            [filter] => format!("{api}.CONSUMER.CREATE.{stream}.{name}.{filter}"),
            _ => format!("{api}.CONSUMER.CREATE.{stream}"),
        }
    }

    /// `token` makes it unique, unless the user has chosen it.
    pub fn deliver_subject(&self, token: &str) -> String {
        let prefix = self.source.external.as_ref().map(|it| &*it.deliver);
        let prefix = prefix.filter(|prefix| !prefix.is_empty()).unwrap_or("$JS");
        match &self.source.consumer {
            Some(consumer) => consumer.deliver_subject.clone(),
            None => format!("{prefix}.{}.{token}", if self.is_mirror { 'M' } else { 'S' }),
        }
    }

    /// The request for a consumer that delivers each message once, in order, and goes when we do.
    pub fn creation(&self, name: &str, deliver_subject: &str, start: Start) -> Value {
        let mut config = json!({
            "name": name,
            "deliver_subject": deliver_subject,
            "deliver_policy": "all",
            "ack_policy": "none",
            "ack_wait": ACK_WAIT_NANOS,
            "max_deliver": 1,
            "replay_policy": "instant",
            "idle_heartbeat": HEARTBEAT_NANOS,
            "flow_control": true,
            "direct": true,
            "inactive_threshold": INACTIVITY_NANOS,
            "metadata": self.metadata,
        });
        let (seq, time) = match start {
            Start::AsConfigured => (self.source.opt_start_seq, self.source.opt_start_time),
            Start::AfterSeq(last) => (last.seq.0.saturating_add(1), None),
            Start::AfterTime(last) => (0, Some(Moment::from(last.instant_after()))),
        };
        if seq > 0 {
            config["deliver_policy"] = "by_start_sequence".into();
            config["opt_start_seq"] = seq.into();
        } else if let Some(time) = time {
            config["deliver_policy"] = "by_start_time".into();
            config["opt_start_time"] = json!(time);
        }
        match &self.filters()[..] {
            [] => {}
            [filter] => config["filter_subject"] = (*filter).into(),
            filters => config["filter_subjects"] = filters.into(),
        }
        json!({ "stream_name": self.source.name, "config": config })
    }

    /// None if the user has given none.
    fn filters(&self) -> Vec<&str> {
        let Source { filter_subject, subject_transforms, .. } = &self.source;
        let is_filtered =
            !filter_subject.is_empty() || subject_transforms.iter().any(|it| !it.src.is_empty());
        if is_filtered { self.source.filters() } else { Vec::new() }
    }
}
