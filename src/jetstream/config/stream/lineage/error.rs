//! Why a mirror or a source is refused.

use self::LineageError::*;
use self::Role::{Mirror, Sourcing};
use super::SOURCES_MAX;
use crate::jetstream::api::ApiError;
use crate::jetstream::config::stream::source::API;
use crate::subject::TransformError;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Mirror,
    Sourcing,
}

pub enum LineageError {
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
