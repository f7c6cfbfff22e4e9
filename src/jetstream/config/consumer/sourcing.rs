//! The consumers by which a mirror or a source reads its origin (ADR-60).

use super::error::ConsumerConfigError::{self, *};
use super::{AckPolicy, ConsumerConfig};
use crate::jetstream::api::Nanos;
use crate::jetstream::config::ensure;

/// A mirror that misses a few of these asks for its consumer again.
pub const SOURCING_HEARTBEAT: Nanos = Nanos(1_000_000_000);

impl ConsumerConfig {
    /// Such a consumer counts against no limit, and may share a work queue's subjects.
    pub fn feeds_stream(&self) -> bool {
        self.direct || self.sourcing
    }

    /// Whether it leaves it to the origin if it is to be durable. Its name is the same each time.
    pub fn is_open_request(&self) -> bool {
        self.direct && self.sourcing && !self.name.is_empty()
    }

    /// For an origin whose acks remove messages, which must outlast an absence of the reader.
    pub fn make_durable(&mut self) {
        (self.direct, self.durable_name) = (false, self.name.clone());
        (self.ack_policy, self.max_deliver) = (AckPolicy::FlowControl, 0);
        (self.ack_wait, self.inactive_threshold) = (Nanos(0), Nanos(0));
    }

    /// Takes from the consumer that it is to replace what a create leaves as it is.
    pub fn inherit(&mut self, old: &Self) {
        self.pause_until = old.pause_until;
        if self.sourcing && !self.durable_name.is_empty() {
            self.deliver_policy = old.deliver_policy;
            (self.opt_start_seq, self.opt_start_time) = (old.opt_start_seq, old.opt_start_time);
        }
    }

    pub(super) fn check_flow_acks(&self) -> Result<(), ConsumerConfigError> {
        if self.ack_policy != AckPolicy::FlowControl {
            return Ok(());
        }
        ensure(self.is_push(), FlowAcksWithoutPush)?;
        ensure(self.flow_control, FlowAcksWithoutFlowControl)?;
        ensure(self.idle_heartbeat == SOURCING_HEARTBEAT, FlowAcksHeartbeat)?;
        ensure(self.max_ack_pending > 0, FlowAcksWithoutLimit)?;
        ensure(self.ack_wait.0 == 0 && self.backoff.is_empty(), FlowAcksWithWait)?;
        ensure(self.max_deliver <= 0, FlowAcksWithMaxDeliver)
    }

    pub(super) fn check_direct(&self) -> Result<(), ConsumerConfigError> {
        ensure(!self.direct || self.is_push(), DirectWithoutPush)?;
        ensure(!self.direct || self.durable_name.is_empty(), DirectDurable)
    }
}
