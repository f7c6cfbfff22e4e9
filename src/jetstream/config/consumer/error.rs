//! Why a consumer's configuration is refused.

use std::time::Duration;

use crate::jetstream::api::ApiError;
use crate::jetstream::config::{DESCRIPTION_LEN_MAX, NAME_LEN_MAX, metadata};
use crate::protocol::format_duration;

#[derive(Debug)]
pub enum ConsumerConfigError {
    /// Holds what the server would have had to change.
    Pedantic(&'static str),
    PedanticLimit(&'static str),
    PedanticNegative(&'static str),
    InvalidName(&'static str),
    NameTooLong,
    NamesDiffer,
    DescriptionTooLong,
    MetadataTooLarge,
    Replicated,
    ReplicasOverStream,
    ReplicasUnlikeStream,
    NegativeReplicas,
    NegativeBackoff,
    NegativeAckWait,
    BackoffOverMaxDeliver,
    DeliverToWildcard,
    InvalidDeliverSubject,
    DeliverCycle,
    PushWithMaxWaiting,
    MaxAckPendingWithoutAcks,
    ShortHeartbeat,
    FlowControlWithoutHeartbeat,
    PullWithoutAcks,
    PullWithRateLimit,
    PullWithHeartbeat,
    PullWithFlowControl,
    ShortMaxExpires,
    MaxBatchOverLimit(u64),
    MaxAckPendingOverLimit(u64),
    BothFilterFields,
    EmptyFilter,
    InvalidFilter,
    FiltersOverlap,
    TooManyFilters,
    /// Holds the deliver policy, and what it has no use for.
    StartGiven(&'static str, &'static str),
    /// Holds the deliver policy, and what it needs.
    StartMissing(&'static str, &'static str),
    InvalidSampling,
    InactiveThresholdOverLimit(Duration),
    FlowAcksWithoutPush,
    FlowAcksWithoutFlowControl,
    FlowAcksHeartbeat,
    FlowAcksWithoutLimit,
    FlowAcksWithWait,
    FlowAcksWithMaxDeliver,
    DirectWithoutPush,
    DirectDurable,
    PushWithPriority,
    PolicyWithoutGroups,
    GroupsWithoutPolicy,
    TimeoutWithoutPolicy,
    EmptyGroupName,
    InvalidGroupName,
    /// Holds what may not change.
    Update(&'static str),
    PullToPush,
    PushToPull,
}

impl From<ConsumerConfigError> for ApiError {
    fn from(error: ConsumerConfigError) -> Self {
        use ConsumerConfigError::*;
        match error {
            Pedantic(why) => Self::new(400, 10157, format!("pedantic mode: {why}")),
            PedanticLimit(field) => {
                Self::new(400, 10157, format!("pedantic mode: {field} must be set to -1"))
            }
            PedanticNegative(field) => {
                Self::new(400, 10157, format!("pedantic mode: {field} must not be negative"))
            }
            InvalidName(which) => Self::new(
                500,
                10052,
                format!("consumer {which} can not contain '.', '*', '>', '\\', '/'"),
            ),
            NameTooLong => Self::new(
                400,
                10102,
                format!("consumer name is too long, maximum allowed is {NAME_LEN_MAX}"),
            ),
            NamesDiffer => Self::new(
                400,
                10132,
                "Consumer Durable and Name have to be equal if both are provided",
            ),
            DescriptionTooLong => Self::new(
                400,
                10107,
                format!(
                    "consumer description is too long, maximum allowed is {DESCRIPTION_LEN_MAX}"
                ),
            ),
            MetadataTooLarge => Self::new(
                400,
                10135,
                format!("consumer metadata exceeds maximum size of {}KB", metadata::LEN_MAX / 1024),
            ),
            Replicated => Self::new(500, 10074, "replicas > 1 not supported in non-clustered mode"),
            ReplicasOverStream => {
                Self::new(400, 10126, "consumer config replica count exceeds parent stream")
            }
            ReplicasUnlikeStream => Self::new(
                400,
                10134,
                "consumer config replicas must match interest retention stream's replicas",
            ),
            NegativeReplicas => Self::new(400, 10133, "replicas count cannot be negative"),
            NegativeBackoff => Self::new(400, 10184, "consumer backoff needs to be positive"),
            NegativeAckWait => Self::new(400, 10183, "consumer ack wait needs to be positive"),
            BackoffOverMaxDeliver => {
                Self::new(400, 10116, "max deliver is required to be > length of backoff values")
            }
            DeliverToWildcard => Self::new(400, 10079, "consumer deliver subject has wildcards"),
            InvalidDeliverSubject => Self::new(400, 10112, "invalid push consumer deliver subject"),
            DeliverCycle => Self::new(400, 10081, "consumer deliver subject forms a cycle"),
            PushWithMaxWaiting => {
                Self::new(400, 10080, "consumer in push mode can not set max waiting")
            }
            MaxAckPendingWithoutAcks => {
                Self::new(400, 10082, "consumer requires ack policy for max ack pending")
            }
            ShortHeartbeat => Self::new(400, 10083, "consumer idle heartbeat needs to be >= 100ms"),
            FlowControlWithoutHeartbeat => {
                Self::new(400, 10108, "consumer with flow control also needs heartbeats")
            }
            PullWithoutAcks => Self::new(
                400,
                10084,
                "consumer in pull mode requires explicit ack policy on workqueue stream",
            ),
            PullWithRateLimit => {
                Self::new(400, 10086, "consumer in pull mode can not have rate limit set")
            }
            PullWithHeartbeat => {
                Self::new(400, 10088, "consumer idle heartbeat requires a push based consumer")
            }
            PullWithFlowControl => {
                Self::new(400, 10089, "consumer flow control requires a push based consumer")
            }
            ShortMaxExpires => {
                Self::new(400, 10115, "consumer max request expires needs to be >= 1ms")
            }
            MaxBatchOverLimit(limit) => Self::new(
                400,
                10125,
                format!("consumer max request batch exceeds server limit of {limit}"),
            ),
            MaxAckPendingOverLimit(limit) => Self::new(
                400,
                10121,
                format!("consumer max ack pending exceeds system limit of {limit}"),
            ),
            BothFilterFields => Self::new(
                400,
                10136,
                "consumer cannot have both FilterSubject and FilterSubjects specified",
            ),
            EmptyFilter => {
                Self::new(400, 10139, "consumer filter in FilterSubjects cannot be empty")
            }
            InvalidFilter => Self::new(500, 10052, "invalid subject"),
            FiltersOverlap => Self::new(400, 10138, "consumer subject filters cannot overlap"),
            TooManyFilters => {
                Self::new(500, 10012, "too many filters have wildcards where others differ")
            }
            StartGiven(policy, start) => Self::new(
                400,
                10094,
                format!(
                    "consumer delivery policy is deliver {policy}, but optional start {start} is also set"
                ),
            ),
            StartMissing(policy, needed) => Self::new(
                400,
                10094,
                format!(
                    "consumer delivery policy is deliver {policy}, but optional {needed} is not set"
                ),
            ),
            InvalidSampling => Self::new(
                400,
                10095,
                "failed to parse consumer sampling configuration: not a percentage",
            ),
            InactiveThresholdOverLimit(limit) => {
                let rule = "consumer inactive threshold exceeds system limit";
                Self::new(400, 10153, format!("{rule} of {}", format_duration(limit)))
            }
            FlowAcksWithoutPush => {
                Self::new(400, 10218, "flow control ack policy requires a push based consumer")
            }
            FlowAcksWithoutFlowControl => {
                Self::new(400, 10219, "flow control ack policy requires flow control")
            }
            FlowAcksHeartbeat => {
                Self::new(500, 10052, "flow control ack policy heartbeat needs to be 1s")
            }
            FlowAcksWithoutLimit => {
                Self::new(400, 10220, "flow control ack policy requires max ack pending")
            }
            FlowAcksWithWait => {
                Self::new(400, 10221, "flow control ack policy requires unset ack wait")
            }
            FlowAcksWithMaxDeliver => {
                Self::new(400, 10222, "flow control ack policy requires unset max deliver")
            }
            DirectWithoutPush => {
                Self::new(400, 10090, "consumer direct requires a push based consumer")
            }
            DirectDurable => {
                Self::new(400, 10091, "consumer direct requires an ephemeral consumer")
            }
            PushWithPriority => {
                Self::new(400, 10178, "priority groups can not be used with push consumers")
            }
            PolicyWithoutGroups => Self::new(
                400,
                10159,
                "Setting PriorityPolicy requires at least one PriorityGroup to be set",
            ),
            GroupsWithoutPolicy => {
                Self::new(400, 10196, "consumer can not have priority groups when policy is none")
            }
            TimeoutWithoutPolicy => {
                Self::new(400, 10197, "PinnedTTL cannot be set when PriorityPolicy is none")
            }
            EmptyGroupName => Self::new(400, 10161, "Group name cannot be an empty string"),
            InvalidGroupName => Self::new(
                400,
                10162,
                "Valid priority group name must match A-Z, a-z, 0-9, -_/=)+ and may not exceed 16 characters",
            ),
            Update(what) => Self::new(500, 10012, format!("{what} can not be updated")),
            PullToPush => Self::new(500, 10012, "can not update pull consumer to push based"),
            PushToPull => Self::new(500, 10012, "can not update push consumer to pull based"),
        }
    }
}
