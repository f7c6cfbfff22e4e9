//! What a stream may mirror or source, in the order in which nats-server finds fault.

use std::collections::BTreeSet;

use self::LineageError::*;
use self::Role::{Mirror, Sourcing};
use super::StreamConfig;
use super::error::StreamConfigError;
use super::source::{API, Source, or_all};
use crate::jetstream::api::ApiError;
use crate::jetstream::config::clash::{TooMany, first_clash, is_affordable};
use crate::jetstream::config::{ensure, is_valid_subject};
use crate::subject::overlap::{contains, intersection};
use crate::subject::{
    Transform, TransformError, is_gateways_own, is_literal, is_rafts_own, is_valid_name,
};

/// Each has a consumer at its origin, and a few subscriptions here.
const SOURCES_MAX: usize = 10_000;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Mirror,
    Sourcing,
}

enum LineageError {
    MirrorWithFirstSeq,
    MirrorWithSubjects,
    MirrorWithSources,
    MirrorWithCounters,
    MirrorWithAtomicBatches,
    MirrorWithFastBatches,
    MirrorWithMarkers,
    MirrorChanged,
    TooManySources,
    DuplicateSource,
    DuplicateConsumer,
    WithSchedules(Role),
    InvalidName(Role),
    InvalidConsumer(Role),
    FilterAndTransforms(Role),
    InvalidFilter(Role, String),
    InvalidTransformSource(Role, String),
    InvalidTransform(Role, TransformError),
    FiltersOverlap(Role),
    SmallerMessages(Role),
    InvalidDeliverPrefix(String),
    DeliverPrefixOverlaps(String, String),
    InvalidApiPrefix(String),
    OwnApiPrefix,
    Cycle,
}

impl StreamConfig {
    /// The checks that need no other stream.
    pub(super) fn check_origins(&self) -> Result<(), ApiError> {
        self.mirror.iter().try_for_each(|mirror| self.check_mirror(mirror))?;
        self.check_sources()?;
        for external in self.origins().filter_map(|it| it.external.as_ref()) {
            let is_prefix = |prefix: &str| prefix.is_empty() || is_publishable(prefix);
            ensure(is_prefix(&external.deliver), InvalidDeliverPrefix(external.deliver.clone()))?;
            ensure(is_prefix(&external.api), InvalidApiPrefix(external.api.clone()))?;
            ensure(external.api != API, OwnApiPrefix)?;
        }
        Ok(())
    }

