//! The checks of a consumer that has its defaults, in the order in which nats-server finds fault.

use super::error::ConsumerConfigError::{self, *};
use super::{AckPolicy, ConsumerConfig, DeliverPolicy};
use crate::accounts::allowance::Tier;
use crate::jetstream::api::Nanos;
use crate::jetstream::config::clash::{TooMany, first_clash, is_affordable};
use crate::jetstream::config::stream::ConsumerLimits;
use crate::jetstream::config::{
    DESCRIPTION_LEN_MAX, NAME_LEN_MAX, Retention, StreamConfig, ensure, is_valid_subject, metadata,
};
use crate::options::jetstream::settings::ServerLimits;
use crate::subject::overlap::contains;
use crate::subject::{is_gateways_own, is_rafts_own, is_valid_name};

const HEARTBEAT_MIN: Nanos = Nanos(100_000_000);
const MAX_EXPIRES_MIN: Nanos = Nanos(1_000_000);

type Verdict = Result<(), ConsumerConfigError>;

impl ConsumerConfig {
    pub(super) fn check(
        &self,
        stream: &StreamConfig,
        server: &ServerLimits,
        account: &Tier,
    ) -> Verdict {
        let (name, durable) = (&self.name, &self.durable_name);
        ensure(name.is_empty() || is_valid_name(name), InvalidName("name"))?;
        ensure(durable.is_empty() || is_valid_name(durable), InvalidName("durable name"))?;
        let replicas = stream.num_replicas.max(1);
        ensure(self.num_replicas <= replicas, ReplicasOverStream)?;
        ensure(self.num_replicas >= 0, NegativeReplicas)?;
        let may_differ = stream.retention == Retention::Limits;
        ensure(may_differ || [0, replicas].contains(&self.num_replicas), ReplicasUnlikeStream)?;
        ensure(self.backoff.iter().all(|wait| wait.0 >= 0), NegativeBackoff)?;
        ensure(self.ack_wait.0 >= 0, NegativeAckWait)?;
        self.check_flow_acks()?;
        let deliveries = usize::try_from(self.max_deliver).unwrap_or(usize::MAX);
        ensure(self.backoff.len() <= deliveries, BackoffOverMaxDeliver)?;
        ensure(self.description.len() <= DESCRIPTION_LEN_MAX, DescriptionTooLong)?;
        if self.is_push() { self.check_push(stream) } else { self.check_pull(stream, server) }?;
        within(self.max_ack_pending, server.max_ack_pending).map_err(MaxAckPendingOverLimit)?;
        within(self.max_ack_pending, account.max_ack_pending).map_err(MaxAckPendingOverLimit)?;
        self.check_limits(&stream.consumer_limits)?;
        self.check_direct()?;
        self.check_filters()?;
        self.check_start()?;
        ensure(self.sample_freq.is_empty() || self.sampling().is_some(), InvalidSampling)?;
        ensure(!self.flow_control || self.idle_heartbeat.0 > 0, FlowControlWithoutHeartbeat)?;
        ensure(name.is_empty() || durable.is_empty() || name == durable, NamesDiffer)?;
        ensure(metadata::fits(&self.metadata), MetadataTooLarge)?;
        self.check_priority()?;
        ensure(name.len().max(durable.len()) <= NAME_LEN_MAX, NameTooLong)
    }

    pub fn is_within(&self, limits: &ConsumerLimits) -> bool {
        self.check_limits(limits).is_ok()
    }

    fn check_limits(&self, limits: &ConsumerLimits) -> Verdict {
        let most = u64::try_from(limits.max_ack_pending).ok().filter(|&most| most > 0);
        within(self.max_ack_pending, most).map_err(MaxAckPendingOverLimit)?;
        let Some(longest) = limits.inactive_threshold.positive() else { return Ok(()) };
        ensure(self.inactive_threshold <= longest.into(), InactiveThresholdOverLimit(longest))
    }

