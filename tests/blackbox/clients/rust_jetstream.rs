//! async-nats, on streams, consumers and buckets.

use std::time::Duration;

use async_nats::jetstream::consumer::{AckPolicy, DeliverPolicy, pull, push};
use async_nats::jetstream::context::PublishErrorKind;
use async_nats::jetstream::kv::{self, Operation};
use async_nats::jetstream::message::PublishMessage;
use async_nats::jetstream::stream::{self, Stream};
use async_nats::jetstream::{self, AckKind, Context, object_store};
use futures_util::{StreamExt, TryStreamExt};
use tokio::io::AsyncReadExt;

use super::rust::{connect, in_time};
use super::with_jetstream;
use crate::support::replicated::replicas;
use crate::support::{MIB, PATIENCE, pattern};

/// Gives `check` two connections, so that its messages cross shards.
fn with_contexts(check: impl AsyncFn(Context, Context)) {
    with_jetstream(|server| {
        let context = async || {
            let mut context = jetstream::new(connect(server).await);
            context.set_timeout(PATIENCE);
            context
        };
        in_time(async { check(context().await, context().await).await });
    });
}

/// Makes a stream whose subject is its name, and publishes to it the numbers from 1, all at once.
async fn filled(context: &Context, name: &'static str, count: u64) -> Stream {
    let config = stream::Config { num_replicas: replicas(), ..name.into() };
    let stream = context.create_stream(config).await.unwrap();
    let mut acks = Vec::new();
    for number in 1..=count {
        acks.push(context.publish(name, number.to_string().into()).await.unwrap());
    }
    for (ack, number) in acks.into_iter().zip(1..) {
        assert_eq!(ack.await.unwrap().sequence, number);
    }
    stream
}

async fn bucket(context: &Context, max_age: Duration) -> kv::Store {
    let config = kv::Config { bucket: "settings".into(), history: 3, max_age, ..<_>::default() };
    context.create_key_value(kv::Config { num_replicas: replicas(), ..config }).await.unwrap()
}

#[test]
fn streams() {
    with_contexts(async |a, b| {
        let mut stream = filled(&a, "managed", 10).await;
        let config = stream::Config { max_messages: 8, ..stream.cached_info().config.clone() };
        assert_eq!(b.update_stream(config).await.unwrap().state.first_sequence, 3);
        assert_eq!(b.stream_by_subject("managed").await.unwrap(), "managed");
        assert_eq!(stream.get_raw_message(5).await.unwrap().payload, "5");
        assert!(stream.delete_message(5).await.unwrap());
        assert!(stream.get_raw_message(5).await.is_err());
        assert_eq!(stream.purge().keep(2).await.unwrap().purged, 5);
        assert_eq!(stream.info().await.unwrap().state.first_sequence, 9);
        assert_eq!(b.query_account().await.unwrap().streams, 1);
        assert!(b.delete_stream("managed").await.unwrap().success);
        assert_eq!(a.stream_names().count().await, 0);
    });
}

#[test]
fn publish() {
    with_contexts(async |a, b| {
        filled(&a, "published", 500).await;
        let send = async |subject, message| b.send_publish(subject, message).await.unwrap().await;
        for duplicate in [false, true] {
            let ack = send("published", PublishMessage::build().message_id("once")).await.unwrap();
            assert_eq!((ack.sequence, ack.duplicate), (501, duplicate));
        }
        let stale = send("published", PublishMessage::build().expected_last_sequence(7)).await;
        assert_eq!(stale.unwrap_err().kind(), PublishErrorKind::WrongLastSequence);
        let astray = send("nowhere", PublishMessage::build()).await;
        assert_eq!(astray.unwrap_err().kind(), PublishErrorKind::StreamNotFound);
    });
}

#[test]
fn pull_consumer() {
    with_contexts(async |a, b| {
        filled(&a, "pulled", 300).await;
        let config = pull::Config { durable_name: Some("worker".into()), ..<_>::default() };
        let mut consumer = b.create_consumer_on_stream(config, "pulled").await.unwrap();
        let mut first = consumer.fetch().max_messages(1).messages().await.unwrap();
        first.next().await.unwrap().unwrap().ack_with(AckKind::Nak(None)).await.unwrap();
        let mut messages = consumer.messages().await.unwrap().take(300);
        while let Some(message) = messages.try_next().await.unwrap() {
            let info = message.info().unwrap();
            assert_eq!(message.payload, info.stream_sequence.to_string());
            assert_eq!(info.delivered > 1, info.stream_sequence == 1);
            message.double_ack().await.unwrap();
        }
        assert_eq!(consumer.info().await.unwrap().ack_floor.stream_sequence, 300);
    });
}

#[test]
fn push_consumer() {
    with_contexts(async |a, b| {
        filled(&a, "pushed", 300).await;
        let config = push::Config {
            durable_name: Some("listener".into()),
            deliver_subject: "deliveries".into(),
            ack_policy: AckPolicy::Explicit,
            max_ack_pending: 20,
            ..<_>::default()
        };
        let mut consumer = b.create_consumer_on_stream(config, "pushed").await.unwrap();
        let mut messages = consumer.messages().await.unwrap();
        for number in 1..=300 {
            let message = messages.next().await.unwrap().unwrap();
            assert_eq!(message.payload, number.to_string());
            message.double_ack().await.unwrap();
        }
        assert_eq!(consumer.info().await.unwrap().ack_floor.stream_sequence, 300);
    });
}

