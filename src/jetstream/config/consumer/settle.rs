//! A consumer's defaults.

use super::error::ConsumerConfigError::{self, *};
use super::sourcing::SOURCING_HEARTBEAT;
use super::{AckPolicy, ConsumerConfig, PriorityPolicy};
use crate::accounts::allowance::Tier;
use crate::jetstream::api::{ApiError, Nanos, is_default};
use crate::jetstream::config::stream::ConsumerLimits;
use crate::jetstream::config::{StreamConfig, ensure};
use crate::options::jetstream::settings::ServerLimits;

const MAX_WAITING_DEFAULT: i64 = 512;
const MAX_ACK_PENDING_DEFAULT: u64 = 1000;
const ACK_WAIT_DEFAULT: Nanos = Nanos(30_000_000_000);
const PRIORITY_TIMEOUT_DEFAULT: Nanos = Nanos(120_000_000_000);
/// For one that is not durable.
const INACTIVE_THRESHOLD_DEFAULT: Nanos = Nanos(5_000_000_000);

impl ConsumerConfig {
    pub fn check_standalone(&self) -> Result<(), ApiError> {
        Ok(ensure(self.num_replicas <= 1, Replicated)?)
    }

    /// Fills in the defaults, and checks all that does not depend on other consumers.
    pub fn settle(
        mut self,
        is_pedantic: bool,
        stream: &StreamConfig,
        server: &ServerLimits,
        account: &Tier,
    ) -> Result<Self, ApiError> {
        self.set_pause(self.pause_until);
        self.settle_negatives(is_pedantic)?;
        self.settle_waits(is_pedantic)?;
        self.take_limits(is_pedantic, &stream.consumer_limits)?;
        self.fill_in(is_pedantic, server, account)?;
        self.check(stream, server, account)?;
        Ok(self)
    }

    fn settle_negatives(&mut self, is_pedantic: bool) -> Result<(), ConsumerConfigError> {
        for (field, value, least) in [
            ("max_deliver", &mut self.max_deliver, -1),
            ("max_waiting", &mut self.max_waiting, 0),
            ("max_ack_pending", &mut self.max_ack_pending, -1),
            ("max_batch", &mut self.max_batch, 0),
            ("max_expires", &mut self.max_expires.0, 0),
            ("max_bytes", &mut self.max_bytes, 0),
            ("idle_heartbeat", &mut self.idle_heartbeat.0, 0),
            ("inactive_threshold", &mut self.inactive_threshold.0, 0),
            ("priority_timeout", &mut self.priority_timeout.0, 0),
        ] {
            if is_pedantic && *value < least {
                return Err(if least == 0 {
                    PedanticNegative(field)
                } else {
                    PedanticLimit(field)
                });
            }
            *value = least.max(*value);
        }
        Ok(())
    }

    fn settle_waits(&mut self, is_pedantic: bool) -> Result<(), ConsumerConfigError> {
        if matches!(self.ack_policy, AckPolicy::All | AckPolicy::Explicit) {
            or_default(&mut self.ack_wait, ACK_WAIT_DEFAULT);
        }
        if let Some(&wait) = self.backoff.first() {
            let why = "first backoff value has to equal batch AckWait";
            ensure(!is_pedantic || self.ack_wait == wait, Pedantic(why))?;
            self.ack_wait = wait;
        }
        Ok(())
    }

    /// The stream's limits are also defaults.
    fn take_limits(
        &mut self,
        is_pedantic: bool,
        limits: &ConsumerLimits,
    ) -> Result<(), ConsumerConfigError> {
        // A push consumer without acks, such as a mirror's, would be refused for having one.
        if self.max_ack_pending == 0 && !(self.is_push() && self.ack_policy == AckPolicy::None) {
            let why = "max_ack_pending must be set if it's configured in stream limits";
            ensure(!is_pedantic || limits.max_ack_pending <= 0, Pedantic(why))?;
            self.max_ack_pending = limits.max_ack_pending.max(-1);
        }
        if self.inactive_threshold.0 == 0 && limits.inactive_threshold.0 > 0 {
            let why = "inactive_threshold must be set if it's configured in stream limits";
            ensure(!is_pedantic, Pedantic(why))?;
            self.inactive_threshold = limits.inactive_threshold;
        }
        Ok(())
    }

    fn fill_in(
        &mut self,
        is_pedantic: bool,
        server: &ServerLimits,
        account: &Tier,
    ) -> Result<(), ConsumerConfigError> {
        or_default(&mut self.max_deliver, -1);
        if self.ack_policy != AckPolicy::None {
            let limits = [server.max_ack_pending, account.max_ack_pending].into_iter().flatten();
            let lowest = limits.fold(MAX_ACK_PENDING_DEFAULT, u64::min);
            or_default(&mut self.max_ack_pending, lowest as i64);
        }
        if !self.is_push() {
            or_default(&mut self.max_waiting, MAX_WAITING_DEFAULT);
            if let (0, Some(limit)) = (self.max_batch, server.max_request_batch) {
                let why = "max_request_batch must be set if it's JetStream limits are set";
                ensure(!is_pedantic, Pedantic(why))?;
                self.max_batch = limit.try_into().unwrap_or(i64::MAX);
            }
        }
        if self.durable_name.is_empty() {
            or_default(&mut self.inactive_threshold, INACTIVE_THRESHOLD_DEFAULT);
        }
        if self.priority_policy == PriorityPolicy::PinnedClient {
            or_default(&mut self.priority_timeout, PRIORITY_TIMEOUT_DEFAULT);
        }
        if self.ack_policy == AckPolicy::FlowControl && !is_pedantic {
            (self.flow_control, self.idle_heartbeat) = (true, SOURCING_HEARTBEAT);
        }
        Ok(())
    }
}

fn or_default<T: Default + PartialEq>(value: &mut T, default: T) {
    if is_default(value) {
        *value = default;
    }
}
