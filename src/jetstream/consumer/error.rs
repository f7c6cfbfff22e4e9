//! Why a call about a consumer is refused, when its configuration is not at fault by itself.

use crate::jetstream::api::{ApiError, Call};
use crate::jetstream::context::World;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ConsumerError {
    NotFound,
    Exists,
    /// Its deliver subject cannot change while somebody listens there.
    StillBound,
    NothingToUpdate,
    TooMany,
    NoTier,
    NotClustered,
    /// None of its servers is online.
    Offline,
    /// Too few of its stream's servers are online, or they have their `max_ha_assets`.
    NoServers,
    /// The change may yet take effect.
    NotStored,
    NameHasSeparator,
    DurableNotInSubject,
    DurableNotSet,
    DurableNotAsInSubject,
    EphemeralWithDurable,
    FilterNotAsInSubject,
    FiltersBesideSubject,
    QueueNeedsExplicitAcks,
    QueueNeedsDeliverAll,
    QueueNeedsFilter,
    QueueTooManyWildcards,
    /// Holds the other consumer's name.
    QueueOverlap(String),
    /// Holds the name of the consumer that the stream's new subjects would feed back into it.
    WouldLoop(String),
    /// Holds the names of the consumers that the stream's new `consumer_limits` are too low for.
    OverNewLimits(Vec<String>),
    /// Holds why.
    InvalidReset(&'static str),
    GroupNotGiven,
    UnknownGroup,
}

impl ConsumerError {
    pub fn refuse(self, call: Call, world: &mut World) {
        call.refuse(world, self.into());
    }
}

impl From<ConsumerError> for ApiError {
    fn from(error: ConsumerError) -> Self {
        use ConsumerError::*;
        let (code, err_code, description) = match error {
            NotFound => (404, 10014, "consumer not found"),
            Exists => (400, 10148, "consumer already exists"),
            StillBound => (400, 10013, "consumer name already in use"),
            NothingToUpdate => (400, 10149, "consumer does not exist"),
            TooMany => (400, 10026, "maximum consumers limit reached"),
            NoTier => (400, 10120, "no JetStream default or applicable tiered limit present"),
            Offline => (500, 10119, "consumer is offline"),
            NoServers => (503, 10023, "insufficient resources"),
            NotClustered => (503, 10010, "JetStream clustering support required"),
            NotStored => (500, 10104, "error creating store for consumer: the write failed"),
            NameHasSeparator => (400, 10127, "Consumer name can not contain path separators"),
            DurableNotInSubject => {
                (400, 10016, "consumer expected to be durable but no durable name set in subject")
            }
            DurableNotSet => {
                (400, 10018, "consumer expected to be durable but a durable name was not set")
            }
            DurableNotAsInSubject => {
                (400, 10017, "consumer name in subject does not match durable name in request")
            }
            EphemeralWithDurable => (
                400,
                10020,
                "consumer expected to be ephemeral but a durable name was set in request",
            ),
            FilterNotAsInSubject => (
                400,
                10131,
                "Consumer create request did not match filtered subject from create subject",
            ),
            FiltersBesideSubject => {
                (400, 10137, "consumer with multiple subject filters cannot use subject based API")
            }
            QueueNeedsExplicitAcks => (400, 10098, "workqueue stream requires explicit ack"),
            QueueNeedsDeliverAll => {
                (400, 10101, "consumer must be deliver all on workqueue stream")
            }
            QueueNeedsFilter => {
                (400, 10099, "multiple non-filtered consumers not allowed on workqueue stream")
            }
            QueueTooManyWildcards => {
                (500, 10012, "too many filters with wildcards to hold against the other consumers")
            }
            GroupNotGiven => (400, 10025, "invalid JSON: consumer group not specified"),
            UnknownGroup => {
                (400, 10160, "Provided priority group does not exist for this consumer")
            }
            InvalidReset(why) => return Self::new(400, 10204, format!("invalid reset: {why}")),
            OverNewLimits(names) => {
                let rule = "change to limits violates consumers";
                return Self::new(500, 10069, format!("{rule}: {}", names.join(", ")));
            }
            QueueOverlap(other) => {
                let rule = "filtered consumer not unique on workqueue stream";
                return Self::new(400, 10100, format!("{rule}: overlaps consumer {other:?}"));
            }
            WouldLoop(name) => {
                let description = format!("deliver subject of consumer {name:?} forms a cycle");
                return Self::new(400, 10081, description);
            }
        };
        Self::fixed(code, err_code, description)
    }
}