#[test]
fn ordered_consumer() {
    with_contexts(async |a, b| {
        filled(&a, "ordered", 1000).await;
        let deliver_policy = DeliverPolicy::ByStartSequence { start_sequence: 101 };
        let config = pull::OrderedConfig { deliver_policy, ..<_>::default() };
        let consumer = b.create_consumer_on_stream(config, "ordered").await.unwrap();
        let mut messages = consumer.messages().await.unwrap();
        for number in 101..=1000 {
            let message = messages.next().await.unwrap().unwrap();
            assert_eq!(message.payload, number.to_string());
            assert_eq!(message.info().unwrap().pending, 1000 - number);
        }
    });
}

#[test]
fn key_value() {
    with_contexts(async |a, b| {
        let writer = bucket(&a, Duration::ZERO).await;
        let reader = b.get_key_value("settings").await.unwrap();
        let history = async || -> Vec<_> {
            let entries = reader.history("colour").await.unwrap();
            entries.map(|entry| entry.unwrap().value).collect().await
        };
        let keys = async || -> Vec<_> { reader.keys().await.unwrap().try_collect().await.unwrap() };
        for value in ["1", "2", "3", "4", "5"] {
            writer.put("colour", value.into()).await.unwrap();
        }
        assert_eq!(history().await, ["3", "4", "5"]);
        let taken = writer.create("colour", "".into()).await.unwrap_err();
        assert_eq!(taken.kind(), kv::CreateErrorKind::AlreadyExists);
        let stale = writer.update("colour", "".into(), 4).await.unwrap_err();
        assert_eq!(stale.kind(), kv::UpdateErrorKind::WrongLastRevision);
        assert_eq!(writer.update("colour", "red".into(), 5).await.unwrap(), 6);
        assert_eq!(reader.get("colour").await.unwrap().unwrap(), "red");

        writer.create("size", "9".into()).await.unwrap();
        assert_eq!(keys().await, ["colour", "size"]);
        writer.delete("size").await.unwrap();
        assert_eq!(keys().await, ["colour"]);
        writer.purge("colour").await.unwrap();
        assert_eq!(history().await, [""]);
        assert_eq!(reader.get("colour").await.unwrap(), None);
    });
}

#[test]
fn key_value_watch() {
    with_contexts(async |a, b| {
        let writer = bucket(&a, Duration::ZERO).await;
        writer.put("in.x", "old".into()).await.unwrap();
        writer.put("in.x", "current".into()).await.unwrap();
        let reader = b.get_key_value("settings").await.unwrap();
        let mut watcher = reader.watch_with_history("in.*").await.unwrap();
        let mut next = async || watcher.next().await.unwrap().unwrap();
        assert_eq!(next().await.value, "current");
        writer.put("out.x", "unseen".into()).await.unwrap();
        writer.put("in.y", "new".into()).await.unwrap();
        writer.delete("in.x").await.unwrap();
        assert_eq!(next().await.key, "in.y");
        assert_eq!(next().await.operation, Operation::Delete);
    });
}

#[test]
fn bucket_ttl() {
    with_contexts(async |a, _| {
        let bucket = bucket(&a, Duration::from_millis(200)).await;
        assert_eq!(bucket.put("key", "value".into()).await.unwrap(), 1);
        while bucket.get("key").await.unwrap().is_some() {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        assert_eq!(bucket.create("key", "again".into()).await.unwrap(), 2);
    });
}

#[test]
fn a_watcher_hears_of_a_key_that_expires() {
    with_contexts(async |a, _| {
        let (second, limit_markers) = (Duration::from_secs(1), Some(Duration::from_secs(3600)));
        let config = kv::Config { bucket: "marked".into(), limit_markers, ..<_>::default() };
        let config = kv::Config { num_replicas: replicas(), ..config };
        let bucket = a.create_key_value(config).await.unwrap();
        let mut watcher = bucket.watch("lease").await.unwrap();
        bucket.purge_with_ttl("purged", second).await.unwrap();
        bucket.create_with_ttl("lease", "mine".into(), second).await.unwrap();
        while watcher.next().await.unwrap().unwrap().operation != Operation::Purge {}
        assert_eq!(bucket.create("lease", "yours".into()).await.unwrap(), 4);
    });
}

#[test]
fn object_store() {
    with_contexts(async |a, b| {
        let config = object_store::Config { bucket: "files".into(), ..<_>::default() };
        let config = object_store::Config { num_replicas: replicas(), ..config };
        let writer = a.create_object_store(config).await.unwrap();
        let reader = b.get_object_store("files").await.unwrap();
        let (large, mut copy) = (pattern(10 * MIB), Vec::new());
        writer.put("large", &mut &b"to be replaced"[..]).await.unwrap();
        writer.put("large", &mut &large[..]).await.unwrap();
        reader.get("large").await.unwrap().read_to_end(&mut copy).await.unwrap();
        assert!(copy == large);
        assert_eq!(reader.list().await.unwrap().next().await.unwrap().unwrap().size, large.len());
        writer.delete("large").await.unwrap();
        assert!(reader.get("large").await.is_err());
        assert!(b.get_stream("OBJ_files").await.unwrap().cached_info().state.bytes < 1000);
    });
}