    /// Holds a settled configuration against the account's streams, which `find` knows by name. An
    /// origin need not exist yet.
    pub fn settle_origins<'a>(
        mut self,
        is_pedantic: bool,
        find: impl Fn(&str) -> Option<&'a Self>,
    ) -> Result<Self, ApiError> {
        let role = if self.mirror.is_some() { Mirror } else { Sourcing };
        let names: BTreeSet<_> = self.local_origins().map(|it| &*it.name).collect();
        let origins: Vec<_> = names.into_iter().filter_map(&find).collect();
        for origin in &origins {
            let fits = self.max_msg_size < 0 || origin.max_msg_size <= self.max_msg_size;
            ensure(fits, SmallerMessages(role))?;
        }
        if let (Mirror, [origin]) = (role, &origins[..]) {
            let why = "origin stream has direct get set, mirror has it disabled";
            let agrees = self.mirror_direct == origin.allow_direct;
            ensure(agrees || !is_pedantic, StreamConfigError::Pedantic(why))?;
            self.mirror_direct = origin.allow_direct;
        }
        self.check_deliver_prefixes(&origins)?;
        ensure(!self.is_its_own_origin(find), Cycle)?;
        Ok(self)
    }

    /// A mirror can only be promoted, by an update that has none.
    pub(super) fn check_mirror_update(&self, old: &Self) -> Result<(), ApiError> {
        Ok(ensure(self.mirror.is_none() || self.mirror == old.mirror, MirrorChanged)?)
    }

    fn check_mirror(&self, mirror: &Source) -> Result<(), ApiError> {
        ensure(self.first_seq == 0, MirrorWithFirstSeq)?;
        ensure(self.subjects.is_empty(), MirrorWithSubjects)?;
        ensure(self.sources.is_empty(), MirrorWithSources)?;
        ensure(!self.allow_msg_counter, MirrorWithCounters)?;
        ensure(!self.allow_atomic, MirrorWithAtomicBatches)?;
        ensure(!self.allow_batched, MirrorWithFastBatches)?;
        ensure(!self.allow_msg_schedules, WithSchedules(Mirror))?;
        mirror.check_consumer(Mirror)?;
        mirror.check_filters(Mirror)?;
        ensure(self.subject_delete_marker_ttl.0 <= 0, MirrorWithMarkers)?;
        Ok(ensure(is_valid_name(&mirror.name), InvalidName(Mirror))?)
    }

    fn check_sources(&self) -> Result<(), ApiError> {
        ensure(self.sources.is_empty() || !self.allow_msg_schedules, WithSchedules(Sourcing))?;
        ensure(self.sources.len() <= SOURCES_MAX, TooManySources)?;
        let (mut identities, mut consumers) = (BTreeSet::new(), BTreeSet::new());
        for source in &self.sources {
            ensure(is_valid_name(&source.name), InvalidName(Sourcing))?;
            ensure(identities.insert(source.identity()), DuplicateSource)?;
            source.check_filters(Sourcing)?;
            source.check_consumer(Sourcing)?;
            if let Some(consumer) = &source.consumer {
                let is_new = consumers.insert((source.api(), &source.name, &consumer.name));
                ensure(is_new, DuplicateConsumer)?;
            }
        }
        Ok(())
    }

    /// What is delivered from afar must not land in an origin that is here.
    fn check_deliver_prefixes(&self, origins: &[&Self]) -> Result<(), ApiError> {
        let externals = self.origins().filter_map(|it| it.external.as_ref());
        let prefixes: BTreeSet<_> = externals.map(|it| &*it.deliver).collect();
        let prefixes: Vec<_> = prefixes.into_iter().filter(|it| !it.is_empty()).collect();
        // Only a subject that ends in `>` can match itself under a prefix.
        let subjects = origins.iter().flat_map(|it| &it.subjects).filter(|it| it.ends_with('>'));
        let subjects: Vec<_> = subjects.cloned().collect();
        ensure(is_affordable(&prefixes.concat(), &subjects), StreamConfigError::TooManySubjects)?;
        for prefix in prefixes {
            if let Some(it) = subjects.iter().find(|it| overlap(it, &format!("{prefix}.{it}"))) {
                return Err(DeliverPrefixOverlaps(prefix.into(), it.clone()).into());
            }
        }
        Ok(())
    }

    /// As in nats-server, the source that closes a ring does not count if it has a filter which
    /// misses the subjects of its own stream.
    fn is_its_own_origin<'a>(&self, find: impl Fn(&str) -> Option<&'a Self>) -> bool {
        let (mut seen, mut upstream) = (BTreeSet::new(), vec![self]);
        while let Some(stream) = upstream.pop() {
            for origin in stream.local_origins() {
                let filter = &origin.filter_subject;
                if origin.name != self.name {
                    upstream.extend(find(&origin.name).filter(|it| seen.insert(&it.name)));
                } else if stream.mirror.is_some()
                    || filter.is_empty()
                    || stream.subjects.iter().any(|subject| overlap(subject, filter))
                {
                    return true;
                }
            }
        }
        false
    }

    fn local_origins(&self) -> impl Iterator<Item = &Source> {
        self.origins().filter(|origin| origin.external.is_none())
    }
}

impl Source {
    /// A consumer that the user has made has its own start and filter.
    fn check_consumer(&self, role: Role) -> Result<(), LineageError> {
        let is_sound = self.consumer.as_ref().is_none_or(|consumer| {
            is_valid_name(&consumer.name)
                && is_publishable(&consumer.deliver_subject)
                && self.opt_start_seq == 0
                && self.opt_start_time.is_none()
                && self.filter_subject.is_empty()
        });
        ensure(is_sound, InvalidConsumer(role))
    }

    fn check_filters(&self, role: Role) -> Result<(), ApiError> {
        let (filter, transforms) = (&self.filter_subject, &self.subject_transforms);
        ensure(filter.is_empty() || transforms.is_empty(), FilterAndTransforms(role))?;
        ensure(is_valid_subject(or_all(filter)), InvalidFilter(role, filter.clone()))?;
        for transform in transforms {
            let source = or_all(&transform.src);
            ensure(is_valid_subject(source), InvalidTransformSource(role, source.into()))?;
            if !transform.dest.is_empty() {
                Transform::new(source, &transform.dest).map_err(|it| InvalidTransform(role, it))?;
            }
        }
        let filters: Vec<_> = self.filters().into_iter().map(String::from).collect();
        let clash = first_clash(&filters, |one, other| match role {
            Mirror => intersection(one, other).is_some(),
            Sourcing => contains(one, other) || contains(other, one),
        });
        let clash = clash.map_err(|TooMany| StreamConfigError::TooManySubjects)?;
        Ok(ensure(clash.is_none(), FiltersOverlap(role))?)
    }
}

