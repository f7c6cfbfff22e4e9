//! Why a stream's configuration is refused.

use std::borrow::Cow;
use std::time::Duration;

use super::settle::REPLICAS_MAX;
use crate::jetstream::api::ApiError;
use crate::jetstream::config::{DESCRIPTION_LEN_MAX, NAME_LEN_MAX, metadata};
use crate::protocol::format_duration;
use crate::subject::TransformError;

#[derive(Debug)]
pub enum StreamConfigError {
    /// Holds what the server would have had to change.
    Pedantic(&'static str),
    PedanticLimit(&'static str),
    InvalidName,
    NameTooLong,
    DescriptionTooLong,
    MetadataTooLarge,
    TooManyReplicas,
    NegativeReplicas,
    NegativeMaxAge,
    ShortMaxAge,
    NegativeWindow,
    WindowOverMaxAge,
    WindowOverLimit(Duration),
    ShortWindow,
    RollupWithoutPurge,
    PerSubjectWithoutDiscardNew,
    PerSubjectWithoutLimit,
    /// Holds why counters, markers or schedules cannot be had so.
    Publishing(&'static str),
    AsyncInMemory,
    AsyncReplicated,
    AsyncAtomic,
    InvalidSubject,
    CapturesAll,
    CapturesApi(&'static str),
    SubjectsOverlap(String, String),
    TooManySubjects,
    TransformSource(String),
    TransformDestination(TransformError),
    RepublishTooLong,
    RepublishReserved(&'static str),
    RepublishCycle,
    RepublishTransform(String, String),
    PreferredServer,
    CreatedSealed,
    MirrorDirect,
    Renamed,
    TtlWithdrawn,
    /// Holds what it may not do.
    Update(&'static str),
}

impl From<StreamConfigError> for ApiError {
    fn from(error: StreamConfigError) -> Self {
        use StreamConfigError::*;
        match error {
            Pedantic(why) => Self::new(400, 10157, format!("pedantic mode: {why}")),
            PedanticLimit(field) => {
                Self::new(400, 10157, format!("pedantic mode: {field} must be set to -1"))
            }
            InvalidName => {
                invalid("stream name is required and can not contain '.', '*', '>', '\\', '/'")
            }
            NameTooLong => {
                invalid(format!("stream name is too long, maximum allowed is {NAME_LEN_MAX}"))
            }
            DescriptionTooLong => invalid(format!(
                "stream description is too long, maximum allowed is {DESCRIPTION_LEN_MAX}"
            )),
            MetadataTooLarge => invalid(format!(
                "stream metadata exceeds maximum size of {} bytes",
                metadata::LEN_MAX
            )),
            TooManyReplicas => invalid(format!("maximum replicas is {REPLICAS_MAX}")),
            NegativeReplicas => Self::new(400, 10133, "replicas count cannot be negative"),
            NegativeMaxAge => invalid("max age can not be negative"),
            ShortMaxAge => invalid("max age needs to be >= 100ms"),
            NegativeWindow => invalid("duplicates window can not be negative"),
            WindowOverMaxAge => invalid("duplicates window can not be larger then max age"),
            WindowOverLimit(limit) => invalid(format!(
                "duplicates window can not be larger then server limit of {}",
                format_duration(limit)
            )),
            ShortWindow => invalid("duplicates window needs to be >= 100ms"),
            RollupWithoutPurge => invalid("roll-ups require the purge permission"),
            PerSubjectWithoutDiscardNew => {
                invalid("discard new per subject requires discard new policy to be set")
            }
            PerSubjectWithoutLimit => {
                invalid("discard new per subject requires max msgs per subject > 0")
            }
            Publishing(why) => invalid(why),
            AsyncInMemory => invalid("async persist mode is only supported on file storage"),
            AsyncReplicated => invalid("async persist mode is not supported on replicated streams"),
            AsyncAtomic => invalid("async persist mode is not supported with atomic batch publish"),
            InvalidSubject => invalid("invalid subject"),
            CapturesAll => invalid("capturing all subjects requires no-ack to be true"),
            CapturesApi(api) => {
                invalid(format!("subjects that overlap with {api} api require no-ack to be true"))
            }
            SubjectsOverlap(one, other) => {
                invalid(format!("subject {one:?} overlaps with {other:?}"))
            }
            TooManySubjects => invalid("too many subjects have wildcards where others differ"),
            TransformSource(source) => {
                Self::new(400, 10155, format!("stream transform source: invalid subject {source}"))
            }
            TransformDestination(error) => {
                Self::new(400, 10156, format!("stream transform: {error}"))
            }
            RepublishTooLong => invalid("republish destination is too long for so many subjects"),
            RepublishReserved(what) => {
                invalid(format!("republish destination is reserved for {what}"))
            }
            RepublishCycle => {
                invalid("stream configuration for republish destination forms a cycle")
            }
            RepublishTransform(from, to) => invalid(format!(
                "stream configuration for republish with transform from '{from}' to '{to}' not valid"
            )),
            PreferredServer => invalid("preferred server not permitted in placement"),
            CreatedSealed => invalid("stream configuration for create can not be sealed"),
            MirrorDirect => invalid("stream has no mirror but does have mirror direct"),
            Renamed => invalid("stream configuration name must match original"),
            TtlWithdrawn => invalid("message TTL status can not be disabled"),
            Update(change) => invalid(format!("stream configuration update can not {change}")),
        }
    }
}

fn invalid(description: impl Into<Cow<'static, str>>) -> ApiError {
    ApiError::new(500, 10052, description)
}
