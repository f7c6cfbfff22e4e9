//! What an update may change of a consumer.

use super::ConsumerConfig;
use super::error::ConsumerConfigError::{PullToPush, PushToPull, Update};
use crate::jetstream::api::ApiError;
use crate::jetstream::config::{ensure, first};

impl ConsumerConfig {
    /// Checks that a settled configuration may replace `old`.
    pub fn check_update(&self, old: &Self) -> Result<(), ApiError> {
        if let Some(what) = first([
            ("deliver policy", self.deliver_policy != old.deliver_policy),
            ("storage type", self.mem_storage != old.mem_storage),
            ("start sequence", self.opt_start_seq != old.opt_start_seq),
            ("start time", self.opt_start_time != old.opt_start_time),
            ("ack policy", self.ack_policy != old.ack_policy),
            ("replay policy", self.replay_policy != old.replay_policy),
            ("heart beats", self.idle_heartbeat != old.idle_heartbeat),
            ("flow control", self.flow_control != old.flow_control),
            ("direct", self.direct != old.direct),
        ]) {
            return Err(Update(what).into());
        }
        ensure(
            self.is_push() == old.is_push(),
            if old.is_push() { PushToPull } else { PullToPush },
        )?;
        Ok(ensure(self.max_waiting == old.max_waiting, Update("max waiting"))?)
    }
}
