//! A consumer's defaults.

use super::error::ConsumerConfigError::{self, *};
use super::{AckPolicy, ConsumerConfig, PriorityPolicy};
use crate::jetstream::api::{ApiError, Nanos, is_default};
use crate::jetstream::config::{StreamConfig, ensure, first, metadata};
use crate::jetstream::limits::{ServerLimits, Tier};

const MAX_WAITING_DEFAULT: i64 = 512;
const MAX_ACK_PENDING_DEFAULT: u64 = 1000;
const ACK_WAIT_DEFAULT: Nanos = Nanos(30_000_000_000);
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
        // Go clients send the year 1 for no time.
        self.pause_until.take_if(|time| is_default(time));
        if let Some(field) = self.unbuilt() {
            return Err(Unbuilt(field).into());
        }
        metadata::settle(&mut self.metadata, 0);
        self.settle_negatives(is_pedantic)?;
        self.fill_in(is_pedantic, server, account)?;
        self.check(stream, server, account)?;
        Ok(self)
    }

    /// A field that asks for what midge lacks.
    fn unbuilt(&self) -> Option<&'static str> {
        first([
            ("direct", self.direct),
            ("sourcing", self.sourcing),
            ("pause_until", self.pause_until.is_some()),
            ("priority_groups", !self.priority_groups.is_empty()),
            ("priority_policy", self.priority_policy != PriorityPolicy::None),
            ("priority_timeout", self.priority_timeout.0 != 0),
        ])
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

    fn fill_in(
        &mut self,
        is_pedantic: bool,
        server: &ServerLimits,
        account: &Tier,
    ) -> Result<(), ConsumerConfigError> {
        or_default(&mut self.max_deliver, -1);
        if self.ack_policy != AckPolicy::None {
            or_default(&mut self.ack_wait, ACK_WAIT_DEFAULT);
            let limits = [server.max_ack_pending, account.max_ack_pending].into_iter().flatten();
            let lowest = limits.fold(MAX_ACK_PENDING_DEFAULT, u64::min);
            or_default(&mut self.max_ack_pending, lowest as i64);
        }
        if let Some(&wait) = self.backoff.first() {
            let why = "first backoff value has to equal batch AckWait";
            ensure(!is_pedantic || self.ack_wait == wait, Pedantic(why))?;
            self.ack_wait = wait;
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
        Ok(())
    }
}

fn or_default<T: Default + PartialEq>(value: &mut T, default: T) {
    if is_default(value) {
        *value = default;
    }
}
