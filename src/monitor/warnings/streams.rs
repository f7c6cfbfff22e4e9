//! Warnings about streams and consumers. In a cluster, each comes from the server that leads it.

use std::time::Duration;

use jiff::Timestamp;

use super::{About, Finding, counted, spelled};
use crate::jetstream::Moment;
use crate::jetstream::report::{ConsumerInfo, Retention, StreamInfo, StreamReport};
use crate::monitor::picture::Picture;

/// Of the streams that the server makes for MQTT, whose consumers come and go with subscriptions.
const MQTT_PREFIX: &str = "$MQTT_";

/// What `/healthz` fails for, so that no warning means all is well.
pub fn troubles(picture: &Picture) -> Vec<Finding> {
    let troubles = picture.jetstream.troubles.iter().map(|trouble| {
        let (account, stream) = trouble.stream.clone().unzip();
        (trouble.sentence.clone(), About { account, stream, ..About::default() })
    });
    troubles.collect()
}

pub fn stalled_consumers(picture: &Picture, grace: Duration) -> Vec<Finding> {
    let led = picture.consumers().filter(|(_, consumer)| picture.leads(consumer));
    let stalled = led.filter_map(|(stream, consumer)| {
        let still = since(last_progress(consumer).max(Moment(picture.start)), picture.now);
        let is_full =
            (1..=consumer.num_ack_pending as i64).contains(&consumer.config.max_ack_pending);
        (is_full && consumer.num_pending > 0 && !consumer.paused && still >= grace).then(|| {
            let summary = format!(
                "Consumer '{} > {} > {}' is at its max_ack_pending of {}, with no ack for {} and \
                 {} waiting",
                stream.account,
                stream.name,
                consumer.name,
                consumer.config.max_ack_pending,
                spelled(still),
                counted(consumer.num_pending, "message"),
            );
            (summary, about(stream, Some(consumer)))
        })
    });
    stalled.collect()
}

/// A delivery counts, or a burst after a quiet hour would look an hour old. A redelivery does not.
fn last_progress(consumer: &ConsumerInfo) -> Moment {
    let delivered = consumer.delivered.last_active.filter(|_| consumer.num_redelivered == 0);
    let led = consumer.cluster.as_ref().and_then(|cluster| cluster.leader_since);
    let moments = [consumer.ack_floor.last_active, delivered, led];
    moments.into_iter().flatten().fold(consumer.created, Moment::max)
}

pub fn without_consumers(picture: &Picture) -> Vec<Finding> {
    let unread = interest_streams(picture)
        .filter(|(it, info)| info.state.consumer_count == 0 && !it.name.starts_with(MQTT_PREFIX));
    let warn = |(stream, _): (&StreamReport, _)| {
        let summary = format!(
            "Interest stream '{} > {}' has no consumer, so it acknowledges messages and keeps none",
            stream.account, stream.name
        );
        (summary, about(stream, None))
    };
    unread.map(warn).collect()
}

/// By a consumer that has yet to ack the oldest message, and half or more of them all.
pub fn held_back(picture: &Picture, grace: Duration) -> Vec<Finding> {
    let backlog = |it: &ConsumerInfo| it.num_pending + it.num_ack_pending as u64;
    let held = interest_streams(picture).filter_map(|(stream, StreamInfo { state, .. })| {
        let behind = stream.consumers.iter().filter(|it| it.ack_floor.stream_seq < state.first_seq);
        let (holder, age) =
            (behind.max_by_key(|it| backlog(it))?, since(state.first_ts, picture.now));
        (state.messages > 0 && backlog(holder) * 2 >= state.messages && age >= grace).then(|| {
            let summary = format!(
                "Interest stream '{} > {}' keeps {} for consumer '{}', the oldest for {}",
                stream.account,
                stream.name,
                counted(backlog(holder).min(state.messages), "message"),
                holder.name,
                spelled(age),
            );
            (summary, about(stream, Some(holder)))
        })
    });
    held.collect()
}

fn interest_streams(picture: &Picture) -> impl Iterator<Item = (&StreamReport, &StreamInfo)> {
    picture
        .streams()
        .filter(|(it, info)| it.is_leading && info.config.retention == Retention::Interest)
}

pub fn about(stream: &StreamReport, consumer: Option<&ConsumerInfo>) -> About {
    About {
        account: Some(stream.account.clone()),
        stream: Some(stream.name.clone()),
        consumer: consumer.map(|consumer| consumer.name.clone()),
        ..About::default()
    }
}

/// Zero if the clock has been set back.
fn since(Moment(then): Moment, now: Timestamp) -> Duration {
    now.duration_since(then).try_into().unwrap_or_default()
}