    fn check_push(&self, stream: &StreamConfig) -> Verdict {
        let subject = &self.deliver_subject;
        ensure(!subject.split('.').any(|token| matches!(token, "*" | ">")), DeliverToWildcard)?;
        ensure(is_valid_subject(subject), InvalidDeliverSubject)?;
        ensure(!is_gateways_own(subject.as_bytes()), InvalidDeliverSubject)?;
        ensure(!is_rafts_own(subject.as_bytes()), InvalidDeliverSubject)?;
        ensure(is_affordable(subject, &stream.subjects), InvalidDeliverSubject)?;
        let is_stored =
            stream.subjects.iter().any(|it| contains(it.as_bytes(), subject.as_bytes()));
        ensure(!is_stored, DeliverCycle)?;
        ensure(self.max_waiting == 0, PushWithMaxWaiting)?;
        let has_acks = self.ack_policy != AckPolicy::None;
        ensure(has_acks || self.max_ack_pending <= 0, MaxAckPendingWithoutAcks)?;
        ensure(self.idle_heartbeat.0 == 0 || self.idle_heartbeat >= HEARTBEAT_MIN, ShortHeartbeat)
    }

    fn check_pull(&self, stream: &StreamConfig, server: &ServerLimits) -> Verdict {
        let is_queue = stream.retention == Retention::WorkQueue;
        ensure(!is_queue || self.ack_policy != AckPolicy::None, PullWithoutAcks)?;
        ensure(self.rate_limit_bps == 0, PullWithRateLimit)?;
        ensure(self.idle_heartbeat.0 == 0, PullWithHeartbeat)?;
        ensure(!self.flow_control, PullWithFlowControl)?;
        ensure(self.max_expires.0 == 0 || self.max_expires >= MAX_EXPIRES_MIN, ShortMaxExpires)?;
        within(self.max_batch, server.max_request_batch).map_err(MaxBatchOverLimit)
    }

    /// Filters may overlap in part. Only one that adds nothing to another is refused.
    fn check_filters(&self) -> Verdict {
        ensure(
            self.filter_subject.is_empty() || self.filter_subjects.is_empty(),
            BothFilterFields,
        )?;
        let filters = self.filters();
        ensure(filters.iter().all(|filter| !filter.is_empty()), EmptyFilter)?;
        ensure(filters.iter().all(|filter| is_valid_subject(filter)), InvalidFilter)?;
        let clash = first_clash(filters, |one, other| contains(one, other) || contains(other, one));
        ensure(clash.map_err(|TooMany| TooManyFilters)?.is_none(), FiltersOverlap)
    }

    fn check_start(&self) -> Verdict {
        let (has_sequence, has_time) = (self.opt_start_seq > 0, self.opt_start_time.is_some());
        let has_neither = |policy| {
            ensure(!has_sequence, StartGiven(policy, "sequence"))?;
            ensure(!has_time, StartGiven(policy, "time"))
        };
        match self.deliver_policy {
            DeliverPolicy::All => has_neither("all"),
            DeliverPolicy::Last => has_neither("last"),
            DeliverPolicy::New => has_neither("new"),
            DeliverPolicy::LastPerSubject => {
                let policy = "last per subject";
                has_neither(policy)?;
                ensure(!self.filters().is_empty(), StartMissing(policy, "filter subject"))
            }
            DeliverPolicy::ByStartSequence => {
                let policy = "by start sequence";
                ensure(has_sequence, StartMissing(policy, "start sequence"))?;
                ensure(!has_time, StartGiven(policy, "time"))
            }
            DeliverPolicy::ByStartTime => {
                let policy = "by start time";
                ensure(has_time, StartMissing(policy, "start time"))?;
                ensure(!has_sequence, StartGiven(policy, "start sequence"))
            }
        }
    }
}

/// Fails with the limit. As in nats-server, -1 is within any.
fn within(value: i64, limit: Option<u64>) -> Result<(), u64> {
    limit.filter(|limit| i128::from(value) > i128::from(*limit)).map_or(Ok(()), Err)
}
