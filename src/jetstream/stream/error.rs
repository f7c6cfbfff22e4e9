//! Why a stream says no, in nats-server's codes and words.

use midge_storage::{Failure, StreamSeq};

use crate::jetstream::api::ApiError;

#[derive(Clone, Debug)]
pub enum StreamError {
    NotFound,
    Offline,
    Sealed,
    TooManyRequests,

    WrongStream,
    WrongLastSeq(StreamSeq),
    WrongLastId(String),
    SubjectWithoutSeq,
    RollupDenied,
    RollupUnknown(String),
    MessageTooLarge,
    HeadersTooLarge,
    RecordTooLarge,
    ServerFull,
    AccountFull,
    MaxMessages,
    MaxBytes,
    MaxPerSubject,
    OutOfSequences,
    NotStored(Failure),

    CountersDisabled,
    IncrementMissing,
    IncrementWithPayload,
    IncrementInvalid,
    /// Holds the limit.
    CounterTooLong(usize),
    CounterBroken,
    TtlDisabled,
    TtlInvalid,
    SchedulesDisabled,
    ScheduleInvalid,
    ScheduleZoneInvalid,
    ScheduleTargetInvalid,
    ScheduleSourceInvalid,
    ScheduleTtlInvalid,
    ScheduleRollupInvalid,
    SchedulerInvalid,

