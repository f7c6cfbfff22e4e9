//! Reads a request for messages, and holds it to the consumer's limits.

use serde::Deserialize;

use super::priority::{Claim, PIN_ID_LEN};
use super::send::Status;
use crate::jetstream::api::{Nanos, decode};
use crate::jetstream::config::{ConsumerConfig, PriorityPolicy};
use crate::protocol::format_duration;

const PRIORITY_MAX: i64 = 9;

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Request {
    /// Less than one still gets a message.
    pub batch: i64,
    pub max_bytes: i64,
    /// Zero is never.
    pub expires: Nanos,
    pub idle_heartbeat: Nanos,
    pub no_wait: bool,
    // These belong to priority groups.
    group: String,
    min_pending: i64,
    min_ack_pending: i64,
    id: String,
    priority: i64,
    /// Read only to be refused. ADR-42 has it, and no nats-server yet.
    failover: i64,
}

impl Request {
    /// `payload` is JSON or a number. Anything else asks for one message.
    pub fn read(payload: &[u8], config: &ConsumerConfig) -> Result<Self, Status<'static>> {
        let payload = payload.trim_ascii();
        let is_json = payload.starts_with(b"{");
        let request = if is_json {
            decode(payload, false).map_err(|_| Status::BadRequest("invalid JSON"))?
        } else {
            let batch = str::from_utf8(payload).ok().and_then(|text| text.parse().ok());
            Self { batch: batch.unwrap_or(1), ..Self::default() }
        };
        // A number names no group, and nats-server serves it all the same. But it cannot hold a pin.
        let needs_group = match config.priority_policy {
            PriorityPolicy::None => false,
            PriorityPolicy::PinnedClient => true,
            PriorityPolicy::Overflow | PriorityPolicy::Prioritized => is_json,
        };
        match request.refusal(config) {
            Some(status) => Err(status),
            None if !needs_group || config.priority_groups.contains(&request.group) => Ok(request),
            None if request.group.is_empty() => Err(Status::BadRequest("Priority Group missing")),
            None => Err(Status::BadRequest("Invalid Priority Group")),
        }
    }

    /// `None` for a consumer without priority groups.
    #[inline]
    pub fn take_claim(&mut self, config: &ConsumerConfig) -> Option<Box<Claim>> {
        (config.priority_policy != PriorityPolicy::None).then(|| {
            Box::new(Claim {
                group: std::mem::take(&mut self.group),
                min_pending: self.min_pending.max(0) as u64,
                min_ack_pending: self.min_ack_pending.max(0) as u64,
                // One that is too long for a pin is not worth keeping while its pull waits.
                id: if self.id.len() > PIN_ID_LEN {
                    "?".into()
                } else {
                    std::mem::take(&mut self.id)
                },
                priority: self.priority as u8,
            })
        })
    }

    fn refusal(&self, config: &ConsumerConfig) -> Option<Status<'static>> {
        let exceeds = |asked: i64, limit: i64| limit > 0 && asked > limit;
        let (heartbeat, policy) = (self.idle_heartbeat.0, config.priority_policy);
        let has_minimum = self.min_pending != 0 || self.min_ack_pending != 0;
        Some(if heartbeat > 0 && heartbeat.saturating_mul(2) > self.expires.0 {
            Status::BadRequest("heartbeat value too large")
        } else if exceeds(self.batch, config.max_batch) {
            Status::Exceeded("MaxRequestBatch", config.max_batch.to_string())
        } else if exceeds(self.expires.0, config.max_expires.0) {
            Status::Exceeded("MaxRequestExpires", format_duration(config.max_expires.positive()?))
        } else if exceeds(self.max_bytes, config.max_bytes) {
            Status::Exceeded("MaxRequestMaxBytes", config.max_bytes.to_string())
        } else if has_minimum && policy != PriorityPolicy::Overflow {
            Status::BadRequest("Not a Overflow Priority consumer")
        } else if !self.id.is_empty() && policy != PriorityPolicy::PinnedClient {
            Status::BadRequest("Not a Pinned Client Priority consumer")
        } else if !(0..=PRIORITY_MAX).contains(&self.priority) {
            Status::BadRequest("Priority must be between 0 and 9")
        } else if self.failover != 0 && policy == PriorityPolicy::Overflow {
            Status::BadRequest("failover is not supported")
        } else {
            return None;
        })
    }
}
