//! Reads a request for messages, and holds it to the consumer's limits.

use serde::Deserialize;

use super::send::Status;
use crate::jetstream::api::{Nanos, decode};
use crate::jetstream::config::ConsumerConfig;
use crate::options::format_duration;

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
    // These belong to priority groups, and are read only to be refused.
    min_pending: i64,
    min_ack_pending: i64,
    id: String,
    priority: i64,
}

impl Request {
    /// `payload` is JSON or a number. Anything else asks for one message.
    pub fn read(payload: &[u8], config: &ConsumerConfig) -> Result<Self, Status<'static>> {
        let payload = payload.trim_ascii();
        let request = if payload.starts_with(b"{") {
            decode(payload, false).map_err(|_| Status::BadRequest("invalid JSON"))?
        } else {
            let batch = str::from_utf8(payload).ok().and_then(|text| text.parse().ok());
            Self { batch: batch.unwrap_or(1), ..Self::default() }
        };
        request.refusal(config).map_or(Ok(request), Err)
    }

    fn refusal(&self, config: &ConsumerConfig) -> Option<Status<'static>> {
        let exceeds = |asked: i64, limit: i64| limit > 0 && asked > limit;
        let heartbeat = self.idle_heartbeat.0;
        Some(if heartbeat > 0 && heartbeat.saturating_mul(2) > self.expires.0 {
            Status::BadRequest("heartbeat value too large")
        } else if exceeds(self.batch, config.max_batch) {
            Status::Exceeded("MaxRequestBatch", config.max_batch.to_string())
        } else if exceeds(self.expires.0, config.max_expires.0) {
            Status::Exceeded("MaxRequestExpires", format_duration(config.max_expires.positive()?))
        } else if exceeds(self.max_bytes, config.max_bytes) {
            Status::Exceeded("MaxRequestMaxBytes", config.max_bytes.to_string())
        } else if self.min_pending != 0 || self.min_ack_pending != 0 {
            Status::BadRequest("Not a Overflow Priority consumer")
        } else if !self.id.is_empty() {
            Status::BadRequest("Not a Pinned Client Priority consumer")
        } else if !(0..=PRIORITY_MAX).contains(&self.priority) {
            Status::BadRequest("Priority must be between 0 and 9")
        } else {
            return None;
        })
    }
}