    LevelTooLow,
    AtomicBatchesDisabled,
    AtomicIdInvalid,
    AtomicSeqMissing,
    AtomicCommitInvalid,
    AtomicIncomplete,
    /// These two hold the limit.
    AtomicTooLarge(usize),
    AtomicTooManyBytes(usize),
    AtomicTooMany,
    AtomicExpectsId,
    AtomicDuplicate,
    ExpectationWithinBatch,
    /// Holds the header's value.
    RollupWithinBatch(&'static str),
    FastBatchesDisabled,
    FastPatternInvalid,
    FastIdInvalid,
    FastIdUnknown,
    FastTooMany,

    NoMessage,
    PurgeDenied,
    PurgeFailed(Failure),
    DeleteDenied,
    DeleteFailed(Failure),
    SeqNotFound(StreamSeq),
    BeforeFirst,
    AfterLast,
}

impl From<StreamError> for ApiError {
    fn from(error: StreamError) -> Self {
        use StreamError::*;
        match error {
            NotFound => Self::STREAM_NOT_FOUND,
            Offline => Self::fixed(500, 10118, "stream is offline"),
            Sealed => Self::fixed(400, 10109, "invalid operation on sealed stream"),
            TooManyRequests => Self::fixed(429, 10167, "too many requests"),

            WrongStream => Self::fixed(400, 10060, "expected stream does not match"),
            WrongLastSeq(seq) => Self::new(400, 10071, format!("wrong last sequence: {seq}")),
            WrongLastId(id) => Self::new(400, 10070, format!("wrong last msg ID: {id}")),
            SubjectWithoutSeq => {
                Self::fixed(400, 10193, "missing sequence for expected last sequence per subject")
            }
            RollupDenied => Self::fixed(500, 10111, "rollup not permitted"),
            RollupUnknown(value) => {
                Self::new(500, 10111, format!("rollup value invalid: {value:?}"))
            }
            MessageTooLarge => Self::fixed(400, 10054, "message size exceeds maximum allowed"),
            HeadersTooLarge => {
                Self::fixed(400, 10097, "header size exceeds maximum allowed of 64k")
            }
            RecordTooLarge => Self::fixed(503, 10077, "message too large"),
            ServerFull => Self::fixed(503, 10023, "insufficient resources"),
            AccountFull => Self::fixed(400, 10002, "resource limits exceeded for account"),
            MaxMessages => Self::fixed(503, 10077, "maximum messages exceeded"),
            MaxBytes => Self::fixed(503, 10077, "maximum bytes exceeded"),
            MaxPerSubject => Self::fixed(503, 10077, "maximum messages per subject exceeded"),
            OutOfSequences => Self::fixed(503, 10077, "stream has used its last sequence"),
            NotStored(failure) => Self::new(503, 10077, failure.to_string()),

            CountersDisabled => Self::fixed(400, 10168, "message counters is disabled"),
            IncrementInvalid => Self::fixed(400, 10171, "message counter increment is invalid"),
            IncrementMissing => Self::fixed(400, 10169, "message counter increment is missing"),
            IncrementWithPayload => Self::fixed(400, 10170, "message counter has payload"),
            CounterTooLong(max) => {
                let why = format!("message counter increment is invalid: over {max} digits");
                Self::new(400, 10171, why)
            }
            CounterBroken => Self::fixed(400, 10172, "message counter is broken"),
            TtlDisabled => Self::fixed(400, 10166, "per-message TTL is disabled"),
            TtlInvalid => Self::fixed(400, 10165, "invalid per-message TTL"),
            SchedulesDisabled => Self::fixed(400, 10188, "message schedules is disabled"),
            ScheduleInvalid => Self::fixed(400, 10189, "message schedules pattern is invalid"),
            ScheduleZoneInvalid => {
                Self::fixed(400, 10223, "message schedules time zone is invalid")
            }
            ScheduleTargetInvalid => Self::fixed(400, 10190, "message schedules target is invalid"),
            ScheduleSourceInvalid => Self::fixed(400, 10203, "message schedules source is invalid"),
            ScheduleTtlInvalid => {
                Self::fixed(400, 10191, "message schedules invalid per-message TTL")
            }
            ScheduleRollupInvalid => Self::fixed(400, 10192, "message schedules invalid rollup"),
            SchedulerInvalid => Self::fixed(400, 10212, "message schedules invalid scheduler"),

            LevelTooLow => Self::NEEDS_LEVEL,
            AtomicBatchesDisabled => Self::fixed(400, 10174, "atomic publish is disabled"),
            AtomicIdInvalid => Self::fixed(400, 10179, "atomic publish batch ID is invalid"),
            AtomicSeqMissing => Self::fixed(400, 10175, "atomic publish sequence is missing"),
            AtomicCommitInvalid => {
                Self::fixed(400, 10200, "atomic publish batch commit is invalid")
            }
            AtomicIncomplete => Self::fixed(400, 10176, "atomic publish batch is incomplete"),
            AtomicTooLarge(max) => {
                Self::new(400, 10199, format!("atomic publish batch is too large: {max}"))
            }
            AtomicTooManyBytes(max) => {
                Self::new(400, 10199, format!("atomic publish batch is too large: {max} bytes"))
            }
            AtomicTooMany => Self::fixed(429, 10210, "atomic publish too many inflight"),
            AtomicExpectsId => Self::fixed(
                400,
                10177,
                "atomic publish unsupported header used: Nats-Expected-Last-Msg-Id",
            ),
            AtomicDuplicate => {
                Self::fixed(400, 10201, "atomic publish batch contains duplicate message id")
            }
            ExpectationWithinBatch => Self::fixed(400, 10164, "wrong last sequence"),
            RollupWithinBatch(kind) => {
                Self::new(500, 10111, format!("batch rollup {kind} invalid"))
            }
            FastBatchesDisabled => Self::fixed(400, 10205, "batch publish is disabled"),
            FastPatternInvalid => Self::fixed(400, 10206, "batch publish pattern is invalid"),
            FastIdInvalid => Self::fixed(400, 10207, "batch publish ID is invalid"),
            FastIdUnknown => Self::fixed(400, 10208, "batch publish ID unknown"),
            FastTooMany => Self::fixed(429, 10211, "batch publish too many inflight"),

            NoMessage => Self::fixed(404, 10037, "no message found"),
            PurgeDenied => Self::fixed(500, 10110, "stream purge not permitted"),
            PurgeFailed(failure) => Self::new(500, 10110, failure.to_string()),
            DeleteDenied => Self::fixed(500, 10057, "message delete not permitted"),
            DeleteFailed(failure) => Self::new(500, 10057, failure.to_string()),
            SeqNotFound(seq) => Self::new(400, 10043, format!("sequence {seq} not found")),
            BeforeFirst => Self::fixed(500, 10057, "no message found"),
            AfterLast => Self::fixed(500, 10057, "stream store EOF"),
        }
    }
}