fn is_publishable(subject: &str) -> bool {
    let prefix = format!("{subject}.").into_bytes();
    let is_reserved = is_gateways_own(&prefix) || is_rafts_own(&prefix);
    is_valid_subject(subject) && is_literal(subject.as_bytes()) && !is_reserved
}

fn overlap(one: &str, other: &str) -> bool {
    intersection(one.as_bytes(), other.as_bytes()).is_some()
}

impl From<LineageError> for ApiError {
    fn from(error: LineageError) -> Self {
        let refusal =
            |err_code, description: &str| Self::new(400, err_code, description.to_owned());
        let invalid = |description: &str| Self::new(500, 10052, description.to_owned());
        let either = |role, [mirror, source]: [u16; 2], words: &str| match role {
            Mirror => refusal(mirror, &words.replacen("ROLE", "mirror", 1)),
            Sourcing => refusal(source, &words.replacen("ROLE", "source", 1)),
        };
        match error {
            MirrorWithFirstSeq => {
                refusal(10143, "stream mirrors can not have first sequence configured")
            }
            MirrorWithSubjects => refusal(10034, "stream mirrors can not contain subjects"),
            MirrorWithSources => {
                refusal(10031, "stream mirrors can not also contain other sources")
            }
            MirrorWithCounters => refusal(10173, "stream mirrors can not also calculate counters"),
            MirrorWithAtomicBatches => {
                refusal(10198, "stream mirrors can not also use atomic publishing")
            }
            MirrorWithFastBatches => {
                refusal(10209, "stream mirrors can not also use batch publishing")
            }
            MirrorWithMarkers => invalid("subject delete markers forbidden on mirrors"),
            MirrorChanged => refusal(10055, "stream mirror configuration can not be updated"),
            TooManySources => invalid(&format!("maximum sources is {SOURCES_MAX}")),
            DuplicateSource => refusal(10140, "duplicate source configuration detected"),
            DuplicateConsumer => refusal(10216, "duplicate stream source consumer detected"),
            WithSchedules(Mirror) => {
                refusal(10186, "stream mirrors can not also schedule messages")
            }
            WithSchedules(Sourcing) => {
                refusal(10187, "stream source can not also schedule messages")
            }
            InvalidName(Mirror) => refusal(10142, "mirrored stream name is invalid"),
            InvalidName(Sourcing) => refusal(10141, "sourced stream name is invalid"),
            InvalidConsumer(role) => {
                either(role, [10213, 10215], "stream ROLE consumer config is invalid")
            }
            FilterAndTransforms(role) => either(
                role,
                [10150, 10144],
                "ROLE with multiple subject transforms cannot also have a single subject filter",
            ),
            InvalidFilter(role, filter) => {
                let whose = if role == Mirror { "mirror" } else { "source:" };
                let words = format!("subject filter '{filter}' for the {whose} invalid subject");
                Self::new(500, 10049, words)
            }
            InvalidTransformSource(role, source) => {
                let words = format!("ROLE transform source: invalid subject {source}");
                either(role, [10151, 10145], &words)
            }
            InvalidTransform(role, error) => {
                either(role, [10154, 10146], &format!("ROLE transform: {error}"))
            }
            FiltersOverlap(Mirror) => refusal(10152, "mirror subject filters can not overlap"),
            FiltersOverlap(Sourcing) => refusal(10147, "source filters can not overlap"),
            SmallerMessages(Mirror) => {
                refusal(10030, "stream mirror must have max message size >= source")
            }
            SmallerMessages(Sourcing) => {
                refusal(10046, "stream source must have max message size >= target")
            }
            InvalidDeliverPrefix(prefix) => refusal(
                10024,
                &format!("stream external delivery prefix {prefix} must not contain wildcards"),
            ),
            DeliverPrefixOverlaps(prefix, subject) => refusal(
                10022,
                &format!(
                    "stream external delivery prefix {prefix} overlaps with stream subject {subject}"
                ),
            ),
            InvalidApiPrefix(prefix) => invalid(&format!(
                "stream external api prefix {prefix:?} must be a valid subject without wildcards"
            )),
            OwnApiPrefix => refusal(
                10021,
                &format!("stream external api prefix {API} must not overlap with {API}"),
            ),
            Cycle => invalid("detected cycle"),
        }
    }
}
