//! The advisories and metrics about a consumer.

use midge_storage::StreamSeq;
use serde::Serialize;

use super::state::Position;
use crate::jetstream::api::{Nanos, advise};
use crate::jetstream::context::World;
use crate::jetstream::stream::Facts;

/// One delivery of a message, as its ack subject names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Attempt {
    pub at: Position,
    pub count: u64,
}

pub enum Event<'a> {
    Created,
    Deleted,
    Exhausted { seq: StreamSeq, count: u32 },
    Naked(Attempt),
    Terminated { attempt: Attempt, reason: &'a str },
    Acked { attempt: Attempt, took: Nanos },
}

#[derive(Default, Serialize)]
struct Fields<'a> {
    stream: &'a str,
    consumer: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    action: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    consumer_seq: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    stream_seq: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    ack_time: Option<Nanos>,
    #[serde(skip_serializing_if = "Option::is_none")]
    deliveries: Option<u64>,
    #[serde(skip_serializing_if = "str::is_empty")]
    reason: &'a str,
}

pub fn announce(event: Event, consumer: &str, stream: &Facts, world: &mut World) {
    let names = Fields { stream: &stream.charter.config.name, consumer, ..Fields::default() };
    let of = |Attempt { at, count }| Fields {
        consumer_seq: Some(at.consumer.0),
        stream_seq: Some(at.stream.0),
        deliveries: Some(count),
        ..names
    };
    let (topic, kind, fields) = match event {
        Event::Created => (
            "ADVISORY.CONSUMER.CREATED",
            "io.nats.jetstream.advisory.v1.consumer_action",
            Fields { action: Some("create"), ..names },
        ),
        Event::Deleted => (
            "ADVISORY.CONSUMER.DELETED",
            "io.nats.jetstream.advisory.v1.consumer_action",
            Fields { action: Some("delete"), ..names },
        ),
        Event::Exhausted { seq, count } => (
            "ADVISORY.CONSUMER.MAX_DELIVERIES",
            "io.nats.jetstream.advisory.v1.max_deliver",
            Fields { stream_seq: Some(seq.0), deliveries: Some(count.into()), ..names },
        ),
        Event::Naked(attempt) => {
            ("ADVISORY.CONSUMER.MSG_NAKED", "io.nats.jetstream.advisory.v1.nak", of(attempt))
        }
        Event::Terminated { attempt, reason } => (
            "ADVISORY.CONSUMER.MSG_TERMINATED",
            "io.nats.jetstream.advisory.v1.terminated",
            Fields { reason, ..of(attempt) },
        ),
        Event::Acked { attempt, took } => (
            "METRIC.CONSUMER.ACK",
            "io.nats.jetstream.metric.v1.consumer_ack",
            Fields { ack_time: Some(took), ..of(attempt) },
        ),
    };
    let subject = format!("$JS.EVENT.{topic}.{}.{consumer}", fields.stream);
    advise(world, stream.account, &subject, kind, fields);
}
