//! The advisories and metrics about a consumer.

use midge_storage::StreamSeq;
use serde::Serialize;

use super::member::PauseInfo;
use super::priority::Pin;
use super::state::Position;
use crate::jetstream::api::{Moment, Nanos, advise};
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
    Exhausted {
        seq: StreamSeq,
        count: u32,
    },
    Naked(Attempt),
    Terminated {
        attempt: Attempt,
        reason: &'a str,
    },
    Acked {
        attempt: Attempt,
        took: Nanos,
    },
    /// Its pause has been set to this time, or has reached it.
    Paused(Moment),
    Pinned(&'a Pin),
    Unpinned {
        group: &'a str,
        reason: &'a str,
    },
}

#[derive(Default, Serialize)]
struct Fields<'a> {
    #[serde(skip_serializing_if = "str::is_empty")]
    account: &'a str,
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
    #[serde(flatten)]
    pause: Option<PauseInfo>,
    #[serde(skip_serializing_if = "str::is_empty")]
    group: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    pinned_id: &'a str,
}

pub fn announce_creation(name: &str, pause: Option<Moment>, stream: &Facts, world: &mut World) {
    announce(Event::Created, name, stream, world);
    if let Some(until) = pause.filter(|until| until.time() > world.time) {
        announce(Event::Paused(until), name, stream, world);
    }
}

pub fn announce(event: Event, consumer: &str, stream: &Facts, world: &mut World) {
    let names = Fields { stream: &stream.charter.config.name, consumer, ..Fields::default() };
    let of = |Attempt { at, count }| Fields {
        consumer_seq: Some(at.consumer.0),
        stream_seq: Some(at.stream.0),
        deliveries: Some(count),
        ..names
    };
    let account = &stream.charter.account;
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
        Event::Paused(until) => (
            "ADVISORY.CONSUMER.PAUSE",
            "io.nats.jetstream.advisory.v1.consumer_pause",
            Fields { pause: Some(PauseInfo::new(until, world.time).timeless()), ..names },
        ),
        Event::Pinned(Pin { id, group, .. }) => (
            "ADVISORY.CONSUMER.PINNED",
            "io.nats.jetstream.advisory.v1.consumer_group_pinned",
            Fields { account, group, pinned_id: id, ..names },
        ),
        Event::Unpinned { group, reason } => (
            "ADVISORY.CONSUMER.UNPINNED",
            "io.nats.jetstream.advisory.v1.consumer_group_unpinned",
            Fields { account, group, reason, ..names },
        ),
    };
    let subject = format!("$JS.EVENT.{topic}.{}.{consumer}", fields.stream);
    advise(world, stream.account, &subject, kind, fields);
}
