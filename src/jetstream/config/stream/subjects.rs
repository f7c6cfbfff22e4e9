//! What a stream may listen on, and what it may rename and republish that to.

use super::StreamConfig;
use super::error::StreamConfigError::{self, *};
use crate::jetstream::config::clash::{TooMany, first_clash, is_affordable};
use crate::jetstream::config::{ensure, is_valid_subject};
use crate::subject::overlap::{contains, intersection};
use crate::subject::{Transform, is_gateways_own, is_rafts_own};

const ALL: &str = ">";

/// Where a stream's acks would pass for the server's answers: the API's name, its subjects, and
/// those among them that carry only events.
const APIS: [(&str, &[&str], &str); 2] = [
    ("jetstream", &["$JS.>", "$JSC.>", "$NRG.>"], "$JS.EVENT.>"),
    ("system", &["$SYS.>"], "$SYS.ACCOUNT.>"),
];

impl StreamConfig {
    pub(super) fn settle_subjects(&mut self, is_pedantic: bool) -> Result<(), StreamConfigError> {
        if self.subjects.is_empty() && !self.has_origins() {
            self.subjects.push(self.name.clone());
        }
        self.check_subjects()?;
        self.check_transform()?;
        self.settle_republish(is_pedantic)
    }

    fn check_subjects(&self) -> Result<(), StreamConfigError> {
        let clash = first_clash(&self.subjects, |one, other| intersection(one, other).is_some());
        let clash = clash.map_err(|TooMany| TooManySubjects)?;
        for (place, subject) in self.subjects.iter().enumerate() {
            ensure(is_valid_subject(subject), InvalidSubject)?;
            if !self.no_ack {
                ensure(subject != ALL, CapturesAll)?;
                for (api, patterns, events) in APIS {
                    let is_apart = !patterns.iter().any(|pattern| overlap(pattern, subject));
                    let is_events = contains(events.as_bytes(), subject.as_bytes());
                    ensure(is_apart || is_events, CapturesApi(api))?;
                }
            }
            if let Some((_, other)) = clash.filter(|(one, _)| *one == place) {
                return Err(SubjectsOverlap(subject.clone(), self.subjects[other].clone()));
            }
        }
        Ok(())
    }

    fn check_transform(&self) -> Result<(), StreamConfigError> {
        let Some(transform) = &self.subject_transform else { return Ok(()) };
        let source = or_all(&transform.src);
        ensure(is_valid_subject(source), TransformSource(source.into()))?;
        if !transform.dest.is_empty() {
            Transform::new(source, &transform.dest).map_err(TransformDestination)?;
        }
        Ok(())
    }

    fn settle_republish(&mut self, is_pedantic: bool) -> Result<(), StreamConfigError> {
        let Some(republish) = &mut self.republish else { return Ok(()) };
        if republish.src.is_empty() {
            ensure(!is_pedantic, Pedantic("republish source can not be empty"))?;
            republish.src = ALL.into();
        }
        // From `>` to `>` is no cycle if every message is stored under a new name.
        if let (ALL, ALL, Some(transform)) =
            (&*republish.src, &*republish.dest, &self.subject_transform)
            && self.subjects == [&*transform.src]
        {
            ensure(!is_pedantic, Pedantic("implicit republish based on subject transform"))?;
            (republish.src, republish.dest) = (transform.dest.clone(), transform.dest.clone());
        }
        let (source, destination) = (&republish.src, &republish.dest);
        if destination.is_empty() {
            return Ok(());
        }
        ensure(!is_gateways_own(destination.as_bytes()), RepublishReserved("gateways"))?;
        ensure(!is_rafts_own(destination.as_bytes()), RepublishReserved("replication"))?;
        ensure(is_affordable(destination, &self.subjects), RepublishTooLong)?;
        ensure(!self.subjects.iter().any(|it| overlap(it, destination)), RepublishCycle)?;
        let transform = Transform::new(source, destination);
        transform.map(drop).map_err(|_| RepublishTransform(source.clone(), destination.clone()))
    }
}

pub(super) fn or_all(pattern: &str) -> &str {
    if pattern.is_empty() { ALL } else { pattern }
}

pub(super) fn overlap(one: &str, other: &str) -> bool {
    intersection(one.as_bytes(), other.as_bytes()).is_some()
}
