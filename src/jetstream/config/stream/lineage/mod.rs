//! What a stream may mirror or source, in the order in which nats-server finds fault.

mod error;

use std::collections::BTreeSet;

use self::error::LineageError::{self, *};
use self::error::Role::{self, Mirror, Sourcing};
use super::StreamConfig;
use super::error::StreamConfigError;
use super::source::{API, Source};
use super::subjects::{or_all, overlap};
use crate::jetstream::api::ApiError;
use crate::jetstream::config::clash::{TooMany, first_clash, is_affordable};
use crate::jetstream::config::{ensure, is_valid_subject};
use crate::subject::overlap::{contains, intersection};
use crate::subject::{Transform, is_gateways_own, is_literal, is_rafts_own, is_valid_name};

/// Each has a consumer at its origin, and a few subscriptions here.
const SOURCES_MAX: usize = 10_000;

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
