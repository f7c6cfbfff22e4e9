//! One backup on its way to its client.

use std::time::Duration;

use midge_shards::Instant;
use midge_storage::Time;
use serde_json::{Value, json};
use tracing::{info, warn};

use super::source::Source;
use super::{Pause, Request};
use crate::jetstream::api::{Moment, advise};
use crate::jetstream::archive::token;
use crate::jetstream::context::{Context, World};
use crate::jetstream::stream::stamp::Stamp;
use crate::jetstream::stream::{Facts, StreamState, part};
use crate::jetstream::{Tap, Want, Watch};
use crate::protocol::{ClientInfo, Message};

/// The bytes that one turn reads.
const SLICE: usize = 256 << 10;
/// For the client's subscription, and for its next ack.
const PATIENCE: Duration = Duration::from_secs(10);
/// Before a subscription with wildcards will do. The `nats` command has one on the subject from the
/// start, which would drop the chunks.
const WILDCARD_PATIENCE: Duration = Duration::from_secs(5);

pub(super) struct Backup {
    subject: String,
    /// The subscriptions to it that count.
    want: Want<'static>,
    client: Option<ClientInfo>,
    started: Time,
    source: Source,
    /// Starts the reply subject of each chunk.
    acks: String,
    tap: Tap,
    watch: Watch,
    chunk_len: usize,
    window: u64,
    sent: u64,
    acknowledged: u64,
    wildcards_count_at: Instant,
    due: Instant,
}

impl Backup {
    pub fn start(
        Request { deliver_subject: subject, chunk_size, window_size, .. }: Request,
        client: Option<ClientInfo>,
        source: Source,
        state: &StreamState,
        stream: &Facts,
        world: &mut World,
    ) -> Self {
        let size =
            |asked: i64, usual, most| if asked == 0 { usual } else { asked.clamp(1024, most) };
        let chunk_len = size(chunk_size, 128 << 10, 1 << 20) as usize;
        let chunk_len = chunk_len.min(world.policy.options.limits.max_payload).max(1);
        let window = size(window_size, 8 << 20, 32 << 20) as u64 / chunk_len as u64;
        let (account, name) = (stream.account, &stream.charter.config.name);
        let acks = format!("$JS.SNAPSHOT.ACK.{name}.{}.", token(world.random));
        let inlet = stream.inlet(part::BACKUP);
        let backup = Self {
            tap: world.host.subscribe(account, format!("{acks}>").as_bytes(), inlet),
            watch: world.host.watch(account, subject.as_bytes(), inlet),
            subject,
            want: Want::Plain,
            client,
            started: world.time,
            source,
            acks,
            chunk_len,
            window: window.max(1),
            sent: 0,
            acknowledged: 0,
            wildcards_count_at: world.now + WILDCARD_PATIENCE,
            due: world.now + PATIENCE,
        };
        info!("Starting snapshot for stream '{}'", stream.charter.title());
        backup.announce("create", json!({ "state": state }), stream, world);
        backup
    }

    /// It may be another backup's.
    pub fn take_ack(&mut self, subject: &[u8], now: Instant) {
        if subject.starts_with(self.acks.as_bytes()) {
            (self.acknowledged, self.due) = (self.sent.min(self.acknowledged + 1), now + PATIENCE);
        }
    }

    pub fn run(&mut self, stream: &Facts, cx: &mut Context) -> Pause {
        let (subject, now) = (self.subject.as_bytes(), cx.world.now);
        let wait_or = |due, why: &str| match now < due {
            true => Pause::Until(due),
            false => Pause::Over(Some((408, why.into()))),
        };
        if self.sent == 0 && self.wildcards_count_at <= now {
            self.want = Want::Any;
        }
        if !cx.world.host.has_interest(stream.account, subject, self.want) {
            // Clients subscribe only once they have the answer.
            let next =
                if self.wildcards_count_at > now { self.wildcards_count_at } else { self.due };
            return wait_or(if self.sent == 0 { next } else { now }, "No Interest");
        }
        let mut budget = SLICE;
        loop {
            let Source { writer, has_ended, .. } = &mut self.source;
            let chunk = &writer.output()[..writer.output().len().min(self.chunk_len)];
            if *has_ended && chunk.is_empty() {
                return Pause::Over(None);
            } else if self.sent - self.acknowledged >= self.window {
                return wait_or(self.due, "No Flow Response");
            } else if !cx.world.host.has_room() {
                return Pause::ForRoom;
            } else if *has_ended || chunk.len() == self.chunk_len {
                let (length, is_last) = (chunk.len(), chunk.len() < self.chunk_len);
                (self.sent, self.due) = (self.sent + 1, now + PATIENCE);
                // Nobody would listen for the last one's ack.
                let reply = format!("{}{length}.{}", self.acks, self.sent);
                let reply = if is_last { &[] } else { reply.as_bytes() };
                let message = Message { subject, reply, body: chunk, ..Message::default() };
                cx.world.host.deliver(stream.inlet(part::BACKUP), stream.account, &message);
                writer.consume(length);
            } else if budget == 0 {
                return Pause::Until(Instant::ZERO);
            } else {
                match self.source.write(stream, cx) {
                    Ok(cost) => budget = budget.saturating_sub(cost),
                    Err(pause) => return pause,
                }
            }
        }
    }

    pub fn end(self, failure: Option<(u16, String)>, stream: &Facts, world: &mut World) {
        let (start, end) = (Moment::from(self.started), Moment::from(world.time));
        let (mut fields, mut status) = (json!({"start": start, "end": end}), "204".to_owned());
        let title = stream.charter.title();
        let took = world.time.since(self.started);
        if let Some((code, why)) = failure {
            warn!("Snapshot for stream '{title}' failed after {took:.0?}: {why}");
            (status, fields["error"]) = (format!("{code} {why}"), why.to_lowercase().into());
        } else {
            info!("Completed snapshot for stream '{title}' in {took:.0?}");
        }
        let (subject, room) = (self.subject.as_bytes(), &mut Vec::new());
        world.host.publish(stream.account, &Stamp::status(&status, room).message(subject, &[]));
        self.announce("complete", fields, stream, world);
        world.host.unsubscribe(self.tap);
        world.host.unwatch(self.watch);
    }

    fn announce(&self, event: &str, mut fields: Value, stream: &Facts, world: &mut World) {
        let name = &stream.charter.config.name;
        (fields["stream"], fields["client"]) = (json!(name), json!(self.client));
        let subject = format!("$JS.EVENT.ADVISORY.STREAM.SNAPSHOT_{}.{name}", event.to_uppercase());
        let kind = format!("io.nats.jetstream.advisory.v1.snapshot_{event}");
        advise(world, stream.account, &subject, &kind, fields);
    }
}
